"""For a coarse model whose error jumps about within the posterior, as that of an adaptive solver does.

Its runs there are of no use, but runs much further out still tell how the model bends. Their emulator is a known,
smooth function, so it can stand in for the coarse model without adding any error of its own.
"""

import numpy as np
from scipy.spatial.distance import cdist

from ..problem import Array
from ..surrogate import Emulator, fit_emulator
from .archive import Archive
from .emulators import reach, training_set
from .refinement import Refinement

STRETCH = (4, 12)  # of the posterior: over such distances the bend outgrows the jumps by 16 to 150 times
MAX_RUNS = 150
NO_ERROR = 1e-30  # a factor on the variance; 0 would be divided by


def runs_needed(d: int) -> int:
    """Half as many again as a quadratic has terms."""
    return min(3 * (d + 1) * (d + 2) // 4, MAX_RUNS)


def spaced_rows(coarse: Archive, centre: int) -> Array:
    """The runs around one of them whose outputs lie further apart than a posterior is wide, the nearest first."""
    apart = coarse.apart(centre)
    order = np.lexsort([np.arange(len(apart)) != centre, apart])
    order = order[apart[order] < 3 * STRETCH[1] * reach(coarse)]
    seen = coarse.in_levels(coarse.channels(order), coarse.channels(order[:1])[0])
    kept = [0]
    for place in range(1, len(order)):
        if np.linalg.norm(seen[kept] - seen[place], axis=1).min() > reach(coarse):
            kept.append(place)
    return order[kept]


def smooth_emulator(coarse: Archive, rows: Array, centre: Array) -> Emulator:
    """Of the `spaced_rows`, with periods laid around `centre`."""
    emulator = fit_emulator(training_set(coarse, rows, np.zeros(len(rows)), centre))
    return emulator.calibrated(np.full(len(emulator.inflation), NO_ERROR))


def far_point(coarse: Archive, refinement: Refinement, pending: Array) -> Array | None:
    """A point (d,) of the stretched posterior that is far from the runs, unless the prior leaves no room for one."""
    space = coarse.problem.space
    particles = refinement.points[:, space.slow]
    mode = refinement.optima[0, space.slow]
    points = mode + (particles - mode) * np.geomspace(*STRETCH, len(particles))[:, None]
    runs = space.unwrap(coarse.taken(pending), refinement.target.centre)
    points = points[refinement.target.allows(refinement.archive.completed(points))]
    if len(points) < len(particles) / 2:
        return None
    precision = np.linalg.pinv(np.atleast_2d(np.cov(particles.T)))
    return points[cdist(points, runs, "mahalanobis", VI=precision).min(axis=1).argmax()]
