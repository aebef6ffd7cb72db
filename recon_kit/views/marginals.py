"""One quantity's samples on an axis: what the corner plot, the chains, the sliders and `what_if` share."""

from functools import cached_property
from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator

from ..problem import Array, Parameter
from ..problem.display import rounded
from .canvas import COLOURS, Posteriors, caption, literal, wrapped

SHOWN = (0.001, 0.999)  # the quantiles that an axis spans, so that one stray sample does not squeeze the rest
MARGIN = 0.06  # of that span, on either side
LONG_TAIL = 0.05  # of the span: with the median this close to the lower end, a linear axis shows one spike
BINS = 36
MAX_BINS = 144  # about one a pixel


class Marginal:
    """One quantity in one or more posteriors, on an axis that is wide enough for them all and for the truth.

    `samples` holds its values by each posterior's place. The axis, from `low` to `high`, is logarithmic
    if they span over a decade and either have a long tail or belong to a parameter so declared. For a
    periodic one, the truth and the other posteriors are moved to the period of the first.
    """

    def __init__(self, name: str, posts: Posteriors, truth: float = np.nan) -> None:
        holders = {place: post for place, post in enumerate(posts.values()) if name in post.chains}
        self.name = name
        self.post = holders[min(holders)]
        declared = self.post.problem.parameters.get(name)
        median = float(np.median(self.post[name]))
        self.truth = truth + turns(declared, truth, median)
        self.samples = {}
        for place, post in holders.items():
            self.samples[place] = post[name] + turns(declared, float(np.median(post[name])), median)
        ends = np.append([np.quantile(values, SHOWN) for values in self.samples.values()], self.truth)
        low = np.nanmin(ends)
        high = np.nanmax(ends)
        long_tail = median - low < LONG_TAIL * (np.quantile(self.post[name], SHOWN[1]) - low)
        self.log = bool(high > 10 * low > 0 and (long_tail or (declared and declared.log)))
        self.low, self.high = _widened(low, high, self.log)

    @cached_property
    def bins(self) -> int:
        """More than usual where separate modes are so narrow that a bin would make them look wider."""
        modes = self.post.modes
        if len(modes) == 1:
            return BINS
        scale = np.log if self.log else np.asarray
        narrowest = min(np.ptp(scale(samples[self.name].quantile([0.16, 0.84]).to_numpy())) for _, samples in modes)
        width = np.ptp(scale([self.low, self.high]))
        return int(np.clip(2 * width / max(narrowest, width / MAX_BINS), BINS, MAX_BINS))

    def _ticks(self, count: int) -> tuple[list[float], list[str]]:
        """Their places and texts: in full, since a shared offset or power of ten gets lost between small axes."""
        width = self.high - self.low
        if self.log:
            locator: Any = LogLocator(subs=(1, 3) if self.high < 300 * self.low else (1,), numticks=count + 1)
        else:
            locator = MaxNLocator(count)
        places = [place for place in locator.tick_values(self.low, self.high) if self.low <= place <= self.high]
        digits = 4 + int(np.log10(max(abs(self.low), abs(self.high), width) / width))
        values = [place if self.log or abs(place) > 1e-9 * width else 0 for place in places]  # not 1e-17
        return places, [f"{value:.{digits}g}".replace("-", "−") for value in values]

    def put_on(self, axis: Any, letters: int, room: float = np.inf) -> None:
        """Give an x or y axis its scale, limits, ticks and label.

        The label has so many `letters` a line, and the ticks' texts have `room` for so many side by side.
        """
        for count in (4, 3, 2):
            places, texts = self._ticks(count)
            if len(texts) * (max(map(len, texts), default=0) + 2) <= room:
                break
        name = axis.axis_name
        axis.axes.set(**{f"{name}scale": "log" if self.log else "linear", f"{name}lim": (self.low, self.high)})
        axis.minorticks_off()
        axis.set_ticks(places, texts, fontsize=8)
        axis.set_label_text(wrapped(caption(self.post, self.name), letters), fontsize=9)

    def draw(self, axes: Any) -> None:
        """Histograms of equal area, whatever each posterior's number of samples."""
        spaced: Any = np.geomspace if self.log else np.linspace
        edges = spaced(self.low, self.high, self.bins + 1)
        for place, values in self.samples.items():
            heights = np.histogram(values, edges)[0] / len(values)
            axes.stairs(heights, edges, **histogram_style(place))
        axes.set_yticks([])


def _widened(low: float, high: float, log: bool) -> tuple[float, float]:
    if log:
        factor = (high / low) ** MARGIN
        return low / factor, high * factor
    margin = MARGIN * (high - low) if varies([low, high]) else 0.1 * abs(high) or 1.0
    return low - margin, high + margin


def turns(parameter: Parameter | None, value: float, centre: float) -> float:
    """The whole periods that take `value` nearest to `centre`, in physical units: 0 unless it is periodic."""
    if parameter is None or not parameter.periodic:
        return 0.0
    return float(parameter.span * np.round((centre - value) / parameter.span))


def colour(place: int) -> str:
    """Of the first, second or later posterior in a plot."""
    return COLOURS[place % len(COLOURS)]


def histogram_style(place: int) -> dict[str, Any]:
    """The first posterior's is filled, and the others are outlines."""
    fill = (colour(place), 0.18) if place == 0 else "none"
    return {"fill": True, "facecolor": fill, "edgecolor": colour(place), "lw": 1.3}


def keys(posts: Posteriors) -> list[Line2D]:
    """A legend's entry for each posterior."""
    labels = [label if post.converged else f"{label} (not converged)" for label, post in posts.items()]
    return [Line2D([], [], color=colour(place), label=literal(label)) for place, label in enumerate(labels)]


def names_in(posts: Posteriors) -> list[str]:
    """Every quantity that one of the posteriors has."""
    return list(dict.fromkeys(name for post in posts.values() for name in post))


def varies(values: Array | list[float]) -> bool:
    """Whether the values differ by more than rounding."""
    return bool(np.ptp(values) > 1e-14 * np.abs(values).max())


def estimate(low: float, median: float, high: float) -> tuple[str, str]:
    """The median and its distances to the ends of an interval, with the digits that they justify."""
    if not varies([low, high]):
        return f"{median:.10g}", ""
    above = high - median
    below = median - low
    step = min(above, below) or high - low
    # A long tail keeps three digits, not all those of the short side.
    return rounded(median, step), f"+{rounded(above, max(step, above / 10))} / −{rounded(below, max(step, below / 10))}"
