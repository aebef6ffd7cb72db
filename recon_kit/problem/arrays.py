"""Users' numbers, in whatever container they come, as plain arrays."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def as_numbers(value: Any, what: str) -> Array:
    """A read-only float or complex copy, with NaN wherever a value is missing."""
    try:
        masked = _with_mask(value)
        array = np.asarray(masked)
    except ValueError as error:
        raise ValueError(f"{what} must be rectangular: fill short rows with NaN") from error
    if array.dtype.kind not in "biufc":
        array = _from_objects(array, what)
    array = array.astype(complex if array.dtype.kind == "c" else float)
    if np.ma.isMaskedArray(masked):
        array[np.ma.getmaskarray(masked)] = np.nan
    array.flags.writeable = False
    return array


def _with_mask(value: Any) -> Any:
    """Masks of any kind, on the whole or on its rows, as NumPy's."""
    if isinstance(value, list | tuple):
        return np.ma.asarray([item if isinstance(item, float) else _with_mask(item) for item in value])
    if hasattr(type(value), "unmasked"):  # astropy
        return np.ma.array(value.unmasked, mask=value.mask)
    return value


def _from_objects(array: Array, what: str) -> Array:
    """Numbers from an array of objects, among which None and pandas' NA are gaps."""
    from pandas import isna

    items = array if array.dtype.kind == "O" else array.astype(str).astype(object)  # dates are no numbers
    items = np.where(isna(items), np.nan, items)
    for item in items.flat:
        if not isinstance(item, Number):
            hint = "; for decimal commas, use pandas.read_csv(..., decimal=',')" if "," in str(item) else ""
            raise TypeError(f"{what} must be numbers, but holds {item!r:.40}{hint}")
    return items.astype(complex if any(isinstance(item, complex) for item in items.flat) else float)


def by_columns(function: Callable[[Any], Any], trial: Mapping[str, Any]) -> Callable[[Any], Any]:
    """A user's `function` of named numbers, as one of named columns.

    It gets them all at once if on the `trial` columns that gives the same, as `a < b` does and `a < b < c` does not.
    """

    def row_by_row(columns: Mapping[str, Any]) -> Array:
        return np.array([function(dict(zip(columns, row))) for row in zip(*np.broadcast_arrays(*columns.values()))])

    expected = row_by_row(trial)
    with suppress(Exception):  # it has just worked on floats, so any error means that it needs them
        if np.shape(found := function(dict(trial))) == expected.shape and np.allclose(found, expected, 1e-9, 0):
            return function
    return row_by_row


def aligned(value: Any, data: Any, along: tuple[int, int] | None = (0, 1)) -> Any:
    """Reorder a pandas object that has the data's labels in another order, as pandas would.

    `along` names the data's axis that each of the value's axes runs along; None means the last ones, as
    in broadcasting.
    """
    if hasattr(value, "axes") and hasattr(data, "axes"):
        axes = data.axes[-value.ndim :] if along is None else [data.axes[i] for i in along if i < data.ndim]
        for axis, (own, wanted) in enumerate(zip(value.axes, axes)):
            if own.is_unique and len(own) == len(wanted) and own.isin(wanted).all():
                value = value.reindex(wanted, axis=axis)
    return value
