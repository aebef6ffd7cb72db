"""A ridge may rise again beyond the posterior, where no particle goes. So it is followed as far as it leads."""

import numpy as np

from ..inference import cost_range, holding, minimize
from ..inference.proposal import BOX_CURVATURE
from ..problem import Array
from .refinement import Refinement
from .survey import SIGMAS

NARROW = 5  # a parameter's sd over the one that it would have if the others were known: from there it is on a ridge
STRIDE = 0.05  # of a parameter's range
STRIDES = 10
SAME_END = 0.12  # a distance: a run on the ridge that is as close has tested its end
DEPTH = 4  # posterior ranges above the best cost, at which a ridge has ended
NOTABLE = 3.0  # error levels from the best fit, within which a mode would hold notable mass


def _longest(refinement: Refinement) -> int | None:
    """The slow parameter that varies most along a ridge, if any does."""
    target = refinement.target
    offsets = refinement.points - refinement.weights @ refinement.points
    sds = np.sqrt(refinement.weights @ offsets**2)[: target.d]
    curvatures = np.diag(target.curvature(refinement.optima[:1])[1][0])[: target.d] + BOX_CURVATURE
    lengths = sds * (sds * np.sqrt(curvatures) > NARROW)
    return int(lengths.argmax()) if lengths.any() else None


def ridge_ends(refinement: Refinement) -> Array:
    """Up to two places (n, d) on that parameter's profile likelihood where the emulator's error could hide a mode."""
    axis = _longest(refinement)
    ends = [] if axis is None else [_followed(refinement, axis, side) for side in (-1, 1)]
    points = np.reshape([end for end in ends if end is not None], (-1, refinement.target.d))
    return refinement.target.problem.space.wrap(points)


def _followed(refinement: Refinement, axis: int, side: int) -> Array | None:
    target = refinement.target
    d = target.d
    least = -target(refinement.optima[:1])[0]
    inside = refinement.points[refinement.weights >= np.median(refinement.weights)]
    point = inside[[np.argmax(side * inside[:, axis])]]
    end = None
    for _ in range(STRIDES):
        point[:, axis] = np.clip(point[:, axis] + side * STRIDE, 0, 1)
        if not target.allows(point)[0]:
            break
        point, costs = minimize(target, point, 8, 0.3, holding(target, point, slice(axis, axis + 1)))
        excess = max(costs[0] - least, 0)
        if not excess < DEPTH * cost_range(d):
            break
        doubt = SIGMAS * refinement.emulator.error(point[:, :d])[0]
        if doubt > max(NOTABLE, np.sqrt(2 * excess) - NOTABLE):
            end = point[0, :d].copy()
        if point[0, axis] in (0, 1):
            break
    return end
