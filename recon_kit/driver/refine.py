"""How much the surrogate's error could move the posterior, and the run that would reduce that most."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import expit

from ..inference import Density, Proposal, adapt, cost_range, descend, effective_size
from ..problem import Array, in_blocks, thin_svd
from .archive import FAIR, Archive, spread_out
from .emulator import WILD, Effort, Emulator

POWER = 0.6  # tempering, so that particles reach past the tails
SHARE_LIMIT = 0.03
BLUR = 0.3  # the share per unit of chi-squared that the surrogate's error adds, which shifts no marginal
FAILING_LIMIT = 0.02
PARTICLES = 500
MAX_RUNS = 300


def posterior_emulator(archive: Archive, effort: Effort) -> Emulator:
    """A surrogate of the runs whose outputs are near the best one's, in whichever mode they lie."""
    apart, reach = archive.apart(archive.best), np.sqrt(2 * cost_range(archive.d))
    order = np.lexsort([np.arange(len(archive)) != archive.best, apart])[: 2 * MAX_RUNS]
    width = max(reach, apart[order[: 2 * archive.d + 2]].max())
    for _ in range(3):
        rows = order[apart[order] <= WILD * width][:MAX_RUNS]
        emulator = Emulator(archive, rows, np.maximum(apart[rows] - reach, 0) / width, effort, wary=True)
        # Discounting a remote run is fine, unless the surrogate then takes its place for a good fit.
        changes = (emulator.channels(archive.points[order]) - archive.channels[archive.best]) / archive.scale
        expected = np.linalg.norm(changes[:, archive.problem.likelihood.observed], axis=1)
        denied = order[(expected < 2 * reach) & (apart[order] > 2 * expected + reach)]
        if not len(denied):
            break
        apart[denied], effort = 0, (None, 8)
        order = order[np.argsort(apart[order], kind="stable")]
    return emulator


def calibration(emulator: Emulator, archive: Archive) -> Array:
    """By what factor each band's variance misjudges its errors on held-out runs near the posterior."""
    near, gp = archive.within(2)[emulator.rows], emulator.gp
    near[: archive.d + 2] = True
    # A kernel tuned to the same runs flatters them, the more so with few runs or hundreds of hyperparameters.
    # It cannot flatter the part of their errors that is noise.
    flattery = 2 * max(1, (len(gp.kernel.theta) / 120) ** 3, (20 / max(gp.dof, 1)) ** 2)
    noisy = np.minimum(gp.nuggets * gp.amplitudes / np.median(gp.held_out()[1][:, near], axis=1), 1)
    return gp.miscalibration(near) * flattery ** (1 - noisy)


class Widened(Density):
    """The posterior averaged over the surrogate's error, which lies in a few directions of the residuals."""

    def __init__(self, emulator: Emulator, mode: Array, inflation: Array) -> None:
        super().__init__(emulator)
        self.emulator, found = emulator, []
        for band, loadings in enumerate(emulator.gp.loadings):
            steps = 1e-3 / (np.linalg.norm(loadings, axis=1, keepdims=True) + 1e-100)
            weights = emulator.weights(mode[None, : self.d]) + np.vstack([0 * loadings[:1], steps * loadings])
            z = emulator.residuals(weights, np.tile(mode[self.d :], (len(weights), 1)))[0]
            _, sizes, directions = thin_svd(np.nan_to_num((z[1:] - z[0]) / steps))
            count = max(1, (sizes > 0.003 * sizes[0]).sum())
            found.append((np.full(count, band), directions[:count], inflation[band] * sizes[:count] ** 2))
        self.bands, self.directions, self.powers = map(np.concatenate, zip(*found))

    def parts(self, points: Array) -> tuple[Array, Array, Array]:
        """The surrogate's own log density, the residuals along the directions, and their variances."""
        z, rest = self.terms(points)
        variances = self.emulator.variances(points[:, : self.d])[self.bands].T * self.powers
        return -np.einsum("nk,nk->n", z, z) / 2 - rest, z @ self.directions.T, variances

    def log_inside(self, points: Array) -> Array:
        log_p, along, variances = self.parts(points)
        return log_p + (along**2 * variances / (1 + variances) - np.log1p(variances)).sum(axis=1) / 2


def _quantiles(points: Array, levels: float | list[float], weights: Array) -> Array:
    return np.quantile(points, levels, axis=0, weights=weights, method="inverted_cdf")


