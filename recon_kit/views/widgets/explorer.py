"""Sliders for the parameters, against the data."""

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from html import escape
from typing import Any

import ipywidgets as w
import numpy as np

from ...inference.posterior import Posterior
from ...problem import Problem
from ...problem.display import Card
from ..canvas import BLUE, DRAWING, ORANGE, Figure, caption, require
from ..comparison import Comparison
from ..curves import draw_data
from ..marginals import Marginal, varies
from ..search import counted
from .panel import PICTURE_SIZE, WorkingPanel
from .picker import Picker
from .slider import Slider
from .sources import Emulated, Simulated, source_of


class Explorer(WorkingPanel):
    """A slider for each parameter, with the curves, residuals and log posterior, live.

    On a study or a surrogate it makes no simulator call. On a model it counts them, in `calls`, and the first use
    of the posterior runs a study, which Stop ends. The sliders begin at `start`; the others at the study's best
    run, or else at their priors' medians.

    From code, set `sliders[name].value` or `span.value`, and call `set`, `to_map` or `draw`. Read `values`,
    `output` and `log_posterior`, or `start` for a `Study`.
    """

    def __init__(self, problem: Problem, model_or_study: Any, *, start: Mapping[str, float] | None = None) -> None:
        require(problem, Problem, "explore")
        self.problem = problem
        self._source: Emulated | Simulated = source_of(problem, model_or_study)
        self._lock = threading.RLock()
        self._moving = False
        self._rng = np.random.default_rng(0)
        super().__init__(
            {
                "MAP": lambda: self._on_posterior(self.to_map),
                "Posterior draw": lambda: self._on_posterior(self.draw),
                "Stop": self.stop,
            }
        )
        first = self._source.first_values()
        self.sliders = {name: Slider(caption(problem, name), p, first[name]) for name, p in problem.parameters.items()}
        self._move({} if start is None else start)
        for slider in self.sliders.values():
            slider.observe(self._slid, "value")
        spans = [(f"sliders span the {span}", span) for span in ("bounds", "posterior")]
        self.span = w.Dropdown(options=spans, layout={"width": "auto"})
        self.span.observe(self._respan, "value")
        self.shown = Picker(problem, self._redraw_data)
        self._as_start = w.HTML()
        self._arrange([self.span, self.shown], self._beside_picture(*self.sliders.values()), self._as_start)
        self._enable(True)
        self._redraw_data()

    @property
    def values(self) -> dict[str, float]:
        """Where the sliders stand."""
        return {name: slider.value for name, slider in self.sliders.items()}

    @property
    def start(self) -> dict[str, float]:
        """The values that the model gets, for `Study(problem, journal, start=panel.start)`."""
        return {name: self.sliders[name].value for name in self.problem.names}

    @property
    def calls(self) -> int:
        """Of the model, by the sliders and for the posterior."""
        return self._source.calls

    @property
    def posterior(self) -> Posterior:
        """Sampled on first use, and again if the study has gained runs."""
        with self._lock, self._attempt("Finding the posterior…"):
            try:
                return self._source.posterior(self._progress)
            finally:  # the count of calls or the surrogate may have changed
                with suppress(Exception):  # that of the search is the error to show
                    self._show()

    def set(self, /, **values: float) -> None:
        """Move several sliders, and redraw once."""
        with self._lock, self._attempt():
            self._move(values)
            self._show()

    def to_map(self) -> None:
        """Move the sliders to the maximum of the posterior."""
        self.set(**self.posterior.map)

    def draw(self) -> None:
        """Move the sliders to a random sample of the posterior."""
        self.set(**self.posterior.samples.sample(random_state=self._rng).iloc[0])

    def stop(self) -> None:
        """End the search for a model's posterior after the call under way. The next use goes on from its runs."""
        if not self._idle.is_set():
            self._source.stop()

    def _move(self, values: Mapping[str, float]) -> None:
        if unknown := sorted(set(values.keys()) - set(self.sliders) - set(self.problem.fixed)):
            raise ValueError(f"{unknown} are not among the parameters {list(self.sliders)}")
        numbers = {name: float(values[name]) for name in self.sliders if name in values}
        if bad := [name for name, number in numbers.items() if not np.isfinite(number)]:
            raise ValueError(f"the values of {bad} are not finite")
        self._moving = True
        try:
            for name, number in numbers.items():
                self.sliders[name].value = number
        finally:
            self._moving = False

    def _slid(self, _: Any = None) -> None:
        # A search ends with a redraw. Waiting for it here would keep the kernel from hearing Stop.
        if self._idle.is_set():
            with self._lock, suppress(Exception):  # the panel shows it
                if not self._moving:
                    self.set()

    def _on_posterior(self, action: Callable[[], None]) -> None:
        """Do what a control asks for: in the background, if that needs calls of the model first."""
        if not self._source.needs_calls:
            action()
        elif self._idle.is_set():
            self._enable(False)
            self._in_background(lambda: self._search(action))

    def _search(self, action: Callable[[], None]) -> None:
        try:
            action()
        finally:
            self._enable(True)

    def _progress(self, text: str) -> None:
        self._notice.value = escape(f"Finding the posterior: {text}")

    def _enable(self, enabled: bool) -> None:
        for slider in self.sliders.values():
            slider.enable(enabled)
        for control in (self.buttons["map"], self.buttons["draw"], self.span, self.shown):
            control.disabled = not enabled
        self.buttons["stop"].layout.display = "none" if enabled else None

    def _respan(self, change: Any) -> None:
        if change.new == "bounds":
            for name, parameter in self.problem.parameters.items():
                self.sliders[name].cover(parameter.low, parameter.high, parameter.log)
        else:
            with suppress(Exception):  # the panel shows it
                self._on_posterior(self._span_posterior)

    def _span_posterior(self) -> None:
        try:
            post = self.posterior
        except Exception:
            self.span.value = "bounds"
            raise
        for name, slider in self.sliders.items():
            if varies(post[name]):
                marginal = Marginal(name, {"": post})
                slider.cover(marginal.low, marginal.high, marginal.log)

    def _redraw_data(self) -> None:
        with self._lock:
            with DRAWING:
                self.figure = Figure(figsize=PICTURE_SIZE, dpi=100)
                self.figure.set_layout_engine("constrained", w_pad=0.15)  # room for longer tick labels
                doubt = "surrogate, ±2 sd" if isinstance(self._source, Emulated) else ""
                self._curves = draw_data(self.figure, self.problem, self.shown.names, "model", "noise, ±2σ", doubt)
            self._slid()

    def _show(self) -> None:
        """The picture and the text for the sliders' values. Nothing of earlier values stays, even after an error."""
        problem = self.problem
        values = self.values
        self.output = None
        self.log_posterior = np.nan
        comparisons: dict[str, Comparison] = {}
        headline = "No result for these values"
        try:
            if problem.prior.allows(problem.to_unit(values, problem.space.names).clip(0, 1))[0]:
                with np.errstate(all="ignore"):
                    self.output, comparisons = self._source.evaluate(values)
                    self.log_posterior = problem.log_posterior(values, self.output)
                misfit = np.mean(np.concatenate([each.squares for each in comparisons.values()]))
                headline = f"Log posterior {self.log_posterior:.6g}; mean squared residual {misfit:.3g} σ²"
            else:
                self.log_posterior = -np.inf
                headline = "A constraint forbids these values"
        finally:
            self._say(self._describe(headline, comparisons))
            self._as_start.value = _as_code({name: float(self.sliders[name].box.value) for name in problem.names})
            self._plot(comparisons)

    def _describe(self, headline: str, comparisons: dict[str, Comparison]) -> Card:
        doubt = max((each.doubt for each in comparisons.values()), default=0)
        parts = []
        if len(comparisons) > 1:
            misfits = [f"{name} {each.squares.mean():.3g} σ²" for name, each in comparisons.items()]
            parts.append(f"By data set: {'; '.join(misfits)}.")
        if isinstance(self._source, Simulated):
            parts.append(f"This panel has made {counted(self.calls, 'call')} of the model, and saves none.")
        elif comparisons:
            parts.append(f"The surrogate is {'sure' if doubt <= 1 else 'unsure'} here: it may err by {doubt:.2g} σ.")
        if self._source.sampled is not None and not self._source.sampled.converged:
            parts.append("The posterior behind the MAP and the draws has NOT CONVERGED.")
        return Card(headline, parts, BLUE if comparisons and doubt <= 1 else ORANGE)

    def _plot(self, comparisons: dict[str, Comparison]) -> None:
        with DRAWING, np.errstate(all="ignore"):
            for name, curves in self._curves.items():
                if each := comparisons.get(name):
                    doubt = each.band(2 * each.sd) if isinstance(self._source, Emulated) else None
                    curves.show(each.curve, each.residuals, each.band(2 * each.sigma), doubt)
                else:
                    curves.clear()
            self.image.value = self.figure.png()
            self.figure.set_layout_engine("none")  # laying out costs as much as drawing


def _as_code(start: dict[str, float]) -> str:
    """One click selects it."""
    code = f'<code class="mathjax_ignore" style="user-select: all">{escape(f"start={start}")}</code>'
    return f'<div class="rk-label">To start a study here: {code}</div>'
