"""Trust-region descent: each step goes to a local emulator's optimum, as far as its predictions have held."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..inference import Tabulated, Target, holding, minimize, slide
from ..problem import Array
from ..surrogate import Emulator, TrainingSet, Tuning, fit_emulator
from .archive import Archive, Entry, nearest
from .blur import Blurred, blurred_emulator
from .emulators import local_runs, target_of
from .failures import LIKELY

RADIUS = 0.15  # at a start whose slopes are only inferred
AFTER_OPENING = 2  # times the length of the steps that have measured the slopes
# Among runs of other basins, a long step may gain by luck and so hop into one of them. A descent that is not the
# best therefore keeps to a short radius, unless its emulator has predicted the last run well.
ACCURATE = 0.25  # that error, over the run's residuals
CAUTIOUS_RADIUS = 0.17
FORESEEN = 0.35  # that error, over the change in output that the step has brought
PROMISE = 0.5  # of the least blurred sum of squares so far: the most that a step on it may leave
ONWARD = 0.5  # of the last step
GOOD_STEP = 0.5  # of the promised gain, at which the radius grows
POOR_STEP = 0.1  # at which it shrinks
WIDENING = 8  # of the radius, when that alone seems to stop a descent
MAX_WIDENINGS = 3
TUNING_STEPS = 5
CLOSE = 4  # times as far out as a test of the slopes: the runs that tell of them
LOG_HANDICAP = 0.2  # in log error: logarithms must predict clearly better to be preferred


@dataclass(frozen=True)
class Step:
    """A point (d,), its distance from the centre, and by how much the emulator expects it to lower the cost."""

    point: Array
    length: float
    gain: float


@dataclass(frozen=True)
class Descent:
    """A descent as it stood when `archive` was all that was known. `centre` is the row of its best run."""

    archive: Archive
    centre: int
    radius: float
    least_gain: float  # the smallest gain that will be asked of it
    achieved: float = 0.0  # the last step's gain, over the one promised
    widenings: int = 0
    warm: Mapping[bool, Tuning] = field(default_factory=dict)  # for the outputs, and for their logarithms
    previous: int | None = None  # the row of the centre before, if the last step has gained
    misses: tuple[int, ...] = ()  # the rows of its runs since the last gain
    foreseen: tuple[bool, ...] = ()  # for each step, whether the emulator has predicted its output

    @cached_property
    def _runs(self) -> TrainingSet:
        return local_runs(self.archive, self.centre, self.misses)

    @cached_property
    def _fits(self) -> dict[bool, Emulator]:
        runs = self._runs
        if runs.derivatives:  # they teach so much that the last tuning is a trap rather than a start
            return {False: fit_emulator(runs, None, TUNING_STEPS)}
        fits = {False: fit_emulator(runs, self.warm.get(False), TUNING_STEPS)}
        if fits[False].gp.dof > 0 and runs.keeps_sign:
            fits[True] = fit_emulator(runs, self.warm.get(True), TUNING_STEPS, logs=True)
        return fits

    @cached_property
    def emulator(self) -> Emulator:
        """Of the outputs or of their logarithms, whichever predicts the nearest runs better."""

        def log_error(emulator: Emulator) -> float:
            errors = np.sqrt(emulator.gp.held_out[0].sum(axis=0))[: 2 * self.archive.d + 2]
            return np.log(errors + 1e-300).mean() + (LOG_HANDICAP if emulator.logs else 0)

        return min(self._fits.values(), key=log_error) if len(self._fits) > 1 else self._fits[False]

    @property
    def here(self) -> Array:
        """The centre, (1, D)."""
        return self.archive.full[[self.centre]]

    @property
    def cost(self) -> float:
        """At the centre."""
        return float(self.archive.cost[self.centre])

    @cached_property
    def target(self) -> Target:
        """The emulator's log posterior."""
        return target_of(self.archive, self.emulator, around=self.here).for_map()

    @cached_property
    def squares(self) -> float:
        """The sum of squared residuals at the centre."""
        likelihood = self.archive.problem.likelihood
        misses = likelihood.misses(self.archive.channels(np.array([self.centre])))
        return float((likelihood.residuals(misses, self.here[:, self.archive.problem.space.error])[0] ** 2).sum())

    def after(self, archive: Archive, entry: Entry) -> Descent:
        """With the trust region moved and resized by the result of a step. `archive` holds that `entry`."""
        length = float(archive.problem.space.distance(entry.point[None], self.here)[0, 0])
        moved = replace(
            self,
            archive=archive,
            widenings=self.widenings + (length > 1.05 * self.radius),
            warm={**self.warm, **{logs: emulator.gp.tuning for logs, emulator in self._fits.items()}},
            previous=None,
        )
        if entry.output is None:
            may_be_luck = archive.failures.chance(entry.point[None])[0] < LIKELY
            return replace(moved, achieved=-1.0, radius=length * (0.8 if may_be_luck else 0.4))

        achieved = self._achieved(entry)
        error, change = self._error_and_change(archive, entry)
        radius = max(self.radius, length)
        if achieved > GOOD_STEP:
            radius = min(1.0, max(radius, 3 * length))
        elif achieved < POOR_STEP and error > 0.5 * self._possible_change(archive, length):
            radius = 0.4 * length
        elif achieved < POOR_STEP:  # a near miss of a narrow valley, which teaches the emulator its bend
            radius = max(0.9 * length, 0.3 * radius)
        if min(entry.cost, self.cost) > archive.cost.min() and not error <= ACCURATE * self._misfit(archive, entry):
            radius = min(radius, CAUTIOUS_RADIUS)
        moved = replace(moved, achieved=achieved, radius=radius, foreseen=(*self.foreseen, error < FORESEEN * change))
        row = int(np.searchsorted(archive.times, entry.time))
        if entry.cost < self.cost:
            return replace(moved, centre=row, previous=self.centre, misses=())
        return replace(moved, misses=(*self.misses, row))

    def _achieved(self, entry: Entry) -> float:
        """The gain of a run over the one that the emulator had predicted for it, at the centre's error level."""
        assert entry.output is not None
        space = self.archive.problem.space
        there = space.unwrap(entry.point[None], self.target.centre).copy()
        there[:, space.error] = self.here[:, space.error]
        truth = Tabulated(there[:, space.slow], entry.output[None], self.emulator.origin)
        base, predicted = self.target(np.vstack([self.here, there]))
        actual = replace(self.target, forward=truth, reduced=None)(there)[0]
        return float(np.nan_to_num((actual - base) / max(predicted - base, 1e-9), nan=-1))

    def _error_and_change(self, archive: Archive, entry: Entry) -> tuple[float, float]:
        """How far a new run's output is from the emulator's and from the centre's, in error levels."""
        assert entry.output is not None
        slow = entry.point[None, : archive.d]
        outputs = np.vstack([entry.output, self.emulator.outputs(slow), self.emulator.origin])
        points = np.vstack([slow, slow, self.here[:, : archive.d]])
        channels = archive.observe(outputs, archive.completed(points, self.centre))
        error, change = np.linalg.norm(self.archive.in_levels(channels[1:], channels[0]), axis=1)
        return float(error), float(change)

    def _misfit(self, archive: Archive, entry: Entry) -> float:
        """How far it is from the data."""
        assert entry.output is not None
        channels = archive.observe(entry.output[None], entry.point[None])
        return float(np.linalg.norm(self.archive.in_levels(channels, archive.problem.likelihood.target)))

    def _possible_change(self, archive: Archive, length: float) -> float:
        """How much so long a step can change the output."""
        close = archive.problem.space.distance(archive.points, self.here)[:, 0] <= 1.5 * length
        seen = archive.apart(self.centre)[close].max() * np.median(archive.scale / self.archive.scale)
        _, slopes = self.emulator.tangent(self.here[:, : archive.d])
        return float(max(seen, 0.5 * np.linalg.norm(slopes) * length))

    def step(self, tolerance: float) -> Step | None:
        """The next step, unless it promises less than `tolerance`."""
        step = self._step
        if step.gain < tolerance and step.length > 0.9 * self.radius and self.widenings < MAX_WIDENINGS:
            step = self._wider_step  # it is the radius that stops us, not a minimum
        return step if self._is_worth(step, tolerance) else None

    def _is_worth(self, step: Step, tolerance: float) -> bool:
        point = step.point[None]
        known = nearest(self.archive.problem, point, self.archive.points)[0] < 1e-9
        return bool(step.gain >= tolerance and not known and self.archive.failures.chance(point)[0] < 1)

    def onward(self, tolerance: float) -> Step | None:
        """A part of the last step once more, if that promises more than `tolerance` while the emulator sees nothing.

        This is the pattern move of Hooke and Jeeves (1961).
        """
        if self.previous is None:
            return None
        archive = self.archive
        space = archive.problem.space
        gain = ONWARD * (archive.cost[self.previous] - self.cost)
        here = archive.points[[self.centre]]
        point = space.wrap(here + ONWARD * space.offsets(here, archive.points[self.previous])).clip(0, 1)
        is_new = nearest(archive.problem, point, archive.taken(here))[0] >= 1e-9
        if gain > tolerance > self._step.gain and is_new and archive.problem.prior.allows(point)[0]:
            return Step(point[0], float(space.distance(point, here)[0, 0]), float(gain))
        return None

    @cached_property
    def blurred_step(self) -> Step | None:
        """A step to the optimum of the blurred residuals, if that promises far less than the centre and its misses."""
        archive = self.archive
        target = Blurred.on(archive, blurred_emulator(archive, self._runs, TUNING_STEPS), self.here)
        step = self._optimum(target, RADIUS, slice(archive.d, None))
        tried = archive.completed(archive.points[[self.centre, *self.misses]], self.centre)
        costs = (target.terms(archive.problem.space.unwrap(tried, target.centre))[0] ** 2).sum(axis=1) / 2
        return step if self._is_worth(step, max(1.0, costs[0] - PROMISE * costs.min())) else None

    def trial_step(self, sds: float) -> Step | None:
        """A `slope_test` of so many standard deviations, unless the slopes are sure."""
        archive = self.archive
        point, sure = self.slope_test(archive.points[:0], np.random.default_rng(len(archive)), sds)
        step = Step(point, float(archive.problem.space.distance(point[None], self.here)[0, 0]), 0.0)
        return step if not sure and self._is_worth(step, 0.0) else None

    @property
    def aim(self) -> Array:
        """(d,): the emulator's optimum within the trust region, whether or not it is worth a run."""
        return self._step.point

    @cached_property
    def _step(self) -> Step:
        return self._optimum(self.target, self.radius)

    @cached_property
    def _wider_step(self) -> Step:
        return self._optimum(self.target, min(1.0, max(WIDENING * self.radius, 0.01)))

    def _optimum(self, target: Target, radius: float, held: slice = slice(0)) -> Step:
        problem = self.archive.problem
        slow = problem.space.slow
        rng = np.random.default_rng(len(self.archive))
        low, high = (bound[0] for bound in holding(target, self.here, held))
        furthest = np.where(problem.space.periodic[slow], 0.45, 1)
        wanted = radius * problem.space.ranges
        reach = np.minimum(wanted, furthest)
        low[slow] = np.maximum(low[slow], self.here[0, slow] - reach)
        high[slow] = np.minimum(high[slow], self.here[0, slow] + reach)
        # Only the best descent may leap: the others would leap to what the emulator knows, and so learn nothing.
        starts = np.repeat(self.here, 4 if self.centre == self.archive.best else 1, axis=0)
        starts[1:, slow] = rng.uniform(low[slow], high[slow], starts[1:, slow].shape)
        starts = starts[problem.prior.allows(starts)]
        points, costs = minimize(target, starts, 50, self.least_gain / 30, (low, high))
        if problem.prior.constraints:
            points, costs = slide(target, points[costs.argmin()], (low, high), rng)
        base = -target(self.here)[0]
        gains = base - costs if np.isfinite(base) else np.zeros(len(costs))
        lengths = problem.space.distance(points, self.here)[:, 0]
        best = int(np.argmax(gains - 0.02 * gains.max() * lengths / (radius + 1e-300)))  # of equals, the nearest
        return Step(points[best, slow], float(lengths[best]), float(gains[best]))

    def slope_test(self, pending: Array, rng: np.random.Generator, sds: float = 1.0) -> tuple[Array, bool]:
        """A point about so many standard deviations from the centre, and whether its slopes are sure without it.

        They are once true runs lie close by in every direction: far ones may make the emulator overconfident.
        """
        archive = self.archive
        d = archive.d
        here = self.here[0, :d]
        curvature = self.target.curvature(self.here)[1][0, :d, :d]
        values, vectors = np.linalg.eigh(curvature / sds**2 + 100 * np.eye(d))
        to_sd = vectors * np.sqrt(np.abs(values))
        normal = rng.standard_normal((200, d))
        steps = normal / np.linalg.norm(normal, axis=1, keepdims=True) @ np.linalg.inv(to_sd)
        around = np.vstack([here, np.clip(here + steps, 0, 1)])
        around = around[archive.problem.prior.allows(around)]
        offsets = archive.problem.space.offsets(archive.taken(pending), here) @ to_sd
        close = np.vstack([offsets[np.linalg.norm(offsets, axis=1) < CLOSE], to_sd[archive.sloped[self.centre]]])
        offered = (around - here) @ to_sd
        leverage = ((offered @ np.linalg.inv(close.T @ close + 1e-3 * np.eye(d))) * offered).sum(axis=1)
        return around[leverage.argmax()], bool(leverage.max() < 10)


