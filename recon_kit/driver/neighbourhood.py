"""Mass may hide just beside the posterior: in a twin mode across a fold, or in an arm that no run has entered.

Descents from afar cannot tell either from the known mode, and particles go only where the emulator already expects a
fit. So runs probe the neighbourhood wherever the emulator errs by enough to hide one.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..problem import Array
from ..surrogate import fit_emulator
from .archive import FAIR, Archive, spread_out
from .chart import Chart
from .emulators import local_runs, reach
from .refinement import Refinement

RADIUS = 0.15  # of a neighbourhood
APART = 0.1  # a distance, between their centres and between the probes that are made at once
CENTRES = 16  # the most that cover one posterior
DRAWS = 1500
DESCENTS = 12  # on the emulator, from the rim and again from the most doubtful draws
DOUBTFUL = 0.4  # the emulator's error, over the change of output that it would have to undo
ALIKE = 0.2  # of the data's variation: a larger change is that of another fringe or peak, and left to the search
PROBES = 1.5  # for each parameter, around one centre; twice as many may follow a minimum that the emulator shows
NEW = 0.003  # a distance


def doubtful_neighbours(refinement: Refinement, rng: np.random.Generator) -> list[Array]:
    """The places (d,) beside the posterior that need a run each."""
    archive = refinement.archive
    good = np.argsort(archive.cost)[: archive.within(1).sum()]
    for centre in good[spread_out(archive.problem, archive.points[good], CENTRES, APART)]:
        if places := _Neighbourhood(refinement, centre).doubtful_places(rng):
            return places
    return []


@dataclass(frozen=True)
class _Neighbourhood:
    """Of the run in row `centre`."""

    refinement: Refinement
    centre: int

    @property
    def archive(self) -> Archive:
        return self.refinement.archive

    @cached_property
    def _charts(self) -> tuple[Chart, Chart]:
        """By the nearest runs, which learns most from a probe, and by all near the posterior. Either may clear a place."""
        archive = self.archive
        return Chart(archive, fit_emulator(local_runs(archive, self.centre))), Chart(archive, self.refinement.emulator)

    def _distance(self, points: Array) -> Array:
        return self.archive.problem.space.distance(points, self.archive.full[[self.centre]])[:, 0]

    @property
    def _probes(self) -> int:
        """How many runs have looked here in vain."""
        archive = self.archive
        limit = archive.cost[archive.within(FAIR)].max()
        missed = [entry.point for entry in archive.entries if entry.run.descent is None and entry.cost > limit]
        return int((self._distance(np.reshape(missed, (-1, archive.problem.space.size))) < 3 * RADIUS).sum())

    def _draws(self, rng: np.random.Generator) -> Array:
        """(n, D), at all distances alike."""
        archive = self.archive
        offsets = rng.standard_normal((DRAWS, archive.d))
        offsets *= rng.uniform(0, RADIUS, (DRAWS, 1)) / np.linalg.norm(offsets, axis=1, keepdims=True)
        points = archive.problem.space.wrap(archive.points[self.centre] + offsets).clip(0, 1)
        return archive.completed(points[archive.problem.prior.allows(points)], self.centre)

    def _doubt(self, points: Array) -> Array:
        """(n,): 0 at points (n, D) that need no run, and about 1 where the emulator's error could just hide a fit."""
        archive = self.archive
        doubts = []
        for chart in self._charts:
            change = chart.change(points)
            doubts.append(chart.error(points) / (change + reach(archive)) * (change < ALIKE * archive.variation))
        is_new = self._charts[0].novelty(points[:, : archive.d], archive.points[:0]) > NEW
        return np.nan_to_num(np.min(doubts, axis=0)) * is_new * ~self.refinement.covers(points)

    def doubtful_places(self, rng: np.random.Generator) -> list[Array]:
        """A second minimum of the emulator that may fit, or else the most doubtful places, the worst first."""
        archive = self.archive
        allowed = int(PROBES * archive.d)
        probes = self._probes
        if probes >= 2 * allowed or not len(draws := self._draws(rng)):
            return []
        near, whole = self._charts
        doubt = self._doubt(draws)
        worst = np.argsort(-doubt)
        rim = np.argsort(-self._distance(draws))
        ends = near.descend(draws[np.append(worst[:DESCENTS], rim[:DESCENTS])], 10, 2 * RADIUS)
        ends = ends[(self._doubt(ends) > 0) & near.may_fit(ends) & whole.may_fit(ends)]
        if len(ends):
            return [ends[near.error(ends).argmin(), : archive.d]]
        places = draws[worst[doubt[worst] > DOUBTFUL], : archive.d]
        if probes >= allowed or not len(places):
            return []
        return list(places[spread_out(archive.problem, places, allowed - probes, APART)])
