"""A proposal that covers the whole posterior: started from outside, then adapted by importance sampling.

Particles grown outward from a mode creep along a thin ridge and look converged long before they are. We start
instead from fits to perturbed data (randomised maximum likelihood), which land on the ridge, out to beyond its ends.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..problem import Array, in_blocks
from .mixture import Mixture, effective_size, log_sum_exp
from .optimizer import SPRING, Perturbation, holding, minimize
from .target import Target

type LogDensity = Callable[[Array], Array]
MAX_MODES = 24
BOX_CURVATURE = 12  # the inverse variance of a flat prior on the unit interval
COPIES = 8  # points around each perturbed fit
TRUSTED_SHARE = 0.12  # of the particles: the effective number to which uneven weights are flattened
DEFENSIVE_SHARE = 0.2  # of the proposal, spread evenly over the modes whatever their masses seem to be
NEGLIGIBLE_MASS = 1e-5


def cost_range(size: int) -> float:
    """How far -log p rises above its minimum over all but a negligible part of a posterior in `size` dimensions."""
    return size / 2 + 3 * np.sqrt(size) + 6


def favour_tails(points: Array, weights: Array) -> Array:
    """A proposal must be best where the posterior is rare: a chain sticks wherever it is too thin."""
    offsets = (points - np.average(points, 0, weights)) ** 2
    extremity = (offsets / (np.average(offsets, 0, weights) + 1e-300)).max(axis=1)
    return weights * (1 + np.minimum(extremity / (1 + np.log(points.shape[1])), 12) ** 1.5)


def scatter(target: Target, mode: Array, rng: np.random.Generator, count: int, steps: int) -> Array:
    """Points around a mode (D,) that spread wider than the posterior, from `count` perturbed fits of so many steps."""
    space = target.problem.space
    starts = np.tile(mode, (count, 1))
    boldness = rng.uniform(0.7, 2.0, (count, 1))
    shift = boldness * rng.standard_normal((count, target.terms(mode[None])[0].shape[1]))
    push = boldness * rng.standard_normal(starts.shape) * np.sqrt(target.prior_derivatives(mode[None])[1] + SPRING)
    box = holding(target, starts, space.error)  # perturbed data would inflate the error parameters
    fits = minimize(target, starts, steps, 0.05, box, Perturbation(shift, push))[0]

    gradient, hessian = in_blocks(target.curvature, target.width * space.size, fits)
    on_bound = ((fits <= 0) | (fits >= 1)) & ~space.periodic  # where the slope sets the width
    hessian += (np.where(on_bound, gradient**2 / 4, 0) + BOX_CURVATURE)[:, :, None] * np.eye(space.size)
    values, vectors = np.linalg.eigh(np.nan_to_num(hessian, posinf=1e30, neginf=-1e30))
    normal = rng.standard_normal((count, space.size, COPIES)) / np.sqrt(np.maximum(values, BOX_CURVATURE))[:, :, None]
    # The fits already spread along a ridge, which a straight step would leave. The error parameters have not moved.
    reach = np.where(np.arange(space.size) < space.error.start, np.geomspace(0.1, 1, COPIES)[:, None], 1.3)
    points = (fits[:, None] + (vectors @ normal).transpose(0, 2, 1) * reach).reshape(-1, space.size)
    points = np.where(space.periodic, space.unwrap(points, target.centre), 1 - np.abs(1 - np.abs(points)))

    log_p = target(points)
    floor = min(log_p.max() - 1.5 * cost_range(space.size), np.sort(log_p)[-len(points) // 4])
    return points[(log_p >= floor) & np.isfinite(log_p)]


@dataclass(frozen=True)
class Proposal:
    """One mixture for each mode."""

    mixtures: list[Mixture]
    shares: Array

    @classmethod
    def around(cls, target: Target, optima: Array, rng: np.random.Generator, count: int, steps: int = 12) -> Proposal:
        """Cover every one of the local `optima` (n, D) that may hold mass; many may be one mode, or one ridge."""
        size = optima.shape[1]
        log_p = target(optima)
        plausible = (log_p > log_p.max() - cost_range(size) - 4).sum()
        left = optima[np.argsort(-log_p)][: max(1, plausible)]
        mixtures: list[Mixture] = []
        while len(left) and len(mixtures) < MAX_MODES:
            points = scatter(target, left[0], rng, int(count * target.effort), steps)
            if len(points) <= size + 2:  # a corner that the constraints leave almost nothing of
                points = left[0] + 1e-3 * rng.standard_normal((count, size))
            mixture = Mixture(points, np.ones(len(points)), rng, 4)
            edge = np.quantile(mixture.log_density(points), 0.02)
            left = left[1:][mixture.log_density(left[1:]) < edge]
            mixtures.append(mixture)
        return cls(mixtures, np.full(len(mixtures), 1 / len(mixtures)))

    def log_densities(self, points: Array) -> Array:
        """Each mixture's part of the density, (mixtures, n)."""
        return np.array([mixture.log_density(points) for mixture in self.mixtures]) + np.log(self.shares)[:, None]

    def log_density(self, points: Array) -> Array:
        """(n,)."""
        return log_sum_exp(self.log_densities(points))

    def draw(self, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """n independent points, and the mixture that each came from."""
        counts = rng.multinomial(n, self.shares)
        order = rng.permutation(n)
        points = np.vstack([mixture.draw(count, rng) for mixture, count in zip(self.mixtures, counts)])
        return points[order], np.repeat(np.arange(len(counts)), counts)[order]


@dataclass(frozen=True)
class Particles:
    """An importance sample: points (n, D) from `proposal`, with the mixture of each and its log target density."""

    proposal: Proposal
    points: Array
    origin: Array
    log_p: Array
    log_weights: Array

    @classmethod
    def draw(cls, target: LogDensity, proposal: Proposal, n: int, rng: np.random.Generator) -> Particles:
        """n of them."""
        points, origin = proposal.draw(n, rng)
        log_p = target(points)
        return cls(proposal, points, origin, log_p, log_p - proposal.log_density(points))

    @cached_property
    def weights(self) -> Array:
        """They sum to 1, unless the target is 0 at every point."""
        weights = np.exp(self.log_weights - max(self.log_weights.max(), -1e300))
        return weights / max(weights.sum(), 1)

    @cached_property
    def efficiency(self) -> float:
        """The effective number of particles over their number."""
        return effective_size(self.weights) / len(self.points)

    def refit(self, rng: np.random.Generator, components: int) -> Proposal:
        """A better proposal, with up to so many components in each mixture."""
        mixtures = []
        masses = []
        for index, mixture in enumerate(self.proposal.mixtures):
            own = (self.origin == index) & np.isfinite(self.log_weights)
            mass = self.weights[own].sum()
            if own.sum() > 4 * self.points.shape[1]:
                weights, power = _flattened(self.log_weights[own], self.points.shape[1])
                if mass < NEGLIGIBLE_MASS and power > 0.4:  # the weights are even enough to believe that mass
                    continue
                mixture = Mixture(self.points[own], favour_tails(self.points[own], weights), rng, components)
            mixtures.append(mixture)
            masses.append(mass + DEFENSIVE_SHARE / len(self.proposal.mixtures))
        return Proposal(mixtures, np.array(masses) / sum(masses))


def _flattened(log_weights: Array, size: int) -> tuple[Array, float]:
    """Weights to the highest power at which enough of them count, so that a fit moves no further than they can tell."""
    relative = log_weights - log_weights.max()
    enough = min(max(TRUSTED_SHARE * len(relative), 12 * size), len(relative) / 2)
    power = 1.0
    while effective_size(np.exp(power * relative)) < enough:
        power *= 0.7
    return np.exp(power * relative), power


def adapt(
    target: LogDensity, proposal: Proposal, rng: np.random.Generator, n: int, rounds: range, enough: float
) -> Particles:
    """Refit `proposal` to `target` for a number of `rounds`, until the efficiency of n particles is `enough`."""

    def sample(proposal: Proposal) -> Particles:
        return Particles.draw(target, proposal, n * min(len(proposal.mixtures), 4), rng)

    particles = sample(proposal)
    best = particles
    for done in range(rounds.stop):
        if done >= rounds.start and particles.efficiency > enough:
            break
        particles = sample(particles.refit(rng, max(4, n // 500)))
        if done < rounds.start or particles.efficiency > best.efficiency:
            best = particles
    if not best.weights.any():
        raise FloatingPointError("the posterior is zero or undefined wherever it was tried: check the model and sigma")
    return best
