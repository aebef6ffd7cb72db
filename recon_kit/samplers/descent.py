"""Levenberg-Marquardt with geodesic acceleration (Transtrum and Sethna), from many starts at once."""

from functools import partial
from typing import Any, Literal

import numpy as np

from ..problem import Array
from ..problem.arrays import in_blocks
from .density import Density


def descend(
    density: Density,
    starts: Array,
    low: Any = 0.0,
    high: Any = 1.0,
    *,
    hold: Literal["model", "levels", None] = None,
    shift: Array | None = None,
    push: Array | None = None,
    steps: int = 40,
    tolerance: float = 1e-3,
) -> tuple[Array, Array]:
    """Minimise -log density within a box from each start. Returns the points and their costs.

    `hold` keeps the model's or the error parameters as they are.
    `shift` (n, K) is subtracted from the residuals, and `push` (n, D) is a force, against which a weak
    spring holds each point to its start.
    """
    held = np.repeat([hold == "model", hold == "levels"], [density.d, starts.shape[1] - density.d])
    low, high, steps = np.where(held, starts, low), np.where(held, starts, high), steps * (not held.all())
    shift = np.zeros((len(starts), 1)) if shift is None else shift
    anchor, push = (0.0, np.zeros_like(starts)) if push is None else (4.0, push)
    block = partial(_descend, density, anchor, steps, tolerance)
    return in_blocks(block, density.forward.width * starts.shape[1], starts, low, high, shift, push)


def _descend(
    density: Density,
    anchor: float,
    steps: int,
    tolerance: float,
    starts: Array,
    low: Array,
    high: Array,
    shift: Array,
    push: Array,
) -> tuple[Array, Array]:
    def evaluate(points: Array, rows: Array) -> tuple[Array, Array]:
        z, rest = density.terms(points)
        z = z - shift[rows]
        moved = points - starts[rows]
        cost = np.einsum("nk,nk->n", z, z) / 2 + rest + (moved * (anchor / 2 * moved - push[rows])).sum(axis=1)
        return z, np.where(np.isfinite(cost), cost, np.inf)

    def allowed(trial: Array, fallback: Array, rows: Array) -> Array:
        """The trial point, pulled back into the box and until it meets the constraints."""
        trial = np.clip(np.where(np.isfinite(trial), trial, fallback), low[rows], high[rows])
        for fraction in (0.7, 0.5, 0.5, 0.3, 0.0) if density.prior.constraints else ():
            outside = ~density.prior.allows(trial)
            trial[outside] = (fallback + fraction * (trial - fallback))[outside]
        return trial

    points, eye = starts.copy(), np.eye(starts.shape[1])
    z, cost = evaluate(points, np.arange(len(points)))
    damping, rows = np.full(len(points), 1e-3), np.flatnonzero(np.isfinite(cost))
    for _ in range(steps):
        if not len(rows):
            break
        here = points[rows]
        jacobian, gradient, hessian = density.linearize(here, z[rows])
        gradient += anchor * (here - starts[rows]) - push[rows]
        free = ~(((here <= low[rows]) & (gradient >= 0)) | ((here >= high[rows]) & (gradient <= 0)))
        hessian = (hessian + anchor * eye) * (free[:, :, None] & free[:, None])
        # Damping by the cost of the residuals keeps the steps short until the fit is good, in any units.
        ridge = damping[rows] * (1 + (z[rows] ** 2).sum(axis=1)) + 1e-9
        diagonal = np.einsum("nii->ni", hessian) * 1e-14 + ridge[:, None]
        inverse = np.linalg.inv(hessian + diagonal[:, :, None] * eye) * free[:, None]
        velocity = allowed(here - np.einsum("nij,nj->ni", inverse, gradient), here, rows) - here
        bend = (evaluate(allowed(here + 0.2 * velocity, here, rows), rows)[0] - z[rows]) / 0.2
        bend = (bend - np.einsum("nik,ni->nk", jacobian, velocity)) / 0.2
        correction = -np.einsum("nij,nj->ni", inverse, np.einsum("nik,nk->ni", jacobian, bend))
        correction[:, density.d :] = 0
        modest = np.linalg.norm(correction, axis=1) < 0.75 * np.linalg.norm(velocity, axis=1)
        trial = allowed(here + velocity + np.where(modest[:, None], correction, 0), here, rows)
        trial_z, trial_cost = evaluate(trial, rows)
        gain = cost[rows] - trial_cost
        better = rows[gain > 0]
        points[better], z[better], cost[better] = trial[gain > 0], trial_z[gain > 0], trial_cost[gain > 0]
        settled = (np.abs(gain) < tolerance) & ((ridge < 1) | (gain <= 0))
        damping[rows] *= np.where(gain > 0, 0.2, 8)
        rows = rows[~settled & (damping[rows] < 1e12)]
    return points, cost


def slide(density: Density, point: Array, low: Array, high: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Go on from where `descend` met a constraint, which has no gradient to follow, by a random search."""
    values, vectors = np.linalg.eigh(density.curvature(point[None])[1][0] + 10 * np.eye(len(point)))
    for _ in range(30):
        steps = rng.standard_normal((200, len(point))) * np.geomspace(1e-3, 10, 200)[:, None] / np.sqrt(np.abs(values))
        trials = np.vstack([point, np.clip(point + steps @ vectors.T, low, high)])
        costs = -density(trials)
        point = trials[costs.argmin()]
    return point[None], costs.min(keepdims=True)
