"""A Gaussian process for a vector of outputs, on arrays alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..problem import Array
from .components import Components
from .kernel import Frame, Kernel
from .kriging import STEP, Design, Kriging, solve_lower, trend
from .tuning import Tuning, bands

COLD_EFFORT = 5  # times the steps of a warm start


class Derivative(NamedTuple):
    """Of all outputs (C,), at the point in `row`, along one input."""

    row: int
    axis: int
    slope: Array


@dataclass(frozen=True)
class Band:
    """Components that stand equally far above the simulator's noise. Without noise there is just one band."""

    system: Kriging
    columns: Array
    loadings: Array  # (k, r): at x, the weights' error has the covariance v(x) loadings' loadings
    tilt: Array  # how far the band's noise may have turned each stronger component


@dataclass(frozen=True)
class GaussianProcess:
    """Outputs as `origin + weights(x) @ basis`, with r principal components that share one kernel."""

    origin: Array  # (C,)
    components: Components
    tuning: Tuning
    bands: Sequence[Band]
    alpha: Array  # (observations, r), the weights of the kernel's columns
    beta: Array  # (d + 1, r), those of the trend's

    @property
    def basis(self) -> Array:
        """(r, C)."""
        return self.components.basis

    @property
    def kernel(self) -> Kernel:
        """With its tuned hyperparameters."""
        return self.tuning.kernel

    @property
    def dof(self) -> int:
        """The observations beyond those that the trend takes."""
        return self.bands[0].system.dof

    @property
    def noise(self) -> float:
        """The standard deviation of the simulator's own noise in a typical channel; 0 if none shows."""
        return self.tuning.noise * np.sqrt(self.components.dilution)

    @cached_property
    def amplitudes(self) -> Array:
        """(bands,): the squared error of the whole output is `amplitudes @ variances(x)`."""
        return np.array([(band.loadings**2).sum() for band in self.bands])

    @cached_property
    def nuggets(self) -> Array:
        """(bands,): the variance of one more run's own error, in the units of `variances`."""
        values = self.components.design.values
        return np.array([band.system.nugget[:values].min() + 1e-12 for band in self.bands])

    @cached_property
    def _nodes(self) -> Array:
        return self.kernel.warp(self.components.design.nodes)

    @cached_property
    def _node_weights(self) -> Array:
        return self.components.design.spread(self.alpha)

    def weights(self, points: Array) -> Array:
        """The predicted weights, (n, r)."""
        z = self.kernel.warp(points)
        return self._mean(z, self.kernel(z, self._nodes))

    def _mean(self, z: Array, cross: Array) -> Array:
        return cross @ self._node_weights + z @ self.beta[1:] + self.beta[0]

    def tangent(self, points: Array) -> tuple[Array, Array]:
        """The `weights` and their derivatives, (n, d, r)."""
        z = self.kernel.warp(points)
        parts = self.kernel.factors(z, self._nodes)
        by_z = self.kernel.slopes(z, self._nodes, parts)
        curved = (by_z.reshape(-1, len(self._nodes)) @ self._node_weights).reshape(*points.shape, -1)
        return self._mean(z, parts.value), (curved + self.beta[1:]) * self.kernel.warp_slope(points)[:, :, None]

    def _explain(self, z: Array) -> tuple[Array, list[tuple[Array, Array]]]:
        """The weights, and each band's (a, b) of `Kriging.explain`."""
        cross = self.kernel(z, self._nodes)
        weights = self._mean(z, cross)
        basis = trend(z)
        parts = []
        for band in self.bands:
            a, b = band.system.explain(self.components.design.observe(cross.T), basis)
            if band.tilt.any():  # noise that runs like a stronger component has turned it, and no band sees that
                curved = (weights - basis @ self.components.linear)[:, : len(band.tilt)]
                b = np.vstack([b, (curved * band.tilt).T[band.tilt > 0]])
            parts.append((a, b))
        return weights, parts

    def predict(self, points: Array) -> tuple[Array, Array]:
        """The weights (n, r), and each band's variance v(x), (bands, n)."""
        z = self.kernel.warp(points)
        prior = self.kernel.diagonal(z)
        weights, parts = self._explain(z)
        variances = [np.maximum(prior - (a**2).sum(axis=0), 0) + (b**2).sum(axis=0) for a, b in parts]
        return weights, np.array(variances) + 1e-16

    def covariances(self, points: Array) -> Array:
        """The covariances whose diagonals are the variances, (bands, n, n)."""
        z = self.kernel.warp(points)
        return self.kernel(z) + np.array([b.T @ b - a.T @ a for a, b in self._explain(z)[1]])

    @cached_property
    def held_out(self) -> tuple[Array, Array]:
        """Each point's squared error when it is predicted from the others, and the one expected: (bands, N)."""
        values = self.components.design.values
        precision = np.array([(band.system.precision_root()[:, :values] ** 2).sum(axis=0) for band in self.bands])
        precision = precision.clip(1e-150)
        squares = np.array([(self.alpha[:values, band.columns] ** 2).sum(axis=1) for band in self.bands])
        return squares / precision**2, self.amplitudes[:, None] / precision + 1e-300

    def overconfidence(self, rows: Array | slice = slice(None)) -> Array:
        """(bands,): the mean ratio of squared to expected leave-one-out error at these points, and at least 1."""
        return np.fmax(np.divide(*self.held_out)[:, rows].mean(axis=1), 1)

    def forecast_ratios(self, rows: Array) -> Array:
        """Squared error over claimed variance, (bands, len(rows)), had the points in `rows` come last, in that order.

        Each is predicted from the points before it alone: these are Dawid's (1984) prequential errors.
        """
        design = self.components.design
        groups = [[row, *(design.values + np.flatnonzero(design.rows == row))] for row in rows]
        later = np.concatenate(groups)[::-1]
        places = len(later) - 1 - np.cumsum([0, *map(len, groups[:-1])])
        ratios = []
        for band, amplitude in zip(self.bands, self.amplitudes):
            # In reverse order, the triangular factor of the precision conditions each on all that precede it.
            factor = np.linalg.qr(band.system.precision_root()[:, later]).R
            squares = (solve_lower(factor.T, self.alpha[later][:, band.columns]) ** 2).sum(axis=1)
            earlier = (amplitude * self.dof - squares.sum()) / max(self.dof - len(later), 1)
            ratios.append(squares[places] / (max(earlier, 1e-6 * amplitude) + 1e-300))
        return np.array(ratios)


