"""The first runs, and trust-region descent on the surrogate."""

import numpy as np
from scipy.spatial.distance import cdist

from .._opt import opt
from ..problem import Array
from ..samplers.density import Density
from ..samplers.descent import descend
from ..surrogate import Tuning
from .archive import Archive
from .emulator import WILD, Emulator, noise_scale, output_distance

FIRST_STEP = opt("step0", 0.15)  # of the box: long enough to rise above a simulator's noise


def opening(archive: Archive, pending: Array, rng: np.random.Generator) -> Array:
    """One of the first runs: near the prior's centre, then short steps in new directions from the best so far."""
    prior, d = archive.problem.prior, archive.d
    draws, known = prior.draw(200, rng)[:, :d], np.vstack([archive.points, pending])
    usable = np.isfinite(archive.cost).any()
    if len(archive.failures) and not usable:
        return draws[cdist(draws, np.vstack([archive.failures, known])).min(axis=1).argmax()]
    centre = (
        archive.points[archive.best] if usable else pending[0] if len(pending) else np.median(draws, axis=0)
    )
    away = draws - centre
    steps = (
        away * np.minimum(1, FIRST_STEP / np.linalg.norm(away, axis=1, keepdims=True))
        if len(known)
        else 0.1 * away
    )
    allowed = prior.allows(centre + steps)
    candidates = (centre + steps)[allowed] if allowed.any() else draws
    if not len(known):
        return candidates[0]
    spanned, offsets = known - known[0], candidates - known[0]
    novelty = np.linalg.norm(offsets - offsets @ np.linalg.pinv(spanned, 1e-6) @ spanned, axis=1)
    novelty += 0.1 * cdist(candidates, np.vstack([known, archive.failures])).min(axis=1)
    return candidates[np.argmax(novelty * (1.01 - archive.failure_odds(candidates)))]


def local_emulator(
    archive: Archive, centre: int, warm: Tuning | None, steps: int, logs: bool = False
) -> Emulator:
    """A surrogate of the runs that are near one of them, both in parameters and in output."""
    d, apart = archive.d, output_distance(archive, centre)
    distance = np.sqrt(apart * np.linalg.norm(archive.points - archive.points[centre], axis=1))
    order = np.lexsort([np.arange(len(archive)) != centre, distance])[: 6 * d + 4]
    order = order[apart[order] <= WILD * apart[order[: d + 2]].max()]
    return Emulator(archive, order, distance[order] / (np.sqrt(np.mean(distance[order] ** 2)) + 1e-300), warm, steps, logs)


