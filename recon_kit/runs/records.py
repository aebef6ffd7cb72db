"""A run and a model's output. Workers import `Output` from here, so this needs no SciPy."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

if TYPE_CHECKING:  # a dataclass would resolve a lazy import, and so load SciPy in every worker
    from ..problem import Raw

type Params = dict[str, float]  # a fixed whole number is an int
type Level = Literal["fine", "coarse"]

LEVELS: tuple[Level, ...] = ("fine", "coarse")
STATUSES = ("pending", "failed", "ok")  # a run only ever moves to the right
BROKEN_AT_START = 3  # failures in a row that blame the model itself, not the points
BROKEN_LATER = 15  # the same, once the model has worked


@dataclass(frozen=True, eq=False)
class Output:
    """A model's values with their derivatives, `{name: d values / d name}`, for any of the parameters."""

    values: Any
    jacobian: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Run:
    """One simulator call, in physical units.

    "ok" says that the model returned numbers. Whether they are usable depends on the data: see `outputs.failure`.
    `descent` is the number of the search's descent that asked for the point, if any did.
    """

    id: int
    params: Params
    status: Literal["pending", "ok", "failed"] = "pending"
    values: Raw | None = None
    jacobian: dict[str, Raw] = field(default_factory=dict)
    reason: str = ""
    duration: float | None = None
    level: Level = "fine"
    descent: int | None = None

    def asked(self) -> Run:
        """This call before it had a result."""
        return Run(self.id, self.params, level=self.level, descent=self.descent)

    def ended(self, result: Output | str, duration: float | None = None) -> Run:
        """This call with its raw output, or with the reason why it failed."""
        run = replace(self.asked(), duration=None if duration is None else float(duration))
        if isinstance(result, str):
            reason = result.encode(errors="backslashreplace").decode()  # UTF-8 has no lone surrogates
            return replace(run, status="failed", reason=reason)
        return replace(run, status="ok", values=result.values, jacobian=dict(result.jacobian))

    def supersedes(self, other: Run) -> bool:
        """Whether this is a later state than `other`."""
        return STATUSES.index(self.status) > STATUSES.index(other.status)

    def same_result(self, other: Run) -> bool:
        """Whether the two ended alike, however long they took."""
        if (self.status, self.reason) != (other.status, other.reason):
            return False
        if self.jacobian.keys() != other.jacobian.keys():
            return False
        same_slopes = all(same_output(slope, other.jacobian[name]) for name, slope in self.jacobian.items())
        return same_slopes and same_output(self.values or {}, other.values or {})


def same_output(one: Raw, other: Raw) -> bool:
    """Whether two raw outputs have the same names, numbers, labels and units."""
    return one.keys() == other.keys() and all(
        part.description() == other[name].description()
        and np.array_equal(part.values, other[name].values, equal_nan=True)
        for name, part in one.items()
    )


def checked_params(params: Mapping[str, float], names: Sequence[str]) -> Params:
    """A finite float or an exact int for each of `names`, in their order."""
    if set(params) != set(names):
        raise ValueError(f"expected the parameters {list(names)}, got {list(params)}")
    checked = {name: int(params[name]) if isinstance(params[name], Integral) else float(params[name]) for name in names}
    if not all(map(math.isfinite, checked.values())):
        raise ValueError(f"parameters must be finite, got {checked}")
    return checked
