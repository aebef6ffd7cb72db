"""Data of any shape beside a model's output: the picture that `plot.fit` and the panels share."""

from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm, Normalize
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from pandas import DataFrame, RangeIndex

from ..problem import Array, Dataset, Problem
from .canvas import BLUE, COLOURS, GREY, LEGEND_BELOW, ink, literal, wrapped
from .comparison import Band

RESIDUAL = "residual / σ"
HATCHED: dict[str, Any] = {"facecolor": "none", "edgecolor": GREY, "hatch": "////", "lw": 0}
MANY_POINTS = 2000  # more than a plot has pixels across: they are rasterised, and a band is drawn as its envelope
STEEP = 100  # positive data whose largest is this many medians would lie flat on a linear axis
SMALL = 2.5  # inches of height, in which full y labels would run into each other


def grid_of(problem: Problem, names: Sequence[str]) -> tuple[int, int]:
    """The rows and columns in which these data sets are drawn. Complex data need a whole row."""
    single = len(names) == 1 or any(problem.datasets[name].likelihood.complex for name in names)
    columns = 1 if single else 2
    return ceil(len(names) / columns), columns


def draw_data(
    figure: Any, problem: Problem, names: Sequence[str], curve: str, band: str = "", doubt: str = ""
) -> dict[str, Curves]:
    """The `Curves` of these data sets, over one legend, which calls the curve and the bands by the names given."""
    cells = figure.subfigures(*grid_of(problem, names), squeeze=False).flat if len(names) > 1 else [figure]
    drawn = {name: Curves(cell, problem.datasets[name], curve, name) for name, cell in zip(names, cells)}
    if with_lines := [curves for curves in drawn.values() if not curves.images]:
        colour = GREY if any(len(curves.series) > 1 for curves in with_lines) else BLUE  # colours tell series apart
        keys = [
            Line2D([], [], color=ink(), ls="", marker="o", ms=4, label="data"),
            Line2D([], [], color=colour, label=curve),
            Patch(color=colour, alpha=0.25, lw=0, label=band),
            Patch(label=doubt, **HATCHED),
        ]
        figure.legend(handles=[key for key in keys if key.get_label()], columnspacing=1, **LEGEND_BELOW)
    return drawn


