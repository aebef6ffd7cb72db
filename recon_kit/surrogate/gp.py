"""A Gaussian process for a vector of outputs, on arrays alone."""

from collections.abc import Sequence
from dataclasses import replace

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

    The error of the weights at x has the covariance `variance(x) * loadings.T @ loadings`: channels err
    together. `remote` says how far each point is from the region of interest; the fit learns how much to
    discount remote ones. `warm` is an earlier fit's tuning, improved by about `steps` evaluations; a cold
    start takes more.
    """

    def __init__(
        self,
        frame: Frame,
        points: Array,
        outputs: Array,
        derivatives: Sequence[Derivative] = (),
        remote: Array | None = None,
        warm: Tuning | None = None,
        steps: int = 30,
    ) -> None:
        rows, axes = (np.array([entry[i] for entry in derivatives], dtype=int) for i in (0, 1))
        self.design = Design.of(points, rows, axes, STEP * frame.scale)
        self.origin = outputs[0]
        differences = [slope * STEP * frame.scale[axis] for _, axis, slope in derivatives]
        observed = np.vstack([outputs - self.origin, *differences])
        self._remote = np.zeros(len(points)) if remote is None else remote
        start = Tuning.initial(frame)
        warm = start if warm is None else warm.moved(frame)
        self._components, self.basis, self._curved = self._decompose(observed, start.kernel)
        self._share = min(1.0, len(observed) / outputs.shape[1])
        self.tuning = self._tune(start, warm, steps if warm.fitted else 3 * steps) if steps else warm
        if self.tuning.noise:  # a component that is given up as noise must be linear in the tuned inputs
            self._components, self.basis, self._curved = self._decompose(observed, self.tuning.kernel)
        self._solve()

    def _decompose(self, observed: Array, kernel: Kernel) -> tuple[Array, Array, int]:
        """Components (observations, r) and basis (r, C); what a linear trend leaves comes first, largest first."""
        left, sizes, basis = (part.T for part in thin_svd(observed.T)[::-1])
        rank = max(1, int((sizes > 1e-14 * sizes[0]).sum()))
        components, basis = left[:, :rank] * sizes[:rank], basis[:rank]
        linear = self.design.observe(trend(kernel.warp(self.design.nodes)))
        curved = components - linear @ np.linalg.lstsq(linear, components)[0]
        _, bends, rotation = thin_svd(curved)
        return (
            components @ rotation.T,
            rotation @ basis,
            int((bends > max(1e-11 * sizes[0], NEGLIGIBLE * min(bends[0], 1))).sum()),
        )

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
        # Short length scales can explain noise away, so look for it under a kernel that is still smooth.
        smooth = warm if warm.noise else start
        if self.design.values < len(start.kernel.power) + 5 or not (noise := self._spectrum(smooth, count).noise()):
            return exact
        smooth = fit(replace(smooth, noise=noise, fitted=True))
        # A kernel under which even neighbours are unrelated is noise by another name, and no rival.
        related = np.sort(exact.kernel.factors(exact.kernel.warp(self.design.nodes[: self.design.values])).radial)[
            :, -2
        ]
        rival = self._spectrum(exact, count).exact_losses() if np.median(related) > 0.5 else None
        noise = self._spectrum(smooth, count).noise(rival)
        return replace(smooth, noise=noise, exact=exact) if noise else exact

    def _solve(self) -> None:
        self.kernel = kernel = self.tuning.kernel
        self._z = kernel.warp(self.design.nodes)
        matrix, discount = kernel(self._z), np.exp(self.tuning.discount) * self._remote
        alpha, contrasts = np.empty_like(self._components), np.empty_like(self._components)
        self._slopes = np.empty((self._z.shape[1] + 1, len(self.basis)))
        groups = bands(self._nuggets(self.tuning))
        systems = [Kriging(self.design, matrix, self._z, nugget + discount) for nugget, _ in groups]
        self._system, z = systems[0], self._z[: self.design.values]
        for system, (_, columns) in zip(systems, groups):
            alpha[:, columns], self._slopes[:, columns] = system.coefficients(self._components[:, columns])
            ratio = 1 if system is systems[0] else np.median(self._variance(system, z) / self._variance(systems[0], z))
            contrasts[:, columns] = system.contrasts(self._components[:, columns]) * np.sqrt(ratio)
        self._alpha, self._observed_alpha = self.design.spread(alpha), alpha
        self.dof = self._system.dof
        self.loadings = np.linalg.qr(contrasts, mode="r") / np.sqrt(max(self.dof, 1))

    def weights(self, points: Array) -> Array:
        """The predicted weights, (n, r)."""
        z = self.kernel.warp(points)
        return self.kernel(z, self._z) @ self._alpha + trend(z) @ self._slopes

    def slopes(self, points: Array) -> Array:
        """The derivatives of `weights`, (n, d, r)."""
        by_z = self.kernel.slopes(self.kernel.warp(points), self._z)
        curved = (by_z.reshape(-1, len(self._z)) @ self._alpha).reshape(*by_z.shape[:2], -1)
        return (curved + self._slopes[1:]) * self.kernel.warp_slope(points)[:, :, None]

    def _explain(self, system: Kriging, z: Array) -> tuple[Array, Array]:
        return system.explain(self.design.observe(self.kernel(z, self._z).T), trend(z))

    def _variance(self, system: Kriging, z: Array) -> Array:
        known, unknown = self._explain(system, z)
        return np.maximum(self.kernel.diagonal(z) - (known**2).sum(axis=0), 0) + (unknown**2).sum(axis=0) + 1e-16

    def variance(self, points: Array) -> Array:
        """The variance v(x) that all components share, (n,)."""
        return self._variance(self._system, self.kernel.warp(points))

    def covariance(self, points: Array) -> Array:
        """The covariance whose diagonal is `variance`, (n, n)."""
        z = self.kernel.warp(points)
        known, unknown = self._explain(self._system, z)
        return self.kernel(z) - known.T @ known + unknown.T @ unknown

    @property
    def nugget(self) -> float:
        """The variance of one more run's own error, in the units of `variance`."""
        return float(self._system.nugget[: self.design.values].min()) + 1e-12

    @property
    def noise(self) -> float:
        """The standard deviation of the simulator's own noise in a typical channel; 0 if none shows."""
        return self.tuning.noise * np.sqrt(self._share)

    def held_out(self) -> tuple[Array, Array]:
        """Each point's error (N, r) when it is predicted from the others, and the variance (N,) expected."""
        precision = np.maximum(np.diag(self._system.precision())[: self.design.values], 1e-300)
        return self._observed_alpha[: self.design.values] / precision[:, None], 1 / precision

    def miscalibration(self) -> Array:
        """Each point's squared held-out error over the expected one, (N,)."""
        errors, expected = self.held_out()
        return (errors**2).sum(axis=1) / (expected * (self.loadings**2).sum() + 1e-300)
