"""Axes, histograms and contours of samples: what the corner plot, the chains and `what_if` share."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator
from scipy import ndimage

from ..problem import Array
from ..problem.display import rounded
from .canvas import COLOURS, Posteriors, caption, literal

MASSES = np.array([0.95, 0.68])
TRUTH: dict[str, Any] = {"color": "black", "lw": 0.8, "ls": "--", "label": "truth"}


class Marginal:
    """One quantity in one or more posteriors, on an axis that is wide enough for them all and for the truth.

    The axis is logarithmic if the parameter is so declared and spans over a decade.
    """

    def __init__(self, name: str, posts: Posteriors, truth: float = np.nan) -> None:
        holders = {i: post for i, post in enumerate(posts.values()) if name in post.chains}
        self.name, self.truth, self.problem = name, truth, holders[min(holders)].problem
        self.samples = {i: post[name] for i, post in holders.items()}  # by the posterior's place
        ends = np.append([np.quantile(values, [0.001, 0.999]) for values in self.samples.values()], truth)
        low, high, declared = np.nanmin(ends), np.nanmax(ends), self.problem.parameters.get(name)
        self.log = bool(declared and declared.log and high > 10 * low > 0)
        if self.log:
            self.low, self.high = low / (high / low) ** 0.06, high * (high / low) ** 0.06
        else:
            margin = 0.06 * (high - low) if varies([low, high]) else 0.1 * abs(high) or 1.0
            self.low, self.high = low - margin, high + margin

    def _ticks(self) -> tuple[list[float], list[str]]:
        """Their places and texts: in full, since a shared offset or power of ten gets lost between small axes."""
        low, high, width = self.low, self.high, self.high - self.low
        locator = LogLocator(subs=(1, 3) if high < 300 * low else (1,), numticks=5) if self.log else MaxNLocator(4)
        ticks = [tick for tick in locator.tick_values(low, high) if low <= tick <= high]
        digits = 4 + int(np.log10(max(abs(low), abs(high), width) / width))
        values = [tick if self.log or abs(tick) > 1e-9 * width else 0 for tick in ticks]  # not 1e-17
        return ticks, [f"{value:.{digits}g}".replace("-", "−") for value in values]

    def put_on(self, axis: Any, labelled: bool = True) -> None:
        """Give an x or y axis its limits and the truth. Ticks are slow to make, so only a labelled one has them."""
        axes, letter = axis.axes, axis.axis_name
        axes.set(**{f"{letter}scale": "log" if self.log else "linear", f"{letter}lim": (self.low, self.high)})
        axis.set_visible(labelled)
        if labelled:
            axis.minorticks_off()
            axis.set_ticks(*self._ticks(), fontsize=8)
            label = textwrap.fill(caption(self.problem, self.name), 14, break_long_words=False)
            axis.set_label_text(literal(label), fontsize=9)
        if np.isfinite(self.truth):
            (axes.axvline if letter == "x" else axes.axhline)(self.truth, **TRUTH)

    def draw(self, axes: Any) -> None:
        """Histograms of equal area, whatever each posterior's number of samples. The first is filled."""
        edges = (np.geomspace if self.log else np.linspace)(self.low, self.high, 37)
        for place, values in self.samples.items():
            heights = np.histogram(values, edges)[0] / len(values)
            fill = (colour(place), 0.18) if place == 0 else "none"
            axes.stairs(heights, edges, fill=True, facecolor=fill, edgecolor=colour(place), lw=1.3)
        axes.set_yticks([])

    def draw_against(self, axes: Any, other: "Marginal") -> None:
        """Contours, with `other` upwards, for each posterior in which both vary."""
        for place in sorted(self.samples.keys() & other.samples.keys()):
            pair = np.array([self.samples[place], other.samples[place]])
            if all(map(varies, pair)):
                contours(axes, pair, [self.log, other.log], colour(place), filled=place == 0)


def colour(place: int) -> str:
    """Of the first, second or later posterior in a plot."""
    return COLOURS[place % len(COLOURS)]


def keys(posts: Posteriors) -> list[Line2D]:
    """A legend's entry for each posterior."""
    labels = [label if post.converged else f"{label} (not converged)" for label, post in posts.items()]
    return [Line2D([], [], color=colour(place), label=literal(label)) for place, label in enumerate(labels)]


def names_in(posts: Posteriors) -> list[str]:
    """Every quantity that one of the posteriors has."""
    return list(dict.fromkeys(name for post in posts.values() for name in post))


def varies(values: Any) -> bool:
    """Whether the values differ by more than rounding."""
    return bool(np.ptp(values) > 1e-14 * np.abs(values).max())


def estimate(low: float, median: float, high: float) -> tuple[str, str]:
    """The median and its distances to the ends of an interval, with the digits that they justify."""
    if not varies([low, high]):
        return f"{median:.10g}", ""
    step = min(high - median, median - low) or high - low
    return rounded(median, step), f"+{rounded(high - median, step)} / −{rounded(median - low, step)}"


def contours(axes: Any, samples: Array, logs: Sequence[bool], colour: str, filled: bool) -> None:
    """Outline the densest 68 and 95 % of two rows of samples.

    The density is smoothed along the principal axes, so a thin ridge stays thin, and its levels are set by
    counting samples, so the smoothing does not change what they hold. `corner.hist2d` does neither: its
    smoothed 68 % contour holds 85 % of a thin ridge.
    """
    points = np.array([np.log(row) if log else row for row, log in zip(samples, logs)])
    centre, spread = points.mean(axis=1, keepdims=True), points.std(axis=1, keepdims=True)
    points = (points - centre) / spread
    diagonals = np.array([[-1, 1], [1, 1]]) / np.sqrt(2)  # the principal axes of any standardised pair
    points = diagonals @ points
    low, high = np.quantile(points, [0.002, 0.998], axis=1, keepdims=True)
    bins, border = 48, 6
    step = np.maximum(high - low, 1e-3) / bins
    cells, size = (points - low) / step + border, bins + 2 * border
    density = ndimage.gaussian_filter(np.histogramdd(cells.T, size, [(-0.5, size - 0.5)] * 2)[0], 1.4)
    outer, inner = np.quantile(ndimage.map_coordinates(density, cells, order=1), 1 - MASSES)
    levels = [outer, max(inner, 1.000001 * outer), 2 * density.max()]
    grid = diagonals @ ((np.indices((size, size)).reshape(2, -1) - border) * step + low) * spread + centre
    x, y = ((np.exp(row) if log else row).reshape(size, size) for row, log in zip(grid, logs))
    if filled:
        axes.contourf(x, y, density, levels, colors=[(colour, 0.18), (colour, 0.45)])
    axes.contour(x, y, density, levels[:2], colors=colour, linewidths=[0.7, 1.2])
