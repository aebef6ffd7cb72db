"""The fitted output of one data set, with its bands."""

from dataclasses import dataclass

import numpy as np

from ..problem import Array
from .target import Target, differences

GAP_LIMIT = 0.1  # the emulator's error in a gap of the data, over the posterior's sd there
ROUNDING = 0.01  # error levels, which no band needs to resolve


@dataclass(frozen=True)
class Prediction:
    """Arrays shaped like the data. Each band is a (low, high) pair, part by part for complex data.

    In a gap of the data where the surrogate cannot vouch for the output, they hold NaN.
    """

    best: Array  # the output at the MAP
    median: Array
    band: tuple[Array, Array]  # of the noise-free output
    predictive: tuple[Array, Array]  # of a new measurement
    residuals: Array  # at the MAP, in units of sigma


def gap_shares(target: Target, points: Array, weights: Array, channels: Array) -> Array:
    """The emulator's error in each channel (C,) over its posterior sd, for the `channels` (n, C) at weighted points.

    It is 0 where there is a datum, since the verdict vouches for those, and where the model gives no number.
    """
    likelihood = target.problem.likelihood
    offsets = differences(target.problem, channels, channels[0])
    squares = (offsets - weights @ offsets) ** 2
    spread = np.sqrt(weights @ squares)
    emphasis = (1 + squares / (spread**2 + 1e-300)) / 2  # a band's edges hang on the few draws in the tails
    error = np.sqrt(weights @ (emphasis * target.channel_errors(points) ** 2))
    sigma = np.broadcast_to(likelihood.sigma(channels[:1], points[:1, target.problem.space.error])[0], error.shape)
    shares = error / (spread + ROUNDING * np.median(sigma[likelihood.observed]))
    return np.where(likelihood.observed | np.isnan(shares), 0, shares)


@np.errstate(all="ignore")
def predict(target: Target, points: Array, dataset: str, level: float, rng: np.random.Generator) -> Prediction:
    """From posterior draws (n, D), of which the first is the MAP."""
    part = target.problem.likelihood.parts[dataset]
    own = part.likelihood
    channels = target.channels(points)
    if not own.observed.all():
        shares = gap_shares(target, points, np.full(len(points), 1 / len(points)), channels)
        vouched = (shares < 2 * GAP_LIMIT)[part.channels]  # twice, since these draws are not those of the run
    else:
        vouched = own.observed
    channels = own.unwrap(channels[:, part.channels], channels[0, part.channels])  # a band must not be cut
    levels = points[:, target.problem.space.error][:, part.levels]
    tails = [(1 - level) / 2, (1 + level) / 2, 0.5]
    low, high, median = own.outputs(np.where(vouched, _quantiles(channels, tails), np.nan))
    new_low, new_high, _ = own.outputs(
        np.where(vouched, _quantiles(own.replicate(channels, levels, rng), tails), np.nan)
    )
    best = own.outputs(np.where(vouched, channels[:1], np.nan))[0]
    residuals = own.in_sigmas(channels[0], own.sigma(channels[:1], levels[:1])[0])
    return Prediction(best, median, (low, high), (new_low, new_high), residuals)


def _quantiles(draws: Array, levels: list[float]) -> Array:
    """Of each column. NumPy's vectorised sort finds them sooner than the partition inside `quantile`."""
    ordered = draws.T.copy()
    ordered.sort()
    return np.quantile(ordered, levels, axis=1, overwrite_input=True)
