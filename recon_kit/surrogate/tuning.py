"""Hyperparameters by restricted maximum likelihood, with damped Fisher scoring."""

from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter

import numpy as np

from ..problem import Array
from .kernel import Frame, Kernel
from .kriging import Design, Kriging, RestrictedLikelihood

COMPONENTS = 12  # the leading ones, to which the kernel is tuned
WEIGHT_POWER = 0.4  # of a component's size: large ones matter most, but small ones also tell of the kernel
LOG_DISCOUNT = (-8.0, 6.0)  # mean and sd of the log variance that a remoteness of 1 adds to a run
LOG_NUGGET_FACTOR = (0.0, 4.0)  # nuggets are relative to the kernel, which would else turn rough to outgrow them
PRIOR_REACH = 4  # standard deviations, beyond which no hyperparameter goes
COLD_SHIFTS = (0.0, 1.2, 2.4, 3.6)  # of all log rates: at first they may be off by orders of magnitude
SMOOTH_START = (-20, -16, 0)  # log roughness, log discount and log nugget factor
SMALLEST_GAIN = 0.01  # in log likelihood, for each hyperparameter, that is worth a step
LONGEST_STEP = 1.5  # in prior standard deviations, of at most 2


@dataclass(frozen=True)
class Tuning:
    """A kernel, the log `discount` of remote runs, and the sd of the simulator's noise in a component."""

    kernel: Kernel
    discount: float = LOG_DISCOUNT[0]
    noise: float = 0.0
    cold: bool = True  # whether it has never been fitted
    exact: Tuning | None = None  # the best fit without noise, kept as a warm start

    def moved(self, frame: Frame) -> Tuning:
        """In another frame."""
        return replace(self, kernel=self.kernel.moved(frame), exact=self.exact and self.exact.moved(frame))


@dataclass(frozen=True)
class _Band:
    """Components (observations, r) that share a nugget, and their weights in the loss."""

    nugget: float
    components: Array
    weights: Array


@dataclass(frozen=True)
class _Objective:
    """The -log posterior of the kernel's theta, the log discount and the log of a factor on all nuggets."""

    frame: Frame
    design: Design
    bands: list[_Band]
    remoteness: Array

    @cached_property
    def mean(self) -> Array:
        return np.append(self.frame.prior[0], [LOG_DISCOUNT[0], LOG_NUGGET_FACTOR[0]])

    @cached_property
    def sd(self) -> Array:
        return np.append(self.frame.prior[1], [LOG_DISCOUNT[1], LOG_NUGGET_FACTOR[1]])


class _Trial:
    """The objective at one point. The loss is infinite where the kernel matrix overflows."""

    def __init__(self, objective: _Objective, theta: Array) -> None:
        self._objective = objective
        self._offset = np.clip((theta - objective.mean) / objective.sd, -PRIOR_REACH, PRIOR_REACH)
        self.theta = objective.mean + self._offset * objective.sd
        self.kernel = Kernel(objective.frame, self.theta[:-2])
        z = self.kernel.warp(objective.design.nodes)
        self._factors = self.kernel.factors(z)
        self._nuggets = []
        self._fits = []
        try:
            for band in objective.bands:
                sources = np.column_stack([objective.remoteness, np.full(objective.design.values, band.nugget)])
                self._nuggets.append(np.exp(self.theta[-2:]) * sources)
                system = Kriging(objective.design, self._factors.value, z, self._nuggets[-1].sum(axis=1))
                self._fits.append(RestrictedLikelihood(system, band.components, band.weights))
            loss = sum(fit.loss for fit in self._fits) + self._offset @ self._offset / 2
        except ValueError:
            loss = np.inf
        self.loss = loss if np.isfinite(loss) else np.inf

    @cached_property
    def derivatives(self) -> tuple[Array, Array]:
        """The loss's gradient (p,) and expected curvature (p, p)."""
        design = self._objective.design
        d = len(self.kernel.power)
        gradient = self._offset / self._objective.sd
        curvature = np.diag(self._objective.sd**-2)
        for fit, nuggets in zip(self._fits, map(design.errors, self._nuggets)):
            by_matrix, by_basis = fit.gradients()
            by_nodes = design.spread(design.spread(by_matrix).T)
            by_z = design.spread(by_basis)[:, 1:]
            gradient[:-2] += self.kernel.gradient(design.nodes, self._factors, by_nodes, by_z)
            gradient[-2:] += np.diag(by_matrix) @ nuggets
            tangents = self.kernel.tangents(design.nodes, self._factors, design.spread(fit.alpha), fit.slopes[1:])
            tangents[2 * d : 3 * d] *= np.sqrt(2)  # a power acts like a parameter of the mean, at twice the curvature
            of_kernel = design.observe(tangents.swapaxes(0, 1).reshape(len(design.nodes), -1))
            curvature += fit.information(np.hstack([of_kernel, *nuggets.T[:, :, None] * fit.alpha]))
        return gradient, curvature


def _improved(objective: _Objective, best: _Trial, steps: int) -> _Trial:
    """Up to `steps` of Fisher scoring, damped as by Levenberg and Marquardt."""
    unit = np.minimum(objective.sd, 2)
    damping = 1.0
    for _ in range(steps if np.isfinite(best.loss) else 0):
        gradient, curvature = best.derivatives
        ridge = np.diag(damping / unit**2 + 1e-13 * np.diag(curvature))
        step = -np.linalg.solve(curvature + ridge, gradient)
        step /= max(1, np.abs(step / unit).max() / LONGEST_STEP)
        promised = -step @ (gradient + curvature @ step / 2)
        if not promised > SMALLEST_GAIN * len(step):
            break
        trial = _Trial(objective, best.theta + step)
        achieved = (best.loss - trial.loss) / promised
        if achieved > 0:
            best = trial
        if achieved > 0.6:
            damping /= 4
        elif achieved <= 0.2:
            damping *= 6
    return best


def bands(nuggets: Array) -> list[tuple[float, Array]]:
    """Each distinct nugget, with the components that have it. Without noise there is just one."""
    return [(float(nugget), np.flatnonzero(nuggets == nugget)) for nugget in np.unique(nuggets)]


def tune(start: Tuning, design: Design, components: Array, nuggets: Array, remoteness: Array, steps: int) -> Tuning:
    """Improve the kernel for the leading `components` (observations, r), in at most `steps` from each start."""
    frame = start.kernel.frame
    d = len(frame.centre)
    count = max(1, min(COMPONENTS, len(components) - d - 1))
    sizes = np.linalg.norm(components[:, :count], axis=0)
    weights = (sizes / sizes[0]) ** WEIGHT_POWER
    above_noise = [
        _Band(nugget, components[:, columns], weights[columns])
        for nugget, columns in bands(nuggets[: len(sizes)])
        if nugget < 1
    ]
    if len(components) < d + 3 or not above_noise:
        return start
    objective = _Objective(frame, design, above_noise, remoteness)
    theta = start.kernel.theta
    starts = [np.append(theta, [start.discount, 0])]
    if frame.kinks and start.cold:  # rough and smooth are separate optima, and a smooth function lets far runs count
        starts.append(np.append(theta[:-1], SMOOTH_START))
    is_rate = np.arange(len(objective.mean)) < d
    loss = attrgetter("loss")
    results = []
    for first in starts:
        ladder = [_Trial(objective, first + shift * is_rate) for shift in (COLD_SHIFTS if start.cold else [0])]
        results.append(_improved(objective, min(ladder, key=loss), steps))
    best = min(results, key=loss)
    return Tuning(best.kernel, float(best.theta[-2]), start.noise, cold=False)
