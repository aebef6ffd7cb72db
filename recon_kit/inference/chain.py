"""Markov chains on emcee: independence proposals from the fitted mixture, and differential evolution."""

from typing import Any

import emcee
import numpy as np

from ..problem import Array
from .density import Density
from .mixture import Mixture, log_sum_exp
from .proposal import Particles, Proposal, adapt

WALKERS = 512
BURN_IN = 8


class _Ensemble(emcee.EnsembleSampler):
    def compute_log_prob(self, coords: Array) -> tuple[Array, None]:
        """emcee's own unpacks the result walker by walker, which takes longer than our density."""
        return self.log_prob_fn(coords), None


def effective_samples(chain: Array) -> Array:
    """From the scatter of the walkers' means, for each parameter and for its squared deviation.

    With hundreds of walkers this is precise on short chains, where an autocorrelation time comes out too
    small, and it counts a stuck walker against the chain.
    """
    centred = chain - chain.mean(axis=(0, 1))
    ratios = [x.var(axis=(0, 1)) / (x.mean(axis=0).var(axis=0, ddof=1) + 1e-300) for x in (centred, np.abs(centred))]
    return chain.shape[1] * np.minimum(np.minimum(*ratios), len(chain))


def walk(density: Density, particles: Particles, ess: int, limit: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Run from resampled particles until the chain holds `ess` effective samples or `limit` steps."""
    proposal = particles.proposal

    def independent(current: Array, _: Any) -> tuple[Array, Array]:
        new = proposal.draw(len(current), rng)[0]
        old_q, new_q = np.split(proposal.log_density(np.vstack([current, new])), 2)
        return new, old_q - new_q

    moves = [(emcee.moves.MHMove(independent), 0.9), (emcee.moves.DEMove(), 0.1)]  # DESnookerMove is biased
    sampler = _Ensemble(WALKERS, particles.points.shape[1], density, moves=moves)
    rows = rng.choice(len(particles.points), WALKERS, p=particles.weights)
    seed = np.random.RandomState(rng.integers(2**32)).get_state()
    state = emcee.State(particles.points[rows], particles.log_p[rows], random_state=seed)
    burn_in = BURN_IN + int(2 / max(particles.efficiency, 0.02))
    state = sampler.run_mcmc(state, burn_in, store=False, skip_initial_state_check=True)
    steps = max(16, 2 * ess // WALKERS)
    while True:
        state = sampler.run_mcmc(state, steps, skip_initial_state_check=True)
        have = effective_samples(sampler.get_chain()).min()
        if have >= ess or sampler.iteration >= limit:
            return sampler.get_chain(), sampler.get_log_prob()
        steps = int(min(sampler.iteration * min(1.1 * ess / max(have, 1) - 1, 2), limit - sampler.iteration)) + 1


def run_chain(density: Density, optima: Array, ess: int, rng: np.random.Generator) -> tuple[Array, Array, Particles]:
    """Sample `density`, whose modes are among `optima`: the chain (steps, walkers, D), its log density, its start."""
    n = int(max(6000, 400 * optima.shape[1]) * density.thrift)
    particles = adapt(density, Proposal.around(density, optima, rng, 192), rng, n, range(4, 12), 0.35)
    if not particles.weights.any():
        raise ValueError("the posterior is zero or undefined wherever it was tried: check the model and sigma")
    for patience in (12, 30, 100):
        chain, log_p = walk(density, particles, ess, patience * max(ess, 4000) // WALKERS, rng)
        if effective_samples(chain).min() >= ess:
            break
        # A slow chain has found what the proposal lacks, so learn from it.
        visited, old = rng.choice(np.concatenate(chain[len(chain) // 2 :]), 4 * n), particles.proposal
        lacking = Mixture(visited, np.ones(len(visited)), rng, 32)
        particles = Particles(density, Proposal([*old.mixtures, lacking], np.append(old.shares, 3) / 4), 4 * n, rng)
    return chain, log_p, particles


def evidence(density: Density, particles: Particles, rng: np.random.Generator) -> tuple[float, float]:
    """The log evidence and its error, from fresh draws: those that selected the proposal would flatter it."""
    fresh = Particles(density, particles.proposal, int(min(2000 / max(particles.efficiency, 1e-3), 50_000)), rng)
    (log_mass, mass_error), n = density.prior.log_mass, len(fresh.points)
    error = np.sqrt(max(1 / fresh.efficiency - 1, 0) / n + mass_error**2)
    return float(log_sum_exp(fresh.log_weights) - np.log(n) - log_mass), float(error)
