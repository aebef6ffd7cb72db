"""The journal's runs as one problem sees them: unit coordinates, outputs and the quality of fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np

from ..inference import Tabulated, Target, cost_range, differences, holding, is_lost, minimize, misfits, poorness
from ..inference.misfit import MOSTLY_SIGNAL, Misfit
from ..problem import Array, Observer, Problem, in_blocks
from ..runs.outputs import failure
from ..runs.records import Run
from .failures import Failures, telling

FAIR = 3  # posterior ranges above the best cost, within which a run is still near the posterior
OUTSIDE = 0.25  # of a parameter's range: how far beyond its bounds a run still trains the emulator
LARGEST_OUTPUT = 1e140  # beyond which its square would overflow
NUISANCE_TRIALS = 16  # of a run's cheap and error parameters, of which the best is optimised


@dataclass(frozen=True)
class Entry:
    """A finished run. Without an `output` (R,) it is a failure.

    `point` (D,) includes the cheap and error parameters that suit it best, and `cost` is the -log posterior
    there. That is infinite for a run outside the prior, which may still train the emulator.
    """

    run: Run
    time: int  # how many runs had finished before it
    point: Array
    output: Array | None = None
    cost: float = np.inf


def locate(problem: Problem, runs: Sequence[Run]) -> tuple[Array, Array]:
    """The indices of the runs that share the problem's fixed values and lie in or near its box, and their points."""
    fixed = problem.fixed
    alike = np.array([all(run.params[name] == value for name, value in fixed.items()) for run in runs], dtype=bool)
    points = problem.space.wrap(problem.to_unit({name: [run.params[name] for run in runs] for name in problem.names}))
    overshoot = np.abs(points - 0.5) - 0.5
    points = np.where(overshoot < 1e-9, points.clip(0, 1), points)  # a bound may come back from physical units rounded
    rows = np.flatnonzero(alike & (overshoot < OUTSIDE).all(axis=1))
    return rows, points[rows]


