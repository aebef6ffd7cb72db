"""All that the finished runs say of a problem. It follows from them alone, so a reopened journal says the same."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..problem import Array, Problem
from ..runs.records import Run
from ..surrogate import Emulator
from .archive import Archive, nearest
from .basins import UNSEEN_LIMIT, Census, fate, take_census
from .calibration import calibrated_emulator
from .derivatives import distrusted
from .descent import Step, Trail, trails
from .emulators import beside_posterior
from .exploration import Exploration
from .neighbourhood import APART, doubtful_neighbours
from .refinement import Refinement
from .ridges import untested_ridge_ends
from .survey import Survey

KNOWN_PARTICLES = 200  # that stand for the posterior among the places that fit


@dataclass(frozen=True)
class Lead:
    """A place (d,) where a further mode may lie."""

    point: Array
    needs_descent: bool  # else one run will do


def probes_around(refinement: Refinement, rng: np.random.Generator) -> list[Array]:
    """The places (d,) at the far ends of a posterior's ridge and in its neighbourhood that need a run each."""
    if not refinement.accurate:
        return []
    return [*untested_ridge_ends(refinement), *doubtful_neighbours(refinement, rng)]


@dataclass(frozen=True)
class Assessment:
    """Each part is computed when it is first asked for.

    The runs are scored twice: under the problem's error model, and for the search under one that cannot absorb
    misfit. `memo` is a cache of pure results that later assessments of the same journal share.
    """

    scored: Archive
    scored_for_search: Archive
    seed: int
    local: bool  # whether the search stays in the basins of the user's starts
    memo: dict[Any, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, problem: Problem, seed: int, local: bool) -> Assessment:
        """Of no runs."""
        archive = Archive(problem)
        rigid = problem.for_search()
        return cls(archive, archive if rigid is problem else Archive(rigid), seed, local)

    def extended(self, finished: Sequence[Run]) -> Assessment:
        """Of all the runs in `finished`, which as a rule begin with its own."""
        known = self.scored.finished
        if len(finished) < len(known) or any(new is not old for new, old in zip(finished, known)):
            return Assessment.of(self.problem, self.seed, self.local).extended(finished)
        if len(finished) == len(known):
            return self
        scored = self.scored.extended(finished)
        for_search = scored
        if self.scored_for_search is not self.scored:
            for_search = replace(self.scored_for_search, observer=scored.observer).extended(finished)
        return replace(self, scored=scored, scored_for_search=for_search)

    @property
    def problem(self) -> Problem:
        """As the user stated it."""
        return self.scored.problem

    @cached_property
    def archive(self) -> Archive:
        """The runs, without the derivatives that they contradict."""
        wrong = distrusted(self.scored, self.memo)
        return replace(self.scored, distrusted=wrong) if wrong else self.scored

    @cached_property
    def landscape(self) -> Archive:
        """The same runs, as the search scores them."""
        if self.scored_for_search is self.scored:
            return self.archive
        return replace(self.scored_for_search, distrusted=self.archive.distrusted)

    def _rng(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, len(self.archive), purpose])

    @cached_property
    def emulator(self) -> Emulator:
        """Of the runs near the posterior."""
        return calibrated_emulator(self.archive, self.memo)

    @cached_property
    def refinement(self) -> Refinement:
        """The posterior's particles, and the emulator's share in it."""
        near = Refinement.of(self.archive, self.emulator, self._rng(0))
        # For new data no run may lie near the posterior, and then the whole prior's emulator can be the better.
        if near.accurate or not near.between_runs or not self.exploration.tested:
            return near
        wide = Refinement.of(self.archive, self.exploration.emulator, self._rng(0))
        return wide if wide.share < near.share else near

    @cached_property
    def exploration(self) -> Exploration:
        """Of the whole prior."""
        return Exploration.of(self.archive, None, self._rng(1))

    @cached_property
    def trails(self) -> list[Trail]:
        """The descents."""
        return trails(self.landscape, self.memo)

    @cached_property
    def fates(self) -> dict[int, Step | int]:
        """By its number, each one's next step, or the row where it has ended."""
        return {trail.number: fate(self.landscape, trail, lambda: self.refinement) for trail in self.trails}

    @cached_property
    def unfinished(self) -> list[tuple[Trail, Step]]:
        """The descents that are under way, best first, with their next steps."""
        by_cost = sorted(self.trails, key=lambda trail: trail.descent.cost)
        return [(trail, step) for trail in by_cost if isinstance(step := self.fates[trail.number], Step)]

    @cached_property
    def census(self) -> Census:
        """Where they have ended."""
        return take_census(self.archive, self.landscape, self.trails, self.fates, self._modes_of)

    def _modes_of(self, points: Array) -> Array:
        return self.refinement.modes_of(points)

    @cached_property
    def hopeful_census(self) -> Census:
        """The same if all ends that fit alike are one mode. It needs no posterior, and can only understate `unseen`."""
        return take_census(self.archive, self.landscape, self.trails, self.fates, lambda points: np.zeros(len(points)))

    @cached_property
    def starts(self) -> Array:
        """(s, d): where they set out from."""
        return np.reshape([trail.entries[0].point[: self.archive.d] for trail in self.trails], (-1, self.archive.d))

    @cached_property
    def survey(self) -> Survey:
        """Of the whole box, as the runs show it."""
        archive = self.archive
        good = archive.points[np.argsort(archive.cost)[: archive.within(1).sum()]]
        survey = Survey.of(self.landscape, good, (self.seed, len(self.trails)), self.memo)
        undirected = ~archive.in_descent & ~beside_posterior(archive)
        if undirected.mean() > 0.5 and self.exploration.settled:  # the prior has been explored
            return replace(survey, emulator=self.exploration.emulator, proven=True)
        return survey

    @cached_property
    def _informed_survey(self) -> Survey:
        """The same once the posterior is known to fit, even where no run lies in it."""
        refinement = self.refinement
        if not refinement.accurate:
            return self.survey
        heaviest = refinement.points[np.argsort(-refinement.weights)[:KNOWN_PARTICLES]]
        known = np.vstack([refinement.optima, heaviest])[:, : self.archive.d]
        return replace(self.survey, good=np.vstack([self.survey.good, known]))

    @cached_property
    def probes(self) -> list[Array]:
        """Places (d,) around the posterior that need one run each, once the posterior itself is known."""
        return [] if self.local else probes_around(self.refinement, self._rng(2))

    def lead(self, pending: Array) -> Lead | None:
        """What must be tried before the search may end, beside `pending` runs (p, d)."""
        if self.local:
            return None
        if (start := self._informed_survey.lead(self.starts, pending, self.census.modes)) is not None:
            return Lead(start, needs_descent=True)
        free = (probe for probe in self.probes if nearest(self.problem, probe[None], pending)[0] > APART)
        return next((Lead(probe, needs_descent=False) for probe in free), None)

    @cached_property
    def untried(self) -> Lead | None:
        """The same if no run is pending."""
        return self.lead(self.starts[:0])

    @cached_property
    def unseen(self) -> float:
        """The chance that one more descent would find a mode that matters, and that is not yet known."""
        if self.local:
            return float(bool(self.unfinished))
        if self.census.unseen <= UNSEEN_LIMIT:
            return self.census.unseen
        return self.census.unseen * self.survey.unvouched

    @property
    def searched(self) -> bool:
        """Whether the search may end."""
        return self.unseen <= UNSEEN_LIMIT and self.untried is None

    @property
    def converged(self) -> bool:
        """Whether the emulator's posterior is the problem's."""
        return self.archive.ready and self.refinement.settled and self.searched
