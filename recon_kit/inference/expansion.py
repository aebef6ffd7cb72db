"""A stand-in for an `observe` that is dear to call: its expansion around the posterior's mode.

The channels are taken to be linear in the emulator's weights, plus a polynomial in the slow and cheap parameters.
That costs a few hundred calls of `observe`, where the particles and the chain would cost a hundred thousand. It
serves only where trial points have shown it to be right. All other points still go through `observe`.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations_with_replacement

import numpy as np

from ..problem import Array, in_blocks
from ..problem.joint import JointReduced
from ..surrogate import Emulator
from .proposal import BOX_CURVATURE, cost_range
from .target import Target, differences

LARGE = 1000  # outputs or channels, from which even an `observe` that takes batches is dear
MAX_DEGREE = 5
MAX_TERMS = 200  # of the polynomial: more would take as long to fit as they save
TRIALS = 40  # points that test the fit, and as many again beyond those that determine it
REACH = 3  # times the posterior's radius, so that it also serves the tails of a proposal
TOLERANCE = 0.005  # error levels, in the residuals near the mode
NEGLIGIBLE = 1e-4  # error levels


@dataclass(frozen=True)
class Expansion:
    """Gives the coordinates (n, k) of the channels `origin + coordinates @ basis`."""

    mode: Array  # (m,), its slow and cheap coordinates
    to_sd: Array  # (m, m), from offsets to the standard deviations of Laplace's approximation
    reach: float  # in those
    terms: Array  # (t, degree): the factors of each monomial, where m stands for 1
    weights: Array  # (r,), at the mode
    coefficients: Array  # (r + t, k)
    origin: Array  # (C,)
    basis: Array  # (k, C)
    dual: Array  # (C, k), which projects channels on the basis
    reduced: JointReduced | None


@dataclass(frozen=True, kw_only=True)
class Expanded(Target):
    """A `Target` with the same density, whose residuals lie in the few directions that matter near its mode."""

    exact: Target
    expansion: Expansion
    least_cost: float  # the likelihood's, at the mode

    @cached_property
    def width(self) -> int:
        expansion = self.expansion
        return max(len(expansion.coefficients), expansion.reduced.width if expansion.reduced else len(expansion.origin))

    def expanded(self, weights: Array, points: Array) -> tuple[Array, Array, Array]:
        """The expansion's z and rest, and the squared distances (n,) from the mode."""
        expansion = self.expansion
        offsets = self.problem.space.offsets(points[:, : len(expansion.mode)], expansion.mode) @ expansion.to_sd
        features = np.hstack([weights - expansion.weights, _monomials(offsets / expansion.reach, expansion.terms)])
        return *self._at(features @ expansion.coefficients, points), (offsets**2).sum(axis=1)

    def residuals(self, weights: Array, points: Array) -> tuple[Array, Array]:
        z, rest, squares = self.expanded(weights, points)
        # The trials ask less far from the mode, where there is no mass, unless a curved ridge leads there.
        negligible = _cost(z, rest) - self.least_cost > squares / 4 - len(self.expansion.mode)
        untested = ~(negligible & (squares <= self.expansion.reach**2))
        if untested.any():
            z[untested], rest[untested] = in_blocks(
                self._projected, self.exact.width, weights[untested], points[untested]
            )
        return z, rest

    def _at(self, coordinates: Array, points: Array) -> tuple[Array, Array]:
        expansion = self.expansion
        likelihood = self.problem.likelihood
        levels = points[:, self.problem.space.error]
        if expansion.reduced:
            return expansion.reduced(coordinates, levels)
        return likelihood.residuals(likelihood.misses(expansion.origin + coordinates @ expansion.basis), levels)

    def _projected(self, weights: Array, points: Array) -> tuple[Array, Array]:
        """The true residuals within the expansion's directions. What lies outside them counts in rest."""
        likelihood = self.problem.likelihood
        channels = self.observer(self.forward.origin + self.forward.change(weights), points)
        misses = likelihood.misses(channels)
        costs = _cost(*likelihood.residuals(misses, points[:, self.problem.space.error]))
        undefined = ~np.isfinite(costs)
        if undefined.any():  # that may be the emulator's fault
            costs[undefined] = _cost(*self.exact.residuals(weights[undefined], points[undefined]))
            misses[undefined] = 0
        z = self._at((likelihood.misses(self.expansion.origin) - misses) @ self.expansion.dual, points)[0]
        return z, costs - _cost(z, 0.0)


