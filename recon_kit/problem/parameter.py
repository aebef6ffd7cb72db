"""One unknown: its bounds, scale and prior."""

import copyreg
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
lazy from scipy.stats import Normal

from .arrays import Array

LEAST_MASS = 1e-100  # of a prior between the bounds; with less, its quantiles lose their digits
PERIODIC_GRID = 16_385  # points on which a periodic prior's distribution function is inverted


@dataclass(frozen=True)
class Parameter:
    """An unknown between `low` and `high`.

    `prior` is a scipy.stats distribution in physical units, truncated to the bounds. Without one the prior
    is flat, in the logarithm if `log` is set. With `periodic`, the bounds are one period, as for an angle.
    `unit` and `label` are for tables and plots.
    """

    low: float
    high: float
    _: KW_ONLY
    prior: Any = None
    log: bool = False
    periodic: bool = False
    unit: str = ""
    label: str = ""
    log_mass: float = field(default=0.0, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not all(isinstance(bound, Real) and np.isfinite(bound) for bound in (self.low, self.high)):
            raise ValueError(f"bounds must be finite numbers, not ({self.low!r}, {self.high!r})")
        low = float(self.low)
        high = float(self.high)
        if low >= high:
            raise ValueError(f"low ({low:g}) must be below high ({high:g}); to fix a value, give a number")
        if self.log and self.periodic:
            raise ValueError("a periodic parameter cannot have log=True")
        if self.log and low <= 0:
            raise ValueError(f"log=True needs positive bounds, but low is {low:g}")
        if self.prior is not None:
            if not _is_one_continuous(self.prior):
                raise TypeError("prior must be one continuous scipy.stats distribution, such as norm(0, 1)")
            forward, _ = self._tail()
            mass = np.ptp(forward(np.array([low, high])))
            if not mass > LEAST_MASS:
                raise ValueError(f"the prior has no mass between the bounds {low:g} and {high:g}")
            vars(self).update(log_mass=float(np.log(mass)))
            if not self.periodic:  # whose bounds must stay one period
                low, high = np.clip([low, high], *self.prior.support()).tolist()
        vars(self).update(low=low, high=high, periodic=bool(self.periodic))  # frozen from here on

    def __getstate__(self) -> dict[str, Any]:
        if self.prior is not None and not hasattr(self.prior, "ppf"):
            # Left to itself, SciPy's Normal(mu, sigma) comes back as a standard normal, without a word.
            copyreg.pickle(Normal, _reduce_without_constructor)
        return vars(self)

    def _tail(self) -> tuple[Any, Any]:
        """The prior's distribution function and its inverse, counted from the end that keeps their digits."""
        prior = self.prior
        upper = prior.cdf(self.low) > 0.5
        if hasattr(prior, "ppf"):
            return (prior.sf, prior.isf) if upper else (prior.cdf, prior.ppf)
        return (prior.ccdf, prior.iccdf) if upper else (prior.cdf, prior.icdf)

    @cached_property
    def span(self) -> float:
        """The distance between the bounds in the declared scale."""
        return float(np.log(self.high / self.low)) if self.log else self.high - self.low

    @np.errstate(invalid="ignore", divide="ignore")
    def to_unit(self, value: Any) -> Any:
        """Physical values to [0, 1], linear in the declared scale."""
        return (np.log(value / self.low) if self.log else value - self.low) / self.span

    def from_unit(self, unit: Any) -> Any:
        """The inverse of `to_unit`. A periodic value continues beyond the bounds."""
        value = self.low * np.exp(unit * self.span) if self.log else self.low + unit * self.span
        if self.periodic:
            return value
        return np.minimum(value, self.high)  # rounding must not cross the bound

    def bounded(self, unit: Any) -> Any:
        """Like `from_unit`, with a periodic value wrapped into the bounds."""
        if self.periodic:
            return np.minimum(self.from_unit(unit % 1), self.high)
        return self.from_unit(unit)

    def slope(self, unit: float) -> float:
        """The derivative of `from_unit`."""
        return self.span * (self.low * np.exp(unit * self.span) if self.log else 1)

    def unit_quantile(self, level: Array) -> Array:
        """Quantiles of the truncated prior, in unit coordinates."""
        if self.prior is None:
            return level
        if self.periodic:
            return np.interp(level, self._periodic_levels, np.linspace(0, 1, PERIODIC_GRID))
        forward, inverse = self._tail()
        first, last = forward(np.array([self.low, self.high]))
        return self.to_unit(np.clip(inverse(first + level * (last - first)), self.low, self.high))

    @cached_property
    def _periodic_levels(self) -> Array:
        """The distribution function on a grid. SciPy continues von Mises' beyond 1, but not its inverse."""
        forward, _ = self._tail()
        levels = forward(np.linspace(self.low, self.high, PERIODIC_GRID))
        return (levels - levels[0]) / (levels[-1] - levels[0])


def _reduce_without_constructor(value: Any) -> Any:
    return object.__new__, (type(value),), vars(value)


def _is_one_continuous(prior: Any) -> bool:
    if not (hasattr(prior, "logpdf") and hasattr(prior, "support")) or getattr(prior, "numargs", False):
        return False
    if hasattr(prior, "pmf") and np.isposinf(prior.logpdf(prior.median())).any():  # SciPy's newer discrete ones
        return False
    return np.ndim(prior.support()) == 1


def declared_alike(one: Parameter | float, other: Parameter | float) -> bool:
    """Whether two declarations say the same. SciPy's distributions cannot be compared, but their quantiles can."""
    if not (isinstance(one, Parameter) and isinstance(other, Parameter)):
        return one == other
    if (one.low, one.high, one.log, one.periodic) != (other.low, other.high, other.log, other.periodic):
        return False
    if one.unit and other.unit and one.unit != other.unit:
        return False
    levels = np.linspace(0.01, 0.99, 9)
    return np.array_equal(one.unit_quantile(levels), other.unit_quantile(levels))


def split_declared(declared: Mapping[str, Any]) -> tuple[dict[str, Parameter], dict[str, float]]:
    """Sort declarations into free parameters and fixed values."""
    if not isinstance(declared, Mapping):
        raise TypeError("parameters must be a dict such as {'a': (0, 5)}")
    free = {}
    fixed = {}
    for name, value in declared.items():
        if not isinstance(name, str) or not name:
            raise TypeError(f"parameter names must be non-empty strings, not {name!r}")
        if isinstance(value, Parameter):
            free[name] = value
        elif isinstance(value, Real) and np.isfinite(float(value)):
            fixed[name] = int(value) if isinstance(value, int | np.integer) else float(value)
        elif (len(value) == 2) if isinstance(value, tuple | list) else (np.shape(value) == (2,)):
            try:
                free[name] = Parameter(*value)
            except ValueError as error:
                raise ValueError(f"parameter {name!r}: {error}") from None
        else:
            raise TypeError(f"parameter {name!r} must be a Parameter, (low, high) or a number, not {value!r}")
    return free, fixed
