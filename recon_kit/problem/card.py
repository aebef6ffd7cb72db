"""A problem as its reader wants it: the data, the error models in words, and the priors."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .dataset import Dataset
from .display import Card, Table
from .noise import Gaussian, Groups, Poisson, StudentT
from .prior import JointPriors, Prior, is_normal


def problem_card(
    datasets: Mapping[str, Dataset], prior: Prior, joint_priors: JointPriors, fixed: Mapping[str, float]
) -> Card:
    """A paragraph for each data set, and a row for each parameter."""
    space = prior.space
    counts = [_counted(space.d, "model parameter")]
    if cheap := len(space.names[space.cheap]):
        counts.append(_counted(cheap, "cheap parameter"))
    data = _data_count(np.concatenate([dataset.data.ravel() for dataset in datasets.values()]))
    if len(datasets) == 1:
        counts += [data, f"errors {next(iter(datasets.values())).noise}"]
    else:
        counts.append(f"{data} in {len(datasets)} data sets")

    parts: list[str | Table] = [describe_dataset(name, dataset) for name, dataset in datasets.items()]
    parts.append(_parameter_table(prior, joint_priors, fixed))
    for names, joint in joint_priors.items():
        if is_normal(joint):
            mean = joint.mean.tolist()
            parts.append(f"Joint prior of {', '.join(names)}: mean {mean}, covariance {joint.cov.tolist()}.")
    if prior.constraints:
        parts.append(f"Constraints: {len(prior.constraints)}.")
    return Card(f"Problem: {', '.join(counts)}", parts)


def describe_dataset(name: str, dataset: Dataset) -> str:
    """One data set in a few sentences."""
    text = f"{name}: {_data_count(dataset.data)}" if name else _data_count(dataset.data)
    if dataset.y_label:
        text += f" of {dataset.y_label}"
    if dataset.x_label:
        text += f" against {dataset.x_label}"
    if dataset.period is not None:
        text += f", with a period of {dataset.period:g}"
    if dataset.observe is not None:
        text += f", compared with {_function_name(dataset.observe, 'observe')}(f, p)"
    if dataset.parameters:
        text += f", which has the cheap parameters {', '.join(dataset.parameters)}"
    return f"{text}. {describe_errors(name, dataset)}"


def describe_errors(name: str, dataset: Dataset) -> str:
    """The error model of the data set `name`, spelt out, with its parameters as the problem calls them."""
    noise = dataset.noise
    if isinstance(noise, Poisson):
        return "The data are independent Poisson counts."
    terms = dataset.error_names(name) | {own: f"{value:g}" for own, value in noise.fixed.items()}
    if isinstance(noise, Gaussian):
        kind = "normal in the logarithm" if noise.log else "normal"
        size = "standard deviation"
    elif isinstance(noise, StudentT):
        kind = f"Student's t with {terms['dof']} degrees of freedom"
        size = "scale"
    else:
        kind = f"distributed as {type(noise).__name__}.log_density says"
        size = "sigma"
    sigma = _sigma_in_words(dataset, terms)
    if noise.sigma_factor != 1:
        sigma = f"{noise.sigma_factor:g} times {sigma}"
    if noise.scale_name:
        sigma = f"{terms[noise.scale_name]} times {sigma}"
    if noise.cov is not None:
        times = "" if sigma == "1" else f", its standard deviations multiplied by {sigma}"
        return f"Errors are {kind}, with a given covariance matrix{times}."
    if noise.correlated:
        return f"Errors are {kind}, with {size} {sigma}, and correlate by exp(-|Δx| / {terms['correlation']})."
    return f"Errors are independent and {kind}, with {size} {sigma}."


def _sigma_in_words(dataset: Dataset, terms: Mapping[str, str]) -> str:
    noise = dataset.noise
    if isinstance(noise.sigma, Groups):
        names = [terms[name] for name in noise.sigma.names]
        return names[0] if len(names) == 1 else f"{', '.join(names)} by group"
    if callable(noise.sigma):
        own = [name for name in terms if name not in noise.unnamed and name != noise.scale_name]
        arguments = [f"{name}={terms[name]}" if name in noise.fixed else name for name in own]
        return f"{_function_name(noise.sigma, 'sigma')}({', '.join(['f', *arguments])})"
    unscaled = dataset.likelihood.sigma_function(None, {}) / noise.sigma_factor
    values = np.broadcast_to(unscaled, dataset.data.shape)[~np.isnan(dataset.data)]
    if values.min() == values.max():
        return f"{values[0]:.4g}"
    return f"the given error bars ({values.min():.3g} to {values.max():.3g})"


def _function_name(function: Any, default: str) -> str:
    name = getattr(getattr(function, "func", function), "__name__", "")  # a `partial` has none of its own
    return name if name.isidentifier() else default


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def _data_count(data: np.ndarray) -> str:
    missing = int(np.isnan(data).sum())
    text = f"{data.size - missing} data"
    return f"{text} ({missing} missing)" if missing else text


def _parameter_table(prior: Prior, joint_priors: JointPriors, fixed: Mapping[str, float]) -> Table:
    shared: dict[str, str] = {}
    for names, joint in joint_priors.items():
        shared |= dict.fromkeys(names, f"{_distribution(joint)} of {', '.join(names)}")
    rows = [["parameter", "low", "high", "unit", "prior"]]
    for name, p in zip(prior.space.names, prior.space.parameters):
        if name in shared:
            text = shared[name]
        elif p.prior is not None:
            text = _distribution(p.prior)
        else:
            text = "flat in log" if p.log else "flat"
        if p.periodic:
            text += ", periodic"
        digits = 5 + int(np.log10(max(abs(p.high) / (p.high - p.low), 1)))  # enough to tell the bounds apart
        rows.append([name, f"{p.low:.{digits}g}", f"{p.high:.{digits}g}", p.unit, text])
    rows += [[name, f"{value:.10g}", f"{value:.10g}", "", "fixed"] for name, value in fixed.items()]
    return rows


def _distribution(prior: Any) -> str:
    if hasattr(prior, "dist"):
        arguments = [f"{value:g}" for value in prior.args] + [f"{key}={value:g}" for key, value in prior.kwds.items()]
        return f"{prior.dist.name}({', '.join(arguments)})"
    if not hasattr(prior, "rvs"):
        return str(prior)
    name = type(prior).__name__.removesuffix("_frozen")
    return f"{name}({prior.alpha.tolist()})" if name == "dirichlet" else name
