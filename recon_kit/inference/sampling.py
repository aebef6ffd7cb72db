"""From a target density to a checked `Posterior`."""

from collections.abc import Sequence

import numpy as np

from ..problem import Array
from .chain import evidence, run_chain
from .checks import Check, chain_checks, residual_checks
from .misfit import misfits
from .modes import split_modes
from .optimizer import minimize
from .posterior import Posterior, Quantity
from .share import ErrorBudget
from .target import Target

MIN_ESS = 400  # fewer could not be told from a chain that is stuck
MAX_ESS = 1_000_000
FAR_OFF = 0.3  # a share, ten times the limit, from which a slow chain is left short


def draw_posterior(
    target: Target, optima: Array, ess: int, seed: int, checks: Sequence[Check], budget: ErrorBudget | None = None
) -> Posterior:
    """Sample around `optima` (n, D), and add the checks on the samples to the caller's own.

    `budget` is the error budget of an emulator. An exact model has none.
    """
    if not isinstance(ess, int | float | np.integer) or not 1 <= ess <= MAX_ESS:
        raise ValueError(f"ess must be a number from 1 to {MAX_ESS:,}, not {ess!r}")
    ess = max(int(ess), MIN_ESS)
    problem = target.problem
    space = problem.space
    rng = np.random.default_rng(seed)
    shares = budget.shares(budget.points) if budget else np.zeros(space.size)
    # An emulator that is far off has a ragged density, which is slow to sample and not worth it.
    chain = run_chain(target, optima, ess, rng, patient=bool(shares.max() < FAR_OFF))
    points = chain.points.reshape(-1, space.size)
    modes = split_modes(points)
    peaks = _peaks(target, optima, points, chain.log_p.ravel(), modes)

    # At the joint maximum, a fitted level is too small by the degrees of freedom that the fit has used.
    typical = peaks[0].copy()
    typical[space.error] = np.median(points[:, space.error], axis=0)
    checks = (
        *checks,
        *chain_checks(problem, points, modes, chain.effective.min(), ess),
        *residual_checks(misfits(problem, target.channels(peaks[:1])[0], typical)),
    )
    turns = np.zeros(space.size)  # whole periods, which bring each periodic median within its bounds
    turns[space.periodic] = np.floor(np.median(points[:, space.periodic], axis=0))
    chains = np.ascontiguousarray(np.moveaxis(space.physical(chain.points - turns), -1, 0))
    particles = space.physical((budget.points if budget else points[:0]) - turns)
    maps = space.physical(peaks - turns)
    quantities = {
        name: Quantity(chains[i], maps[:, i], particles[:, i], shares[i], chain.effective[i], parameter.unit)
        for i, (name, parameter) in enumerate(problem.parameters.items())
    }
    log_evidence, error = evidence(target, chain.particles, rng)
    if budget:
        error = float(np.hypot(error, budget.evidence_error))
    return Posterior(problem, log_evidence, error, seed, quantities, target, checks, modes, budget)


def _peaks(target: Target, optima: Array, points: Array, log_p: Array, modes: list[Array]) -> Array:
    """The MAP, and then that within each mode: (1 + modes, D)."""
    cost: Array = points @ target.problem.prior.tilt - log_p
    within = points[[int(rows[cost[rows].argmin()]) for rows in modes]]
    order: Array = np.argsort(cost)
    lowest = points[order[:4]]
    starts = np.vstack([within, optima[:8], lowest])
    ends, costs = minimize(target.for_map(), starts, steps=100, tolerance=1e-7)
    best = ends[costs.argmin()]
    return np.vstack([best, best if len(modes) == 1 else ends[: len(modes)]])