class Curves:
    """Draws one data set once; `show` then draws or replaces the model's output.

    Complex data get a column for each part. Up to six series are curves, and more are `images`.
    """

    def __init__(self, figure: Any, dataset: Dataset, curve: str, title: str = "") -> None:
        self._likelihood = dataset.likelihood
        self._drawn: list[Any] = []
        self._lines, self._x, self.series = _series(dataset)
        self.images = len(self.series) > len(COLOURS) and self._x.shape[1] > 1
        self._log = dataset.noise.log or _is_steep(dataset)
        data = np.where(dataset.likelihood.observed[self._lines], self._parts(dataset.data), np.nan)
        heights = [1, 1, 1] if self.images else [3, 1]
        self.axes: Any = figure.subplots(len(heights), len(data), sharex=True, squeeze=False, height_ratios=heights)
        parts = ["real part", "imaginary part"] if dataset.likelihood.complex else [""]
        name = dataset.y_label or "data"
        for column, values, part in zip(self.axes.T, data, parts):
            column[0].set_title(wrapped(", ".join(filter(None, [title, part])), 32), fontsize=10)
            column[-1].set_xlabel(wrapped(dataset.x_label or ("index" if dataset.x is None else "x"), 32))
            if self.images:
                self._draw_images(column, values, [name, curve, RESIDUAL])
            else:
                self._draw_points(column, values, name)
        for axes in self.axes.flat:
            axes.tick_params(labelsize=8)
        if len(self.series) > 1 and not self.images:
            keys = [Patch(color=colour, label=name) for colour, name in zip(COLOURS, self.series)]
            place = "best" if data.size <= MANY_POINTS else "upper right"  # the best takes long to find
            self.axes[0, -1].legend(handles=keys, loc=place, fontsize=8, framealpha=0.5, handlelength=1)

    def _parts(self, values: Array) -> Array:
        """Values shaped like the data, as (parts, series, points)."""
        return self._likelihood.flatten(values[None])[0, self._lines]

    def _draw_points(self, column: Any, data: Array, name: str) -> None:
        size = float(np.clip(40 / np.sqrt(data.size), 0.8, 4))
        self._dots = {"ls": "", "marker": "o", "ms": size, "mew": 0, "rasterized": data.size > MANY_POINTS}
        top, bottom = column
        for x, y, colour in zip(self._x, data, COLOURS if len(data) > 1 else [ink()]):
            top.plot(x, y, color=colour, **self._dots)
        top.set_yscale("log" if self._log else "linear")
        if top.figure.bbox.height < SMALL * top.figure.dpi:
            top.set_ylabel(wrapped(name, 14), fontsize=8)
            bottom.set_ylabel("res. / σ", fontsize=8)
            bottom.xaxis.label.set_fontsize(8)
        else:
            top.set_ylabel(wrapped(name, 24))
            bottom.set_ylabel(RESIDUAL, fontsize=9)
        bottom.ticklabel_format(axis="y", scilimits=(-3, 4))  # a panel's margins stay as they are for a wild misfit
        bottom.axhspan(-2, 2, color=GREY, alpha=0.16, lw=0)
        bottom.axhline(0, color=GREY, lw=0.8)

    def _draw_images(self, column: Any, data: Array, names: list[str]) -> None:
        x = self._x[0]
        if not (self._x == x).all():  # each series has its own x
            x = np.arange(len(x))
            column[-1].set_xlabel("index, in the order of x")
        rows = np.arange(len(data))
        every = 1 + len(data) // 8
        scale = LogNorm() if self._log else Normalize()
        styles = [(scale, "viridis"), (scale, "viridis"), (Normalize(-4, 4), "RdBu_r")]
        for axes, name, (norm, colours) in zip(column, names, styles):
            mesh = axes.pcolormesh(x, rows, data, norm=norm, cmap=colours, rasterized=True, visible=axes is column[0])
            bar = axes.figure.colorbar(mesh, aspect=10, extend="both")
            bar.set_label(wrapped(name, 16), fontsize=9)
            bar.ax.tick_params(labelsize=8)
            axes.set_yticks(rows[::every], self.series[::every] if axes in self.axes[:, 0] else [])

    def clear(self) -> None:
        """Leave the data alone."""
        while self._drawn:
            self._drawn.pop().remove()
        if self.images:
            for axes in self.axes[1:].flat:
                axes.collections[0].set_visible(False)

    def show(self, curve: Array, residuals: Array, band: Band | None = None, doubt: Band | None = None) -> None:
        """The `doubt` is hatched. All arrays are shaped like the data."""
        self.clear()
        curve = curve + self._turns(curve)
        for part, (column, f, z) in enumerate(zip(self.axes.T, self._parts(curve), self._parts(residuals))):
            if self.images:
                for axes, values in zip(column[1:], (f, z)):
                    axes.collections[0].set(array=values, visible=True)
                continue
            top, bottom = column
            for x, y, miss, colour in zip(self._x, f, z, COLOURS):
                marker = "_" if len(x) == 1 else ""
                self._drawn += top.plot(*self._cut_at_seams(x, y), color=colour, lw=1.3, marker=marker, zorder=3)
                self._drawn += bottom.plot(x, miss, color=colour, **self._dots)
            for axes in column:
                axes.relim()  # forgets the last output; a band adds its own limits
            for edges, style in ((band, None), (doubt, HATCHED)):
                if edges is not None:
                    turns = self._turns((edges[0] + edges[1]) / 2)
                    low, high = (self._parts(edge + turns)[part] for edge in edges)
                    self._fill(top, low, high, style)

    def _turns(self, values: Array) -> Any:
        """The whole periods that bring an output that wraps next to the data."""
        if self._likelihood.period is None:
            return 0
        flat = values.ravel()
        return (self._likelihood.unwrap(flat) - flat).reshape(values.shape)

    def _cut_at_seams(self, x: Array, *curves: Array) -> Array:
        """x and the curves as rows, with a gap where an output wraps, so that no line crosses the plot."""
        jumps = np.abs(np.diff(np.mean(curves, axis=0))) > (self._likelihood.period or np.inf) / 2
        return np.insert(np.array([x, *curves], float), np.flatnonzero(jumps) + 1, np.nan, axis=1)

    def _fill(self, axes: Any, lows: Array, highs: Array, style: dict[str, Any] | None) -> None:
        for x, low, high, colour in zip(self._x, lows, highs, COLOURS):
            if len(x) == 1:
                edges = (x + np.array([-0.05, 0.05]), low.repeat(2), high.repeat(2))
            elif len(x) > MANY_POINTS:  # the envelope looks the same, and a jagged polygon is slow to fill
                starts = np.linspace(0, len(x) - 1, MANY_POINTS // 2).astype(int)
                edges = (x[starts], np.fmin.reduceat(low, starts), np.fmax.reduceat(high, starts))
            else:
                edges = (x, low, high)
            look = style or {"color": colour, "alpha": 0.25, "lw": 0}
            self._drawn.append(axes.fill_between(*self._cut_at_seams(*edges), **look))


def _is_steep(dataset: Dataset) -> bool:
    if dataset.likelihood.complex or dataset.period:
        return False
    return bool(np.nanmin(dataset.data) > 0 and np.nanmax(dataset.data) > STEEP * np.nanmedian(dataset.data))


def _series(dataset: Dataset) -> tuple[Array, Array, list[str]]:
    """The channels as (parts, series, points) in the order of x; each series' x; and its name."""
    lines = dataset.likelihood.lines
    lines = lines.reshape(2 if dataset.likelihood.complex else 1, -1, lines.shape[1])
    x = np.arange(lines.shape[2]) if dataset.x is None else dataset.x
    if x.ndim != 1:  # each series has its own
        x = x.ravel()[lines[0]]
        lines = np.take_along_axis(lines, x.argsort()[None], axis=2)
    names = [f"series {i}" for i in range(lines.shape[1])]
    if isinstance(data := dataset.arguments["data"], DataFrame):
        by_rows = np.ptp(lines[0, 0]) < data.shape[1]
        labels = data.index if by_rows else data.columns
        if not isinstance(labels, RangeIndex):
            names = [literal(label) for label in labels]
    return lines, np.broadcast_to(np.sort(x), lines.shape[1:]), names
