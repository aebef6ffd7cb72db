"""What the residuals of a best fit say about the model, and about the minimum that it sits in."""

import numpy as np
from scipy.special import chdtri

from ..problem import Array, Problem


class Misfit:
    """Statistics of an output's (C,) standardised residuals, with the limits that chance passes once in 500 times."""

    def __init__(self, problem: Problem, channels: Array, levels: Array) -> None:
        likelihood = problem.likelihood
        miss, seen = likelihood.misses(channels), likelihood.observed
        z = likelihood.residuals(miss[None], levels[None])[0][0]
        dof, linked = max(len(z) - len(problem.names), 1), np.isfinite(likelihood.gap)
        self.squares, self.free_level = float(z @ z), bool(len(levels)) and len(z) > 3
        self.chi2 = float(self.squares / dof / problem.noise.expected_deviance(likelihood.values(levels[None])))
        self.chi2_limit = float(chdtri(dof, 0.002) / dof)
        # Between neighbours. Residuals far below the error level are the fit's own rounding, and smooth by nature.
        self.correlation = float((z * z[likelihood.previous])[linked].sum() / max(self.squares, 0.05 * len(z)))
        self.correlation_limit = float(min(2.9 / np.sqrt(max(linked.sum(), 1)), 0.9))
        weight = np.broadcast_to(likelihood.sigma(channels[None], levels[None])[0], seen.shape)[seen] ** -2.0
        data = likelihood.target[seen]
        variation = weight @ (data - weight @ data / weight.sum()) ** 2
        self.unexplained = float(min(weight @ miss[seen] ** 2, self.squares) / max(variation, 1e-300))

    @property
    def suspicion(self) -> float:
        """How much the fit looks like a false minimum, from 0 to 1."""
        smoothness = 1 / (1 - np.clip(self.correlation - self.correlation_limit / 3, 0, 0.99))
        signs = [
            np.log(max(self.chi2 / self.chi2_limit, 1e-9) / 1.5) / np.log(3),
            np.log2(smoothness / 1.5) * (self.chi2 > 1 or self.free_level),
            min((self.unexplained - 0.15) / 0.5, 0.55) * self.free_level,  # an unknown level absorbs any misfit
        ]
        return float(np.clip(max(signs), 0, 1))

    @property
    def suspect(self) -> bool:
        """Whether it more likely is one than not."""
        return self.suspicion > 0.5
