"""The first runs, and trust-region descent on the surrogate."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from ..inference import Density, descend, slide
from ..problem import Array
from ..surrogate import Tuning
from .archive import Archive, near
from .emulator import WILD, Effort, Emulator

FIRST_STEP = 0.15  # of the box: long enough to rise above a simulator's noise


def opening(archive: Archive, pending: Array, rng: np.random.Generator) -> Array:
    """One of the first runs: near the prior's centre, then short steps in new directions from the best so far."""
    draws, known, usable = archive.draw(200, rng), np.vstack([archive.points, pending]), archive.usable
    if len(archive.failures) and not usable:
        return draws[cdist(draws, archive.taken(pending)).min(axis=1).argmax()]
    centre = archive.points[archive.best] if usable else pending[0] if len(pending) else np.median(draws, axis=0)
    away = draws - centre
    steps = away * np.minimum(1, FIRST_STEP / np.linalg.norm(away, axis=1, keepdims=True)) if len(known) else 0.1 * away
    allowed = archive.problem.prior.allows(centre + steps)
    candidates = (centre + steps)[allowed] if allowed.any() else draws
    if not len(known):
        return candidates[0]
    spanned, offsets = archive.directions(pending), candidates - known[0]
    novelty = np.linalg.norm(offsets - offsets @ np.linalg.pinv(spanned, 1e-6) @ spanned, axis=1)
    novelty += 0.1 * cdist(candidates, archive.taken(pending)).min(axis=1)
    return candidates[np.argmax(novelty * (1.01 - archive.failure_odds(candidates)))]


def local_emulator(archive: Archive, centre: int, effort: Effort, logs: bool) -> Emulator:
    """A surrogate of the runs that are near one of them, both in parameters and in output."""
    d, apart = archive.d, archive.apart(centre)
    distance = np.sqrt(apart * np.linalg.norm(archive.points - archive.points[centre], axis=1))
    ranking = np.lexsort([np.arange(len(archive)) != centre, distance])
    order = ranking[: 6 * d + 4]
    order = order[apart[order] <= WILD * max(apart[order[: d + 2]].max(), 1)]
    offsets = (archive.points - archive.points[centre]) * ~archive.sloped[order].any(axis=0)
    for _ in range(d):  # the nearest runs may all share a value, as on a grid
        novel = np.abs(offsets - offsets @ np.linalg.pinv(offsets[order], 1e-9) @ offsets[order]).max(axis=1) > 1e-6
        if not novel.any():
            break
        order = np.append(order, ranking[novel[ranking]][0])
    remote = distance[order] / (np.sqrt(np.mean(distance[order] ** 2)) + 1e-300)
    return Emulator(archive, order, remote, effort, logs)


@dataclass(frozen=True)
class Step:
    """A point, how far it is from the centre, and by how much the surrogate expects it to lower `cost`."""

    point: Array
    length: float
    cost: float
    gain: float


