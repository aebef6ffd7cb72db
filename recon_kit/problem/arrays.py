"""Users' numbers, in whatever container they come, as plain arrays."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate, pairwise
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from pandas import isna

type Array = NDArray[Any]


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
    expected = _row_by_row(function, trial)
    with suppress(Exception):  # it has just worked on floats, so any error means that it needs them
        found = function(dict(trial))
        if np.shape(found) == expected.shape and np.allclose(found, expected, rtol=1e-9, atol=0):
            return function
    return partial(_row_by_row, function)


def _row_by_row(function: Callable[[Any], Any], columns: Mapping[str, Any]) -> Array:
    rows = zip(*np.broadcast_arrays(*columns.values()))
    return np.array([function(dict(zip(columns, row))) for row in rows])


def to_real(values: Array, complex_: bool) -> Array:
    """(n, *shape) to rows of real numbers. With `complex_`, the imaginary parts follow the real ones."""
    flat = values.reshape(len(values), math.prod(values.shape[1:]))
    return np.hstack([flat.real, flat.imag]) if complex_ else flat


def from_real(flat: Array, shape: tuple[int, ...], complex_: bool) -> Array:
    """The inverse of `to_real`."""
    if complex_:
        half = flat.shape[1] // 2
        flat = flat[:, :half] + 1j * flat[:, half:]
    return flat.reshape(len(flat), *shape)


def consecutive(sizes: Iterable[int]) -> list[slice]:
    """Slices of these sizes, side by side from 0."""
    return [slice(start, stop) for start, stop in pairwise(accumulate(sizes, initial=0))]


def side_by_side(arrays: Sequence[Array]) -> Array:
    """Joined along the last axis. A single one is not copied."""
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=-1)
