"""The difference between the fine and the coarse model, learnt from the points where both have been run.

This is the model of Kennedy and O'Hagan (2000): fine = coarse + correction, with a Gaussian process for each.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np
from scipy.special import chdtri

from ..inference.target import window
from ..problem import Array
from ..surrogate import Emulator, TrainingSet, fit_emulator
from .archive import FAIR, Archive
from .calibration import FORECASTS
from .emulators import MAX_POSTERIOR_RUNS, WILD, reach, training_set

SPARE_TWINS = 2  # beyond the d + 1 of a linear correction: the fewest that tell how large its error is
BAD_LUCK = 0.05  # the chance that so few make that error look smaller than we take it to be
TWINS_TO_TUNE = 3  # times d + 1: with fewer, the default kernel predicts better than a tuned one
ROUGH = 0.5  # of the variance that a linear trend leaves of the fine outputs: a smooth coarse model takes more away
USELESS = 0.6  # of a change of the fine output: if the correction changes by more, the coarse model is no guide
PLAUSIBLE_BIAS = 0.3  # of the data's variation: so far off may a coarse model be where no fine run has tested it


@dataclass(frozen=True)
class Correction:
    """From the `twins`: the N fine runs at whose points the `coarse_outputs` (N, R) are known too."""

    twins: Archive
    coarse_outputs: Array

    @cached_property
    def _fine(self) -> Array:
        """(N, K): what the data see of the fine outputs, less the data, in error levels."""
        return self.residuals(self.twins.channels(np.arange(len(self.twins))))

    @cached_property
    def biases(self) -> Array:
        """(N, K): that, less the same of the coarse outputs."""
        return np.nan_to_num(self._fine - self.residuals(self.twins.observe(self.coarse_outputs, self.twins.full)))

    def residuals(self, channels: Array) -> Array:
        """(n, K), of channels (n, C), in the error levels of the best twin."""
        return self.twins.in_levels(channels, self.twins.problem.likelihood.target)

    @cached_property
    def plausible_bias(self) -> float:
        """In error levels."""
        return PLAUSIBLE_BIAS * self.twins.variation

    @cached_property
    def _runs(self) -> TrainingSet:
        twins = self.twins
        apart = twins.apart(twins.best)
        rows = np.lexsort([twins.cost, apart])[:MAX_POSTERIOR_RUNS]
        rows = rows[apart[rows] <= WILD * max(reach(twins), apart[rows[: twins.d + 1]].max())]
        centre = window(twins.problem, twins.full[twins.within(1)])
        runs = training_set(twins, rows, np.zeros(len(rows)), centre)
        return replace(runs, outputs=runs.outputs - self.coarse_outputs[runs.labels])

    @property
    def missing(self) -> int:
        """How many more twins it takes to tell the correction's error near the posterior."""
        twins = self.twins
        rows = self._runs.labels
        flat = twins.d - np.linalg.matrix_rank(twins.directions(twins.points[:0]), tol=1e-7)
        near = twins.within(FAIR)[rows].sum()
        return int(max(twins.d + 1 + SPARE_TWINS - len(rows), twins.d + 2 - near, flat, 0))

    @cached_property
    def emulator(self) -> Emulator:
        """Of fine less coarse. Its kernel is tuned only once there are twins enough to test the tuning on."""
        runs = self._runs
        later = np.argsort(runs.labels)[-FORECASTS:]
        if len(runs.labels) - len(later) < TWINS_TO_TUNE * (self.twins.d + 1):
            emulator = fit_emulator(runs, steps=0, kinks=True)
            ratios = np.ones(1)
        else:
            earlier = np.delete(np.arange(len(runs.labels)), later)
            known = {name: getattr(runs, name)[earlier] for name in ("labels", "points", "outputs", "remoteness")}
            tuning = fit_emulator(replace(runs, **known), kinks=True).gp.tuning
            emulator = fit_emulator(runs, tuning, steps=0, kinks=True)
            ratios = emulator.gp.forecast_ratios(later).mean(axis=1)
        if self.missing:
            return emulator
        inflation = np.fmax(emulator.gp.overconfidence(self.twins.within(FAIR)[runs.labels]), ratios)
        return emulator.calibrated(inflation * emulator.gp.dof / chdtri(emulator.gp.dof, 1 - BAD_LUCK))

    @cached_property
    def is_rough(self) -> bool:
        """Whether, within the posterior, the correction is hardly any closer to linear than the model itself."""
        rows = np.flatnonzero(self.twins.within(FAIR))
        if self.missing:
            return False
        design = np.column_stack([np.ones(len(rows)), self._offsets[rows]])
        left = np.eye(len(rows)) - design @ np.linalg.pinv(design)
        return bool(((left @ self.biases[rows]) ** 2).sum() > ROUGH * ((left @ self._fine[rows]) ** 2).sum())

    @cached_property
    def _offsets(self) -> Array:
        """(N, d), from the best twin."""
        return self.twins.problem.space.offsets(self.twins.points, self.twins.points[self.twins.best])

    def at(self, points: Array) -> Array:
        """(n, R), at points (n, d)."""
        return self.emulator.outputs(points.clip(0, 1))

    @cached_property
    def varies_like_the_model(self) -> bool:
        """Whether, from the best twin to those with quite other outputs, the correction changes about as much."""
        best = self.twins.best
        changes = np.linalg.norm(self._fine - self._fine[best], axis=1)
        telling = changes > max(self.plausible_bias, reach(self.twins))
        wrong = np.linalg.norm(self.biases - self.biases[best], axis=1) > USELESS * changes
        return bool(telling.any() and wrong[telling].mean() >= 0.5)

    @cached_property
    def misjudged(self) -> list[str]:
        """The parameters on whose effect, near the best fit, the two models disagree by more than their scatter."""
        twins = self.twins
        if self.missing:
            return []
        distance = np.linalg.norm(self._offsets, axis=1)
        near = np.sort(distance[twins.within(FAIR)])[twins.d]
        weights = 1 / (1 + (distance[:, None] / near) ** 2) ** 2  # far twins show the bend, or another mode
        design = np.column_stack([np.ones(len(twins)), self._offsets]) * weights
        solver = np.linalg.pinv(design)
        biases = self.biases * weights
        scatter = np.linalg.norm(biases - design @ solver @ biases) / np.sqrt(len(twins) - twins.d - 1)
        wrong, whole, error = (
            np.linalg.norm(slopes[1:], axis=1)
            for slopes in (solver @ biases, solver @ (self._fine * weights), scatter * solver)
        )
        return list(compress(twins.problem.names, wrong - 2 * error > USELESS * whole + 1))
