"""Axes, titles and contours for samples: what the corner plot and `what_if` share."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator
from scipy import ndimage

from ..problem import Array
from ..problem.display import rounded
from ..samplers.posterior import Posterior
from .canvas import COLOURS, caption, literal

MASSES = (0.95, 0.68)


@dataclass(frozen=True)
class Scale:
    """The axis of one quantity."""

    low: float
    high: float
    log: bool
    label: str

    @classmethod
    def of(cls, name: str, posts: Sequence[Posterior], truth: float | None = None) -> "Scale":
        """Wide enough for each posterior and the truth; logarithmic if so declared and over a decade."""
        posts = [post for post in posts if name in post.chains]
        ends = [*np.ravel([np.quantile(post[name], [0.001, 0.999]) for post in posts])]
        ends += [truth] * (truth is not None)
        low, high, declared = min(ends), max(ends), posts[0].problem.parameters.get(name)
        label = literal(textwrap.fill(caption(posts[0].problem, name), 14, break_long_words=False))
        if declared and declared.log and high > 10 * low > 0:
            return cls(low / (high / low) ** 0.06, high * (high / low) ** 0.06, True, label)
        margin = 0.06 * (high - low) if varies(np.array(ends)) else 0.1 * abs(high) or 1.0
        return cls(low - margin, high + margin, False, label)

    def text(self, value: float, position: Any = None) -> str:
        """A tick in full, since a shared offset or power of ten gets lost between small axes."""
        width = self.high - self.low
        digits = 4 + int(np.log10(max(abs(self.low), abs(self.high), width) / width))
        return f"{value if self.log or abs(value) > 1e-9 * width else 0:.{digits}g}".replace("-", "−")

    def apply(self, axis: Any, labelled: bool = True) -> None:
        """Set the limits, ticks and label of an x or y axis."""
        name = axis.axis_name
        if self.log:
            axis.axes.set(**{f"{name}scale": "log"})
        axis.axes.set(**{f"{name}lim": (self.low, self.high), f"{name}label": self.label * labelled})
        steps = (1, 3) if self.high < 300 * self.low else (1,)
        axis.set_major_locator(LogLocator(subs=steps, numticks=5) if self.log else MaxNLocator(4))
        axis.set_minor_locator(NullLocator())
        axis.set_major_formatter(FuncFormatter(self.text))
        axis.label.set_fontsize(9)
        axis.set_tick_params(labelsize=8, label1On=labelled)


def names_in(posts: Sequence[Posterior]) -> list[str]:
    """Every quantity that one of the posteriors has."""
    return list(dict.fromkeys(name for post in posts for name in post))


def varies(values: Array) -> bool:
    """Whether the values differ by more than rounding."""
    return bool(np.ptp(values) > 1e-14 * np.abs(values).max())


def estimate(low: float, median: float, high: float) -> tuple[str, str]:
    """The median and its distances to the ends of an interval, with the digits that they justify."""
    if not varies(np.array([low, high])):
        return f"{median:.10g}", ""
    step = min(high - median, median - low) or high - low
    return rounded(median, step), f"+{rounded(high - median, step)} / −{rounded(median - low, step)}"


def draw_marginals(axes: Any, name: str, posts: Sequence[Posterior], scale: Scale) -> None:
    """Histograms of equal area, whatever each posterior's number of samples."""
    edges = (np.geomspace if scale.log else np.linspace)(scale.low, scale.high, 37)
    for post, colour in zip(posts, cycle(COLOURS)):
        if name in post.chains:
            heights = np.histogram(post[name], edges)[0] / len(post[name])
            axes.stairs(heights, edges, color=colour, lw=1.3)
            if post is posts[0]:
                axes.stairs(heights, edges, color=colour, alpha=0.18, fill=True)
    axes.set_yticks([])


def contours(axes: Any, samples: Array, logs: Sequence[bool], colour: str, filled: bool) -> None:
    """Outline the densest 68 and 95 % of two rows of samples.

    The density is smoothed along the principal axes, so a thin ridge stays thin, and its levels are set by
    counting samples, so the smoothing does not change what they hold. `corner.hist2d` does neither: its
    smoothed 68 % contour holds 85 % of a thin ridge.
    """
    points = np.array([np.log(row) if log else row for row, log in zip(samples, logs)])
    centre, spread = points.mean(axis=1, keepdims=True), points.std(axis=1, keepdims=True)
    points = (points - centre) / spread
    directions = np.linalg.eigh(np.cov(points))[1]
    points = directions.T @ points
    low, high = np.quantile(points, [0.002, 0.998], axis=1, keepdims=True)
    bins, border = 48, 6
    step = np.maximum(high - low, 1e-3) / bins
    cells, size = (points - low) / step + border, bins + 2 * border
    density = ndimage.gaussian_filter(np.histogramdd(cells.T, size, [(-0.5, size - 0.5)] * 2)[0], 1.4)
    levels = np.quantile(ndimage.map_coordinates(density, cells, order=1), 1 - np.array(MASSES))
    levels = np.array([levels[0], max(levels[1], 1.000001 * levels[0]), 2 * density.max()])
    grid = directions @ ((np.indices((size, size)).reshape(2, -1) - border) * step + low) * spread + centre
    x, y = ((np.exp(row) if log else row).reshape(size, size) for row, log in zip(grid, logs))
    if filled:
        axes.contourf(x, y, density, levels, colors=[(colour, 0.18), (colour, 0.45)])
    axes.contour(x, y, density, levels[:2], colors=colour, linewidths=[0.7, 1.2])
