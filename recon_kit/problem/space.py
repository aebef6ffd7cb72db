"""The parameters' roles, and the geometry of the points that hold their values."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from .arrays import Array
from .parameter import Parameter


@dataclass(frozen=True, eq=False)
class Space:
    """A point is a row of D unit coordinates: slow, then cheap, then error parameters.

    The simulator sees the slow ones, `observe` the slow and cheap ones, and the error models their own. 0 and 1 are
    the bounds, beyond which only a periodic coordinate may lie. All methods also take just the leading columns.
    """

    names: tuple[str, ...]  # (D,)
    parameters: tuple[Parameter, ...]  # (D,)
    slow: slice
    cheap: slice
    error: slice
    periodic: Array  # (D,) bool
    fixed: Mapping[str, float]  # the simulator's other arguments
    ranges: Array  # (d,) the part of each slow coordinate's range that its prior really uses

    @classmethod
    def of(
        cls,
        slow: Mapping[str, Parameter],
        cheap: Mapping[str, Parameter],
        error: Mapping[str, Parameter],
        fixed: Mapping[str, float],
    ) -> Space:
        """The space of these parameters, with priors taken to fill their bounds."""
        free = {**slow, **cheap, **error}
        first_error = len(slow) + len(cheap)
        return cls(
            names=tuple(free),
            parameters=tuple(free.values()),
            slow=slice(0, len(slow)),
            cheap=slice(len(slow), first_error),
            error=slice(first_error, len(free)),
            periodic=np.array([parameter.periodic for parameter in free.values()]),
            fixed=dict(fixed),
            ranges=np.ones(len(slow)),
        )

    @property
    def size(self) -> int:
        """D, the number of all free parameters."""
        return len(self.names)

    @property
    def d(self) -> int:
        """The number of slow parameters."""
        return self.slow.stop

    def physical(self, points: Array) -> Array:
        """Points (..., columns) in physical units. Periodic values continue beyond their bounds."""
        return np.array([parameter.from_unit(unit) for parameter, unit in zip(self.parameters, points.T)]).T

    def bounded(self, points: Array) -> Array:
        """Like `physical`, with periodic values wrapped into their bounds, as users' functions get them."""
        return np.array([parameter.bounded(unit) for parameter, unit in zip(self.parameters, points.T)]).T

    def params(self, points: Array) -> dict[str, Any]:
        """What the model is called with: floats for one point, columns (n,) for rows of points."""
        values = self.bounded(points[..., self.slow])
        columns = values.tolist() if values.ndim == 1 else values.T
        return {**dict(zip(self.names, columns)), **self.fixed}

    def wrap(self, points: Array) -> Array:
        """The same points, with periodic coordinates in [0, 1]."""
        periodic = self.periodic[: points.shape[-1]]
        if not periodic.any():
            return points
        return np.where(periodic, points % 1, points)

    def unwrap(self, points: Array, centre: Array) -> Array:
        """The same points, with periodic coordinates within half a period of `centre`, which may have more columns."""
        columns = points.shape[-1]
        periodic = self.periodic[:columns]
        if not periodic.any():
            return points
        return np.where(periodic, points - np.round(points - centre[..., :columns]), points)

    def offsets(self, a: Array, b: Array) -> Array:
        """a - b, by the short way round. They broadcast."""
        return self.unwrap(a - b, np.zeros(self.size))

    def centre(self, points: Array) -> Array:
        """The mean of the rows, which is the circular mean for periodic coordinates."""
        circular = np.angle(np.exp(2j * np.pi * points).mean(axis=0)) / (2 * np.pi) % 1
        return np.where(self.periodic[: points.shape[-1]], circular, points.mean(axis=0))

    def distance(self, a: Array, b: Array) -> Array:
        """(n, m) distances between rows: the largest offset in a slow coordinate, in units of its `ranges`."""
        straight = np.flatnonzero(~self.periodic[self.slow])
        ranges = self.ranges[straight]
        distance = cdist(a[:, straight] / ranges, b[:, straight] / ranges, "chebyshev")
        for column in np.flatnonzero(self.periodic[self.slow]):
            offset = a[:, column, None] - b[:, column]
            distance = np.maximum(distance, np.abs(offset - np.round(offset)) / self.ranges[column])
        return distance
