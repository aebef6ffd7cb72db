"""The log posterior on the unit cube, for any stand-in for the simulator."""

from collections.abc import Callable

import numpy as np

from ..problem import Array, Problem, in_blocks
from ..problem.likelihood import Residuals


class Forward:
    """A map from the model's unit coordinates (n, d) to `channels` (n, C), by way of r *weights*.

    Here the weights are the misses of the data; an emulator has far fewer. `residuals` takes them in place of the
    misses, and gives `width` numbers.
    """

    def __init__(self, problem: Problem, channels: Callable[[Array], Array]) -> None:
        self.problem, self.channels = problem, channels
        self.width = len(problem.likelihood.target)
        self.residuals: Residuals = problem.likelihood.residuals

    def weights(self, points: Array) -> Array:
        """(n, r)."""
        return self.problem.likelihood.misses(self.channels(points))

    def slopes(self, points: Array) -> Array:
        """The derivatives of the weights, (n, d, r)."""
        n, d = points.shape
        steps = np.where(points < 0.5, 1e-7, -1e-7)[:, :, None]
        allowed = self.problem.prior.allows((points[:, None] + steps * np.eye(d)).reshape(-1, d))
        steps = np.where(allowed.reshape(n, d, 1), steps, -steps)  # away from a constraint
        moved = np.clip(points[:, None] + steps * np.eye(d), 0, 1).reshape(-1, d)
        return (self.weights(moved).reshape(n, d, -1) - self.weights(points)[:, None]) / steps


class Density:
    """-log posterior = |z|^2 / 2 + rest, at rows of unit coordinates: the model's, then the error model's.

    With `physical`, given priors count by their density in physical units, which defines the MAP.
    """

    def __init__(self, forward: Forward, physical: bool = False) -> None:
        self.forward, self.prior, self.d = forward, forward.problem.prior, len(forward.problem.names)
        self.tilt = self.prior.tilt * physical
        # Very many channels make each evaluation dear and the posterior plain, so fewer points will do.
        self.thrift = float(np.clip(np.sqrt(2000 / forward.width), 0.35, 1))

    def log_prior(self, points: Array) -> Array:
        """Without bounds and constraints."""
        return self.prior.log_density(points) - points @ self.tilt

    def terms(self, points: Array) -> tuple[Array, Array]:
        """z and rest at allowed points."""
        z, rest = self.forward.residuals(self.forward.weights(points[:, : self.d]), points[:, self.d :])
        return z, rest - self.log_prior(points)

    def log_inside(self, points: Array) -> Array:
        """The log density at allowed points."""
        z, rest = self.terms(points)
        return -np.einsum("nk,nk->n", z, z) / 2 - rest

    def __call__(self, points: Array) -> Array:
        result, allowed = np.full(len(points), -np.inf), self.prior.allows(points)
        if allowed.any():
            result[allowed] = in_blocks(self.log_inside, self.forward.width, points[allowed])
        return np.where(np.isfinite(result), result, -np.inf)

    def linearize(self, points: Array, at: Array) -> tuple[Array, Array, Array]:
        """dz (n, D, K), and the cost's gradient (n, D) and Gauss-Newton Hessian where the residuals are `at`."""
        (n, size), d = points.shape, self.d
        weights, slopes = self.forward.weights(points[:, :d]), self.forward.slopes(points[:, :d])
        # Differences along the linearised output: those of a GP's own predictions would be mostly rounding.
        steps = np.where(points < 0.5, 1e-6, -1e-6)
        steps[:, :d] = 1e-6 * (1 + np.abs(weights).max(axis=1)[:, None] / (np.abs(slopes).max(axis=2) + 1e-100))
        moved, levels = np.repeat(weights[:, None], size + 1, 1), np.repeat(points[:, None, d:], size + 1, 1)
        moved[:, 1 : d + 1] += steps[:, :d, None] * slopes
        levels[:, d + 1 :] += steps[:, d:, None] * np.eye(size - d)
        z, rest = self.forward.residuals(moved.reshape(n * (size + 1), -1), levels.reshape(n * (size + 1), -1))
        z, rest = z.reshape(n, size + 1, -1), rest.reshape(n, -1)
        jacobian = (z[:, 1:] - z[:, :1]) / steps[:, :, None]
        hessian = jacobian @ jacobian.transpose(0, 2, 1)
        # In expectation, error parameters are independent of the model's and have twice this curvature.
        hessian[:, d:, :d], hessian[:, :d, d:] = 0, 0
        hessian[:, d:, d:] *= 2
        slope, curvature = self.prior_derivatives(points)
        hessian += curvature[:, :, None] * np.eye(size) + self.prior.coupling
        slope += (rest[:, 1:] - rest[:, :1]) / steps + np.einsum("nik,nk->ni", jacobian, at)
        return jacobian, np.where(np.isfinite(slope), slope, 0), np.where(np.isfinite(hessian), hessian, 0)

    def curvature(self, points: Array) -> tuple[Array, Array]:
        """The cost's gradient and Gauss-Newton Hessian."""
        return self.linearize(points, self.terms(points)[0])[1:]

    def prior_derivatives(self, points: Array) -> tuple[Array, Array]:
        """Gradient of -log prior and the positive part of its second derivatives, each (n, D)."""
        if not self.prior.factors:
            return np.zeros_like(points), np.zeros_like(points)
        size, step = points.shape[1], 1e-5
        stencil = np.vstack([np.zeros(size), step * np.eye(size), -step * np.eye(size)])
        around = np.clip(points, 2 * step, 1 - 2 * step)[:, None] + stencil
        cost = -self.log_prior(around.reshape(-1, size)).reshape(len(points), -1)
        above, below = cost[:, 1 : size + 1], cost[:, size + 1 :]
        return (above - below) / (2 * step), np.maximum(above + below - 2 * cost[:, :1], 0) / step**2
