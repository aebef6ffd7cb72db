"""How often the intervals hold the truth under AR(1) noise of 0.9, by error model.

Each seed is one data set of a decay in 100 channels, with the truth drawn from the prior. Both error models
have an unknown level; "cautioned" counts the cautions about correlated residuals.
"""

import numpy as np

import recon_kit as rk

from .coverage import RATES, coverage_cell
from .harness import make_parser, print_table, run_all
from .posterior import FULL_BUDGET

X = np.arange(100.0)
BOUNDS = {"height": (1, 3), "tau": (10, 40), "offset": (-0.5, 0.5)}
COV = 0.02**2 * 0.9 ** abs(X[:, None] - X)
LEVEL = rk.Parameter(0.002, 0.2, log=True)
ERROR_MODELS = {
    "independent": rk.Gaussian(LEVEL),
    "correlated": rk.Gaussian(LEVEL, correlation=rk.Parameter(1, 100, log=True)),
}


def decay(p):
    return p["offset"] + p["height"] * np.exp(-X / p["tau"])


def rank_truth(errors, seed):
    """The posterior mass below each true value. It is uniform if the posterior is right."""
    rng = np.random.default_rng([seed, 1])  # not the study's stream
    truth = {name: rng.uniform(*bounds) for name, bounds in BOUNDS.items()}
    problem = rk.Problem(BOUNDS, rng.multivariate_normal(decay(truth), COV), ERROR_MODELS[errors], x=X)
    post = rk.Study(problem, None, seed=seed).run(decay, FULL_BUDGET, progress=False).posterior()
    return {
        "calls": post.calls,
        "converged": bool(post.converged),
        "cautioned": post.checks.verdict["correlated residuals"] == "caution",
        **{name: float(np.mean(post[name] < value)) for name, value in truth.items()},
    }


def main():
    options = make_parser(__doc__, list(ERROR_MODELS), seeds=100).parse_args()
    tasks = [dict(errors=e, seed=s) for e in options.only or ERROR_MODELS for s in range(options.seeds)]
    for errors, runs in run_all(rank_truth, tasks, options).groupby("errors", sort=False):
        print(
            f"{errors}: {runs.converged.sum()} of {len(runs)} converged, {runs.cautioned.sum()} cautioned, "
            f"median {runs.calls.median():g} calls. All are counted.\n"
        )
        print_table(
            [
                {"parameter": name} | {f"{rate:.0%}": coverage_cell(runs[name], rate) for rate in RATES}
                for name in BOUNDS
            ]
        )
    print("p is that of the two-sided binomial test.")


if __name__ == "__main__":
    main()
