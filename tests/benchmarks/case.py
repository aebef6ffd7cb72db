"""A benchmark problem, and how samples are scored against its reference posterior."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from recon_kit.problem import Problem

LEVELS = (0.025, 0.16, 0.5, 0.84, 0.975)


@dataclass(frozen=True)
class Case:
    name: str
    problem: Problem
    model: Callable
    vectorized: bool  # the model also takes columns of shape (n, 1)
    reference: dict | None  # log_evidence, and marginals: the sd and the quantiles at LEVELS
    misfit: Callable  # a DataFrame of samples -> sum(((t - f) / sigma)^2 + 2 log sigma), on the exact model
    jacobian: Callable | None = None  # parameters -> {name: derivative}
    chi2: Callable | None = None  # parameters -> chi-squared, where sigma is known
    chi2_min: float | None = None


def columns(samples):
    """A DataFrame as the argument of a vectorized model."""
    return {name: samples[name].to_numpy()[:, None] for name in samples}


def gaussian_misfit(data, f, sigma):
    """One misfit for each row of f. It shares no code with the likelihood under test."""
    terms = ((data - f) / sigma) ** 2 + 2 * np.log(sigma)
    return terms.reshape(len(f), -1).sum(axis=1)


def score(case, samples):
    """The posterior error and the tail error: the largest |q - q_ref| / sd_ref of each kind.

    The first covers every parameter's 16, 50 and 84 % quantiles; the second their 2.5 and 97.5 %
    quantiles and all five of the misfit.
    """

    def errors(values, marginal):
        return np.abs(np.quantile(values, LEVELS) - marginal["quantiles"]) / marginal["sd"]

    marginals = case.reference["marginals"]
    table = np.array([errors(samples[name], marginals[name]) for name in marginals if name != "misfit"])
    with np.errstate(all="ignore"):  # a wrong posterior may lie where the exact model overflows
        misfit = np.nan_to_num(case.misfit(samples), nan=1e300, posinf=1e300)
    tails = max(table[:, [0, -1]].max(), errors(misfit, marginals["misfit"]).max())
    return float(table[:, 1:-1].max()), float(tails)


def is_right(posterior_error, tail_error):
    """Use as is_right(*score(case, samples))."""
    return posterior_error <= 0.1 and tail_error <= 0.25
