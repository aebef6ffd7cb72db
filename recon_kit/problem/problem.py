"""The statement of an inverse problem."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from types import MappingProxyType
from typing import Any

import numpy as np

from .arrays import Array, aligned, as_numbers
from .display import Card, Displayed
from .likelihood import Likelihood
from .noise import ErrorModel, Gaussian
from .parameter import Parameter, split_declared
from .prior import Constraint, JointPriors, Prior, is_normal

MAX_PARAMETERS = 30
MAX_ERROR_PARAMETERS = 20
MAX_CHANNELS = 100_000


class Problem(Displayed):
    """Parameters, priors, data and error model, as one immutable value.

    `parameters` maps names to a `Parameter`, a pair of bounds or a fixed number. `data` is array-like, real
    or complex, with NaN for missing values. Without `noise`, the errors are Gaussian with one unknown
    level, "sigma". `x` places the data for plots and correlations. `joint_priors` maps tuples of names to
    multivariate scipy.stats distributions, and each constraint maps the parameters to True or False.
    """

    def __init__(
        self,
        parameters: Mapping[str, Any],
        data: Any,
        noise: ErrorModel | None = None,
        *,
        x: Any = None,
        joint_priors: JointPriors | None = None,
        constraints: Sequence[Constraint] = (),
        x_label: str = "",
        y_label: str = "",
    ) -> None:
        free, fixed = split_declared(parameters)
        self.data = _checked_data(data)
        self.noise = _unknown_level(self.data) if noise is None else noise
        _check_declarations(free, fixed, self.noise)
        x, joint_priors = aligned(x, data), dict(joint_priors or {})
        self.x = None if x is None else _checked_x(x, self.data.shape)
        self.x_label = x_label or str(getattr(x, "name", None) or "")
        self.y_label = y_label or str(getattr(data, "name", None) or "")
        self.names, self.noise_names = tuple(free), tuple(self.noise.parameters)
        self.parameters = MappingProxyType(free | self.noise.parameters)
        self.fixed = MappingProxyType(fixed)
        constraints = (constraints,) if callable(constraints) else tuple(constraints)
        self.prior = Prior(self.parameters, len(free), fixed, joint_priors, constraints)
        self.likelihood = Likelihood(self.noise, self.data, self.x, data)
        self.arguments = dict[str, Any](
            parameters={name: (free | fixed)[name] for name in parameters},
            data=data.copy() if hasattr(data, "axes") else self.data,
            noise=noise,
            x=deepcopy(x),
            joint_priors=joint_priors,
            constraints=constraints,
            x_label=x_label,
            y_label=y_label,
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if "arguments" in self.__dict__:
            raise AttributeError("a Problem is immutable: use problem.replace(...)")
        super().__setattr__(name, value)

    def replace(self, **changes: Any) -> "Problem":
        """A copy with some of the constructor's arguments changed."""
        return Problem(**{**self.arguments, **changes})

    def check_same_model(self, other: "Problem") -> None:
        """Refuse a problem that the same simulator's runs cannot serve."""
        ours, theirs = ((sorted([*p.names, *p.fixed]), p.data.shape) for p in (self, other))
        if ours != theirs:
            raise ValueError(f"the runs have the parameters and output shape {ours}, but the problem {theirs}")

    def to_unit(self, params: Mapping[str, Any], names: Sequence[str] | None = None) -> Array:
        """Physical values of `names` (by default the model's free parameters) as rows of unit coordinates."""
        names = self.names if names is None else names
        if missing := [name for name in names if name not in params]:
            raise ValueError(f"no value for the parameters {missing}")
        columns = [self.parameters[name].to_unit(as_numbers(params[name], name).ravel()) for name in names]
        return np.column_stack(np.broadcast_arrays(*columns))

    def read_output(self, output: Any, what: str = "the model's output") -> Array:
        """A simulator's result as an array shaped like the data."""
        if output is None:
            raise TypeError(f"{what} is None: is a return statement missing?")
        values = as_numbers(aligned(output, self.arguments["data"]), what)
        if values.squeeze().shape != self.data.squeeze().shape:
            raise ValueError(f"{what} has shape {values.shape}, but the data have shape {self.data.shape}")
        if np.iscomplexobj(values) and not np.iscomplexobj(self.data):
            raise ValueError(f"{what} is complex, but the data are real")
        return values.reshape(self.data.shape)

    def log_posterior(self, params: Mapping[str, float], output: Any) -> float:
        """Log likelihood plus log prior, for model and error parameters and the model's output there.

        A given prior counts with its density in physical units, a flat one as a constant.
        """
        point, likelihood = self.to_unit(params, list(self.parameters)), self.likelihood
        if not self.prior.allows(point)[0]:
            return -np.inf
        misses = likelihood.target - likelihood.channels(self.read_output(output)[None])
        z, rest = likelihood.residuals(misses, point[:, len(self.names) :])
        stretch = point @ self.prior.tilt + self.prior.log_stretch
        return float((self.prior.log_density(point) - stretch - rest)[0] - (z**2).sum() / 2)

    def card(self) -> Card:
        """The data, the error model, and each parameter's bounds and prior."""
        joint = {", ".join(names): (names, prior) for names, prior in self.arguments["joint_priors"].items()}
        priors = {name: f"{_distribution(prior)} of {key}" for key, (names, prior) in joint.items() for name in names}
        rows = [["parameter", "low", "high", "unit", "prior"]]
        for name, p in self.parameters.items():
            digits = 5 + int(np.log10(max(abs(p.high) / (p.high - p.low), 1)))
            own = ("flat in log" if p.log else "flat") if p.prior is None else _distribution(p.prior)
            rows.append([name, f"{p.low:.{digits}g}", f"{p.high:.{digits}g}", p.unit, priors.get(name, own)])
        rows += [[name, f"{value:.10g}", f"{value:.10g}", "", "fixed"] for name, value in self.fixed.items()]
        notes = [
            f"Joint prior of {key}: mean {prior.mean.tolist()}, covariance {prior.cov.tolist()}."
            for key, (_, prior) in joint.items()
            if is_normal(prior)
        ]
        notes += [f"Constraints: {len(self.prior.constraints)}."] * bool(self.prior.constraints)
        missing = int(np.isnan(self.data).sum())
        data = f"{self.data.size - missing} data" + f" ({missing} missing)" * bool(missing)
        return Card(f"Problem: {len(self.names)} model parameters, {data}, errors {self.noise}", [rows, *notes])


