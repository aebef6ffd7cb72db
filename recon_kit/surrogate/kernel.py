"""The covariance function that all channels share, and the gradient of a loss through it.

    k(x, x') = (1 + sum_j g_j z_j z'_j) (SE(r) + e Matern32(r)),   r = |(z - z') A|,   z_j = (x_j^p_j - 1) / p_j

The power p_j straightens rates and ratios. The first factor lets an amplitude enter exactly linearly, which
a squared exponential alone learns only from many runs. A is triangular, so ridges may run diagonally. The
rough part vanishes for a smooth model; at a kink it keeps the variance between runs honest.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from george.kernels import ExpKernel, ExpSquaredKernel
from scipy.special import exprel

from ..problem import Array


@dataclass(frozen=True)
class Frame:
    """Local coordinates for inputs that are logarithms of positive magnitudes. All arrays are (d,)."""

    centre: Array
    scale: Array  # how far the training points spread
    power: Array  # the power that the user's scale implies: 1 for linear, 0 for log
    wary: bool = False  # whether to take the function for rough until the runs show otherwise

    def prior(self) -> tuple[Array, Array]:
        """Mean and standard deviation of the hyperparameters: log 1/length, log g, power, shear and log e."""
        d = len(self.centre)
        sizes = [d, d, d, d * (d - 1) // 2, 1]
        mean = np.repeat([-np.log(5 * np.sqrt(d)), -2 - np.log(d), 0, 0, 0 if self.wary else -40], sizes)
        sd = np.repeat([3, 3, 0.7, 0.35, 8 if self.wary else 1], sizes)
        mean[2 * d : 3 * d] = self.power
        return mean, sd


class Factors:
    """k = linear * radial, each (n, m). `decay` is exp(-sqrt(3) r), from which Matern 3/2 and its slope follow."""

    def __init__(self, linear: Array, smooth: Array, decay: Array | float, roughness: float) -> None:
        self.linear, self._smooth, self._decay = linear, smooth, roughness * decay
        self.rough = self._decay - self._decay * np.log(decay + 1e-300)
        self.radial = smooth + self.rough
        self.value = linear * self.radial

    @property
    def steepness(self) -> Array:
        """-2 dk / d(r^2)."""
        return self.linear * (self._smooth + 3 * self._decay)


@cache
def _unit_kernels(d: int) -> tuple[ExpSquaredKernel, ExpKernel]:
    return ExpSquaredKernel(1.0, ndim=d), ExpKernel(1 / 3, ndim=d)  # george's metric is the squared length


class Kernel:
    """Hyperparameters in a frame. george's matrix metric has wrong gradients, so we map inputs ourselves."""

    def __init__(self, frame: Frame, theta: Array) -> None:
        self.frame, self.theta, d = frame, theta, len(frame.centre)
        self.gain, self.power = np.exp(theta[d : 2 * d]), theta[2 * d : 3 * d]
        self._rate, self._below = np.exp(theta[:d]), np.tri(d, k=-1, dtype=bool)
        shear = np.eye(d)
        shear[self._below] = theta[3 * d : -1]
        self.metric = self._rate[:, None] * shear
        self.roughness = np.exp(theta[-1]) * (theta[-1] > -27)  # less would drown in the jitter

    def moved(self, frame: Frame) -> "Kernel":
        """Nearly the same function in another frame, as a warm start."""
        growth = np.log(frame.scale / self.frame.scale)
        return Kernel(frame, self.theta + np.pad([*growth, *2 * growth], (0, len(self.theta) - 2 * len(growth))))

    def warp(self, points: Array) -> Array:
        """Inputs (n, d) to z, which the other methods take."""
        offset = points - self.frame.centre
        return offset * exprel(self.power * offset) / self.frame.scale

    def warp_slope(self, points: Array) -> Array:
        """dz / dpoints."""
        return np.exp(self.power * (points - self.frame.centre)) / self.frame.scale

    def factors(self, z: Array, other: Array | None = None) -> Factors:
        """The parts of k between each z and each `other`."""
        mapped = z @ self.metric, None if other is None else other @ self.metric
        smooth, decay = _unit_kernels(z.shape[1])
        decay = decay.get_value(*mapped) if self.roughness else 0.0
        linear = 1 + (z * self.gain) @ (z if other is None else other).T
        return Factors(linear, smooth.get_value(*mapped), decay, self.roughness)

    def __call__(self, z: Array, other: Array | None = None) -> Array:
        return self.factors(z, other).value

    def diagonal(self, z: Array) -> Array:
        """k(z, z), (n,)."""
        return (1 + z**2 @ self.gain) * (1 + self.roughness)

    def slopes(self, z: Array, other: Array) -> Array:
        """dk / dz, (n, d, m)."""
        parts, precision = self.factors(z, other), self.metric @ self.metric.T
        towards = (other @ precision).T - (z @ precision)[:, :, None]
        return towards * parts.steepness[:, None] + (other * self.gain).T * parts.radial[:, None]

    def gradient(self, points: Array, parts: Factors, by_matrix: Array, by_z: Array) -> Array:
        """A loss's gradient in theta, from those in the kernel matrix (symmetric) and directly in z."""
        z, by_linear, pull = self.warp(points), by_matrix * parts.radial, by_matrix * parts.steepness
        by_mapped = 2 * (pull @ z - pull.sum(axis=1)[:, None] * z) @ self.metric
        by_metric, spread = z.T @ by_mapped, by_linear @ z
        by_z = by_z + by_mapped @ self.metric.T + 2 * spread * self.gain
        return np.concatenate(
            [
                (by_metric * self.metric).sum(axis=1),
                self.gain * (z * spread).sum(axis=0),
                (by_z * self._by_power(points)).sum(axis=0),
                (by_metric * self._rate[:, None])[self._below],
                [(by_matrix * parts.linear * parts.rough).sum()],
            ]
        )

    def _by_power(self, points: Array) -> Array:
        offset, step = points - self.frame.centre, 1e-5
        change = exprel((self.power + step) * offset) - exprel((self.power - step) * offset)
        return offset * change / (2 * step * self.frame.scale)

    def tangents(self, points: Array, parts: Factors, alpha: Array, slopes: Array) -> Array:
        """The derivatives in theta of the fit `k @ alpha + z @ slopes` at its own points: (theta, n, r)."""
        z, dz, steepness = self.warp(points).T[:, :, None], self._by_power(points).T[:, :, None], parts.steepness
        mapped = np.tensordot(self.metric.T, z, 1)
        pulled, gain = np.tensordot(self.metric, mapped, 1), self.gain[:, None, None]

        def stretched(one: Array, other: Array) -> Array:
            """The change as r^2 / 2 grows by the product of two coordinates' differences."""
            pull = steepness * (one - one.T)
            return pull @ (other * alpha) - other * (pull @ alpha)

        spread, d_spread = parts.radial @ (z * alpha), parts.radial @ (dz * alpha)
        by_rate, by_power = np.swapaxes([stretched(one, np.array(pair)) for one, *pair in zip(pulled, z, dz)], 0, 1)
        by_power += gain * (dz * spread + z * d_spread) + dz * slopes[:, None]
        by_shear = [rate * stretched(z[axis], mapped[:axis]) for axis, rate in enumerate(self._rate)]
        return np.concatenate([by_rate, gain * z * spread, by_power, *by_shear, [parts.linear * parts.rough @ alpha]])
