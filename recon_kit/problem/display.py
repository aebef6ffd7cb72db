"""Text and HTML from the same fields. Everything that a user wrote is escaped here."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

type Table = Sequence[Sequence[str]]  # the first row is the header
TEXT_WIDTH = 110  # fits a notebook's output cell
NARROW = 0.2  # of an sd: a wider gap is at least two units of that sd's last digit


def rounded(value: float, uncertainty: float) -> str:
    """`value` with the digits that two significant figures of `uncertainty` justify."""
    if not (math.isfinite(value) and math.isfinite(uncertainty) and uncertainty > 0):
        return f"{value:.6g}"
    last = math.floor(math.log10(float(f"{uncertainty:.1e}"))) - 1  # the power of ten of the last digit
    value = round(float(value), -last) + 0.0  # adding 0 turns -0 into 0
    first = math.floor(math.log10(max(abs(value), uncertainty)))
    if first >= -4 and last <= 3:  # few enough zeros to count at a glance
        return f"{value:.{max(-last, 0)}f}"
    if not value:
        return "0"
    decimals = max(math.floor(math.log10(abs(value))) - last, 0)
    return f"{value:.{decimals}e}"


def resolution(sd: float, gap: float) -> float:
    """The uncertainty to round a value by: the sd, unless its digits could not show the `gap` to a neighbour."""
    return gap if 0 < gap < NARROW * sd else sd


def rounded_quantiles(values: Sequence[float], sd: float) -> list[str]:
    """Quantiles with the digits of their distribution's `sd`. Those that crowd beside a long tail get more."""
    one_signed = min(values) > 0 or max(values) < 0
    neighbours = [*values, 0] if one_signed else values  # then none may print as 0
    gaps = [min((abs(value - other) for other in neighbours if other != value), default=0.0) for value in values]
    return [rounded(value, resolution(sd, gap)) for value, gap in zip(values, gaps)]


@dataclass(frozen=True)
class Card:
    """A headline, then paragraphs and tables."""

    headline: str
    parts: Sequence[str | Table] = ()
    colour: str = "#777777"

    def text(self) -> str:
        """For a terminal."""
        return "\n".join(_as_text(part) for part in [self.headline, *self.parts])

    def html(self) -> str:
        """For a notebook, where the class keeps MathJax from reading dollar signs as formulas."""
        body = "".join(map(as_html, self.parts))
        style = f"border-left: 4px solid {self.colour}; padding-left: 0.8em"
        return f'<div class="mathjax_ignore" style="{style}"><p><b>{_literal(self.headline)}</b></p>{body}</div>'


class Displayed:
    """Shows its `card` in a terminal and in a notebook."""

    def card(self) -> Card:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.card().text()

    def _repr_html_(self) -> str:
        return self.card().html()


def _literal(text: str) -> str:
    # Jupyter pairs dollar signs before MathJax looks at classes, but never across an element.
    return escape(text).replace("$", "<span>$</span>")


def _as_text(part: str | Table) -> str:
    if isinstance(part, str):
        return textwrap.fill(part, TEXT_WIDTH, subsequent_indent="  ")
    widths = [max(map(len, column)) for column in zip(*part)]
    lines = [[row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in part]
    return "\n" + "\n".join("  ".join(line) for line in lines) + "\n"


def as_html(part: str | Table) -> str:
    """A paragraph or a table, escaped."""
    if isinstance(part, str):
        return f"<p>{_literal(part)}</p>"
    head = _html_row(part[0], "th")
    body = "".join(_html_row(row, "td") for row in part[1:])
    return f"<table style='white-space: nowrap'><thead>{head}</thead><tbody>{body}</tbody></table>"


def _html_row(row: Sequence[str], tag: str) -> str:
    cells = "".join(f"<{tag}>{_literal(cell)}</{tag}>" for cell in row)
    return f"<tr>{cells}</tr>"
