"""The search for other basins: false minima to leave, and further true modes to keep."""

from copy import copy
from itertools import combinations

import numpy as np
from scipy.spatial.distance import cdist

from ..inference import Density, cost_range, descend, holding
from ..problem import Array, in_blocks
from .archive import Archive, near, spread_out
from .emulator import Effort, Emulator
from .search import Descent
from .signature import resemblance


def quota(archive: Archive) -> float:
    """How many runs elsewhere it takes to trust the best basin: a few, or many if it looks false."""
    misfit = archive.misfit
    # A fit that follows nearly all of the data's variation points to a flawed model, not to another basin.
    severity = np.clip(misfit.unexplained / 0.3, 1e-3, 1) ** 0.4
    return max(archive.d + 2, 8) + 25 * (archive.d + 4) * misfit.suspicion**2 * severity


def _stretched(archive: Archive, points: Array) -> Array:
    """Points in units of the range that each parameter's prior really uses."""
    return points / np.minimum(archive.problem.prior.spread[: archive.d] * np.sqrt(12), 1)


def coverage(archive: Archive) -> float:
    """How much of the prior the runs have seen: each counts by its distance from those before it.

    That is independent of the data, so the same runs also clear a later measurement.
    """
    real = [run.id >= 0 for run in archive.runs]
    points = _stretched(archive, np.vstack([archive.points[real], archive.failures])[:1500])
    distance = np.where(np.tri(len(points), k=-1, dtype=bool), cdist(points, points, "chebyshev"), np.inf)
    worth = 1 + 2.5 * archive.sloped[real].mean()  # derivatives tell of a run's surroundings too
    # A run counts a little however crowded its place is, but a crowd around the best fit has seen nothing.
    away = np.abs(points - _stretched(archive, archive.points[archive.best])).max(axis=1) > 0.15
    return float(worth * np.clip(distance.min(axis=1) / 0.3, 0.1 * away, 1)[1:].sum())


def mirror_images(archive: Archive, points: Array) -> Array:
    """Where a symmetry would put further modes: with like parameters swapped, or with a sign changed."""
    problem, images = archive.problem, [points[:0]]
    groups: dict[tuple[object, ...], list[int]] = {}
    for i, p in enumerate(problem.parameters[name] for name in problem.names):
        groups.setdefault((p.low, p.high, p.log, p.unit), []).append(i)
        if p.low < 0 < p.high:
            images.append(points.copy())
            images[-1][:, i] = p.to_unit(-p.from_unit(points[:, i]))
    for size in {len(group) for group in groups.values()}:
        alike = np.array([group for group in groups.values() if len(group) == size])
        for pair in [*combinations(range(size), 2)][:6]:
            images.append(points.copy())
            images[-1][:, alike[:, pair]] = points[:, alike[:, pair[::-1]]]
    found = np.vstack(images)
    return found[problem.prior.allows(found)]


def _margin(archive: Archive) -> tuple[float, Array]:
    """How far above the best cost another basin matters, and which runs are that good."""
    # Around a false minimum there is no posterior to complete: only a much better fit counts.
    margin = -0.05 * archive.misfit.squares if archive.misfit.suspect else cost_range(archive.d)
    return margin, archive.cost <= archive.cost.min() + max(margin, 0)


def survey_emulator(archive: Archive, effort: Effort) -> Emulator:
    """A rough surrogate of runs spread over the whole box, without the wildest."""
    apart, good, order = archive.apart(archive.best), _margin(archive)[1], np.argsort(archive.cost, kind="stable")
    order = order if good.all() else order[apart[order] <= 30 * np.quantile(apart[~good], 0.7)]
    rows = order[spread_out(archive.points[order], 120, 0.03, archive.d + 4)]
    return Emulator(archive, rows, apart[rows] / (apart[rows].mean() + 1e-300), effort)


