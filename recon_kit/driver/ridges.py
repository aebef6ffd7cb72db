"""A ridge may rise again beyond the posterior, where no particle goes. So each is followed as far as it leads."""

import numpy as np

from ..inference import cost_range, holding, minimize
from ..problem import Array
from .refinement import Refinement
from .survey import SIGMAS

STRIDE = 0.05  # of a parameter's range
STRIDES = 10
DEPTH = 4  # posterior ranges above the best cost, at which a ridge has ended
NOTABLE = 3.0  # error levels from the best fit, within which a mode would hold notable mass


def ridge_ends(refinement: Refinement) -> Array:
    """Places (n, d) on each parameter's profile likelihood where the emulator's error could hide another mode."""
    target = refinement.target
    d = target.d
    least = -target(refinement.optima[:1])[0]
    inside = refinement.points[np.argsort(-refinement.weights)[: len(refinement.points) // 2]]
    points = inside[np.r_[inside[:, :d].argmax(axis=0), inside[:, :d].argmin(axis=0)]]
    axes = np.tile(np.arange(d), 2)
    sides = np.repeat([1, -1], d)
    ends = np.full_like(points, np.nan)
    live = np.arange(2 * d)
    for _ in range(STRIDES):
        trials = points[live]
        pinned = (np.arange(len(live)), axes[live])
        low, high = holding(target, trials)
        trials[pinned] = np.clip(trials[pinned] + STRIDE * sides[live], low[pinned], high[pinned])
        allowed = target.problem.prior.allows(trials)
        low[pinned] = trials[pinned]
        high[pinned] = trials[pinned]
        trials, costs = minimize(target, trials, 8, 0.3, (low, high))
        on_ridge = allowed & (costs < least + DEPTH * cost_range(d))
        doubt = SIGMAS * refinement.emulator.error(trials[:, :d])
        distance = np.sqrt(2 * np.maximum(costs - least, 0))
        hides_a_mode = on_ridge & (distance > NOTABLE) & (distance - doubt < NOTABLE) & (doubt > NOTABLE)
        ends[live[hides_a_mode]] = trials[hides_a_mode]
        points[live] = trials
        live = live[on_ridge & (np.abs(trials[pinned] - 0.5) < 0.5)]
        if not len(live):
            break
    return target.problem.space.wrap(ends[~np.isnan(ends[:, 0]), :d])
