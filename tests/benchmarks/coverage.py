"""How often the 68 and 95 % intervals hold the truth, on data sets drawn from the tutorial's prior.

Each seed is one data set. `--only exact` samples the exact model instead, as a control.
"""

from itertools import product

import numpy as np
from scipy import stats

import recon_kit as rk
from recon_kit import examples

from .harness import make_parser, print_table, run_all
from .posterior import FULL_BUDGET

RATES = (0.68, 0.95)


def draw_truth(problem, rng):
    """A draw from the tutorial's prior, by rejection on the bounds."""
    while True:
        b2, b3 = rng.multivariate_normal([2.25, -2], [[0.5, -0.01], [-0.01, 0.5]])
        b1, b4, b5 = rng.uniform([0, 0.05, 0.05], [10, 1, 1])
        truth = dict(b1=b1, b2=b2, b3=b3, b4=b4, b5=b5, log_c1=rng.normal(-5), log_c2=rng.normal(-4))
        if all(problem.parameters[b].low < value < problem.parameters[b].high for b, value in truth.items()):
            return truth


def rank_truth(method, seed):
    """The posterior mass below each true value. It is uniform if the posterior is right."""
    example, rng = examples.tutorial(), np.random.default_rng([seed, 1])  # not the study's stream
    truth = draw_truth(example.problem, rng)
    f = example.model(truth)
    data = rng.normal(f, np.hypot(np.exp(truth["log_c1"]), np.exp(truth["log_c2"]) * f))
    problem = example.problem.replace(data=data)
    if method == "exact":
        post, calls = rk.sample(problem, example.model, seed=seed, vectorized=True), None
    else:
        study = rk.Study(problem, None, seed=seed)
        study.run(example.model, FULL_BUDGET, progress=False)
        post, calls = study.posterior(), len(study.runs)
    ranks = {name: float(np.mean(post[name] < value)) for name, value in truth.items()}
    return {"calls": calls, "converged": bool(post.converged), **ranks}


def coverage_cell(ranks, rate):
    covered = int((abs(ranks - 0.5) <= rate / 2).sum())
    return f"{covered / len(ranks):.0%} (p = {stats.binomtest(covered, len(ranks), rate).pvalue:.2f})"


def main():
    options = make_parser(__doc__, ["surrogate", "exact"], seeds=100).parse_args()
    grid = product(options.only or ["surrogate"], range(options.seeds))
    results = run_all(rank_truth, [dict(method=m, seed=s) for m, s in grid], options)
    for method, runs in results.groupby("method", sort=False):
        calls = f", median {runs.calls.median():g} calls" if method == "surrogate" else ""
        print(f"{method}: {runs.converged.sum()} of {len(runs)} converged{calls}. All are counted.\n")
        headings = {rate: f"{rate:.0%} ± {np.sqrt(rate * (1 - rate) / len(runs)):.1%}" for rate in RATES}
        print_table(
            [
                {"parameter": name} | {headings[rate]: coverage_cell(runs[name], rate) for rate in RATES}
                for name in examples.tutorial().truth
            ]
        )
    print("± is one binomial standard deviation; p is that of the two-sided binomial test.")


if __name__ == "__main__":
    main()
