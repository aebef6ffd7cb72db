"""The posterior of a model that is cheap enough to sample directly."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..problem import Array, Problem
from .checks import Check
from .density import Density, Forward
from .descent import descend
from .posterior import Posterior, draw_posterior

STARTS = 48


def sample_exact(problem: Problem, model: Callable[..., Any], ess: int, seed: int, vectorized: bool) -> Posterior:
    """Find the modes from many starts, until the best has been reached from several, and sample them."""
    calls = 0

    def channels(points: Array) -> Array:
        nonlocal calls
        calls, shape = calls + len(points), (len(points), *problem.data.shape)
        if vectorized:
            columns = problem.prior.physical(points).T[:, :, None]
            outputs = np.asarray(model(dict(zip(problem.names, columns), **problem.fixed)))
            if outputs.shape != shape and (outputs.size != np.prod(shape) or problem.data.size > 1):
                raise ValueError(f"a vectorized model must return the shape {shape}, not {outputs.shape}")
            problem.read_output(outputs.reshape(shape)[0])
        else:
            rows = problem.prior.physical(points).tolist()
            results = (model(dict(zip(problem.names, row), **problem.fixed)) for row in rows)
            outputs = np.array([problem.read_output(r.values if hasattr(r, "jacobian") else r) for r in results])
        return problem.likelihood.channels(outputs.reshape(shape))

    density, rng = Density(Forward(problem, channels)), np.random.default_rng([seed, 1])
    optima, costs = np.empty((0, len(problem.parameters))), np.empty(0)
    for _ in range(6):
        log_p = density(draws := problem.prior.draw(20 * STARTS, rng))
        if not len(ranked := draws[np.argsort(-log_p)][: np.isfinite(log_p).sum()]):
            raise ValueError(f"the model or sigma gave no usable value at any of {len(draws)} draws from the prior")
        starts = np.vstack([ranked[: STARTS // 2], rng.permutation(ranked)[: STARTS // 2]])
        ends, end_costs = descend(density, starts, steps=80, tolerance=0.01)
        optima, costs = np.vstack([optima, ends]), np.append(costs, end_costs)
        if (hits := (costs < costs.min() + 2).sum()) >= 4:
            break
    remedy = "Few starts reach the best fit, so a better one may exist: narrow the bounds."
    search = Check.of("search for other modes", hits, 3, remedy, "fail", bad=hits < 3)
    checks = [Check("surrogate error"), search, Check("failed runs")]
    return replace(draw_posterior(density.forward, optima[np.argsort(costs)], ess, seed, checks), calls=calls)
