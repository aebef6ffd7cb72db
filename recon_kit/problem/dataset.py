"""One measurement: its data, its errors, and how it follows from the simulator's output."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import replace
from inspect import signature
from typing import Any

import numpy as np

from .alignment import Reference
from .arrays import Array
from .immutable import Immutable
from .likelihood import Likelihood
from .noise import ErrorModel, Gaussian, LogNormal, Poisson
from .parameter import Parameter, split_declared
from .raw import Labelled, as_labelled
from .units import conversion, quantity, unit_of, unit_text

MAX_DATA = 100_000
type Observe = Callable[[Any, dict[str, Any]], Any]


class Dataset(Immutable):
    """One measurement, as an immutable value.

    `data` is array-like, real or complex, with NaN for missing values. Without `noise`, the errors are Gaussian
    with one unknown level. `x` places the data for plots and correlations. Residuals wrap by `period`.

    The data are compared with the model's output of the data set's name, or with its whole output, or else with
    `observe(f, p)`: a cheap function of one output `f` and of a dict `p` of the slow and cheap parameters.
    `parameters` declares cheap ones, which the model never sees and which cost no call.
    """

    def __init__(
        self,
        data: Any,
        noise: ErrorModel | None = None,
        *,
        x: Any = None,
        observe: Observe | None = None,
        parameters: Mapping[str, Any] | None = None,
        period: Any = None,
        x_label: str = "",
        y_label: str = "",
    ) -> None:
        labelled = _checked_data(data)
        self.data = labelled.values
        self.noise = _unknown_level(self.data) if noise is None else noise
        if not isinstance(self.noise, ErrorModel):
            raise TypeError(f"noise must be an error model, such as Gaussian(sigma), not {type(noise).__name__}")
        if not (labelled.unit or self.noise.log):  # plain data share their error bars' unit
            labelled = replace(labelled, unit=unit_text(unit_of(self.noise.sigma)))
        self.reference = Reference(labelled, unit_of(data))
        self.x = None if x is None else _checked_x(x, self.reference)
        self.period = None if period is None else _checked_period(period, self.reference, self.noise)
        self.x_label = x_label or _own_label(x)
        self.y_label = y_label or _own_label(data)

        self.observe = observe
        self.parameters, self.fixed = split_declared({} if parameters is None else parameters)
        if observe is not None:
            _check_observe(observe)
        if observe is None and parameters:
            raise ValueError(f"the cheap parameters {list(parameters)} need an observe(f, p) that uses them")

        self.likelihood = Likelihood(self.noise, self.reference, self.x, self.period, self.x_label, self.y_label)
        is_plain = not labelled.labels and self.reference.unit is None
        self.arguments = dict[str, Any](
            data=self.data if is_plain else deepcopy(data),
            noise=noise,
            x=deepcopy(x),
            observe=observe,
            parameters=self.parameters | self.fixed,
            period=period,
            x_label=x_label,
            y_label=y_label,
        )

    def masked(self, gaps: Array) -> Dataset:
        """A copy with further gaps where `gaps`, shaped like the data, is True. Labels and unit are kept."""
        data = self.arguments["data"]
        labelled = self.reference.labelled
        if labelled.dims:
            return self.replace(data=data.where(~gaps))
        if labelled.labels:
            return self.replace(data=data.mask(gaps))
        values = np.where(gaps, np.nan, self.data)
        unit = self.reference.unit
        return self.replace(data=values if unit is None else quantity(values, labelled.unit, unit))

    def with_parameters(self, name: str, changes: Mapping[str, Any]) -> Dataset:
        """A copy with those `changes` that concern its cheap or error parameters, where it is called `name`."""
        cheap = {key: changes.get(key, value) for key, value in self.arguments["parameters"].items()}
        errors = {own: changes[key] for own, key in self.error_names(name).items() if key in changes}
        noise = self.noise.with_parameters(errors) if errors else self.arguments["noise"]
        return self.replace(parameters=cheap, noise=noise)

    def error_names(self, name: str) -> dict[str, str]:
        """What the error model's parameters, free and fixed, are called where this data set is called `name`."""
        noise = self.noise
        return {
            own: f"{own}_{name}" if name and own in noise.unnamed else own for own in (*noise.parameters, *noise.fixed)
        }

    def __repr__(self) -> str:
        return f"Dataset(shape {self.data.shape}, {self.noise})"


def _checked_data(data: Any) -> Labelled:
    labelled = as_labelled(data, "data")
    values = labelled.values
    if values.size > MAX_DATA:
        raise ValueError(f"the data hold {values.size:,} values; the limit is {MAX_DATA:,}: bin them")
    if np.isinf(values).any():
        raise ValueError("the data hold an infinite value: mark missing values with NaN")
    if np.isnan(values).all():
        raise ValueError("the data hold no values")
    return labelled


def _checked_x(x: Any, data: Reference) -> Array:
    shape = data.labelled.values.shape
    values = data.companion(x, "x")
    if values.shape != shape or values.squeeze().ndim < 2:
        values = np.atleast_1d(values.squeeze())
    fits = values.shape == shape or (values.ndim == 1 and len(values) in (shape or (1,)))
    if np.iscomplexobj(values) or not fits:
        raise ValueError(f"x must be real and fit the data {shape} or one of their axes, not {values.shape}")
    values.flags.writeable = False
    return values


def _checked_period(period: Any, data: Reference, noise: ErrorModel) -> float:
    stated = as_labelled(period, "period")
    if stated.values.shape or np.iscomplexobj(stated.values) or not 0 < stated.values < np.inf:
        raise ValueError(f"period must be one positive number, such as 360, not {period!r}")
    if np.iscomplexobj(data.labelled.values) or isinstance(noise, LogNormal | Poisson):
        raise ValueError("period is for real data with additive errors, not for complex data, LogNormal or Poisson")
    factor, _ = conversion(stated.unit, data.unit, "period")
    return float(stated.values) * factor


def _check_observe(observe: Any) -> None:
    wanted = "observe must be a function observe(f, p) of the model's output and the parameters"
    if not callable(observe) or isinstance(observe, np.ufunc):
        raise TypeError(f"{wanted}, not {observe!r:.40}")
    try:
        signature(observe).bind("f", "p")
    except TypeError as error:
        raise TypeError(f"{wanted}: {error}") from None
    except ValueError:  # compiled functions need not tell their signature
        return


def _own_label(value: Any) -> str:
    """The name and the unit that a container carries."""
    name = None if hasattr(type(value), "columns") else getattr(value, "name", None)
    text = str(name or "")
    unit = unit_text(unit_of(value))
    if unit in ("", "1"):
        return text
    return f"{text} ({unit})" if text else unit


def _unknown_level(data: Array) -> Gaussian:
    """One level, flat in its logarithm over every size that noise on these data could have."""
    size = float(np.nanmax(np.abs(data))) or 1.0
    spread = float(np.nanstd(data))
    if spread <= 1e-13 * size:  # constant but for rounding
        spread = size
    return Gaussian(Parameter(1e-6 * spread, 10 * spread, log=True))
