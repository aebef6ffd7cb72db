"""Hyperparameters and the simulator's own noise, by restricted maximum likelihood."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh, qr
from scipy.optimize import minimize

from .._opt import opt
from ..problem import Array
from .kernel import Kernel
from .kriging import JITTER, Design, Kriging, trend

COMPONENTS = opt("pcs", 12)


@dataclass(frozen=True)
class Tuning:
    """A fitted kernel, and the standard deviation of the simulator's noise in each component."""

    kernel: Kernel
    noise: float = 0.0
    far: float = opt("far0", -8.0)
    loss: float = np.inf


def bands(nuggets: Array) -> list[tuple[float, Array]]:
    """Each distinct nugget, with the components that have it. Without noise there is just one."""
    return [(float(nugget), np.flatnonzero(nuggets == nugget)) for nugget in np.unique(nuggets)]


def tune(
    start: Tuning, design: Design, components: Array, nuggets: Array, remote: Array, steps: int
) -> Tuning:
    """Improve the kernel for the leading `components` (observations, r), in at most `steps` evaluations."""
    frame = start.kernel.frame
    dof = len(components) - len(frame.centre) - 1
    sizes = np.linalg.norm(components, axis=0)
    count = min(COMPONENTS, int(np.ceil(dof * opt("pcfrac", 1.0))), len(sizes))
    weights = np.where(nuggets[:count] < 1, (sizes[:count] / sizes[0]) ** opt("wpow", 0.4), 0)
    if dof < opt("mindof", 2) or not weights.any():
        return start
    weights *= min(1, opt("wtot", 12) / weights.sum())
    groups = [(nugget, columns) for nugget, columns in bands(nuggets[:count]) if nugget < 1]
    mean, sd = frame.prior()
    mean, sd = np.append(mean, opt("far0", -8.0)), np.append(sd, opt("farsd", 6.0))
    unit = np.minimum(sd, 1.0) / np.sqrt(dof * weights.sum()) * 3  # roughly whitens the problem

    def objective(scaled: Array) -> tuple[float, Array]:
        theta = mean + unit * scaled
        kernel = Kernel(frame, theta[:-1])
        z = kernel.warp(design.nodes)
        factors, discount = kernel.factors(z), np.exp(theta[-1]) * remote
        systems = [Kriging(design, factors[0] * factors[1], z, nugget + discount) for nugget, _ in groups]
        terms = [system.loss(components[:, c], weights[c]) for system, (_, c) in zip(systems, groups)]
        loss, by_matrix, by_basis = (sum(term) for term in zip(*terms))
        by_nodes = design.spread(design.spread(by_matrix).T)
        gradient = kernel.gradient(design.nodes, factors, by_nodes, design.spread(by_basis)[:, 1:])
        gradient = np.append(gradient, np.diag(by_matrix)[: design.values] @ discount)
        return loss + (((theta - mean) / sd) ** 2).sum() / 2, unit * (gradient + (theta - mean) / sd**2)

    reach = 3.5 * sd / unit
    first = np.clip((np.append(start.kernel.theta, start.far) - mean) / unit, -reach, reach)
    options = {"maxfun": steps, "maxiter": steps, "maxls": 6, "gtol": 0.05, "ftol": 1e-6, "maxcor": 20}
    best = minimize(
        objective, first, jac=True, method="L-BFGS-B", bounds=np.c_[-reach, reach], options=options
    )
    theta = mean + unit * best.x
    return Tuning(Kernel(frame, theta[:-1]), start.noise, float(theta[-1]), float(best.fun))


class Spectrum:
    """The components in the eigenbasis of the kernel, where smooth signal decays and noise stays level."""

    def __init__(self, kernel: Kernel, design: Design, components: Array, discount: Array) -> None:
        z = kernel.warp(design.nodes[: design.values])
        contrasts = qr(trend(z))[0][:, z.shape[1] + 1 :]
        values, vectors = eigh(contrasts.T @ (kernel(z) + np.diag(discount)) @ contrasts)
        self.values = np.maximum(values, 0)[:, None] + JITTER
        self.power = (vectors.T @ contrasts.T @ components[: design.values]) ** 2 + 1e-300
        self.ladder = 10.0 ** np.arange(-12, 4.0)  # nuggets, relative to a component's amplitude

    def _losses(self, noise: Array) -> Array:
        """-log likelihood for each noise level, nugget and component."""
        shape = self.values / self.ladder + 1
        energy, log_det = (1 / shape).T @ self.power, np.log(shape).sum(axis=0)[:, None]
        variance = noise[:, None, None] ** 2
        return (energy / variance + log_det + len(shape) * np.log(variance)) / 2

    def exact_losses(self) -> Array:
        """-log likelihood of each component if there is no noise."""
        amplitude = (self.power / self.values).mean(axis=0)
        return (len(self.values) * (1 + np.log(amplitude)) + np.log(self.values).sum()) / 2

    def noise(self, rival: Array | None = None) -> float:
        """The noise level that the components share, or 0 unless it beats the `rival` losses of an exact fit."""
        count, rival = len(self.values), self.exact_losses() if rival is None else rival
        levels = np.sqrt(np.quantile(self.power[: -(-count // 3)].mean(axis=0), 0.3)) * np.geomspace(
            0.05, 20, 25
        )
        # A channel that is free of noise must not hide the noise of the others.
        gains = np.maximum(rival - self._losses(levels).min(axis=1), -count).sum(axis=1)
        return float(levels[gains.argmax()]) if gains.max() > opt("ngain", 4) else 0.0

    def nuggets(self, noise: float, share: float) -> Array:
        """Each component's nugget, on a ladder so coarse that a few factorisations serve them all.

        Components that stand out of the noise hold only `share` of the variance that the others show.
        """
        best = self.ladder[self._losses(np.array([noise]))[0].argmin(axis=0)]
        return np.where(best >= 1, 1e3, 30.0 ** np.round(np.log(best * share) / np.log(30)).clip(max=-1))
