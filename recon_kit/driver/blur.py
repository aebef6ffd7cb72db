"""Residuals that are blurred along x.

If a peak of the output misses the data's by more than its width, the misfit has a shoulder, on which a descent stalls.
Blurred, the two peaks overlap and show the way, as in multiscale waveform inversion.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.fft import dct

from ..inference import Target
from ..inference.target import window
from ..problem import Array, Problem
from ..surrogate import Emulator, TrainingSet, fit_emulator
from .archive import Archive

TERMS = 3  # for each parameter: the slowest cosines along x that are kept


def blur(problem: Problem, residuals: Array) -> Array:
    """The slowest cosine terms of residuals (n, K). White noise stays white."""
    likelihood = problem.likelihood
    spread = np.zeros((len(residuals), len(likelihood.observed)))
    spread[:, likelihood.observed] = residuals
    lines = [spread[:, part.channels][:, part.likelihood.lines] for part in likelihood.parts.values()]
    terms = [dct(each, norm="ortho")[:, :, : TERMS * problem.space.d] for each in lines]
    return np.hstack([each.reshape(len(residuals), -1) for each in terms])


def blurred_emulator(archive: Archive, runs: TrainingSet, steps: int = 10) -> Emulator:
    """Of the blurred residuals of `runs`, in error levels and at the cheap parameters of the first."""
    problem = archive.problem
    channels = archive.observe(runs.outputs, archive.completed(runs.points, runs.labels[0]))
    residuals = blur(problem, np.nan_to_num(archive.in_levels(channels, problem.likelihood.target)))
    slopes = [each._replace(slope=blur(problem, runs.relevance(each.slope[None]))[0]) for each in runs.derivatives]
    blurred = replace(runs, outputs=residuals, derivatives=slopes, relevance=lambda changes: changes, complete=True)
    return fit_emulator(blurred, steps=steps)


class Blurred(Target):
    """On a `blurred_emulator`, whose outputs are the residuals. Only the slow parameters have a say."""

    @classmethod
    def on(cls, archive: Archive, emulator: Emulator, around: Array) -> Blurred:
        """With the periods laid around the points (n, D)."""
        assert archive.observer is not None
        return cls(archive.problem, archive.observer, emulator, window(archive.problem, around), None, physical=True)

    @cached_property
    def width(self) -> int:
        return len(self.forward.origin)

    def residuals(self, weights: Array, points: Array) -> tuple[Array, Array]:
        return self.forward.origin + self.forward.change(weights), np.zeros(len(points))
