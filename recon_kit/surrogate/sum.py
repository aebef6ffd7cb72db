"""The sum of two emulators of the same outputs, whose errors are independent."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from ..problem import Array
from .emulator import Emulator
from .gp import Band, GaussianProcess


@dataclass(frozen=True)
class _Sum:
    """Answers as a `GaussianProcess` does, for the inputs of `base`. Its weights and bands come first."""

    base: Emulator
    added: Emulator

    @property
    def dof(self) -> int:
        return self.base.gp.dof

    @property
    def noise(self) -> float:
        return self.added.gp.noise

    @property
    def amplitudes(self) -> Array:
        return np.append(self.base.gp.amplitudes, self.added.gp.amplitudes)

    @property
    def nuggets(self) -> Array:
        return np.append(self.base.gp.nuggets, self.added.gp.nuggets)

    @cached_property
    def bands(self) -> list[Band]:
        paddings = ((self.base, (0, len(self.added.basis))), (self.added, (len(self.base.basis), 0)))
        return [
            replace(band, loadings=np.pad(band.loadings, [(0, 0), padding]))
            for emulator, padding in paddings
            for band in emulator.gp.bands
        ]

    def weights(self, inputs: Array) -> Array:
        return np.hstack([self.base.gp.weights(inputs), self.added.weights(self.base.inputs.inverse(inputs))])

    def tangent(self, inputs: Array) -> tuple[Array, Array]:
        points = self.base.inputs.inverse(inputs)
        weights, (base, added) = zip(self.base.gp.tangent(inputs), self.added.tangent(points))
        return np.hstack(weights), np.concatenate([base, added / self.base.inputs.slope(points)[:, :, None]], axis=2)

    def predict(self, inputs: Array) -> tuple[Array, Array]:
        weights, variances = zip(self.base.gp.predict(inputs), self.added.predict(self.base.inputs.inverse(inputs)))
        return np.hstack(weights), np.vstack(variances)

    def covariances(self, inputs: Array) -> Array:
        added = self.added.covariances(self.base.inputs.inverse(inputs))
        return np.concatenate([self.base.gp.covariances(inputs), added])


def summed(base: Emulator, added: Emulator) -> Emulator:
    """Of the sum of their outputs. It has the degrees of freedom of `base`, and the simulator's noise of `added`."""
    return replace(
        base,
        gp=cast(GaussianProcess, _Sum(base, added)),
        origin=base.origin + added.origin,
        basis=np.vstack([base.basis, added.basis]),
        extent=base.extent + added.extent,
        inflation=np.append(base.inflation, added.inflation),
    )


def error_of(emulator: Emulator) -> Emulator:
    """One that predicts 0, with the same error."""
    gp = replace(emulator.gp, alpha=0 * emulator.gp.alpha, beta=0 * emulator.gp.beta)
    return replace(emulator, gp=gp, origin=np.zeros_like(emulator.origin), extent=0 * emulator.extent)
