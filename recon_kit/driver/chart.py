"""The landscape of the cost as an emulator shows it, and how far from a good fit that puts each place."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..inference import Target, holding, minimize
from ..problem import Array
from ..surrogate import Emulator
from .archive import Archive, nearest
from .blur import Blurred, blurred_emulator
from .emulators import local_runs, reach, target_of
from .failures import LIKELY

SIGMAS = 3  # of the emulator's errors, by which it must rule a good fit out


@dataclass(frozen=True)
class Chart:
    """Its methods take slow points (n, d), or whole ones (n, D)."""

    archive: Archive
    emulator: Emulator

    @cached_property
    def _target(self) -> Target:
        return target_of(self.archive, self.emulator, around=self.archive.full[[self.archive.best]]).for_map()

    @property
    def _held(self) -> slice:
        """The parameters that a descent on the chart leaves as they are."""
        return self.archive.problem.space.error

    @property
    def _least(self) -> float:
        """The cost from which `excess` is measured."""
        return self.archive.cost.min()

    def full(self, points: Array) -> Array:
        """(n, D), with the best run's other parameters where they are missing."""
        space = self.archive.problem.space
        whole = self.archive.completed(points) if points.shape[1] < space.size else points
        return space.unwrap(whole, self._target.centre)

    def excess(self, points: Array) -> Array:
        """The predicted cost above the best run's, at its error level."""
        return -self._target(self.full(points)) - self._least

    def change(self, points: Array) -> Array:
        """How far each predicted output is from the best fit, in error levels."""
        return np.sqrt(2 * np.maximum(self.excess(points), 0))

    def margin(self, points: Array) -> Array:
        """How far it is from one that would matter."""
        return self.change(points) - reach(self.archive)

    def error(self, points: Array) -> Array:
        """The emulator's, in error levels."""
        return self.emulator.error(points[:, : self.archive.d])

    def may_fit(self, points: Array) -> Array:
        """Where that error could hide a fit that matters."""
        return ~(self.margin(points) > SIGMAS * self.error(points))

    def descend(self, points: Array, steps: int, stride: float = 1.0) -> Array:
        """(n, D): where so many steps downhill lead, within a distance of `stride`."""
        space = self.archive.problem.space
        points = self.full(points)
        low, high = holding(self._target, points, self._held)
        low[:, space.slow] = np.maximum(low, points - stride)[:, space.slow]
        high[:, space.slow] = np.minimum(high, points + stride)[:, space.slow]
        return minimize(self._target, points, steps, 0.1, (low, high))[0]

    def beyond_a_hill(self, points: Array, good: Array) -> Array:
        """Which points (n, d) the emulator parts from the nearest of the `good` places (m, d) by a hill."""
        space = self.archive.problem.space
        distance = space.distance(points, good)
        path = points + np.linspace(0, 1, 9)[:, None, None] * space.offsets(good[distance.argmin(axis=1)], points)
        cost = self.excess(path.reshape(-1, space.d)).reshape(9, -1)
        return (distance.min(axis=1) > 0.03) & (cost[1:-1].max(axis=0) > np.maximum(cost[0], cost[-1]) + 1)

    def novelty(self, points: Array, pending: Array) -> Array:
        """The distance to the nearest run, `pending` (p, d) or not, lowered where the model may fail."""
        archive = self.archive
        chance = archive.failures.chance(points)
        return nearest(archive.problem, points, archive.taken(pending)) * (chance < LIKELY) * (1 - chance) ** 2


@dataclass(frozen=True)
class BlurredChart(Chart):
    """Of the blurred residuals around the run in row `centre`, which fits. A place that misses these does not fit."""

    centre: int

    @classmethod
    def around(cls, archive: Archive, centre: int) -> BlurredChart:
        """By the runs nearest to that one."""
        return cls(archive, blurred_emulator(archive, local_runs(archive, centre)), centre)

    @property
    def _held(self) -> slice:
        return slice(self.archive.d, None)

    @cached_property
    def _target(self) -> Target:
        return Blurred.on(self.archive, self.emulator, self.archive.full[[self.centre]])

    @cached_property
    def _least(self) -> float:
        """The centre's cost stands in for the best run's, which may lie beyond what the emulator knows."""
        return -self._target(self.full(self.archive.full[[self.centre]]))[0]
