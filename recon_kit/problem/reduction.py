"""Gaussian residuals of an output that is linear in r weights, at a cost that does not grow with the channels.

Where sigma is a fixed pattern times a factor, z is linear in the weights and can be rotated into r + 1 numbers. That
holds for each block of channels that share one factor.
"""

from dataclasses import dataclass

import numpy as np

from .arrays import Array
from .likelihood import Likelihood
from .noise import Gaussian, LogNormal

MAX_BLOCKS = 64  # more factors than a problem has error parameters mean that sigma's pattern changes
SAME = 1e-12  # the relative rounding error of a formula for sigma


@dataclass(frozen=True, eq=False)
class Unreduced:
    """`residuals` of the channels `origin + weights @ basis`, one by one."""

    likelihood: Likelihood
    origin: Array  # (C,)
    basis: Array  # (r, C)

    @property
    def width(self) -> int:
        """The number of residuals."""
        return len(self.likelihood.previous)

    def __call__(self, weights: Array, levels: Array) -> tuple[Array, Array]:
        return self.likelihood.residuals(self.likelihood.misses(self.origin + weights @ self.basis), levels)


@dataclass(frozen=True, eq=False)
class Factors:
    """sigma(levels) / sigma(middle levels) for each of B blocks, as a function of levels (n, L)."""

    likelihood: Likelihood
    members: Array  # (B,) a channel of each block
    columns: Array | None  # (B,) the level that each factor is proportional to (L for none), if all have one

    def __call__(self, levels: Array) -> Array:
        levels = np.vstack([self.likelihood.middle, levels])
        if self.columns is None:
            target = self.likelihood.target
            sigma = self.likelihood.sigma(target[None], levels)
            sizes = np.broadcast_to(sigma, (len(levels), len(target)))[:, self.members]
        else:
            sizes = _physical(self.likelihood, levels)[:, self.columns]
        return sizes[1:] / sizes[0]


@dataclass(frozen=True, eq=False)
class Reduced:
    """Like `Unreduced`, with fewer residuals that have the same sum of squares."""

    rotated: Array  # (r + 1, width): z at the middle levels, for each weight and then for the origin
    blocks: Array  # (width,) the block of each column
    counts: Array  # (B,) the data in each block
    factors: Factors
    rest: float  # at the middle levels

    @property
    def width(self) -> int:
        """The number of residuals."""
        return len(self.blocks)

    def __call__(self, weights: Array, levels: Array) -> tuple[Array, Array]:
        z = self.rotated[-1] - weights @ self.rotated[:-1]
        if not levels.shape[1]:
            return z, np.full(len(z), self.rest)
        factors = self.factors(levels)
        z = z / (factors if len(self.counts) == 1 else factors[:, self.blocks])
        return z, np.full(len(z), self.rest) + np.log(factors) @ self.counts


@np.errstate(all="ignore")
def reduce(likelihood: Likelihood, origin: Array, basis: Array) -> Reduced | Unreduced:
    """The cheapest exact form of the residuals of `origin + weights @ basis`."""
    unreduced = Unreduced(likelihood, origin, basis)
    found = _blocks(likelihood, origin) if len(basis) + 1 < unreduced.width else None
    if found is None:
        return unreduced
    blocks, factors = found
    z, rest = likelihood.residuals(np.vstack([basis, likelihood.target - origin]), likelihood.middle)
    counts = np.bincount(blocks)
    rotated = [np.transpose(np.linalg.qr(z[:, blocks == block].T, mode="r")) for block in range(len(counts))]
    owners = np.repeat(np.arange(len(counts)), [piece.shape[1] for piece in rotated])
    reduced = Reduced(np.hstack(rotated), owners, counts, factors, float(rest[0]))
    return reduced if reduced.width < unreduced.width else unreduced


def _blocks(likelihood: Likelihood, typical: Array) -> tuple[Array, Factors] | None:
    """The block (K,) of each datum, and the blocks' factors, if trials show that sigma has that form."""
    noise = likelihood.noise
    normal = type(noise).standardize in (Gaussian.standardize, LogNormal.standardize)
    if not normal or likelihood.period is not None or "correlation" in noise.parameters:
        return None
    levels = np.random.default_rng(0).random((6, len(noise.parameters)))
    levels[:3] = np.array([[0.5], [0.001], [0.999]])
    odd_outputs = typical * np.array([[1], [np.nan], [0], [-1], [1e6], [0.5]])

    def sigma(channels: Array) -> Array:
        return np.broadcast_to(likelihood.sigma(channels, levels), odd_outputs.shape)[:, likelihood.observed]

    at_data = sigma(likelihood.target[None])
    if not np.allclose(sigma(odd_outputs), at_data, rtol=SAME, atol=0):
        return None
    ratios = at_data / at_data[0]
    _, first, blocks = np.unique(np.log(ratios[-1]).round(9), return_index=True, return_inverse=True)
    if len(first) > (1 if likelihood.whiten else MAX_BLOCKS):  # whitening mixes the blocks
        return None
    if not np.allclose(ratios, ratios[:, first[blocks]], rtol=SAME, atol=0):
        return None

    # A factor that is simply a level can be had without computing sigma for every channel.
    physical = _physical(likelihood, levels)
    matches = np.isclose(ratios[:, first, None], (physical / physical[0])[:, None], rtol=SAME, atol=0).all(axis=0)
    columns = matches.argmax(axis=1) if matches.any(axis=1).all() else None
    return blocks, Factors(likelihood, np.flatnonzero(likelihood.observed)[first], columns)


def _physical(likelihood: Likelihood, levels: Array) -> Array:
    """The levels (n, L) in physical units, and a column of ones."""
    parameters = likelihood.noise.parameters.values()
    return np.column_stack([*(p.bounded(unit) for p, unit in zip(parameters, levels.T)), np.ones(len(levels))])
