"""From the simulator's raw output to the numbers that are emulated, and from those to the data's channels."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .alignment import Reference
from .arrays import Array, from_real, side_by_side, to_real
from .dataset import Dataset
from .joint import JointLikelihood
from .observation import Observation, probe
from .prior import Prior
from .raw import Raw, as_raw
from .space import Space

MAX_EMULATED = 1_000_000  # real numbers a run, so that a thousand runs fit in memory
TRIAL_POINTS = 13  # at which `observe` is tried


def output_name(name: str, raw: Raw) -> str:
    """The output that the data set `name` is compared with, if it has no `observe`."""
    if name in raw:
        return name
    if "" in raw or (not name and len(raw) == 1):
        return next(iter(raw))
    if name:
        raise ValueError(
            f"the data set {name!r} has no output of its name: the model returns {list(raw)}. "
            "Rename it, or give it an observe(f, p)"
        )
    raise ValueError(
        f"the model returns the outputs {list(raw)}, but the data have no name: give them as a dict by those names, "
        "or as a Dataset with an observe(f, p)"
    )


def describe_output(name: str, what: str = "the model's output") -> str:
    """An output in an error message."""
    return f"{what} {name!r}" if name else what


def _on_circle(values: Array, period: float) -> Array:
    """(n, k) to (n, 2 k): points on a circle with the period as its circumference, which have no jumps."""
    radius = period / (2 * np.pi)
    return radius * np.hstack([np.cos(values / radius), np.sin(values / radius)])


def _along_circle(values: Array, slope: Array, period: float) -> Array:
    """The derivative (2 k,) of `_on_circle`, from values (k,) and theirs."""
    angle = 2 * np.pi * values / period
    return np.concatenate([-np.sin(angle) * slope, np.cos(angle) * slope])


def _off_circle(flat: Array, period: float) -> Array:
    """The inverse of `_on_circle`, within half a period of 0."""
    cosine, sine = np.hsplit(flat, 2)
    return np.arctan2(sine, cosine) * (period / (2 * np.pi))


@dataclass(frozen=True, eq=False)
class _Compared:
    """An output that a data set is compared with directly. It is emulated as that data set's channels."""

    output: str
    dataset: Dataset
    reference: Reference

    @property
    def size(self) -> int:
        return len(self.dataset.likelihood.target) * (1 if self.dataset.period is None else 2)

    def flatten(self, values: Array) -> Array:
        channels = self.dataset.likelihood.channels(values)
        return channels if self.dataset.period is None else _on_circle(channels, self.dataset.period)

    def slope(self, values: Array, derivative: Array) -> Array:
        likelihood = self.dataset.likelihood
        flat, slope = likelihood.flatten(np.array([values, derivative]))
        if self.dataset.period is None:
            return slope * likelihood.noise.link_slope(flat)
        return _along_circle(flat, slope, self.dataset.period)

    def channels(self, flat: Array) -> Array:
        if self.dataset.period is None:
            return flat
        return self.dataset.likelihood.unwrap(_off_circle(flat, self.dataset.period))

    def unflatten(self, flat: Array) -> Array:
        return self.dataset.likelihood.outputs(self.channels(flat))

    def errors(self, flat: Array, errors: Array) -> Array:
        likelihood = self.dataset.likelihood
        if self.dataset.period is not None:
            return likelihood.unflatten(np.hypot(*np.hsplit(errors, 2)))
        inverse = likelihood.noise.inverse_link
        return likelihood.unflatten(np.abs(inverse(flat + errors) - inverse(flat - errors)) / 2)


