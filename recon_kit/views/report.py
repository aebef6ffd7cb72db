"""A posterior as one HTML file that needs nothing else, and prints whole on A4."""

import ast
import inspect
import platform
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator
from html import escape
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import style

from .. import __version__
from ..inference.posterior import Posterior
from ..problem import Problem
from ..problem.display import Table, resolution, rounded, rounded_quantiles
from . import plot
from .canvas import DRAWING, Figure, label_and_unit, require

LIBRARIES = ("numpy", "scipy", "george", "emcee", "matplotlib", "corner")
COLUMNS = 6  # of correlations that fit across a page
MAX_PAIRED = 24  # quantities in a corner plot that can still be read on a page
NUMBER = re.compile(r"[-+−(]*\d[-+\d.e%),]*")
PIECE = re.compile(r"[^_]{0,12}.", re.DOTALL)  # of a word, after which a line may break: at "_", or after 13 letters
# Nothing scrolls, as paper would cut it off.
STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 64em; margin: 2em auto; padding: 0 1em; color: #222 }
h2 { margin-top: 1.6em; border-bottom: 1px solid #ccc; break-after: avoid }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; margin: 0.6em 0 }
th, td { padding: 0.2em 0.5em; text-align: right; vertical-align: top }
th { border-bottom: 1px solid #888 }
tbody tr:nth-child(even) { background: #f4f4f4 }
tr, img, pre { break-inside: avoid }
tr > :first-child, #checks tr > :nth-child(n + 4) { text-align: left }
tr > :first-child { min-width: 8em }
.number { white-space: nowrap }
pre { white-space: pre-wrap; overflow-wrap: anywhere; background: #f4f4f4; padding: 0.5em }
img { max-width: 100%; display: block }
@page { size: A4; margin: 15mm }
@media print {
  body { font-size: 9.5pt; max-width: none; margin: 0; padding: 0 }
  table { font-size: 8pt }
  img { max-height: 240mm; object-fit: contain }
}
"""
type Parts = Iterable[str | Table]


def report(post: Posterior, path: str | PathLike, *, title: str = "Reconstruction report") -> Path:
    """Write verdict, estimates, uncertainties, checks, plots, error models, priors and versions. Returns the path."""
    require(post, Posterior, "report")
    path = Path(path)
    if path.suffix.lower() not in (".html", ".htm"):  # a slip must not overwrite the journal
        raise ValueError(f"the report's path must end in .html, unlike {path.name!r}")
    sections = {
        "Verdict": _verdict(post),
        "Estimates": _html(_estimates(post)),
        "Uncertainty budget": _html(_budget(post)),
        "Correlations": _html(_correlations(post)),
        "Checks": _html([_checks(post)]),
        **_pictures(post),
        "Data, errors and priors": _statement(post.problem),
        "Provenance": _html([_provenance(post)]),
    }
    body = [f"<h1>{escape(title)}</h1>"]
    for name, content in sections.items():
        body.append(f'<section id="{name.split()[-1].lower()}"><h2>{name}</h2>{content}</section>\n')
    head = f'<meta charset="utf-8"><title>{escape(title)}</title><style>{STYLE}</style>'
    page = f'<!DOCTYPE html>\n<html lang="en"><head>{head}</head><body>{"".join(body)}</body></html>'
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, encoding="utf-8")
    return path


def _verdict(post: Posterior) -> str:
    """The card without its tables, which the next section gives in full."""
    card = post.card()
    notes = [part for part in card.parts if isinstance(part, str) and not part.startswith("Mode ")]
    return f'<p><b style="border-bottom: 3px solid {card.colour}">{escape(card.headline)}</b></p>{_html(notes)}'


def _estimates(post: Posterior) -> Parts:
    yield (
        "The estimate is the posterior's median, here and in the plots, and the standard uncertainty (sd) is its "
        "standard deviation. The intervals have equal tails. The MAP is the best fit."
    )
    modes = post.modes
    for mode, (weight, _) in enumerate(modes):
        if len(modes) > 1:
            yield f"Mode {mode}, weight {weight:.3f}"
        rows = [["", "median", "sd", "68 % interval", "95 % interval", "MAP", "unit"]]
        for name, row in post.summary(mode if len(modes) > 1 else None).iterrows():
            quantiles = row[["2.5%", "16%", "median", "84%", "97.5%"]].tolist()
            lowest, low, median, high, highest = rounded_quantiles(quantiles, row["sd"])
            shorter_side = min(row["median"] - row["16%"], row["84%"] - row["median"])
            best = rounded(row["map"], resolution(row["sd"], shorter_side))
            label, unit = label_and_unit(post, name)
            title = name if label == name else f"{name}: {label}"
            sd = rounded(row["sd"], row["sd"])
            rows.append([title, median, sd, f"{low} to {high}", f"{lowest} to {highest}", best, unit])
        yield rows


def _budget(post: Posterior) -> Parts:
    yield (
        "The posterior sd comes from the data's errors and the priors. The next two columns say how far the "
        "surrogate's error and the finite number of samples may have moved an estimate, also as a share of "
        "that sd. The three are combined in quadrature. An error of the model itself is in none of them."
    )
    if len(post.modes) > 1:
        yield "These figures and the correlations pool all modes."
    rows = [["", "posterior sd", "surrogate", "sampler", "combined", "unit"]]
    for name, row in post.summary().iterrows():
        sd = row["sd"]
        shares = (row["surrogate_share"], row["sampler_share"])
        parts = [f"{rounded(share * sd, share * sd)} ({share:.1%})" for share in shares]
        combined = rounded(sd * np.linalg.norm([1, *shares]), sd)
        rows.append([name, rounded(sd, sd), *parts, combined, label_and_unit(post, name)[1]])
    yield rows
    if post.simulator_noise is None:
        yield "Simulator noise: not estimated, as the model was sampled directly."
    elif post.simulator_noise:
        yield f"Simulator noise: about {post.simulator_noise:.2g} sigma, counted in the surrogate's share."
    else:
        yield "Simulator noise: none was detected."


def _correlations(post: Posterior) -> Parts:
    """The matrix in strips that fit a page, each from the diagonal down."""
    matrix = post.correlations()
    for first in range(0, len(matrix), COLUMNS):
        yield _cells(matrix.iloc[first:, first : first + COLUMNS], "z.3f")


def _checks(post: Posterior) -> Table:
    checks = post.checks
    return _cells(checks.assign(remedy=checks.remedy.mask(checks.verdict == "pass", "")), ".4g")


def _cells(frame: Any, digits: str) -> Table:
    def cell(value: Any) -> str:
        if isinstance(value, str):
            return value
        return f"{value:{digits}}" if np.isfinite(value) else "–"

    return [[frame.index.name or "", *frame], *frame.map(cell).itertuples(name=None)]


def _pictures(post: Posterior) -> dict[str, str]:
    names = list(post)
    note = []
    if len(names) > MAX_PAIRED:
        note.append(f"The first {MAX_PAIRED} of {len(names)} quantities.")
    with DRAWING, style.context("default"):  # for paper, whatever the notebook's style
        fits = [plot.fit(post, dataset=name) for name in post.problem.datasets]
        corner = plot.corner(post, names=names[:MAX_PAIRED])
        return {
            "Fit": "".join(_image(fit, "The data, the best fit and the residuals") for fit in fits),
            "Posterior": _html(note) + _image(corner, "Marginal and pairwise distributions"),
            "Chains": _image(plot.chains(post), "The walkers' paths"),
        }


def _image(figure: Figure, description: str) -> str:
    return f'<img alt="{description}" src="data:image/png;base64,{b64encode(figure.png()).decode()}">'


def _statement(problem: Problem) -> str:
    """The problem's card, with the code of the user's functions that it names."""
    card = problem.card()
    listings = [
        f"<p>{escape(role)}:</p><pre>{escape(code)}</pre>"
        for role, function in _functions(problem)
        if (code := _source(function))
    ]
    return _html([card.headline, *card.parts]) + "".join(listings)


def _functions(problem: Problem) -> Iterator[tuple[str, Any]]:
    for name, dataset in problem.datasets.items():
        whose = f" of {name}" if name else ""
        yield f"The step from the output to the data{whose}", dataset.observe
        yield f"The sigma{whose}", dataset.noise.sigma
        if dataset.likelihood.has_own_density:
            yield f"The log density{whose}", type(dataset.noise).log_density
    for constraint in problem.arguments["constraints"]:
        yield "A constraint", constraint


def _source(function: Any) -> str:
    """The code of a function or lambda and nothing around it, or "" if it is not to be found."""
    if not inspect.isfunction(function):
        return ""
    try:
        tree = ast.parse("".join(inspect.findsource(function)[0]))
    except OSError, SyntaxError:
        return ""
    kinds = ast.Lambda | ast.FunctionDef
    found = [
        node for node in ast.walk(tree) if isinstance(node, kinds) and node.lineno == function.__code__.co_firstlineno
    ]
    return ast.unparse(found[0]) if len(found) == 1 else ""


def _provenance(post: Posterior) -> Table:
    facts = {"seed": post.seed, "model calls": post.calls, "samples": len(post.samples)}
    if post.coarse_calls:
        facts["calls of a coarse model"] = post.coarse_calls
    versions = {"Python": platform.python_version(), "recon_kit": __version__}  # a clone need not be installed
    versions |= {name: version(name) for name in LIBRARIES}
    return [["", "value"], *([name, str(value)] for name, value in (facts | versions).items())]


def _html(parts: Parts) -> str:
    """Paragraphs and tables, escaped."""
    pieces = []
    for part in parts:
        if isinstance(part, str):
            pieces.append(f"<p>{_text(part)}</p>")
        else:
            head, *rows = part
            body = "".join(_row(row, "td") for row in rows)
            pieces.append(f"<table><thead>{_row(head, 'th')}</thead><tbody>{body}</tbody></table>")
    return "".join(pieces)


def _row(cells: Iterable[str], tag: str) -> str:
    return f"<tr>{''.join(f'<{tag}>{_text(cell)}</{tag}>' for cell in cells)}</tr>"


def _text(text: str) -> str:
    """Escaped, and such that a line may break inside a long name, but never inside a number."""
    words = []
    for word in text.split(" "):
        if NUMBER.fullmatch(word):
            words.append(f'<span class="number">{word}</span>')
        else:
            words.append("<wbr>".join(map(escape, PIECE.findall(word))))
    return " ".join(words)
