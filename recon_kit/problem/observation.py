"""Calling a user's `observe`, which is written for one output, on many outputs as fast as it allows."""

import math
from collections import UserDict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
lazy from pandas import DataFrame, Series

from .arrays import Array
from .dataset import Dataset
from .raw import Labelled, Raw, as_labelled
from .units import quantity

SAME = 1e-10  # batches sum in another order, so they may differ by this part of the values' size
SPOT_CHECK = 1e-6  # the same for a single row, which may hold values that have nearly cancelled
FEWEST_IN_A_BATCH = 4  # fewer rows gain nothing, and a single one would lose its axis to `squeeze`
JITTER = 0.05  # by which trial outputs differ, so that a batch which mixes its rows gives other numbers


def observe_once(
    name: str, dataset: Dataset, raw: Raw, params: Mapping[str, Any], read: set[str] | None = None
) -> Array:
    """What `observe` makes of one output, shaped like the data. It adds the names of the outputs used to `read`.

    Errors in `observe` itself are raised as `ObserveError`.
    """
    assert dataset.observe is not None
    outputs = {key: _container(output, dataset) for key, output in raw.items()}
    if "" in outputs:
        f = outputs[""]
        if read is not None:
            read.add("")
    else:
        f = outputs if read is None else _Recording(outputs, read)
    what = f"observe of the data set {name!r}" if name else "observe"
    try:
        returned = dataset.observe(f, dict(params))
    except Exception as error:
        hint = ""
        if isinstance(error, KeyError | IndexError):
            given = "one array" if "" in raw else f"the outputs {list(raw)}"
            hint = f". The model returns {given}, and the parameters are {list(params)}"
        raise ObserveError(f"{what} raised {type(error).__name__}: {error}{hint}") from error
    if returned is None:
        raise TypeError(f"{what} returned None: is a return statement missing?")
    return dataset.reference.output(as_labelled(returned, f"the result of {what}"), f"the result of {what}")


class ObserveError(ValueError):
    """A user's `observe` has raised."""


def _container(output: Labelled, dataset: Dataset) -> Any:
    """A copy of an output as the model returned it. It gets its unit back if the data tell us the library."""
    values: Any = output.values.copy()[()]
    if output.unit and dataset.reference.unit is not None:
        values = quantity(values, output.unit, dataset.reference.unit)
    if output.dims:
        from xarray import DataArray

        coords = {dim: list(labels) for dim, labels in zip(output.dims, output.labels) if labels is not None}
        return DataArray(values, coords, output.dims)
    if output.labels:
        axes = [labels if isinstance(labels, range) else list(labels or ()) for labels in output.labels]
        return Series(values, *axes) if len(axes) == 1 else DataFrame(values, *axes)
    return values


class _Recording(UserDict[str, Any]):
    """Outputs that add the names of those which are read to `read`."""

    def __init__(self, outputs: Mapping[str, Any], read: set[str] | None = None) -> None:
        super().__init__(outputs)
        self._read = set() if read is None else read

    def __getitem__(self, name: str) -> Any:
        output = self.data[name]
        self._read.add(name)
        return output

    def __iter__(self) -> Iterator[str]:
        self._read.update(self.data)  # whatever is done with the names needs them all
        return iter(self.data)


@dataclass(frozen=True, eq=False)
class Observation:
    """One data set's `observe`, as a function of n outputs and of n rows of parameter values.

    `plain` says that bare arrays serve as well as the model's containers. `batch_axis` is 0 or -1 if `observe` takes
    many rows at once along that axis, with parameters that have `parameter_axes` further axes of length 1.
    `periods` holds the outputs that it takes for angles.
    """

    name: str
    dataset: Dataset
    like: Raw  # an example of each output that it reads
    unread: frozenset[str]
    names: tuple[str, ...]  # of the slow and cheap parameters
    fixed: Mapping[str, float]
    plain: bool = False
    batch_axis: int | None = None
    parameter_axes: int = 0
    periods: Mapping[str, float] = field(default_factory=dict)

    def __call__(self, outputs: Mapping[str, Array], values: Array) -> Array:
        """(n, *data.shape) from outputs (n, *shape) and physical values (n, slow + cheap). NaN where it raises."""
        if self.batch_axis is not None and len(values) >= FEWEST_IN_A_BATCH:
            with suppress(Exception):  # one bad row must not spoil the others
                results = self._at_once(outputs, values)
                # A branch on all rows at once, such as `if f.max() > limit`, may have stayed hidden in the trials.
                alone = self._row_by_row({name: outputs[name][:1] for name in self.like}, values[:1])
                if not (np.abs(results[:1] - alone) > SPOT_CHECK * np.abs(alone)).any():
                    return results
        return self._row_by_row(outputs, values)

    def _row_by_row(self, outputs: Mapping[str, Array], values: Array) -> Array:
        data = self.dataset.data
        observe: Any = self.dataset.observe if self.plain else self._in_containers
        results = np.full((len(values), *data.shape), np.nan, data.dtype)
        copies = [np.array(outputs[name]) for name in self.like]  # `observe` may change its arguments
        rows: Any = copies[0] if "" in self.like else (dict(zip(self.like, row)) for row in zip(*copies))
        if not copies:
            rows = ({} for _ in values)
        names = (*self.names, *self.fixed)
        fixed = list(self.fixed.values())
        for i, (f, row) in enumerate(zip(rows, values.tolist())):
            try:
                result = observe(f, dict(zip(names, row + fixed)))
                if type(result) is not np.ndarray or result.shape != data.shape or result.dtype != data.dtype:
                    result = self.dataset.reference.output(as_labelled(result, "observe"), "observe")
                results[i] = result
            except Exception as error:
                self._refuse_new_output(error.__cause__ or error)
        return results

    def _in_containers(self, f: Any, params: dict[str, Any]) -> Array:
        outputs = {"": f} if "" in self.like else f
        raw = {name: replace(like, values=np.asarray(outputs[name])) for name, like in self.like.items()}
        return observe_once(self.name, self.dataset, raw, params)

    def _refuse_new_output(self, error: BaseException) -> None:
        """An output that only some parameter values need has not been emulated, which must not pass for a bad fit."""
        if isinstance(error, KeyError) and error.args and error.args[0] in self.unread:
            raise ObserveError(f"observe reads the output {error} only at some points: read it at its start") from error

    def _at_once(self, outputs: Mapping[str, Array], values: Array) -> Array:
        assert self.dataset.observe is not None and self.batch_axis is not None
        data = self.dataset.data
        n = len(values)
        batches = {name: np.moveaxis(outputs[name], 0, self.batch_axis).copy() for name in self.like}
        columns = values.T.copy().reshape(len(self.names), n, *[1] * self.parameter_axes)
        params = {**dict(zip(self.names, columns)), **self.fixed}
        returned = self.dataset.observe(batches.get("", batches), params)
        results = np.moveaxis(as_labelled(returned, "observe").values, self.batch_axis, 0)
        return results.astype(data.dtype, casting="safe", copy=False).reshape(n, *data.shape)


