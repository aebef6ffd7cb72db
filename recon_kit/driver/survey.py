"""What an emulator of the whole box can vouch for, and where the next descent should start.

Descents on that emulator cost no call. One counts as made if, all along its way, the emulator's error is too small
to hide a good fit. Where it is not, a true descent has to take over.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..inference import Target, holding, minimize
from ..problem import Array
from ..surrogate import Emulator, TrainingSet, fit_emulator
from .archive import Archive, nearest, spread_out
from .emulators import reach, survey_runs, target_of
from .failures import LIKELY
from .signature import resemblance
from .symmetry import decades, mirrored, swapped, swaps_among

WALKERS = 48  # descents on the emulator
STRIDE = 0.2  # the longest step between two looks at the emulator's error
RETUNING = 1.25  # the growth of the runs after which the kernel is tuned afresh
STRIDES = 10
SIGMAS = 3  # of the emulator's errors, by which it must rule a good fit out
NEW_PLACE = 0.1  # a distance
FAR_RUNS = 4  # that have to put the emulator to the test before it may vouch for anything
SWAPS_A_MODE = 3  # if so many find no further mode, the like parameters are taken for unlike


@dataclass(frozen=True)
class Survey:
    """Of the `landscape` of the search. `good` (m, d) are the places that are known to fit, best first."""

    landscape: Archive
    runs: TrainingSet
    emulator: Emulator
    good: Array
    seed: tuple[int, ...]
    proven: bool = False  # whether the emulator is known to be accurate everywhere

    @classmethod
    def of(cls, landscape: Archive, good: Array, seed: tuple[int, ...], memo: dict[Any, Any]) -> "Survey":
        """With the emulator's variance scaled to its errors at the most isolated runs."""
        runs = survey_runs(landscape)
        known = int(RETUNING ** np.floor(np.log(len(landscape)) / np.log(RETUNING)))
        key = (known, landscape.distrusted)
        if memo.get("survey", (None,))[0] != key:
            earlier = landscape.before(landscape.times[known - 1] + 1)
            tuning = fit_emulator(survey_runs(earlier), steps=3).gp.tuning if earlier.ready else None
            memo["survey"] = (key, tuning)
        emulator = fit_emulator(runs, memo["survey"][1], steps=2)
        ratios = emulator.gp.held_out_ratios[:, 1 : landscape.d + FAR_RUNS]
        return cls(landscape, runs, emulator.calibrated(np.maximum(ratios.mean(axis=1), 1)), good, seed)

    def _rng(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([*self.seed, purpose])

    @cached_property
    def _target(self) -> Target:
        return target_of(self.landscape, self.emulator, around=self.landscape.full[[self.landscape.best]]).for_map()

    def _full(self, points: Array) -> Array:
        space = self.landscape.problem.space
        return space.unwrap(
            self.landscape.completed(points) if points.shape[1] < space.size else points, self._target.centre
        )

    def _excess(self, points: Array) -> Array:
        """The predicted cost above the best run's, at its error level."""
        return -self._target(self._full(points)) - self.landscape.cost.min()

    def _margin(self, points: Array) -> tuple[Array, Array]:
        """How far each point's predicted output is from one that would matter, and its error, in error levels."""
        distance = np.sqrt(2 * np.maximum(self._excess(points), 0)) - reach(self.landscape)
        return distance, self.emulator.error(points[:, : self.landscape.d])

    def _possible(self, points: Array) -> Array:
        distance, error = self._margin(points)
        return ~(distance > SIGMAS * error)

    def _descend(self, points: Array, steps: int, stride: float = 1.0) -> Array:
        space = self.landscape.problem.space
        low, high = holding(self._target, points, space.error)
        low[:, space.slow] = np.maximum(low, points - stride)[:, space.slow]
        high[:, space.slow] = np.minimum(high, points + stride)[:, space.slow]
        return minimize(self._target, points, steps, 0.1, (low, high))[0]

    @cached_property
    def _walks(self) -> tuple[Array, Array]:
        """Where each descent on the emulator stopped (n, D), and whether that was for the emulator's error (n,)."""
        draws = self.landscape.draw(4 * WALKERS, self._rng(0))
        points = self._full(draws[np.argsort(self.landscape.failures.chance(draws), kind="stable")[:WALKERS]])
        blind = np.zeros(len(points), dtype=bool)
        for stride in range(STRIDES + 1):
            blind |= self._possible(points) & (self.emulator.error(points[:, : self.landscape.d]) > 1)
            if blind.all() or stride == STRIDES:
                break
            points[~blind] = self._descend(points[~blind], 2, STRIDE)
        return points, blind

    @cached_property
    def _ends(self) -> Array:
        """Where those descents, and some from the best runs, would end if the emulator were right: (n, D)."""
        rows = self.runs.labels[np.argsort(self.landscape.cost[self.runs.labels])[:8]]
        starts = self._full(self.landscape.points[rows[np.isfinite(self.landscape.cost[rows])]])
        return self._descend(np.vstack([self._walks[0], starts]), 15)

    @cached_property
    def _untested_sides(self) -> Array:
        """(2, d): the quantile of each parameter's prior that no run has passed, below and above; else infinite."""
        low, high = np.quantile(self.landscape.draw(400, self._rng(1)), [0.15, 0.85], axis=0)
        taken = self.landscape.taken(self.good[:0])
        return np.array(
            [np.where(taken.min(axis=0) > low, low, -np.inf), np.where(taken.max(axis=0) < high, high, np.inf)]
        )

    @cached_property
    def unvouched(self) -> float:
        """The share of all descents that the emulator cannot stand in for."""
        if self.proven:
            return 0.0
        landscape = self.landscape
        far = spread_out(landscape.problem, self.runs.points, FAR_RUNS + 1, gap=2 * NEW_PLACE)
        if len(far) <= FAR_RUNS or np.isfinite(self._untested_sides).any() or self.emulator.gp.dof < FAR_RUNS:
            return 1.0
        blind = self._walks[1]
        return float(blind.any() if landscape.is_lost else blind.mean())  # a lost fit's rival may be just there

    def _beyond_a_hill(self, points: Array) -> Array:
        """Which points (n, d) the emulator parts from the nearest good place by a hill."""
        space = self.landscape.problem.space
        distance = space.distance(points, self.good)
        path = points + np.linspace(0, 1, 9)[:, None, None] * space.offsets(self.good[distance.argmin(axis=1)], points)
        cost = self._excess(path.reshape(-1, space.d)).reshape(9, -1)
        return (distance.min(axis=1) > 0.03) & (cost[1:-1].max(axis=0) > np.maximum(cost[0], cost[-1]) + 1)

    def _novelty(self, points: Array, pending: Array) -> Array:
        landscape = self.landscape
        chance = landscape.failures.chance(points)
        return nearest(landscape.problem, points, landscape.taken(pending)) * (chance < LIKELY) * (1 - chance) ** 2

    def _promises(self, pending: Array) -> Array:
        """Other basins (n, d) in which the emulator expects a fit that matters, the surest first."""
        ends = self._ends[self._margin(self._ends)[0] < 0, : self.landscape.d]
        ends = ends[(self._novelty(ends, pending) > 0.01) & self._beyond_a_hill(ends)] if len(ends) else ends
        return ends[np.argsort(self.emulator.error(ends))] if len(ends) else ends

    def lead(self, starts: Array, pending: Array, modes: int) -> Array | None:
        """A place (d,) that must be tried, whatever the descents so far say: a sure promise, or a mirror image.

        `starts` (s, d) are those of the descents so far, which have found so many `modes`.
        """
        landscape = self.landscape
        problem = landscape.problem
        promises = self._promises(pending)
        if len(promises) and self.emulator.error(promises[:1])[0] < reach(landscape):
            return promises[0]
        bases = self._good_runs[spread_out(problem, self._good_runs, modes, 2 * NEW_PLACE)]
        images = mirrored(problem, bases, self.good)
        images = images[self._possible(images)] if len(images) else images
        # A swap is often an exact symmetry, which is worth more than the word of an emulator.
        if swaps_among(problem, np.vstack([starts, pending]), self._good_runs) < SWAPS_A_MODE * modes:
            images = np.vstack([*(swapped(problem, base) for base in bases), images])
        failures = (problem.space.distance(images, landscape.failures.points) < NEW_PLACE).sum(axis=1)
        untried = nearest(problem, images, np.vstack([starts, self.good, pending])) > NEW_PLACE
        if len(images := images[untried & (failures < 2)]):
            return images[0]
        return self.next_decade(pending)

    @cached_property
    def _good_runs(self) -> Array:
        return self.good[nearest(self.landscape.problem, self.good, self.landscape.points) < 1e-9]

    def next_decade(self, pending: Array) -> Array | None:
        """The one lead that even a lost fit gives."""
        return next(decades(self.landscape.problem, self._good_runs, self.landscape.taken(pending)), None)

    def start(self, number: int, pending: Array) -> Array:
        """Where (d,) the descent of that number has the best chance to find what is not known."""
        landscape = self.landscape
        rng = self._rng(2 + number)
        turn = number % 4  # each guide may mislead, so they take turns
        if turn == 1 and len(promises := self._promises(pending)):
            return promises[np.argmin(self._excess(promises))]
        draws = landscape.draw(1500, rng)
        if turn != 0 and rng.random() < landscape.poorness:
            score = resemblance(landscape, self.runs, draws) + rng.gumbel(size=len(draws))
            score[self._novelty(draws, pending) < 0.02] = -np.inf
            alike = draws[np.argsort(-score)[:20]]
            return alike[np.argmin(self._excess(alike))]
        low, high = self._untested_sides
        sides = ((draws < low) | (draws > high)).sum(axis=1)
        if landscape.is_lost:
            few = draws[np.argsort(sides == 0, kind="stable")[:5]]
            return few[np.argmax(self._novelty(few, pending))]
        stops, blind = self._walks
        stops = stops[blind, : landscape.d]
        if len(stops) and (novelty := self._novelty(stops, pending)).max() > NEW_PLACE:
            distance, error = self._margin(stops)
            return stops[np.argmin(np.where(novelty >= max(np.median(novelty), NEW_PLACE), distance / error, np.inf))]
        return draws[np.argmax((1 + sides) * self._novelty(draws, pending))]
