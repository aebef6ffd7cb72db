"""All that the runs of a fine and a coarse model say together. It follows from them alone, as an assessment does."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..inference import SHARE_LIMIT
from ..problem import Array, Problem
from ..runs.loop import PATIENCE
from ..runs.outputs import failure
from ..runs.records import BROKEN_LATER, Level, Run
from ..surrogate import Emulator, error_of, summed
from .archive import FAIR, Archive, Entry, nearest
from .assessment import Assessment, probes_around
from .basins import Census
from .calibration import LEAST_DOF, calibrated_emulator
from .correction import Correction
from .failures import LEAST_REGION
from .planning import SAME_POINT
from .pursuit import Errand, Pursuit, Slope
from .refinement import Refinement
from .smoothing import runs_needed, smooth_emulator, spaced_rows

RIVALS = 3  # minima of the coarse model that fine runs may try before its search has ended
RIDGE = 0.01  # leaves the leverage large but finite in a direction that no run has probed


@dataclass(frozen=True)
class Levels:
    """The assessments of each model's own runs. `memo` is a cache of pure results, which later ones share."""

    fine: Assessment
    coarse: Assessment
    memo: dict[Any, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, problem: Problem, seed: int, local: bool) -> Levels:
        """Of no runs."""
        return cls(Assessment.of(problem, seed, local), Assessment.of(problem, seed, local))

    def extended(self, fine: Sequence[Run], coarse: Sequence[Run]) -> Levels:
        """Of all these finished runs."""
        levels = Levels(self.fine.extended(fine), self.coarse.extended(coarse), self.memo)
        return self if levels.fine is self.fine and levels.coarse is self.coarse else levels

    def _memo(self, name: str, *sources: object) -> dict[Any, Any]:
        """A cache that lasts as long as its `sources` are the same objects."""
        known, memo = self.memo.get(name, (None, {}))
        if known is None or list(map(id, known)) != list(map(id, sources)):
            memo = {}
            self.memo[name] = (sources, memo)
        return memo

    # The correction

    @cached_property
    def _twin_rows(self) -> Array:
        """For each usable fine run, the row of the coarse run at its point, or -1."""
        fine = self.fine.scored
        coarse = self.coarse.scored
        if not len(coarse):
            return np.full(len(fine), -1)
        distance = fine.problem.space.distance(fine.points, coarse.points)
        return np.where(distance.min(axis=1) < SAME_POINT, distance.argmin(axis=1), -1)

    @property
    def single(self) -> Array:
        """The points (n, d) of the fine runs within the prior that have no coarse twin."""
        fine = self.fine.scored
        return fine.points[(self._twin_rows < 0) & np.isfinite(fine.cost)]

    @cached_property
    def _same_layout(self) -> bool:
        observer = self.fine.scored.observer
        if observer is None or not len(self.coarse.scored):
            return True
        first = self.coarse.scored.usable[0]
        try:
            return np.array_equal(observer.flatten(first.run.values or {}), np.asarray(first.output), equal_nan=True)
        except ValueError, TypeError:
            return False

    @cached_property
    def correction(self) -> Correction | None:
        """None until both models have been run at some point."""
        fine = self.fine.scored
        rows = self._twin_rows
        if not np.isfinite(fine.cost[rows >= 0]).any() or not self._same_layout:
            return None
        single = {entry.run for entry, row in zip(fine.usable, rows) if row < 0}
        entries = tuple(entry for entry in fine.entries if entry.run not in single)
        runs = [entry.run for entry in entries] + [self.coarse.scored.usable[row].run for row in rows[rows >= 0]]
        memo = self._memo("correction", *runs)
        if not memo:
            twins = replace(fine, entries=entries, distrusted=tuple(range(fine.d)))
            memo["correction"] = Correction(twins, self.coarse.scored.outputs(rows[rows >= 0]))
        return memo["correction"]

    @cached_property
    def corrected(self) -> Archive:
        """The coarse runs, with the correction added to their outputs."""
        assert self.correction is not None
        coarse = self.coarse.scored
        known: dict[Run, Entry] = self._memo("corrected", self.correction)
        if new := [entry for entry in coarse.usable if entry.run not in known]:
            changes = self.correction.at(np.array([entry.point[: coarse.d] for entry in new]))
            shifted = [replace(entry, output=entry.output + change) for entry, change in zip(new, changes)]
            known.update((entry.run, entry) for entry in coarse.rescored(shifted))
        entries = tuple(known.get(entry.run, entry) for entry in coarse.entries)
        return replace(coarse, entries=entries, distrusted=tuple(range(coarse.d)))

    # Whether the coarse model may stand in for the search

    def _where_coarse_fails(self, points: Array) -> Array:
        coarse = self.coarse.scored
        return nearest(coarse.problem, points, coarse.failures.points) < nearest(coarse.problem, points, coarse.points)

    @cached_property
    def _has_blind_spot(self) -> bool:
        return self.coarse.scored.failures.region()[0] >= LEAST_REGION

    @cached_property
    def flaw(self) -> str:
        """Why the coarse model is of no use, if that has been seen."""
        coarse = self.coarse.scored
        streak = BROKEN_LATER if len(coarse) else PATIENCE
        if sum(entry.output is None for entry in coarse.entries[-streak:]) == streak:
            return f"it keeps failing ({failure(coarse.problem, coarse.entries[-1].run)})"
        if not self._same_layout:
            return "its outputs have other names, shapes or labels than the model's"
        if self._has_blind_spot and self._where_coarse_fails(self.fine.scored.points).any():
            return f"it fails {coarse.failures.region()[1]}, where the model works"
        if self.correction is None:
            return ""
        if self.correction.varies_like_the_model and self.best_fit.is_lost:
            return "its error varies about as much as the model's output does"
        if names := self.correction.misjudged:
            return f"it gets the effect of {', '.join(names)} wrong"
        return ""

    @cached_property
    def search(self) -> Assessment:
        """Of the coarse runs up to the last of a descent, so that later ones do not cost another census."""
        coarse = self.coarse
        tagged = [entry.time for entry in coarse.scored.entries if entry.run.descent is not None]
        time = 1 + max(tagged, default=len(coarse.scored.finished))
        memo = self._memo("search", *coarse.scored.finished[:time])
        if not memo:
            scored = coarse.scored.before(time)
            same = coarse.scored_for_search is coarse.scored
            landscape = scored if same else coarse.scored_for_search.before(time)
            memo["assessment"] = replace(coarse, scored=scored, scored_for_search=landscape) if scored.ready else coarse
        return memo["assessment"]

    @property
    def later_runs(self) -> int:
        """How many coarse runs have come after the search."""
        return self.coarse.scored.calls - self.search.scored.calls

    @cached_property
    def best_fit(self) -> Archive:
        """Just the best corrected run, as the search scores it."""
        landscape = self.coarse.scored_for_search
        return replace(landscape, entries=tuple(landscape.rescored([self.corrected.usable[self.corrected.best]])))

    @cached_property
    def excused(self) -> Assessment:
        """Of the coarse runs, for the search. A misfit that the correction takes away is no sign of a false minimum."""
        if self.correction is None or self.best_fit.poorness >= self.coarse.landscape.poorness:
            return self.coarse
        return _Excused(**_fields_of(self.coarse), fit=self.best_fit)

    @cached_property
    def _pursuit(self) -> Pursuit:
        assert self.correction is not None
        search = self.search
        time = len(search.scored.finished)
        descents = sorted((trail.descent for trail in search.trails), key=lambda descent: descent.cost)
        warm = descents[0].warm if descents else {}
        raw = Slope(self.coarse.scored, time, warm, self._memo("descents", search))
        corrected = Slope(self.corrected, time, warm, self._memo("corrected descents", search, self.correction))
        return Pursuit(self.correction, raw, corrected, self.best_fit.poorness)

    @cached_property
    def first_errand(self) -> Errand | None:
        """The next call on the way to the fine model's best fit."""
        if self.correction is None:
            return Errand(self.coarse.scored.points[self.coarse.scored.best], "fine")
        return self._pursuit.pursued(self.corrected.best)

    @cached_property
    def rival_errand(self) -> Errand | None:
        """The same for the best few minima of a search that is still under way. The bias may have reordered them."""
        if self.best_fit.is_lost:
            return None
        return next(self._pursuit.errands([each.row for each in self.search.hopeful_census.minima[:RIVALS]]), None)

    def errands(self) -> Iterator[Errand]:
        """The calls that must bear out what the search with the coarse model has found."""
        if self.first_errand:  # rivals are judged by the best fit, so they wait for it
            yield self.first_errand
            return
        coarse = self.coarse.scored
        search = self.search
        ends = [each.row for each in search.census.minima] + [trail.descent.centre for trail, _ in search.unfinished]
        yield from self._pursuit.errands(ends)
        tried = np.array([entry.point[: coarse.d] for entry in self.fine.scored.entries])
        if self._has_blind_spot and not self._where_coarse_fails(tried).any():
            failed = coarse.failures.points
            yield Errand(failed[nearest(coarse.problem, failed, coarse.points).argmax()], "fine")
        if self.correction and not self.correction.missing and not search.local and self.guided.refinement.accurate:
            for probe in probes_around(replace(self.guided.refinement, archive=self.corrected), self._rng()):
                yield Errand(probe, "coarse")

    @cached_property
    def searched(self) -> bool:
        """Whether the search with the coarse model may end, and holds for the fine one."""
        if self.flaw or not self.coarse.archive.ready:
            return False
        return self.excused.searched and next(self.errands(), None) is None

    # The posterior

    @cached_property
    def _emulator(self) -> Emulator:
        return calibrated_emulator(self.corrected, self._memo("calibration", self.correction))

    @cached_property
    def _whole(self) -> Refinement:
        assert self.correction is not None
        emulator = self._emulator
        if not self.correction.missing:
            emulator = summed(emulator, error_of(self.correction.emulator))
        return Refinement.of(self.corrected, emulator, self._rng())

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng([self.fine.seed, len(self.fine.scored), len(self.coarse.scored)])

    @cached_property
    def refinement(self) -> Refinement:
        """On the corrected coarse model. Only fine runs can test its ends."""
        assert self.correction is not None
        whole = replace(self._whole, archive=self.correction.twins)
        if self.correction.missing:
            return _Untested(**_fields_of(whole))
        if gaps := whole.target.gaps:
            gaps = summed(gaps, error_of(self.correction.emulator))
        return replace(whole, target=replace(whole.target, gaps=gaps))

    @cached_property
    def spaced_rows(self) -> Array:
        """The coarse runs around the best fit that a smooth emulator may go through."""
        assert self.correction is not None
        twins = self.correction.twins
        coarse = self.coarse.scored
        return spaced_rows(coarse, int(coarse.problem.space.distance(coarse.points, twins.full[[twins.best]]).argmin()))

    @cached_property
    def smoothed(self) -> Refinement | None:
        """The same on a smooth emulator of the coarse model, if that is rough and has been run far enough out."""
        assert self.correction is not None
        twins = self.correction.twins
        if not self.correction.is_rough or len(self.spaced_rows) < runs_needed(twins.d) / 2:
            return None
        smooth = smooth_emulator(self.coarse.scored, self.spaced_rows, self._whole.target.centre)
        correction = Correction(twins, smooth.outputs(twins.points.clip(0, 1)))
        return Refinement.of(twins, summed(smooth, correction.emulator), self._rng())

    def part(self, level: Level) -> Refinement:
        """The same, with just the error that runs at one level can lower."""
        whole = self._whole if level == "coarse" else self.refinement
        widened = whole.widened
        is_coarse = widened.bands < len(self._emulator.loadings)
        return replace(whole, widened=replace(widened, powers=widened.powers * (is_coarse == (level == "coarse"))))

    @property
    def fine_can_tell(self) -> bool:
        """Whether the fine runs alone are enough to tell their own emulator's error."""
        fine = self.fine.scored
        return fine.ready and len(fine) + fine.sloped.sum() > fine.d + LEAST_DOF

    @cached_property
    def guided(self) -> Assessment:
        """Of the fine runs, in the basins that the coarse model has led to, with the best of the emulators."""
        return _Guided(**_fields_of(replace(self.fine, local=True)), levels=self)

    @cached_property
    def uses_coarse(self) -> bool:
        """Whether the verdict is the `guided` one."""
        if not self.coarse.scored.finished or self.flaw or self.correction is None or not self.coarse.archive.ready:
            return False
        if not self.fine_can_tell or (self.guided.converged and self.searched):
            return True
        return not self.fine.converged

    @cached_property
    def bias(self) -> tuple[str, float]:
        """The parameter whose mean the coarse model alone would get most wrong, and by how many sd."""
        space = self.fine.problem.space
        right = self.guided.refinement
        wrong = self.coarse.refinement
        mean = right.weights @ right.points
        sd = np.sqrt(right.weights @ (right.points - mean) ** 2) + 1e-300
        shifts = np.abs(wrong.weights @ space.unwrap(wrong.points, right.target.centre) - mean) / sd
        worst = int(shifts[: space.error.start].argmax())
        return space.names[worst], float(shifts[worst])


