"""Whether a sound model is declared broken when it fails at once in half of the box, and is slow elsewhere.

The problem is a decay with a on [0, 5] and tau on [0.1, 10] in logs. Each seed takes one of the halves in turn, and
the workers are threads.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np

import recon_kit as rk

from .harness import make_parser, print_table, run_all, seed_range

WORKERS = ["1", "2", "4", "8", "16", "32"]
BUDGET = 300
SECONDS_A_WORKER = 0.01  # so that a call outlasts the choice of a whole batch
HALVES = [
    lambda p: p["tau"] < 1,
    lambda p: p["a"] > 2.5,
    lambda p: p["a"] / 5 > np.log10(p["tau"] / 0.1) / 2,
]
T = np.linspace(0, 10, 40)


def decay(p):
    return p["a"] * np.exp(-T / p["tau"])


def survive(workers, seed):
    def model(p):
        if HALVES[seed % len(HALVES)](p):
            raise RuntimeError("refused")
        time.sleep(SECONDS_A_WORKER * workers)
        return decay(p)

    data = decay({"a": 2, "tau": 3}) + np.random.default_rng(seed).normal(0, 0.03, len(T))
    problem = rk.Problem({"a": (0, 5), "tau": rk.Parameter(0.1, 10, log=True)}, data, rk.Gaussian(0.03))
    study = rk.Study(problem, None, seed=seed)
    broken = False
    with ThreadPoolExecutor(workers) as executor:
        try:
            study.run(model, BUDGET, workers=workers, executor=executor, progress=False)
        except RuntimeError:
            broken = True
    status = study.status
    return {"broken": broken, "done": bool(study.done), "calls": status.calls, "failures": status.failures}


def main():
    options = make_parser(__doc__, WORKERS, seeds=20, first_seed=True).parse_args()
    grid = product(options.only or WORKERS, seed_range(options))
    results = run_all(survive, [dict(workers=int(workers), seed=seed) for workers, seed in grid], options)
    print_table(
        [
            {
                "workers": workers,
                "declared broken": f"{runs.broken.sum()}/{len(runs)}",
                "done": f"{runs.done.sum()}/{len(runs)}",
                "calls": f"{runs.calls.median():g}",
                "failed": f"{runs.failures.median():g}",
            }
            for workers, runs in results.groupby("workers")
        ]
    )


if __name__ == "__main__":
    main()
