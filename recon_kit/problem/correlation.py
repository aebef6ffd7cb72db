"""Correlated errors: maps that make standardised residuals independent.

Each takes z (n, K) and the error parameters, and returns the new z and half the log determinant of the correlation
matrix.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import LinAlgError, cholesky, solve_triangular

from .arrays import Array
from .noise import Levels

type Whitener = Callable[[Array, Levels], tuple[Array, Any]]
MAX_DENSE_CHANNELS = 5000  # whose matrix takes 200 MB


def from_covariance(cov: Array, observed: Array) -> tuple[Array, Whitener]:
    """Split a covariance matrix into standard deviations (C,) and a whitener for the observed channels."""
    shape = (observed.size, observed.size)
    if cov.shape != shape or np.iscomplexobj(cov):
        raise ValueError(f"cov must be real with shape {shape}, not {cov.dtype} {cov.shape}")
    if observed.size > MAX_DENSE_CHANNELS:
        raise ValueError(f"cov is limited to {MAX_DENSE_CHANNELS:,} channels; correlation= has no such limit")
    if not (np.diag(cov)[observed] > 0).all():
        raise ValueError("cov must be positive definite, but has a variance that is not positive")
    sd = np.sqrt(np.where(observed, np.diag(cov), 1))
    matrix = (cov / np.outer(sd, sd))[np.ix_(observed, observed)]
    if not np.allclose(matrix, matrix.T, atol=1e-6):
        raise ValueError("cov must be symmetric and finite")
    try:
        factor = cholesky(matrix, lower=True)
    except LinAlgError:
        raise ValueError("cov must be positive definite") from None
    return sd, partial(_whiten_dense, factor)


def _whiten_dense(factor: Array, z: Array, c: Levels) -> tuple[Array, float]:
    whitened = solve_triangular(factor, z.T, lower=True, check_finite=False).T
    return whitened, np.log(np.diag(factor)).sum()


def predecessors(observed: Array, lines: Array, x: Array) -> tuple[Array, Array]:
    """For each of the K observed channels, the one before it in its line, and the gap (infinite for a first)."""
    position = np.flatnonzero(observed[lines])
    channel = (np.cumsum(observed) - 1)[lines.ravel()[position]]
    line, place = np.divmod(position, len(x))
    previous = np.arange(len(channel))
    previous[channel[1:]] = channel[:-1]
    gap = np.full(len(channel), np.inf)
    gap[channel[1:]] = np.where(np.diff(line) == 0, np.diff(x[place]), np.inf)
    return previous, gap


class Exponential:
    """Exponential correlation is a Markov process, so whitening costs one pass over the channels."""

    def __init__(self, previous: Array, gap: Array) -> None:
        if not (gap > 0).all():
            raise ValueError("correlation needs finite, distinct values of x: errors at one x would be identical")
        self._previous = previous
        self._gaps, self._which, self._counts = np.unique(gap, return_inverse=True, return_counts=True)

    def __call__(self, z: Array, c: Levels) -> tuple[Array, Array]:
        decay = self._gaps / np.reshape(c["correlation"], (-1, 1))
        # `take` keeps the rows contiguous, unlike an index.
        inherited = np.exp(-decay).take(self._which, axis=1) * z.take(self._previous, axis=1)
        innovation_sd = np.sqrt(-np.expm1(-2 * decay))
        return (z - inherited) / innovation_sd.take(self._which, axis=1), np.log(innovation_sd) @ self._counts
