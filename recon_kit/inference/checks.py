"""The checks behind a verdict. A failure means that the samples may not be the posterior; a caution, that
they are, but that the posterior deserves a second look."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from ..problem import Array, Problem
from .misfit import Misfit


@dataclass(frozen=True)
class Check:
    """One row of `Posterior.checks`."""

    name: str
    value: float = np.nan
    limit: float = np.nan
    verdict: str = "not checked"
    remedy: str = ""

    @classmethod
    def of(cls, name: str, value: Any, limit: float, remedy: str, verdict: str = "caution", bad: Any = None) -> "Check":
        """Passes unless it is `bad`, which by default means that the value is above the limit."""
        bad = value > limit if bad is None else bad
        return cls(name, float(value), float(limit), verdict if bad else "pass", remedy if bad else "")


def split_modes(points: Array) -> list[Array]:
    """The rows of each mode, heaviest first. Modes are apart where a marginal has a valley."""

    def split(rows: Array) -> list[Array]:
        cut = _valley(points[rows]) if len(rows) > 0.01 * len(points) + 200 else None
        return [rows] if cut is None else split(rows[cut]) + split(rows[~cut])

    return sorted(split(np.arange(len(points))), key=len, reverse=True)


def _valley(points: Array) -> Array | None:
    """Which samples lie below the deepest valley, if its density is under a tenth of the peak on both sides."""
    edges = np.quantile(points[:: len(points) // 20_000 + 1], np.linspace(0, 1, 201), axis=0)
    widths = np.diff(edges, axis=0)
    wide = (edges[2:] - edges[:-2]) / 2  # over two bins, since a chain repeats its samples
    before, after = np.minimum.accumulate(wide)[:-3], np.minimum.accumulate(wide[::-1])[::-1][3:]
    depth = widths[2:-2] / (np.maximum(before, after) + 1e-300)
    row, axis = np.unravel_index(depth.argmax(), depth.shape)
    return points[:, axis] < edges[row + 2 : row + 4, axis].mean() if depth.max() > 25 else None


def _listed(names: Any, chosen: Array) -> str:
    return ", ".join(name for name, keep in zip(names, chosen) if keep)


def _bounds(problem: Problem, points: Array, informed: Array) -> Check:
    """The density at a bound, times the standard deviation: 0.4 for a normal that is centred on it."""
    reach = 0.25 * points.std(axis=0)
    density = 4 * np.array([(points < reach).mean(axis=0), (points > 1 - reach).mean(axis=0)]) * informed
    ends = zip(product(("lower", "upper"), problem.parameters), density.flat)
    places = [f"{name} {'sits on' if value > 0.3 else 'reaches'} its {side} bound" for (side, name), value in ends]
    remedy = f"{_listed(places, density.ravel() > 0.1)}: widen the bound unless it is physical, and quote the interval."
    return Check.of("mass on a bound", density.max(), 0.1, remedy)


def _ridge(names: list[str], points: Array) -> Check:
    """How closely the other parameters and their squares predict each one, which finds curved ridges too."""
    x = points[:: len(points) // 5000 + 1]
    x = (x - x.mean(axis=0)) / (x.std(axis=0) + 1e-300)
    left = []
    for own, others in ((x[:, i], np.delete(x, i, axis=1)) for i in range(len(names))):
        features = np.column_stack([np.ones(len(x)), others, others**2])
        left.append(np.var(own - features @ np.linalg.lstsq(features, own)[0]))
    multiple = np.sqrt(np.clip(1 - np.array(left), 0, 1))
    remedy = (
        f"The data tie {_listed(names, multiple > 0.98)} together along a ridge: quote "
        "them with their correlations, fix one, or derive the combination that is well determined."
    )
    return Check.of("ridge", multiple.max(), 0.99, remedy)


def chain_checks(problem: Problem, points: Array, modes: list, misfit: Misfit, ess: float, needed: int) -> list[Check]:
    """The checks that need only the samples and the best fit."""
    main, names = points[modes[0]], list(problem.parameters)
    kept = main.std(axis=0) / problem.prior.spread
    slow = "The chain mixes too slowly: remove a redundant parameter, narrow the bounds or declare log=True."
    vague = f"The data say little about {_listed(names, kept > 0.8)}: the result mostly repeats the prior."
    apart = f"There are {len(modes)} separate modes: quote each with its weight, or exclude some by a constraint."
    poor = (
        f"Chi-squared is {misfit.chi2:.3g} per degree of freedom, so the uncertainties are too small: improve the "
        "model, or give the errors an unknown scale."
    )
    smooth = (
        "Neighbouring residuals agree more than chance allows, so the uncertainties are too small: improve the "
        "model, or use Gaussian(..., correlation=Parameter(...))."
    )
    return [
        Check.of("independent samples", ess, needed, slow, "fail", bad=ess < needed),
        _bounds(problem, points, kept < 0.9),
        Check.of("set by the prior", kept.max(), 0.8, vague),
        _ridge(names, main),
        Check.of("several modes", len(modes), 1, apart),
        Check.of("misfit", misfit.chi2, misfit.chi2_limit, poor),
        Check.of("correlated residuals", misfit.correlation, misfit.correlation_limit, smooth),
    ]
