"""A simulator's whole output, R real numbers, as a function of its parameters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..problem import Array
from .gp import Derivative, GaussianProcess, fit_gp
from .inputs import InputMap
from .tuning import Tuning

UNSEEN_WEIGHT = 1e-4  # outputs that do not matter are predicted too, but are scaled so as to have no say in the fit
MAX_PENDING = 64  # runs under way that a covariance allows for


@dataclass(frozen=True)
class TrainingSet:
    """N runs, of which the first is the centre of interest, and plain weights that say what matters."""

    labels: Array  # (N,), by which the caller knows the runs
    inputs: InputMap
    points: Array  # (N, d), unit coordinates
    outputs: Array  # (N, R)
    derivatives: Sequence[Derivative]  # by unit coordinates
    remoteness: Array  # (N,): 1 is the distance from the centre at which a run may start to mislead
    relevance: Callable[[Array], Array]  # a linear map of changes (n, R) to what matters of them, in error levels
    complete: bool  # whether that map only rescales each output, so that nothing is lost

    @property
    def keeps_sign(self) -> bool:
        """Whether logarithms of the outputs could be emulated. One far below the others would be all rounding."""
        outputs = self.outputs[:, np.isfinite(self.outputs).all(axis=0)]
        sizes = np.abs(self.relevance(self.outputs[:1])) if self.complete else np.abs(outputs[0])
        return bool((outputs * np.sign(outputs[0]) > 0).all() and sizes.min() > 1e-7 * sizes.max())


@dataclass(frozen=True)
class Emulator:
    """Outputs are `origin + change(weights(points))`, for points (n, d) in unit coordinates."""

    inputs: InputMap
    gp: GaussianProcess
    origin: Array  # (R,), NaN where a run gave no number
    basis: Array  # (r, R)
    extent: Array  # (2, R), the least and the greatest change among the runs
    logs: bool  # whether the weights describe the outputs' logarithms
    inflation: Array  # (bands,), the factor by which the process's variance is too small

    def calibrated(self, inflation: Array) -> Emulator:
        """With another factor on each band's variance."""
        return replace(self, inflation=inflation)

    def weights(self, points: Array) -> Array:
        """(n, r)."""
        return self.gp.weights(self.inputs(points))

    def tangent(self, points: Array) -> tuple[Array, Array]:
        """The weights and their derivatives, (n, d, r)."""
        weights, slopes = self.gp.tangent(self.inputs(points))
        return weights, slopes * self.inputs.slope(points)[:, :, None]

    def change(self, weights: Array) -> Array:
        """The outputs less `origin`, (n, R)."""
        change = weights @ self.basis
        if self.logs:
            return self.origin * np.expm1(np.minimum(change / self.origin, 200))
        return change

    def outputs(self, points: Array) -> Array:
        """(n, R)."""
        return self.origin + self.change(self.weights(points))

    def predict(self, points: Array) -> tuple[Array, Array]:
        """The weights (n, r), and the variance (bands, n) that multiplies each band's `loadings`."""
        return self.gp.predict(self.inputs(points))

    @cached_property
    def loadings(self) -> list[Array]:
        """For each band, independent directions (k, r) in which the weights err, at a variance of 1."""
        return [band.loadings * np.sqrt(factor) for band, factor in zip(self.gp.bands, self.inflation)]

    def error(self, points: Array) -> Array:
        """The expected error of all that matters of the output, in error levels, (n,)."""
        return np.sqrt((self.gp.amplitudes * self.inflation) @ self.predict(points)[1])

    def output_errors(self, points: Array) -> Array:
        """The standard deviation of each output, (n, R). It ignores `logs`."""
        if self.gp.dof < 1:
            return np.full((len(points), len(self.origin)), np.inf)
        squares = np.array([((loadings @ self.basis) ** 2).sum(axis=0) for loadings in self.loadings])
        return np.sqrt(self.predict(points)[1].T @ squares) + 0 * self.origin

    def covariances(self, points: Array) -> Array:
        """The covariances whose diagonals are the variances, (bands, n, n)."""
        return self.gp.covariances(self.inputs(points))

    def covariances_after(self, pending: Array, points: Array) -> Array:
        """The `covariances` of `points` as they will be once the `pending` ones are run."""
        pending = pending[-MAX_PENDING:]
        given = len(pending)
        full = self.covariances(np.vstack([pending, points]))
        if not given:
            return full
        nuggets = self.gp.nuggets + 1e-9 * np.abs(full[:, :given]).max(axis=(1, 2))
        block = full[:, :given, :given] + nuggets[:, None, None] * np.eye(given)
        cross = full[:, :given, given:]
        return full[:, given:, given:] - cross.mT @ np.linalg.solve(block, cross)


def fit_emulator(
    runs: TrainingSet, warm: Tuning | None = None, steps: int = 10, *, logs: bool = False, kinks: bool = False
) -> Emulator:
    """Fit `runs`, with up to `steps` of tuning from `warm`.

    With `logs`, each output's logarithm is emulated. `kinks` allows for those, at some cost, where a verdict will
    rest on the variance.
    """
    known = np.isfinite(runs.outputs).all(axis=0)
    outputs = np.where(known, runs.outputs, 1)
    changes = np.log(outputs / outputs[0]) * outputs[0] if logs else outputs - outputs[0]
    extent = np.array([outputs.min(axis=0), outputs.max(axis=0)]) - outputs[0]
    slopes = [slope / runs.inputs.slope(runs.points[row])[axis] for row, axis, slope in runs.derivatives]
    rows = np.vstack([changes, *slopes])
    rows = np.where(known & np.isfinite(rows), rows, 0)

    if runs.complete:
        scale = 1 / runs.relevance(np.ones_like(rows[:1]))[0]
        rows = rows / scale
    else:
        scale = np.abs(rows).max(axis=0) * np.sqrt(rows.shape[1]) / UNSEEN_WEIGHT + 1e-300
        rows = np.hstack([runs.relevance(rows), rows / scale])

    count = len(changes)
    derivatives = [given._replace(slope=slope) for given, slope in zip(runs.derivatives, rows[count:])]
    frame = runs.inputs.frame(runs.points, kinks)
    remoteness = runs.remoteness**4  # a run's error grows with its distance squared
    gp = fit_gp(frame, runs.inputs(runs.points), rows[:count], derivatives, remoteness, warm, steps)
    basis = gp.basis[:, -len(scale) :] * scale
    origin = np.where(known, outputs[0], np.nan)
    return Emulator(runs.inputs, gp, origin, basis, extent, logs, np.ones(len(gp.bands)))
