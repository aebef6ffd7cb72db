"""Two samplers of a cheap exact posterior, which owe nothing to recon_kit, and find its modes by different means.

Both work on the probits of the unit coordinates, where the prior is a standard normal and there is no bound.
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize
from scipy.special import logsumexp, ndtr, softmax

TAIL_DOF = 6  # of each Student component, so that a proposal is wider than its target
FIT_ITERATIONS = 5

PARTICLES = 8000
MOVE_COMPONENTS = 32
SURVIVING_SHARE = 0.9  # the effective share of the particles after each cooling
MOVES = 6  # at each temperature
FINAL_ROUNDS = 10  # of that many moves, each of which adds the particles to the result

DESCENTS = 600
DESCENT_STEPS = 80
PROPOSAL_COMPONENTS = 96  # enough to follow a thin, curved ridge
ADAPTATIONS = 10
ADAPTATION_DRAWS = 25_000
FINAL_DRAWS = 200_000


def effective_size(weights):
    return weights.sum() ** 2 / (weights**2).sum()


def log_prior(z):
    return -(z**2).sum(1) / 2


@dataclass(frozen=True)
class Mixture:
    """Student distributions with shares (k,), centres (k, d) and the Cholesky factors (k, d, d) of their shapes."""

    shares: np.ndarray
    centres: np.ndarray
    factors: np.ndarray

    def draw(self, count, rng):
        which = rng.choice(len(self.shares), count, p=self.shares)
        normal = rng.standard_normal((count, self.centres.shape[1]))
        stretch = np.sqrt(TAIL_DOF / rng.chisquare(TAIL_DOF, (count, 1)))
        return self.centres[which] + stretch * np.einsum("nij,nj->ni", self.factors[which], normal)

    def log_terms(self, z):
        """Each component's share times its density, shape (k, n), up to a constant of the dimension."""
        terms = []
        for share, centre, whitening in zip(self.shares, self.centres, np.linalg.inv(self.factors)):
            white = (z - centre) @ whitening.T
            falloff = (TAIL_DOF + len(centre)) / 2 * np.log1p(np.einsum("ni,ni->n", white, white) / TAIL_DOF)
            terms.append(np.log(share) + np.log(np.diag(whitening)).sum() - falloff)
        return np.array(terms)

    def log_density(self, z):
        batches = np.array_split(z, 1 + len(z) // 4000)
        return np.concatenate([logsumexp(self.log_terms(batch), axis=0) for batch in batches])


def fit_mixture(z, components, rng):
    """Cells around random points, refined by expectation and maximisation."""
    dimension = z.shape[1]
    scaled = z / z.std(0)
    seeds = rng.choice(scaled, components, replace=False)
    nearest = np.argmin([((scaled - seed) ** 2).sum(1) for seed in seeds], axis=0)
    memberships = np.eye(components)[nearest].T
    for _ in range(FIT_ITERATIONS):
        memberships = memberships[memberships.sum(1) > 4 * dimension]
        centres = memberships @ z / memberships.sum(1, keepdims=True)
        shapes = np.array([np.atleast_2d(np.cov(z.T, aweights=weights, ddof=0)) for weights in memberships])
        shares = memberships.sum(1) / memberships.sum()
        mixture = Mixture(shares, centres, np.linalg.cholesky(shapes + 1e-12 * np.eye(dimension)))
        memberships = softmax(mixture.log_terms(z), axis=0)
    return mixture


def move(measurement, z, log_likelihood, coldness, rng):
    """Metropolis steps, in turn by a mixture fitted to the particles and by the difference of two of them."""
    count = len(z)
    mixture = fit_mixture(z, MOVE_COMPONENTS, rng)
    for step in range(MOVES):
        if step % 2:
            length = 10 ** rng.uniform(-2, 0, (count, 1))
            proposed = z + length * (rng.permutation(z) - rng.permutation(z))
            log_ratio = 0
        else:
            proposed = mixture.draw(count, rng)
            log_ratio = mixture.log_density(z) - mixture.log_density(proposed)
        proposed_likelihood = measurement.log_density(ndtr(proposed))
        log_ratio = log_ratio + coldness * (proposed_likelihood - log_likelihood) + log_prior(proposed) - log_prior(z)
        accepted = np.log(rng.random(count)) < log_ratio
        z = np.where(accepted[:, None], proposed, z)
        log_likelihood = np.where(accepted, proposed_likelihood, log_likelihood)
    return z, log_likelihood


def cooling(log_likelihood, most):
    """The step in inverse temperature that leaves SURVIVING_SHARE of the particles effective."""

    def surplus(step):
        return effective_size(softmax(step * log_likelihood)) / len(log_likelihood) - SURVIVING_SHARE

    return most if surplus(most) > 0 else optimize.brentq(surplus, 1e-12, most)


def tempered_particles(measurement, rng):
    """Sequential Monte Carlo from the prior (Del Moral, Doucet and Jasra 2006). Gives points (n, d)."""
    z = rng.standard_normal((PARTICLES, len(measurement.truth)))
    log_likelihood = measurement.log_density(ndtr(z))
    remaining = 1.0
    while remaining > 0:
        step = cooling(log_likelihood, remaining)
        remaining -= step
        survivors = rng.choice(PARTICLES, PARTICLES, p=softmax(step * log_likelihood))
        z, log_likelihood = move(measurement, z[survivors], log_likelihood[survivors], 1 - remaining, rng)
    rounds = []
    for _ in range(FINAL_ROUNDS):
        z, log_likelihood = move(measurement, z, log_likelihood, 1, rng)
        rounds.append(z)
    return ndtr(np.concatenate(rounds))


@np.errstate(all="ignore")
def descend(measurement, rng):
    """Levenberg-Marquardt from DESCENTS random starts at once. Gives the ends (n, d) and their curvatures (n, d, d).

    Each has its own noise added to the data, and the prior centred on its start, which spreads the ends along ridges.
    """
    dimension = len(measurement.truth)
    starts = rng.standard_normal((DESCENTS, dimension))
    noise = rng.standard_normal((DESCENTS, len(measurement.data)))

    def residuals(z):
        return np.hstack([measurement.residuals(measurement.experiment.outputs(ndtr(z))) + noise, z - starts])

    z = starts
    damping = np.ones((DESCENTS, 1, 1))
    for _ in range(DESCENT_STEPS):
        here = residuals(z)
        slopes = np.nan_to_num(np.stack([residuals(z + 1e-6 * axis) - here for axis in np.eye(dimension)], 1) / 1e-6)
        curvature = slopes @ slopes.mT
        damped = curvature + damping * curvature * np.eye(dimension)
        trial = z - np.linalg.solve(damped, slopes @ here[..., None])[..., 0]
        better = (residuals(trial) ** 2).sum(1) < (here**2).sum(1)
        z = np.where(better[:, None], trial, z)
        damping = (damping * np.where(better, 0.3, 4)[:, None, None]).clip(1e-9, 1e9)
    return z, curvature


def weighted_descents(measurement, rng):
    """Adaptive importance sampling, whose first proposal has a component at the end of each good descent.

    Gives points (n, d) and their weights (n,).
    """

    def weighted_draws(proposal, count):
        z = proposal.draw(count, rng)
        return z, softmax(measurement.log_density(ndtr(z)) + log_prior(z) - proposal.log_density(z))

    ends, curvatures = descend(measurement, rng)
    heights = measurement.log_density(ndtr(ends))
    good = heights > heights.max() - 20
    factors = np.linalg.cholesky(np.linalg.inv(curvatures[good]))
    proposal = Mixture(np.full(good.sum(), 1 / good.sum()), ends[good], factors)
    for _ in range(ADAPTATIONS):
        z, weights = weighted_draws(proposal, ADAPTATION_DRAWS)
        weights = np.minimum(weights, len(z) ** -0.5)  # lest a few draws take over the fit (Ionides 2008)
        proposal = fit_mixture(rng.choice(z, len(z), p=weights / weights.sum()), PROPOSAL_COMPONENTS, rng)
    z, weights = weighted_draws(proposal, FINAL_DRAWS)
    return ndtr(z), weights
