"""What the panels share: a picture, a message, errors that show, and a still copy for the saved notebook."""

import threading
import traceback
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from html import escape
from typing import Any

import ipywidgets as w
from IPython.display import DisplayHandle, display

from ...problem.display import Card
from ..canvas import VERMILION, Figure

WIDGET = "application/vnd.jupyter.widget-view+json"
# Controls and picture together fit a notebook in a window of 1280 x 720, with the file browser open.
CONTROLS_WIDTH = 320  # pixels
PICTURE_SIZE = (5.4, 4.4)  # inches, of 100 pixels
STYLE = """<style>
.rk-panel td + td { white-space: nowrap }
.rk-panel th { overflow-wrap: normal }
.rk-panel .rk-text .widget-html-content, .rk-label { line-height: 1.25; overflow-wrap: anywhere }
.rk-panel .rk-text p { margin-bottom: 0.4em }
.rk-panel .rk-text table { margin-left: 0 }
.rk-panel .rk-text :is(td, th) { padding: 0.2em 0.6em }
.rk-panel .jupyter-widget-box { overflow-x: hidden }
</style>"""
# A saved widget is gone with its kernel, and JupyterLab then shows an error, never a fallback. So the still copy
# is an output of its own: it hides while the live panel is on the page, and otherwise hides the dead one.
STILL = """<div class="rk-still"><style>
body:has(.rk-{id}) .rk-still:has(.rk-still-{id}) {{ display: none }}
.jp-OutputArea-child:has(+ * .rk-still):not(:has(.rk-panel)) {{ display: none }}
</style><p class="rk-still-{id}"><i>A still picture of the panel. Run the cell for its controls.</i></p>
<img alt="The panel's last picture" src="data:image/png;base64,{picture}">{text}</div>"""


class Panel(w.VBox):
    """`figure` is the plot, `image` its widget, `card` the text and `error` the last action's exception."""

    def __init__(self, actions: Mapping[str, Callable[[], Any]]) -> None:
        self.figure = Figure()
        self.card = Card("")
        self.error: Exception | None = None
        self.image = w.Image(format="png", layout={"min_width": "0", "max_width": "100%", "align_self": "flex-start"})
        self.buttons = {text.split()[-1].lower(): _button(text, action) for text, action in actions.items()}
        self._notice = w.HTML().add_class("rk-text")
        self._message = w.HTML().add_class("rk-text")
        self._still: DisplayHandle | None = None
        super().__init__()
        self.add_class("rk-panel").add_class(f"rk-{self.model_id}")

    def _arrange(self, toolbar: list[w.Widget], body: w.Widget, *below: w.Widget) -> None:
        """The buttons, then any error, where it cannot be missed, then the picture and the text."""
        notice, message = (w.VBox([text]).add_class("jp-RenderedHTMLCommon") for text in (self._notice, self._message))
        bar = w.HBox([*self.buttons.values(), *toolbar], layout={"flex_flow": "row wrap"})
        self.children = [w.HTML(STYLE, layout={"display": "none"}), bar, notice, body, message, *below]

    def _beside_picture(self, *controls: w.Widget) -> w.HBox:
        """Many controls scroll on their own, so the picture stays in view."""
        layout = {"width": f"{CONTROLS_WIDTH}px", "max_height": f"{100 * PICTURE_SIZE[1]:.0f}px", "flex": "none"}
        for control in controls:
            control.layout.flex = "none"
        return w.HBox([w.VBox(controls, layout=layout), self.image])

    def _say(self, card: Card) -> None:
        self.card = card
        self._message.value = card.html()

    @contextmanager
    def _attempt(self, notice: str = "") -> Iterator[None]:
        """Show `notice` meanwhile. An error is raised, and also shown: Jupyter hides those of callbacks and threads."""
        self.error = None
        self._notice.value = notice
        try:
            yield
        except Exception as error:
            self.error = error
            raise
        finally:
            self._notice.value = _explained(self.error) if self.error else ""
            self._update_still()

    def _still_bundle(self) -> dict[str, str]:
        picture = b64encode(self.image.value).decode()
        error = _explained(self.error, details=False) if self.error else ""
        page = STILL.format(id=self.model_id, picture=picture, text=error + self.card.html())
        return {"text/plain": repr(self), "text/html": page, "image/png": picture}

    def _update_still(self) -> None:
        if self._still:
            self._still.update(self._still_bundle(), raw=True)

    def _ipython_display_(self) -> None:
        display({WIDGET: super()._repr_mimebundle_()[WIDGET], "text/plain": ""}, raw=True)
        self._still = self._still or DisplayHandle()
        self._still.display(self._still_bundle(), raw=True)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        """For front ends that take one output."""
        return super()._repr_mimebundle_(**options) | self._still_bundle()

    def __repr__(self) -> str:
        return f"{self.card.text()}\nError: {self.error!r}" if self.error else self.card.text()


class WorkingPanel(Panel):
    """A panel that calls the model in a thread, since a Stop button works only while the kernel is free."""

    def __init__(self, actions: Mapping[str, Callable[[], Any]]) -> None:
        self._idle = threading.Event()
        self._idle.set()
        super().__init__(actions)

    def stop(self) -> None:
        """Start no further call. Those under way finish, and are kept."""
        raise NotImplementedError

    def wait(self, timeout: float | None = None) -> bool:
        """Whether the work ended within `timeout` seconds. Raises its error; an interrupt stops it."""
        try:
            ended = self._idle.wait(timeout)
        except KeyboardInterrupt:
            self.stop()
            raise
        if self.error:
            raise self.error
        return ended

    def _in_background(self, work: Callable[[], None]) -> None:
        def run() -> None:
            with suppress(BaseException):  # the panel shows it, and `wait` raises it
                work()
            self._idle.set()

        self._idle.clear()
        threading.Thread(target=run, name="recon_kit panel", daemon=True).start()


def _button(text: str, action: Callable[[], Any]) -> w.Button:
    def press(_: w.Button) -> None:
        with suppress(Exception):  # the panel shows it
            action()

    button = w.Button(description=text, layout={"width": "auto", "min_width": "70px"})
    button.on_click(press)
    return button


def _explained(error: Exception, details: bool = True) -> str:
    summary = Card("".join(traceback.format_exception_only(error)), colour=VERMILION).html()
    if not details:
        return summary
    trace = escape("".join(traceback.format_exception(error)))
    return f"{summary}<details><summary>Traceback</summary><pre>{trace}</pre></details>"


def label(text: str) -> w.HTML:
    """In full, over several lines if need be. A control's own description would typeset a user's dollar signs."""
    words = escape(text).replace("_", "_<wbr>")
    html = f'<div class="mathjax_ignore rk-label">{words}</div>'
    return w.HTML(html, layout={"flex": "1", "min_width": "0", "margin": "auto 2px"})
