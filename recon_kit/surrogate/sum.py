"""An emulator that carries a second one's error beside its own."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from ..problem import Array
from .emulator import Emulator
from .gp import Band, GaussianProcess


@dataclass(frozen=True)
class _Sum:
    """Answers as a `GaussianProcess` does. The weights and the bands of `other` come last, and its weights are 0."""

    own: Emulator
    other: Emulator

    @property
    def dof(self) -> int:
        return self.own.gp.dof

    @property
    def noise(self) -> float:
        return max(self.own.gp.noise, self.other.gp.noise)

    @property
    def amplitudes(self) -> Array:
        return np.append(self.own.gp.amplitudes, self.other.gp.amplitudes)

    @property
    def nuggets(self) -> Array:
        return np.append(self.own.gp.nuggets, self.other.gp.nuggets)

    @cached_property
    def bands(self) -> list[Band]:
        before = len(self.own.basis)
        own = [replace(band, loadings=self._padded(band.loadings)) for band in self.own.gp.bands]
        other = [replace(band, loadings=np.pad(band.loadings, [(0, 0), (before, 0)])) for band in self.other.gp.bands]
        return own + other

    def _padded(self, weights: Array) -> Array:
        return np.concatenate([weights, np.zeros((*weights.shape[:-1], len(self.other.basis)))], axis=-1)

    def weights(self, inputs: Array) -> Array:
        return self._padded(self.own.gp.weights(inputs))

    def slopes(self, inputs: Array) -> Array:
        return self._padded(self.own.gp.slopes(inputs))

    def predict(self, inputs: Array) -> tuple[Array, Array]:
        weights, variances = self.own.gp.predict(inputs)
        return self._padded(weights), np.vstack([variances, self.other.predict(self.own.inputs.inverse(inputs))[1]])

    def covariances(self, inputs: Array) -> Array:
        others = self.other.covariances(self.own.inputs.inverse(inputs))
        return np.concatenate([self.own.gp.covariances(inputs), others])


def with_error_of(emulator: Emulator, other: Emulator) -> Emulator:
    """`emulator`, whose runs include the predictions of `other`, with the independent errors of both."""
    return replace(
        emulator,
        gp=cast(GaussianProcess, _Sum(emulator, other)),
        basis=np.vstack([emulator.basis, other.basis]),
        inflation=np.append(emulator.inflation, other.inflation),
    )
