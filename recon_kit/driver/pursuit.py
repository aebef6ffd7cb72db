"""Follow the coarse model's minima to those of the fine one: down the corrected coarse model, then a fine run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..inference import cost_range
from ..problem import Array
from ..runs.records import Level
from ..surrogate import Tuning
from .archive import Archive
from .basins import POOR, STALL
from .correction import USELESS, Correction
from .descent import MAX_WIDENINGS, RADIUS, Descent
from .emulators import reach

VISITED = 0.01  # a distance, within which a fine run has tested a minimum
MARGIN = 3  # times the largest bias that has been seen: how far off the coarse model may be elsewhere
NEAR_STEP = 0.5  # of a step's length: a run so close to its end stands in for it


@dataclass(frozen=True, eq=False)
class Errand:
    """A call that must be made before the search may end."""

    point: Array
    level: Level


@dataclass(frozen=True)
class Slope:
    """Runs to descend on, after a search that ended at `time` with the kernels `warm`.

    A descent learns of later runs only as it comes to them. So it is the same whenever it is replayed, and `memo`
    can keep its steps.
    """

    archive: Archive
    time: int
    warm: Mapping[bool, Tuning]
    memo: dict[Any, Any]

    def descend(self, row: int) -> Iterator[Descent | Errand]:
        """Each state of a descent, as far as runs at hand can stand in for its steps; and then its next step."""
        archive = self.archive
        space = archive.problem.space
        points = np.array([entry.point for entry in archive.entries])
        radius = RADIUS
        time = max(self.time, archive.times[row] + 1)
        while True:
            fresh = Descent(archive.before(time), row, radius, 1.0, widenings=MAX_WIDENINGS, warm=self.warm)
            descent = self.memo.setdefault((row, radius, time), fresh)
            yield descent
            step = descent.step(max(1.0, STALL * (descent.cost - descent.archive.cost.min())))
            if step is None:
                return
            there = np.flatnonzero(space.distance(points, step.point[None])[:, 0] < NEAR_STEP * step.length)
            if not len(there):
                yield Errand(step.point, "coarse")
                return
            entry = min((archive.entries[i] for i in there), key=lambda each: (max(each.time + 1, time), each.cost))
            time = max(time, entry.time + 1)
            if entry.cost < descent.cost:
                row = int(np.searchsorted(archive.times, entry.time))
                radius = min(RADIUS, 2 * radius)
            else:
                radius = 0.4 * min(step.length, radius)


@dataclass(frozen=True)
class Pursuit:
    """`corrected` holds the runs of `coarse` in the same rows, with the correction added."""

    correction: Correction
    coarse: Slope
    corrected: Slope
    poorness: float  # of the best corrected run

    def errands(self, minima: Sequence[int]) -> Iterator[Errand]:
        """For each of the coarse `minima` that could rival the best fit."""
        correction = self.correction
        bias = max(MARGIN * np.linalg.norm(correction.biases, axis=1).max(), correction.plausible_bias)
        ends = set()
        for row in minima:
            misfit = np.linalg.norm(correction.residuals(self.coarse.archive.channels(np.array([row]))))
            if misfit - bias > self._rivalling and self.poorness < POOR:
                continue
            end = self._visited(row)
            if end not in ends and (errand := end if isinstance(end, Errand) else self.pursued(end)):
                yield errand
            ends.add(end)

    @property
    def _rivalling(self) -> float:
        """The norm of the residuals up to which a fit may hold mass."""
        twins = self.correction.twins
        best = self.correction.residuals(twins.channels(np.array([twins.best])))
        return float(np.hypot(np.linalg.norm(best), reach(twins)))

    def _visited(self, row: int) -> Errand | int:
        """The row of the twin in the basin of a coarse run. The search leaves descents unfinished, so we go on."""
        archive = self.coarse.archive
        space = archive.problem.space
        rows = space.distance(self.correction.twins.points, archive.points).argmin(axis=1)
        edge = cost_range(space.d)
        for descent in self.coarse.descend(row):
            if isinstance(descent, Errand):
                return descent
            row = descent.centre
            distance = space.distance(archive.points[rows], descent.here)[:, 0]
            if distance.min() < VISITED:
                return int(rows[distance.argmin()])
            distance[archive.cost[rows] > descent.cost + edge] = np.inf
            twin = int(rows[distance.argmin()])
            path = descent.here + np.linspace(0, 1, 9)[:, None] * space.offsets(archive.full[[twin]], descent.here)
            if np.isfinite(distance.min()) and (-descent.target(path) < descent.cost + edge).all():  # no hill between
                return twin
        return Errand(archive.points[row], "fine")

    def _is_beside_twin(self, descent: Descent) -> bool:
        """Whether the nearest fine run fits about as well as the centre of a descent on the corrected runs."""
        twins = self.correction.twins
        nearest = twins.problem.space.distance(twins.points, descent.here).argmin()
        return bool(twins.cost[nearest] < descent.cost + cost_range(twins.d))

    def pursued(self, row: int) -> Errand | None:
        """None if the descent from `row` ends beside a fine run, or fits poorly whatever the correction's error."""
        twins = self.correction.twins
        corrected = self.corrected.archive
        space = twins.problem.space
        for descent in self.corrected.descend(row):
            if isinstance(descent, Errand):
                return descent
            if row != corrected.best and corrected.within(1)[descent.centre] and self._is_beside_twin(descent):
                return None
        assert isinstance(descent, Descent)
        if self._is_beside_twin(descent):
            return None
        twin = space.distance(twins.points, descent.here).argmin(axis=0)
        channels = np.vstack([corrected.channels(np.array([descent.centre])), twins.channels(twin)])
        there, known = self.correction.residuals(channels)
        least = np.linalg.norm(there) - USELESS * np.linalg.norm(there - known)
        if least > self._rivalling and descent.cost > twins.cost.min() + cost_range(space.d):
            return None
        return Errand(corrected.points[descent.centre], "fine")