def expand(target: Target, optima: Array, rng: np.random.Generator) -> Target:
    """`target` with a stand-in for `observe` around its `optima` (n, D), best first, if it is needed and is right."""
    mode = optima[0]
    emulator = target.forward
    observations = target.observer.observations.values()
    is_dear = target.width > LARGE or any(observation.batch_axis is None for observation in observations)
    size = target.problem.space.cheap.stop
    degrees = [degree for degree in range(2, MAX_DEGREE + 1) if math.comb(size + degree, degree) <= MAX_TERMS]
    if not (isinstance(emulator, Emulator) and is_dear and degrees) or target.observer.direct:
        return target
    values, vectors = np.linalg.eigh(target.curvature(mode[None])[1][0, :size, :size] + BOX_CURVATURE * np.eye(size))
    to_sd = vectors * np.sqrt(np.maximum(values, BOX_CURVATURE))
    offsets = target.problem.space.offsets(optima, mode)[:, :size] @ to_sd
    if (offsets**2).sum(axis=1).max() > 2 * cost_range(size):  # another mode
        return target
    for degree in sorted({min(3, degrees[-1]), degrees[-1]}):  # a cubic is often enough
        terms = np.array(list(combinations_with_replacement(range(size + 1), degree)))
        count = 2 * (len(terms) + TRIALS)
        points = _around(target, mode, to_sd, count, rng)
        if len(points) < count:
            break
        expansion = _fitted(target, emulator, mode, to_sd, terms, points[TRIALS:])
        if expansion and (expanded := _tested(target, expansion, np.vstack([mode, points[:TRIALS]]))):
            return expanded
    return target


def _tested(target: Target, expansion: Expansion, trials: Array) -> Expanded | None:
    """None unless the expansion gives the true density at the points (n, D), of which the first is the mode."""
    weights = target.forward.weights(trials[:, : target.d])
    costs = _cost(*target.residuals(weights, trials))
    fields = (target.problem, target.observer, target.forward, target.centre, None, target.physical)
    expanded = Expanded(*fields, exact=target, expansion=expansion, least_cost=costs[0])
    z, rest, squares = expanded.expanded(weights, trials)
    # An error in the residuals moves the cost in proportion to their distance from those at the mode.
    errors = np.abs(_cost(z, rest) - costs) / np.sqrt(1 + 2 * np.abs(costs - costs[0]))
    return expanded if (errors <= TOLERANCE * _leniency(squares, len(expansion.mode))).all() else None


def _around(target: Target, mode: Array, to_sd: Array, count: int, rng: np.random.Generator) -> Array:
    """Up to `count` allowed points (n, D), at all distances from the mode."""
    size = len(to_sd)
    offsets = rng.standard_normal((30 * count, size))
    radii = rng.uniform(0, REACH * np.sqrt(2 * cost_range(size)), (len(offsets), 1))
    points = np.tile(mode, (len(offsets), 1))
    points[:, :size] += (offsets * radii / np.linalg.norm(offsets, axis=1, keepdims=True)) @ np.linalg.inv(to_sd)
    return points[target.allows(points)][:count]


def _fitted(
    target: Target, emulator: Emulator, mode: Array, to_sd: Array, terms: Array, points: Array
) -> Expansion | None:
    """By least squares at `points` (n, D). None if `observe` gives no number at some of them."""
    space = target.problem.space
    likelihood = target.problem.likelihood
    size = len(to_sd)
    centre = emulator.weights(mode[None, : target.d])
    origin = np.nan_to_num(target.channels(mode[None])[0])

    spans = emulator.extent[1] - emulator.extent[0] + 1e-300
    steps = np.minimum(0.01, 1e-4 / ((np.abs(emulator.basis) / spans).max(axis=1) + 1e-300))
    slopes = _changes(target, centre + np.diag(steps), np.tile(mode, (len(steps), 1)), origin) / steps[:, None]
    weights = emulator.weights(points[:, : target.d])
    changes = in_blocks(partial(_changes, target, origin=origin), target.width, weights, points)
    offsets = space.offsets(points[:, :size], mode[:size]) @ to_sd
    squares = (offsets**2).sum(axis=1)
    reach = np.sqrt(squares.max())
    emphasis = 1 / _leniency(squares, size)
    design = _monomials(offsets / reach, terms) * emphasis[:, None]
    solver = np.linalg.pinv(design) * emphasis
    rows = np.vstack([slopes, solver @ changes - solver @ (weights - centre) @ slopes])
    if not np.isfinite(rows[:, likelihood.observed]).all():
        return None

    rows = np.nan_to_num(rows, copy=False)
    precision = np.where(likelihood.observed, likelihood.sigma(origin[None], mode[None, space.error])[0] ** -2.0, 0)
    values, vectors = np.linalg.eigh((rows * precision) @ rows.T)
    kept = values >= min(max(NEGLIGIBLE**2, 1e-14 * values[-1]), values[-1])
    sizes = np.sqrt(values[kept]) + 1e-300
    basis = (vectors[:, kept] / sizes).T @ rows
    reduced = likelihood.reduced(origin, basis)
    coefficients = vectors[:, kept] * sizes
    return Expansion(
        mode[:size], to_sd, reach, terms, centre[0], coefficients, origin, basis, (basis * precision).T, reduced
    )


def _changes(target: Target, weights: Array, points: Array, origin: Array) -> Array:
    """The channels (n, C) less `origin`."""
    outputs = target.forward.origin + target.forward.change(weights)
    return differences(target.problem, target.observer(outputs, points), origin)


def _monomials(x: Array, terms: Array) -> Array:
    return np.column_stack([x, np.ones(len(x))])[:, terms].prod(axis=2)


def _leniency(squares: Array, size: int) -> Array:
    """The factor by which the residuals may err more at these squared distances, as the density falls far faster."""
    return np.exp(np.clip((squares - size) / 10, 0, 6))


def _cost(z: Array, rest: Array | float) -> Array:
    return np.einsum("nk,nk->n", z, z) / 2 + rest
