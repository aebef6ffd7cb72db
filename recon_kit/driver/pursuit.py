"""Follow the coarse model's minima to those of the fine one: down the corrected coarse model, then a fine run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..inference import cost_range
from ..problem import Array
from ..runs.records import Level
from .archive import Archive, nearest
from .basins import STALL
from .correction import USELESS, Correction
from .descent import MAX_WIDENINGS, RADIUS, Descent
from .emulators import reach

VISITED = 0.01  # a distance, within which a fine run has tested a minimum
MARGIN = 3  # times the largest bias that has been seen: how far off the coarse model may be elsewhere
POOR = 0.5  # the poorness from which the best fit may be a false minimum, so that no other is ruled out unseen
NEAR_STEP = 0.5  # of a step's length: a run so close to its end stands in for it


@dataclass(frozen=True)
class Errand:
    """A call that must be made before the search may end."""

    point: Array
    level: Level


def errands(correction: Correction, corrected: Archive, coarse: Archive, minima: Sequence[int]) -> Iterator[Errand]:
    """First for the best fit. Once that is reached, for each of the coarse `minima` that could rival it.

    `corrected` holds the runs of `coarse` in the same rows, with the correction added.
    """
    if errand := _pursued(correction, corrected, corrected.best):
        yield errand
        return
    twins = correction.twins
    bias = max(MARGIN * np.linalg.norm(correction.biases, axis=1).max(), correction.plausible_bias)
    for row in minima:
        misfit = np.linalg.norm(correction.residuals(coarse.channels(np.array([row]))))
        if misfit - bias > _rivalling(correction) and corrected.poorness < POOR:
            continue
        if nearest(twins.problem, coarse.points[[row]], twins.points)[0] > VISITED:
            yield Errand(coarse.points[row], "fine")
        elif errand := _pursued(correction, corrected, row):
            yield errand


def _rivalling(correction: Correction) -> float:
    """The norm of the residuals up to which a fit may hold mass."""
    twins = correction.twins
    return float(np.hypot(np.linalg.norm(correction.residuals(twins.channels(np.array([twins.best])))), reach(twins)))


def _pursued(correction: Correction, corrected: Archive, row: int) -> Errand | None:
    """None if the descent from `row` ends beside a fine run, or fits poorly whatever the correction's error."""
    twins = correction.twins
    end = _descended(corrected, row)
    if isinstance(end, Errand):
        return end
    twin = twins.problem.space.distance(twins.points, corrected.points[[end]]).argmin(axis=0)
    edge = cost_range(twins.d)
    if twins.cost[twin[0]] < corrected.cost[end] + edge:
        return None
    there, known = correction.residuals(np.vstack([corrected.channels(np.array([end])), twins.channels(twin)]))
    least = np.linalg.norm(there) - USELESS * np.linalg.norm(there - known)
    if least > _rivalling(correction) and corrected.cost[end] > twins.cost.min() + edge:
        return None
    return Errand(corrected.points[end], "fine")


def _descended(archive: Archive, row: int) -> Errand | int:
    """The row where a descent ends, as far as the runs at hand can stand in for its steps; else its next step."""
    radius = RADIUS
    while True:
        descent = Descent(archive, row, radius, least_gain=1.0, widenings=MAX_WIDENINGS)
        step = descent.step(max(1.0, STALL * (descent.cost - archive.cost.min())))
        if step is None:
            return row
        there = archive.problem.space.distance(archive.points, step.point[None])[:, 0] < NEAR_STEP * step.length
        failed = nearest(archive.problem, step.point[None], archive.failures.points)[0] < NEAR_STEP * step.length
        if not there.any() and not failed:
            return Errand(step.point, "coarse")
        costs = np.where(there, archive.cost, np.inf)
        if costs.min() < descent.cost:
            row = int(costs.argmin())
            radius = min(RADIUS, 2 * radius)
        else:
            radius = 0.4 * min(step.length, radius)
