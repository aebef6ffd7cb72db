"""A ridge may rise again beyond the posterior, where no particle goes. So it is followed as far as it leads."""

import numpy as np

from ..inference import cost_range, holding, minimize
from ..inference.proposal import BOX_CURVATURE
from ..problem import Array
from .archive import nearest
from .chart import SIGMAS
from .descent import Descent
from .refinement import Refinement

NARROW = 5  # a parameter's sd over the one that it would have if the others were known: from there it is on a ridge
STRIDE = 0.05  # of a parameter's range
STRIDES = 10
SAME_END = 0.2  # a distance, within which a run that lies as far out has tested a ridge's end
DEPTH = 4  # posterior ranges above the best cost, at which a ridge has ended
AFAR = 0.4  # a distance, which takes a descent beyond the hill between two minima of one valley
NOTABLE = 3.0  # error levels from the best fit, within which a mode would hold notable mass


def up_the_valley(descent: Descent) -> Array:
    """Up to two starts (n, d) far along the valley in which a descent has ended, if that is narrow.

    The data fix some product of parameters, as a film's thickness times its index, far better than its factors. So
    rival minima share it, and the valley that holds them is straight in the logarithms.
    """
    problem = descent.archive.problem
    d = problem.space.d
    here = descent.here[:, :d]
    curvature = descent.target.curvature(descent.here)[1][0, :d, :d] + BOX_CURVATURE * np.eye(d)
    scale = np.sqrt(np.diag(curvature))
    values, vectors = np.linalg.eigh(curvature / np.outer(scale, scale))
    if not values[0] < NARROW**-2:
        return here[:0]
    direction = vectors[:, 0] / scale
    inputs = descent.emulator.inputs
    steps = np.linspace(0, 2 * AFAR, 41)[:, None] * inputs.slope(here) * direction / np.abs(direction).max()
    places = []
    for side in (-1, 1):
        path = problem.space.wrap(inputs.inverse(inputs(here) + side * steps))
        distance = problem.space.distance(path, here)[:, 0] * problem.prior.allows(path)
        distance[distance > AFAR] = 0
        if distance.max() > AFAR / 2:
            places.append(path[distance.argmax()])
    return np.reshape(places, (-1, d))


def _longest(refinement: Refinement) -> int | None:
    """The slow parameter that varies most along a ridge, if any does."""
    target = refinement.target
    offsets = refinement.points - refinement.weights @ refinement.points
    sds = np.sqrt(refinement.weights @ offsets**2)[: target.d]
    curvatures = np.diag(target.curvature(refinement.optima[:1])[1][0])[: target.d] + BOX_CURVATURE
    lengths = sds * (sds * np.sqrt(curvatures) > NARROW)
    return int(lengths.argmax()) if lengths.any() else None


def untested_ridge_ends(refinement: Refinement) -> list[Array]:
    """The places (d,) on that parameter's profile likelihood where the emulator's error could hide a mode."""
    axis = _longest(refinement)
    if axis is None:
        return []
    archive = refinement.archive
    space = archive.problem.space
    # A descent's runs do not count, as they cross the ridge anywhere.
    probes = np.reshape(
        [entry.point[: space.d] for entry in archive.entries if entry.run.descent is None], (-1, space.d)
    )
    ends = []
    for side in (-1, 1):
        end = _followed(refinement, axis, side)
        if end is None:
            continue
        as_far = probes[side * (probes[:, axis] - end[axis]) > -STRIDE / 2]
        if nearest(archive.problem, end[None], as_far)[0] > SAME_END:
            ends.append(end)
    return ends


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
