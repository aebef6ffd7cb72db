"""Numbers that change smoothly where the misfit is rugged: how fast an output oscillates, and where.

Between two fringes, or beside a narrow peak, the misfit is flat and tells nothing of the way. These still do.
"""

import numpy as np

from ..problem import Array
from ..problem.likelihood import Likelihood
from ..surrogate import GaussianProcess
from .archive import Archive
from .emulator import Magnitudes


def signatures(likelihood: Likelihood, channels: Array) -> Array:
    """The dominant frequency and the dominant position along x, for each row of channels: (n, 2)."""
    seen = likelihood.observed[likelihood.lines]
    lines = np.where(seen, channels[:, likelihood.lines], 0)
    smooth = np.polynomial.legendre.legvander(np.linspace(-1, 1, seen.shape[1]), 2) * seen[:, :, None]
    lines -= np.einsum("lkp,nlp->nlk", smooth, np.einsum("lpk,nlk->nlp", np.linalg.pinv(smooth), lines))
    lines /= np.abs(lines).max(axis=(1, 2), keepdims=True) + 1e-300
    # A high power keeps the data's noise, which is spread thinly over all frequencies and places, out of it.
    powers = [(np.abs(part) ** 2).sum(axis=1) ** 3 for part in (np.fft.rfft(lines, 4 * seen.shape[1]), lines)]
    return np.column_stack([p @ np.linspace(0, 1, p.shape[1]) / (p.sum(axis=1) + 1e-300) for p in powers])


def resemblance(archive: Archive, rows: Array, points: Array) -> Array:
    """The log probability, up to a constant, that the output at each point has the data's signatures."""
    likelihood, magnitudes = archive.problem.likelihood, Magnitudes(archive.problem)
    target, *known = signatures(likelihood, np.array([likelihood.target, *(archive.channels[i] for i in rows)]))
    inputs, frame = magnitudes.frame(archive.points[rows])
    total = np.zeros(len(points))
    for wanted, values in zip(target, np.transpose(known)):
        gp = GaussianProcess(frame, inputs, values[:, None], steps=2)
        miss = wanted - (gp.origin + gp.weights(magnitudes(points)) @ gp.basis)[:, 0]
        error = np.median(np.sqrt(gp.held_out()[0])) * 1.5 + 0.02 * values.std() + 1e-12
        total -= 2 * np.log1p((miss / error) ** 2 / 3)
    return total
