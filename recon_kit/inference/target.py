"""The log posterior on the unit cube: the one place where a simulator's outputs meet the data."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.spatial import KDTree

from ..problem import Array, Observer, Problem, in_blocks
from ..problem.joint import JointReduced
from ..surrogate import Emulator

DIFFERENCE = 1e-6  # the step of a finite difference, in unit coordinates


class Forward(Protocol):
    """A simulator or a stand-in: outputs (n, R) are `origin + change(weights(points))`, for slow points (n, d)."""

    @property
    def origin(self) -> Array:
        """(R,)."""

    def weights(self, points: Array) -> Array:
        """(n, r)."""

    def tangent(self, points: Array) -> tuple[Array, Array]:
        """The weights and their derivatives, (n, d, r)."""

    def change(self, weights: Array) -> Array:
        """(n, R)."""

    def outputs(self, points: Array) -> Array:
        """(n, R)."""


@dataclass(frozen=True)
class Tabulated:
    """A `Forward` that knows the outputs (N, R) at `points` (N, d) and nothing between them."""

    points: Array
    table: Array
    origin: Array

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.points)

    def outputs(self, points: Array) -> Array:
        return self.table[self._tree.query(points)[1]]

    def weights(self, points: Array) -> Array:
        return self.outputs(points) - self.origin

    def tangent(self, points: Array) -> tuple[Array, Array]:
        return self.weights(points), np.zeros((*points.shape, len(self.origin)))

    def change(self, weights: Array) -> Array:
        return weights


def differences(problem: Problem, channels: Array, centre: Array) -> Array:
    """Channels (n, C) less `centre` (C,), by the short way where they wrap."""
    parts = problem.likelihood.parts.values()
    return (
        np.hstack([part.likelihood.unwrap(channels[:, part.channels], centre[part.channels]) for part in parts])
        - centre
    )


def window(problem: Problem, points: Array) -> Array:
    """A centre (D,) for each periodic parameter's period that puts its seam in the widest gap between `points`."""
    ordered = np.sort(points % 1, axis=0)
    gaps = np.diff(ordered, axis=0, append=ordered[:1] + 1)
    seam = np.take_along_axis(ordered + gaps / 2, gaps.argmax(axis=0)[None], axis=0)[0]
    return np.where(problem.space.periodic, (seam + 0.5) % 1, 0.5)


