"""The search for other basins: false minima to leave, and further true modes to keep."""

from itertools import combinations

import numpy as np
from scipy.spatial.distance import cdist

from .._opt import opt
from ..problem import Array
from ..samplers.density import Density
from ..samplers.descent import descend
from ..samplers.misfit import Misfit
from ..samplers.proposal import cost_range
from ..surrogate import Tuning
from .archive import Archive
from .emulator import Emulator, output_distance
from .refine import spread_out
from .search import Descent


def suspicion(archive: Archive) -> float:
    """How much the best fit looks like a false minimum, from 0 to 1."""
    best = archive.best
    misfit = Misfit.of(archive.problem, archive.channels[best], archive.levels[best])
    smoothness = 1 / (1 - np.clip(misfit.correlation - misfit.correlation_limit / 3, 0, 0.99))
    signs = [
        np.log(max(misfit.chi2 / misfit.chi2_limit, 1e-9) / 1.5) / np.log(3),
        np.log(smoothness / 1.5) / np.log(2),
    ]
    if archive.levels.shape[1]:  # an unknown error level absorbs any misfit
        signs.append((misfit.unexplained - 0.15) / 0.3)
    return float(np.clip(max(signs), 0, 1))


def effort(archive: Archive, good: Array) -> float:
    """How many runs went outside the good fits, counting one that is near an earlier run in part."""
    points = np.vstack([archive.points[good][:200], archive.points[~good][:600], archive.failures[:200]])
    distance = np.where(np.tri(len(points), k=-1, dtype=bool), cdist(points, points, "chebyshev"), np.inf)
    return float(np.clip(distance.min(axis=1)[min(good.sum(), 200) :] / 0.3, 0.2, 1).sum())


def mirror_images(archive: Archive, points: Array) -> Array:
    """Where a symmetry would put further modes: with like parameters swapped, or with signs changed."""
    problem, groups, images = archive.problem, {}, []
    free = [problem.parameters[name] for name in problem.names]
    for i, p in enumerate(free):
        groups.setdefault((p.low, p.high, p.log, p.unit), []).append(i)
    for size in {len(group) for group in groups.values()}:
        alike = np.array([group for group in groups.values() if len(group) == size])
        for one, other in [*combinations(range(size), 2)][:6]:
            images.append(points.copy())
            images[-1][:, alike[:, one]], images[-1][:, alike[:, other]] = (
                points[:, alike[:, other]],
                points[:, alike[:, one]],
            )
    for i, p in enumerate(free):
        if p.low < 0 < p.high:
            images.append(points.copy())
            images[-1][:, i] = p.to_unit(-p.from_unit(points[:, i]))
    found = np.vstack([points[:0], *images])
    return found[problem.prior.allows(found)]


