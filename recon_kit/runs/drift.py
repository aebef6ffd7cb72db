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
ORDINARY = 2.0  # times the scatter: the size of a change that calls for no further look

Verdict = Literal["same", "changed", "unsure"]


@dataclass(frozen=True)
class Slopes:
    """Stored runs near the best: their unit `points` (n, d), whitened `outputs` (n, K) and `weights` (n,).

    `others` (c, K) are the outputs' slopes by the cheap parameters.
    """

    points: Array
    outputs: Array
    weights: Array
    others: Array

    def _plane(self, keep: Array) -> tuple[Array, Array]:
        """The design (k, 1 + d) of the runs to `keep`, and the coefficients (1 + d, K) of a plane through them."""
        design = np.column_stack([np.ones(len(self.points)), self.points - self.points[0]])[keep]
        weights = self.weights[keep, None]
        return design, np.linalg.pinv(design * weights) @ (self.outputs[keep] * weights)

    def sd(self) -> Array:
        """(d,) the posterior's widths in unit coordinates, if the model were that plane."""
        _, plane = self._plane(np.arange(len(self.points)))
        return np.linalg.norm(np.linalg.pinv(plane[1:]), axis=0)

    def directions(self, without: int) -> tuple[Array, Array, int]:
        """Unit rows (m, K), the scatter (m,) of the runs about a plane along each, and its degrees of freedom.

        The run `without` is left out, since its own noise would tilt the directions towards its repeats' change.
        The scatter includes the model's curvature, so it errs on the large side.
        """
        keep = np.arange(len(self.points)) != without
        dof = int(keep.sum()) - 1 - self.points.shape[1]
        if dof < 0:
            return self.outputs[:0], np.empty(0), 0
        design, plane = self._plane(keep)
        slopes = _unit(np.vstack([plane[1:], self.others]))
        # A slope gives the shift of one parameter with the others held, and its dual that with the others free.
        rows = np.vstack([slopes, _unit(np.linalg.pinv(slopes).T)])
        misses = (self.outputs[keep] - design @ plane) @ rows.T
        return rows, np.sqrt((misses**2).sum(axis=0) / max(dof, 1)), dof


def judge(changes: Mapping[int, Sequence[Array]], slopes: Slopes, last: bool) -> tuple[Verdict, float]:
    """The verdict, and the largest shift of an estimate in sd.

    `changes` holds each repeat's output less the stored one, by the run's row in `slopes`. At least one run has been
    repeated twice. With `last`, the verdict is never "unsure".
    """
    repeats = {row: np.array(group) for row, group in changes.items()}
    means = np.array([group.mean(axis=0) for group in repeats.values()])  # (w, K)
    spreads = np.sqrt([1 + 1 / len(group) for group in repeats.values()])  # of each mean, in units of the scatter
    dof = sum(len(group) - 1 for group in repeats.values())
    alarm = LAST_FALSE_ALARM if last else FALSE_ALARM

    # The whole change. Its threshold holds even if all channels share one random number.
    scatter = np.sqrt(sum(((group - group.mean(axis=0)) ** 2).sum() for group in repeats.values()) / dof)
    sizes = np.linalg.norm(means, axis=1) / spreads
    shifts, squares, stored_scatter, stored_dof = _along_directions(repeats, means, slopes)
    shift = np.abs(shifts.mean(axis=0))
    largest = float(shift.max(initial=0))
    if sizes.max() > _t(FALSE_ALARM, dof) * scatter:
        return "changed", largest

    def margin(chance: float) -> Array:
        """How far one output may stray along each direction, by the better of the two measures of scatter."""
        by_repeats = _t(chance, dof) * np.sqrt(squares / dof)
        return np.fmin(by_repeats, _t(chance, stored_dof) * stored_scatter)

    pooled_spread = np.linalg.norm(spreads) / len(spreads)
    limit = margin(alarm / max(len(shift), 1))
    if (shift > limit * pooled_spread).any() or (np.abs(shifts) > np.outer(spreads, limit)).any():
        return "changed", largest
    harmless = (shift + margin(2 * MISS) * pooled_spread < HARMLESS).all()
    ordinary = np.sqrt(np.mean(sizes**2)) <= ORDINARY * scatter
    return "same" if last or (harmless and ordinary) else "unsure", largest


def _along_directions(repeats: Mapping[int, Array], means: Array, slopes: Slopes) -> tuple[Array, Array, Array, int]:
    """Each run's mean change (w, m), the repeats' sum of squares (m,), and the stored runs' scatter with its dof.

    The last direction is that of the other runs' changes, which finds an edit that no parameter can mimic.
    """
    shifts = []
    squares = []
    for (row, group), mean in zip(repeats.items(), means):
        directions, scatter, dof = slopes.directions(without=row)
        common = _unit((means.sum(axis=0) - mean)[None]) / np.sqrt(2)  # each pair of runs is counted twice
        shifts.append(np.append(directions @ mean, common @ mean))
        squares.append(np.append(((group - mean) @ directions.T) ** 2, 2 * ((group - mean) @ common.T) ** 2, axis=1))
    return np.array(shifts), np.vstack(squares).sum(axis=0), np.append(scatter, np.nan), dof


def _t(chance: float, dof: int) -> float:
    """The size that Student's t exceeds with this chance, and NaN without degrees of freedom."""
    return float(stdtrit(dof, 1 - chance / 2)) if dof > 0 else np.nan


def _unit(rows: Array) -> Array:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1)
