"""The likelihood of all data sets, side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .arrays import Array, consecutive, side_by_side
from .dataset import Dataset
from .likelihood import Likelihood, Residuals
from .reduction import Reduced, reduce


@dataclass(frozen=True, eq=False)
class Part:
    """One data set's place among the others."""

    dataset: Dataset
    channels: slice  # among the C channels
    rows: slice  # among the K observed ones
    levels: Array  # its error parameters among the error columns, in the order of its error model

    @property
    def likelihood(self) -> Likelihood:
        """That of this data set alone, which takes `channels[:, part.channels]` and `levels[:, part.levels]`."""
        return self.dataset.likelihood


class JointLikelihood:
    """Data sets with independent errors, on their C channels together, of which K are `observed`.

    The methods are those of `Likelihood`, with `levels` as rows of all the error columns. `parts` maps each data
    set's name, which is "" for a lone one, to its `Part`.
    """

    def __init__(self, datasets: Mapping[str, Dataset], error_names: Sequence[str]) -> None:
        each = [dataset.likelihood for dataset in datasets.values()]
        self.target = np.concatenate([likelihood.target for likelihood in each])
        self.observed = np.concatenate([likelihood.observed for likelihood in each])
        channels = consecutive(len(likelihood.target) for likelihood in each)
        rows = consecutive(int(likelihood.observed.sum()) for likelihood in each)
        self.parts: dict[str, Part] = {}
        for i, (name, dataset) in enumerate(datasets.items()):
            names = dataset.error_names(name)
            levels = np.array([error_names.index(names[own]) for own in dataset.noise.parameters], dtype=int)
            self.parts[name] = Part(dataset, channels[i], rows[i], levels)

    def misses(self, channels: Array) -> Array:
        """`target - channels` (..., C), by the short way where they wrap, and 0 in the gaps."""
        return side_by_side([part.likelihood.misses(channels[..., part.channels]) for part in self.parts.values()])

    def sigma(self, channels: Array, levels: Array) -> Array:
        """The size of an error in the channels' units, with a shape that broadcasts to (n, C)."""
        parts = self.parts.values()
        each = [part.likelihood.sigma(channels[:, part.channels], levels[:, part.levels]) for part in parts]
        if len(each) == 1:
            return each[0]
        sigma = np.empty((max(map(len, each)), len(self.target)))
        for part, own in zip(parts, each):
            sigma[:, part.channels] = own
        return sigma

    def residuals(self, misses: Array, levels: Array) -> tuple[Array, Array]:
        """z (n, K) and rest (n,), with -log likelihood = |z|^2 / 2 + rest."""
        parts = self.parts.values()
        return _joined([part.likelihood.residuals(misses[:, part.channels], levels[:, part.levels]) for part in parts])

    def replicate(self, channels: Array, levels: Array, rng: np.random.Generator) -> Array:
        """New data (n, C), as channels."""
        parts = self.parts.values()
        return side_by_side([p.likelihood.replicate(channels[:, p.channels], levels[:, p.levels], rng) for p in parts])

    def reduced(self, origin: Array, basis: Array) -> JointReduced | None:
        """`residuals` of the channels `origin + weights @ basis`, as a function of the weights (n, r) and the levels.

        It gives `width` residuals in place of K, with the same sum of squares. None if that would be no fewer.
        """
        parts = self.parts.values()
        each = [reduce(part.likelihood, origin[part.channels], basis[:, part.channels]) for part in parts]
        if not any(isinstance(piece, Reduced) for piece in each):
            return None
        return JointReduced(each, [part.levels for part in parts], sum(piece.width for piece in each))


@dataclass(frozen=True, eq=False)
class JointReduced:
    """See `JointLikelihood.reduced`."""

    pieces: Sequence[Residuals]
    levels: Sequence[Array]
    width: int

    def __call__(self, weights: Array, levels: Array) -> tuple[Array, Array]:
        return _joined([piece(weights, levels[:, own]) for piece, own in zip(self.pieces, self.levels)])


def _joined(residuals: Sequence[tuple[Array, Array]]) -> tuple[Array, Array]:
    z, rest = zip(*residuals)
    return side_by_side(z), sum(rest[1:], rest[0])
