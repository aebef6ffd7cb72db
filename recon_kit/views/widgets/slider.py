"""A slider whose value is exact."""

from typing import Any

import ipywidgets as w
import numpy as np
import traitlets

from ...problem import Parameter
from ..marginals import turns
from .panel import label

STEPS = 1000  # a few for each pixel of the track
DIGITS = 10  # the box shows at least so many, where the value has them


class Slider(w.VBox):
    """`value` is set by dragging the `track`, by typing in the `box`, or from code.

    A browser rounds a float slider's value to its step, and sends that back. So the value stays in the kernel,
    and the track knows only a whole-numbered position within the `span`, which by default is the bounds.
    """

    value = traitlets.CFloat()

    def __init__(self, text: str, parameter: Parameter, value: float) -> None:
        self._parameter = parameter
        self._showing = False
        self.track = w.IntSlider(
            max=STEPS, readout=False, layout={"width": "auto", "height": "14px", "margin": "0 0 9px"}
        )
        self.box = w.Text(continuous_update=False, layout={"width": "135px", "margin": "0 4px"})
        super().__init__([w.HBox([label(text), self.box]), self.track])
        self.cover(parameter.low, parameter.high, parameter.log)
        self.value = value
        self._show()
        self.observe(self._show, "value")
        self.track.observe(self._dragged, "value")
        self.box.observe(self._typed, "value")

    def cover(self, low: float, high: float, log: bool) -> None:
        """Spread the track over another span. The value stays, even outside it."""
        if not self._parameter.periodic:
            low, high = np.clip([low, high], self._parameter.low, self._parameter.high)
        self.span = Parameter(low, high, log=log)
        self._show()

    def enable(self, enabled: bool) -> None:
        """Let the user change the value, or not."""
        self.track.disabled = not enabled
        self.box.disabled = not enabled

    @traitlets.validate("value")
    def _within_bounds(self, proposal: Any) -> float:
        value = proposal.value
        parameter = self._parameter
        if not np.isfinite(value):
            raise ValueError(f"a parameter's value must be a finite number, not {value}")
        if parameter.periodic and not parameter.low <= value <= parameter.high:
            return value + turns(parameter, value, (parameter.low + parameter.high) / 2)
        return min(max(value, parameter.low), parameter.high)

    def _digits(self, value: float) -> int:
        """The significant digits of `value` that tell one position of the track from the next."""
        step = self.span.slope(self._position(value)) / STEPS
        return 2 + int(np.log10(max(abs(value) / step, 1)))

    def _position(self, value: float) -> float:
        """From 0 to 1."""
        value += turns(self._parameter, value, (self.span.low + self.span.high) / 2)
        return float(self.span.to_unit(np.clip(value, self.span.low, self.span.high)))

    def _show(self, _: Any = None) -> None:
        self._showing = True
        try:
            self.track.value = round(STEPS * self._position(self.value))
            if _number(self.box.value) != self.value:  # what was typed stays as typed
                self.box.value = f"{self.value:.{max(DIGITS, self._digits(self.value))}g}"
        finally:
            self._showing = False

    def _dragged(self, change: Any) -> None:
        if not self._showing:
            value = float(self.span.from_unit(change.new / STEPS))
            self.value = f"{value:.{self._digits(value)}g}"  # short enough to read in full

    def _typed(self, change: Any) -> None:
        if not self._showing:
            if np.isfinite(value := _number(change.new)):
                self.value = value
            self._show()  # the value in force, if the text was no number or out of bounds


def _number(text: str) -> float:
    try:
        return float(text.replace("−", "-"))
    except ValueError:
        return np.nan
