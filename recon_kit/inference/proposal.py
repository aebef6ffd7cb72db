"""A proposal that covers the whole posterior: started from outside, then adapted by importance sampling.

Particles grown outward from a mode creep along a thin ridge and look converged long before they are. We
start instead from fits to perturbed data, which land on the ridge, out to beyond its ends.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..problem import Array, in_blocks
from .density import Density
from .descent import descend, holding
from .mixture import Mixture, effective_size, log_sum_exp

MAX_MODES = 24


def cost_range(size: int) -> float:
    """How far -log p rises above its minimum over all but a negligible part of a posterior."""
    return size / 2 + 3 * np.sqrt(size) + 6


def favour_tails(points: Array, weights: Array) -> Array:
    """A proposal must be best where the posterior is rare: a chain sticks wherever it is too thin."""
    offsets = (points - np.average(points, 0, weights)) ** 2
    extremity = (offsets / (np.average(offsets, 0, weights) + 1e-300)).max(axis=1)
    return weights * (1 + np.minimum(extremity / (1 + np.log(points.shape[1])), 12) ** 1.5)


def scatter(density: Density, mode: Array, rng: np.random.Generator, count: int) -> Array:
    """Points around a mode that spread wider than the posterior."""
    d, size, copies = density.d, len(mode), 8
    starts, boldness = np.tile(mode, (count, 1)), rng.uniform(0.7, 2.0, (count, 1))
    shift = boldness * rng.standard_normal((count, density.terms(mode[None])[0].shape[1]))
    push = boldness * rng.standard_normal(starts.shape) * np.sqrt(density.prior_derivatives(mode[None])[1] + 4)
    # The error parameters stay, as perturbed data would inflate them.
    fits = descend(density, starts, 12, 0.05, holding(starts, slice(d, None)), perturb=(shift, push))[0]
    gradient, hessian = in_blocks(density.curvature, density.forward.width * size, fits)
    # Against a bound the width is set by the slope. Elsewhere the box itself limits it.
    hessian += (np.where((fits <= 0) | (fits >= 1), gradient**2 / 4, 0) + 12)[:, :, None] * np.eye(size)
    values, vectors = np.linalg.eigh(np.nan_to_num(hessian, posinf=1e30, neginf=-1e30))
    normal = rng.standard_normal((count, size, copies)) / np.sqrt(np.maximum(values, 12))[:, :, None]
    reach = np.where(np.arange(size) < d, np.geomspace(0.1, 1, copies)[:, None], 1.3)
    points = (fits[:, None] + (vectors @ normal).transpose(0, 2, 1) * reach).reshape(-1, size)
    points = 1 - np.abs(1 - np.abs(points))
    log_p = density(points)
    floor = min(log_p.max() - 1.5 * cost_range(size), np.sort(log_p)[-len(points) // 4])
    return points[(log_p >= floor) & np.isfinite(log_p)]


@dataclass(frozen=True)
class Proposal:
    """One mixture for each mode."""

    mixtures: list[Mixture]
    shares: Array

    @classmethod
    def around(cls, density: Density, optima: Array, rng: np.random.Generator, count: int) -> "Proposal":
        """Cover every one of the local `optima` that may hold mass; many may be one mode, or one ridge."""
        log_p = density(optima)
        left = optima[np.argsort(-log_p)][: max(1, (log_p > log_p.max() - cost_range(optima.shape[1]) - 4).sum())]
        mixtures: list[Mixture] = []
        while len(left) and len(mixtures) < MAX_MODES:
            points = scatter(density, left[0], rng, int(count * density.thrift))
            if len(points) <= optima.shape[1] + 2:  # a corner that the constraints leave almost nothing of
                points = left[0] + 1e-3 * rng.standard_normal((count, optima.shape[1]))
            mixtures.append(Mixture(points, np.ones(len(points)), rng, 4))
            edge = np.quantile(mixtures[-1].log_density(points), 0.02)
            left = left[1:][mixtures[-1].log_density(left[1:]) < edge]
        return cls(mixtures, np.full(len(mixtures), 1 / len(mixtures)))

    def log_density(self, points: Array) -> Array:
        """(n,)."""
        return log_sum_exp(np.array([m.log_density(points) for m in self.mixtures]) + np.log(self.shares)[:, None])

    def draw(self, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """n independent points, and the mixture that each came from."""
        counts, order = rng.multinomial(n, self.shares), rng.permutation(n)
        points = np.vstack([mixture.draw(count, rng) for mixture, count in zip(self.mixtures, counts)])
        return points[order], np.repeat(np.arange(len(counts)), counts)[order]


class Particles:
    """n draws from `proposal`, with normalised `weights` that make them a sample of the log density `target`."""

    def __init__(self, target: Callable[[Array], Array], proposal: Proposal, n: int, rng: np.random.Generator) -> None:
        self.proposal = proposal
        self.points, self.origin = proposal.draw(n, rng)
        self.log_p = target(self.points)
        self.log_weights = self.log_p - proposal.log_density(self.points)
        self.weights = np.exp(self.log_weights - max(log_sum_exp(self.log_weights), -1e300))
        self.efficiency = effective_size(self.weights) / n

    def refit(self, rng: np.random.Generator, components: int) -> Proposal:
        """A better proposal. Uneven weights are flattened, so that it moves no further than they can tell."""
        mixtures, masses, size = [], [], self.points.shape[1]
        for index, mixture in enumerate(self.proposal.mixtures):
            own = (self.origin == index) & np.isfinite(self.log_weights)
            mass, trusted = self.weights[own].sum(), False
            if own.sum() > 4 * size:
                relative = self.log_weights[own] - self.log_weights[own].max()
                for power in 0.7 ** np.arange(60):
                    weights = np.exp(power * relative)
                    if effective_size(weights) >= min(max(0.12 * own.sum(), 12 * size), own.sum() / 2):
                        break
                mixture = Mixture(self.points[own], favour_tails(self.points[own], weights), rng, components)
                trusted = power > 0.4
            if mass > 1e-5 or not trusted:
                mixtures.append(mixture)
                masses.append(mass + 0.2 / len(self.proposal.mixtures))
        return Proposal(mixtures, np.array(masses) / sum(masses))


def adapt(
    target: Callable[[Array], Array], proposal: Proposal, rng: np.random.Generator, n: int, rounds: range, enough: float
) -> Particles:
    """Refit `proposal` to `target` for a number of `rounds`, until the efficiency is `enough`."""
    best = particles = Particles(target, proposal, n * min(len(proposal.mixtures), 4), rng)
    for done in range(rounds.stop):
        if done >= rounds.start and particles.efficiency > enough:
            break
        proposal = particles.refit(rng, max(4, n // 500))
        particles = Particles(target, proposal, n * min(len(proposal.mixtures), 4), rng)
        best = particles if done < rounds.start or particles.efficiency > best.efficiency else best
    return best
