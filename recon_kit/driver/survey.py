"""What an emulator of the whole box can vouch for, and where the next descent should start.

Descents on that emulator cost no call. One counts as made if, all along its way, the emulator's error is too small
to hide a good fit. Where it is not, a true descent has to take over.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..problem import Array
from ..surrogate import TrainingSet, fit_emulator
from .archive import Archive, nearest, spread_out
from .chart import Chart
from .emulators import reach, survey_runs
from .signature import resemblance
from .symmetry import decades, mirrored, swapped, swaps_among

WALKERS = 48  # descents on the emulator
STRIDE = 0.2  # the longest step between two looks at the emulator's error
RETUNING = 1.25  # the growth of the runs after which the kernel is tuned afresh
STRIDES = 10
NEW_PLACE = 0.1  # a distance
FAR_RUNS = 4  # that have to put the emulator to the test before it may vouch for anything
SWAPS_A_MODE = 3  # if so many find no further mode, the like parameters are taken for unlike


@dataclass(frozen=True)
class Survey(Chart):
    """Of the `archive` as the search scores it. `good` (m, d) are the places that are known to fit, best first."""

    runs: TrainingSet
    good: Array
    seed: tuple[int, ...]
    proven: bool = False  # whether the emulator is known to be accurate everywhere

    @classmethod
    def of(cls, landscape: Archive, good: Array, seed: tuple[int, ...], memo: dict[Any, Any]) -> Survey:
        """With the emulator's variance scaled to its errors at the most isolated runs."""
        runs = survey_runs(landscape)
        known = int(RETUNING ** np.floor(np.log(len(landscape)) / np.log(RETUNING)))
        key = (known, landscape.distrusted)
        if memo.get("survey", (None,))[0] != key:
            earlier = landscape.before(landscape.times[known - 1] + 1)
            tuning = fit_emulator(survey_runs(earlier), steps=3).gp.tuning if earlier.ready else None
            memo["survey"] = (key, tuning)
        emulator = fit_emulator(runs, memo["survey"][1], steps=2)
        inflation = emulator.gp.overconfidence(slice(1, landscape.d + FAR_RUNS))
        return cls(landscape, emulator.calibrated(inflation), runs, good, seed)

    def _rng(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([*self.seed, purpose])

    @cached_property
    def _walks(self) -> tuple[Array, Array]:
        """Where each descent on the emulator stopped (n, D), and whether that was for the emulator's error (n,)."""
        draws = self.archive.draw(4 * WALKERS, self._rng(0))
        points = self.full(draws[np.argsort(self.archive.failures.chance(draws), kind="stable")[:WALKERS]])
        blind = np.zeros(len(points), dtype=bool)
        for stride in range(STRIDES + 1):
            blind |= self.may_fit(points) & (self.error(points) > 1)
            if blind.all() or stride == STRIDES:
                break
            points[~blind] = self.descend(points[~blind], 2, STRIDE)
        return points, blind

    @cached_property
    def _ends(self) -> Array:
        """Where those descents, and some from the best runs, would end if the emulator were right: (n, D)."""
        rows = self.runs.labels[np.argsort(self.archive.cost[self.runs.labels])[:8]]
        starts = self.full(self.archive.points[rows[np.isfinite(self.archive.cost[rows])]])
        return self.descend(np.vstack([self._walks[0], starts]), 15)

    @cached_property
    def _untested_sides(self) -> Array:
        """(2, d): the quantile of each parameter's prior that no run has passed, below and above; else infinite."""
        low, high = np.quantile(self.archive.draw(400, self._rng(1)), [0.15, 0.85], axis=0)
        taken = self.archive.taken(self.good[:0])
        return np.array(
            [np.where(taken.min(axis=0) > low, low, -np.inf), np.where(taken.max(axis=0) < high, high, np.inf)]
        )

    @cached_property
    def unvouched(self) -> float:
        """The share of all descents that the emulator cannot stand in for."""
        if self.proven:
            return 0.0
        landscape = self.archive
        far = spread_out(landscape.problem, self.runs.points, FAR_RUNS + 1, gap=2 * NEW_PLACE)
        if len(far) <= FAR_RUNS or np.isfinite(self._untested_sides).any() or self.emulator.gp.dof < FAR_RUNS:
            return 1.0
        blind = self._walks[1]
        return float(blind.any() if landscape.is_lost else blind.mean())  # a lost fit's rival may be just there

    def _promises(self, pending: Array) -> Array:
        """Other basins (n, d) in which the emulator expects a fit that matters, the surest first."""
        ends = self._ends[self.margin(self._ends) < 0, : self.archive.d]
        ends = ends[(self.novelty(ends, pending) > 0.01) & self.beyond_a_hill(ends, self.good)] if len(ends) else ends
        return ends[np.argsort(self.error(ends))] if len(ends) else ends

    def lead(self, starts: Array, pending: Array, modes: int) -> Array | None:
        """A place (d,) that must be tried, whatever the descents so far say: a sure promise, or a mirror image.

        `starts` (s, d) are those of the descents so far, which have found so many `modes`.
        """
        landscape = self.archive
        problem = landscape.problem
        promises = self._promises(pending)
        if len(promises) and self.error(promises[:1])[0] < reach(landscape):
            return promises[0]
        bases = self._good_runs[spread_out(problem, self._good_runs, modes, 2 * NEW_PLACE)]
        images = mirrored(problem, bases, self.good)
        images = images[self.may_fit(images)] if len(images) else images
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
        return self.good[nearest(self.archive.problem, self.good, self.archive.points) < 1e-9]

    def next_decade(self, pending: Array) -> Array | None:
        """The one lead that even a lost fit gives."""
        return next(decades(self.archive.problem, self._good_runs, self.archive.taken(pending)), None)

    def start(self, number: int, pending: Array) -> Array:
        """Where (d,) the descent of that number has the best chance to find what is not known."""
        landscape = self.archive
        rng = self._rng(2 + number)
        turn = number % 4  # each guide may mislead, so they take turns
        if turn == 1 and len(promises := self._promises(pending)):
            return promises[np.argmin(self.excess(promises))]
        draws = landscape.draw(1500, rng)
        if turn != 0 and rng.random() < landscape.poorness:
            score = resemblance(landscape, self.runs, draws) + rng.gumbel(size=len(draws))
            score[self.novelty(draws, pending) < 0.02] = -np.inf
            alike = draws[np.argsort(-score)[:20]]
            return alike[np.argmin(self.excess(alike))]
        low, high = self._untested_sides
        sides = ((draws < low) | (draws > high)).sum(axis=1)
        if landscape.is_lost:
            few = draws[np.argsort(sides == 0, kind="stable")[:5]]
            return few[np.argmax(self.novelty(few, pending))]
        stops, blind = self._walks
        stops = stops[blind, : landscape.d]
        if len(stops) and (novelty := self.novelty(stops, pending)).max() > NEW_PLACE:
            margin = self.margin(stops) / self.error(stops)
            return stops[np.argmin(np.where(novelty >= max(np.median(novelty), NEW_PLACE), margin, np.inf))]
        return draws[np.argmax((1 + sides) * self.novelty(draws, pending))]
