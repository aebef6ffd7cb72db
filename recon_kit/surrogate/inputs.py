"""From the unit cube to the inputs of the Gaussian process."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..problem import Array, Parameter
from .kernel import Frame

MARGIN = 0.01  # of the range: how far outside a bound of 0 the magnitude is measured from
LEAST_MARGIN = 1e-4  # it shrinks if the place of interest is nearer to 0, as for a rate of 2 on [0, 1000]


@dataclass(frozen=True)
class InputMap:
    """Unit coordinates as logarithms of positive magnitudes, of which the kernel can take any power.

    That is log |value| where a parameter keeps its sign; else we measure from a point outside the bounds.
    A periodic coordinate is taken as it is, within half a period of `centre`. All arrays are (d,).
    """

    affine: Array  # where the input is the unit coordinate times `span`: log and periodic parameters
    span: Array
    zero: Array  # for the others, the unit coordinate from which the magnitude is measured
    periodic: Array
    centre: Array

    @classmethod
    def of(cls, parameters: Sequence[Parameter], focus: Array, centre: Array) -> InputMap:
        """For the slow parameters, fine enough for the point `focus`, and with periods laid around `centre`."""
        periodic = np.array([p.periodic for p in parameters])
        log = np.array([p.log for p in parameters])
        span = np.array([p.span for p in parameters])
        low = np.array([p.low for p in parameters]) / span
        high = np.array([p.high for p in parameters]) / span
        from_zero = np.where(low >= 0, focus, 1 - focus)
        margin = np.where(from_zero > 0, from_zero.clip(LEAST_MARGIN, MARGIN), MARGIN)
        zero = np.select([low >= 0, high <= 0], [-np.maximum(low, margin), 1 - np.minimum(high, -margin)], -1)
        return cls(log | periodic, np.where(periodic, 1, span), zero, periodic, centre)

    def __call__(self, points: Array) -> Array:
        if self.periodic.any():
            points = points - self.periodic * np.round(points - self.centre)
        return np.where(self.affine, points * self.span, np.log1p(-points / self.zero))

    def inverse(self, inputs: Array) -> Array:
        """The unit coordinates of `inputs`."""
        return np.where(self.affine, inputs / self.span, -self.zero * np.expm1(inputs))

    def slope(self, points: Array) -> Array:
        """The derivative of each input by its unit coordinate."""
        return np.where(self.affine, self.span, 1 / np.where(self.affine, 1, points - self.zero))

    def frame(self, points: Array, kinks: bool = False) -> Frame:
        """Around the first of `points` (N, d), and as wide as they spread."""
        inputs = self(points)
        stretch = np.abs(self.slope(points.mean(axis=0).clip(0, 1)))
        spread = np.sqrt(((inputs - inputs[0]) ** 2).mean(axis=0)) / stretch
        spread += 1e-12 if len(points) > 1 else 0.1
        # Runs lie close along a well-determined parameter however smooth it is, so lean towards equal scales.
        spread = np.sqrt(spread * np.sqrt((spread**2).mean()))
        return Frame(inputs[0], spread * stretch, np.where(self.affine, 0.0, 1.0), kinks)
