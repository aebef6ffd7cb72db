"""Figures that need no pyplot, and what all plots share: colours and literal labels."""

import threading
from io import BytesIO

from matplotlib import figure
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from ..problem import Problem

# Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY = COLOURS = (
    "#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9",
)  # fmt: skip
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


def literal(text: object) -> str:
    """Keep matplotlib from reading a user's dollar signs as a formula."""
    return str(text).replace("$", r"\$")


def caption(problem: Problem, name: str, unit: bool = True) -> str:
    """A parameter's label and unit. A derived quantity has only its name."""
    if (parameter := problem.parameters.get(name)) is None:
        return name
    return (parameter.label or name) + f" ({parameter.unit})" * bool(unit and parameter.unit)
