"""What the residuals of a best fit say about the model."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from ..problem import Array, Problem


@dataclass(frozen=True)
class Misfit:
    """Statistics of the standardised residuals, each with the limit that chance would rarely pass."""

    chi2: float  # per degree of freedom
    chi2_limit: float
    correlation: float  # between neighbours
    correlation_limit: float
    unexplained: float  # the share of the data's variation that the fit leaves

    @classmethod
    def of(cls, problem: Problem, channels: Array, levels: Array) -> "Misfit":
        """For an output (C,) and error parameters in unit coordinates."""
        likelihood, noise = problem.likelihood, problem.noise
        miss, seen = np.nan_to_num(likelihood.target - channels), likelihood.observed
        z = likelihood.residuals(miss[None], levels[None])[0][0]
        dof, linked = max(len(z) - len(problem.names), 1), np.isfinite(likelihood.gap)
        expected = noise.expected_deviance(likelihood.values(levels[None]))
        # Residuals far below the error level are the fit's own rounding, and smooth by nature.
        correlation = (z * z[likelihood.previous])[linked].sum() / max(z @ z, 0.05 * len(z))
        weight = np.broadcast_to(likelihood.sigma(channels[None], levels[None])[0], seen.shape)[seen] ** -2.0
        data = likelihood.target[seen]
        variation = weight @ (data - weight @ data / weight.sum()) ** 2
        return cls(
            float(z @ z / dof / expected),
            float(chdtri(dof, 0.002) / dof),
            float(correlation),
            float(min(2.9 / np.sqrt(max(linked.sum(), 1)), 0.9)),
            float(min(weight @ miss[seen] ** 2, z @ z) / max(variation, 1e-300)) if len(z) > 3 else 0.0,
        )
