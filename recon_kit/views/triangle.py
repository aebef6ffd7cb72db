"""The corner plot. The corner package draws the grid of histograms; the contours and the digits are ours.

Its titles have two decimals whatever the scale, and its smoothed 68 % contour holds 85 % of a thin ridge.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.transforms import Bbox
from scipy import ndimage
lazy import corner

from ..inference.posterior import Posterior
from ..problem import Array
from ..problem.display import rounded_quantiles
from .canvas import Figure, Posteriors, ink, label_and_unit, literal
from .marginals import Marginal, colour, estimate, histogram_style, keys, varies

MASSES = np.array([0.95, 0.68])
MAX_SAMPLES = 20_000  # more do not change the picture, and each is binned once for every pair
CELLS = 48  # of a contour's grid, across the samples
SMOOTHING = 1.4  # cells: enough for a smooth 95 % contour from a few thousand independent samples
BORDER = 6  # empty cells, over which the smoothed density falls to 0
LETTERS = 13  # of a label's line, which fit beside the smallest panel


def triangle(posts: Posteriors, marginals: list[Marginal]) -> Figure:
    """Histograms on the diagonal and contours below it, for each posterior."""
    count = len(marginals)
    side = float(np.clip(8.4 / count, 1.05, 3)) * count  # inches
    figure = Figure(figsize=(side, side), dpi=min(100, 1800 / side))
    grid = figure.subplots(count, count, squeeze=False)
    for axes in grid.flat:  # ticks are slow to make, and only the rim needs them
        axes.xaxis.set_visible(False)
        axes.yaxis.set_visible(False)
    for place, post in enumerate(posts.values()):
        _overlay(figure, grid, marginals, place, post)
    for row, column in zip(*np.triu_indices(count, 1)):
        grid[row, column].set_visible(False)
    _label(figure, grid, marginals)
    _legend(grid, posts, marginals)
    _make_room(figure, headroom=0 if all(post.converged for post in posts.values()) else 0.4)
    figure.flag(posts)
    return figure


def _overlay(figure: Figure, grid: Any, marginals: list[Marginal], place: int, post: Posterior) -> None:
    """Draw the posterior that has this `place` among those of the plot."""
    size = len(post.samples)
    # corner wants every column. One that this posterior lacks gets a stand-in, whose histogram is removed.
    stand_ins = [np.full(size, (marginal.low + marginal.high) / 2) for marginal in marginals]
    columns = np.array([marginal.samples.get(place, other) for marginal, other in zip(marginals, stand_ins)])
    modes = [columns[:, _thinned(samples.index.to_numpy())] for _, samples in post.modes]
    pooled = columns[:, _thinned(np.arange(size))]
    corner.corner(
        pooled.T,
        fig=figure,
        bins=1,  # for the pairs, of which corner draws nothing
        hist_bin_factor=[marginal.bins for marginal in marginals],
        range=[(marginal.low, marginal.high) for marginal in marginals],
        axes_scale=["log" if marginal.log else "linear" for marginal in marginals],
        weights=np.full(pooled.shape[1], 1 / pooled.shape[1]),
        hist_kwargs=histogram_style(place),
        max_n_ticks=0,
        plot_datapoints=False,
        plot_density=False,
        plot_contours=False,
    )
    for row, y in enumerate(marginals):
        if place not in y.samples:
            grid[row, row].patches[-1].remove()
        for column, x in enumerate(marginals[:row]):
            for mode in modes:
                if varies(mode[column]) and varies(mode[row]):
                    contours(grid[row, column], mode[[column, row]], [x.log, y.log], colour(place), filled=place == 0)


def _thinned(rows: Array) -> Array:
    """At random, since a stride could fall in step with the walkers."""
    return np.random.default_rng(0).permutation(rows)[:MAX_SAMPLES]


def _truth_style() -> dict[str, Any]:
    return {"color": ink(), "lw": 0.8, "ls": "--", "label": "truth"}


def contours(axes: Any, samples: Array, logs: Sequence[bool], colour: str, filled: bool) -> None:
    """Outline the densest 68 and 95 % of the samples (2, n) of one mode.

    The density is smoothed along the principal axes, so a thin ridge stays thin, and its levels are set by
    counting samples, so the smoothing does not change what they hold.
    """
    logged = np.array(logs)
    points = samples[:, (samples[logged] > 0).all(axis=0)]
    points[logged] = np.log(points[logged])
    centre = points.mean(axis=1, keepdims=True)
    spread = points.std(axis=1, keepdims=True)
    diagonals = np.array([[-1, 1], [1, 1]]) / np.sqrt(2)  # the principal axes of any standardised pair
    points = diagonals @ ((points - centre) / spread)

    low, high = np.quantile(points, [0.002, 0.998], axis=1, keepdims=True)
    step = np.maximum(high - low, 1e-3) / CELLS  # an exact line still gets a width
    cells = (points - low) / step + BORDER
    size = CELLS + 2 * BORDER
    counts = np.histogramdd(cells.T, size, [(-0.5, size - 0.5)] * 2)[0]
    density = ndimage.gaussian_filter(counts, SMOOTHING)
    outer, inner = np.quantile(ndimage.map_coordinates(density, cells, order=1), 1 - MASSES)
    levels = [outer, max(inner, 1.000001 * outer), 2 * density.max()]  # they must rise

    nodes = (np.indices((size, size)).reshape(2, -1) - BORDER) * step + low
    nodes = diagonals @ nodes * spread + centre
    nodes[logged] = np.exp(nodes[logged])
    x, y = nodes.reshape(2, size, size)
    if filled:
        axes.contourf(x, y, density, levels, colors=[(colour, 0.18), (colour, 0.45)])
    axes.contour(x, y, density, levels[:2], colors=colour, linewidths=[0.7, 1.2])


def _label(figure: Figure, grid: Any, marginals: list[Marginal]) -> None:
    """Titles on the diagonal, the truths, and ticks and names on the rim."""
    for index, marginal in enumerate(marginals):
        diagonal = grid[index, index]
        _title(diagonal, marginal)
        if np.isfinite(marginal.truth):  # corner's own lines raise for a single parameter
            for axes in grid[index:, index]:
                axes.axvline(marginal.truth, **_truth_style())
            for axes in grid[index, :index]:
                axes.axhline(marginal.truth, **_truth_style())
        # corner leaves the height that suits the last posterior alone.
        diagonal.set_ylim(0, 1.1 * max(patch.get_xy()[:, 1].max() for patch in diagonal.patches))
        bottom = grid[-1, index].xaxis
        bottom.set_visible(True)
        marginal.put_on(bottom, LETTERS)
        bottom.set_tick_params(labelrotation=45)
        left = grid[index, 0].yaxis
        left.set_visible(True)
        if index > 0:
            marginal.put_on(left, LETTERS)
    grid[0, 0].set_ylabel("density", fontsize=9)
    figure.subplots_adjust(0, 0, 1, 1, wspace=0.07, hspace=0.07)
    figure.align_xlabels(grid[-1])
    figure.align_ylabels(grid[1:, 0])


def _title(axes: Any, marginal: Marginal) -> None:
    first = min(marginal.samples)
    quantiles = np.quantile(marginal.samples[first], [0.16, 0.5, 0.84]).tolist()
    if marginal.log:  # the distance to the lower end would just repeat the median
        low, median, high = rounded_quantiles(quantiles, marginal.samples[first].std())
        errors = f"{low} to {high}"
    else:
        median, errors = estimate(*quantiles)
    label, unit = label_and_unit(marginal.post, marginal.name)
    title = f"{label} = {median} {unit}".rstrip()
    whose = ink() if list(marginal.samples) == [0] else colour(first)
    axes.set_title(literal(f"{title}\n{errors}"), fontsize=9, loc="left", y=1, color=whose)


def _legend(grid: Any, posts: Posteriors, marginals: list[Marginal]) -> None:
    """In the empty half of the square, or beside a single histogram."""
    count = len(marginals)
    handles = keys(posts)
    if any(np.isfinite(marginal.truth) for marginal in marginals):
        handles.append(Line2D([], [], **_truth_style()))
    notes = []
    if count > 1:
        notes.append("contours: 68 and 95 %")
    if any(len(post.modes) > 1 for post in posts.values()):
        notes.append("of each mode; titles pool them" if notes else "titles pool all modes")
    corner = "upper right" if count > 1 else "upper left"
    grid[0, 0].legend(handles=handles, title="\n".join(notes), frameon=False, loc=corner, bbox_to_anchor=(count, 1))


def _make_room(figure: Figure, headroom: float) -> None:
    """Grow a figure around its labels, in inches. A layout engine would pull the axes apart for the titles."""
    side = figure.get_figwidth()
    rim = [axes for axes in figure.axes if axes.get_xlabel() or axes.get_ylabel() or axes.get_title("left")]
    box = Bbox.union([axes.get_tightbbox() or axes.bbox for axes in rim])
    left, bottom, right, top = np.divide(box.extents, figure.dpi) + np.array([-0.1, -0.1, 0.1, 0.1 + headroom])
    width = right - left
    height = top - bottom
    figure.set_size_inches(width, height)
    figure.subplots_adjust(-left / width, -bottom / height, (side - left) / width, (side - bottom) / height)
