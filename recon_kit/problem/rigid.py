"""Error models that cannot absorb misfit, for the search.

Fitted correlations, and levels that grow wherever the fit is bad, flatten the landscape between the minima.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.optimize import minimize

from .arrays import Array
from .dataset import Dataset
from .likelihood import Likelihood
from .noise import Gaussian, StudentT
from .parameter import Parameter

# At 1, a fit explains no more than the data's mean does. No measurement is as precise as the lower bound.
FACTOR = Parameter(1e-8, 1e3, log=True)
HEAVY_TAILS = 4  # StudentT's default dof, in place of a fitted one
TRIAL_LEVELS = np.array([[0.5], [0.1], [0.9]])


@np.errstate(all="ignore")
def is_rigid(datasets: Mapping[str, Dataset], free: int) -> bool:
    """Whether there is no `correlation`, and at most one of `free` error parameters, which only scales sigma."""
    if free > 1 or any(dataset.noise.correlated for dataset in datasets.values()):
        return False
    return all(_only_scales(dataset.likelihood) for dataset in datasets.values() if dataset.noise.parameters)


def _only_scales(likelihood: Likelihood) -> bool:
    if "dof" in likelihood.noise.parameters or _density_reads_levels(likelihood):
        return False
    sigma = _sigma_at_data(likelihood, TRIAL_LEVELS)[:, likelihood.observed]
    ratios = sigma / sigma[0]
    return bool(np.allclose(ratios, ratios[:, :1], rtol=1e-9, atol=0))


def _density_reads_levels(likelihood: Likelihood) -> bool:
    """Whether a user's log density depends on the error parameters other than through sigma."""
    if not likelihood.has_own_density:
        return False
    data = likelihood.target[likelihood.observed]
    sigma = _sigma_at_data(likelihood, likelihood.middle)[:, likelihood.observed]
    levels = TRIAL_LEVELS.repeat(likelihood.middle.shape[1], axis=1)
    f = (data + sigma).repeat(len(levels), axis=0)
    densities = likelihood.noise.log_density(data, f, sigma, likelihood.values(levels))
    return not np.allclose(densities, densities[0], rtol=1e-9, atol=0, equal_nan=True)


def _sigma_at_data(likelihood: Likelihood, levels: Array) -> Array:
    """(n, C)."""
    sigma = likelihood.sigma(likelihood.target[None], levels)
    return np.broadcast_to(sigma, (len(levels), len(likelihood.target)))


@np.errstate(all="ignore")
def rigid(dataset: Dataset, factor_name: str) -> Dataset:
    """The data set without `correlation`, and with a fixed pattern of sigma times a factor if anything was free."""
    noise = dataset.noise
    likelihood = dataset.likelihood
    if not (noise.parameters or noise.correlated):
        return dataset
    fixed: dict[str, Any] = {name: value for name, value in noise.fixed.items() if name != "correlation"}
    levels = _levels_of_scatter(likelihood)
    fitted = {name: float(np.ravel(value)[0]) for name, value in likelihood.values(levels).items()}
    if isinstance(noise, StudentT) and "dof" in noise.parameters:
        fixed["dof"] = float(np.clip(HEAVY_TAILS, noise.parameters["dof"].low, noise.parameters["dof"].high))
    elif likelihood.has_own_density:
        fixed = fitted

    c = likelihood.values(levels, len(likelihood.shape))
    pattern = likelihood.sigma_function(likelihood.outputs(likelihood.target[None]), c)
    pattern = np.broadcast_to(pattern, (1, *likelihood.shape))[0]
    scale = None
    if noise.parameters:
        scale = {factor_name: FACTOR}
        pattern = pattern * _scatter_in_sigmas(likelihood, levels)
    usable = np.isfinite(pattern) & (pattern > 0)
    pattern = np.where(usable, pattern, pattern[usable].min() if usable.any() else 1.0)
    if _density_reads_levels(likelihood):  # it could shift its mean, and we cannot tell which value is neutral
        return dataset.replace(noise=Gaussian(pattern, scale=scale))
    return dataset.replace(noise=noise.with_sigma(pattern, fixed, scale=scale))


def _scatter(likelihood: Likelihood) -> Array:
    """The data's deviations (K,) from the mean of their group in their line, or from 0 in a group that has none."""
    observed = likelihood.observed
    data = likelihood.target[observed]
    line = np.empty(len(observed), int)
    line[likelihood.lines] = np.arange(len(likelihood.lines))[:, None]
    groups = _groups(likelihood)
    _, cells = np.unique(line[observed] * len(data) + groups, return_inverse=True)

    def mean(values: Array) -> Array:
        return (np.bincount(cells, values) / np.bincount(cells))[cells]

    if likelihood.period is None:
        scatter = data - mean(data)
    else:
        turn = 2 * np.pi / likelihood.period
        angle = turn * data
        scatter = np.angle(np.exp(1j * angle) * (mean(np.cos(angle)) - 1j * mean(np.sin(angle)))) / turn

    for group in range(groups.max() + 1):
        members = groups == group
        size = np.abs(data[members]).max()
        if np.abs(scatter[members]).max() <= 1e-13 * size:  # constant but for rounding
            scatter[members] = 1.0 if likelihood.noise.log or not size else size
    return scatter


def _groups(likelihood: Likelihood) -> Array:
    """A number (K,) for each group of data whose sigmas move together, be it by `groups` or by a user's masks."""
    levels = np.random.default_rng(0).random((2, likelihood.middle.shape[1]))
    one, other = _sigma_at_data(likelihood, levels)[:, likelihood.observed]
    distinct, groups = np.unique(np.log(one / other).round(9), return_inverse=True)
    if len(distinct) > levels.shape[1] + 1:  # sigma changes its shape, as a floor beside a relative part does
        return np.zeros_like(groups)
    return groups


def _levels_of_scatter(likelihood: Likelihood) -> Array:
    """The levels (1, L) under which the data's scatter is likeliest, as independent normal errors."""
    size = likelihood.middle.shape[1]
    if not size:
        return likelihood.middle
    scatter = _scatter(likelihood)

    def cost(levels: Array) -> float:
        sigma = _sigma_at_data(likelihood, levels[None])[0, likelihood.observed]
        # Only the pattern matters, so the overall size is profiled out: the bounds may not reach that of the scatter.
        log_size = np.log(np.mean((scatter / sigma) ** 2)) / 2
        return float(np.nan_to_num(np.log(sigma).mean() + log_size, nan=1e30))

    bounds = [(1e-6, 1)] * size  # a level may be 0 on its bound
    return minimize(cost, likelihood.middle[0], bounds=bounds, options={"ftol": 1e-12, "gtol": 1e-7}).x[None]


def _scatter_in_sigmas(likelihood: Likelihood, levels: Array) -> float:
    sigma = _sigma_at_data(likelihood, levels)[0, likelihood.observed]
    return float(np.sqrt(np.mean((_scatter(likelihood) / sigma) ** 2)))
