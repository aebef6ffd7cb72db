"""Where the model fails, as far as the runs tell."""

from dataclasses import dataclass
from itertools import groupby

import numpy as np

from ..problem import Array, Problem
from ..runs.records import BROKEN_AT_START, BROKEN_LATER

CHANCES = np.array([0.0, 0.5, 0.9, 1.0])  # that a point fails, if its 0, 1, 2 or 3 nearest runs have
LIKELY = CHANCES[2]
SAME_PLACE = 1e-3  # a distance
LEAST_REGION = 0.05  # of the prior, for a failing region to be worth a caution


def telling(problem: Problem, points: Array, failed: Array, timed: Array) -> Array:
    """Which of the finished runs (n,), in their order, are failures that say where the model fails.

    Those of a spell in which it was broken do not, nor those from before it was mended: before it succeeded
    where it had failed. Only `timed` runs make a spell, as imported ones may come sorted.
    """
    telling = failed.copy()
    spells = [list(rows) for _, rows in groupby(range(len(failed)), failed.__getitem__)]
    for number, rows in enumerate(spells[:-1]):
        if timed[rows].sum() >= (BROKEN_LATER if number else BROKEN_AT_START):
            telling[rows] = False
    failures = np.flatnonzero(failed)
    successes = np.flatnonzero(~failed & timed)
    repeats = problem.space.distance(points[successes], points[failures]) < SAME_PLACE
    # A success across the edge of a failing region is no repeat: its neighbours have succeeded as well.
    for row in successes[(repeats & (successes[:, None] > failures)).any(axis=1)]:
        earlier = np.flatnonzero(~failed[:row])
        if problem.space.distance(points[[row]], points[earlier]).min(initial=np.inf) > 30 * SAME_PLACE:
            telling[:row] = False
    return telling


@dataclass(frozen=True)
class Failures:
    """The `points` (F, d) where the model has failed, among the `successes` (N, d)."""

    problem: Problem
    points: Array
    successes: Array

    def chance(self, points: Array) -> Array:
        """How strongly the nearest runs suggest that the model fails at each point, (n,), from 0 to 1.

        A lone failure among successes may be bad luck, so it takes neighbouring failures to mark a region.
        """
        if not len(self.points):
            return np.zeros(len(points))
        distance = self.problem.space.distance(points, np.vstack([self.points, self.successes]))
        nearest = np.argsort(distance, axis=1)[:, : len(CHANCES) - 1]
        return CHANCES[np.cumprod(nearest < len(self.points), axis=1).sum(axis=1)]

    def region(self) -> tuple[float, str]:
        """The share of the prior where the model seems to fail, and the one inequality that describes it best."""
        if len(self.points) < 2 or not len(self.successes):
            return 0.0, ""
        draws = self.problem.prior.draw(1000, np.random.default_rng(0))
        share = float(np.mean(self.chance(draws) >= LIKELY))
        beyond = np.hstack([self.points < self.successes.min(axis=0), self.points > self.successes.max(axis=0)])
        side, axis = divmod(int(beyond.sum(axis=0).argmax()), self.problem.space.d)
        own = beyond[:, side * self.problem.space.d + axis]
        name = self.problem.names[axis]
        if own.sum() < 2:
            first = self.problem.space.params(self.points[self.chance(self.points).argmax()])
            return share, "around " + ", ".join(f"{name} = {first[name]:.3g}" for name in self.problem.names)
        edge = self.points[own, axis].min() if side else self.points[own, axis].max()
        return share, f"at {name} {'≥' if side else '≤'} {self.problem.parameters[name].from_unit(edge):.3g}"
