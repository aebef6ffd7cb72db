"""The covariance function that all channels share, and the derivatives that tuning needs.

    k(x, x') = (1 + sum_j g_j z_j z'_j) (SE(r) + e Matern32(r)),   r = |(z - z') A|,   z_j = (x_j^p_j - 1) / p_j

The Box-Cox power p_j straightens rates and ratios. The first factor lets an amplitude enter exactly linearly, which
a squared exponential alone learns only from many runs. A is triangular, so ridges may run diagonally. The
rough part vanishes for a smooth model; at a kink it keeps the variance between runs honest.

The hyperparameters theta are, in order: log A_jj (d), log g (d), p (d), the shear A_ij / A_ii, and log e.
docs/method.md writes s, gamma and epsilon for z, g and e.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from george.kernels import ExpSquaredKernel
from scipy.spatial.distance import cdist
from scipy.special import exprel

from ..problem import Array

# Normal priors, as (mean, sd).
LOG_RATE_SD = 3.0  # about a length of 5 sqrt(d) spreads: smooth until the runs say otherwise
LOG_GAIN = (-2.0, 3.0)  # of all inputs together
POWER_SD = 0.7  # about the declared scale, so that linear, log and reciprocal are all in reach
SHEAR_SD = 0.35  # small, as there are many
LOG_ROUGHNESS = (0.0, 8.0)  # rough until the runs refute it
NO_ROUGHNESS = (-40.0, 1.0)
LEAST_LOG_ROUGHNESS = -27  # less would drown in the jitter
MAX_SHEARED = 12  # inputs; with more, the d^2 / 2 shears cannot be learnt from the runs that users can afford


@cache
def shear_pattern(d: int) -> Array:
    """Which entries of A, (d, d), are free beside the diagonal."""
    return np.tri(d, k=-1, dtype=bool) & (d <= MAX_SHEARED)


@dataclass(frozen=True)
class Frame:
    """Local coordinates for inputs that are logarithms of positive magnitudes. All arrays are (d,)."""

    centre: Array
    scale: Array  # how far the training points spread
    power: Array  # the power that the user's scale implies: 1 for linear, 0 for log
    kinks: bool = False  # whether to take the function for rough until the runs show otherwise

    @cached_property
    def prior(self) -> tuple[Array, Array]:
        """The mean and the standard deviation of theta."""
        d = len(self.centre)
        sizes = [d, d, d, shear_pattern(d).sum(), 1]
        roughness = LOG_ROUGHNESS if self.kinks else NO_ROUGHNESS
        mean = np.repeat([-np.log(5 * np.sqrt(d)), LOG_GAIN[0] - np.log(d), 0, 0, roughness[0]], sizes)
        mean[2 * d : 3 * d] = self.power
        sd = np.repeat([LOG_RATE_SD, LOG_GAIN[1], POWER_SD, SHEAR_SD, roughness[1]], sizes)
        return mean, sd


@dataclass(frozen=True)
class Factors:
    """The parts of k = linear * (smooth + rough), each (n, m)."""

    linear: Array
    smooth: Array
    rough: Array | float
    decay: Array | float  # e exp(-sqrt(3) r), from which the rough part's slope follows

    @cached_property
    def radial(self) -> Array:
        """The factor that depends on r."""
        return self.smooth + self.rough

    @cached_property
    def value(self) -> Array:
        """k itself."""
        return self.linear * self.radial

    @cached_property
    def steepness(self) -> Array:
        """-2 dk / d(r^2)."""
        return self.linear * (self.smooth + 3 * self.decay)


@cache
def _squared_exponential(d: int) -> ExpSquaredKernel:
    """exp(-r^2 / 2)."""
    return ExpSquaredKernel(1.0, ndim=d)


class Kernel:
    """Hyperparameters in a frame. george's matrix metric has wrong gradients, so we map the inputs ourselves."""

    def __init__(self, frame: Frame, theta: Array) -> None:
        d = len(frame.centre)
        self.frame = frame
        self.theta = theta
        self.rate = np.exp(theta[:d])
        self.gain = np.exp(theta[d : 2 * d])
        self.power = theta[2 * d : 3 * d]
        shear = np.eye(d)
        shear[shear_pattern(d)] = theta[3 * d : -1]
        self.metric = self.rate[:, None] * shear
        self.roughness = np.exp(theta[-1]) if theta[-1] > LEAST_LOG_ROUGHNESS else 0.0

    def moved(self, frame: Frame) -> Kernel:
        """Nearly the same function in another frame, as a warm start."""
        d = len(frame.centre)
        growth = np.log(frame.scale / self.frame.scale)
        theta = self.theta.copy()
        theta[:d] += growth
        theta[d : 2 * d] += 2 * growth
        return Kernel(frame, theta)

    def warp(self, points: Array) -> Array:
        """Inputs (n, d) to z (n, d), which the other methods take."""
        offset = points - self.frame.centre
        return offset * exprel(self.power * offset) / self.frame.scale

    def warp_slope(self, points: Array) -> Array:
        """dz / dpoints, (n, d)."""
        return np.exp(self.power * (points - self.frame.centre)) / self.frame.scale

    def factors(self, z: Array, other: Array | None = None) -> Factors:
        """The parts of k between each z and each `other`, which by default is z again."""
        mapped = [z @ self.metric] if other is None else [z @ self.metric, other @ self.metric]
        linear = 1 + (z * self.gain) @ (z if other is None else other).T
        smooth = _squared_exponential(z.shape[1]).get_value(*mapped)
        if not self.roughness:
            return Factors(linear, smooth, 0.0, 0.0)
        distance = cdist(np.sqrt(3) * mapped[0], np.sqrt(3) * mapped[-1])  # george's Matern would not give the decay
        decay = self.roughness * np.exp(-distance)
        return Factors(linear, smooth, decay * (1 + distance), decay)

    def __call__(self, z: Array, other: Array | None = None) -> Array:
        return self.factors(z, other).value

    def diagonal(self, z: Array) -> Array:
        """k(z, z), (n,)."""
        return (1 + z**2 @ self.gain) * (1 + self.roughness)

    def slopes(self, z: Array, other: Array, parts: Factors) -> Array:
        """dk / dz, (n, d, m), given the `factors` between them."""
        precision = self.metric @ self.metric.T
        towards = (other @ precision).T - (z @ precision)[:, :, None]
        return towards * parts.steepness[:, None] + (other * self.gain).T * parts.radial[:, None]

    def gradient(self, points: Array, parts: Factors, by_matrix: Array, by_z: Array) -> Array:
        """A loss's gradient in theta, from those in the symmetric kernel matrix (n, n) and directly in z (n, d)."""
        z = self.warp(points)
        pull = by_matrix * parts.steepness
        by_mapped = 2 * (pull @ z - pull.sum(axis=1)[:, None] * z) @ self.metric
        by_metric = z.T @ by_mapped
        through_linear = (by_matrix * parts.radial) @ z
        by_z = by_z + by_mapped @ self.metric.T + 2 * through_linear * self.gain
        return np.concatenate(
            [
                (by_metric * self.metric).sum(axis=1),
                self.gain * (z * through_linear).sum(axis=0),
                (by_z * self._z_by_power(points)).sum(axis=0),
                (by_metric * self.rate[:, None])[shear_pattern(len(self.rate))],
                [(by_matrix * parts.linear * parts.rough).sum()],
            ]
        )

    def _z_by_power(self, points: Array) -> Array:
        step = 1e-5
        offset = points - self.frame.centre
        change = exprel((self.power + step) * offset) - exprel((self.power - step) * offset)
        return offset * change / (2 * step * self.frame.scale)

    def tangents(self, points: Array, parts: Factors, alpha: Array, slopes: Array) -> Array:
        """The derivatives in theta of the fit `k @ alpha + z @ slopes` at its own points: (theta, n, r)."""
        z = self.warp(points)
        dz = self._z_by_power(points)
        mapped = z @ self.metric
        pulled = mapped @ self.metric.T
        rows, columns = np.nonzero(shear_pattern(len(self.rate)))

        def smoothed(matrix: Array, factors: Array) -> Array:
            """`matrix @ (factor * alpha)` for each column of factors (n, k), in one product: (k, n, r)."""
            weighted = (factors[:, :, None] * alpha[:, None]).reshape(len(alpha), -1)
            return (matrix @ weighted).reshape(len(alpha), -1, alpha.shape[1]).swapaxes(0, 1)

        # Each of these moves r^2 / 2 by a product (u - u') (v - v') of two coordinates' differences.
        u = np.hstack([pulled, pulled, z[:, rows] * self.rate[rows]])
        v = np.hstack([z, dz, mapped[:, columns]])
        u_rows = u.T[:, :, None]
        v_rows = v.T[:, :, None]
        steepness = parts.steepness
        stretched = u_rows * (smoothed(steepness, v) - v_rows * (steepness @ alpha))
        stretched += v_rows * smoothed(steepness, u) - smoothed(steepness, u * v)
        by_rate, by_power, by_shear = np.split(stretched, [z.shape[1], 2 * z.shape[1]])

        gain = self.gain[:, None, None]
        z_rows = z.T[:, :, None]
        dz_rows = dz.T[:, :, None]
        linear = smoothed(parts.radial, z)
        by_power += gain * (dz_rows * linear + z_rows * smoothed(parts.radial, dz)) + dz_rows * slopes[:, None]
        by_roughness = (parts.linear * parts.rough) @ alpha
        return np.concatenate([by_rate, gain * z_rows * linear, by_power, by_shear, [by_roughness]])
