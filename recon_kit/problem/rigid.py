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
    """The data's deviations (K,) from the mean of their line, or from 0 if they have none."""
    seen = likelihood.observed[likelihood.lines]
    lines = likelihood.target[likelihood.lines]
    counts = np.maximum(seen.sum(axis=1, keepdims=True), 1)
    if likelihood.period is None:
        means = lines.sum(axis=1, keepdims=True) / counts
    else:
        turn = 2 * np.pi / likelihood.period
        means = np.angle((seen * np.exp(1j * turn * lines)).sum(axis=1, keepdims=True)) / turn
    mean_output = np.empty(len(likelihood.target))
    mean_output[likelihood.lines] = means
    data = likelihood.target[likelihood.observed]
    scatter = likelihood.misses(mean_output)[likelihood.observed]
    if np.abs(scatter).max() > 1e-13 * np.abs(data).max():
        return scatter
    return np.ones_like(data) if likelihood.noise.log or not data.any() else data


def _levels_of_scatter(likelihood: Likelihood) -> Array:
    """The levels (1, L) under which the data's scatter is likeliest, as independent normal errors."""
    scatter = _scatter(likelihood)
    size = likelihood.middle.shape[1]

    def cost(levels: Array) -> float:
        sigma = _sigma_at_data(likelihood, levels[None])[0, likelihood.observed]
        # Only the pattern matters, so the overall size is profiled out, but for a pull that settles ties.
        log_size = np.log(np.mean((scatter / sigma) ** 2)) / 2
        return float(np.nan_to_num(np.log(sigma).mean() + log_size + 1e-4 * log_size**2, nan=1e30))

    if not size:
        return likelihood.middle
    return minimize(cost, likelihood.middle[0], bounds=[(1e-6, 1)] * size, options={"ftol": 1e-12, "gtol": 1e-8}).x[
        None
    ]


def _scatter_in_sigmas(likelihood: Likelihood, levels: Array) -> float:
    sigma = _sigma_at_data(likelihood, levels)[0, likelihood.observed]
    return float(np.sqrt(np.mean((_scatter(likelihood) / sigma) ** 2)))
