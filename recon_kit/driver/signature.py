"""Numbers that change smoothly where the misfit is rugged: how fast an output oscillates, and where.

Between two fringes, or beside a narrow peak, the misfit is flat and tells nothing of the way. These still do.
"""

import numpy as np

from ..problem import Array, Likelihood
from ..surrogate import TrainingSet, fit_gp
from .archive import Archive

CONTRAST = 3  # a power of the spectrum, which keeps out the data's noise: that is spread thinly everywhere


def signatures(likelihood: Likelihood, channels: Array) -> Array:
    """The dominant frequency and the dominant position along x, for each row of channels (n, C): (n, 2)."""
    seen = likelihood.observed[likelihood.lines]
    lines = np.where(seen, np.nan_to_num(channels[:, likelihood.lines]), 0)
    smooth = np.polynomial.legendre.legvander(np.linspace(-1, 1, seen.shape[1]), 2) * seen[:, :, None]
    lines -= np.einsum("lkp,nlp->nlk", smooth, np.einsum("lpk,nlk->nlp", np.linalg.pinv(smooth), lines))
    lines /= np.abs(lines).max(axis=(1, 2), keepdims=True) + 1e-300
    spectrum = np.fft.rfft(lines, 4 * seen.shape[1])
    powers = [(np.abs(part) ** 2).sum(axis=1) ** CONTRAST for part in (spectrum, lines)]
    return np.column_stack([p @ np.linspace(0, 1, p.shape[1]) / (p.sum(axis=1) + 1e-300) for p in powers])


def resemblance(archive: Archive, runs: TrainingSet, points: Array) -> Array:
    """The log probability (n,), up to a constant, that the output at each point has the data's signatures."""
    likelihood = archive.problem.likelihood
    part = max(likelihood.parts.values(), key=lambda part: part.rows.stop - part.rows.start)
    channels = np.vstack([likelihood.target, archive.channels(runs.labels)])[:, part.channels]
    found = signatures(part.likelihood, channels)
    frame = runs.inputs.frame(runs.points)
    total = np.zeros(len(points))
    for wanted, values in zip(found[0], found[1:].T):
        gp = fit_gp(frame, runs.inputs(runs.points), values[:, None], steps=1)
        miss = wanted - (gp.origin + gp.weights(runs.inputs(points)) @ gp.basis)[:, 0]
        error = 1.5 * np.median(np.sqrt(gp.held_out[0])) + 0.02 * values.std() + 1e-12
        total -= 2 * np.log1p((miss / error) ** 2 / 3)  # Student's t with 3 degrees of freedom
    return total
