"""One output against each data set, as the panels show it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..problem import Array, Likelihood, Poisson, Problem

type Band = tuple[Array, Array]  # low and high, each shaped like the data


@dataclass(frozen=True)
class Comparison:
    """What the model gives for one data set: `channels`, their `sigma` and the surrogate's `sd`, each (C,)."""

    likelihood: Likelihood
    channels: Array
    sigma: Array
    sd: Array

    @property
    def curve(self) -> Array:
        """Shaped like the data."""
        return self.likelihood.outputs(self.channels[None])[0]

    @property
    def residuals(self) -> Array:
        """In units of sigma, shaped like the data."""
        return self.likelihood.in_sigmas(self.channels, self.sigma)

    @property
    def squares(self) -> Array:
        """The squared residuals (K,) of the observed channels."""
        return (self.likelihood.misses(self.channels) / self.sigma)[self.likelihood.observed] ** 2

    @property
    def doubt(self) -> float:
        """The surrogate's largest sd at a datum, in units of sigma."""
        return float(np.max((self.sd / self.sigma)[self.likelihood.observed]))

    def band(self, half_width: Array) -> Band:
        """About the curve, for a half width (C,) in the channels' units."""
        floor = 0 if isinstance(self.likelihood.noise, Poisson) else -np.inf  # a root of counts is not negative
        edges = self.likelihood.outputs(np.maximum([self.channels - half_width, self.channels + half_width], floor))
        return edges[0], edges[1]


def compare_output(
    problem: Problem, output: Any, values: Mapping[str, float], sd: Array | None = None
) -> dict[str, Comparison]:
    """By data set, for the model's raw output and `values` of all free parameters. `sd` (C,) is a surrogate's."""
    predicted = problem.predicted(values, output)
    levels = problem.to_unit(values, problem.space.names)[:, problem.space.error]
    sd = np.zeros(len(problem.likelihood.target)) if sd is None else sd
    comparisons = {}
    for name, part in problem.likelihood.parts.items():
        channels = part.likelihood.channels(predicted[name][None])
        sigma = np.broadcast_to(part.likelihood.sigma(channels, levels[:, part.levels]), channels.shape)
        comparisons[name] = Comparison(part.likelihood, channels[0], sigma[0], sd[part.channels])
    return comparisons