def _distribution(prior: Any) -> str:
    if not hasattr(prior, "dist"):
        return type(prior).__name__.removesuffix("_frozen") if hasattr(prior, "rvs") else str(prior)
    arguments = [f"{value:g}" for value in prior.args] + [f"{k}={v:g}" for k, v in prior.kwds.items()]
    return f"{prior.dist.name}({', '.join(arguments)})"


def _checked_data(data: Any) -> Array:
    values = as_numbers(data, "data")
    if values.size > MAX_CHANNELS:
        raise ValueError(f"the data hold {values.size:,} values; the limit is {MAX_CHANNELS:,}: bin them")
    if np.isinf(values).any():
        raise ValueError("the data hold an infinite value: mark missing values with NaN")
    if np.isnan(values).all():
        raise ValueError("the data hold no values")
    return values


def _checked_x(x: Any, shape: tuple[int, ...]) -> Array:
    values = as_numbers(x, "x")
    values = values if values.shape == shape else np.atleast_1d(values.squeeze())
    if np.iscomplexobj(values) or not (values.shape == shape or (values.ndim == 1 and len(values) in shape)):
        raise ValueError(f"x must be real and fit the data {shape} or one of their axes, not {values.shape}")
    return values


def _check_declarations(free: Mapping[str, Parameter], fixed: Mapping[str, float], noise: ErrorModel) -> None:
    if not isinstance(noise, ErrorModel):
        raise TypeError(f"noise must be an error model, such as Gaussian(sigma), not {type(noise).__name__}")
    if not 1 <= len(free) <= MAX_PARAMETERS:
        raise ValueError(f"a problem needs 1 to {MAX_PARAMETERS} free model parameters, not {len(free)}")
    if len(noise.parameters) > MAX_ERROR_PARAMETERS:
        raise ValueError(f"the limit is {MAX_ERROR_PARAMETERS} error parameters, not {len(noise.parameters)}")
    if twice := {*free, *fixed} & {*noise.parameters, *noise.fixed}:
        raise ValueError(f"the name {min(twice)!r} is used twice, by the model and by the error model {noise}")


def _unknown_level(data: Array) -> Gaussian:
    """One level, flat in its logarithm over every size that noise on these data could have."""
    size = float(np.nanmax(np.abs(data))) or 1.0
    spread = float(np.nanstd(data))
    spread = spread if spread > 1e-13 * size else size
    return Gaussian(Parameter(1e-6 * spread, 10 * spread, log=True))
