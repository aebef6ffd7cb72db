"""Figures that need no pyplot, and what all plots share: colours, literal labels and a check of arguments."""

import re
import textwrap
import threading
from collections.abc import Mapping
from io import BytesIO
from typing import Any

from matplotlib import figure, rcParams
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from ..inference.posterior import Posterior
from ..problem import Problem
from ..study import Study

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9")
BLUE, VERMILION, GREEN, ORANGE = COLOURS[:4]
GREY = "0.5"  # shows on white and on black alike
LEGEND_BELOW: dict[str, Any] = {"loc": "outside lower center", "ncols": 4, "fontsize": 9, "frameon": False}
DRAWING = threading.RLock()  # matplotlib's font and formula caches are shared by all threads
type Posteriors = Mapping[str, Posterior]  # by their labels


class Figure(figure.Figure):
    """A figure that pyplot does not track, so it is freed like any value and a notebook shows it once."""

    def png(self) -> bytes:
        """The picture with a palette of 256 colours, which takes a third of the bytes."""
        with DRAWING:
            canvas = self.canvas if isinstance(self.canvas, FigureCanvasAgg) else FigureCanvasAgg(self)
            pixels, size = canvas.print_to_buffer()
        picture = Image.frombytes("RGBA", size, pixels).convert("RGB")
        file = BytesIO()
        picture.quantize(method=Image.Quantize.FASTOCTREE).save(file, "png")
        return file.getvalue()

    _repr_png_ = png

    def flag(self, posts: Posteriors) -> None:
        """Warn, above the plot, of the posteriors that have not converged."""
        if failed := [label for label, post in posts.items() if not post.converged]:
            which = literal(", ".join(failed)) if len(posts) > 1 else "do not quote these numbers"
            self.suptitle(f"NOT CONVERGED: {which}", color=VERMILION, fontweight="bold", fontsize=10, wrap=True)


def ink() -> Any:
    """The colour of text in the current style, which is not black on a dark one."""
    return rcParams["text.color"]


def require(value: object, kind: type, user: str) -> None:
    """Refuse an argument of the wrong kind."""
    if not isinstance(value, kind):
        hint = ": pass study.posterior()" if isinstance(value, Study) and kind is Posterior else ""
        raise TypeError(f"{user} needs a {kind.__name__}, not {type(value).__name__}{hint}")


def literal(text: object) -> str:
    """Keep matplotlib from reading a user's dollar signs as a formula."""
    return str(text).replace("$", r"\$")


def wrapped(text: str, width: int) -> str:
    """A literal label in lines of at most `width` letters, broken at spaces or underscores where it has them."""
    lines = [""]
    for word in re.split(r"(?<=[ _])(?![^(]*\))", text):  # a unit in brackets is one word
        if len((lines[-1] + word).rstrip()) <= width:
            lines[-1] += word
        else:
            lines += textwrap.wrap(word, width, drop_whitespace=False)
    return literal("\n".join(line.strip() for line in lines if line.strip()))


def label_and_unit(source: Problem | Posterior, name: str) -> tuple[str, str]:
    """Of a parameter, or of a quantity that was derived from a posterior."""
    if isinstance(source, Posterior):
        if name not in source.problem.parameters:
            return name, source.units[name]
        source = source.problem
    parameter = source.parameters[name]
    return parameter.label or name, parameter.unit


def caption(source: Problem | Posterior, name: str) -> str:
    """As "width (nm)"."""
    label, unit = label_and_unit(source, name)
    return f"{label} ({unit})" if unit else label
