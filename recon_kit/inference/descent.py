"""Levenberg-Marquardt with geodesic acceleration (Transtrum and Sethna), from many starts at once."""

from typing import Any

import numpy as np

from ..problem import Array, in_blocks
from .density import Density

Box = tuple[Any, Any]


def descend(
    density: Density, starts: Array, steps: int, tolerance: float, box: Box = (0.0, 1.0), perturb: Box | None = None
) -> tuple[Array, Array]:
    """Minimise -log density from each start, within the (low, high) of `box`. Returns the points and their costs.

    `perturb` holds a shift (n, K) that is subtracted from the residuals, and a push (n, D): a force, against which a
    weak spring holds each point to its start.
    """
    low, high = (np.broadcast_to(bound, starts.shape) for bound in box)
    shift, push = perturb or (np.zeros((len(starts), 1)), np.zeros_like(starts))
    anchor, eye = 4.0 if perturb else 0.0, np.eye(starts.shape[1])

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

    def step(here: Array, z: Array, ridge: Array, rows: Array) -> Array:
        jacobian, gradient, hessian = density.linearize(here, z)
        gradient += anchor * (here - starts[rows]) - push[rows]
        free = ~(((here <= low[rows]) & (gradient >= 0)) | ((here >= high[rows]) & (gradient <= 0)))
        hessian = (hessian + anchor * eye) * (free[:, :, None] & free[:, None])
        diagonal = np.einsum("nii->ni", hessian) * 1e-14 + ridge[:, None]
        inverse = np.linalg.inv(hessian + diagonal[:, :, None] * eye) * free[:, None]
        velocity = allowed(here - np.einsum("nij,nj->ni", inverse, gradient), here, rows) - here
        bend = (evaluate(allowed(here + 0.2 * velocity, here, rows), rows)[0] - z) / 0.2
        bend = (bend - np.einsum("nik,ni->nk", jacobian, velocity)) / 0.2
        correction = -np.einsum("nij,nj->ni", inverse, np.einsum("nik,nk->ni", jacobian, bend))
        correction[:, density.d :] = 0
        modest = np.linalg.norm(correction, axis=1) < 0.75 * np.linalg.norm(velocity, axis=1)
        return allowed(here + velocity + np.where(modest[:, None], correction, 0), here, rows)

    def minimize(rows: Array) -> tuple[Array, Array]:
        points, (z, cost) = starts[rows], evaluate(starts[rows], rows)
        damping = np.full(len(rows), 1e-3)
        live = np.flatnonzero(np.isfinite(cost) & (low[rows] < high[rows]).any(axis=1))
        for _ in range(steps):
            if not len(live):
                break
            # Damping by the cost of the residuals keeps the steps short until the fit is good, in any units.
            ridge = damping[live] * (1 + (z[live] ** 2).sum(axis=1)) + 1e-9
            trial_z, trial_cost = evaluate(trial := step(points[live], z[live], ridge, rows[live]), rows[live])
            gain = cost[live] - trial_cost
            better = live[gain > 0]
            points[better], z[better], cost[better] = trial[gain > 0], trial_z[gain > 0], trial_cost[gain > 0]
            settled = (np.abs(gain) < tolerance) & ((ridge < 1) | (gain <= 0))
            damping[live] *= np.where(gain > 0, 0.2, 8)
            live = live[~settled & (damping[live] < 1e12)]
        return points, cost

    return in_blocks(minimize, density.forward.width * starts.shape[1], np.arange(len(starts)))


def holding(starts: Array, columns: slice) -> Box:
    """The box in which those columns cannot move."""
    low, high = np.zeros_like(starts), np.ones_like(starts)
    low[:, columns] = high[:, columns] = starts[:, columns]
    return low, high


def slide(density: Density, point: Array, box: Box, rng: np.random.Generator) -> tuple[Array, Array]:
    """Go on from where `descend` met a constraint, which has no gradient to follow, by a random search."""
    values, vectors = np.linalg.eigh(density.curvature(point[None])[1][0] + 10 * np.eye(len(point)))
    for _ in range(30):
        steps = rng.standard_normal((200, len(point))) * np.geomspace(1e-3, 10, 200)[:, None] / np.sqrt(np.abs(values))
        trials = np.vstack([point, np.clip(point + steps @ vectors.T, *box)])
        costs = -density(trials)
        point = trials[costs.argmin()]
    return point[None], costs.min(keepdims=True)
