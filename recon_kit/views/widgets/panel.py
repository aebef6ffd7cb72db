"""What the panels share: a picture, a message, and errors that show."""

import traceback
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from html import escape
from typing import Any

import ipywidgets as w

from ...problem import Array, Problem
from ...problem.display import Card
from ..canvas import VERMILION, Figure

# JupyterLab's own rule for cells would wrap a number over two lines.
COMPACT = '<style>.rk-panel td + td {{ white-space: nowrap }}</style><div style="line-height: 1.3">{}</div>'


class Panel(w.VBox):
    """`figure` is the plot, `image` its widget, `card` the text and `error` the last action's exception."""

    def __init__(self, figure: Figure, actions: Mapping[str, Callable[[], Any]]) -> None:
        self.figure, self.card = figure, Card("")
        self.error: Exception | None = None
        self.image = w.Image(format="png", layout={"max_width": "100%", "align_self": "flex-start"})
        self.buttons = {text.split()[-1].lower(): w.Button(description=text) for text in actions}
        for button in self.buttons.values():
            button.on_click(lambda pressed: actions[pressed.description]())
        self._message, self._notice = w.HTML(), w.HTML()
        self._text = w.VBox([self._notice, self._message]).add_class("jp-RenderedHTMLCommon")
        super().__init__()
        self.add_class("rk-panel")

    def _say(self, card: Card) -> None:
        self.card, self._message.value = card, COMPACT.format(card.html())

    @contextmanager
    def _attempt(self, notice: str = "") -> Iterator[None]:
        """Show `notice` meanwhile. An error is raised, and also shown: Jupyter hides those of callbacks and threads."""
        self.error, self._notice.value = None, notice
        try:
            yield
        except Exception as error:
            summary = Card("".join(traceback.format_exception_only(error)), colour=VERMILION).html()
            details = f"<details><summary>Traceback</summary><pre>{escape(traceback.format_exc())}</pre></details>"
            self.error, self._notice.value = error, COMPACT.format(summary + details)
            raise
        self._notice.value = ""

    def __repr__(self) -> str:
        return self.card.text() + (f"\nError: {self.error!r}" if self.error else "")

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        """With a still picture, for readers who have no kernel."""
        still = {"text/plain": repr(self), "image/png": b64encode(self.image.value).decode()}
        return super()._repr_mimebundle_(**options) | still


def against_data(problem: Problem, values: Mapping[str, float], output: Array) -> tuple[Array, Array, Array]:
    """An output's channels (1, C) and their sigma, and its residuals, shaped like the data."""
    likelihood = problem.likelihood
    f, point = likelihood.channels(output[None]), problem.to_unit(values, list(problem.parameters))
    sigma = likelihood.sigma(f, point[:, len(problem.names) :])
    return f, sigma, likelihood.in_sigmas(f[0], sigma[0])


def row(*children: w.Widget) -> w.HBox:
    """Side by side, or below each other where the window is narrow."""
    return w.HBox(children, layout={"flex_flow": "row wrap", "align_items": "flex-start"})


def labelled(text: str, *controls: w.Widget) -> w.HBox:
    """A control's own description would typeset a user's dollar signs."""
    style = "width: 130px; overflow: hidden; text-overflow: ellipsis; white-space: nowrap; text-align: right"
    html = f'<div class="mathjax_ignore" style="{style}" title="{escape(text)}">{escape(text)}</div>'
    return w.HBox([w.HTML(html, layout={"width": "135px", "flex": "none"}), *controls], layout={"flex": "none"})