@dataclass(frozen=True, eq=False)
class Kept:
    """An output that is emulated as it is, or on a circle if every `observe` takes it for an angle of that `period`."""

    output: str
    reference: Reference
    period: float | None = None

    @classmethod
    def of(cls, output: str, raw: Raw, period: float | None = None) -> Kept:
        """Shaped like the output of that name in `raw`."""
        return cls(output, Reference(raw[output], name="other runs' outputs"), period)

    @property
    def _like(self) -> Array:
        return self.reference.labelled.values

    @property
    def size(self) -> int:
        """How many real numbers stand for it."""
        return self._like.size * (2 if np.iscomplexobj(self._like) or self.period else 1)

    def read(self, raw: Raw) -> Array:
        """(size,). Raises if it is missing, or unlike the first."""
        return self.flatten(_read(self, raw)[None])[0]

    def flatten(self, values: Array) -> Array:
        """(n, *shape) to (n, size)."""
        flat = to_real(values, np.iscomplexobj(self._like))
        return _on_circle(flat, self.period) if self.period else flat

    def slope(self, values: Array, derivative: Array) -> Array:
        """The derivative (size,) of `flatten`."""
        if self.period:
            return _along_circle(values.ravel(), derivative.ravel(), self.period)
        return self.flatten(derivative[None])[0]

    def unflatten(self, flat: Array) -> Array:
        """The inverse of `flatten`. Angles start at 0, unless the model's are signed."""
        if self.period:
            flat = _off_circle(flat, self.period)
            if not (self._like < 0).any():
                flat %= self.period
        return from_real(flat, self._like.shape, np.iscomplexobj(self._like))

    def errors(self, flat: Array, errors: Array) -> Array:
        """The standard deviations (n, *shape) of `unflatten(flat)`, from those (n, size) of `flat`."""
        if self.period:
            errors = np.hypot(*np.hsplit(errors, 2))
        return from_real(errors, self._like.shape, np.iscomplexobj(self._like))