@dataclass(frozen=True)
class Trail:
    """The runs that bear one descent's number, and that descent after the last of them."""

    number: int
    entries: tuple[Entry, ...]
    descent: Descent

    @cached_property
    def rank(self) -> float:
        """The share of the earlier descents that set out from a better fit."""
        firsts: dict[int | None, float] = {}
        for entry in self.descent.archive.entries:
            firsts.setdefault(entry.run.descent, entry.cost)
        return float(np.mean(np.array(list(firsts.values())) < self.entries[0].cost))


def trails(archive: Archive, memo: dict[Any, Any]) -> list[Trail]:
    """Every descent of the journal, replayed run by run. `memo` only saves replaying what has been before."""
    tagged: dict[int, list[Entry]] = {}
    for entry in archive.entries:
        if entry.run.descent is not None:
            tagged.setdefault(entry.run.descent, []).append(entry)
    if "ready" not in memo or memo["ready"][0] != archive.distrusted:
        first = next(time for time in archive.times + 1 if archive.before(time).ready)
        memo["ready"] = (archive.distrusted, first)
    ready = memo["ready"][1]
    found = []
    for number, entries in tagged.items():
        key = ("trail", number, archive.distrusted)
        trail = _replayed(archive, number, entries, ready, memo.get(key))
        if trail:
            memo[key] = trail
            found.append(trail)
    return found


def _replayed(archive: Archive, number: int, entries: list[Entry], ready: int, known: Trail | None) -> Trail | None:
    """None if no run of it fits at all. `ready` is the time from which there has been an emulator."""
    fitting = [entry for entry in entries if np.isfinite(entry.cost)]
    if not fitting:
        return None
    if known is None or len(known.entries) > len(entries):
        time = max(ready, fitting[0].time + 1)
        start = min((entry for entry in fitting if entry.time < time), key=lambda entry: entry.cost)
        before = tuple(entry for entry in entries if entry.time < time)
        radius = RADIUS
        if len(before) > archive.d and not number:
            offsets = np.array([entry.point - before[0].point for entry in before[1:]])[:, : archive.d]
            radius = AFTER_OPENING * min(float(np.linalg.norm(offsets, axis=1).min()), RADIUS)
        centre = int(np.searchsorted(archive.times, start.time))
        known = Trail(number, before, Descent(archive.before(time), centre, radius, least_gain=1.0))
    descent = known.descent
    for entry in entries[len(known.entries) :]:
        descent = descent.after(archive.before(entry.time + 1), entry)
    return Trail(number, tuple(entries), descent)
