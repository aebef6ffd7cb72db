"""The posterior of a model that is cheap enough to sample directly."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..problem import Array, Observer, Problem, as_raw
from ..runs.records import Output
from .checks import FAILING_LIMIT, MEND_THE_MODEL, Check
from .optimizer import minimize
from .posterior import Posterior
from .proposal import Proposal
from .sampling import draw_posterior
from .target import Target

STARTS = 48  # descents in a round: half from the best of many draws, half from any
ROUNDS = 6
HITS = 3  # descents that must end at the best fit
SLOPE_STEP = 1e-7


class Simulator:
    """A model as a `Forward`, which counts its calls. Its weights are its outputs, less the data if they are alike."""

    def __init__(self, problem: Problem, model: Callable[..., Any], vectorized: bool) -> None:
        self.problem = problem
        self.model = model
        self.vectorized = vectorized
        self.calls = 0
        self.observer = self._observer()
        self.origin = problem.likelihood.target if self.observer.direct else np.zeros(self.observer.size)

    def _call(self, points: Array) -> Any:
        """The model's result for one point (d,), or for columns if it is given rows (n, d)."""
        params = self.problem.space.params(points)
        if points.ndim == 2:
            params |= {name: params[name][:, None] for name in self.problem.names}
        self.calls += len(points) if points.ndim == 2 else 1
        result = self.model(params)
        return result.values if isinstance(result, Output) else result

    def _observer(self) -> Observer:
        """Bound to the first output that is finite, or else to the last one tried."""
        for point in self.problem.prior.draw(50, np.random.default_rng(0))[:, self.problem.space.slow]:
            raw = as_raw(_first_row(self._call(np.array([point, point]))) if self.vectorized else self._call(point))
            if all(np.isfinite(output.values).all() for output in raw.values()):
                break
        return self.problem.observer(raw)

    def outputs(self, points: Array) -> Array:
        if self.vectorized:
            return self.observer.flatten_batch(self._call(points))
        self.calls += len(points)
        space = self.problem.space
        results = (self.model({**dict(zip(space.names, row)), **space.fixed}) for row in space.bounded(points).tolist())
        return np.array([self.observer.flatten(as_raw(r.values if isinstance(r, Output) else r)) for r in results])

    def weights(self, points: Array) -> Array:
        outputs = self.outputs(points)
        return -self.problem.likelihood.misses(outputs) if self.observer.direct else outputs

    def change(self, weights: Array) -> Array:
        return weights

    def tangent(self, points: Array) -> tuple[Array, Array]:
        n, d = points.shape
        steps = np.where(points < 0.5, SLOPE_STEP, -SLOPE_STEP)[:, :, None]
        allowed = self.problem.prior.allows((points[:, None] + steps * np.eye(d)).reshape(-1, d))
        steps = np.where(allowed.reshape(n, d, 1), steps, -steps)  # away from a constraint
        moved = self.problem.space.wrap(points[:, None] + steps * np.eye(d)).clip(0, 1).reshape(-1, d)
        weights = self.weights(points)
        return weights, (self.weights(moved).reshape(n, d, -1) - weights[:, None]) / steps


def _first_row(returned: Any) -> Any:
    """Of what a vectorized model returns for two points."""
    if isinstance(returned, dict):
        return {name: _first_row(output) for name, output in returned.items()}
    if np.shape(returned)[:1] != (2,):
        raise ValueError(
            f"a vectorized model must return a row for each of 2 points, not the shape {np.shape(returned)}"
        )
    return returned[0]


def _optima(target: Target, rng: np.random.Generator) -> tuple[Array, int]:
    """The ends of descents, best first, and how many of them are at the best."""
    optima = np.empty((0, target.problem.space.size))
    costs = np.empty(0)
    for _ in range(ROUNDS):
        draws = target.problem.prior.draw(20 * STARTS, rng)
        log_p = target(draws)
        ranked = draws[np.argsort(-log_p)][: np.isfinite(log_p).sum()]
        if not len(ranked):
            raise ValueError(f"the model or sigma gave no usable value at any of {len(draws)} draws from the prior")
        starts = np.vstack([ranked[: STARTS // 2], rng.permutation(ranked)[: STARTS // 2]])
        ends, end_costs = minimize(target, starts, steps=80, tolerance=0.01)
        optima = np.vstack([optima, ends])
        costs = np.append(costs, end_costs)
        hits = int((costs < costs.min() + 2).sum())
        if hits > HITS:
            break
    return optima[np.argsort(costs)][: max(hits, (costs < costs.min() + 100).sum())], hits


def _failing(target: Target, optima: Array, rng: np.random.Generator) -> float:
    """The share of a cover of the posterior, as a smooth model would continue it, where the model gives no number."""
    points = Proposal.around(target, optima, rng, 16).draw(1000, rng)[0]
    points = points[target.allows(points)]
    misses = target.problem.likelihood.misses(target.channels(points)) if len(points) else np.zeros((1, 1))
    return float(np.mean(~np.isfinite(misses).all(axis=1)))


def sample_exact(problem: Problem, model: Callable[..., Any], ess: int, seed: int, vectorized: bool) -> Posterior:
    """Find the modes from many starts, until the best has been reached from several, and sample them."""
    rng = np.random.default_rng([seed, 1])
    simulator = Simulator(problem, model, vectorized)
    optima, hits = _optima(Target.of(problem, simulator.observer, simulator), rng)
    target = Target.of(problem, simulator.observer, simulator, around=optima)
    optima = problem.space.unwrap(optima, target.centre)
    remedy = "Few starts reach the best fit, so a better one may exist: narrow the bounds."
    checks = [
        Check("surrogate error"),
        Check.of("search for other modes", hits, HITS, remedy, "fail", bad=hits < HITS),
        Check.of("failed runs", _failing(target, optima, rng), FAILING_LIMIT, MEND_THE_MODEL, "fail"),
    ]
    post = draw_posterior(target, optima, ess, seed, checks)
    return replace(post, calls=simulator.calls)
