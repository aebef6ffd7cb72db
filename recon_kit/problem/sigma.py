"""The ways to state sigma, each bound to the data as a function `sigma(f, c)`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .alignment import Reference, is_from_a_table
from .arrays import Array
from .noise import ErrorModel, Groups, Levels
from .raw import Labelled, axes_of
from .units import unit_of

type SigmaFunction = Callable[[Any, Levels], Any]


def bound_sigma(noise: ErrorModel, data: Reference) -> SigmaFunction:
    """The error model's sigma, `scale` included, in the data's order and unit. Only a user's function reads `f`."""
    shape = data.labelled.values.shape
    sigma: SigmaFunction
    if isinstance(noise.sigma, Groups):
        groups = noise.sigma
        codes = data.ordered(Labelled(groups.codes, *axes_of(groups.labels)), "groups", is_from_a_table(groups.labels))
        sigma = _ByGroup(groups.names, _fitted(codes, shape, "groups", by_last_axis=True))
    elif callable(noise.sigma):
        sigma = _Computed(noise.sigma, data, sigma_unit(noise, data))
    else:
        unit = sigma_unit(noise, data)
        sigma = _Known(_fitted(data.companion(noise.sigma, "sigma", unit), shape, "sigma"))
    if noise.scale_name or noise.sigma_factor != 1:
        return _Scaled(sigma, noise.scale_name, noise.sigma_factor)
    return sigma


def sigma_unit(noise: ErrorModel, data: Reference) -> Any:
    """The data's unit, or a pure number's where sigma is a relative error or a factor on `cov`."""
    if not (noise.log or unit_of(noise.cov) is not None):
        return data.unit
    unit = unit_of(noise.sigma) if data.unit is None else data.unit
    return None if unit is None else unit**0


def _fitted(values: Array, shape: tuple[int, ...], what: str, by_last_axis: bool = False) -> Array:
    """`values` with as many axes as the data, against which they broadcast."""
    if values.squeeze().shape == tuple(size for size in shape if size > 1):
        return values.reshape(shape)  # also a column beside a vector
    if values.size == 1:
        return values.reshape([1] * len(shape))
    if values.ndim == 1 and shape.count(len(values)) > 1 and not by_last_axis:
        raise ValueError(f"{what} of shape {values.shape} could be per row or per column: give it two axes")
    fits = all(have in (1, want) for have, want in zip(values.shape[::-1], shape[::-1]))
    if values.ndim > len(shape) or not fits:
        raise ValueError(f"{what} has shape {values.shape}, which does not fit the data's {shape}")
    return values.reshape((1,) * (len(shape) - values.ndim) + values.shape)


@dataclass(frozen=True, eq=False)
class _Known:
    values: Array

    def __call__(self, f: Any, c: Levels) -> Array:
        return self.values


@dataclass(frozen=True, eq=False)
class _ByGroup:
    names: list[str]
    codes: Array

    def __call__(self, f: Any, c: Levels) -> Array:
        if len(self.names) == 1:
            return c[self.names[0]]
        levels = np.broadcast_arrays(*(np.ravel(c[name]) for name in self.names))  # some may be fixed
        return np.column_stack(levels)[:, self.codes]


@dataclass(frozen=True, eq=False)
class _Computed:
    function: SigmaFunction
    data: Reference
    unit: Any

    def __call__(self, f: Array, c: Levels) -> Any:
        sigma = self.function(f, c)
        if type(sigma) is np.ndarray:
            return sigma
        return self.data.companion(sigma, "sigma", self.unit)


@dataclass(frozen=True, eq=False)
class _Scaled:
    sigma: SigmaFunction
    name: str  # "" if the whole factor is known
    known: float

    def __call__(self, f: Any, c: Levels) -> Any:
        return self.known * c.get(self.name, 1) * self.sigma(f, c)