def statistics(points: Array, weights: Array) -> Array:
    """Functions (D, 4, n) whose posterior means change as the mean, the width and both tails do, in sd."""
    x = (points - weights @ points).T
    x /= np.sqrt(x**2 @ weights)[:, None] + 1e-300
    tails = []
    for side in (x, -x):
        edge = _quantiles(side.T, 0.975, weights)
        beyond = expit((side - edge[:, None]) / 0.25)
        density = (beyond * (1 - beyond)) @ weights / 0.25
        tails.append(0.4 * beyond / np.maximum(density, 0.015)[:, None])  # tails may be 2.5 times further off
    functions = np.stack([x, x**2 / 2, *tails], axis=1)
    return functions - (functions @ weights)[:, :, None]


def _sides(points: Array) -> Array:
    return np.hstack([points, -points])


class Refinement:
    """Particles on the surrogate's widened posterior, and each parameter's `share`: how far the surrogate's
    error may move its mean, width or tails, in posterior standard deviations."""

    def __init__(self, archive: Archive, emulator: Emulator, rng: np.random.Generator) -> None:
        self.archive, self.emulator, density = archive, emulator, Density(emulator)
        size = archive.d + archive.levels.shape[1]
        order = np.argsort(archive.cost)[: np.isfinite(archive.cost).sum()]
        decent = order[: max(8, archive.within(FAIR).sum())]
        starts = archive.full(decent[spread_out(archive.points[decent], 16)])
        optima, costs = descend(density, starts, steps=30, tolerance=0.01)
        self.optima = optima[np.argsort(costs)][: (costs <= costs.min() + cost_range(size) + 4).sum()]
        self.between_runs = archive.cost.min() > cost_range(size) - Density(emulator, True)(self.optima[:1])[0]
        self.inflation = calibration(emulator, archive)
        self.widened = Widened(emulator, self.optima[0], self.inflation)
        particles = int(max(1500, 150 * size) * density.thrift)
        start = Proposal.around(density, self.optima, rng, 64)
        self.particles = adapt(lambda points: POWER * self.widened(points), start, rng, particles, range(1, 5), 0.2)
        self._floor = self.particles.log_p.max() / POWER - 2 * cost_range(size)
        self._thin(rng)
        self._candidates = self.points[:, : archive.d]
        if emulator.gp.noise > 0.01:  # slopes rise above the noise sooner over longer distances
            centre, stretch = self.optima[0, : archive.d], np.geomspace(1.5, 10, 200)[:, None]
            far = centre + (rng.choice(self._candidates, len(stretch)) - centre) * stretch
            self._candidates = np.vstack([self._candidates, far[density.prior.allows(far)]])
        self._assess()
        self.unprobed = self._unprobed_ends()

    def _thin(self, rng: np.random.Generator) -> None:
        """Keep as many particles as a dense covariance allows, weighted to the untempered posterior."""
        particles = self.particles
        chance = particles.weights * PARTICLES
        for _ in range(3):
            chance = np.minimum(chance * PARTICLES / chance.sum(), 1)
        kept = rng.random(len(chance)) < chance
        self.points, self._origin = particles.points[kept], particles.origin[kept]
        log_weights = (particles.log_weights + particles.log_p * (1 / POWER - 1))[kept] - np.log(chance[kept])
        self.weights = np.exp(log_weights - log_weights.max())
        self.weights /= self.weights.sum()

    def _views(self) -> list[Array]:
        """Weights of the whole posterior, and of each separate mode, since those are summarised apart."""
        whole, views = self.weights @ (self.points - self.weights @ self.points) ** 2, [self.weights]
        for own in (self.weights * (self._origin == mode) for mode in np.unique(self._origin)):
            if own.sum() > 0.02 and effective_size(own) > 15:
                own /= own.sum()
                views += [own] * bool((own @ (self.points - own @ self.points) ** 2 < 0.02 * whole).any())
        return views

    def _assess(self) -> None:
        along, variances = in_blocks(self.widened.parts, self.emulator.width, self.points)[1:]
        # To first order, an error g in a direction changes log p by g times the residual along it.
        pull = np.sqrt(self.widened.powers / (1 + variances)) * along
        self._pulls = [pull[:, self.widened.bands == band] for band in range(len(self.inflation))]
        loads = np.stack([statistics(self.points, weights) * weights for weights in self._views()], axis=1)
        self._loads = loads.reshape(-1, len(self.points))
        self._covariances, n = self.emulator.covariances(self._candidates, self._candidates[:0]), len(self.points)
        of_log_p = sum(band[:n, :n] * (pull @ pull.T) for band, pull in zip(self._covariances, self._pulls))
        self._moves = np.maximum(((self._loads @ of_log_p) * self._loads).sum(axis=1), 0)
        self.evidence_error = float(np.sqrt(abs(self.weights @ of_log_p @ self.weights)))
        self.shares = np.sqrt(self._moves.reshape(len(loads), -1).max(axis=1))
        if self.emulator.gp.dof < 4:  # too few runs to tell how large the errors are
            self.shares += np.inf
        self._errors = variances.sum(axis=1)
        self._blur = float(self.weights @ self._errors)
        self.share = float(max(self.shares.max(), BLUR * self._blur))

    def _unprobed_ends(self) -> Array:
        """Which ends of the marginals (2 d,) no run has reached.

        The surrogate's own variance cannot see mass that it misses, so only a true run can clear an end. That
        run must fit the data, unless the surrogate is far better than it needs to be, out past the tails.
        """
        archive, points = self.archive, self.points[:, : self.archive.d]
        level = 0.95 - 0.2 * archive.sloped.mean()  # derivatives reach beyond their run
        self._ends = _quantiles(_sides(points), level, self.weights)
        runs = archive.points[archive.within(FAIR)] if np.quantile(self._errors, 0.95) > 0.01 else archive.points
        return _sides(runs).max(axis=0) < self._ends

    @property
    def failing(self) -> float:
        """The share of the posterior where the model seems to fail."""
        return float(self.weights @ (self.archive.failure_odds(self.points) == 1))

    @property
    def hopeless(self) -> bool:
        """Whether the model has failed so often inside the posterior that more runs would be wasted."""
        if self.failing <= FAILING_LIMIT:
            return False
        archive = self.archive
        inside = self.widened(archive.with_levels(archive.failures)) > self._floor
        confirmed = (inside & (archive.failure_odds(archive.failures) == 1)).sum()
        return bool(confirmed >= (5 if self.accurate or self.failing > 0.3 else 12))

    @property
    def accurate(self) -> bool:
        """Whether the surrogate is good enough, and has been tested enough to say so."""
        return self.share <= SHARE_LIMIT and not self.unprobed.any()

    @property
    def settled(self) -> bool:
        """Whether the surrogate's posterior can be trusted, other modes aside."""
        return self.accurate and self.failing <= FAILING_LIMIT

    def estimates(self) -> dict[str, tuple[float, float, float]]:
        """Rough 16, 50 and 84 % quantiles, in physical units."""
        problem = self.archive.problem
        levels = _quantiles(self.points, [0.16, 0.5, 0.84], self.weights)
        return {name: tuple(row) for name, row in zip(problem.parameters, problem.prior.physical(levels).T.tolist())}

    def propose(self, pending: Array) -> Array:
        """The candidate whose run is expected to lower the shares most, given the pending runs."""
        points, gp, n = self._candidates, self.emulator.gp, len(self.points)
        covariances = self.emulator.covariances(points, pending) if len(pending) else self._covariances
        gains, worst = np.zeros(len(points)), np.argsort(-self._moves)[:12]
        loads = self._loads[worst] * np.sqrt(self._moves[worst] / (self._moves.max() + 1e-300))[:, None]
        powers = np.bincount(self.widened.bands, self.widened.powers)
        for covariance, pull, power, nugget in zip(covariances, self._pulls, powers, gp.nuggets):
            gain = (((loads[:, None] * pull.T[:64]).reshape(-1, n) @ covariance[:n]) ** 2).sum(axis=0)
            gain += 2 * BLUR**2 * self._blur * power * (self.weights @ covariance[:n] ** 2)
            variance = np.maximum(np.diag(covariance), 0)
            gains += gain / (variance + nugget + 1e-9 * variance.max())
        # Where the surrogate is sure of itself, distance from the runs decides.
        runs = np.vstack([pending, self.archive.points])
        apart = cdist(points, runs, "seuclidean", V=points[:n].var(axis=0) + 1e-300).min(axis=1)
        gains = gains / (gains.max() + 1e-300) + 1e-3 * np.minimum(apart, 10)
        wanted = self.unprobed & (_sides(pending) < self._ends).all(axis=0)
        reached = ((_sides(points) >= self._ends) & wanted).sum(axis=1) * (np.arange(len(points)) < n)
        if reached.any():
            gains = gains * (1 + reached) if self.share > SHARE_LIMIT else (gains + 0.1) * reached**2
        odds = self.archive.failure_odds(points)
        if (self.accurate and not self.settled) or self.hopeless:  # only runs in that region can tell it from bad luck
            return points[np.argmax(((odds == 1) * apart)[:n] * self.weights)]
        return points[np.argmax(gains * (1.001 - odds))]
