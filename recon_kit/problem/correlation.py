"""Correlated errors: maps that make standardised residuals independent.

Each returns the new residuals (n, K) and half the log determinant of the correlation matrix.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import LinAlgError, cholesky, solve_triangular

from .arrays import Array
from .noise import Levels

Whitener = Callable[[Array, Levels], tuple[Array, Any]]
MAX_DENSE_CHANNELS = 5000


def from_covariance(cov: Array, observed: Array) -> tuple[Array, Whitener]:
    """Split a covariance matrix into standard deviations (C,) and a whitener for the observed channels."""
    if cov.shape != (observed.size,) * 2 or np.iscomplexobj(cov):
        raise ValueError(f"cov must be real with shape {(observed.size,) * 2}, not {cov.dtype} {cov.shape}")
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
    half_log_det = np.log(np.diag(factor)).sum()
    return sd, lambda z, c: (solve_triangular(factor, z.T, lower=True, check_finite=False).T, half_log_det)


def predecessors(observed: Array, lines: Array, x: Array) -> tuple[Array, Array]:
    """For each observed channel, the one before it in its line, and the gap (infinite for a first)."""
    position = np.flatnonzero(observed[lines])
    channel = (np.cumsum(observed) - 1)[lines.ravel()[position]]
    line, place = np.divmod(position, len(x))
    previous, gap = np.arange(len(channel)), np.full(len(channel), np.inf)
    previous[channel[1:]] = channel[:-1]
    gap[channel[1:]] = np.where(np.diff(line) == 0, np.diff(x[place]), np.inf)
    return previous, gap


def exponential(previous: Array, gap: Array) -> Whitener:
    """Exponential correlation is a Markov process, so whitening costs one pass over the channels."""
    if not (gap > 0).all():
        raise ValueError("correlation needs finite, distinct values of x: errors at one x would be identical")
    gaps, which, counts = np.unique(gap, return_inverse=True, return_counts=True)

    def whiten(z: Array, c: Levels) -> tuple[Array, Array]:
        decay = gaps / np.reshape(c["correlation"], (-1, 1))
        fresh = np.sqrt(-np.expm1(-2 * decay))
        return (z - np.exp(-decay)[:, which] * z[:, previous]) / fresh[:, which], np.log(fresh) @ counts

    return whiten
