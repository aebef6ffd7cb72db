"""Residuals that are blurred along x.

If a peak of the output misses the data's by more than its width, the misfit has a shoulder, on which a descent stalls.
Blurred, the two peaks overlap and show the way. This is the multiscale method of Bunks et al. (1995).
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.fft import dct

from ..inference import Target
from ..problem import Array, Problem
from ..surrogate import TrainingSet

TERMS = 3  # for each parameter: the slowest cosines along x that are kept


def blur(problem: Problem, residuals: Array) -> Array:
    """The slowest cosine terms of residuals (n, K). White noise stays white."""
    likelihood = problem.likelihood
    spread = np.zeros((len(residuals), len(likelihood.observed)))
    spread[:, likelihood.observed] = residuals
    lines = [spread[:, part.channels][:, part.likelihood.lines] for part in likelihood.parts.values()]
    terms = [dct(each, norm="ortho")[:, :, : TERMS * problem.space.d] for each in lines]
    return np.hstack([each.reshape(len(residuals), -1) for each in terms])


def blurred_runs(problem: Problem, runs: TrainingSet) -> TrainingSet:
    """The same runs, of whose outputs only the blurred part matters. A smoother kernel fits that."""
    return replace(runs, relevance=lambda changes: blur(problem, runs.relevance(changes)), complete=False)


@dataclass(frozen=True)
class Blurred(Target):
    """A `Target` with blurred residuals. Its error parameters must be held."""

    @classmethod
    def like(cls, target: Target) -> "Blurred":
        """Without the short cut, whose residuals do not run along x."""
        return cls(target.problem, target.observer, target.forward, target.centre, None, target.physical)

    def residuals(self, weights: Array, points: Array) -> tuple[Array, Array]:
        z, rest = super().residuals(weights, points)
        return blur(self.problem, z), rest