class Survey:
    """What a surrogate of the whole box expects elsewhere."""

    def __init__(self, archive: Archive, emulator: Emulator, pending: Array, rng: np.random.Generator) -> None:
        self.archive, self._emulator, self._rng = archive, emulator, rng
        self._density, (self._margin, self._good) = Density(emulator, physical=True), _margin(archive)
        self._covered, self._taken = coverage(archive) + len(pending), _stretched(archive, archive.taken(pending))

    def _cost(self, points: Array) -> Array:
        """Above the best run's, at its error parameters."""
        return -self._density(self.archive.with_levels(points)) - self.archive.cost.min()

    def _error(self, points: Array) -> Array:
        """The surrogate's, over all channels, in error levels."""
        return np.sqrt(self._emulator.gp.amplitudes @ self._emulator.variances(points))

    def _doubt(self, points: Array) -> Array:
        """By how many of its standard errors the surrogate would have to be wrong for a point to matter."""
        full, terms = self.archive.with_levels(points), self._density.terms
        squares = in_blocks(lambda rows: (terms(rows)[0] ** 2).sum(axis=1), self._emulator.width, full)
        allowed = np.sqrt(np.maximum(squares - 2 * (self._cost(points) - self._margin), 0))
        shortfall = np.sqrt(squares) - allowed / (1 + self.archive.misfit.suspect)
        return np.nan_to_num(shortfall / self._error(points), nan=np.inf)

    def _novelty(self, points: Array) -> Array:
        distance = cdist(_stretched(self.archive, points), self._taken, "chebyshev").min(axis=1)
        return distance * (self.archive.failure_odds(points) < 0.9)

    def _apart(self, points: Array) -> Array:
        """Which points the surrogate parts from the nearest good run by a hill."""
        good = self.archive.points[self._good]
        distance = cdist(points, good, "chebyshev")
        path = points + np.linspace(0, 1, 9)[:, None, None] * (good[distance.argmin(axis=1)] - points)
        cost = self._cost(path.reshape(-1, points.shape[1]).clip(0, 1)).reshape(9, -1)
        return (distance.min(axis=1) > 0.03) & (cost[1:-1].max(axis=0) > np.maximum(cost[0], cost[-1]) + 1)

    def _optima(self, density: Density, starts: Array) -> Array:
        """Best first."""
        starts = self.archive.with_levels(starts)
        ends, costs = descend(density, starts, 15, 0.1, holding(starts, slice(self.archive.d, None)))
        return ends[np.argsort(costs), : self.archive.d]

    def propose(self) -> Array | None:
        """A basin that the surrogate promises, else a mirror image, else a probe while the quota lasts."""
        archive, spent = self.archive, self._covered >= quota(self.archive)
        draws, rows = archive.draw(300, self._rng), np.argsort(archive.cost)
        rows = rows[np.isin(rows, self._emulator.rows) & np.isfinite(archive.cost[rows])]
        starts = np.vstack([archive.points[rows[:8]], draws[np.argsort(self._cost(draws))[:8]], draws[:12]])
        optima = self._optima(self._density, starts)
        optima = optima[(self._novelty(optima) > 0.01) & self._apart(optima)]
        if self._covered > 2 * quota(archive) + 4 * archive.d + 10:  # vague promises must end some time
            optima = optima[self._error(optima) < 1]
        # On a rugged landscape most promises are empty, so they must not crowd out the probes.
        heed = spent or not archive.misfit.suspect or self._rng.random() < 0.3
        if heed and len(optima) and self._cost(optima[:1])[0] < self._margin:
            return optima[0]
        modes = archive.points[np.argsort(archive.cost)[: self._good.sum()]]
        images = mirror_images(archive, modes[spread_out(modes, 6, 0.3)])
        if len(images) and (spent or not archive.misfit.suspect):
            hopeful = (self._novelty(images) > 0.1) & (self._doubt(images) < 3)
            if hopeful.any():
                return images[hopeful][0]
        return None if spent else self._probe(draws, starts)

    def _predictable(self, points: Array) -> Density:
        """The density with less weight on the channels that the surrogate predicts badly at `points`.

        The slow channels of an oscillating output then point to the right basin, as if it had been smoothed.
        """
        forward, seen = copy(self._emulator), self.archive.problem.likelihood.observed
        errors = (np.median(forward.predict(points)[1], axis=0) / self.archive.scale)[seen]
        trust = 1 / np.sqrt(1 + errors**2 / (0.01 ** self._rng.random() * np.mean(errors**2) + 1e-300))

        def residuals(weights: Array, levels: Array) -> tuple[Array, Array]:
            z, rest = forward.residuals_by_channel(weights, levels)
            return z * trust, rest

        forward.residuals, forward.width = residuals, len(errors)
        return Density(forward, physical=True)

    def _probe(self, draws: Array, starts: Array) -> Array | None:
        archive, misfit = self.archive, self.archive.misfit
        doubt, novelty = self._doubt(draws), self._novelty(draws)
        wide = novelty >= 0.7 * np.median(novelty)
        possible = (doubt < 4 + 30 * misfit.suspicion) & (novelty > 0.005) & (misfit.suspect | self._apart(draws))
        if self._covered < archive.d + 2:  # too little is known to rule anything out
            possible = wide
        if not possible.any():
            return None
        way = self._rng.random() if misfit.suspect else 1.0
        if way < 0.3:
            guided = self._optima(self._predictable(draws[:20]), starts)
            if len(guided := guided[self._novelty(guided) > 0.1]):
                return guided[0]
        if way < 0.8:
            many = archive.draw(1500, self._rng)
            score = resemblance(archive, self._emulator.rows, many) + self._rng.gumbel(size=len(many))
            score[self._novelty(many) < 0.02] = -np.inf
            alike = many[np.argsort(-score)[:20]]
            return alike[np.argmin(self._cost(alike))]
        return draws[possible][np.lexsort([doubt[possible], ~wide[possible]])[0]]


class Rival:
    """A descent from a probe, kept up while it may lead to a basin that matters."""

    def __init__(self, start: Array) -> None:
        self.last, self._steps = start, 0
        self._descent: Descent | None = None

    def propose(self, archive: Archive, rng: np.random.Generator) -> Array | None:
        """Its next step, or None once it has ended."""
        suspect, d, best = archive.misfit.suspect, archive.d, archive.cost.min()
        if self._descent is None:
            worthless = np.quantile(archive.cost.clip(max=1e300), 0.2) if suspect else np.inf
            if (row := archive.find(self.last)) is None or archive.cost[row] >= worthless:
                return None
            self._descent = Descent(row, 0.1)
        descent, self._steps = self._descent, self._steps + 1
        descent.learn(archive)
        excess, better = archive.cost[descent.centre] - best, archive.cost < archive.cost[descent.centre]
        if not better.any() or self._steps > 4 * d + 4:
            return None
        step = descent.propose(archive, rng, max(0.5, 0.1 * excess))
        if step is None or near(archive.points[better], step.point, 0.05):
            return None
        self.last = step.point
        (end,), (cost,) = descend(descent.density, archive.full(descent.centre)[None], steps=20, tolerance=0.1)
        returns = near(archive.points[archive.within(1)], end[:d], 0.1)
        if suspect:
            return None if returns and descent.kept > 0.5 else self.last
        return None if returns or cost > best + max(cost_range(d), 0.1 * excess) else self.last
