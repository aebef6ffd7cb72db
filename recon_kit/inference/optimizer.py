"""Levenberg-Marquardt with geodesic acceleration (Transtrum and Sethna 2012), from many starts at once."""

from dataclasses import dataclass

import numpy as np

from ..problem import Array, in_blocks
from .target import Target

type Box = tuple[Array, Array]  # the lowest and the highest point allowed
SPRING = 4.0  # holds a perturbed fit near its start: about the curvature of the unit box's own width
PROBE = 0.2  # of a step: where the residuals' second derivative along it is measured
MAX_ACCELERATION = 0.75  # of a step's length, as Transtrum and Sethna advise


@dataclass(frozen=True)
class Perturbation:
    """Of the cost at each start: `shift` (n, K) is subtracted from the residuals, and `push` (n, D) is a force."""

    shift: Array
    push: Array


def holding(target: Target, starts: Array, columns: slice = slice(0)) -> Box:
    """The whole domain, in which periodic parameters have no bounds, except that `columns` cannot move."""
    reach = np.where(target.problem.space.periodic, np.inf, 0.5) * np.ones_like(starts)
    low = 0.5 - reach
    high = 0.5 + reach
    low[:, columns] = starts[:, columns]
    high[:, columns] = starts[:, columns]
    return low, high


@dataclass(frozen=True)
class _Fits:
    """Several least-squares problems. Each method works on those in `rows`."""

    target: Target
    starts: Array
    low: Array
    high: Array
    perturbation: Perturbation | None

    def evaluate(self, points: Array, rows: Array) -> tuple[Array, Array]:
        """The residuals and the cost."""
        z, rest = self.target.terms(points)
        if self.perturbation:
            z = z - self.perturbation.shift[rows]
            moved = points - self.starts[rows]
            rest = rest + (moved * (SPRING / 2 * moved - self.perturbation.push[rows])).sum(axis=1)
        cost = np.einsum("nk,nk->n", z, z) / 2 + rest
        return z, np.where(np.isfinite(cost), cost, np.inf)

    def pulled_back(self, trial: Array, here: Array, rows: Array) -> Array:
        """The trial point, moved into the box and towards `here` until it meets the constraints."""
        prior = self.target.problem.prior
        trial = np.clip(np.where(np.isfinite(trial), trial, here), self.low[rows], self.high[rows])
        if prior.constraints:
            for fraction in (0.7, 0.5, 0.5, 0.3, 0.0):
                outside = ~prior.allows(trial)
                trial[outside] = (here + fraction * (trial - here))[outside]
        return trial

    def step(self, here: Array, z: Array, ridge: Array, rows: Array) -> Array:
        """The next trial point."""
        identity = np.eye(here.shape[1])
        jacobian, gradient, hessian = self.target.linearize(here, z)
        if self.perturbation:
            gradient += SPRING * (here - self.starts[rows]) - self.perturbation.push[rows]
            hessian += SPRING * identity
        blocked = ((here <= self.low[rows]) & (gradient >= 0)) | ((here >= self.high[rows]) & (gradient <= 0))
        hessian *= ~(blocked[:, :, None] | blocked[:, None])
        diagonal = np.einsum("nii->ni", hessian) * 1e-13 + ridge[:, None]
        inverse = np.linalg.inv(hessian + diagonal[:, :, None] * identity) * ~blocked[:, None]
        velocity = self.pulled_back(here - np.einsum("nij,nj->ni", inverse, gradient), here, rows) - here

        probed = self.evaluate(self.pulled_back(here + PROBE * velocity, here, rows), rows)[0]
        bend = ((probed - z) / PROBE - np.einsum("nik,ni->nk", jacobian, velocity)) / PROBE
        acceleration = -np.einsum("nij,nj->ni", inverse, np.einsum("nik,nk->ni", jacobian, bend))
        acceleration[:, self.target.problem.space.error] = 0
        modest = np.linalg.norm(acceleration, axis=1) < MAX_ACCELERATION * np.linalg.norm(velocity, axis=1)
        return self.pulled_back(here + velocity + np.where(modest[:, None], acceleration, 0), here, rows)

    def solve(self, rows: Array, steps: int, tolerance: float) -> tuple[Array, Array]:
        """The end points and their costs."""
        points = self.starts[rows]
        z, cost = self.evaluate(points, rows)
        damping = np.full(len(rows), 1e-3)
        live = np.flatnonzero(np.isfinite(cost) & (self.low[rows] < self.high[rows]).any(axis=1))
        for _ in range(steps):
            if not len(live):
                break
            # Damping by the cost of the residuals keeps the steps short until the fit is good, in any units.
            ridge = damping[live] * (1 + (z[live] ** 2).sum(axis=1)) + 1e-9
            trial = self.step(points[live], z[live], ridge, rows[live])
            trial_z, trial_cost = self.evaluate(trial, rows[live])
            gain = cost[live] - trial_cost
            better = gain > 0
            points[live[better]] = trial[better]
            z[live[better]] = trial_z[better]
            cost[live[better]] = trial_cost[better]
            settled = (np.abs(gain) < tolerance) & ((ridge < 1) | ~better)
            damping[live] *= np.where(better, 0.2, 8)
            live = live[~settled & (damping[live] < 1e12)]
        return points, cost


def minimize(
    target: Target,
    starts: Array,
    steps: int,
    tolerance: float,
    box: Box | None = None,
    perturbation: Perturbation | None = None,
) -> tuple[Array, Array]:
    """Minimise -log target from each of `starts` (n, D), until a step gains less than `tolerance`.

    Returns the points (n, D) and their costs (n,).
    """
    low, high = (np.broadcast_to(bound, starts.shape) for bound in box or holding(target, starts))
    fits = _Fits(target, starts, low, high, perturbation)
    width = target.held * starts.shape[1]
    points, costs = in_blocks(lambda rows: fits.solve(rows, steps, tolerance), width, np.arange(len(starts)))
    return target.problem.space.unwrap(points, target.centre), costs


def slide(target: Target, point: Array, box: Box, rng: np.random.Generator) -> tuple[Array, Array]:
    """Go on from where `minimize` met a constraint, which has no gradient to follow, by a random search."""
    values, vectors = np.linalg.eigh(target.curvature(point[None])[1][0] + 10 * np.eye(len(point)))
    lengths = np.geomspace(1e-3, 10, 200)[:, None] / np.sqrt(np.abs(values))
    for _ in range(30):
        steps = (rng.standard_normal(lengths.shape) * lengths) @ vectors.T
        trials = np.vstack([point, np.clip(point + steps, *box)])
        costs = -target(trials)
        point = trials[costs.argmin()]
    return point[None], costs.min(keepdims=True)