@dataclass(frozen=True)
class Target:
    """-log posterior = |z|^2 / 2 + rest, at points (n, D) of unit coordinates. z are standardised residuals.

    The domain is the unit cube around `centre`, which differs from 1/2 only for periodic parameters. With
    `physical`, given priors count by their density in physical units, which defines the MAP.
    """

    problem: Problem
    observer: Observer
    forward: Forward
    centre: Array
    reduced: JointReduced | None  # a short cut from the weights to z and rest
    physical: bool = False
    gaps: Emulator | None = field(default=None, kw_only=True)  # a better one for the channels that have no datum

    @classmethod
    def of(cls, problem: Problem, observer: Observer, forward: Forward, around: Array | None = None) -> Target:
        """With the periodic parameters' periods laid around the points `around` (n, D)."""
        centre = np.full(problem.space.size, 0.5) if around is None else window(problem, around)
        reduced = None
        if isinstance(forward, Emulator) and observer.direct and not forward.logs:
            reduced = problem.likelihood.reduced(np.nan_to_num(forward.origin), forward.basis)
        return cls(problem, observer, forward, centre, reduced)

    def for_map(self) -> Target:
        """The same with `physical` set."""
        return replace(self, physical=True)

    @property
    def d(self) -> int:
        """The number of slow parameters."""
        return self.problem.space.d

    @cached_property
    def width(self) -> int:
        """How many numbers one evaluation goes through."""
        if self.reduced:
            return self.reduced.width
        return max(len(self.forward.origin), len(self.problem.likelihood.target))

    @property
    def held(self) -> int:
        """How many of those its caller holds. An emulator's outputs stay inside `residuals`."""
        if isinstance(self.forward, Emulator):
            return min(self.width, max(len(self.forward.basis), len(self.problem.likelihood.target)))
        return self.width

    @property
    def effort(self) -> float:
        """A factor on numbers of particles. Very many channels make each one dear, and the posterior plain."""
        return float(np.clip(np.sqrt(500 / self.width), 0.35, 1))

    def channels(self, points: Array) -> Array:
        """What the data are compared with, (n, C)."""
        channels = self.observer(self.forward.outputs(points[:, : self.d]), points)
        if self.gaps is None:
            return channels
        return np.where(self.problem.likelihood.observed, channels, self._in_gaps.channels(points))

    @property
    def _in_gaps(self) -> Target:
        assert self.gaps is not None
        return Target(self.problem, self.observer, self.gaps, self.centre, None)

    def channel_errors(self, points: Array) -> Array:
        """The standard deviations (n, C) that an emulator's error gives `channels`."""
        errors = self._forward_errors(points)
        if self.gaps is None:
            return errors
        return np.where(self.problem.likelihood.observed, errors, self._in_gaps.channel_errors(points))

    def _forward_errors(self, points: Array) -> Array:
        emulator = self.forward
        if not isinstance(emulator, Emulator):
            return np.zeros((len(points), len(self.problem.likelihood.target)))
        if self.observer.direct:
            return emulator.output_errors(points[:, : self.d])
        weights, variances = emulator.predict(points[:, : self.d])
        squares = []
        for loadings in emulator.loadings:  # linearised at the first point
            steps = 1e-3 / (np.linalg.norm(loadings, axis=1, keepdims=True) + 1e-100)
            moved = emulator.origin + emulator.change(weights[0] + np.vstack([0 * loadings[0], steps * loadings]))
            channels = self.observer(moved, np.repeat(points[:1], len(moved), axis=0))
            squares.append(((differences(self.problem, channels[1:], channels[0]) / steps) ** 2).sum(axis=0))
        return np.sqrt(variances.T @ np.array(squares))

    @cached_property
    def _origin_misses(self) -> Array:
        """Subtracting changes from these keeps the digits of data on a large offset."""
        return np.nan_to_num(self.problem.likelihood.target - self.forward.origin)

    def residuals(self, weights: Array, points: Array) -> tuple[Array, Array]:
        """z (n, K) and the likelihood's part of rest (n,), for the outputs that `weights` stand for."""
        if self.reduced:
            return self.reduced(weights, points[:, self.problem.space.error])
        return in_blocks(self._unreduced, self.width, weights, points)

    def _unreduced(self, weights: Array, points: Array) -> tuple[Array, Array]:
        change = self.forward.change(weights)
        z, rest = self._residuals_of(change, points)
        if isinstance(self.forward, Emulator):
            # Where an emulator leaves the likelihood's domain, as with a negative rate, that is its error and no
            # evidence. No run has left the domain, so hold it to their range.
            outside = ~np.isfinite(z.sum(axis=1) + rest)
            if outside.any():
                z[outside], rest[outside] = self._residuals_of(
                    change[outside].clip(*self.forward.extent), points[outside]
                )
        return z, rest

    def _residuals_of(self, change: Array, points: Array) -> tuple[Array, Array]:
        likelihood = self.problem.likelihood
        if self.observer.direct:
            misses = self._origin_misses - change
        else:
            misses = likelihood.misses(self.observer(self.forward.origin + change, points))
        return likelihood.residuals(misses, points[:, self.problem.space.error])

    def log_prior(self, points: Array) -> Array:
        """(n,), without bounds and constraints."""
        prior = self.problem.prior
        if self.physical:
            return prior.log_density(points) - points @ prior.tilt
        return prior.log_density(points)

    def terms(self, points: Array) -> tuple[Array, Array]:
        """z (n, K) and rest (n,), at allowed points."""
        z, rest = self.residuals(self.forward.weights(points[:, : self.d]), points)
        return z, rest - self.log_prior(points)

    def allows(self, points: Array) -> Array:
        """Which points lie in the domain and meet the constraints, (n,)."""
        allowed = self.problem.prior.allows(points)
        periodic = self.problem.space.periodic
        if periodic.any():
            allowed &= (np.abs(points - self.centre)[:, periodic] <= 0.5).all(axis=1)
        return allowed

    def on_domain(self, log_density: Callable[[Array], Array], points: Array) -> Array:
        """`log_density` (n,) where it is allowed and defined, and -inf elsewhere."""
        result = np.full(len(points), -np.inf)
        allowed = self.allows(points)
        if allowed.any():
            result[allowed] = in_blocks(log_density, self.width, points[allowed])
        return np.where(np.isfinite(result), result, -np.inf)

    def _log_density(self, points: Array) -> Array:
        z, rest = self.terms(points)
        return -np.einsum("nk,nk->n", z, z) / 2 - rest

    def __call__(self, points: Array) -> Array:
        """The log posterior, (n,)."""
        return self.on_domain(self._log_density, points)

    def linearize(self, points: Array, z: Array) -> tuple[Array, Array, Array]:
        """dz (n, D, K), and the cost's gradient (n, D) and Gauss-Newton Hessian (n, D, D) at the residuals `z`."""
        n, size = points.shape
        d = self.d
        weights, slopes = self.forward.tangent(points[:, :d])
        # Differences along the linearised output: those of a GP's own predictions would be mostly rounding.
        steps = np.where(points < 0.5, DIFFERENCE, -DIFFERENCE)
        largest = np.fmax.reduce(np.abs(weights), axis=1)[:, None]
        steps[:, :d] *= np.fmin(1 + largest / (np.fmax.reduce(np.abs(slopes), axis=2) + 1e-100), 1e3)
        moved_weights = np.repeat(weights[:, None], size + 1, axis=1)
        moved_weights[:, 1 : d + 1] += steps[:, :d, None] * slopes
        moved = np.repeat(points[:, None], size + 1, axis=1)
        moved[:, 1:] += steps[:, :, None] * np.eye(size)
        moved_z, rest = self.residuals(moved_weights.reshape(n * (size + 1), -1), moved.reshape(-1, size))
        moved_z = moved_z.reshape(n, size + 1, -1)
        rest = rest.reshape(n, -1)

        jacobian = (moved_z[:, 1:] - moved_z[:, :1]) / steps[:, :, None]
        hessian = jacobian @ jacobian.transpose(0, 2, 1)
        # In expectation, error parameters are independent of the others and have twice this curvature.
        first = self.problem.space.error.start
        hessian[:, first:, :first] = 0
        hessian[:, :first, first:] = 0
        hessian[:, first:, first:] *= 2
        gradient, curvature = self.prior_derivatives(points)
        hessian += curvature[:, :, None] * np.eye(size) + self.problem.prior.coupling
        gradient += (rest[:, 1:] - rest[:, :1]) / steps + np.einsum("nik,nk->ni", jacobian, z)
        return jacobian, np.where(np.isfinite(gradient), gradient, 0), np.where(np.isfinite(hessian), hessian, 0)

    def curvature(self, points: Array) -> tuple[Array, Array]:
        """The cost's gradient (n, D) and Gauss-Newton Hessian (n, D, D)."""
        return self.linearize(points, self.terms(points)[0])[1:]

    def prior_derivatives(self, points: Array) -> tuple[Array, Array]:
        """The gradient of -log prior and the positive part of its second derivatives, each (n, D)."""
        if not self.problem.prior.factors:
            return np.zeros_like(points), np.zeros_like(points)
        size = points.shape[1]
        step = 10 * DIFFERENCE
        stencil = np.vstack([np.zeros(size), step * np.eye(size), -step * np.eye(size)])
        inside = np.where(self.problem.space.periodic, points, np.clip(points, 2 * step, 1 - 2 * step))
        cost = -self.log_prior((inside[:, None] + stencil).reshape(-1, size)).reshape(len(points), -1)
        above = cost[:, 1 : size + 1]
        below = cost[:, size + 1 :]
        bend = above + below - 2 * cost[:, :1]
        return (above - below) / (2 * step), np.maximum(bend, 0) / step**2
