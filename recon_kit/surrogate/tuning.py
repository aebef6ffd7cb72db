"""Hyperparameters by restricted maximum likelihood."""

from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter

import numpy as np

from ..problem import Array
from .kernel import Frame, Kernel
from .kriging import Design, Fit, Kriging

COMPONENTS = 12
DISCOUNT_PRIOR = (-8.0, 6.0)  # mean and sd of the log variance that a remoteness of 1 adds to a run
Group = tuple[float, Array, Array]


@dataclass(frozen=True)
class Tuning:
    """A kernel, the log `discount` of remote runs, and the sd of the simulator's noise in a component."""

    kernel: Kernel
    discount: float = DISCOUNT_PRIOR[0]
    noise: float = 0.0
    fits: int = 0  # how often it has been improved
    exact: "Tuning | None" = None  # the best fit without noise, kept as a warm start

    @property
    def thorough(self) -> bool:
        """Whether the next fit should try other explanations too: kinks and noise. That takes most of the time."""
        return self.fits % 3 == 0

    def moved(self, frame: Frame) -> "Tuning":
        """In another frame."""
        return replace(self, kernel=self.kernel.moved(frame), exact=self.exact and self.exact.moved(frame))


def prior(frame: Frame) -> list[Array]:
    """Mean and standard deviation of the kernel's hyperparameters, the discount, and the log of a factor on all
    nuggets. They are relative to the kernel, which would otherwise turn rough merely to outgrow them."""
    return [np.append(first, rest) for first, *rest in zip(frame.prior(), DISCOUNT_PRIOR, (0, 4))]


def bands(nuggets: Array) -> list[tuple[float, Array]]:
    """Each distinct nugget, with the components that have it. Without noise there is just one."""
    return [(float(nugget), np.flatnonzero(nuggets == nugget)) for nugget in np.unique(nuggets)]


class Trial:
    """The -log posterior of the hyperparameters in `prior`. A group is a band's nugget, components and weights."""

    def __init__(self, theta: Array, frame: Frame, design: Design, groups: list[Group], remote: Array) -> None:
        self.theta, self.kernel, self._design = theta, Kernel(frame, theta[:-2]), design
        z, (mean, self._sd) = self.kernel.warp(design.nodes), prior(frame)
        self._factors, self._offset = self.kernel.factors(z), (theta - mean) / self._sd
        self._nuggets = [np.exp(theta[-2:]) * np.column_stack([remote, 0 * remote + group[0]]) for group in groups]
        systems = [Kriging(design, self._factors.value, z, parts.sum(axis=1)) for parts in self._nuggets]
        self._fits = [Fit(system, *group[1:]) for system, group in zip(systems, groups)]
        self.loss = sum(fit.loss for fit in self._fits) + self._offset @ self._offset / 2

    @cached_property
    def derivatives(self) -> tuple[Array, Array]:
        """The loss's gradient and expected curvature."""
        design, kernel, d = self._design, self.kernel, len(self.kernel.power)
        gradient, curvature = self._offset / self._sd, np.diag(self._sd**-2)
        for fit, nuggets in zip(self._fits, map(design.errors, self._nuggets)):
            by_matrix, by_basis = fit.gradients()
            by_nodes, by_z = design.spread(design.spread(by_matrix).T), design.spread(by_basis)[:, 1:]
            gradient[:-2] += kernel.gradient(design.nodes, self._factors, by_nodes, by_z)
            gradient[-2:] += np.diag(by_matrix) @ nuggets
            tangents = kernel.tangents(design.nodes, self._factors, design.spread(fit.alpha), fit.slopes[1:])
            tangents[2 * d : 3 * d] *= np.sqrt(2)  # a power acts like a parameter of the mean, at twice the curvature
            tangents = np.hstack([design.observe(np.hstack(list(tangents))), *nuggets.T[:, :, None] * fit.alpha])
            curvature += fit.information(tangents)
        return gradient, curvature


def tune(start: Tuning, design: Design, components: Array, nuggets: Array, remote: Array, steps: int) -> Tuning:
    """Improve the kernel for the leading `components` (observations, r), in at most `steps` of Fisher scoring."""
    frame = start.kernel.frame
    d, (mean, sd) = len(frame.centre), prior(frame)
    sizes = np.linalg.norm(components[:, : max(1, min(COMPONENTS, len(components) - d - 1))], axis=0)
    weights = (sizes / sizes[0]) ** 0.4  # large components matter most, but small ones also tell of the kernel
    groups = [(nugget, components[:, c], weights[c]) for nugget, c in bands(nuggets[: len(sizes)]) if nugget < 1]
    if len(components) < d + 3 or not groups:
        return start

    def at(theta: Array) -> Trial:
        return Trial(np.clip(theta, mean - 4 * sd, mean + 4 * sd), frame, design, groups, remote)

    def improved(theta: Array) -> Trial:
        # At first the length scales may be off by orders of magnitude, and the loss has plateaus.
        shifts = [0] if start.fits else [0, 1.2, 2.4, 3.6]
        ladder = [at(theta + shift * (np.arange(len(mean)) < d)) for shift in shifts]
        best, damping, unit = min(ladder, key=attrgetter("loss")), 1.0, np.minimum(sd, 2)
        for _ in range(steps):
            gradient, curvature = best.derivatives
            step = -np.linalg.solve(curvature + np.diag(damping / unit**2 + 1e-13 * np.diag(curvature)), gradient)
            step /= max(1, np.abs(step / unit).max() / 1.5)
            if not (promised := -step @ (gradient + curvature @ step / 2)) > 0.002 * len(step):
                break
            kept = (best.loss - (trial := at(best.theta + step)).loss) / promised
            best, damping = trial if kept > 0 else best, damping * (0.25 if kept > 0.6 else 1 if kept > 0.2 else 6)
        return best

    theta = start.kernel.theta
    starts = [np.append(theta, [start.discount, 0])]
    if frame.wary and start.thorough:  # rough and smooth are separate optima; a smooth function lets far runs count
        other = (-20, min(start.discount, -16)) if theta[-1] > -10 else (-2, start.discount)
        starts.append(np.append(theta[:-1], [*other, 0]))
    best = min(map(improved, starts), key=attrgetter("loss"))
    return Tuning(best.kernel, float(best.theta[-2]), start.noise, start.fits + 1)
