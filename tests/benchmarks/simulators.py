"""Calls and rightness with derivatives, simulator noise and failures, and on a journal of earlier data.

"jacobian", "noise" (5 % of sigma) and "failures" (10 %, at random) stand beside the plain run. "reuse" fits
draws 1 and 2 of the tutorial on draw 0's journal, and "sites" a wafer's gratings on one journal. Both count
the new calls alone; by default `run` would add its few repeated calls to each.
"""

from itertools import product

import numpy as np

import recon_kit as rk
from recon_kit import examples

from .harness import Metered, make_parser, print_table, run_all
from .posterior import FULL_BUDGET, SCORING_ESS
from .suite import NIST, is_right, posterior_case, read_nist, score

TUTORIAL = "mgh17_noisy_0"
VARIANTS = {
    "jacobian": [TUTORIAL, "Gauss3"],
    "noise": [TUTORIAL, "Gauss3"],
    "failures": [TUTORIAL],
    "reuse": ["mgh17_noisy_1", "mgh17_noisy_2"],
}


def simulator(case, variant, rng):
    sigma = read_nist(case.name)[-1] if case.name in NIST else np.hypot(0.005, 0.01 * case.problem.data)

    def model(p):
        f = case.model(p)
        if variant == "failures" and rng.random() < 0.1:
            raise RuntimeError("the solver gave up")
        if variant == "noise":
            return rng.normal(f, 0.05 * sigma)
        return rk.Output(f, case.jacobian(p)) if variant == "jacobian" else f

    return Metered(model)


def reconstruct(name, variant, seed):
    case = posterior_case(name)
    model, study = (
        simulator(case, variant, np.random.default_rng([seed, 1])),
        rk.Study(case.problem, None, seed=seed),
    )
    if variant == "reuse":
        study.reuse(posterior_case(TUTORIAL).problem).run(case.model, FULL_BUDGET, progress=False)
    study.run(model, len(study.runs) + FULL_BUDGET, progress=False, verify=False)
    post = study.posterior(SCORING_ESS)
    error, tail_error = score(case, post.samples)
    return {"calls": model.calls, "error": error, "tail_error": tail_error, "converged": bool(post.converged)}


def map_wafer(sites, seed):
    """Sites scatter by 2 nm in width, 3 nm in height and 0.7 degrees. z is (mean - truth) / sd."""
    rng, study, calls, z, converged = np.random.default_rng([seed, 1]), None, [], [], 0
    for _ in range(sites):
        site = examples.grating(*rng.normal([52, 96, 86.5], [2, 3, 0.7]), seed=int(rng.integers(2**32)))
        study = study.reuse(site.problem) if study else rk.Study(site.problem, None, seed=seed)
        model = Metered(site.model)
        post = study.run(model, len(study.runs) + FULL_BUDGET, progress=False, verify=False).posterior()
        calls.append(model.calls)
        converged += post.converged
        z += [(post[name].mean() - value) / post[name].std() for name, value in site.truth.items()]
    return {
        "converged": converged,
        "calls, first site": calls[0],
        "mean calls, later sites": round(float(np.mean(calls[1:])), 1),
        "rms z": round(float(np.sqrt(np.mean(np.square(z)))), 2),
    }


def main():
    parser = make_parser(__doc__, [*VARIANTS, "sites"])
    parser.add_argument("--sites", type=int, default=25, help="on the one wafer (default: %(default)s)")
    options = parser.parse_args()
    chosen = options.only or [*VARIANTS, "sites"]
    pairs = {(n, v): None for own in chosen for n in VARIANTS.get(own, []) for v in ("plain", own)}
    if pairs:
        grid = product(pairs, range(options.seeds))
        results = run_all(reconstruct, [dict(name=n, variant=v, seed=s) for (n, v), s in grid], options)
        plain = results[results.variant == "plain"].groupby("name").calls.median()
        print_table(
            [
                {
                    "problem": name,
                    "simulator": variant,
                    "right": f"{sum(map(is_right, runs.error, runs.tail_error))}/{len(runs)}",
                    "converged": runs.converged.sum(),
                    "calls": f"{runs.calls.median():g}",
                    "most calls": runs.calls.max(),
                    "over plain": f"{runs.calls.median() / plain[name]:.2f}",
                    "error": f"{runs.error.max():.2f}",
                    "tail error": f"{runs.tail_error.max():.2f}",
                }
                for (name, variant), runs in results.groupby(["name", "variant"])
            ]
        )
    if "sites" in chosen:
        options.save = options.save and options.save.with_stem(f"{options.save.stem}_sites")
        print_table(run_all(map_wafer, [dict(sites=options.sites, seed=0)], options).to_dict("records"))


if __name__ == "__main__":
    main()
