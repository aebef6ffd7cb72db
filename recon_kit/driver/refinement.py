"""How much the emulator's error could move the posterior, and the runs that would reduce that most."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from scipy.special import softmax

from ..inference import (
    DERIVED_LIMIT,
    FAILING_LIMIT,
    GAP_LIMIT,
    SHARE_LIMIT,
    ErrorBudget,
    Particles,
    Proposal,
    Target,
    Widened,
    adapt,
    cost_range,
    effective_size,
    expand,
    gap_shares,
    minimize,
    quantiles,
)
from ..problem import Array, in_blocks
from ..surrogate import Emulator
from .archive import FAIR, Archive, spread_out
from .calibration import LEAST_DOF
from .emulators import gap_emulator, target_of
from .failures import LIKELY

TEMPERING = 0.6  # the power of the posterior that particles follow, so that they reach past the tails
PARTICLES = 500  # as many as a dense covariance allows
NARROW = 0.02  # of the whole posterior's variance
LEAST_PARTICLES = 15  # effective ones, for a mode's own statistics
AXIS_WEIGHT = 0.8 * SHARE_LIMIT / DERIVED_LIMIT  # of a principal axis, so that any derived sum passes its own check
END_LEVEL = 0.95  # the quantile of each marginal, on either side, that a true run must reach
GAP_RUNS = 10  # for each parameter: the runs near the posterior after which a gap in the data is given up
LONE_FAILURE = 0.1  # of the mass around it: one failure may be bad luck, but much mass deserves a second try
NOISY = 0.01  # error levels of a simulator's own noise, from which it has to be averaged out
OVERLAP = 0.02  # of the lighter mixture
WORST_STATISTICS = 12  # that the next run is chosen for


@dataclass(frozen=True)
class Refinement:
    """Weighted particles (n, D) on the emulator's widened posterior, and what follows from its error there."""

    archive: Archive
    emulator: Emulator
    target: Target
    optima: Array  # (k, D), best first
    widened: Widened
    sample: Particles  # of the tempered posterior
    points: Array
    weights: Array
    origins: Array  # the proposal's mixture that each particle came from
    candidates: Array  # (m, d) for the next run; the particles come first

    @classmethod
    def of(cls, archive: Archive, emulator: Emulator, rng: np.random.Generator) -> Refinement:
        """Find the emulator's optima near the runs that fit, and cover them with particles."""
        space = archive.problem.space
        target = target_of(archive, emulator, around=archive.full[archive.within(1)])
        optima = _optima(archive, target, rng)
        target = replace(expand(target, optima, rng), gaps=gap_emulator(archive, target.centre))
        widened = Widened.at(target, emulator, optima[0])
        count = int(max(1500, 150 * space.size) * target.effort)
        proposal = Proposal.around(target, optima, rng, count=64, steps=6)
        sample = adapt(lambda points: TEMPERING * widened(points), proposal, rng, count, range(1, 5), 0.2)
        kept, weights = _thinned(sample, rng)
        candidates = sample.points[kept, space.slow]
        if emulator.gp.noise > NOISY:  # slopes rise above a simulator's noise sooner over longer distances
            centre = optima[0, space.slow]
            far = centre + (rng.choice(candidates, 200) - centre) * np.geomspace(1.5, 10, 200)[:, None]
            candidates = np.vstack([candidates, far[archive.problem.prior.allows(far)]])
        points = sample.points[kept]
        return cls(archive, emulator, target, optima, widened, sample, points, weights, sample.origin[kept], candidates)

    def covers(self, points: Array) -> Array:
        """Which of the points (n, D) lie within the widened posterior."""
        floor = self.sample.log_p.max() / TEMPERING - 2 * cost_range(points.shape[1])
        return self.widened(self.archive.problem.space.unwrap(points, self.target.centre)) > floor

    @cached_property
    def _mode_of_mixture(self) -> Array:
        """A broad posterior takes several mixtures, which are one mode if they share particles."""
        responsibility = softmax(self.sample.proposal.log_densities(self.sample.points), axis=0)
        shared = (responsibility * self.sample.weights) @ responsibility.T
        own = np.diag(shared)
        lighter = np.minimum(own, own[:, None])
        return connected_components(shared > OVERLAP * lighter)[1]

    def modes_of(self, points: Array) -> Array:
        """For each of the points (n, D), the number of the mode that it belongs to."""
        points = self.archive.problem.space.unwrap(points, self.target.centre)
        return self._mode_of_mixture[self.sample.proposal.log_densities(points).argmax(axis=0)]

    @cached_property
    def _errors(self) -> tuple[Array, Array]:
        """At each particle and in each direction of the error, (n, k): the residual, and the error's variance."""
        return in_blocks(self.widened.parts, self.target.width, self.points)[1:]

    @cached_property
    def _pulls(self) -> list[Array]:
        """For each band, (n, k): to first order, errors g in its directions change log p by `pull @ g`."""
        along, variances = self._errors
        pull = np.sqrt(self.widened.powers / (1 + variances)) * along
        return [pull[:, self.widened.bands == band] for band in range(len(self.emulator.loadings))]

    @cached_property
    def _covariances(self) -> Array:
        return self.emulator.covariances(self.candidates)

    @cached_property
    def budget(self) -> ErrorBudget:
        """From which the share of any quantity follows."""
        n = len(self.points)
        covariance = np.zeros((n, n))
        for band, pull in zip(self._covariances, self._pulls):
            covariance += band[:n, :n] * (pull @ pull.T)
        return ErrorBudget(self.points, self._views(), covariance, known=self.emulator.gp.dof >= LEAST_DOF)

    def _views(self) -> list[Array]:
        """Weights in the whole posterior, and in each mode that is narrow beside it, which is summarised apart."""
        whole = _variances(self.points, self.weights)
        views = [self.weights]
        modes = self._mode_of_mixture[self.origins]
        for mode in np.unique(modes):
            own = self.weights * (modes == mode)
            narrow = own.any() and (_variances(self.points, own / own.sum()) < NARROW * whole).any()
            if narrow and effective_size(own) > LEAST_PARTICLES:
                views.append(own)
        return views

    @cached_property
    def _statistics(self) -> tuple[Array, Array]:
        """The loads (s, n) of every statistic of the parameters and of their principal axes, and its variance (s,)."""
        white = (self.points - self.weights @ self.points) / np.sqrt(_variances(self.points, self.weights) + 1e-300)
        axes = white @ np.linalg.eigh((white.T * self.weights) @ white)[1]
        loads = np.vstack([self.budget.loads(self.points), AXIS_WEIGHT * self.budget.loads(axes)])
        loads = loads.reshape(-1, len(self.points))
        return loads, self.budget.variances(loads)

    @cached_property
    def added_misfit(self) -> float:
        """The chi-squared that the emulator's error adds, on average."""
        return float(self.weights @ self._errors[1].sum(axis=1))

    @property
    def _misfit_weight(self) -> float:
        """That shifts no marginal, but is itself a quantity: over a posterior, chi-squared has the sd sqrt(2 d)."""
        return SHARE_LIMIT / DERIVED_LIMIT / np.sqrt(2 * self.archive.d)

    @cached_property
    def share(self) -> float:
        """The largest standard error that the emulator gives a mean, a width or a tail, in posterior sd."""
        if not self.budget.known:
            return np.inf
        return float(max(np.sqrt(self._statistics[1].max()), self._misfit_weight * self.added_misfit))

    @cached_property
    def _ends(self) -> Array:
        level = END_LEVEL - 0.2 * self.archive.sloped.mean()  # derivatives reach beyond their run
        return quantiles(self._sides(self.points), level, self.weights)

    def _sides(self, points: Array) -> Array:
        """The slow coordinates and their negatives, (n, 2 d), so that both ends are upper ends."""
        slow = self.archive.problem.space.unwrap(points[:, : self.archive.d], self.target.centre)
        return np.hstack([slow, -slow])

    @cached_property
    def untested_ends(self) -> Array:
        """Which ends of the marginals (2 d,), upper and then lower, no run has reached.

        The emulator's own variance cannot see mass that it misses, so only a true run can clear an end. That
        run must fit the data, unless the emulator is far better than it needs to be, out past the tails.
        """
        runs = self.archive.points
        if np.quantile(self._errors[1].sum(axis=1), 0.95) > 0.01:
            runs = runs[self.archive.within(FAIR)]
        return self._sides(runs).max(axis=0) < self._ends

    @cached_property
    def gaps_are_open(self) -> bool:
        """Whether the output in a gap of the data needs more runs, and is still worth them."""
        archive = self.archive
        if self.target.gaps is None or archive.within(FAIR).sum() > GAP_RUNS * (archive.d + 1):
            return False
        order = np.argsort(-self.weights)
        points = self.points[order]
        return bool(
            gap_shares(self.target, points, self.weights[order], self.target.channels(points)).max() > GAP_LIMIT
        )

    @cached_property
    def failing(self) -> float:
        """The share of the posterior where the model seems to fail."""
        chance = self.archive.failures.chance(self.points)
        return float(self.weights @ np.where(chance >= LIKELY, 1, LONE_FAILURE * (chance > 0)))

    @property
    def hopeless(self) -> bool:
        """Whether the model has failed so often inside the posterior that more runs would be wasted."""
        if self.failing <= FAILING_LIMIT:
            return False
        failures = self.archive.failures
        confirmed = self.covers(self.archive.completed(failures.points)) & (failures.chance(failures.points) == 1)
        return bool(confirmed.sum() >= (5 if self.accurate or self.failing > 0.3 else 12))

    @property
    def accurate(self) -> bool:
        """Whether the emulator is good enough, and has been tested enough to say so."""
        return self.share <= SHARE_LIMIT and not self.untested_ends.any()

    @property
    def settled(self) -> bool:
        """Whether the emulator's posterior can be trusted, other modes aside."""
        return self.accurate and self.failing <= FAILING_LIMIT

    @cached_property
    def between_runs(self) -> bool:
        """Whether the posterior lies where no run does, as it may for new data."""
        peak = -self.target.for_map()(self.optima[:1])[0]
        return bool(self.archive.cost.min() > peak + cost_range(self.optima.shape[1]))

    def estimates(self) -> dict[str, tuple[float, float, float]]:
        """Rough 16, 50 and 84 % quantiles, in physical units."""
        space = self.archive.problem.space
        levels = space.physical(quantiles(self.points, [0.16, 0.5, 0.84], self.weights))
        return {name: tuple(row) for name, row in zip(space.names, levels.T.tolist())}

    def gains(self, pending: Array) -> Array:
        """How much a run at each candidate would lower the variances of the worst statistics, (m,)."""
        n = len(self.points)
        if self.accurate and self.gaps_are_open:
            assert self.target.gaps is not None
            return mean_variance_removed(self.target.gaps, pending, self.candidates, self.weights)
        covariances = self.emulator.covariances_after(pending, self.candidates) if len(pending) else self._covariances
        loads, variances = self._statistics
        worst = np.argsort(-variances)[:WORST_STATISTICS]
        loads = loads[worst] * np.sqrt(variances[worst] / (variances.max() + 1e-300))[:, None]
        powers = np.bincount(self.widened.bands, self.widened.powers)
        gains = np.zeros(len(self.candidates))
        for covariance, pull, power, nugget in zip(covariances, self._pulls, powers, self.emulator.gp.nuggets):
            everywhere = self.weights @ covariance[:n] ** 2
            squares = (((loads[:, None] * pull.T[:64]).reshape(-1, n) @ covariance[:n]) ** 2).sum(axis=0)
            squares += 2 * self._misfit_weight**2 * self.added_misfit * power * everywhere
            gains += _variance_removed(squares, covariance, nugget)
        return gains

    def propose(self, pending: Array) -> Array:
        """The candidate (d,) whose run is expected to lower the shares most, given the `pending` runs (p, d)."""
        archive = self.archive
        n = len(self.points)
        runs = archive.problem.space.unwrap(np.vstack([pending, archive.points]), self.target.centre)
        apart = cdist(self.candidates, runs, "seuclidean", V=self.candidates[:n].var(axis=0) + 1e-300).min(axis=1)
        chance = archive.failures.chance(self.candidates)
        if (self.accurate and not self.settled) or self.hopeless:  # only runs in that region can tell it from bad luck
            return self.candidates[np.argmax((chance**4 * apart)[:n] * self.weights)]
        gains = self.gains(pending)
        gains = gains / (gains.max() + 1e-300) + 1e-3 * np.minimum(apart, 10)  # where the emulator is sure, by distance
        wanted = self.untested_ends & (self._sides(pending) < self._ends).all(axis=0)
        reached = ((self._sides(self.candidates) >= self._ends) & wanted).sum(axis=1)
        reached[n:] = 0
        if reached.any():
            gains = gains * (1 + reached) if self.share > SHARE_LIMIT else (gains + 0.1) * reached**2
        return self.candidates[np.argmax(gains * (1.001 - chance))]


