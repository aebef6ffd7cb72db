"""Whether `run` refuses edited models and accepts unedited ones, for a decay with clean and noisy simulators.

Each edit is sized, by quadrature on the exact model, to move a posterior mean by 0.5 sd. An edit of one side moves it
by about 0.8 sd.
"""

import shutil
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.optimize import brentq

import recon_kit as rk

from .harness import Metered, make_parser, print_table, run_all, seed_range

SIGMA = 0.03
SHIFT = 0.5
BUDGET = 60
SIMULATORS = {  # values, noise in each in sigma, and noise shared by all in sd of the amplitude
    "clean": (40, 0, 0),
    "noise 0.05": (40, 0.05, 0),
    "noise 0.3": (40, 0.3, 0),
    "shared noise": (40, 0.02, 0.15),
    "2000 values, noise 0.05": (2000, 0.05, 0),
}


def decay(a, tau, t):
    return a * np.exp(-t / tau)


def no_edit(a, tau, t):
    return 0


class Bench:
    """The data of one seed, and their exact posterior on a grid."""

    def __init__(self, simulator, seed):
        values, self.noise, self.shared = SIMULATORS[simulator]
        self.rng = np.random.default_rng([seed, values])
        self.t = np.linspace(0, 10, values)
        self.data = decay(2, 3, self.t) + self.rng.normal(0, SIGMA, values)
        parameters = {"a": (0, 5), "tau": rk.Parameter(0.1, 10, log=True)}
        self.problem = rk.Problem(parameters, self.data, rk.Gaussian(SIGMA))
        steps = np.linspace(-1, 1, 24)[:, None] * np.array([0.11, 0.25]) * np.sqrt(40 / values)
        self.grid = np.array(list(product(*(np.array([2, 3]) + steps).T)))
        self.mean, self.sd = self.moments(no_edit)

    def moments(self, edit):
        a, tau = self.grid.T[:, :, None]
        chi2 = (((decay(a, tau, self.t) + edit(a, tau, self.t) - self.data) / SIGMA) ** 2).sum(axis=1)
        weights = np.exp((chi2.min() - chi2) / 2) / tau[:, 0]
        mean = np.average(self.grid, axis=0, weights=weights)
        return mean, np.sqrt(np.average((self.grid - mean) ** 2, axis=0, weights=weights))

    def shift(self, edit):
        return np.abs((self.moments(edit)[0] - self.mean) / self.sd).max()

    def sized(self, shape):
        """The multiple of `shape` that moves the posterior by SHIFT."""

        def times(size):
            return lambda a, tau, t: size * shape(a, tau, t)

        return times(brentq(lambda size: self.shift(times(size)) - SHIFT, 0, 0.1, rtol=1e-3))

    def edits(self):
        """By name: the term that is added to the model."""
        a0, tau0 = self.mean
        return {
            "none": no_edit,
            "none, other rounding": lambda a, tau, t: 1e-15 * decay(a, tau, t),
            "gain": self.sized(decay),
            "offset": self.sized(lambda a, tau, t: np.ones_like(t)),
            "rate": self.sized(lambda a, tau, t: t * decay(a, tau, t)),
            "tau > 2": self.sized(lambda a, tau, t: (tau > 2) * decay(a, tau, t)),
            "tau above its mean": lambda a, tau, t: 0.1 * (tau > tau0) * decay(a, tau, t),
            "a below its mean": lambda a, tau, t: 0.1 * (a < a0) * decay(a, tau, t),
        }

    def model(self, edit=no_edit):
        def model(p):
            arguments = (p["a"], p["tau"], self.t)
            clean = decay(*arguments) + edit(*arguments)
            shared = self.rng.normal(0, self.shared * self.sd[0] / 2) * clean
            return clean + shared + self.rng.normal(0, self.noise * SIGMA, len(clean))

        return model


def trial(simulator, seed):
    bench = Bench(simulator, seed)
    outcomes = []
    with TemporaryDirectory() as folder:
        original = Path(folder, "original.jsonl")
        study = rk.Study(bench.problem, original, seed=seed).run(bench.model(), BUDGET, progress=False)
        for name, edit in bench.edits().items():
            copy = rk.Study(bench.problem, shutil.copy(original, Path(folder, "copy.jsonl")), seed=seed)
            model = Metered(bench.model(edit))
            refused = False
            try:
                copy.run(model, len(study.journal), progress=False)
            except ValueError as error:
                refused = "model has changed" in str(error)
                assert refused, error
            outcomes.append({"edit": name, "shift": bench.shift(edit), "refused": refused, "calls": model.calls})
    return {"outcomes": outcomes}


def main():
    options = make_parser(__doc__, list(SIMULATORS), seeds=20, first_seed=True).parse_args()
    grid = product(options.only or SIMULATORS, seed_range(options))
    results = run_all(trial, [dict(simulator=name, seed=seed) for name, seed in grid], options)
    table = pd.DataFrame(
        [{"simulator": row.simulator, **each} for row in results.itertuples() for each in row.outcomes]
    )
    print_table(
        [
            {
                "simulator": simulator,
                "edit": edit,
                "shift (sd)": f"{rows['shift'].median():.2f}",
                "refused": f"{rows.refused.sum()}/{len(rows)}",
                "calls (median, most)": f"{rows.calls.median():g}, {rows.calls.max()}",
            }
            for (simulator, edit), rows in table.groupby(["simulator", "edit"], sort=False)
        ]
    )


if __name__ == "__main__":
    main()
