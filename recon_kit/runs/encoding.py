"""Runs as strict JSON, and back. docs/journal.md has the format."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..problem import Array, Labelled, Raw
from .records import STATUSES, Params, Run, checked_params

type Record = dict[str, Any]

EXACT_INTEGERS = 2**53  # many JSON tools round larger ones, so those are stored as text


def encode(run: Run) -> Record:
    """The whole state of a run."""
    record: Record = {"id": run.id, "status": run.status, "params": _encode_params(run.params), "level": run.level}
    if run.descent is not None:
        record["descent"] = int(run.descent)
    if run.status != "pending":
        record["duration"] = run.duration
    if run.status == "failed":
        record["reason"] = run.reason
    if run.values is not None:
        record["values"] = encode_raw(run.values)
        record["jacobian"] = {name: encode_raw(slope) for name, slope in run.jacobian.items()}
    return record


def decode(record: Record, names: Sequence[str]) -> Run:
    """The inverse of `encode`."""
    params = {name: int(value) if isinstance(value, str) else value for name, value in record["params"].items()}
    run = Run(
        id=_field(record, "id", int),
        params=checked_params(params, names),
        status=_choice(record, "status", STATUSES),
        level=_choice(record, "level", ("fine", "coarse")),
        descent=_field(record, "descent", int | None),
        duration=_field(record, "duration", int | float | None),
    )
    if run.status == "failed":
        return replace(run, reason=_field(record, "reason", str))
    if run.status == "ok":
        jacobian = {name: decode_raw(slope) for name, slope in record["jacobian"].items()}
        return replace(run, values=decode_raw(record["values"]), jacobian=jacobian)
    return run


def upgraded(record: Record, shape: Sequence[int]) -> Record:
    """A record of version 1, which had one plain output whose `shape` stood in the header, as one of version 2."""

    def as_named(stored: list | Record) -> Record:
        parts = stored if isinstance(stored, dict) else {"real": stored}
        return {"": {"shape": shape, **parts}}

    record = {"reason": "", **record, "level": "fine"}
    if record["status"] == "ok":
        record["values"] = as_named(record["values"])
        record["jacobian"] = {name: as_named(slope) for name, slope in record["jacobian"].items()}
    return record


def encode_raw(raw: Raw) -> Record:
    """Each named array with its shape, labels and unit."""
    return {name: _encode_labelled(part) for name, part in raw.items()}


def decode_raw(stored: Record) -> Raw:
    """The inverse of `encode_raw`."""
    return {name: _decode_labelled(part) for name, part in stored.items()}


def _encode_params(params: Params) -> Record:
    return {
        name: str(value) if isinstance(value, int) and abs(value) > EXACT_INTEGERS else value
        for name, value in params.items()
    }


def _encode_labelled(part: Labelled) -> Record:
    record = {"shape": part.values.shape, **part.description(), "real": _encode_numbers(part.values.real)}
    if np.iscomplexobj(part.values):
        record["imag"] = _encode_numbers(part.values.imag)
    return record


def _decode_labelled(stored: Record) -> Labelled:
    values = np.array(stored["real"], float)
    if "imag" in stored:  # not real + 1j * imag, which turns inf into NaN
        values = np.column_stack([values, np.array(stored["imag"], float)]).view(complex)
    return Labelled.described(values.reshape(stored["shape"]), stored)


def _encode_numbers(array: Array) -> list[float | str]:
    items = array.ravel().tolist()
    for i in np.flatnonzero(~np.isfinite(array)):
        items[i] = str(items[i])
    return items


def _field(record: Record, key: str, kind: Any) -> Any:
    value = record.get(key)
    if not isinstance(value, kind):
        raise ValueError(f"bad {key} {value!r}")
    return value


def _choice(record: Record, key: str, choices: Sequence[str]) -> Any:
    value = record.get(key)
    if value not in choices:
        raise ValueError(f"bad {key} {value!r}")
    return value
