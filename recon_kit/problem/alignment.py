"""Bringing labelled numbers into the order of the data, as pandas and xarray would, or naming the ambiguity."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .arrays import Array
from .raw import Labelled, Labels, as_labelled
from .units import conversion

# Coordinates that went through a text file differ by rounding. Within this part of their spacing they are the same.
ROUNDING = 0.05


@dataclass(frozen=True, eq=False)
class Reference:
    """An array to whose shape, order and unit others are brought. `unit` is astropy's or pint's own, or None."""

    labelled: Labelled
    unit: Any = None
    name: str = "the data"

    def named(self, name: str) -> Reference:
        """A copy that error messages call `name`, a plural."""
        return Reference(self.labelled, self.unit, name)

    def output(self, output: Labelled, what: str, difference: bool = False) -> Array:
        """An output with this shape, order and unit. A `difference`, such as a derivative, ignores a unit's offset."""
        like = self.labelled.values
        values = self.ordered(output, what, trusted=False)
        if values.squeeze().shape != like.squeeze().shape:
            raise ValueError(f"{what} has shape {output.values.shape}, but {self.name} have shape {like.shape}")
        return self._converted(values, output.unit, what, difference).reshape(like.shape)

    def batch(self, outputs: Labelled, example: Labelled, what: str) -> Array:
        """Like `output`, for n outputs (n, *shape), each of which is laid out like the `example`."""
        shape = example.values.shape
        values = np.atleast_1d(outputs.values)
        if [size for size in values.shape[1:] if size > 1] != [size for size in shape if size > 1]:
            wanted = ", ".join(map(str, ["n", *shape]))
            raise ValueError(f"a vectorized model must return the shape ({wanted}), but {what} has {values.shape}")
        places = Labelled(np.arange(example.values.size).reshape(shape), example.dims, example.labels)
        values = values.reshape(len(values), -1)[:, self.output(places, what)]
        return self._converted(values, outputs.unit or example.unit, what, difference=False)

    def _converted(self, values: Array, unit: str, what: str, difference: bool) -> Array:
        if np.iscomplexobj(values) and not np.iscomplexobj(self.labelled.values):
            raise ValueError(f"{what} is complex, but {self.name} are real")
        if self.unit is None and unit and self.labelled.unit not in ("", unit):
            raise ValueError(f"{what} is in {unit!r}, but {self.name} are taken to be in {self.labelled.unit!r}")
        factor, offset = conversion(unit, self.unit, what)
        if (factor, offset) == (1, 0):
            return values
        return values * factor if difference else values * factor + offset

    def companion(self, value: Any, what: str, unit: Any = None) -> Array:
        """Numbers that go with the data, such as sigma or x, in their order, and as differences in `unit`."""
        labelled = as_labelled(value, what)
        factor, _ = conversion(labelled.unit, unit, what)
        return self.ordered(labelled, what, is_from_a_table(value)) * factor

    def ordered(self, value: Labelled, what: str, trusted: bool) -> Array:
        """The values with their axes and labels in this order, and length 1 along axes that they lack.

        Values whose axes cannot be told stay as they are. pandas' default labels count only if they are `trusted`.
        """
        like = self.labelled
        values = value.values
        if not (value.labels and like.labels) or (value.dims, value.labels) == (like.dims, like.labels):
            return values
        axes = self._matching_axes(value)
        if axes is None:
            return values
        shape = [1] * like.values.ndim
        for own, axis in axes.items():
            values = values.take(order(value.labels[own], like.labels[axis], values.shape[own], what, trusted), own)
            shape[axis] = values.shape[own]
        in_order = sorted(axes, key=axes.__getitem__)
        return np.moveaxis(values, in_order, range(len(axes))).reshape(shape)

    def _matching_axes(self, value: Labelled) -> dict[int, int] | None:
        """For each of the value's axes that is longer than 1, ours: by name, else by labels, else by length."""
        like = self.labelled
        own = [axis for axis, size in enumerate(value.values.shape) if size > 1]
        ours = [axis for axis, size in enumerate(like.values.shape) if size > 1]
        axes: dict[int, int] = {}
        for axis in own:
            if value.dims and value.dims[axis] in like.dims:
                axes[axis] = like.dims.index(value.dims[axis])
        for axis in own:
            alike = [i for i in ours if _same_labels(value.labels[axis], like.labels[i])]
            if axis not in axes and len(alike) == 1 and alike[0] not in axes.values():
                axes[axis] = alike[0]
        left = [axis for axis in own if axis not in axes]
        open_ = [axis for axis in ours if axis not in axes.values()]
        if len(left) == 1:
            open_ = [axis for axis in open_ if like.values.shape[axis] == value.values.shape[left[0]]]
        if left and len(left) != len(open_):
            return None
        return axes | dict(zip(left, open_))


def is_from_a_table(value: Any) -> bool:
    """Whether a pandas object has a name or named columns, so that its row numbers are those of the user's table."""
    if hasattr(type(value), "columns"):
        return not hasattr(value.columns, "step")
    return getattr(value, "name", None) is not None


def _same_labels(own: Labels | None, wanted: Labels | None) -> bool:
    return own is not None and wanted is not None and len(own) == len(wanted) and set(own) == set(wanted)


def order(own: Labels | None, wanted: Labels | None, size: int, what: str, trusted: bool) -> Array:
    """The indices (size,) that bring an axis with the labels `own` into the order `wanted`."""
    as_it_is = np.arange(size)
    if own is None or wanted is None or len(own) != len(wanted) or tuple(own) == tuple(wanted):
        return as_it_is
    places = {label: place for place, label in enumerate(own)}
    if len(places) == size and places.keys() == set(wanted):
        if isinstance(own, range) and not trusted:
            raise ValueError(
                f"{what} has pandas' default labels 0, 1, 2, ..., which the data have in another order, so it could "
                "be matched by label or by position. For position, give a NumPy array; for label, give it the data's "
                "index with .loc[data.index]"
            )
        return np.array([places[label] for label in wanted])
    if isinstance(own, range) or isinstance(wanted, range):
        return as_it_is
    if all(isinstance(label, float) for label in (*own, *wanted)):
        return _order_of_coordinates(np.array(own), np.array(wanted), what)
    if places.keys().isdisjoint(wanted):  # they label different things, such as rows and times
        return as_it_is
    raise _mismatch(what, *next(pair for pair in zip(own, wanted) if pair[0] != pair[1]))


def _order_of_coordinates(own: Array, wanted: Array, what: str) -> Array:
    """Coordinates match up to rounding. Others, as in another unit, go by position if they rise and fall alike."""
    own_order = np.argsort(own, kind="stable")
    wanted_order = np.argsort(wanted, kind="stable")
    indices = np.empty_like(own_order)
    indices[wanted_order] = own_order
    if np.abs(own[indices] - wanted).max() < ROUNDING * np.diff(own[own_order]).min(initial=np.inf):
        return indices
    moved = (indices != np.arange(len(own))) | ((own != wanted) & np.isin(wanted, own))
    if moved.any():
        raise _mismatch(what, own[moved][0].item(), wanted[moved][0].item())
    return indices


def _mismatch(what: str, own: Any, wanted: Any) -> ValueError:
    return ValueError(
        f"{what} has the label {own!r} where the data have {wanted!r}, and the labels cannot be matched one to one: "
        "give it the data's labels, or a NumPy array to match by position"
    )
