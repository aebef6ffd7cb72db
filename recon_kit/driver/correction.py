"""The difference between the fine and the coarse model, learnt from the points where both have been run.

This is the model of Kennedy and O'Hagan (2000): fine = coarse + correction, with a Gaussian process for each.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import chdtri

from ..inference.target import window
from ..problem import Array
from ..surrogate import Emulator, TrainingSet, fit_emulator
from .archive import FAIR, Archive
from .calibration import FORECASTS, LEAST_DOF
from .emulators import MAX_POSTERIOR_RUNS, WILD, reach, training_set

SPARE_TWINS = 2  # beyond the d + 1 of a linear correction: the fewest that tell how large its error is
BAD_LUCK = 0.05  # the chance that so few make that error look smaller than we take it to be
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
        likelihood = self.twins.problem.likelihood
        means = np.zeros(len(likelihood.target))
        for part in likelihood.parts.values():
            means[part.channels] = part.likelihood.target[part.likelihood.observed].mean()
        return PLAUSIBLE_BIAS * float(np.linalg.norm(self.residuals(means[None])))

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
        if len(runs.labels) - len(later) - self.twins.d - 1 < LEAST_DOF:
            emulator = fit_emulator(runs, steps=0, kinks=True)
            tested = emulator.gp.dof
            ratios = np.ones(1)
        else:
            earlier = np.delete(np.arange(len(runs.labels)), later)
            known = {name: getattr(runs, name)[earlier] for name in ("labels", "points", "outputs", "remoteness")}
            tuning = fit_emulator(replace(runs, **known), kinks=True).gp.tuning
            emulator = fit_emulator(runs, tuning, steps=0, kinks=True)
            tested = emulator.gp.dof
            ratios = emulator.gp.forecast_ratios(later).mean(axis=1)
        if self.missing:
            return emulator
        held = np.divide(*emulator.gp.held_out)[:, self.twins.within(FAIR)[runs.labels]].mean(axis=1)
        return emulator.calibrated(np.fmax(np.fmax(held, ratios), 1) * tested / chdtri(tested, 1 - BAD_LUCK))

    def at(self, points: Array) -> Array:
        """(n, R), at points (n, d)."""
        return self.emulator.outputs(points.clip(0, 1))

    @cached_property
    def varies_like_the_model(self) -> bool:
        """Whether, from the best twin to another, the correction changes about as much as the output does."""
        best = self.twins.best
        changes = np.linalg.norm(self._fine - self._fine[best], axis=1).clip(self.plausible_bias)
        wrong = np.linalg.norm(self.biases - self.biases[best], axis=1) > USELESS * changes + 1
        return bool(2 * wrong.sum() >= max(len(wrong) - 1, 1))

    @cached_property
    def misjudged(self) -> list[str]:
        """The parameters on whose effect, near the best fit, the two models disagree."""
        twins = self.twins
        if self.missing:
            return []
        offsets = twins.problem.space.offsets(twins.points, twins.points[twins.best])
        rows = np.argsort(np.linalg.norm(offsets, axis=1))[: twins.d + 1 + SPARE_TWINS]
        nearness = 1 / (np.linalg.norm(offsets[rows[1:]], axis=1, keepdims=True) + 1e-12) ** 2
        to_slopes = np.linalg.pinv(offsets[rows[1:]] * nearness) * nearness.T
        wrong, whole = (
            np.linalg.norm(to_slopes @ (z[rows[1:]] - z[rows[0]]), axis=1) for z in (self.biases, self._fine)
        )
        return [name for name, bad in zip(twins.problem.names, wrong > USELESS * whole + 1) if bad]
