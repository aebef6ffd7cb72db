"""Whether repeated calls differ from the stored outputs by more than a noisy simulator's scatter.

Outputs are whitened, (K,), so a change of 1 along the direction in which a parameter moves them moves that
parameter's estimate by 1 sd. Along those few directions, a change shows that is far below the noise of one channel.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import stdtrit

from ..problem import Array

HARMLESS = 0.4  # sd of the posterior; the promise is to refuse 0.5
MISS = 0.01  # the chance, at each look, of accepting a shift just above that
FALSE_ALARM = 2e-5  # the chance, at each look, of refusing an unchanged model
LAST_FALSE_ALARM = 1e-3  # the same when no more calls may be spent, and a doubt must count for more
ORDINARY = 2.0  # times the noise: the size of a change that calls for no further look
CLEAR = 5.0  # times the noise: how far a run must lie from the best for its direction to be sharp

type Verdict = Literal["same", "changed", "unsure"]


@dataclass(frozen=True)
class Directions:
    """Unit `rows` (m, K) along which a change moves an estimate.

    `scatter` (m,) is that of the stored runs along each, with `dof` degrees of freedom. It includes the model's
    curvature, so it errs on the large side. `clarity` is the part of a shift that the rows see, which the
    simulator's noise lowers by tilting them.
    """

    rows: Array
    scatter: Array
    dof: int
    clarity: float


@dataclass(frozen=True)
class Slopes:
    """Some stored runs, best first.

    They have `ranks` (n,) among all, unit `points` (n, d), whitened `outputs` (n, K) and a cost `excess` (n,).
    `edge` is the excess at the posterior's edge, and `others` (c, K) are the slopes by the cheap parameters.
    """

    ranks: Array
    points: Array
    outputs: Array
    excess: Array
    edge: float
    others: Array

    def _design(self, keep: Array) -> Array:
        return np.column_stack([np.ones(len(self.points)), self.points - self.points[0]])[keep]

    def _regression(self, keep: Array, noise: float) -> Array:
        """(d, kept) which turns the kept outputs into slopes. `noise` is the length of one output's noise.

        The model bends, so a far run counts no more than one that just stands clear of the posterior and the noise.
        """
        weights = 1 / np.sqrt(1 + self.excess[keep] / (self.edge + (CLEAR * noise) ** 2 / 2))
        design = self._design(keep) * weights[:, None]
        solver = np.linalg.pinv(design)
        return solver[1:] * weights

    def sd(self) -> Array:
        """(d,) the posterior's widths in unit coordinates, if the model were linear."""
        slopes = self._regression(np.arange(len(self.ranks)), 0) @ self.outputs
        return np.linalg.norm(np.linalg.pinv(slopes), axis=0)

    def directions(self, without: int, noise: float = 0.0) -> Directions:
        """One run is left out, since its own noise would tilt the directions towards the change of its repeats."""
        keep = self.ranks != without
        if keep.sum() <= self.points.shape[1]:
            return Directions(self.outputs[:0], np.empty(0), 0, 1.0)
        regression = self._regression(keep, noise)
        slopes = np.vstack([regression @ self.outputs[keep], self.others])
        # A slope gives the shift of one parameter with the others held, and its dual that with the others free.
        rows = np.vstack([_unit(slopes), _unit(np.linalg.pinv(_unit(slopes)).T)])
        tilt = noise * np.linalg.norm(np.linalg.pinv(slopes[: len(regression)]) @ regression, 2)

        near = keep & (self.excess <= self.edge)
        design = self._design(near)
        along = self.outputs[near] @ rows.T
        misses = along - design @ np.linalg.pinv(design) @ along
        dof = len(design) - design.shape[1]
        scatter = np.sqrt((misses**2).sum(axis=0) / max(dof, 1))
        return Directions(rows, scatter, dof, float(np.sqrt(max(1 - tilt**2, 0))))


def judge(changes: Mapping[int, Sequence[Array]], slopes: Slopes, last: bool) -> tuple[Verdict, float]:
    """The verdict, and the largest shift of an estimate in sd.

    `changes` holds each repeat's output less the stored one, by the run's rank. At least one run has been repeated
    twice. With `last`, the verdict is never "unsure".
    """
    repeats = [np.array(group) for group in changes.values()]
    means = np.array([group.mean(axis=0) for group in repeats])  # (w, K)
    deviations = np.vstack([group - mean for group, mean in zip(repeats, means)])
    dof = sum(len(group) - 1 for group in repeats)
    noise = float(np.sqrt((deviations**2).sum() / dof))
    spreads = np.sqrt([1 + 1 / len(group) for group in repeats])  # of each mean, in units of one output's noise

    # Each run has its own m directions, and as a last one that of the other runs' changes, which finds an edit that
    # no parameter can mimic. That one counts each pair of runs twice, which doubles its variance.
    directions = [slopes.directions(rank, noise) for rank in changes]
    rows = [np.vstack([own.rows, common]) for own, common in zip(directions, _unit(means.sum(axis=0) - means))]
    shifts = np.array([own @ mean for own, mean in zip(rows, means)])  # (w, m + 1)
    shift = np.abs(shifts.mean(axis=0))
    # Noise may be large along one run's direction and nil along another's, so each is measured on all the repeats.
    variances = np.array([((deviations @ own.T) ** 2).sum(axis=0) / dof for own in rows])
    variances[:, -1] *= 2

    def margins(chance: float) -> tuple[Array, Array]:
        """How far the `shifts` and their mean may stray, by the better of the two measures of scatter."""
        by_stored_runs = _t(chance, directions[0].dof) * np.append(directions[0].scatter, np.nan)
        each = spreads[:, None] * np.fmin(_t(chance, dof) * np.sqrt(variances), by_stored_runs)
        return each, np.linalg.norm(each, axis=0) / len(each)

    largest = float(shift[:-1].max(initial=0))
    sizes = np.linalg.norm(means, axis=1) / spreads
    if sizes.max() > _t(FALSE_ALARM, dof) * noise:  # which holds even if all channels share one random number
        return "changed", largest
    limits, limit = margins((LAST_FALSE_ALARM if last else FALSE_ALARM) / len(shift))
    if (shift > limit).any() or (np.abs(shifts) > limits).any():
        return "changed", largest
    harmless = (shift + margins(2 * MISS)[1] < HARMLESS * directions[0].clarity).all()
    ordinary = np.sqrt(np.mean(sizes**2)) <= ORDINARY * noise
    return "same" if last or (harmless and ordinary) else "unsure", largest


def _t(chance: float, dof: int) -> float:
    """The size that Student's t exceeds with this chance, and NaN without degrees of freedom."""
    return float(stdtrit(dof, 1 - chance / 2)) if dof > 0 else np.nan


def _unit(rows: Array) -> Array:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1)