@dataclass(frozen=True)
class Archive:
    """The N usable runs, in the order in which they finished, and the failures."""

    problem: Problem
    observer: Observer | None = None  # None until there is an output to bind it to
    finished: tuple[Run, ...] = ()
    entries: tuple[Entry, ...] = ()
    distrusted: tuple[int, ...] = ()  # the slow parameters, by axis, whose derivatives are set aside

    def extended(self, finished: Sequence[Run]) -> Archive:
        """With the runs of `finished` that come after its own."""
        problem = self.problem
        known = len(self.finished)
        observer = self.observer
        new = []
        for index, slow in zip(*locate(problem, finished[known:])):
            run = finished[known + index]
            entry = Entry(run, known + index, np.pad(slow, (0, problem.space.size - len(slow)), constant_values=0.5))
            if run.values is not None and not failure(problem, run):
                observer = observer or problem.observer(run.values)
                entry = replace(entry, output=_flattened(observer, run, entry.point))
            if run.status != "pending":
                new.append(entry)
        scored = _scored(problem, observer, new) if observer else new
        return Archive(problem, observer, tuple(finished), (*self.entries, *scored))

    def rescored(self, entries: list[Entry]) -> list[Entry]:
        """Entries whose outputs have been changed, with the costs of the new ones."""
        assert self.observer is not None
        return _scored(self.problem, self.observer, entries)

    def before(self, time: int) -> Archive:
        """As it was when so many runs had finished."""
        if time >= len(self.finished):
            return self
        entries = tuple(entry for entry in self.entries if entry.time < time)
        return replace(self, finished=self.finished[:time], entries=entries)

    @cached_property
    def usable(self) -> list[Entry]:
        """The N entries that have an output. A *row* is an index among them."""
        return [entry for entry in self.entries if entry.output is not None]

    def __len__(self) -> int:
        return len(self.usable)

    @property
    def d(self) -> int:
        """The number of slow parameters."""
        return self.problem.space.d

    @property
    def calls(self) -> int:
        """How many runs have finished, usable or not."""
        return len({run.id for run in self.finished})

    @cached_property
    def full(self) -> Array:
        """(N, D): the runs' points, with their cheap and error parameters."""
        return np.reshape([entry.point for entry in self.usable], (-1, self.problem.space.size))

    @property
    def points(self) -> Array:
        """(N, d)."""
        return self.full[:, : self.d]

    @cached_property
    def cost(self) -> Array:
        """(N,)."""
        return np.array([entry.cost for entry in self.usable])

    @cached_property
    def times(self) -> Array:
        """(N,)."""
        return np.array([entry.time for entry in self.usable], dtype=int)

    @cached_property
    def in_descent(self) -> Array:
        """(N,): which runs a descent has asked for."""
        return np.array([entry.run.descent is not None for entry in self.usable], dtype=bool)

    def outputs(self, rows: Array) -> Array:
        """(len(rows), R)."""
        return np.array([self.usable[row].output for row in rows])

    @cached_property
    def sloped(self) -> Array:
        """(N, d): which derivatives each run has."""
        given = [[name in entry.run.jacobian for name in self.problem.names] for entry in self.usable]
        sloped = np.reshape(given, (-1, self.d)).astype(bool)
        sloped[:, list(self.distrusted)] = False
        return sloped

    @cached_property
    def failures(self) -> Failures:
        """Where the model gives nothing usable."""
        points = np.reshape([entry.point[: self.d] for entry in self.entries], (-1, self.d))
        failed = np.array([entry.output is None for entry in self.entries], dtype=bool)
        timed = np.array([entry.run.duration is not None for entry in self.entries], dtype=bool)
        return Failures(self.problem, points[telling(self.problem, points, failed, timed)], self.points)

    @property
    def has_fit(self) -> bool:
        """Whether any run has succeeded within the prior."""
        return bool(np.isfinite(self.cost).any())

    @cached_property
    def best(self) -> int:
        """The row that fits best."""
        if not self.has_fit:
            raise RuntimeError("no run has succeeded within the bounds yet")
        return int(np.argmin(self.cost))

    def directions(self, pending: Array) -> Array:
        """Rows that span the directions in which the runs, with `pending` ones, determine the slope."""
        points = np.vstack([self.points, pending])
        return np.vstack([self.problem.space.offsets(points, points[:1]), np.eye(self.d)[self.sloped.any(axis=0)]])

    @cached_property
    def ready(self) -> bool:
        """Whether the runs determine a linear model, which is the least that an emulator needs."""
        return self.has_fit and bool(np.linalg.matrix_rank(self.directions(self.points[:0]), tol=1e-7) == self.d)

    def within(self, ranges: float) -> Array:
        """Which runs (N,) cost less than so many times a posterior's whole range more than the best."""
        return self.cost < self.cost.min() + ranges * cost_range(self.d)

    def taken(self, pending: Array) -> Array:
        """Every point that has been or is being tried."""
        return np.vstack([self.points, self.failures.points, pending])

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        """(n, d) points from the prior."""
        return self.problem.prior.draw(n, rng)[:, : self.d]

    def completed(self, points: Array, row: int | None = None) -> Array:
        """Points (n, d) with the cheap and error parameters of a run, by default the best."""
        rest = self.full[self.best if row is None else row, self.d :]
        return np.hstack([points, np.tile(rest, (len(points), 1))])

    def observe(self, outputs: Array, points: Array) -> Array:
        """The channels (n, C) of outputs (n, R) at points (n, D)."""
        assert self.observer is not None
        return self.observer(outputs, points)

    def channels(self, rows: Array) -> Array:
        """What the data see of these runs, each with its own cheap parameters: (len(rows), C)."""
        return self.observe(self.outputs(rows), self.full[rows])

    def misfits(self, row: int) -> list[Misfit]:
        """Of one run, for each data set."""
        return misfits(self.problem, self.channels(np.array([row]))[0], self.full[row])

    @cached_property
    def poorness(self) -> float:
        """Of the best run."""
        return max(map(poorness, self.misfits(self.best)))

    @cached_property
    def is_lost(self) -> bool:
        """Whether the best run is probably far from the best fit."""
        return any(map(is_lost, self.misfits(self.best)))

    @cached_property
    def is_mostly_signal(self) -> bool:
        """Whether the best run's residuals are."""
        return any(misfit.excess > MOSTLY_SIGNAL for misfit in self.misfits(self.best))

    @cached_property
    def scale(self) -> Array:
        """(C,): each channel's error level at the best run, which is the unit in which outputs are compared."""
        channels = self.channels(np.array([self.best]))
        sigma = self.problem.likelihood.sigma(channels, self.full[[self.best], self.problem.space.error])
        return np.broadcast_to(sigma[0], channels.shape[1:])

    @cached_property
    def variation(self) -> float:
        """How far the data are from each data set's mean, in error levels."""
        likelihood = self.problem.likelihood
        means = np.zeros(len(likelihood.target))
        for part in likelihood.parts.values():
            means[part.channels] = part.likelihood.target[part.likelihood.observed].mean()
        return float(np.linalg.norm(self.in_levels(means[None], likelihood.target)))

    def in_levels(self, channels: Array, centre: Array) -> Array:
        """Channels (n, C) less `centre` (C,), where there are data and in error levels: (n, K)."""
        return (differences(self.problem, channels, centre) / self.scale)[:, self.problem.likelihood.observed]

    def apart(self, centre: int) -> Array:
        """(N,): how far each run's output is from one run's, as the data see it there, in error levels."""
        here = self.channels(np.array([centre]))[0]

        def distances(rows: Array) -> Array:
            channels = self.observe(self.outputs(rows), self.completed(self.points[rows], centre))
            return np.linalg.norm(self.in_levels(channels, here), axis=1)

        assert self.observer is not None
        return np.nan_to_num(in_blocks(distances, self.observer.size, np.arange(len(self))), nan=LARGEST_OUTPUT)

    def relevance(
        self, centre: int, chosen: Array | None = None, levels: Array | None = None
    ) -> Callable[[Array], Array]:
        """The linear map from changes (n, R) of one run's output to those of the `chosen` channels, in `levels`.

        By default those are the K channels with data, and their error levels.
        """
        assert self.observer is not None
        chosen = self.problem.likelihood.observed if chosen is None else chosen
        levels = self.scale[chosen] if levels is None else levels
        if self.observer.direct:
            return lambda changes: changes[:, chosen] / levels
        output = self.outputs(np.array([centre]))[0]
        here = self.channels(np.array([centre]))[0]

        def seen(changes: Array) -> Array:
            magnitudes = np.abs(np.nan_to_num(output)) + np.abs(changes).max(axis=0) + 1e-300
            steps = 1e-4 / ((np.abs(changes) / magnitudes).max(axis=1, keepdims=True) + 1e-30)
            points = np.repeat(self.full[[centre]], len(changes), axis=0)
            above, below = (self.observe(output + sign * steps * changes, points) for sign in (1, -1))
            change = differences(self.problem, above, here) - differences(self.problem, below, here)
            return np.nan_to_num(change[:, chosen] / levels) / (2 * steps)

        return seen