def probe(
    name: str, dataset: Dataset, raw: Raw, names: tuple[str, ...], fixed: Mapping[str, float], trials: Array
) -> Observation:
    """Find out which outputs `observe` reads, and the fastest way to call it that gives the same numbers.

    `trials` (m, slow + cheap) are physical values from all over the prior. If it raises at all of them, so does this.
    """
    read: set[str] = set()
    errors = []
    for row in trials.tolist():
        try:
            observe_once(name, dataset, raw, {**dict(zip(names, row)), **fixed}, read)
        except ObserveError as error:
            errors.append(error)
    if len(errors) == len(trials):
        raise errors[0]
    like = {key: output for key, output in raw.items() if key in read}
    careful = Observation(name, dataset, like, frozenset(raw.keys() - read), names, fixed)

    # With as many rows as some axis is long, a batch could broadcast along the wrong one.
    lengths = {length for output in (*like.values(), dataset.reference.labelled) for length in output.values.shape}
    while len(trials) in lengths:
        trials = trials[:-1]
    outputs = {key: _jittered(output.values, len(trials)) for key, output in like.items()}
    expected = careful._row_by_row(outputs, trials)
    careful = replace(careful, periods=_periods(careful, outputs, trials, expected))
    plain = replace(careful, plain=True)
    if not _agree(plain._row_by_row(outputs, trials), expected):
        return careful if any(output.description() for output in like.values()) else plain

    ndims = {dataset.data.ndim, *(output.values.ndim for output in like.values())}
    for batch_axis, parameter_axes in [*((0, ndim) for ndim in sorted(ndims)), (-1, 0)]:
        batched = replace(plain, batch_axis=batch_axis, parameter_axes=parameter_axes)
        with suppress(Exception):  # it has just worked on single rows, so any error means that it needs them
            if _agree(batched._at_once(outputs, trials), expected):
                return batched
    return plain


def _periods(
    observation: Observation, outputs: Mapping[str, Array], trials: Array, expected: Array
) -> dict[str, float]:
    """The outputs that seem to be wrapped, and whose jumps data that wrap do not see, as under `f + p["offset"]`."""
    period = observation.dataset.period
    found: dict[str, float] = {}
    if period is None:
        return found
    for name, values in outputs.items():
        like = observation.like[name].values
        if np.iscomplexobj(like):
            continue
        turns = np.random.default_rng(0).integers(-3, 4, values.shape)
        for own in (period, 2 * np.pi, 360.0):
            if ((like < -own / 2) | (like > own)).any():  # the model has unwrapped it
                continue
            change = observation._row_by_row({**outputs, name: values + own * turns}, trials) - expected
            if _agree(period + change - period * np.round(change / period), period + 0 * expected):
                found[name] = own
                break
    return found


def _jittered(values: Array, n: int) -> Array:
    """n outputs near this one. One has the opposite sign, and some are off 0 where it is 0, as emulated ones may be."""
    rng = np.random.default_rng(0)
    shape = (n, *values.shape)
    rows = (n,) + (1,) * values.ndim
    outputs = values * (1 + JITTER * rng.uniform(-1, 1, shape)) * rng.uniform(0.5, 1.5, rows)
    size = np.abs(values[np.isfinite(values)]).max(initial=0) or 1.0
    outputs[::3] += size * JITTER * rng.uniform(-1, 1, shape)[::3]
    outputs[1] = -outputs[1]
    return outputs


def _agree(found: Array, expected: Array) -> bool:
    """Whether they are the same, on enough finite numbers to mean something."""
    width = math.prod(expected.shape[1:])
    finite = np.isfinite(expected).reshape(-1, width)
    if finite.any(axis=1).sum() < FEWEST_IN_A_BATCH:
        return False
    size = np.abs(np.where(np.isfinite(expected), expected, 0)).max(axis=0)
    return bool(np.isclose(found, expected, rtol=0, atol=SAME * size, equal_nan=True).all())
