"""Text and HTML from the same fields. Everything that a user wrote is escaped here."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from .problem import Problem

Table = Sequence[Sequence[str]]  # the first row is the header


def rounded(value: float, uncertainty: float) -> str:
    """`value` with the digits that two significant figures of `uncertainty` justify."""
    if not (math.isfinite(value) and math.isfinite(uncertainty) and uncertainty > 0):
        return f"{value:.6g}"
    last = math.floor(math.log10(float(f"{uncertainty:.1e}"))) - 1
    value = round(float(value), -last) + 0.0
    first = math.floor(math.log10(max(abs(value), uncertainty)))
    if first >= -4 and last <= 3:
        return f"{value:.{max(-last, 0)}f}"
    return f"{value:.{max(math.floor(math.log10(abs(value))) - last, 0)}e}" if value else "0"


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


def _literal(text: str) -> str:
    # Jupyter pairs dollar signs before MathJax looks at classes, but never across an element.
    return escape(text).replace("$", "<span>$</span>")


def _as_text(part: str | Table) -> str:
    if isinstance(part, str):
        return textwrap.fill(part, 110, subsequent_indent="  ")
    widths = [max(map(len, column)) for column in zip(*part)]
    lines = [[row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in part]
    return "\n" + "\n".join("  ".join(line) for line in lines) + "\n"


def as_html(part: str | Table) -> str:
    """A paragraph or a table, escaped."""
    if isinstance(part, str):
        return f"<p>{_literal(part)}</p>"
    cells = [[f"<{t}>{_literal(cell)}</{t}>" for cell in row] for row, t in zip(part, ["th"] + ["td"] * len(part))]
    head, *rows = (f"<tr>{''.join(row)}</tr>" for row in cells)
    return f"<table style='white-space: nowrap'><thead>{head}</thead><tbody>{''.join(rows)}</tbody></table>"


def _distribution(prior: Any) -> str:
    if not hasattr(prior, "dist"):
        return type(prior).__name__.removesuffix("_frozen") if hasattr(prior, "rvs") else str(prior)
    arguments = [f"{value:g}" for value in prior.args] + [f"{k}={v:g}" for k, v in prior.kwds.items()]
    return f"{prior.dist.name}({', '.join(arguments)})"


def describe(problem: "Problem") -> Card:
    """The data, the error model, and each parameter's bounds and prior."""
    joint = problem.arguments["joint_priors"]
    priors = {name: f"{_distribution(prior)} of {', '.join(names)}" for names, prior in joint.items() for name in names}
    rows = [["parameter", "low", "high", "unit", "prior"]]
    for name, p in problem.parameters.items():
        digits = 5 + int(np.log10(max(abs(p.high) / (p.high - p.low), 1)))
        own = ("flat in log" if p.log else "flat") if p.prior is None else _distribution(p.prior)
        rows.append([name, *(f"{v:.{digits}g}" for v in (p.low, p.high)), p.unit, priors.get(name, own)])
    rows += [[name, f"{value:.10g}", f"{value:.10g}", "", "fixed"] for name, value in problem.fixed.items()]
    notes = [
        f"Joint prior of {', '.join(names)}: mean {prior.mean.tolist()}, covariance {prior.cov.tolist()}."
        for names, prior in joint.items()
        if isinstance(getattr(prior, "cov", None), np.ndarray)
    ]
    if count := len(problem.prior.constraints):
        notes.append(f"Constraints: {count}.")
    missing = int(np.isnan(problem.data).sum())
    data = f"{problem.data.size - missing} data" + f" ({missing} missing)" * bool(missing)
    return Card(f"Problem: {len(problem.names)} model parameters, {data}, errors {problem.noise}", [rows, *notes])
