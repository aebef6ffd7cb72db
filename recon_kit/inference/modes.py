"""Which samples belong to which separate mode."""

import numpy as np

from ..problem import Array

VALLEY_DEPTH = 25  # times less dense than the peak on either side
BINS = 200  # of equal mass


def split_modes(points: Array) -> list[Array]:
    """The rows of points (n, D) in each mode, heaviest first. Modes are apart where a marginal has a valley."""

    def split(rows: Array) -> list[Array]:
        below = _valley(points[rows]) if len(rows) > 0.01 * len(points) + BINS else None
        return [rows] if below is None else split(rows[below]) + split(rows[~below])

    return sorted(split(np.arange(len(points))), key=len, reverse=True)


def _valley(points: Array) -> Array | None:
    """Which samples lie below the deepest valley, if that is deep enough."""
    edges = np.quantile(points[:: len(points) // 20_000 + 1], np.linspace(0, 1, BINS + 1), axis=0)
    widths = np.diff(edges, axis=0)
    smoothed = (edges[2:] - edges[:-2]) / 2  # over two bins, since a chain repeats its samples
    narrowest_before = np.minimum.accumulate(smoothed)[:-3]
    narrowest_after = np.minimum.accumulate(smoothed[::-1])[::-1][3:]
    depth = widths[2:-2] / (np.maximum(narrowest_before, narrowest_after) + 1e-300)
    if depth.max() <= VALLEY_DEPTH:
        return None
    row, axis = np.unravel_index(depth.argmax(), depth.shape)
    below = points[:, axis] < edges[row + 2 : row + 4, axis].mean()
    return below if 0 < below.sum() < len(below) else None
