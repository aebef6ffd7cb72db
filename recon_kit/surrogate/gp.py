"""A Gaussian process for a vector of outputs, on arrays alone."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..problem import Array, thin_svd
from .kernel import Frame, Kernel
from .kriging import STEP, Design, Kriging, trend
from .spectrum import Spectrum
from .tuning import Tuning, bands, tune

NEGLIGIBLE = 1e-3  # outputs come in units of the error level, so a smaller component cannot matter
Derivative = tuple[int, int, Array]  # the row of a point, an input axis, and the outputs' derivative (C,)


class GaussianProcess:
    """Outputs (N, C) at points (N, d), as `origin + weights(x) @ basis` with r principal components.

    Components that stand equally far above the simulator's noise form a band; without noise there is just one.
    Channels err together: the weights' error at x has the covariance sum_b v_b(x) loadings[b].T @ loadings[b].

    `remote` says how far each point is from the region of interest; the fit learns how much to discount remote
    ones. `warm` is an earlier fit's tuning, improved by up to `steps` steps; a cold start takes more.
    """

    def __init__(
        self,
        frame: Frame,
        points: Array,
        outputs: Array,
        derivatives: Sequence[Derivative] = (),
        remote: Array | None = None,
        warm: Tuning | None = None,
        steps: int = 10,
    ) -> None:
        rows, axes = (np.array([entry[i] for entry in derivatives], dtype=int) for i in (0, 1))
        self.design = Design.of(points, rows, axes, STEP * frame.scale)
        self.origin = outputs[0]
        differences = [slope * STEP * frame.scale[axis] for _, axis, slope in derivatives]
        observed = np.vstack([outputs - self.origin, *differences])
        self._remote = np.zeros(len(points)) if remote is None else remote
        start = Tuning(Kernel(frame, frame.prior()[0]))
        warm = start if warm is None else warm.moved(frame)
        self._decompose(observed, start.kernel)
        self._share = min(1.0, len(observed) / outputs.shape[1])
        self.tuning = self._tune(start, warm, steps if warm.fits else 5 * steps) if steps else warm
        if self.tuning.noise:  # a component that is given up as noise must be linear in the tuned inputs
            self._decompose(observed, self.tuning.kernel)
        self._solve()

    def _decompose(self, observed: Array, kernel: Kernel) -> None:
        """Components (observations, r) and basis (r, C); what a linear trend leaves comes first, largest first."""
        left, sizes, basis = (part.T for part in thin_svd(observed.T)[::-1])
        rank = max(1, int((sizes > 1e-14 * sizes[0]).sum()))
        components, basis = left[:, :rank] * sizes[:rank], basis[:rank]
        linear = self.design.observe(trend(kernel.warp(self.design.nodes)))
        slopes = np.linalg.lstsq(linear, components)[0]
        _, self._bends, rotation = thin_svd(components - linear @ slopes)
        self._components, self._linear, self.basis = components @ rotation.T, slopes @ rotation.T, rotation @ basis
        self._curved = int((self._bends > max(1e-11 * sizes[0], NEGLIGIBLE * min(self._bends[0], 1))).sum())

    def _spectrum(self, tuning: Tuning, count: int | None = None) -> Spectrum:
        return Spectrum(tuning, self.design, self._components[:, :count], self._remote)

    def _nuggets(self, tuning: Tuning) -> Array:
        if not tuning.noise or self.design.values <= len(tuning.kernel.power) + 1:
            return np.zeros(len(self.basis))
        return self._spectrum(tuning).nuggets(tuning.noise, self._share)

    def _tune(self, start: Tuning, warm: Tuning, steps: int) -> Tuning:
        """The better of a fit that interpolates and, if the runs look noisy, one that smooths."""
        if not (count := self._curved):
            return start

        def fit(tuning: Tuning) -> Tuning:
            return tune(tuning, self.design, self._components[:, :count], self._nuggets(tuning), self._remote, steps)

        exact = fit(warm.exact or warm)
        if self.design.values < len(start.kernel.power) + 5 or not (warm.noise or warm.thorough):
            return exact
        # Short length scales can explain noise away, so look for it under a kernel that is still smooth.
        smooth = warm if warm.noise else start
        if not (noise := self._spectrum(smooth, count).noise()):
            return exact
        smooth = fit(replace(smooth, noise=noise))
        # A kernel under which even neighbours are unrelated is noise by another name, and no rival.
        related = exact.kernel.factors(exact.kernel.warp(self.design.nodes[: self.design.values])).radial
        rival = self._spectrum(exact, count).exact_losses() if np.median(np.sort(related)[:, -2]) > 0.5 else None
        noise = self._spectrum(smooth, count).noise(rival)
        return replace(smooth, noise=noise, exact=exact) if noise else exact

    def _solve(self) -> None:
        self.kernel = kernel = self.tuning.kernel
        self._z = kernel.warp(self.design.nodes)
        matrix, discount = kernel(self._z), np.exp(self.tuning.discount) * self._remote
        self._bands, self._tilts, self.loadings = [], [], []
        alpha, self._slopes = np.empty_like(self._components), np.empty((self._z.shape[1] + 1, len(self.basis)))
        for nugget, columns in bands(nuggets := self._nuggets(self.tuning)):
            system, outputs = Kriging(self.design, matrix, self._z, nugget + discount), self._components[:, columns]
            alpha[:, columns], self._slopes[:, columns] = system.coefficients(outputs)
            root = np.linalg.qr(system.contrasts(outputs), mode="r") / np.sqrt(max(system.dof, 1))
            self.loadings.append(root @ np.eye(len(self.basis))[columns])
            self._bands.append((system, alpha[: self.design.values, columns]))
            self._tilts.append(np.sqrt(nugget) * (nuggets < nugget)[: self._curved] / self._bends[: self._curved])
        self._alpha, self.dof = self.design.spread(alpha), system.dof
        self.amplitudes = np.array([(loadings**2).sum() for loadings in self.loadings])

    def weights(self, points: Array) -> Array:
        """The predicted weights, (n, r)."""
        z = self.kernel.warp(points)
        return self.kernel(z, self._z) @ self._alpha + trend(z) @ self._slopes

    def slopes(self, points: Array) -> Array:
        """The derivatives of `weights`, (n, d, r)."""
        by_z = self.kernel.slopes(self.kernel.warp(points), self._z)
        curved = (by_z.reshape(-1, len(self._z)) @ self._alpha).reshape(*by_z.shape[:2], -1)
        return (curved + self._slopes[1:]) * self.kernel.warp_slope(points)[:, :, None]

    def _explain(self, z: Array) -> list[tuple[Array, Array]]:
        """Each band's (a, b) of `Kriging.explain`."""
        cross, basis = self.kernel(z, self._z), trend(z)
        parts = [system.explain(self.design.observe(cross.T), basis) for system, _ in self._bands]
        if len(parts) > 1:
            # Noise that runs like a stronger component has turned that one's direction, and no band sees it.
            curved = (cross @ self._alpha + basis @ (self._slopes - self._linear))[:, : self._curved]
            parts = [(a, np.vstack([b, (curved * tilt).T[tilt > 0]])) for (a, b), tilt in zip(parts, self._tilts)]
        return parts

    def variances(self, points: Array) -> Array:
        """Each band's v(x), (bands, n)."""
        z = self.kernel.warp(points)
        prior, parts = self.kernel.diagonal(z), self._explain(z)
        return np.array([np.maximum(prior - (a**2).sum(axis=0), 0) + (b**2).sum(axis=0) for a, b in parts]) + 1e-16

    def covariances(self, points: Array) -> Array:
        """The covariances whose diagonals are `variances`, (bands, n, n)."""
        z = self.kernel.warp(points)
        return self.kernel(z) + np.array([b.T @ b - a.T @ a for a, b in self._explain(z)])

    @property
    def nuggets(self) -> Array:
        """The variance of one more run's own error, in the units of `variances`."""
        return np.array([system.nugget[: self.design.values].min() + 1e-12 for system, _ in self._bands])

    @property
    def noise(self) -> float:
        """The standard deviation of the simulator's own noise in a typical channel; 0 if none shows."""
        return self.tuning.noise * np.sqrt(self._share)

    def held_out(self) -> tuple[Array, Array]:
        """Each point's squared error when it is predicted from the others, and the one expected: (bands, N)."""
        precision = np.array([np.diag(system.precision())[: len(alpha)] for system, alpha in self._bands]).clip(1e-150)
        squares = np.array([(alpha**2).sum(axis=1) for _, alpha in self._bands])
        return squares / precision**2, self.amplitudes[:, None] / precision + 1e-300

    def miscalibration(self, rows: Any = slice(None)) -> Array:
        """By what factor, if above 1, each band's variance is too small for those points' held-out errors."""
        return np.maximum(np.divide(*self.held_out())[:, rows].mean(axis=1), 1)
