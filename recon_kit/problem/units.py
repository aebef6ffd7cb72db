"""Quantities of astropy and pint. We import neither: a unit brings its library along."""

from typing import Any

import numpy as np


def unit_of(value: Any) -> Any:
    """The unit of a quantity, or of the first in a list. None if there is none."""
    if isinstance(value, list | tuple):
        units = (unit_of(item) for item in value if not isinstance(item, float | int))
        return next((unit for unit in units if unit is not None), None)
    if is_xarray(value):
        return unit_of(value.data)
    if hasattr(type(value), "m_as"):  # pint
        return value.units
    unit = getattr(value, "unit", None)
    return unit if _is_astropy(unit) else None


def is_xarray(value: Any) -> bool:
    """Whether it is a `DataArray`, whose `data` may be a quantity."""
    return hasattr(type(value), "indexes")


def _is_astropy(unit: Any) -> bool:
    return hasattr(type(unit), "physical_type")


def unit_text(unit: Any) -> str:
    """A unit as its own library reads it back: "1" if it has no dimension, and "" for None."""
    if unit is None:
        return ""
    text = str(unit) if _is_astropy(unit) else f"{unit:D}"
    return "1" if text in ("", "dimensionless") else text


def magnitude(value: Any, unit: Any, what: str) -> Any:
    """The numbers of a quantity, or of a list of them, in `unit`."""
    if isinstance(value, list | tuple):
        return [magnitude(item, unit, what) for item in value]
    if value is None or (isinstance(value, float) and np.isnan(value)):
        return np.nan
    if unit_of(value) is None:
        raise TypeError(f"{what} mixes quantities in {unit} with plain numbers")
    if not _is_astropy(unit):
        return value.m_as(unit)
    return value.to_value(unit) if hasattr(value, "to_value") else value.data  # the latter is a table's column


def quantity(values: Any, text: str, like: Any) -> Any:
    """`values` in the unit `text`, as a quantity of the library that the unit `like` belongs to."""
    quantity_class = type(1 * like**0)
    return quantity_class(values, "" if text == "1" else text)


def conversion(text: str, unit: Any, what: str) -> tuple[float, float]:
    """(factor, offset) that take numbers in the unit `text` to `unit`. Numbers without a unit are taken as they are."""
    if not text or unit is None or text == unit_text(unit):
        return 1.0, 0.0
    problem = f"{what} is in {text!r}, which cannot be converted to {unit_text(unit)!r}"
    step = 2.0**30  # long, so that an offset costs the factor no digits
    try:
        with np.errstate(all="ignore"):
            offset, once, twice = magnitude(quantity(step * np.arange(3), text, unit), unit, what)
    except (ValueError, TypeError, AttributeError) as error:  # what the two libraries' errors derive from
        raise ValueError(f"{problem}, as the data need") from error
    if not (np.isfinite([offset, twice]).all() and np.isclose(twice - once, once - offset, rtol=1e-9, atol=0)):
        raise ValueError(f"{problem} by a factor: convert it yourself")
    return float(once - offset) / step, float(offset)
