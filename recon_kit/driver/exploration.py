"""An emulator of the whole prior, for a series of samples or a sensitivity analysis."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..problem import Array
from ..surrogate import Emulator, fit_emulator
from .archive import Archive
from .emulators import prior_runs
from .refinement import mean_variance_removed

ERROR_LIMIT = 0.05  # error levels, over all channels: it can move a posterior by no more standard deviations
RELATIVE_LIMIT = 0.01  # of the output's spread, for data that are too noisy to ask for any accuracy
DRAWS = 700


@dataclass(frozen=True)
class Exploration:
    """The emulator's error at `points` (n, d) from the prior."""

    archive: Archive
    emulator: Emulator
    points: Array

    @classmethod
    def of(cls, archive: Archive, emulator: Emulator | None, rng: np.random.Generator) -> Exploration:
        """With the kernel of an earlier `emulator` as a warm start, if there is one."""
        fitted = fit_emulator(prior_runs(archive), emulator.gp.tuning if emulator else None, kinks=True)
        return cls(archive, fitted.calibrated(fitted.gp.overconfidence()), archive.draw(DRAWS, rng))

    @cached_property
    def _errors(self) -> Array:
        return self.emulator.error(self.points)

    @cached_property
    def error(self) -> float:
        """In error levels, over nearly all of the prior where the model works."""
        working = self.archive.failures.chance(self.points) < 1
        return float(np.quantile(self._errors[working], 0.99)) if working.any() else np.inf

    @cached_property
    def relative(self) -> float:
        """The error over the output's spread."""
        spread = self.emulator.weights(self.points).var(axis=0).sum()
        return float(np.sqrt(np.mean(self._errors**2) / (spread + 1e-300)))

    @cached_property
    def tested(self) -> bool:
        """Whether the runs are enough, and reach far enough, for those errors to be believed."""
        archive = self.archive
        low, high = np.quantile(self.points, [0.03, 0.97], axis=0)
        spanned = (archive.points.min(axis=0) < low) & (archive.points.max(axis=0) > high)
        return self.emulator.gp.dof > 3 * archive.d + 4 and bool(spanned.all() or len(archive.failures.points))

    @property
    def settled(self) -> bool:
        """Whether the goal is reached."""
        return self.tested and self.error < ERROR_LIMIT and self.relative < RELATIVE_LIMIT

    def propose(self, pending: Array) -> Array:
        """The point (d,) whose run most lowers the variance over the prior, given the `pending` runs."""
        if self.tested:
            gains = mean_variance_removed(self.emulator, pending, self.points, np.ones(len(self.points)))
        else:  # the largest variance lies at the edges, which the test needs
            variances = np.einsum("bii->bi", self.emulator.covariances_after(pending, self.points))
            gains = (self.emulator.gp.amplitudes + 1e-100) @ variances
        return self.points[np.argmax(gains * (1.001 - self.archive.failures.chance(self.points)))]
