"""The checks behind a verdict.

A failure means that the samples may not be the posterior. A caution means that they are, but that the posterior
deserves a second look.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import compress, product
from typing import Any

import numpy as np

from ..problem import Array, Problem
from .misfit import Misfit

BOUND_LIMIT = 0.1  # the density at a bound, times the sd
ON_BOUND = 0.3  # the same, for a maximum on the bound: a normal that is centred there has 0.4 or more
PRIOR_LIMIT = 0.8  # of the prior's sd
RIDGE_LIMIT = 0.99  # a multiple correlation
FAILING_LIMIT = 0.02  # of the posterior, where the model gives no output
MEND_THE_MODEL = (
    "The model fails inside the posterior: mend it there, or exclude that region by bounds or a constraint."
)


@dataclass(frozen=True)
class Check:
    """One row of `Posterior.checks`."""

    name: str
    value: float = np.nan
    limit: float = np.nan
    verdict: str = "not checked"
    remedy: str = ""
    evidence: str = ""

    @classmethod
    def of(
        cls,
        name: str,
        value: Any,
        limit: float,
        remedy: str,
        verdict: str = "caution",
        bad: Any = None,
        evidence: str = "",
    ) -> Check:
        """Passes unless it is `bad`, which by default means that the value is above the limit."""
        if bad is None:
            bad = value > limit
        if bad:
            return cls(name, float(value), float(limit), verdict, remedy, evidence)
        return cls(name, float(value), float(limit), "pass", "", evidence)


def _listed(names: Iterable[str], chosen: Iterable[Any]) -> str:
    return ", ".join(compress(names, chosen))


def _bounds(problem: Problem, points: Array, informed: Array) -> Check:
    reach = 0.25 * points.std(axis=0)
    density = 4 * np.array([(points < reach).mean(axis=0), (points > 1 - reach).mean(axis=0)])
    density = (density * informed * ~problem.space.periodic).ravel()
    places = [
        f"{name} {'sits on' if value > ON_BOUND else 'reaches'} its {side} bound"
        for (side, name), value in zip(product(("lower", "upper"), problem.parameters), density)
    ]
    remedy = f"{_listed(places, density > BOUND_LIMIT)}: widen the bound unless it is physical, and quote the interval."
    return Check.of("mass on a bound", density.max(), BOUND_LIMIT, remedy)


def _ridge(names: list[str], points: Array) -> Check:
    """How closely the other parameters and their squares predict each one, which finds curved ridges too."""
    x = points[:: len(points) // 5000 + 1]
    x = (x - x.mean(axis=0)) / (x.std(axis=0) + 1e-300)
    left = np.empty(len(names))
    for i in range(len(names)):
        others = np.delete(x, i, axis=1)
        features = np.column_stack([np.ones(len(x)), others, others**2])
        left[i] = np.var(x[:, i] - features @ np.linalg.lstsq(features, x[:, i])[0])
    multiple = np.sqrt(np.clip(1 - left, 0, 1))
    remedy = (
        f"The data tie {_listed(names, multiple > 0.98)} together along a ridge: quote "
        "them with their correlations, fix one, or derive the combination that is well determined."
    )
    return Check.of("ridge", multiple.max(), RIDGE_LIMIT, remedy)


def chain_checks(problem: Problem, points: Array, modes: list[Array], ess: float, needed: int) -> list[Check]:
    """The checks that need only the samples (n, D)."""
    names = list(problem.parameters)
    main = points[modes[0]]
    kept = main.std(axis=0) / problem.prior.spread
    slow = "The chain mixes too slowly: remove a redundant parameter, narrow the bounds or declare log=True."
    vague = f"The data say little about {_listed(names, kept > PRIOR_LIMIT)}: the result mostly repeats the prior."
    apart = f"There are {len(modes)} separate modes: quote each with its weight, or exclude some by a constraint."
    return [
        Check.of("independent samples", ess, needed, slow, "fail", bad=ess < needed),
        _bounds(problem, points, kept < 0.9),
        Check.of("set by the prior", kept.max(), PRIOR_LIMIT, vague),
        _ridge(names, main),
        Check.of("several modes", len(modes), 1, apart),
    ]


def residual_checks(misfits: list[Misfit]) -> list[Check]:
    """One row for each statistic. Its figures are those of the worst data set, and its remedy names all at fault."""

    def check(name: str, statistic: str, finding: Any, advice: str) -> Check:
        values = np.array([getattr(misfit, statistic) for misfit in misfits])
        limits = np.array([getattr(misfit, f"{statistic}_limit") for misfit in misfits])
        places = defaultdict(list)
        for misfit in compress(misfits, values > limits):
            places[finding(misfit)].append(misfit.dataset)
        findings = [f"{words} in {' and '.join(names)}" if any(names) else words for words, names in places.items()]
        worst = np.argmax(values / limits)
        return Check.of(name, values[worst], limits[worst], f"{'; '.join(findings)}{advice}")

    return [
        check(
            "misfit",
            "chi2",
            lambda misfit: f"Chi-squared is {misfit.chi2:.3g} per degree of freedom",
            ", so the uncertainties are too small: improve the model, or give the errors an unknown scale.",
        ),
        check(
            "correlated residuals",
            "correlation",
            lambda misfit: "Neighbouring residuals agree more than chance allows",
            ", so the uncertainties are too small: improve the model, or use "
            "Gaussian(..., correlation=Parameter(...)).",
        ),
        check(
            "outlier",
            "outlier",
            lambda misfit: (
                f"{misfit.outlier_name} is {misfit.outlier:.3g} times as far from the fit as a typical datum"
            ),
            ": mark it with NaN if it is a flag or a mistake, or use StudentT.",
        ),
    ]