@dataclass(frozen=True, kw_only=True)
class _Excused(Assessment):
    """Its censuses take the quality of the best fit from another `fit`."""

    fit: Archive

    def _with_fit(self, census: Census) -> Census:
        fit = self.fit
        return replace(census, poorness=fit.poorness, is_lost=fit.is_lost, is_mostly_signal=fit.is_mostly_signal)

    @cached_property
    def census(self) -> Census:
        return self._with_fit(super().census)

    @cached_property
    def hopeful_census(self) -> Census:
        return self._with_fit(super().hopeful_census)


@dataclass(frozen=True, kw_only=True)
class _Guided(Assessment):
    levels: Levels

    @cached_property
    def refinement(self) -> Refinement:
        levels = self.levels
        if len(levels.single):  # the correction knows nothing of these runs, which may contradict it
            return levels.fine.refinement
        best = levels.refinement
        fitting = best.archive.full[best.archive.within(FAIR)]
        if not set(best.modes_of(best.optima)) <= set(best.modes_of(fitting)):  # the others know only the twins' modes
            return best
        if best.share > SHARE_LIMIT and levels.smoothed and levels.smoothed.share < best.share:
            best = levels.smoothed
        if best.share > SHARE_LIMIT and levels.fine_can_tell and levels.fine.refinement.share < best.share:
            best = levels.fine.refinement
        return best

    @cached_property
    def emulator(self) -> Emulator:
        return self.refinement.emulator

    @cached_property
    def trails(self) -> list[Any]:
        return []


class _Untested(Refinement):
    """While the twins are too few to tell the correction's error."""

    @cached_property
    def budget(self) -> Any:
        return replace(super().budget, known=False)

    def gains(self, pending: Array) -> Array:
        """Each particle's leverage on a linear correction. Other candidates lie too far out to count as twins."""
        runs = self.archive.problem.space.unwrap(np.vstack([self.archive.points, pending]), self.target.centre)
        particles = self.candidates[: len(self.points)]
        mean = particles.mean(axis=0)
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(particles.T)))
        known, offered = (
            np.column_stack([np.ones(len(points)), (points - mean) @ axes / np.sqrt(np.abs(variances) + 1e-300)])
            for points in (runs, particles)
        )
        leverage = ((offered @ np.linalg.inv(known.T @ known + RIDGE * np.eye(known.shape[1]))) * offered).sum(axis=1)
        return np.pad(leverage, (0, len(self.candidates) - len(particles)))


def _fields_of(value: Any) -> dict[str, Any]:
    return {each.name: getattr(value, each.name) for each in fields(value)}
