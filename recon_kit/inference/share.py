"""How far an emulator's error may move a posterior: the *share* of any quantity, in its standard deviations."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from ..problem import Array, thin_svd
from ..surrogate import Emulator
from .target import Target

SHARE_LIMIT = 0.03  # one standard error, so that the worst of many estimates stays within 0.1 sd
DERIVED_LIMIT = 0.06  # the same for one quantity alone
TAIL_LEVEL = 0.975
TAIL_WEIGHT = 0.4  # a tail's quantile may be 2.5 times further off than a central one
TAIL_SOFTNESS = 0.25  # in sd: a sharp edge would hang on few particles
FURTHEST = 3.5  # sd: a rare particle further out must not decide the mean and the width
WIDEST = 1.0  # a variance of the emulator that widens: more would draw the particles to wherever it is ignorant
SECANT = 0.01  # error levels: the change of output over which the residuals' response is measured
MINOR_DIRECTION = 0.003  # of the largest error's size


def quantiles(values: Array, levels: float | Sequence[float], weights: Array) -> Array:
    """Of each column of weighted values (n, k)."""
    return np.quantile(values, levels, axis=0, weights=weights, method="inverted_cdf")


@dataclass(frozen=True)
class Widened:
    """The posterior averaged over the emulator's error, which lies in a few `directions` (k, K) of the residuals.

    Along each, the error's variance is its entry of `powers` times the emulator's variance in its entry of `bands`.
    """

    target: Target
    emulator: Emulator
    directions: Array
    powers: Array
    bands: Array

    @classmethod
    def at(cls, target: Target, emulator: Emulator, mode: Array) -> Widened:
        """With the emulator's error carried to the residuals, through `observe` and the error model, at `mode`."""
        centre = emulator.weights(mode[None, : target.d])
        found = []
        for band, loadings in enumerate(emulator.loadings):
            steps = SECANT / (np.linalg.norm(loadings, axis=1, keepdims=True) + 1e-100)
            steps = np.minimum(steps, 1e-3 / np.sqrt(emulator.inflation[band]))  # outputs that the data hardly see
            weights = np.vstack([centre, centre + steps * loadings])
            z = target.residuals(weights, np.tile(mode, (len(weights), 1)))[0]
            _, sizes, directions = thin_svd(np.nan_to_num((z[1:] - z[0]) / steps, posinf=0, neginf=0))
            count = max(1, (sizes > MINOR_DIRECTION * sizes[0]).sum())
            found.append((directions[:count], sizes[:count] ** 2, np.full(count, band)))
        return cls(target, emulator, *map(np.concatenate, zip(*found)))

    def parts(self, points: Array) -> tuple[Array, Array, Array]:
        """The emulator's own log density (n,), the residuals along the directions (n, k), and their variances."""
        weights, variances = self.emulator.predict(points[:, : self.target.d])
        z, rest = self.target.residuals(weights, points)
        log_p = self.target.log_prior(points) - np.einsum("nk,nk->n", z, z) / 2 - rest
        return log_p, z @ self.directions.T, variances[self.bands].T * self.powers

    def _log_density(self, points: Array) -> Array:
        log_p, along, variances = self.parts(points)
        variances = np.minimum(variances, WIDEST)
        return log_p + (along**2 * variances / (1 + variances) - np.log1p(variances)).sum(axis=1) / 2

    def __call__(self, points: Array) -> Array:
        """The log density, (n,)."""
        return self.target.on_domain(self._log_density, points)


def influence_functions(values: Array, weights: Array) -> Array:
    """Functions (k, 4, n) whose posterior means change as the mean, the width and both tails of values (n, k) do."""
    x = (values - weights @ values).T
    x /= np.sqrt(x**2 @ weights)[:, None] + 1e-300
    tails = []
    for side in (x, -x):
        edge = quantiles(side.T, TAIL_LEVEL, weights)
        beyond = expit((side - edge[:, None]) / TAIL_SOFTNESS)
        density = (beyond * (1 - beyond)) @ weights / TAIL_SOFTNESS
        tails.append(TAIL_WEIGHT * beyond / np.maximum(density, 0.015)[:, None])  # a normal's is 0.06 there
    x = x.clip(-FURTHEST, FURTHEST)
    functions = np.stack([x, x**2 / 2, *tails], axis=1)
    return functions - (functions @ weights)[:, :, None]


@dataclass(frozen=True)
class ErrorBudget:
    """Particles (n, D), and the covariance (n, n) that the emulator's error gives their log densities.

    `views` holds the particles' weights in the whole posterior, and then in each mode that is summarised apart.
    A mode's statistics count by the square root of its mass, as those of a sample would.
    """

    points: Array
    views: Sequence[Array]
    covariance: Array
    known: bool  # False while the runs are too few to tell how large the errors are

    def loads(self, values: Array) -> Array:
        """(k, statistics, n): to first order, each statistic of values (n, k) moves by its load @ (error of log p)."""
        loads = [influence_functions(values, own / own.sum()) * own / np.sqrt(own.sum()) for own in self.views]
        return np.concatenate(loads, axis=1)

    def variances(self, loads: Array) -> Array:
        """Of the statistics that have these loads (..., n)."""
        return np.maximum(((loads @ self.covariance) * loads).sum(axis=-1), 0)

    def shares(self, values: Array) -> Array:
        """Of each quantity, (k,), from its values (n, k) at the particles."""
        if not self.known:
            return np.full(values.shape[1], np.inf)
        return np.sqrt(self.variances(self.loads(values)).max(axis=1))

    @property
    def evidence_error(self) -> float:
        """The standard deviation of the log evidence."""
        return float(np.sqrt(self.variances(self.views[0])))