def _variance_removed(squares: Array, covariance: Array, nugget: float) -> Array:
    """What a run at each of m points takes off a variance, given its squared covariances (m,) with that quantity."""
    variance = np.maximum(np.diag(covariance), 0)
    return squares / (variance + nugget + 1e-9 * variance.max() + 1e-300)


def mean_variance_removed(emulator: Emulator, pending: Array, points: Array, weights: Array) -> Array:
    """What a run at each of the points (m, d) takes off the output's variance, as `weights` (n,) average it.

    Those belong to the first n points.
    """
    gp = emulator.gp
    gains = np.zeros(len(points))
    for covariance, amplitude, nugget in zip(emulator.covariances_after(pending, points), gp.amplitudes, gp.nuggets):
        gains += (amplitude + 1e-100) * _variance_removed(weights @ covariance[: len(weights)] ** 2, covariance, nugget)
    return gains


def _variances(points: Array, weights: Array) -> Array:
    return weights @ (points - weights @ points) ** 2


def _optima(archive: Archive, target: Target, rng: np.random.Generator) -> Array:
    """The emulator's optima (k, D) that may hold mass, best first, from the runs that fit."""
    space = archive.problem.space
    order = np.argsort(archive.cost)[: np.isfinite(archive.cost).sum()]
    decent = order[: max(8, archive.within(FAIR).sum())]
    starts = archive.full[decent[spread_out(archive.problem, archive.points[decent], 16)]]
    if space.cheap.stop > space.d:  # modes may differ in cheap parameters alone
        others = np.repeat(starts[:1], 8, axis=0)
        others[:, space.cheap] = archive.problem.prior.draw(len(others), rng)[:, space.cheap]
        starts = np.vstack([starts, others])
    optima, costs = minimize(target, starts, steps=30, tolerance=0.01)
    return optima[np.argsort(costs)][: max(1, (costs <= costs.min() + cost_range(space.size) + 4).sum())]


def _thinned(sample: Particles, rng: np.random.Generator) -> tuple[Array, Array]:
    """Which of the tempered particles to keep, and their weights in the untempered posterior."""
    chance = sample.weights * PARTICLES
    for _ in range(3):
        chance = np.minimum(chance * PARTICLES / chance.sum(), 1)
    kept = rng.random(len(chance)) < chance
    log_weights = (sample.log_weights + sample.log_p * (1 / TEMPERING - 1))[kept] - np.log(chance[kept])
    weights = np.exp(log_weights - log_weights.max())
    return kept, weights / weights.sum()
