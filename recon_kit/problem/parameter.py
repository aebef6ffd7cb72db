"""One unknown: its bounds, scale and prior."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from .arrays import Array


@dataclass(frozen=True)
class Parameter:
    """An unknown between `low` and `high`.

    `prior` is a scipy.stats distribution in physical units, truncated to the bounds. Without one the prior
    is flat, in the logarithm if `log` is set. `unit` and `label` are for tables and plots.
    """

    low: float
    high: float
    _: KW_ONLY
    prior: Any = None
    log: bool = False
    unit: str = ""
    label: str = ""
    log_mass: float = field(default=0.0, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not all(isinstance(bound, Real) and np.isfinite(bound) for bound in (self.low, self.high)):
            raise ValueError(f"bounds must be finite numbers, not ({self.low!r}, {self.high!r})")
        low, high = float(self.low), float(self.high)
        if low >= high:
            raise ValueError(f"low ({low:g}) must be below high ({high:g}); to fix a value, give a number")
        if self.log and low <= 0:
            raise ValueError(f"log=True needs positive bounds, but low is {low:g}")
        if self.prior is not None:
            continuous = hasattr(self.prior, "logpdf") and hasattr(self.prior, "support")
            continuous = continuous and not (hasattr(self.prior, "pmf") and np.any(self.prior.pmf(self.prior.median())))
            if not continuous or getattr(self.prior, "numargs", False) or np.ndim(self.prior.support()) > 1:
                raise TypeError("prior must be one continuous scipy.stats distribution, such as norm(0, 1)")
            if not (mass := np.ptp(self._tail()[0])) > 1e-100:
                raise ValueError(f"the prior has no mass between the bounds {low:g} and {high:g}")
            low, high = np.clip([low, high], *self.prior.support()).tolist()
            vars(self).update(log_mass=float(np.log(mass)))
        vars(self).update(low=low, high=high)  # frozen from here on

    def _tail(self) -> tuple[Array, Any]:
        """Probabilities of the bounds and their inverse function, from the end that keeps their digits."""
        names = ("sf", "isf", "ccdf", "iccdf") if self.prior.cdf(self.low) > 0.5 else ("cdf", "ppf", "cdf", "icdf")
        forward, inverse = names[:2] if hasattr(self.prior, "ppf") else names[2:]
        return getattr(self.prior, forward)(np.array([self.low, self.high], float)), getattr(self.prior, inverse)

    @cached_property
    def span(self) -> float:
        """The distance between the bounds in the declared scale."""
        return float(np.log(self.high / self.low)) if self.log else self.high - self.low

    @np.errstate(invalid="ignore", divide="ignore")
    def to_unit(self, value: Any) -> Any:
        """Physical values to [0, 1], linear in the declared scale."""
        return (np.log(value / self.low) if self.log else value - self.low) / self.span

    def from_unit(self, unit: Any) -> Any:
        """The inverse of `to_unit`."""
        value = self.low * np.exp(unit * self.span) if self.log else self.low + unit * self.span
        return np.minimum(value, self.high)  # rounding must not cross the bound

    def slope(self, unit: float) -> float:
        """The derivative of `from_unit`."""
        return self.span * (self.low * np.exp(unit * self.span) if self.log else 1)

    def unit_quantile(self, level: Array) -> Array:
        """Quantiles of the truncated prior, in unit coordinates."""
        if self.prior is None:
            return level
        (first, last), inverse = self._tail()
        return self.to_unit(np.clip(inverse(first + level * (last - first)), self.low, self.high))


def split_declared(declared: Mapping[str, Any]) -> tuple[dict[str, Parameter], dict[str, float]]:
    """Sort declarations into free parameters and fixed values."""
    if not isinstance(declared, Mapping):
        raise TypeError("parameters must be a dict such as {'a': (0, 5)}")
    free, fixed = {}, {}
    for name, value in declared.items():
        if not isinstance(name, str) or not name:
            raise TypeError(f"parameter names must be non-empty strings, not {name!r}")
        if isinstance(value, Parameter):
            free[name] = value
        elif isinstance(value, Real) and np.isfinite(float(value)):
            fixed[name] = int(value) if isinstance(value, int | np.integer) else float(value)
        elif np.shape(value) == (2,):
            try:
                free[name] = Parameter(*value)
            except ValueError as error:
                raise ValueError(f"parameter {name!r}: {error}") from None
        else:
            raise TypeError(f"parameter {name!r} must be a Parameter, (low, high) or a number, not {value!r}")
    return free, fixed
