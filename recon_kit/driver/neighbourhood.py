"""Mass may hide just beside the posterior: in a twin mode across a fold, or in an arm that no run has entered.

Descents from afar cannot tell either from the known mode, and particles go only where the emulator already expects a
fit. So runs probe the neighbourhood wherever the emulator errs by enough to hide one.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..problem import Array
from .archive import FAIR, Archive, spread_out
from .chart import BlurredChart, Chart
from .emulators import reach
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
    """The places (d,) beside the posterior that need a run each."""
    archive = refinement.archive
    good = np.argsort(archive.cost)[: archive.within(1).sum()]
    for centre in good[spread_out(archive.problem, archive.points[good], CENTRES, APART)]:
        neighbourhood = _Neighbourhood(refinement, centre, rng)
        if places := neighbourhood.minima() or neighbourhood.doubtful_places():
            return places
    return []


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
        """By the nearest runs, which learns most from a probe. Blurred outputs can be predicted further out."""
        return BlurredChart.around(self.archive, self.centre)

    @cached_property
    def _whole(self) -> Chart:
        """By the posterior's emulator."""
        return Chart(self.archive, self.refinement.emulator)

    def _distance(self, points: Array) -> Array:
        return self.archive.problem.space.distance(points, self.archive.full[[self.centre]])[:, 0]

    @cached_property
    def _misses(self) -> int:
        """How many probes have looked here in vain."""
        archive = self.archive
        limit = archive.cost[archive.within(FAIR)].max()
        missed = [entry.point for entry in archive.entries if entry.run.descent is None and entry.cost > limit]
        return int((self._distance(np.reshape(missed, (-1, archive.problem.space.size))) < 2 * RADIUS).sum())

    def _doubt(self, points: Array) -> Array:
        """(n,): about 1 where the error of both charts could just hide a fit, 0 at points (n, D) that need no run."""
        archive = self.archive
        doubts = []
        for chart in (self._near, self._whole):
            change = chart.change(points)
            doubts.append(chart.error(points) / (change + reach(archive)) * (change < ALIKE * archive.variation))
        is_new = self._near.novelty(points[:, : archive.d], archive.points[:0]) > NEW
        return np.nan_to_num(np.min(doubts, axis=0)) * is_new

    @cached_property
    def _draws(self) -> tuple[Array, Array]:
        """Points (n, D) at all distances alike, those first that a run would tell most of, and which are in doubt."""
        archive = self.archive
        offsets = self.rng.standard_normal((DRAWS, archive.d))
        offsets *= self.rng.uniform(0, RADIUS, (DRAWS, 1)) / np.linalg.norm(offsets, axis=1, keepdims=True)
        points = archive.problem.space.wrap(archive.points[self.centre] + offsets).clip(0, 1)
        points = np.vstack([archive.points[self.centre], points[archive.problem.prior.allows(points)]])
        draws = archive.completed(points, self.centre)
        doubt = self._doubt(draws) * ~self.refinement.covers(draws)
        # Of places that are alike in doubt, a twin is likelier where the output changes less.
        order = np.lexsort([-doubt / np.sqrt(self._near.change(draws) + reach(archive)), doubt <= DOUBTFUL])
        return draws[order], doubt[order] > DOUBTFUL

    def minima(self) -> list[Array]:
        """The surest other minimum (d,) of the emulator that may fit, if there is one."""
        archive = self.archive
        if self._misses >= 2 * PROBES * archive.d:
            return []
        draws = self._draws[0]
        rim = draws[np.argsort(-self._distance(draws))[:DESCENTS]]
        ends = self._near.descend(np.vstack([draws[:DESCENTS], rim]), 10, 2 * RADIUS)
        places = ends[:, : archive.d]
        # Particles start from the runs that fit, so they may lack a mode that the emulator has.
        unsampled = ~self.refinement.covers(ends) | self._whole.beyond_a_hill(places, archive.points[archive.within(1)])
        may_fit = self._near.may_fit(ends) & self._whole.may_fit(ends)
        places = places[unsampled & may_fit & (self._doubt(ends) > 0) & (self._distance(ends) < 2 * RADIUS)]
        return [places[self._near.error(places).argmin()]] if len(places) else []

    def doubtful_places(self) -> list[Array]:
        """Those (d,) that may still be probed, the worst first."""
        archive = self.archive
        allowed = int(PROBES * archive.d) - self._misses
        if allowed <= 0:
            return []
        draws, in_doubt = self._draws
        places = draws[in_doubt, : archive.d]
        return list(places[spread_out(archive.problem, places, allowed, APART)]) if len(places) else []
