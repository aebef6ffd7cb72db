"""What the residuals of a best fit say about the model, and about the minimum that it sits in."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri, stdtrit

from ..problem import Array, Gaussian, Likelihood, Problem

CHANCE = 0.002  # that a model which fits passes one of the limits
NORMAL_LIMIT = 2.9  # the standard normal's one-sided quantile at that chance
ROUNDING = 0.05  # of the noise variance: smaller residuals are the fit's own imprecision, and smooth by nature
MAD_TO_SD = 1.4826
MEDIAN_LIMIT = 7  # times 1 / sqrt(K): the same for a log variance that is estimated by a median
DOUBTFUL = 0.6  # of a limit, which chance passes about one time in ten
LEAST_OUTLIER = 2.5  # in sigma
MOSTLY_SIGNAL = 5  # times the noise's variance
LITTLE = 0.01  # of the data's variation
MUCH = 0.3


@dataclass(frozen=True)
class Misfit:
    """Statistics of one data set's standardised residuals, each with the limit that chance seldom passes."""

    dataset: str
    chi2: float  # per degree of freedom
    chi2_limit: float
    correlation: float  # between neighbours
    correlation_limit: float
    outlier: float  # the largest residual, in the robust standard deviation of all
    outlier_limit: float
    outlier_name: str
    unexplained: float  # the share of the data's variation that is left in the residuals
    excess: float  # their variance over that of their noise, which fills all frequencies and places alike
    excess_limit: float
    level_is_fitted: bool


def misfits(problem: Problem, channels: Array, point: Array) -> list[Misfit]:
    """For each data set, from the channels (C,) at a point (D,)."""
    joint = problem.likelihood
    levels = point[None, problem.space.error]
    misses = joint.misses(channels[None])[0]
    sigma = np.broadcast_to(joint.sigma(channels[None], levels)[0], misses.shape)
    count = joint.observed.sum()
    spare = max(1 - problem.space.error.start / count, 1 / count)  # degrees of freedom, a datum
    found = []
    for name, part in joint.parts.items():
        own = part.likelihood
        weight = sigma[part.channels][own.observed] ** -2.0
        plain = misses[part.channels][own.observed] * np.sqrt(weight)
        z = own.deviance_residuals(channels[part.channels], levels[0, part.levels])
        mean, variance = own.deviance_moments(channels[part.channels], levels[0, part.levels])
        dof = max(spare * len(z), 1)
        effective_dof = max(2 * mean**2 / variance * dof / len(z), 1)  # Satterthwaite's, for errors that are not normal
        squares = float(z @ z)
        linked = np.isfinite(own.gap)
        data = own.target[own.observed]
        variation = weight @ (data - weight @ data / weight.sum()) ** 2
        worst = np.abs(z).argmax()
        stands_out = isinstance(own.noise, Gaussian) and abs(z[worst]) > LEAST_OUTLIER
        robust_sd = MAD_TO_SD * np.median(np.abs(z)) / np.sqrt(spare) + 1e-3
        misfit = Misfit(
            dataset=name,
            chi2=squares / mean * len(z) / dof,
            chi2_limit=float(chdtri(effective_dof, CHANCE) / effective_dof),
            correlation=float((z * z[own.previous])[linked].sum() / max(squares, ROUNDING * len(z))),
            correlation_limit=float(min(NORMAL_LIMIT / np.sqrt(max(int(linked.sum()), 1)), 0.9)),
            outlier=float(abs(z[worst]) / robust_sd) if stands_out else 0.0,
            # The median of the residuals is worth about a third of their degrees of freedom.
            outlier_limit=float(-stdtrit(max(dof / 3, 2), CHANCE / 2 / len(z))),
            outlier_name=own.name(np.cumsum(own.observed) > worst),
            unexplained=float(min(plain @ plain, squares) / max(variation, 1e-300)),
            excess=_excess(own, z) if squares > ROUNDING * len(z) else 1.0,
            excess_limit=float(np.exp(MEDIAN_LIMIT / np.sqrt(len(z)))),
            level_is_fitted=len(part.levels) > 0 and len(z) > 3,
        )
        found.append(misfit)
    return found


def _excess(likelihood: Likelihood, z: Array) -> float:
    """Signal gathers at some frequencies or in some places, while noise fills them all: so the median is noise."""
    spread = np.zeros(len(likelihood.observed))
    spread[likelihood.observed] = z
    periodogram = np.abs(np.fft.rfft(spread[likelihood.lines] * np.hanning(likelihood.lines.shape[1] + 2)[1:-1])) ** 2
    noise_shares = [np.median(periodogram) / np.log(2) / (periodogram.mean() + 1e-300)]
    if isinstance(likelihood.noise, Gaussian):
        noise_shares.append((MAD_TO_SD * np.median(np.abs(z))) ** 2 / np.mean(z**2))
    return float(1 / (min(noise_shares) + 1e-300))


def poorness(misfit: Misfit) -> float:
    """From 0 to 1: how sure it is that the residuals hold signal, which a better fit could take up.

    Signal shows as a large chi-squared or as structure; the value rises from 0 to 1 as either nears its limit. A
    fitted level hides the first, and then it is also a sign if little of the data's variation is explained.
    """
    ratios = [(misfit.chi2 - 1) / (misfit.chi2_limit - 1)]
    if misfit.chi2 > 1 or misfit.level_is_fitted:
        ratios.append(abs(misfit.correlation) / misfit.correlation_limit)
        ratios.append(np.log(misfit.excess) / np.log(misfit.excess_limit))
    sure = np.clip((max(ratios) - DOUBTFUL) / (1 - DOUBTFUL), 0, 1)
    return float(max(sure, min(misfit.unexplained, 0.7) ** 2 if misfit.level_is_fitted else 0))


def is_lost(misfit: Misfit) -> bool:
    """Whether the fit is worse than that of a merely flawed model tends to be.

    The residuals of such a model are either small beside the data's variation, or mostly noise.
    """
    mostly_signal = max(misfit.excess, misfit.chi2) > MOSTLY_SIGNAL
    return poorness(misfit) > 0.5 and misfit.unexplained > (LITTLE if mostly_signal else MUCH)
