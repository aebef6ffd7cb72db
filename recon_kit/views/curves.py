"""Data of any shape beside a model's output: the picture that `plot.fit` and the panels share."""

from typing import Any

import numpy as np
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from pandas import DataFrame, RangeIndex

from ..problem import Array, Problem
from .canvas import BELOW, BLUE, COLOURS, literal

RESIDUAL = "residual / σ"
HATCHED: dict[str, Any] = {"facecolor": "none", "edgecolor": "0.4", "hatch": "////", "lw": 0}


class Curves:
    """Draws the data once; `show` then draws or replaces the model's output.

    Complex data get a column for each part. Up to six series are curves, and more are images.
    """

    def __init__(self, figure: FigureBase, problem: Problem, curve: str, band: str = "", doubt: str = ""):
        self._likelihood, self._drawn = problem.likelihood, list[Any]()
        self._lines, self._x, series = _series(problem)
        self._images = len(series) > len(COLOURS) and self._x.shape[1] > 1
        data = np.where(problem.likelihood.observed[self._lines], self._parts(problem.data), np.nan)
        heights = [1, 1, 1] if self._images else [3, 1]
        self.axes: Any = figure.subplots(len(heights), len(data), sharex=True, squeeze=False, height_ratios=heights)
        parts = [", real part", ", imaginary part"] if problem.likelihood.complex else [""]
        for column, values, part in zip(self.axes.T, data, parts):
            column[-1].set_xlabel(literal(problem.x_label or ("index" if problem.x is None else "x")))
            name = literal(problem.y_label or "data") + part
            if self._images:
                self._draw_images(column, values, [name, curve, RESIDUAL], series)
            else:
                self._draw_points(column, values, name)
        if not self._images:
            figure.legend(handles=_keys(series, curve, band, doubt), **BELOW)

    def _parts(self, values: Array) -> Array:
        """Values shaped like the data, as (parts, series, points)."""
        return self._likelihood.flatten(values[None])[0, self._lines]

    def _draw_points(self, column: Any, data: Array, name: str) -> None:
        size = float(np.clip(40 / np.sqrt(data.size), 0.8, 4))
        self._dots = {"ls": "", "marker": "o", "ms": size, "mew": 0, "rasterized": data.size > 2000}
        for x, y, colour in zip(self._x, data, COLOURS if len(data) > 1 else ["black"]):
            column[0].plot(x, y, color=colour, **self._dots)
        column[0].set(ylabel=name, yscale="log" if self._likelihood.noise.log else "linear")
        column[1].set_ylabel(RESIDUAL)
        column[1].axhspan(-2, 2, color="0.92", lw=0)
        column[1].axhline(0, color="0.5", lw=0.8)

    def _draw_images(self, column: Any, data: Array, names: list[str], series: list[str]) -> None:
        x, scale = self._x[0], LogNorm() if self._likelihood.noise.log else Normalize()
        if not (self._x == x).all():  # each series has its own x
            x = np.arange(len(x))
            column[-1].set_xlabel("index, in the order of x")
        rows, every = np.arange(len(data)), 1 + len(data) // 8
        styles = [(scale, "viridis"), (scale, "viridis"), (Normalize(-4, 4), "RdBu_r")]
        for axes, name, (norm, colours) in zip(column, names, styles):
            mesh = axes.pcolormesh(x, rows, data, norm=norm, cmap=colours, rasterized=True, visible=axes is column[0])
            axes.figure.colorbar(mesh, label=name, aspect=10, extend="both")
            axes.set_yticks(rows[::every], series[::every], fontsize=8)

    def show(self, curve: Array, residuals: Array, band: Any = (), doubt: Any = ()) -> None:
        """`band` and the hatched `doubt` are pairs (low, high). All arrays are shaped like the data."""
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
                axes.relim()  # forgets the last output; a band adds its own limits
            for edges, style in ((band, {}), (doubt, HATCHED)):
                if len(edges):
                    self._fill(column[0], *(self._parts(edge)[part] for edge in edges), style=style)

    def _fill(self, axes: Any, *edges: Array, style: dict[str, Any]) -> None:
        for x, low, high, colour in zip(self._x, *edges, COLOURS):
            if len(x) == 1:
                x, low, high = x + np.array([-0.05, 0.05]), low.repeat(2), high.repeat(2)
            elif len(x) > 2000:  # the envelope looks the same, and a jagged polygon is slow to fill
                starts = np.linspace(0, len(x) - 1, 1000).astype(int)
                x, low, high = x[starts], np.fmin.reduceat(low, starts), np.fmax.reduceat(high, starts)
            self._drawn.append(axes.fill_between(x, low, high, **style or {"color": colour, "alpha": 0.25, "lw": 0}))


def _series(problem: Problem) -> tuple[Array, Array, list[str]]:
    """The channels as (parts, series, points) in the order of x; each series' x; and its name."""
    lines, data = problem.likelihood.lines, problem.arguments["data"]
    lines = lines.reshape(2 if problem.likelihood.complex else 1, -1, lines.shape[1])
    x = np.arange(lines.shape[2]) if problem.x is None else problem.x
    if x.ndim != 1:  # each series has its own
        x = x.ravel()[lines[0]]
        lines = np.take_along_axis(lines, x.argsort()[None], axis=2)
    names = [f"series {i}" for i in range(lines.shape[1])]
    if isinstance(data, DataFrame):
        labels = data.index if np.ptp(lines[0, 0]) < data.shape[1] else data.columns  # is a series a row?
        names = names if isinstance(labels, RangeIndex) else [literal(label) for label in labels]
    return lines, np.broadcast_to(np.sort(x), lines.shape[1:]), names


def _keys(series: list[str], curve: str, band: str, doubt: str) -> list[Any]:
    """The legend's entries. With several series, colours tell them apart and the other entries are grey."""
    colour = "0.3" if len(series) > 1 else BLUE
    keys = [
        Line2D([], [], color="black", ls="", marker="o", ms=4, label="data"),
        Line2D([], [], color=colour, label=curve),
        Patch(color=colour, alpha=0.25, lw=0, label=band),
        Patch(label=doubt, **HATCHED),
        *(Patch(color=own, label=name) for own, name in zip(COLOURS, series) if len(series) > 1),
    ]
    return [key for key in keys if key.get_label()]
