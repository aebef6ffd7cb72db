"""A posterior as one HTML file that needs nothing else."""

import platform
from base64 import b64encode
from html import escape
from importlib.metadata import version
from os import PathLike
from pathlib import Path

import numpy as np
from pandas import DataFrame

from ..inference.posterior import Posterior
from ..problem.display import Table, as_html, rounded
from . import plot
from .canvas import Figure, require

LIBRARIES = ("recon_kit", "numpy", "scipy", "george", "emcee", "matplotlib")
STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 64em; margin: 2em auto; padding: 0 1em; color: #222 }
h2 { margin-top: 1.6em; border-bottom: 1px solid #ccc }
section { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; margin: 0.6em 0 }
th, td { padding: 0.2em 0.6em; text-align: right; vertical-align: top; white-space: nowrap }
th { border-bottom: 1px solid #888 }
tbody tr:nth-child(even) { background: #f4f4f4 }
tr > :first-child, #checks tr > :last-child { text-align: left }
td:first-child, th, #checks td:last-child { white-space: normal }
#correlations table { font-size: 13px }
img { max-width: 100%; display: block }
"""


def report(post: Posterior, path: str | PathLike, *, title: str = "Reconstruction report") -> Path:
    """Write verdict, estimates, uncertainties, checks, plots, priors and versions. Returns the path."""
    require(post, Posterior, "report")
    if (path := Path(path)).suffix.lower() not in (".html", ".htm"):  # a slip must not overwrite the journal
        raise ValueError(f"the report's path must end in .html, unlike {path.name!r}")
    summary, checks = post.summary().to_dict("index"), post.checks
    sections = {
        "Verdict": post.card().html(),
        "Estimates": _estimates(post, summary),
        "Uncertainty budget": _budget(post, summary),
        "Correlations": _table(post.correlations(), "z.3f"),
        "Checks": _table(checks.assign(remedy=checks.remedy.mask(checks.verdict == "pass", "")), ".4g"),
        "Fit": _image(plot.fit(post), "The data, the best fit and the residuals"),
        "Posterior": _image(plot.corner(post), "Marginal and pairwise distributions"),
        "Chains": _image(plot.chains(post), "The walkers' paths"),
        "Priors": post.problem.card().html(),
        "Provenance": as_html(_provenance(post)),
    }
    body = "\n".join(
        f'<section id="{name.split()[-1].lower()}"><h2>{name}</h2>{content}</section>'
        for name, content in sections.items()
    )
    head = f'<meta charset="utf-8"><title>{escape(title)}</title><style>{STYLE}</style>'
    body = f"<h1>{escape(title)}</h1>\n{body}"
    page = f'<!DOCTYPE html>\n<html lang="en"><head>{head}</head><body>{body}</body></html>'
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, encoding="utf-8")
    return path


def _image(figure: Figure, description: str) -> str:
    return f'<img alt="{description}" src="data:image/png;base64,{b64encode(figure.png()).decode()}">'


def _estimates(post: Posterior, summary: dict) -> str:
    rows = [["", "label", "mean", "standard uncertainty", "95 % coverage interval", "MAP", "unit"]]
    for name, row in summary.items():
        mean, sd, low, high, best = (rounded(row[key], row["sd"]) for key in ("mean", "sd", "2.5%", "97.5%", "map"))
        label = getattr(post.problem.parameters.get(name), "label", "")
        rows.append([name, label, mean, sd, f"{low} to {high}", best, row["unit"]])
    note = "The standard uncertainty is the posterior's standard deviation. Intervals have equal tails."
    note += " These figures pool all modes; the verdict lists them apart." * (len(post.modes) > 1)
    return as_html(note) + as_html(rows)


def _budget(post: Posterior, summary: dict) -> str:
    rows = [["", "posterior sd", "surrogate", "sampler", "combined", "unit"]]
    for name, row in summary.items():
        sd, shares = row["sd"], (row["surrogate_share"], row["sampler_share"])
        parts = [f"{rounded(share * sd, share * sd)} ({share:.1%})" for share in shares]
        rows.append([name, rounded(sd, sd), *parts, rounded(sd * np.linalg.norm([1, *shares]), sd), row["unit"]])
    note = (
        "The posterior sd comes from the data's errors and the priors. The next two columns say how far the "
        "surrogate's error and the finite number of samples may have moved an estimate, also as a share of "
        "that sd. The three are combined in quadrature. An error of the model itself is in none of them."
    )
    noise = (
        "Simulator noise: not estimated, as the model was sampled directly."
        if post.simulator_noise is None
        else f"Simulator noise: about {post.simulator_noise:.2g} sigma, counted in the surrogate's share."
        if post.simulator_noise
        else "Simulator noise: none was detected."
    )
    return as_html(note) + as_html(rows) + as_html(noise)


def _table(frame: DataFrame, digits: str) -> str:
    cells = frame.map(lambda v: v if isinstance(v, str) else f"{v:{digits}}" if np.isfinite(v) else "–")
    return as_html([[frame.index.name or "", *frame], *cells.itertuples()])


def _provenance(post: Posterior) -> Table:
    facts = {"seed": post.seed, "model calls": post.calls, "samples": len(post.samples)}
    versions = {"Python": platform.python_version()} | {name: version(name) for name in LIBRARIES}
    return [["", "value"], *([name, str(value)] for name, value in (facts | versions).items())]
