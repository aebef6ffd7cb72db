"""The journal's runs as one problem sees them: unit coordinates, channels and the quality of fit."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from itertools import compress, groupby

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from ..inference import Density, Forward, Misfit, cost_range, descend, holding
from ..problem import Array, Problem, Raw
from ..runs.outputs import failure
from ..runs.records import BROKEN_AT_START, BROKEN_LATER, Run

FAIR = 3  # ranges above the best cost, within which a run still fits the data


def _telling_failures(finished: list[Run]) -> list[Run]:
    """The failures that say where the model fails: not those of a spell in which it was broken and then mended."""
    spells = [list(runs) for _, runs in groupby(finished, lambda run: run.status == "ok")]
    timed = [sum(run.duration is not None for run in runs) for runs in spells[:-1]]  # imports may come sorted
    broken = [count >= (BROKEN_LATER if i else BROKEN_AT_START) for i, count in enumerate(timed)]
    return [run for runs, skip in zip(spells, [*broken, False]) for run in runs if run.status == "failed" and not skip]


class Archive:
    """Usable runs, in the order in which they finished, and the points where the model gave nothing usable.

    `cost` is each run's -log posterior with its best error parameters, `levels`. It is infinite for a run
    outside the prior, which may still train the surrogate.
    """

    misfit: Misfit  # of the best run
    scale: Array  # each channel's error level at the best run: the unit in which outputs are compared

    def __init__(self, problem: Problem) -> None:
        self.problem, self.d = problem, len(problem.names)
        self.finished, self.runs, self.channels = list[Run](), list[Run](), list[Array]()
        self.points = self.failures = self._unusable = np.empty((0, self.d))
        self.levels, self.cost = np.empty((0, len(problem.noise_names))), np.empty(0)
        self.sloped = np.empty((0, self.d), dtype=bool)  # which derivatives each run has
        self.scale = np.ones(len(problem.likelihood.target))

    def __len__(self) -> int:
        return len(self.runs)

    def locate(self, runs: Sequence[Run]) -> tuple[list[Run], Array]:
        """The runs that share the problem's fixed values and lie in or near its box, and their points."""
        problem = self.problem
        runs = [run for run in runs if all(run.params[k] == value for k, value in problem.fixed.items())]
        points = problem.to_unit({name: [run.params[name] for run in runs] for name in problem.names})
        close = np.abs(points - 0.5).max(axis=1) < 0.75
        inside = np.abs(points - 0.5) < 0.5 + 1e-9  # a bound may come back from physical units rounded
        return list(compress(runs, close)), np.where(inside, points.clip(0, 1), points)[close]

    def update(self, finished: list[Run]) -> None:
        """Take in the runs that are new. Attributes are replaced, never changed, so a shallow copy is a snapshot."""
        if len(finished) == self.state:
            return
        fresh = finished[self.state :]
        finished = self.finished + [replace(r, status="failed") if failure(self.problem, r) else r for r in fresh]
        runs, points = self.locate([run for run in finished[self.state :] if run.status == "ok"])
        likelihood = self.problem.likelihood
        channels = [likelihood.channels(self.shaped(run.values)[None])[0] for run in runs]
        # Such as a negative output under LogNormal, or one whose square would overflow.
        good = np.array([np.abs(c[likelihood.observed]).max() < 1e140 for c in channels], dtype=bool)
        self._append(list(compress(runs, good)), points[good], list(compress(channels, good)))
        self._unusable = np.vstack([self._unusable, points[~good]])
        self.failures = np.vstack([self._unusable, self.locate(_telling_failures(finished))[1]])
        self.finished = finished

    def shaped(self, raw: Raw | None) -> Array:
        """A raw output, shaped like the data."""
        return self.problem.read_output(raw)

    def imagining(self, points: Array, channels: Array) -> "Archive":
        """A copy in which predicted outputs stand as runs."""
        other = copy(self)
        other._append([Run(-1, {})] * len(points), points, list(channels))
        return other

    def _append(self, runs: list[Run], points: Array, channels: list[Array]) -> None:
        names, seen = self.problem.names, ~np.isnan(self.problem.data)
        sloped = [
            n in run.jacobian and np.isfinite(self.shaped(run.jacobian[n])[seen]).all() for run in runs for n in names
        ]
        # A fixed start, so that the result does not depend on whether the runs came singly or from a file.
        full = np.pad(points, [(0, 0), (0, self.levels.shape[1])], constant_values=0.5)
        cost = np.full(len(points), np.inf)
        if (inside := self.problem.prior.allows(full)).any():  # fit the error parameters to the stored outputs
            tree = KDTree(points)
            stored = Forward(self.problem, lambda at: np.array([channels[i] for i in tree.query(at)[1]]))
            box = holding(full[inside], slice(self.d))
            full[inside], cost[inside] = descend(Density(stored, physical=True), full[inside], 60, 1e-3, box)
        self.runs, self.channels, self.cost = self.runs + runs, self.channels + channels, np.append(self.cost, cost)
        self.points, self.levels = np.vstack([self.points, points]), np.vstack([self.levels, full[:, self.d :]])
        self.sloped = np.vstack([self.sloped, np.array(sloped, dtype=bool).reshape(-1, self.d)])
        if self.usable:
            likelihood, best, levels = self.problem.likelihood, self.channels[self.best], self.levels[self.best]
            sigma = np.broadcast_to(likelihood.sigma(best[None], levels[None])[0], best.shape)
            self.scale = np.where(likelihood.observed, sigma, sigma[likelihood.observed].max())
            self.misfit = Misfit(self.problem, best, levels)

    @property
    def usable(self) -> bool:
        """Whether any run has succeeded within the prior."""
        return bool(np.isfinite(self.cost).any())

    @property
    def best(self) -> int:
        """The index of the run that fits best."""
        if not self.usable:
            raise RuntimeError("no run has succeeded within the bounds yet")
        return int(np.argmin(self.cost))

    @property
    def state(self) -> int:
        """A number that changes whenever the runs do."""
        return len(self.finished)

    @property
    def calls(self) -> int:
        """How many runs have finished, usable or not."""
        return len({run.id for run in self.finished})

    def directions(self, pending: Array) -> Array:
        """Rows that span the directions in which the runs, with `pending` ones, determine the slope."""
        points = np.vstack([self.points, pending])
        return np.vstack([points - points[:1], np.eye(self.d)[self.sloped.any(axis=0)]])

    @property
    def ready(self) -> bool:
        """Whether the runs determine a linear model, which is the least that a surrogate needs."""
        return self.usable and bool(np.linalg.matrix_rank(self.directions(self.points[:0]), tol=1e-7) == self.d)

    def within(self, ranges: float) -> Array:
        """Which runs cost less than so many times a posterior's whole range more than the best."""
        return self.cost < self.cost.min() + ranges * cost_range(self.d)

    def apart(self, centre: int) -> Array:
        """How far each run's output is from one run's, in error levels."""
        seen, here = self.problem.likelihood.observed, self.channels[centre]
        return np.array([np.linalg.norm(((other - here) / self.scale)[seen]) for other in self.channels])

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        """Points from the prior."""
        return self.problem.prior.draw(n, rng)[:, : self.d]

    def taken(self, pending: Array) -> Array:
        """Every point that has been or is being tried."""
        return np.vstack([self.points, self.failures, pending])

    def witnesses(self) -> Array:
        """Runs in the order in which they would show an edit of the model.

        First come fair fits that differ from the best in every parameter, since a term may vanish at the best.
        """
        if not self.usable:
            return np.arange(0)
        fair = self.within(FAIR) | (self.cost <= np.sort(self.cost)[: 2 * self.d + 2][-1])
        offsets = np.abs(self.points - self.points[self.best]) * (np.abs(self.points - 0.5) < 0.5)
        return np.lexsort([-np.log(offsets + 1e-12).sum(axis=1), ~fair])

    def with_levels(self, points: Array) -> Array:
        """Points with the best run's error parameters appended."""
        return np.hstack([points, np.tile(self.levels[self.best], (len(points), 1))])

    def find(self, point: Array) -> int | None:
        """The index of the run at `point`, if there is one."""
        distance = np.abs(self.points - point).max(axis=1)
        return int(distance.argmin()) if len(self) and distance.min() < 1e-9 else None

    def full(self, rows: int | Array) -> Array:
        """Runs' points with their error parameters."""
        return np.hstack([self.points[rows], self.levels[rows]])

    def failure_odds(self, points: Array) -> Array:
        """How strongly the nearest runs suggest that the model fails at each point, from 0 to 1.

        A lone failure among successes may be bad luck, so it takes neighbouring failures to mark a region.
        """
        if not len(self.failures):
            return np.zeros(len(points))
        distance = cdist(points[:, : self.d], np.vstack([self.failures, self.points]))
        nearest = np.argsort(distance, axis=1)[:, :3]
        streak = np.cumprod(nearest < len(self.failures), axis=1).sum(axis=1)
        return np.array([0.0, 0.5, 0.9, 1.0])[streak]


def spread_out(points: Array, count: int, gap: float = 0.0, least: int = 1) -> Array:
    """The indices of up to `count` distinct points, each the furthest from those before it; the first leads."""
    chosen, distance = [0], np.linalg.norm(points - points[0], axis=1)
    while len(chosen) < count and distance.max() > (gap if len(chosen) >= least else 0):
        chosen.append(int(distance.argmax()))
        distance = np.minimum(distance, np.linalg.norm(points - points[chosen[-1]], axis=1))
    return np.array(chosen)


def near(points: Array, point: Array, distance: float) -> bool:
    """Whether any of `points` is within `distance` of `point` along every axis."""
    return bool((np.abs(points - point).max(axis=1) < distance).any())