class Descent:
    """Steps to the surrogate's optimum within a radius that follows how well its promises were kept."""

    def __init__(self, centre: int, radius: float = 0.3) -> None:
        self.centre, self.radius, self.kept = centre, radius, 0.0
        self._warm: dict[bool, Tuning] = {}
        self._promised: list[Step] = []
        self._second_chances, self._fitted_to = 3, (-1, -1)
        self._step: Step | None = None

    def learn(self, archive: Archive) -> None:
        """Move and resize the trust region by the results of earlier steps."""
        for step in self._promised[:]:
            if (row := archive.find(step.point)) is None and not near(archive.failures, step.point, 1e-9):
                continue
            self._promised = [other for other in self._promised if other is not step]
            self.kept = -1.0 if row is None else (step.cost - archive.cost[row]) / max(step.gain, 1e-9)
            if self.kept > 0.5:
                self.radius = min(1.0, max(self.radius, 3 * step.length))
            elif row is None:
                self.radius = (0.8 if archive.failure_odds(step.point[None])[0] < 0.9 else 0.4) * step.length
            elif self.kept < 0.1 and self._surprise(archive, row) > 0.5:
                self.radius = 0.4 * step.length
            elif self.kept < 0.1:  # a near miss of a narrow valley, which teaches the surrogate its bend
                self.radius = max(0.9 * step.length, 0.3 * self.radius)
            if row is not None and archive.cost[row] < archive.cost[self.centre]:
                self.centre = row

    def _surprise(self, archive: Archive, row: int) -> float:
        """The surrogate's error at a new run, over the change in output that so long a step can bring."""
        emulator, here, there = self.emulator, archive.points[[self.centre]], archive.points[[row]]
        error = (emulator.channels(there)[0] - archive.channels[row]) / archive.scale
        lengths = np.abs(archive.points - here).max(axis=1)
        seen = archive.apart(self.centre)[lengths <= 1.5 * lengths[row]].max()
        expected = 0.5 * np.linalg.norm(emulator.slopes(here)) * lengths[row]
        return float(np.linalg.norm(error[archive.problem.likelihood.observed]) / max(seen, expected, 1e-300))

    def _fit(self, archive: Archive) -> Emulator:
        """Of the outputs and their logarithms, emulate the one that predicts the nearest runs better."""

        def fit(logs: bool) -> tuple[float, Emulator]:
            # A run with derivatives teaches so much that the last tuning is a trap rather than a start.
            warm = None if archive.sloped.any() else self._warm.get(logs)
            emulator = local_emulator(archive, self.centre, (warm, 5), logs)
            self._warm[logs] = emulator.gp.tuning
            errors = np.sqrt(emulator.gp.held_out()[0].sum(axis=0))[: 2 * archive.d + 2]
            return np.log(errors + 1e-300).mean() + 0.2 * logs, emulator

        plain = fit(False)
        if plain[1].gp.dof < 1 or not plain[1].one_signed or archive.sloped.any():
            return plain[1]
        return min(plain, fit(True), key=lambda pair: pair[0])[1]

    def propose(self, archive: Archive, rng: np.random.Generator, tolerance: float) -> Step | None:
        """The next step, unless it promises less than `tolerance`."""
        if self._fitted_to != (archive.state, self.centre):  # the points of a batch share one fit
            self.emulator, self._fitted_to = self._fit(archive), (archive.state, self.centre)
            self.density = Density(self.emulator, physical=True)
        elif self._step is not None:
            return self._step
        self._step = None
        step = self._optimum(archive, rng, tolerance)
        if step.gain < tolerance and step.length > 0.9 * self.radius and self._second_chances:
            self._second_chances -= 1  # it is the radius that stops us, not a minimum
            self.radius = min(1.0, max(8 * self.radius, 0.01))
            step = self._optimum(archive, rng, tolerance)
        doomed = archive.failure_odds(step.point[None])[0] == 1
        if not step.gain >= tolerance or doomed or archive.find(step.point) is not None:
            return None
        self._step, self._promised = step, [*self._promised[-32:], step]
        return step

    def _optimum(self, archive: Archive, rng: np.random.Generator, tolerance: float) -> Step:
        d, here = archive.d, archive.full(self.centre)
        reach = np.where(np.arange(len(here)) < d, self.radius, 1)
        low, high = np.maximum(here - reach, 0), np.minimum(here + reach, 1)
        starts = np.tile(here, (4, 1))
        starts[1:, :d] = rng.uniform(low, high, (len(starts) - 1, len(here)))[:, :d]
        starts = starts[archive.problem.prior.allows(starts)]
        points, costs = descend(self.density, starts, 50, tolerance / 30, (low, high))
        if archive.problem.prior.constraints:
            points, costs = slide(self.density, points[costs.argmin()], (low, high), rng)
        base = -self.density(here[None])[0]
        gains = base - costs if np.isfinite(base) else np.zeros(len(costs))
        lengths = np.abs(points - here)[:, :d].max(axis=1)
        best = int(np.argmax(gains - 0.02 * gains.max() * lengths / (self.radius + 1e-300)))  # of equals, the nearest
        return Step(points[best, :d], float(lengths[best]), archive.cost[self.centre], float(gains[best]))

    def check(self, archive: Archive, pending: Array, rng: np.random.Generator) -> tuple[Array, bool]:
        """A point about one standard deviation from the centre, and whether its slopes are sure without it.

        They are once true runs lie close by in every direction: far ones may make the surrogate overconfident.
        """
        d, here = archive.d, archive.full(self.centre)[None]
        hessian = self.density.curvature(here)[1][0, :d, :d] + 100 * np.eye(d)
        values, vectors = np.linalg.eigh(hessian)
        to_sd, normal = vectors * np.sqrt(np.abs(values)), rng.standard_normal((200, d))
        steps = normal / np.linalg.norm(normal, axis=1, keepdims=True) @ np.linalg.inv(to_sd)
        around = np.vstack([here[:, :d], np.clip(here[0, :d] + steps, 0, 1)])
        around = around[archive.problem.prior.allows(around)]
        offsets = (archive.taken(pending) - here[0, :d]) @ to_sd
        close = np.vstack([offsets[np.linalg.norm(offsets, axis=1) < 4], to_sd[archive.sloped[self.centre]]])
        unknown = np.linalg.inv(close.T @ close + 1e-3 * np.eye(d))
        offered = (around - here[0, :d]) @ to_sd
        doubt = ((offered @ unknown) * offered).sum(axis=1)
        return around[doubt.argmax()], bool(doubt.max() < 10)