def fit_gp(
    frame: Frame,
    points: Array,
    outputs: Array,
    derivatives: Sequence[Derivative] = (),
    remoteness: Array | None = None,
    warm: Tuning | None = None,
    steps: int = 10,
) -> GaussianProcess:
    """Fit outputs (N, C) at points (N, d).

    A run's nugget is its `remoteness` (N,) times a discount that the fit learns. `warm` is an earlier fit's
    tuning, which is improved by up to `steps` steps; a cold start takes more.
    """
    rows = np.array([derivative.row for derivative in derivatives], dtype=int)
    axes = np.array([derivative.axis for derivative in derivatives], dtype=int)
    design = Design.of(points, rows, axes, STEP * frame.scale)
    differences = [slope * STEP * frame.scale[axis] for _, axis, slope in derivatives]
    observations = np.vstack([outputs - outputs[0], *differences])
    if remoteness is None:
        remoteness = np.zeros(len(points))
    default = Tuning(Kernel(frame, frame.prior[0]))
    components = Components.of(design, remoteness, observations, default.kernel)
    tuning = default if warm is None else warm.moved(frame)
    if steps:
        tuning = components.tuned(default, tuning, COLD_EFFORT * steps if tuning.cold else steps)
    if tuning.noise:  # a component that is given up as noise must be linear in the tuned inputs
        components = Components.of(design, remoteness, observations, tuning.kernel)
    return _conditioned(outputs[0], components, tuning)


def _conditioned(origin: Array, components: Components, tuning: Tuning) -> GaussianProcess:
    z = tuning.kernel.warp(components.design.nodes)
    matrix = tuning.kernel(z)
    discount = np.exp(tuning.discount) * components.remoteness
    nuggets = components.nuggets(tuning)
    alpha = np.empty_like(components.scores)
    beta = np.empty_like(components.linear)
    solved = []
    for nugget, columns in bands(nuggets):
        system = Kriging(components.design, matrix, z, nugget + discount)
        scores = components.scores[:, columns]
        alpha[:, columns], beta[:, columns] = system.coefficients(scores)
        root = np.linalg.qr(system.contrasts(scores), mode="r") / np.sqrt(max(system.dof, 1))
        loadings = root @ np.eye(len(nuggets))[columns]
        stronger = nuggets[: len(components.bends)] < nugget
        solved.append(Band(system, columns, loadings, np.sqrt(nugget) * stronger / components.bends))
    return GaussianProcess(origin, components, tuning, solved, alpha, beta)
