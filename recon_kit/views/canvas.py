"""Figures that need no pyplot, and what all plots share: colours, literal labels and a check of arguments."""

import threading
from collections.abc import Sequence
from io import BytesIO
from typing import Any

from matplotlib import figure
from matplotlib.artist import Artist
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from ..driver.study import Study
from ..problem import Problem
from ..samplers.posterior import Posterior

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9")
BLUE, VERMILION, GREEN, ORANGE = COLOURS[:4]
DRAWING = threading.RLock()  # matplotlib's font and formula caches are shared by all threads


class Figure(figure.Figure):
    """A figure that pyplot does not track, so it is freed like any value and a notebook shows it once."""

    def png(self) -> bytes:
        """The picture with a palette of 256 colours, which takes a third of the bytes."""
        with DRAWING:
            canvas = self.canvas if isinstance(self.canvas, FigureCanvasAgg) else FigureCanvasAgg(self)
            pixels, size = canvas.print_to_buffer()
        picture = Image.frombytes("RGBA", size, pixels).convert("RGB")
        picture.quantize(method=Image.Quantize.FASTOCTREE).save(file := BytesIO(), "png")
        return file.getvalue()

    def _repr_png_(self) -> bytes:
        return self.png()

    def warn(self, text: str) -> None:
        """Put a warning above the plot."""
        self.suptitle(literal(text), color=VERMILION, fontweight="bold", fontsize=10, wrap=True)


def require(value: object, kind: type, user: str) -> None:
    """Refuse an argument of the wrong kind."""
    if not isinstance(value, kind):
        hint = ": pass study.posterior()" if isinstance(value, Study) and kind is Posterior else ""
        raise TypeError(f"{user} needs a {kind.__name__}, not {type(value).__name__}{hint}")


def legend(figure: figure.FigureBase, keys: Sequence[tuple[Artist, str]], **place: Any) -> None:
    """Handles with their literal labels, below the plot unless `place` says otherwise."""
    place = place or {"loc": "outside lower center", "ncols": 4, "fontsize": 9}
    figure.legend([handle for handle, _ in keys], [literal(label) for _, label in keys], frameon=False, **place)


def literal(text: object) -> str:
    """Keep matplotlib from reading a user's dollar signs as a formula."""
    return str(text).replace("$", r"\$")


def caption(problem: Problem, name: str, unit: bool = True) -> str:
    """A parameter's label and unit. A derived quantity has only its name."""
    if (parameter := problem.parameters.get(name)) is None:
        return name
    return (parameter.label or name) + f" ({parameter.unit})" * bool(unit and parameter.unit)