class Survey:
    """What a surrogate of the whole box expects elsewhere. `point` is the place to try, or None if there is none."""

    def __init__(
        self, archive: Archive, pending: Array, rng: np.random.Generator, warm: Tuning | None = None
    ) -> None:
        self.archive, d, best = archive, archive.d, archive.best
        self.margin = cost_range(d)
        self.good = archive.cost < archive.cost[best] + self.margin
        self.suspicion, self.effort = suspicion(archive), effort(archive, self.good)
        self.quota = (d + 1) * opt("q0", 1.0) + 1 + (opt("q1", 12) * (d + 1) + 30) * self.suspicion**2
        self.point: Array | None = None
        self.promising, self.tuning = False, warm
        if self.effort > 2 * self.quota + 4 * d + 10:
            return
        self.emulator = self._emulate(warm)
        self.density, self.tuning = Density(self.emulator, physical=True), self.emulator.gp.tuning
        self._taken = np.vstack([archive.points, archive.failures, pending])
        self._choose(rng, pending)

    def _emulate(self, warm: Tuning | None) -> Emulator:
        archive = self.archive
        apart = output_distance(archive, archive.best)
        order = np.lexsort([np.arange(len(archive)) != archive.best, archive.cost])
        order = (
            order[apart[order] <= 30 * np.quantile(apart[~self.good], 0.7)] if (~self.good).any() else order
        )
        rows = order[spread_out(archive.points[order], 150, opt("thin", 0.03), archive.d + 4)]
        return Emulator(archive, rows, apart[rows], warm, 12 if warm else 40)

    def _with_levels(self, points: Array) -> Array:
        return np.hstack([points, np.tile(self.archive.levels[self.archive.best], (len(points), 1))])

    def _hope(self, points: Array) -> tuple[Array, Array]:
        """The expected cost above the best, and the number of surrogate errors that keep it from the margin."""
        full, best = self._with_levels(points), self.archive.cost.min()
        with np.errstate(all="ignore"):
            cost = -self.density(full) - best
            size = np.sqrt(2 * np.maximum(cost + best + self.density.log_prior(full) - self._rest, 0))
            allowed = np.sqrt(2 * np.maximum(size**2 / 2 - cost + self.margin, 0))
            error = np.sqrt(self.emulator.variance(points) * (self.emulator.gp.loadings**2).sum())
            return cost, np.nan_to_num((size - allowed) / error, nan=np.inf)

    def known(self, points: Array) -> Array:
        """Which points the surrogate joins to a good run without a hill between them."""
        good = self.archive.points[self.good]
        distance = cdist(points, good, "chebyshev")
        nearest, fractions = good[distance.argmin(axis=1)], np.linspace(0, 1, 9)[:, None, None]
        path = (points + fractions * (nearest - points)).reshape(-1, points.shape[1])
        cost = -self.density(self._with_levels(np.clip(path, 0, 1))).reshape(9, -1)
        return (distance.min(axis=1) < 0.03) | (cost[1:-1].max(axis=0) < np.maximum(cost[0], cost[-1]) + 1)

    def _choose(self, rng: np.random.Generator, pending: Array) -> None:
        archive, d = self.archive, self.archive.d
        full = archive.full(archive.best)[None]
        self._rest = self.density.terms(full)[1][0] + self.density.log_prior(full)[0]
        draws = archive.problem.prior.draw(400, rng)[:, :d]
        runs = self.emulator.rows[np.isfinite(archive.cost[self.emulator.rows])]
        starts = np.vstack(
            [
                archive.points[runs[np.argsort(archive.cost[runs])[:8]]],
                draws[np.argsort(self._hope(draws)[0])[:8]],
                draws[:12],
            ]
        )
        starts = self._with_levels(starts)
        free = np.arange(starts.shape[1]) < d
        ends = descend(
            self.density,
            starts,
            np.where(free, 0, starts),
            np.where(free, 1, starts),
            steps=20,
            tolerance=0.1,
        )[0][:, :d]

        def novelty(points: Array) -> Array:
            return cdist(points, self._taken, "chebyshev").min(axis=1) * (archive.failure_odds(points) < 0.9)

        ends = ends[(novelty(ends) > 0.01) & ~self.known(ends)]
        if len(ends) and (cost := self._hope(ends)[0]).min() < self.margin:
            self.point, self.promising = ends[cost.argmin()], True
            return
        modes = archive.points[self.good][np.argsort(archive.cost[self.good])]
        images = mirror_images(archive, modes[spread_out(modes, 6, 0.3)])
        if (
            len(images)
            and (hopeful := (novelty(images) > 0.1) & (self._hope(images)[1] < opt("mirror", 3))).any()
        ):
            self.point = images[hopeful][0]
            return
        if self.effort + len(pending) >= self.quota:
            return
        if self.suspicion and opt("weigh", 1):
            ends = np.vstack([ends, self._by_predictable_channels(starts, free, rng)])
        candidates = np.vstack([ends, draws])
        (cost, doubt), fresh = self._hope(candidates), novelty(candidates)
        wide = fresh >= opt("fresh", 0.5) * np.median(fresh[len(ends) :])
        possible = (doubt < 4) & (fresh > 0.02) & ~self.known(candidates)
        if self.effort < d + 2:  # too little is known to rule anything out
            possible = wide
        if opt("pick", 0) == 0:
            score = doubt - self.density.log_prior(self._with_levels(candidates)) * opt("pw", 0.0)
        elif opt("pick", 0) == 1:
            score = cost
        else:
            score = rng.random(len(cost))
        if possible.any():
            self.point = candidates[possible][np.lexsort([score[possible], ~wide[possible]])[0]]

    def _by_predictable_channels(self, starts: Array, free: Array, rng: np.random.Generator) -> Array:
        return starts[:0, : self.archive.d]


class Rival:
    """A descent from a new start, kept up while it may lead to a basin that matters."""

    def __init__(self, start: Array) -> None:
        self.start, self.last, self.descent = start, start, None
        self.steps = 0

    def propose(self, archive: Archive, rng: np.random.Generator) -> Array | None:
        """Its next step, or None once it has ended."""
        if self.descent is None:
            if (row := archive.find(self.start)) is None or not np.isfinite(archive.cost[row]):
                return None
            self.descent = Descent(row, opt("rr", 0.2))
        descent, d = self.descent, archive.d
        descent.learn(archive)
        if descent.centre == archive.best:
            return None
        point, here = descent.propose(archive, rng), archive.full(descent.centre)
        end, cost = (result[0] for result in descend(descent.density, here[None], steps=20, tolerance=0.1))
        better = archive.points[archive.cost < archive.cost[descent.centre]]
        excess, suspect = archive.cost[descent.centre] - archive.cost.min(), suspicion(archive) > 0.5
        good = archive.points[archive.cost < archive.cost.min() + cost_range(d)]
        returns = np.abs(good - end[:d]).max(axis=1).min() < 0.1
        if descent.gain < max(0.5, opt("slow", 0.05) * excess) or np.abs(better - point).max(
            axis=1
        ).min() < opt("merge", 0.05):
            return None
        if suspect:
            self.steps += 1
            return (
                None if (returns and descent.kept > 0.5) or self.steps > opt("rsteps", 4) * d + 4 else point
            )
        return None if returns or cost > archive.cost.min() + max(cost_range(d), 0.1 * excess) else point
