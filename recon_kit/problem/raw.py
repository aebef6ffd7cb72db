"""A simulator's raw output: numbers with their labels and unit, independent of any data."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .arrays import Array, as_numbers
from .units import is_xarray, magnitude, unit_of, unit_text

type Labels = Sequence[str | int | float]


@dataclass(frozen=True, eq=False)
class Labelled:
    """An array, with what its container knew about it.

    `values` is read-only, float or complex, with NaN for masked entries. `dims` holds the axes' names (xarray)
    and `labels` each axis' labels or None (pandas, xarray); both are empty for a plain array. pandas' default
    labels are a `range`. `unit` is text, and empty if there is none.
    """

    values: Array
    dims: tuple[str, ...] = ()
    labels: tuple[Labels | None, ...] = ()
    unit: str = ""

    def description(self) -> dict[str, Any]:
        """Everything but the values, for JSON. It is empty for a plain array."""
        labels = [_compact(axis) for axis in self.labels]
        fields = {"dims": list(self.dims), "labels": labels, "unit": self.unit}
        return {key: value for key, value in fields.items() if value}

    @classmethod
    def described(cls, values: Any, description: Mapping[str, Any]) -> Labelled:
        """The inverse of `description`, whose keys may stand among others."""
        return cls(
            as_numbers(values, "the stored output"),
            tuple(description.get("dims", ())),
            tuple(_expanded(axis) for axis in description.get("labels", ())),
            description.get("unit", ""),
        )


type Raw = Mapping[str, Labelled]  # by output name, which is "" for a model that returns one array


def as_raw(returned: Any, what: str = "the model's output") -> Raw:
    """What a model returned, an array or a dict of arrays in any container, as a copy. A `Raw` stays as it is."""
    if returned is None:
        raise TypeError(f"{what} is None: is a return statement missing?")
    if not isinstance(returned, Mapping):
        return {"": as_labelled(returned, what)}
    if not returned:
        raise ValueError(f"{what} is an empty dict")
    raw = {}
    for name, value in returned.items():
        if not isinstance(name, str):
            raise TypeError(f"the names in {what} must be strings, not {name!r}")
        if value is None:
            raise TypeError(f"{what} {name!r} is None")
        raw[str(name)] = as_labelled(value, f"{what} {name!r}")
    return raw


def as_labelled(value: Any, what: str) -> Labelled:
    """Read lists and NumPy, pandas, xarray, astropy and pint objects, without importing any of them."""
    if isinstance(value, Labelled):
        return value
    dims, labels = axes_of(value)
    if is_xarray(value):
        value = value.data
    unit = unit_of(value)
    if unit is not None:
        value = magnitude(value, unit, what)
    return Labelled(as_numbers(value, what), dims, labels, unit_text(unit))


def axes_of(value: Any) -> tuple[tuple[str, ...], tuple[Labels | None, ...]]:
    """A container's `dims` and `labels`."""
    if is_xarray(value):
        labels = tuple(_labels(value.indexes[dim]) if dim in value.indexes else None for dim in value.dims)
        return tuple(map(str, value.dims)), labels
    if hasattr(type(value), "axes"):  # pandas
        return (), tuple(_labels(axis) for axis in value.axes)
    return (), ()


def _labels(index: Any) -> Labels:
    if getattr(index, "start", None) == 0 and index.step == 1:
        return range(len(index))
    return tuple(map(_label, index.tolist()))


def _label(label: Any) -> str | int | float:
    """Dates, tuples and whatever else JSON would not give back become text."""
    if isinstance(label, np.number):
        label = label.item()
    if isinstance(label, int | float) and math.isfinite(label):
        return label
    return str(label)


def _compact(labels: Labels | None) -> Any:
    if isinstance(labels, range):
        return len(labels)
    return None if labels is None else list(labels)


def _expanded(stored: Any) -> Labels | None:
    if isinstance(stored, int):
        return range(stored)
    return None if stored is None else tuple(stored)
