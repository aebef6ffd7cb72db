"""Data of any shape beside a model's output: the picture that `plot.fit` and the panels share."""

from typing import Any

import numpy as np
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from pandas import DataFrame, RangeIndex

from ..problem import Array, Problem
from .canvas import BLUE, COLOURS, legend, literal

Band = tuple[Array, Array]
RESIDUAL = "residual / σ"


class Curves:
    """Draws the data once; `show` then draws or replaces the model's output.

    Complex data get a column for each part. Up to six series are curves, and more are images.
    """

    def __init__(self, figure: FigureBase, problem: Problem, curve: str, band: str = "", doubt: str = ""):
        self.problem, shape, x = problem, problem.data.shape or (1,), problem.x
        along = [i for i, size in enumerate(shape) if x is not None and x.shape == (size,)]
        self._shape, self._axis = shape, max(reversed(along or range(len(shape))), key=shape.__getitem__)
        x = np.arange(shape[self._axis]) if x is None else x
        x = np.broadcast_to(x, (problem.data.size // len(x), len(x))) if x.ndim == 1 else self._rows(x)
        self._series = _series_names(problem.arguments["data"], self._axis, len(x))
        self._images = len(x) > len(COLOURS) and x.shape[1] > 1
        self._order = np.argsort(x, axis=1, kind="stable")
        self._x = np.take_along_axis(x, self._order, axis=1)
        self._drawn: list[Any] = []
        missing = np.nan * (1 + 1j) if np.iscomplexobj(problem.data) else np.nan
        self._data = self._parts(np.where(np.isnan(problem.data), missing, problem.data))
        heights = [1, 1, 1] if self._images else [3, 1]
        self.axes: Any = figure.subplots(
            len(heights), len(self._data), sharex=True, squeeze=False, height_ratios=heights
        )
        name = literal(problem.y_label or "data")
        names = [f"{name}, real part", f"{name}, imaginary part"] if len(self._data) == 2 else [name]
        for column, data, name in zip(self.axes.T, self._data, names):
            column[-1].set_xlabel(literal(problem.x_label or ("index" if problem.x is None else "x")))
            if self._images:
                self._draw_images(figure, column, data, [name, curve, RESIDUAL])
            else:
                self._draw_points(column, data, name)
        if not self._images:
            self._add_legend(figure, curve, band, doubt)

    def _rows(self, values: Array) -> Array:
        return np.moveaxis(values.reshape(self._shape), self._axis, -1).reshape(-1, self._shape[self._axis])

    def _parts(self, values: Array) -> Array:
        """(parts, series, points), in the order of x."""
        rows = np.take_along_axis(self._rows(np.asarray(values)), self._order, axis=1)
        return np.array([rows.real, rows.imag] if np.iscomplexobj(self.problem.data) else [rows])

    def _draw_points(self, column: Any, data: Array, name: str) -> None:
        size = float(np.clip(40 / np.sqrt(data.size), 0.8, 4))
        self._dots = {"ls": "", "marker": "o", "ms": size, "mew": 0, "rasterized": data.size > 2000}
        for x, y, colour in zip(self._x, data, COLOURS if len(data) > 1 else ["black"]):
            column[0].plot(x, y, color=colour, **self._dots)
        column[0].set(ylabel=name, yscale="log" if self.problem.noise.log else "linear")
        column[1].set_ylabel(RESIDUAL)
        column[1].axhspan(-2, 2, color="0.92", lw=0)
        column[1].axhline(0, color="0.5", lw=0.8)

    def _draw_images(self, figure: FigureBase, column: Any, data: Array, names: list[str]) -> None:
        x, scale = self._x[0], LogNorm() if self.problem.noise.log else Normalize()
        if not (self._x == x).all():  # each series has its own x
            x = np.arange(len(x))
            column[-1].set_xlabel("index, in the order of x")
        rows = range(0, len(data), 1 + len(data) // 8)
        styles = [(scale, "viridis"), (scale, "viridis"), (Normalize(-4, 4), "RdBu_r")]
        for axes, name, (norm, colours) in zip(column, names, styles):
            mesh = axes.pcolormesh(x, np.arange(len(data)), data, norm=norm, cmap=colours, rasterized=True)
            figure.colorbar(mesh, ax=axes, label=name, aspect=10, extend="both")
            axes.set_yticks(rows, [literal(self._series[row]) for row in rows], fontsize=8)
            mesh.set_visible(axes is column[0])

    def _add_legend(self, figure: FigureBase, curve: str, band: str, doubt: str) -> None:
        several = len(self._series) > 1
        colour = "0.3" if several else BLUE
        keys = [
            (Line2D([], [], color="black", ls="", marker="o", ms=4), "data"),
            (Line2D([], [], color=colour), curve),
            (Patch(color=colour, alpha=0.25, lw=0), band),
            (Patch(fill=False, edgecolor="0.4", hatch="////", lw=0), doubt),
        ]
        if several:
            keys += [(Patch(color=colour), name) for colour, name in zip(COLOURS, self._series)]
        legend(figure, [(handle, label) for handle, label in keys if label])

    def show(self, curve: Array, residuals: Array, band: Band | None = None, doubt: Band | None = None) -> None:
        """All arrays are shaped like the data. `doubt` is a second, hatched band."""
        while self._drawn:
            self._drawn.pop().remove()
        for part, (column, f, z) in enumerate(zip(self.axes.T, self._parts(curve), self._parts(residuals))):
            if self._images:
                for axes, values in zip(column[1:], (f, z)):
                    axes.collections[0].set(array=values, visible=True)
                continue
            for x, y, miss, colour in zip(self._x, f, z, COLOURS):
                self._drawn += column[0].plot(x, y, color=colour, lw=1.3, marker="_" * (len(x) == 1), zorder=3)
                self._drawn += column[1].plot(x, miss, color=colour, **self._dots)
            for axes in column:
                axes.relim()
            for edges, hatched in ((band, False), (doubt, True)):
                if edges is not None:
                    self._fill(column[0], self._parts(edges[0])[part], self._parts(edges[1])[part], hatched)
            for axes in column:
                axes.autoscale_view()

    def _fill(self, axes: Any, lows: Array, highs: Array, hatched: bool) -> None:
        for x, low, high, colour in zip(self._x, lows, highs, COLOURS):
            if len(x) == 1:
                x, low, high = x + np.array([-0.05, 0.05]), low.repeat(2), high.repeat(2)
            elif len(x) > 2000:  # the envelope looks the same, and a jagged polygon is slow to fill
                starts = np.linspace(0, len(x) - 1, 1000).astype(int)
                x, low, high = x[starts], np.fmin.reduceat(low, starts), np.fmax.reduceat(high, starts)
            solid = {"color": colour, "alpha": 0.25}
            style = {"facecolor": "none", "edgecolor": "0.4", "hatch": "////"} if hatched else solid
            self._drawn.append(axes.fill_between(x, low, high, lw=0, **style))


def _series_names(data: Any, axis: int, count: int) -> list[str]:
    """A DataFrame's own labels, where it has some, for the series that run along `axis`."""
    if isinstance(data, DataFrame) and not isinstance(labels := data.axes[1 - axis], RangeIndex):
        return [str(label) for label in labels]
    return [f"series {i}" for i in range(count)]
