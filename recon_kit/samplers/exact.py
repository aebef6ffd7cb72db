"""The posterior of a model that is cheap enough to sample directly."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..problem import Problem
from .checks import Check
from .density import Density, ExactModel
from .descent import descend
from .posterior import Posterior, draw_posterior

STARTS = 48


def sample_exact(problem: Problem, model: Callable[..., Any], ess: int, seed: int, vectorized: bool) -> Posterior:
    """Find the modes from many starts, until the best has been reached from several, and sample them."""
    forward, rng = ExactModel(problem, model, vectorized), np.random.default_rng([seed, 1])
    density, optima, costs = Density(forward), np.empty((0, len(problem.parameters))), np.empty(0)
    for _ in range(6):
        draws = problem.prior.draw(20 * STARTS, rng)
        log_p = density(draws)
        ranked = draws[np.argsort(-log_p)][: np.isfinite(log_p).sum()]
        if not len(ranked):
            raise ValueError(f"the model or sigma gave no usable value at any of {len(draws)} draws from the prior")
        starts = np.vstack([ranked[: STARTS // 2], rng.permutation(ranked)[: STARTS // 2]])
        ends, end_costs = descend(density, starts, steps=80, tolerance=0.01)
        optima, costs = np.vstack([optima, ends]), np.append(costs, end_costs)
        if (hits := (costs < costs.min() + 2).sum()) >= 4:
            break
    remedy = "Few starts reach the best fit, so a better one may exist: narrow the bounds."
    checks = [
        Check("surrogate error", np.nan, np.nan, "not checked"),
        Check.of("search for other modes", hits, 3, remedy, "fail", bad=hits < 3),
        Check("failed runs", np.nan, np.nan, "not checked"),
    ]
    return draw_posterior(forward, optima[np.argsort(costs)], ess, seed, checks, lambda: forward.calls)