class Descent:
    """Steps to the surrogate's optimum within a radius that follows how well its promises were kept."""

    def __init__(self, centre: int, radius: float = 0.3) -> None:
        self.centre, self.radius, self.gain, self.kept = centre, radius, np.inf, 0.0
        self._warm: dict[bool, Tuning] = {}
        self._promises: list[tuple[Array, float, float, float]] = []

    def learn(self, archive: Archive) -> None:
        """Move and resize the trust region by the results of earlier proposals."""
        waiting = []
        for point, cost, gain, length in self._promises:
            row = archive.find(point)
            if row is None and not (np.abs(archive.failures - point).max(axis=1) < 1e-9).any():
                waiting.append((point, cost, gain, length))
                continue
            self.kept = -1.0 if row is None else (cost - archive.cost[row]) / gain
            if self.kept > 0.5:
                self.radius = min(1.0, max(self.radius, opt("grow", 3) * length))
            elif self.kept < 0.1:
                self.radius = max(opt("shrink", 0.8) * length, 0.3 * self.radius)
                if row is None or self._surprise(archive, row) > opt("surp", 0.5):
                    self.radius = min(self.radius, opt("hard", 0.4) * length)
            if row is not None and archive.cost[row] < archive.cost[self.centre]:
                self.centre = row
        self._promises = waiting

    def _surprise(self, archive: Archive, row: int) -> float:
        """The surrogate's error at a new run, over the change in output that so long a step can bring."""
        scale, point = noise_scale(archive, self.centre), archive.points[[row]]
        error = np.linalg.norm(np.nan_to_num((self.emulator.channels(point)[0] - archive.channels[row]) / scale))
        steps = np.abs(archive.points - archive.points[self.centre]).max(axis=1)
        return error / (output_distance(archive, self.centre)[steps <= 1.5 * steps[row]].max() + 1e-300)

    def _fit(self, archive: Archive) -> Emulator:
        """Of the outputs and their logarithms, emulate the one that predicts the nearest runs better."""
        best, errors = None, np.inf
        for logs in (False, True)[: 1 + opt("logs", 1)]:
            emulator = local_emulator(
                archive, self.centre, self._warm.get(logs), 15 if self._warm else 40, logs
            )
            self._warm[logs] = emulator.gp.tuning
            error = np.log(np.linalg.norm(emulator.gp.held_out()[0], axis=1) + 1e-300)[
                : 2 * archive.d + 2
            ].mean()
            if best is None or error < errors - opt("logmargin", 0.2):
                best, errors = emulator, error
            if emulator.gp.dof < 1 or not emulator.one_signed:
                break
        return best

    def propose(self, archive: Archive, rng: np.random.Generator, tolerance: float = 0.5) -> Array:
        """The next step. Sets `gain`, by how much the surrogate expects it to lower the cost."""
        d, here = archive.d, archive.full(self.centre)
        self.emulator = self._fit(archive)
        reach = np.where(np.arange(len(here)) < d, self.radius, 1)
        low, high = np.maximum(here - reach, 0), np.minimum(here + reach, 1)
        starts = np.tile(here, (opt("starts", 4), 1))
        starts[1:, :d] = rng.uniform(low, high, (len(starts) - 1, len(here)))[:, :d]
        self.density = density = Density(self.emulator, physical=True)
        points, costs = descend(
            density, starts[archive.problem.prior.allows(starts)], low, high, steps=opt("lm", 50), tolerance=tolerance / 30
        )
        gains, lengths = (
            np.nan_to_num(-density(here[None])[0] - costs),
            np.abs(points - here)[:, :d].max(axis=1),
        )
        best = int(np.argmax(gains - 0.02 * gains.max() * lengths / self.radius))  # of equals, the nearest
        point, self.gain, self.length = points[best, :d], float(gains[best]), float(lengths[best])
        self._promises = [
            *self._promises[-32:],
            (point, archive.cost[self.centre], max(self.gain, 1e-9), self.length),
        ]
        return point

    def beside(self, archive: Archive, point: Array, pending: Array, rng: np.random.Generator) -> Array:
        """The least known point near `point`, for when that is taken or the surrogate needs better slopes."""
        around = np.clip(
            point + max(opt("side", 0.3) * self.length, 1e-4) * rng.uniform(-1, 1, (100, archive.d)), 0, 1
        )
        around = np.vstack(
            [around[archive.problem.prior.allows(around)], (point + archive.points[self.centre]) / 2]
        )
        around = around[archive.problem.prior.allows(around)]
        covariance = self.emulator.covariance(np.vstack([pending, around]), len(pending))
        return around[np.argmax(np.diag(covariance) * (1.01 - archive.failure_odds(around)))]

    def probe(self, archive: Archive, pending: Array, rng: np.random.Generator) -> tuple[Array, float]:
        """The least known point one standard deviation from the centre, and the cost that its error may hide."""
        d, here = archive.d, archive.full(self.centre)[None]
        hessian = self.density.linearize(here, self.density.terms(here)[0])[2][0, :d, :d] + 100 * np.eye(d)
        values, vectors = np.linalg.eigh(hessian)
        normal = rng.standard_normal((200, d))
        steps = normal / np.linalg.norm(normal, axis=1, keepdims=True) / np.sqrt(np.abs(values)) @ vectors.T
        around = np.vstack([here[:, :d], np.clip(here[0, :d] + steps, 0, 1)])
        around = around[archive.problem.prior.allows(around) & (archive.failure_odds(around) < 0.9)]
        if not len(around):
            return here[0, :d], 0.0
        variance = np.diag(self.emulator.covariance(np.vstack([pending, around]), len(pending)))
        doubt = self.emulator.variance(around).max() * (self.emulator.gp.loadings**2).sum()
        return around[variance.argmax()], float(doubt) if self.emulator.gp.dof >= 2 else np.inf
