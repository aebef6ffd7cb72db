"""The covariance function that all channels share, and the gradient of a loss through it.

    k(x, x') = (1 + sum_j g_j z_j z'_j) exp(-|(z - z') A|^2 / 2),   z_j = (x_j^p_j - 1) / p_j

The power p_j straightens rates and ratios. The first factor lets an amplitude enter exactly linearly, which
a squared exponential alone learns only from many runs. A is triangular, so ridges may run diagonally.
"""

from dataclasses import dataclass

import numpy as np
from george.kernels import ExpSquaredKernel
from scipy.special import exprel

from ..problem import Array


@dataclass(frozen=True)
class Frame:
    """Local coordinates for inputs that are logarithms of positive magnitudes. All arrays are (d,)."""

    centre: Array
    scale: Array  # how far the training points spread
    power: Array  # the power that the user's scale implies: 1 for linear, 0 for log

    def prior(self) -> tuple[Array, Array]:
        """Mean and standard deviation of the hyperparameters: log 1/length, log g, power and shear."""
        d = len(self.centre)
        sizes = [d, d, d, d * (d - 1) // 2]
        mean = np.repeat([-np.log(5.0 * np.sqrt(d)), -2.0 - np.log(d), 0, 0], sizes)
        sd = np.repeat([3.0, 3.0, 0.7, 0.35], sizes)
        mean[2 * d : 3 * d] = self.power
        return mean, sd


class Kernel:
    """Hyperparameters in a frame. george's matrix metric has wrong gradients, so we map inputs ourselves."""

    def __init__(self, frame: Frame, theta: Array) -> None:
        self.frame, self.theta, d = frame, theta, len(frame.centre)
        self.gain, self.power = np.exp(theta[d : 2 * d]), theta[2 * d : 3 * d]
        self._rate, self._below = np.exp(theta[:d]), np.tri(d, k=-1, dtype=bool)
        shear = np.eye(d)
        shear[self._below] = theta[3 * d :]
        self.metric = self._rate[:, None] * shear
        self._unit = _UNIT_KERNELS.get(d) or _UNIT_KERNELS.setdefault(d, ExpSquaredKernel(1.0, ndim=d))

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

    def factors(self, z: Array, other: Array | None = None) -> tuple[Array, Array]:
        """The linear and the squared-exponential factor, each (n, m)."""
        linear = 1 + (z * self.gain) @ (z if other is None else other).T
        return linear, self._unit.get_value(z @ self.metric, None if other is None else other @ self.metric)

    def __call__(self, z: Array, other: Array | None = None) -> Array:
        linear, smooth = self.factors(z, other)
        smooth *= linear
        return smooth

    def diagonal(self, z: Array) -> Array:
        """k(z, z), (n,)."""
        return 1 + z**2 @ self.gain

    def slopes(self, z: Array, other: Array) -> Array:
        """dk / dz, (n, d, m)."""
        linear, smooth = self.factors(z, other)
        precision = self.metric @ self.metric.T
        towards = (other @ precision).T - (z @ precision)[:, :, None]
        return (towards * linear[:, None] + (other * self.gain).T) * smooth[:, None]

    def gradient(self, points: Array, factors: tuple[Array, Array], by_matrix: Array, by_z: Array) -> Array:
        """A loss's gradient in theta, from those in the kernel matrix (symmetric) and directly in z."""
        z, (linear, smooth) = self.warp(points), factors
        by_linear = by_matrix * smooth
        pull = by_linear * linear
        by_mapped = 2 * (pull @ z - pull.sum(axis=1)[:, None] * z) @ self.metric
        by_metric, spread = z.T @ by_mapped, by_linear @ z
        by_z = by_z + by_mapped @ self.metric.T + 2 * spread * self.gain
        offset, step = points - self.frame.centre, 1e-5
        by_power = offset * (exprel((self.power + step) * offset) - exprel((self.power - step) * offset))
        return np.concatenate(
            [
                (by_metric * self.metric).sum(axis=1),
                self.gain * (z * spread).sum(axis=0),
                (by_z * by_power).sum(axis=0) / (2 * step * self.frame.scale),
                (by_metric * self._rate[:, None])[self._below],
            ]
        )


_UNIT_KERNELS: dict[int, ExpSquaredKernel] = {}
