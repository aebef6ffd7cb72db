"""Synthetic measurements of a cheap model, and their exact posterior density.

A key such as "transit" has the listed truth and a known sigma. "transit.3" draws the truth from the inner 90 % of
the prior with seed 3, and knows sigma only up to a factor that is flat in its logarithm. Priors are flat in the
declared scale. A point is a row of unit coordinates, in which the prior is uniform on [0, 1].
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import optimize

BATCH = 2000  # points to a call of the model, which bounds the memory


class Range(NamedTuple):
    low: float
    high: float
    truth: float = np.nan  # needed only where it is not drawn
    log: bool = False


@dataclass(frozen=True)
class Experiment:
    """`formula(p, x)` takes a mapping of columns (n, 1), and gives outputs (n, K)."""

    formula: Callable
    x: np.ndarray
    sigma: float | Callable  # a number, or a function of the true output
    ranges: dict[str, Range]

    @cached_property
    def is_log(self):
        return np.array([bounds.log for bounds in self.ranges.values()])

    @cached_property
    def box(self):
        """The low and the high corner, in the declared scale."""
        low = np.array([bounds.low for bounds in self.ranges.values()])
        high = np.array([bounds.high for bounds in self.ranges.values()])
        return self.scaled(low), self.scaled(high)

    def scaled(self, values):
        return np.where(self.is_log, np.log(np.where(self.is_log, values, 1)), values)

    def to_unit(self, values):
        low, high = self.box
        return (self.scaled(values) - low) / (high - low)

    def to_physical(self, points):
        low, high = self.box
        scaled = low + points * (high - low)
        return np.where(self.is_log, np.exp(np.where(self.is_log, scaled, 0)), scaled)

    @np.errstate(all="ignore")
    def outputs(self, points):
        """Points (n, d) -> outputs (n, K)."""
        columns = self.to_physical(points).T[:, :, None]
        return self.formula(dict(zip(self.ranges, columns)), self.x)

    @np.errstate(all="ignore")
    def model(self, params):
        """The simulator as a user writes it: a dict of floats -> one output (K,)."""
        return self.formula({name: np.array([[value]]) for name, value in params.items()}, self.x)[0]


def experiment(x, sigma, /, **ranges):
    """Decorates a formula."""
    return lambda formula: Experiment(formula, np.asarray(x, float), sigma, ranges)


def by_name(*experiments):
    return {each.formula.__name__: each for each in experiments}


@dataclass(frozen=True)
class Measurement:
    experiment: Experiment
    truth: np.ndarray  # a point
    data: np.ndarray
    sigma: np.ndarray
    level_is_known: bool

    def residuals(self, outputs):
        return (outputs - self.data) / self.sigma

    @np.errstate(all="ignore")
    def chi2(self, points):
        """Points (n, d) -> (n,), which is infinite where the model fails."""
        batches = np.array_split(points, 1 + len(points) // BATCH)
        chi2 = np.concatenate([(self.residuals(self.experiment.outputs(batch)) ** 2).sum(1) for batch in batches])
        return np.where(np.isnan(chi2), np.inf, chi2)

    def least_squares(self, start, **options):
        """SciPy's descent from a point. Chi-squared is twice its `cost`."""

        def residuals(point):
            return self.residuals(self.experiment.outputs(point[None])[0])

        return optimize.least_squares(residuals, start, bounds=(0, 1), **options)

    def log_density(self, points):
        """The log posterior up to a constant, with an unknown level integrated out."""
        inside = ((points >= 0) & (points <= 1)).all(1)
        chi2 = np.full(len(points), np.inf)
        if inside.any():
            chi2[inside] = self.chi2(points[inside])
        if self.level_is_known:
            return -chi2 / 2
        return -len(self.data) / 2 * np.log(chi2 / len(self.data))


def measure(experiments, key):
    name, _, draw = key.partition(".")
    setup = experiments[name]
    rng = np.random.default_rng(sum(map(ord, name)) + 1000 * int(draw or 0))
    if draw:
        truth = rng.uniform(0.05, 0.95, len(setup.ranges))
    else:
        truth = setup.to_unit(np.array([bounds.truth for bounds in setup.ranges.values()]))
    clean = setup.outputs(truth[None])[0]
    sigma = setup.sigma(clean) if callable(setup.sigma) else np.full_like(clean, setup.sigma)
    data = clean + sigma * rng.standard_normal(len(clean))
    return Measurement(setup, truth, data, sigma, level_is_known=not draw)


def runge_kutta(rate, start, times, steps):
    """Integrate y' = rate(y) from time 0, in `steps` steps between times. Gives (variables, n, times)."""
    y = np.array(np.broadcast_arrays(*start))
    history = []
    for step in np.diff(times, prepend=0) / steps:
        for _ in range(steps):
            k1 = rate(y)
            k2 = rate(y + step / 2 * k1)
            k3 = rate(y + step / 2 * k2)
            k4 = rate(y + step * k3)
            y = y + step / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        history.append(y)
    return np.concatenate(history, -1)
