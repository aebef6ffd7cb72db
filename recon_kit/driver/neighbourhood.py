"""Mass may hide just beside the runs: in a twin mode, in an arm that no run has entered, or behind a shoulder.

Descents from afar cannot tell these from what is known, and particles go only where the emulator already expects a
fit. So runs probe the posterior's neighbourhood wherever the emulator errs by enough to hide one, and follow up each
near miss: a run whose output is much like the best one's, but which lies elsewhere.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..problem import Array
from ..surrogate import fit_emulator
from .archive import FAIR, Archive, nearest, spread_out
from .blur import blurred_runs
from .chart import BlurredChart, Chart
from .emulators import local_runs, reach
from .refinement import Refinement

RADIUS = 0.15  # of a neighbourhood
APART = 0.1  # a distance, between their centres and between the probes that are made at once
CENTRES = 16  # the most that cover one posterior
DRAWS = 1500
DESCENTS = 12  # on the emulator, from the rim and again from the most doubtful draws
DOUBTFUL = 0.4  # the emulator's error, over the change of output that it would have to undo
ALIKE = 0.4  # of the data's variation: a larger change is that of another fringe or peak, and left to the search
PROBES = 2.5  # for each parameter, around one centre; twice as many may follow a minimum that the emulator shows
NEW = 0.003  # a distance


def doubtful_neighbours(refinement: Refinement, rng: np.random.Generator) -> list[Array]:
    """The places (d,) beside the posterior or a near miss that need a run each."""
    archive = refinement.archive
    good = np.argsort(archive.cost)[: archive.within(1).sum()]
    for centre in good[spread_out(archive.problem, archive.points[good], CENTRES, APART)]:
        neighbourhood = _Neighbourhood(refinement, centre, rng)
        if places := neighbourhood.minima() or neighbourhood.doubtful_places():
            return places
    return []


def probes_in_vain(archive: Archive, centre: int) -> int:
    """How many runs outside the descents have found no fit around the one in that row."""
    limit = archive.cost[archive.within(FAIR)].max()
    missed = [entry.point for entry in archive.entries if entry.run.descent is None and entry.cost > limit]
    slow = np.reshape(missed, (-1, archive.problem.space.size))[:, : archive.d]
    return int((nearest(archive.problem, slow, archive.points[[centre]]) < 2 * RADIUS).sum())


@dataclass(frozen=True)
class _Neighbourhood:
    """Of the run in row `centre`."""

    refinement: Refinement
    centre: int
    rng: np.random.Generator

    @property
    def archive(self) -> Archive:
        return self.refinement.archive

    @cached_property
    def _near(self) -> Chart:
        """By the nearest runs, which learns most from a probe."""
        return BlurredChart(self.archive, fit_emulator(blurred_runs(self.archive.problem, local_runs(self.archive, self.centre))))

    @cached_property
    def _charts(self) -> list[Chart]:
        """That, and the posterior's emulator. Either may clear a place."""
        return [self._near, Chart(self.archive, self.refinement.emulator)]

    def _distance(self, points: Array) -> Array:
        return self.archive.problem.space.distance(points, self.archive.full[[self.centre]])[:, 0]

    def _doubt(self, points: Array) -> Array:
        """(n,): 0 at points (n, D) that need no run, and about 1 where the emulator's error could just hide a fit."""
        archive = self.archive
        doubts = []
        for chart in self._charts:
            change = chart.change(points)
            doubts.append(chart.error(points) / (change + reach(archive)) * (change < ALIKE * archive.variation))
        slow = points[:, : archive.d]
        is_known = self.refinement.covers(points)
        if is_known.any():  # particles start from the runs that fit, and cross no hill
            is_known[is_known] = ~self._charts[1].beyond_a_hill(slow[is_known], archive.points[archive.within(1)])
        return np.nan_to_num(np.min(doubts, axis=0)) * (self._near.novelty(slow, slow[:0]) > NEW) * ~is_known

    @cached_property
    def _draws(self) -> tuple[Array, Array]:
        """Points (n, D) at all distances alike, those first that a run would tell most of, and which are in doubt."""
        archive = self.archive
        offsets = self.rng.standard_normal((DRAWS, archive.d))
        offsets *= self.rng.uniform(0, RADIUS, (DRAWS, 1)) / np.linalg.norm(offsets, axis=1, keepdims=True)
        points = archive.problem.space.wrap(archive.points[self.centre] + offsets).clip(0, 1)
        points = np.vstack([archive.points[self.centre], points[archive.problem.prior.allows(points)]])
        draws = archive.completed(points, self.centre)
        doubt = self._doubt(draws)
        # Of places that are alike in doubt, a twin is likelier where the output changes less.
        order = np.lexsort([-doubt / np.sqrt(self._near.change(draws) + reach(archive)), doubt <= DOUBTFUL])
        return draws[order], doubt[order] > DOUBTFUL

    def minima(self) -> list[Array]:
        """The surest other minimum (d,) of the emulator that may fit, if there is one."""
        archive = self.archive
        if probes_in_vain(archive, self.centre) >= 2 * PROBES * archive.d:
            return []
        draws = self._draws[0]
        rim = draws[np.argsort(-self._distance(draws))[:DESCENTS]]
        ends = self._near.descend(np.vstack([archive.full[self.centre], draws[:DESCENTS], rim]), 10, 2 * RADIUS)
        ends = ends[self._distance(ends) < 2 * RADIUS]
        ends = ends[(self._doubt(ends) > 0) & np.all([chart.may_fit(ends) for chart in self._charts], axis=0)]
        return [ends[self._near.error(ends).argmin(), : archive.d]] if len(ends) else []

    def doubtful_places(self) -> list[Array]:
        """Those (d,) that may still be probed, the worst first."""
        archive = self.archive
        allowed = int(PROBES * archive.d) - probes_in_vain(archive, self.centre)
        if allowed <= 0:
            return []
        draws, in_doubt = self._draws
        places = draws[in_doubt, : archive.d]
        return list(places[spread_out(archive.problem, places, allowed, APART)]) if len(places) else []
