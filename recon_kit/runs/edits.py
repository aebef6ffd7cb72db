"""The check that stored runs still stand for the model, which the user may have edited since."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.special import chdtri

from ..problem import Array, Problem, Raw, single_threaded
from . import drift
from .records import Params, Run

POSTERIOR_MASS = 0.999  # a run counts as inside the posterior if it costs no more than this much of a Gaussian one
MOST_SIDES = 6  # runs that are repeated to cover the posterior's sides; more would seldom see a further edit
FEWEST_REPEATS = 16  # that may be spent on a noisy simulator. Else 2 for each stored run, past which little is gained,
MOST_REPEATS = 64  # up to enough to resolve 0.5 sd when its noise is 0.3 sigma
NEAR = 10  # times the cost of the posterior's edge. Further out, an edit may act quite differently
FEWEST_NEAR = 4  # runs that count as near in any case, to average the noise of the stored outputs
REPEATS_EACH = 3  # of a near run. Then the noise of its stored output dominates, so the next best run counts as near
PLANE_RUNS = 12  # beyond two a parameter, for a plane through the outputs and their scatter about it
ROUNDING = 1e-5  # of the output: what another machine or compiler may change, in single precision
ROUNDING_SIGMA = 0.01  # the most that this may be in a typical channel, in sigma
ROUNDING_SHIFT = 0.05  # and the most that it may move an estimate, in sd
STEP = 1e-3  # of a cheap parameter's range, for the slope by it


class Fit(Protocol):
    """A run, its -log posterior, and its free parameters with the cheap and error parameters that suit it."""

    @property
    def run(self) -> Run: ...
    @property
    def cost(self) -> float: ...
    @property
    def params(self) -> Params: ...


class ModelChangedError(ValueError):
    """The stored runs are those of another model."""


class EditCheck:
    """Says which stored run to repeat `next`, and is told the output, until it has passed or raised.

    `fits` are the usable runs, best first. The best is repeated, and runs on all sides of it, as an edit may touch
    only a part of the posterior. So is one of each group of ids in `also`. With `one_run`, a single run inside the
    posterior stands for the best and its sides.
    A noisy simulator is repeated until a shift of the posterior is either evident or ruled out.
    """

    def __init__(
        self, problem: Problem, fits: Sequence[Fit], also: Sequence[Collection[int]] = (), one_run: bool = False
    ) -> None:
        self._problem = problem
        self._fits = fits
        with np.errstate(all="ignore"):  # a run may lie where the present scale has no logarithm
            points = problem.to_unit({name: [fit.params[name] for fit in fits] for name in problem.names})
        points = np.nan_to_num(points, posinf=0, neginf=0)
        self._points = problem.space.unwrap(points, points[0])
        self._range = chdtri(len(problem.names), 1 - POSTERIOR_MASS) / 2
        costs = np.nan_to_num([fit.cost for fit in fits], posinf=np.finfo(float).max / 2)
        self._excess = costs - costs[0]
        self._order = self._by_telling_power()
        self._required = [] if one_run else self._sides()
        self._required += [row for ids in also for row in [r for r in self._order if fits[r].run.id in ids][:1]]
        self._changes: dict[int, list[Array]] = {}  # by row, for the runs whose output differs
        self._unchanged: set[int] = set()
        self._failed: set[int] = set()
        self._noise_is_harmless = False
        self._allowance = int(np.clip(2 * len(fits), FEWEST_REPEATS, MOST_REPEATS))

    def _by_telling_power(self) -> list[int]:
        """Rows inside the posterior first, led by those that differ from the best in every parameter.

        A term may vanish at the best fit, or on a bound.
        """
        offsets = np.abs(self._points - self._points[0]) * (np.abs(self._points - 0.5) < 0.5)
        spread = np.log(offsets + 1e-12).sum(axis=1)
        outside = np.where(self._excess > self._range, self._excess, 0)
        return np.lexsort([-spread, outside]).tolist()

    @single_threaded()
    @np.errstate(all="ignore")
    def _sides(self) -> list[int]:
        """The best row, and a few that together lie an sd or more above and below it in each parameter."""
        inside = self._excess <= self._range
        offsets = self._points - self._points[0]
        reach = np.hstack([offsets, -offsets])  # (runs, sides)
        enough = np.minimum(np.tile(self._slopes.sd(), 2), reach.max(axis=0) / 2)
        covers = reach > np.maximum(enough, reach[inside].max(axis=0) / 2)
        # A side that no run inside the posterior lies on falls to the best run that does.
        covers &= inside[:, None] | (covers.cumsum(axis=0) == 1)
        covers[~np.isfinite([fit.cost for fit in self._fits])] = False
        rows: list[int] = []
        while covers.any() and len(rows) < MOST_SIDES:
            rows.append(int(covers.sum(axis=1).argmax()))
            covers = covers & ~covers[rows[-1]]
        return [*rows, 0]

    @property
    def next(self) -> Run | None:
        """The run to repeat, or None once the check has passed."""
        row = self._next_row()
        return None if row is None else self._fits[row].run

    def _next_row(self) -> int | None:
        working = [row for row in self._order if row not in self._failed] or self._order
        tried = self._unchanged | self._changes.keys()
        if self._changes and not self._noise_is_harmless:
            # Each run is repeated twice, which measures the noise. Further runs then average that of the stored ones.
            halfway = [row for row in working if len(self._changes.get(row, ())) == 1]
            count = max(FEWEST_NEAR, sum(map(len, self._changes.values())) // REPEATS_EACH)
            near = [row for row in working if row < count or self._excess[row] <= NEAR * self._range]
            return min(halfway or near or working, key=lambda row: len(self._changes.get(row, ())))
        if untried := [row for row in self._required if row not in tried | self._failed]:
            return untried[0]
        return None if tried else working[0]

    def fail(self, run: Run) -> None:
        """Take note that repeating `run` gave no usable output, which may be bad luck."""
        self._failed.add(self._row(run))

    @single_threaded()
    @np.errstate(all="ignore")
    def tell(self, run: Run, raw: Raw) -> None:
        """Take the usable output of a repeat. Raises if the model has changed."""
        row = self._row(run)
        change = np.nan_to_num(self._whitened(row, raw) - self._whitened(row), nan=1e100, posinf=1e100, neginf=-1e100)
        if not self._changes and self._is_rounding(row, change):
            self._unchanged.add(row)
            return
        self._changes.setdefault(row, []).append(change)
        counts = [len(group) for group in self._changes.values()]
        if max(counts) < 2:
            return
        verdict, shift = drift.judge(self._changes, self._slopes, last=sum(counts) >= self._allowance)
        if verdict == "changed":
            raise ModelChangedError(self._refusal(shift))
        self._noise_is_harmless = verdict == "same"

    def _row(self, run: Run) -> int:
        return [fit.run.id for fit in self._fits].index(run.id)

    def _refusal(self, shift: float) -> str:
        row = max(self._changes, key=lambda row: _rms(self._changes[row][0]))
        size = _rms(self._changes[row][0])
        finding = f"run {self._fits[row].run.id} now differs from its stored output"
        if size < 1e50:
            finding += f" by {size:.3g} sigma"
        if size < 1e50 and shift > 0:
            finding += f", which would move an estimate by about {shift:.2g} sd"
        return (
            f"The model has changed: {finding}. "
            "Start a new Study with a new journal for this model, or restore the model that wrote this one."
        )

    def _is_rounding(self, row: int, change: Array) -> bool:
        if not change.any():
            return True
        rounding = self._whiten(self._best_channels * (1 + ROUNDING))
        if _rms(change) > min(_rms(rounding), ROUNDING_SIGMA):
            return False
        return bool((np.abs(self._slopes.directions(without=row).rows @ change) < ROUNDING_SHIFT).all())

    # Outputs are compared as the likelihood sees them, with the best run's cheap and error parameters.

    def _channels(self, params: Params, raw: Raw | None) -> Array:
        """(C,)."""
        predicted = self._problem.predicted(params, raw)
        datasets = self._problem.datasets.items()
        return np.concatenate([dataset.likelihood.channels(predicted[name][None])[0] for name, dataset in datasets])

    @cached_property
    def _best_channels(self) -> Array:
        return self._channels(self._fits[0].params, self._fits[0].run.values)

    def _whiten(self, channels: Array) -> Array:
        """How far channels (C,) are from the best run's, as (K,) independent numbers of unit variance."""
        problem = self._problem
        levels = problem.to_unit(self._fits[0].params, problem.space.names)[:, problem.space.error]
        misses = problem.likelihood.misses(np.array([self._best_channels, channels]))
        z, _ = problem.likelihood.residuals(misses, levels.repeat(2, axis=0))
        return z[0] - z[1]

    def _whitened(self, row: int, raw: Raw | None = None) -> Array:
        """A run's stored output, or else `raw` in its place."""
        fit = self._fits[row]
        cheap = {name: self._fits[0].params[name] for name in self._problem.cheap_names}
        try:
            return self._whiten(self._channels({**fit.params, **cheap}, raw or fit.run.values))
        except ValueError:  # `observe` cannot take the best run's cheap values here
            return self._whiten(self._channels(fit.params, raw or fit.run.values))

    @cached_property
    def _slopes(self) -> drift.Slopes:
        """From the best runs, which give the scatter, and from others of all costs, which stand clear of noise."""
        count = 2 * len(self._problem.names) + PLANE_RUNS
        spaced = np.linspace(0, len(self._fits) - 1, count).astype(int)
        rows = np.union1d(np.arange(len(self._fits))[:count], spaced)
        outputs = np.nan_to_num([self._whitened(row) for row in rows], posinf=0, neginf=0)
        cheap = [self._slope_by(name) for name in self._problem.cheap_names]
        others = np.reshape(cheap, (len(cheap), outputs.shape[1]))
        return drift.Slopes(rows, self._points[rows], outputs, self._excess[rows], self._range, others)

    def _slope_by(self, name: str) -> Array:
        best = self._fits[0]
        parameter = self._problem.parameters[name]
        unit = parameter.to_unit(best.params[name])
        moved = {**best.params, name: parameter.from_unit(unit + (STEP if unit < 0.5 else -STEP))}
        return np.nan_to_num(self._whiten(self._channels(moved, best.run.values)))


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))
