"""A surrogate of the whole prior, for a series of samples or a sensitivity analysis."""

import numpy as np

from ..problem import Array
from .archive import Archive, spread_out
from .emulator import MAX_OBSERVATIONS, Effort, Emulator

ERROR_LIMIT = 0.05  # error levels, over all channels: it can move a posterior by no more standard deviations


def prior_emulator(archive: Archive, effort: Effort) -> Emulator:
    """A surrogate of runs spread over the whole prior, none of which is discounted."""
    order = np.argsort(np.linalg.norm(archive.points - archive.points.mean(axis=0), axis=1))
    rows = order[spread_out(archive.points[order], MAX_OBSERVATIONS, 0.01, archive.d + 5)]
    return Emulator(archive, rows, 0, effort, wary=True)


class Exploration:
    """`error` is the surrogate's, over nearly all of the prior, and `relative` is that over the output's spread."""

    def __init__(self, archive: Archive, emulator: Emulator, rng: np.random.Generator) -> None:
        self.archive, self.emulator, self.points, gp = archive, emulator, archive.draw(700, rng), emulator.gp
        variances = gp.amplitudes * gp.miscalibration() @ emulator.variances(self.points)
        working = archive.failure_odds(self.points) < 1
        self.error = float(np.sqrt(np.quantile(variances[working], 0.99))) if working.any() else np.inf
        self.relative = float(np.sqrt(variances.mean() / (emulator.weights(self.points).var(axis=0).sum() + 1e-300)))
        ends = np.quantile(self.points, [0.03, 0.97], axis=0)
        spanned = (archive.points.min(axis=0) < ends[0]) & (archive.points.max(axis=0) > ends[1])
        self.tested = gp.dof > 3 * archive.d + 4 and bool(spanned.all() or len(archive.failures))
        self.settled = self.tested and self.error < ERROR_LIMIT and self.relative < 0.01

    def propose(self, pending: Array) -> Array:
        """The point whose run most lowers the variance over the prior, given the pending runs."""
        covariances, gp = self.emulator.covariances(self.points, pending), self.emulator.gp
        variances = np.maximum(np.einsum("bii->bi", covariances), 0) + 1e-300
        gains = (covariances**2).sum(axis=1) / (variances + gp.nuggets[:, None]) if self.tested else variances
        gains = (gp.amplitudes + 1e-100) @ gains
        return self.points[np.argmax(gains * (1.001 - self.archive.failure_odds(self.points)))]
