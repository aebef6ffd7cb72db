"""A run, and its record in the journal. Workers import `Output` from here, so this needs no SciPy."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

STATUSES = ("pending", "failed", "ok")  # a run only ever moves to the right
BROKEN_AT_START = 3  # failures in a row that blame the model itself, not the points
BROKEN_LATER = 15  # the same, once the model has worked


@dataclass(frozen=True, eq=False)
class Output:
    """A model's values with their derivatives, `{name: d values / d name}`, for any of the parameters."""

    values: ArrayLike
    jacobian: Mapping[str, ArrayLike] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Run:
    """One simulator call, in physical units. Its arrays are read-only."""

    id: int
    params: dict[str, float]
    status: Literal["pending", "ok", "failed"] = "pending"
    values: np.ndarray | None = None
    jacobian: dict[str, np.ndarray] = field(default_factory=dict)
    reason: str = ""
    duration: float | None = None

    def ended(self, result: Output | str, duration: float | None = None) -> "Run":
        """This call with its output, or with the reason why it failed."""
        seconds = None if duration is None else float(duration)
        if isinstance(result, str):
            reason = result.encode(errors="backslashreplace").decode()  # UTF-8 has no lone surrogates
            return Run(self.id, self.params, "failed", reason=reason, duration=seconds)
        jacobian = {str(name): np.asarray(slope) for name, slope in result.jacobian.items()}
        return Run(self.id, self.params, "ok", np.asarray(result.values), jacobian, duration=seconds)

    def supersedes(self, other: "Run") -> bool:
        """Whether this is a later state than `other`."""
        return STATUSES.index(self.status) > STATUSES.index(other.status)

    def same_result(self, other: "Run") -> bool:
        """Whether the two ended alike, however long they took."""
        if self.values is None or other.values is None or self.jacobian.keys() != other.jacobian.keys():
            return self.values is other.values and (self.status, self.reason) == (other.status, other.reason)
        pairs = [(self.values, other.values), *((self.jacobian[name], other.jacobian[name]) for name in self.jacobian)]
        return all(np.array_equal(ours, theirs, equal_nan=True) for ours, theirs in pairs)


def checked_params(params: Mapping[str, float], names: Sequence[str]) -> dict[str, float]:
    """A finite float for each of `names`, in their order."""
    if set(params) != set(names):
        raise ValueError(f"expected the parameters {list(names)}, got {list(params)}")
    checked = {name: float(params[name]) for name in names}
    if not all(map(math.isfinite, checked.values())):
        raise ValueError(f"parameters must be finite, got {checked}")
    return checked


def encode(run: Run) -> dict[str, Any]:
    """The run as strict JSON."""
    record: dict[str, Any] = {"id": run.id, "status": run.status, "params": run.params}
    if run.values is not None:
        jacobian = {name: _encode_array(slope) for name, slope in run.jacobian.items()}
        record |= {"duration": run.duration, "values": _encode_array(run.values), "jacobian": jacobian}
    elif run.status == "failed":
        record |= {"duration": run.duration, "reason": run.reason}
    return record


def decode(record: dict[str, Any], names: Sequence[str], shape: tuple[int, ...]) -> Run:
    """The inverse of `encode`."""
    id, status, params = record["id"], record["status"], checked_params(record["params"], names)
    if not isinstance(id, int) or status not in STATUSES:
        raise ValueError(f"bad id {id!r} or status {status!r}")
    if status != "ok":
        return Run(id, params, status, reason=record.get("reason", ""), duration=record.get("duration"))
    jacobian = {name: _decode_array(slope, shape) for name, slope in record["jacobian"].items()}
    return Run(id, params, status, _decode_array(record["values"], shape), jacobian, duration=record.get("duration"))


def _encode_array(array: np.ndarray) -> list | dict:
    if np.iscomplexobj(array):
        return {"real": _encode_array(array.real), "imag": _encode_array(array.imag)}
    items = array.ravel().tolist()
    for i in np.flatnonzero(~np.isfinite(array)):
        items[i] = str(items[i])
    return items


def _decode_array(stored: list | dict, shape: tuple[int, ...]) -> np.ndarray:
    if isinstance(stored, dict):  # not real + 1j * imag, which turns inf into NaN
        array = np.column_stack([np.array(stored[part], float) for part in ("real", "imag")]).view(complex)
    else:
        array = np.array(stored, float)
    array.flags.writeable = False
    return array.reshape(shape)
