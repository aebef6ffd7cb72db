"""Hyperparameters by restricted maximum likelihood."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from ..problem import Array
from .kernel import Frame, Kernel
from .kriging import Design, Kriging

COMPONENTS = 12
DISCOUNT_PRIOR = (-8.0, 6.0)  # mean and sd of the log variance that a remoteness of 1 adds to a run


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


def bands(nuggets: Array) -> list[tuple[float, Array]]:
    """Each distinct nugget, with the components that have it. Without noise there is just one."""
    return [(float(nugget), np.flatnonzero(nuggets == nugget)) for nugget in np.unique(nuggets)]


def tune(start: Tuning, design: Design, components: Array, nuggets: Array, remote: Array, steps: int) -> Tuning:
    """Improve the kernel for the leading `components` (observations, r), in about `steps` evaluations."""
    frame = start.kernel.frame
    d = len(frame.centre)
    sizes = np.linalg.norm(components[:, : max(1, min(COMPONENTS, len(components) - d - 1))], axis=0)
    weights = (sizes / sizes[0]) ** 0.4  # large components matter most, but small ones also tell of the kernel
    groups = [(nugget, columns) for nugget, columns in bands(nuggets[: len(sizes)]) if nugget < 1]
    if len(components) < d + 3 or not groups:
        return start
    mean, sd = (np.append(*pair) for pair in zip(frame.prior(), DISCOUNT_PRIOR))
    # tanh keeps theta in range. Bounds would make L-BFGS-B open with a leap that its line search cannot undo.
    unit, reach = np.minimum(sd / 4, 0.5), 4 * sd

    def objective(scaled: Array) -> tuple[float, Array]:
        squashed = np.tanh(scaled * unit / reach)
        theta = mean + reach * squashed
        kernel = Kernel(frame, theta[:-1])
        z = kernel.warp(design.nodes)
        factors, discount = kernel.factors(z), np.exp(theta[-1]) * remote
        systems = [Kriging(design, factors.value, z, nugget + discount) for nugget, _ in groups]
        terms = [system.loss(components[:, c], weights[c]) for system, (_, c) in zip(systems, groups)]
        loss, by_matrix, by_basis = (np.sum(term, axis=0) for term in zip(*terms))
        by_nodes = design.spread(design.spread(by_matrix).T)
        gradient = kernel.gradient(design.nodes, factors, by_nodes, design.spread(by_basis)[:, 1:])
        gradient = np.append(gradient, np.diag(by_matrix)[: design.values] @ discount) + (theta - mean) / sd**2
        return loss + (((theta - mean) / sd) ** 2).sum() / 2, gradient * unit * (1 - squashed**2)

    def squeezed(theta: Array) -> Array:
        return np.arctanh(np.clip((theta - mean) / reach, -0.9, 0.9)) * reach / unit

    def improved(theta: Array) -> OptimizeResult:
        first = squeezed(theta)
        if not start.fits:  # the length scales may be off by orders of magnitude, and the loss has plateaus
            ladder = [squeezed(theta + shift * (np.arange(len(mean)) < d)) for shift in (0, 1.2, 2.4, 3.6)]
            first = min(ladder, key=lambda scaled: objective(scaled)[0])
        options = {"maxfun": steps, "maxiter": steps, "maxls": 8, "gtol": 0.05, "ftol": 1e-7, "maxcor": 20}
        return minimize(objective, first, jac=True, method="L-BFGS-B", options=options)

    starts = [np.append(start.kernel.theta, start.discount)]
    if frame.wary and start.thorough:  # rough and smooth are separate optima
        starts.append(starts[0].copy())
        starts[1][-2] = -20 if starts[0][-2] > -10 else -2
    theta = mean + reach * np.tanh(min(map(improved, starts), key=lambda result: result.fun).x * unit / reach)
    return Tuning(Kernel(frame, theta[:-1]), float(theta[-1]), start.noise, start.fits + 1)