@dataclass(frozen=True, eq=False)
class Observer:
    """The cheap step after the simulator, bound to the shapes of its outputs.

    A raw output is flattened to the R real numbers that an emulator learns, which may hold NaN. Calling the observer
    turns rows of those into the C channels of the problem's likelihood.
    """

    space: Space
    likelihood: JointLikelihood
    compared: Mapping[str, tuple[_Compared, slice]]  # by data set, with the place among the R numbers
    kept: Mapping[str, tuple[Kept, slice]]  # by output
    observations: Mapping[str, Observation]  # by data set
    like: Raw  # the output that it was made from
    size: int  # R

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, likelihood: JointLikelihood, prior: Prior, fixed: Mapping[str, float], raw: Raw) -> Observer:
        """See `Problem.observer`. `fixed` holds the values that `observe` gets beside the free parameters."""
        space = prior.space
        compared = {}
        observations = {}
        size = 0
        for name, part in likelihood.parts.items():
            dataset = part.dataset
            if dataset.observe is None:
                reference = dataset.reference.named(f"the data {name!r}" if name else "the data")
                piece = _Compared(output_name(name, raw), dataset, reference)
                compared[name] = (piece, slice(size, size + piece.size))
                size += piece.size
            else:
                names = space.names[: space.cheap.stop]
                observations[name] = probe(name, dataset, raw, names, fixed, _trial_values(prior))

        kept = {}
        for output in sorted({output for observation in observations.values() for output in observation.like}):
            periods = {each.periods.get(output) for each in observations.values() if output in each.like}
            whole = Kept.of(output, raw, periods.pop() if len(periods) == 1 else None)
            kept[output] = (whole, slice(size, size + whole.size))
            size += whole.size
        if size > MAX_EMULATED:
            raise ValueError(f"the outputs in use hold {size:,} numbers; the limit is {MAX_EMULATED:,}: return fewer")
        if not size:
            raise ValueError(f"no data set uses any of the model's outputs {list(raw)}")
        observer = cls(space, likelihood, compared, kept, observations, raw, size)
        observer.flatten(raw)  # refuse an output that does not fit now
        return observer

    @property
    def direct(self) -> bool:
        """Whether the R numbers are the channels themselves."""
        return not self.observations and self.size == len(self.likelihood.target)

    def _pieces(self) -> list[tuple[_Compared | Kept, slice]]:
        return [*self.compared.values(), *self.kept.values()]

    @np.errstate(all="ignore")
    def flatten(self, raw: Raw) -> Array:
        """(R,). Raises if the names, shapes, labels or units do not fit."""
        return np.concatenate([piece.flatten(_read(piece, raw)[None])[0] for piece, _ in self._pieces()])

    @np.errstate(all="ignore")
    def flatten_batch(self, returned: Any) -> Array:
        """(n, R) for n outputs at once: an array (n, *shape) or a dict of them, laid out as in `like`."""
        raw = as_raw(returned)
        flat = []
        for piece, _ in self._pieces():
            name = _name_in(piece, raw)
            flat.append(piece.flatten(piece.reference.batch(raw[name], self.like[name], describe_output(name))))
        if len({len(rows) for rows in flat}) > 1:
            raise ValueError("each output of a vectorized model must have a row for every point")
        return np.hstack(flat)

    @np.errstate(all="ignore")
    def flatten_slope(self, raw: Raw, derivative: Raw) -> Array:
        """The derivative (R,) of `flatten`, from that of the output. NaN for the outputs that `derivative` lacks."""
        if unknown := [name for name in derivative if name not in raw]:
            raise ValueError(f"a derivative has the outputs {unknown}, but the model returns {list(raw)}")
        slope = np.full(self.size, np.nan)
        for piece, place in self._pieces():
            name = _name_in(piece, raw)
            if name in derivative:
                stated = derivative[name]
                output = raw[name]
                if not stated.labels and stated.values.shape == output.values.shape:  # then it is laid out like that
                    stated = replace(stated, dims=output.dims, labels=output.labels)
                stated = replace(stated, unit=stated.unit or output.unit)
                values = piece.reference.output(stated, describe_output(name, "a derivative"), difference=True)
                slope[place] = piece.slope(_read(piece, raw), values)
        return slope

    def __call__(self, flat: Array, points: Array) -> Array:
        """The channels (n, C) for rows (n, R) and points (n, at least slow + cheap). NaN where `observe` raises.

        Channels that wrap lie within half a period of the data.
        """
        if self.direct:
            return flat
        parts = self.likelihood.parts
        channels = {name: piece.channels(flat[:, place]) for name, (piece, place) in self.compared.items()}
        values = self.space.bounded(points[:, : self.space.cheap.stop])
        with np.errstate(all="ignore"):
            outputs = {name: whole.unflatten(flat[:, place]) for name, (whole, place) in self.kept.items()}
            for name, observation in self.observations.items():
                likelihood = parts[name].likelihood
                channels[name] = likelihood.unwrap(likelihood.channels(observation(outputs, values)))
        return side_by_side([channels[name] for name in parts])

    def unflatten(self, flat: Array) -> Any:
        """Rows (n, R) as the model returns them: an array (n, *shape), or a dict of those that are emulated.

        An output that is only compared with data directly has their shape, order and unit.
        """
        outputs = {piece.output: piece.unflatten(flat[:, place]) for piece, place in self._pieces()}
        return outputs.get("", outputs)

    def unflatten_errors(self, flat: Array, errors: Array) -> Any:
        """The standard deviations of `unflatten(flat)`, from those of `flat`. Complex ones go part by part."""
        outputs = {piece.output: piece.errors(flat[:, place], errors[:, place]) for piece, place in self._pieces()}
        return outputs.get("", outputs)

    def unused(self) -> list[Kept]:
        """The outputs that no data set uses."""
        used = {piece.output for piece, _ in self._pieces()}
        return [Kept.of(name, self.like) for name in self.like if name not in used]


def _name_in(piece: _Compared | Kept, raw: Raw) -> str:
    if piece.output in raw:
        return piece.output
    wanted = f"the output {piece.output!r}" if piece.output else "one array"
    given = "one array" if "" in raw else f"the outputs {list(raw)}"
    raise ValueError(f"the model has returned {given}, but in other runs {wanted}")


def _read(piece: _Compared | Kept, raw: Raw) -> Array:
    name = _name_in(piece, raw)
    return piece.reference.output(raw[name], describe_output(name))


def _trial_values(prior: Prior) -> Array:
    """Slow and cheap values (m, slow + cheap) from the prior, and from both ends of each cheap parameter."""
    space = prior.space
    points = prior.draw(TRIAL_POINTS, np.random.default_rng(0))
    points[1:3, space.cheap] = np.array([[0.001], [0.999]])
    return space.bounded(points[:, : space.cheap.stop])
