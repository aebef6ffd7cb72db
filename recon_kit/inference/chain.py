"""Markov chains on emcee: independence proposals from the fitted mixture, and differential evolution."""

from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import emcee
import numpy as np

from ..problem import Array
from .mixture import Mixture, log_sum_exp
from .proposal import Particles, Proposal, adapt
from .target import Target

WALKERS = 512
BURN_IN = 8  # steps, as the walkers start from resampled particles; more if those were inefficient
INDEPENDENT_SHARE = 0.9  # of the moves
PATIENCE = (12, 30, 100)  # samples for each effective one, after which the proposal is mended and the chain restarts
MOST_VISITED = 24_000  # points that a mended proposal is fitted to, as its components multiply their memory
KEPT = 16  # samples for each effective one, beyond which a slow chain is thinned
LEAST_PLANNED = 4000  # effective samples: a chain needs about as many steps for fewer


class _Ensemble(emcee.EnsembleSampler):
    def compute_log_prob(self, coords: Array) -> tuple[Array, None]:
        """emcee's own unpacks the result walker by walker, which takes longer than our density."""
        return self.log_prob_fn(coords), None


@dataclass(frozen=True)
class Chain:
    """Points (steps, walkers, D), their log densities (steps, walkers), and the particles that they started from."""

    points: Array
    log_p: Array
    particles: Particles

    @cached_property
    def effective(self) -> Array:
        """The effective number of samples of each parameter, (D,)."""
        return effective_samples(self.points)


class _Record:
    """Evenly spaced states of a chain. Whenever they outgrow `room`, every other one is dropped."""

    def __init__(self, room: float) -> None:
        self.steps = 0
        self._room = room
        self._stride = 1
        self._kept: list[tuple[Array, Array]] = []

    def add(self, state: emcee.State) -> None:
        self.steps += 1
        if self.steps % self._stride == 0:
            self._kept.append((state.coords.copy(), state.log_prob.copy()))
        if len(self._kept) > self._room and len(self._kept) % 2 == 0:
            self._kept = self._kept[1::2]
            self._stride *= 2

    def chain(self, particles: Particles) -> Chain:
        points, log_p = map(np.array, zip(*self._kept))
        return Chain(points, log_p, particles)


def effective_samples(chain: Array) -> Array:
    """(D,), from the scatter of the walkers' means of each parameter and of its absolute deviation.

    With hundreds of walkers this is precise on short chains, where an autocorrelation time comes out too
    small, and it counts a stuck walker against the chain.
    """
    centred = chain - chain.mean(axis=(0, 1))
    ratios = [x.var(axis=(0, 1)) / (x.mean(axis=0).var(axis=0, ddof=1) + 1e-300) for x in (centred, np.abs(centred))]
    return chain.shape[1] * np.minimum(np.minimum(*ratios), len(chain))


def walk(target: Target, particles: Particles, ess: int, limit: int, rng: np.random.Generator) -> Chain:
    """Run from resampled particles until the chain holds `ess` effective samples or `limit` steps."""
    proposal = particles.proposal

    def independent(current: Array, _: Any) -> tuple[Array, Array]:
        new = proposal.draw(len(current), rng)[0]
        old_q, new_q = np.split(proposal.log_density(np.vstack([current, new])), 2)
        return new, old_q - new_q

    # DESnookerMove is biased.
    moves = [(emcee.moves.MHMove(independent), INDEPENDENT_SHARE), (emcee.moves.DEMove(), 1 - INDEPENDENT_SHARE)]
    sampler = _Ensemble(WALKERS, particles.points.shape[1], target, moves=moves)
    rows = rng.choice(len(particles.points), WALKERS, p=particles.weights)
    seed = np.random.RandomState(rng.integers(2**32)).get_state()
    state = emcee.State(particles.points[rows], particles.log_p[rows], random_state=seed)
    burn_in = BURN_IN + int(2 / max(particles.efficiency, 0.02))
    state = sampler.run_mcmc(state, burn_in, store=False, skip_initial_state_check=True)
    walking = sampler.sample(state, iterations=None, store=False, skip_initial_state_check=True)
    record = _Record(KEPT * max(ess, LEAST_PLANNED) / WALKERS)
    planned = max(16, 2 * ess // WALKERS)
    while True:
        for state in islice(walking, planned - record.steps):
            record.add(state)
        chain = record.chain(particles)
        have = chain.effective.min()
        if have >= ess or planned >= limit:
            return chain
        planned = int(min(1.1 * ess / max(have, 1) * planned, 3 * planned, limit)) + 1


def run_chain(target: Target, optima: Array, ess: int, rng: np.random.Generator, patient: bool = True) -> Chain:
    """Sample `target`, whose modes are among `optima` (n, D). Unless it is `patient`, a slow chain is left short."""
    n = int(max(6000, 400 * optima.shape[1]) * target.effort)
    particles = adapt(target, Proposal.around(target, optima, rng, 192), rng, n, range(4, 12), 0.35)
    for patience in PATIENCE:
        chain = walk(target, particles, ess, patience * max(ess, LEAST_PLANNED) // WALKERS, rng)
        if chain.effective.min() >= ess or not patient:
            break
        # A slow chain has found what the proposal lacks, so learn from it.
        visited = rng.choice(np.concatenate(chain.points[len(chain.points) // 2 :]), min(4 * n, MOST_VISITED))
        lacking = Mixture(visited, np.ones(len(visited)), rng, 32)
        old = particles.proposal
        particles = Particles.draw(target, Proposal([*old.mixtures, lacking], np.append(old.shares, 3) / 4), 4 * n, rng)
    return chain


def evidence(target: Target, particles: Particles, rng: np.random.Generator) -> tuple[float, float]:
    """The log evidence and its error, from fresh draws: those that selected the proposal would bias it."""
    n = int(min(2000 / max(particles.efficiency, 1e-3), 50_000))
    fresh = Particles.draw(target, particles.proposal, n, rng)
    log_mass, mass_error = target.problem.prior.log_mass
    error = np.sqrt(max(1 / max(fresh.efficiency, 1 / n) - 1, 0) / n + mass_error**2)
    return float(log_sum_exp(fresh.log_weights) - np.log(n) - log_mass), float(error)