def _flattened(observer: Observer, run: Run, point: Array) -> Array | None:
    """None for an output that the data cannot be compared with, such as a negative one under LogNormal."""
    assert run.values is not None
    try:
        output = observer.flatten(run.values)
    except ValueError, TypeError:  # unlike the other runs' outputs
        return None
    seen = output[observer.likelihood.observed] if observer.direct else np.nan_to_num(output, posinf=0, neginf=0)
    return output if np.abs(seen).max() < LARGEST_OUTPUT else None


def _scored(problem: Problem, observer: Observer, entries: list[Entry]) -> list[Entry]:
    """The entries with their best cheap and error parameters. The result for each does not depend on the others."""
    space = problem.space
    # Fixed trials: all levels alike from low to high, with the cheap parameters in the middle and then at random.
    trials = problem.prior.quantiles(np.random.default_rng(0).random((NUISANCE_TRIALS, space.size)))
    trials[: NUISANCE_TRIALS // 2, space.cheap] = problem.prior.quantiles(np.full((1, space.size), 0.5))[:, space.cheap]
    trials[:, space.error] = np.tile(np.linspace(0.1, 0.9, NUISANCE_TRIALS // 2), 2)[:, None]
    origin = problem.likelihood.target if observer.direct else np.zeros(observer.size)

    def score(indices: Array) -> tuple[Array, Array]:
        slow = np.array([entries[i].point[space.slow] for i in indices])
        table = np.array([entries[i].output for i in indices])
        if observer.direct:
            table = origin - problem.likelihood.misses(table)
        target = Target.of(problem, observer, Tabulated(slow, table, origin)).for_map()
        points = slow
        if space.size > space.d:
            starts = np.tile(trials, (len(slow), 1, 1))
            starts[:, :, space.slow] = slow[:, None]
            log_p = target(starts.reshape(-1, space.size)).reshape(len(slow), -1)
            starts = starts[np.arange(len(slow)), log_p.argmax(axis=1)]
            points = minimize(target, starts, 60, 1e-3, holding(target, starts, space.slow))[0]
            points[:, space.d :] = points[:, space.d :].round(9)  # batches round differently
        return points, -target(points)

    usable = [i for i, entry in enumerate(entries) if entry.output is not None]
    slow = np.reshape([entries[i].point[space.slow] for i in usable], (-1, space.d))
    inside = np.array(list(compress(usable, problem.prior.allows(slow))), dtype=int)
    result = list(entries)
    if len(inside):
        for i, point, cost in zip(inside, *in_blocks(score, observer.size, inside)):
            # Rounded, since a reopened journal scores its runs in other batches, whose last digits differ.
            result[i] = replace(entries[i], point=point, cost=round(float(cost), 9))
    return result


def spread_out(problem: Problem, points: Array, count: int, gap: float = 0.0, least: int = 1) -> Array:
    """The indices of up to `count` distinct points, each the furthest from those before it; the first leads.

    After `least` of them, it stops at points that are no further than `gap` from one that is chosen.
    """
    chosen = [0]
    distance = problem.space.distance(points, points[:1])[:, 0]
    while len(chosen) < count and distance.max() > (gap if len(chosen) >= least else 0):
        chosen.append(int(distance.argmax()))
        distance = np.minimum(distance, problem.space.distance(points, points[chosen[-1:]])[:, 0])
    return np.array(chosen)


def nearest(problem: Problem, points: Array, others: Array) -> Array:
    """The distance (n,) from each of `points` to the nearest of `others`, which may be none."""
    return problem.space.distance(points, others).min(axis=1, initial=np.inf)
