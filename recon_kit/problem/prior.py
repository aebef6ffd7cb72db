"""The joint prior on the unit cube: marginal priors, joint priors and constraints."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .arrays import Array
from .parameter import Parameter

Constraint = Callable[[dict[str, Any]], Any]


def _logpdf(prior: Any) -> Callable[[Array], Array]:
    """SciPy's argument checks cost ten times the arithmetic, so the commonest prior is written out."""
    if getattr(getattr(prior, "dist", None), "name", "") != "norm":
        return prior.logpdf
    mean, sd, peak = prior.mean(), prior.std(), prior.logpdf(prior.mean())
    return lambda values: peak - ((values - mean) / sd) ** 2 / 2


class Prior:
    """Points are rows of unit coordinates: the model's `d` free parameters, then the error model's."""

    def __init__(
        self,
        parameters: Mapping[str, Parameter],
        d: int,
        fixed: Mapping[str, float],
        joint: Mapping[tuple[str, ...], Any],
        constraints: Sequence[Constraint],
    ) -> None:
        self.names, self.parameters, self.d, self.fixed = (list(parameters), list(parameters.values()), d, fixed)
        self._scales = np.array([[p.low, p.high, p.span, p.log] for p in self.parameters]).T
        self.factors = [([i], _logpdf(p.prior)) for i, p in enumerate(self.parameters) if p.prior is not None]
        self.joint = [(self._columns(names, prior), prior) for names, prior in joint.items()]
        self.factors += [(columns, _logpdf(prior)) for columns, prior in self.joint]
        given = [i for columns, _ in self.factors for i in columns]
        if twice := {self.names[i] for i in given if given.count(i) > 1}:
            raise ValueError(f"{sorted(twice)} have more than one prior: give each parameter just one")
        # A density in physical units gains dx/du on the cube, whose logarithm is linear in u.
        stretched = [(i in given, p) for i, p in enumerate(self.parameters)]
        self.tilt = np.array([p.span if has and p.log else 0.0 for has, p in stretched])
        self.log_stretch = sum(np.log(p.span * (p.low if p.log else 1)) for has, p in stretched if has)
        self._offset = self.log_stretch - sum(p.log_mass for p in self.parameters)
        self.constraints = [self._batched(constraint) for constraint in constraints]
        self.draw(1, np.random.default_rng(0))  # refuse an empty prior now

    def _columns(self, names: tuple[str, ...], prior: Any) -> list[int]:
        if not isinstance(names, tuple) or not set(names) <= set(self.names):
            raise ValueError(f"joint prior on {names!r}: the key must be a tuple of names from {self.names}")
        if not (hasattr(prior, "logpdf") and hasattr(prior, "rvs")):
            raise TypeError(f"joint prior on {names!r} must be a frozen scipy.stats distribution")
        if (size := np.size(prior.rvs(random_state=0))) != len(names):
            raise ValueError(f"joint prior on {names!r} has {size} dimensions, not {len(names)}")
        return [self.names.index(name) for name in names]

    def _batched(self, constraint: Constraint) -> Callable[[Array], Array]:
        """Test all points at once if the constraint allows it, as `a < b` does and `a < b < c` does not."""

        def one_by_one(points: Array) -> Array:
            return np.array([bool(constraint(self.params(point))) for point in points], dtype=bool)

        def at_once(points: Array) -> Array:
            return np.asarray(constraint(self.params(points)), dtype=bool)

        if not callable(constraint):
            raise TypeError(f"a constraint must be a function of the parameters, not {constraint!r}")
        trial = np.random.default_rng(0).random((256, self.d))
        try:
            answer = constraint(self.params(trial[0]))
        except KeyError as error:
            raise ValueError(f"a constraint uses {error}, which is not a parameter of the model") from None
        if not isinstance(answer, bool | np.bool_):
            raise TypeError(f"a constraint must return True or False, not {answer!r}")
        expected = one_by_one(trial)
        try:
            return at_once if np.array_equal(at_once(trial), expected) else one_by_one
        except (TypeError, ValueError):
            return one_by_one

    def physical(self, points: Array) -> Array:
        """Unit coordinates (..., leading parameters) in physical units."""
        low, high, span, log = self._scales[:, : points.shape[-1]]
        steps = points * span
        values = np.where(log, low * np.exp(steps * log), low + steps) if log.any() else low + steps
        return np.minimum(values, high)  # rounding must not cross the bound

    def params(self, points: Array) -> dict[str, Any]:
        """What the model is called with: floats for one point, columns for rows of points."""
        values = self.physical(points[..., : self.d])
        return {**dict(zip(self.names, values.tolist() if values.ndim == 1 else values.T)), **self.fixed}

    def allows(self, points: Array) -> Array:
        """Which rows lie in the cube and meet the constraints."""
        allowed = np.asarray(((points >= 0) & (points <= 1)).all(axis=1))
        for constraint in self.constraints:
            allowed[allowed] = constraint(points[allowed])
        return allowed

    def log_density(self, points: Array) -> Array:
        """The smooth part of the log density: neither bounds, nor constraints, nor `log_mass`."""
        total = points @ self.tilt + self._offset
        if self.factors:
            values = self.physical(points.clip(1e-14, 1 - 1e-14))  # a density may be 0 or infinite on a bound
            total += sum(logpdf(values[:, columns]).reshape(-1) for columns, logpdf in self.factors)
        return total

    def quantiles(self, levels: Array) -> Array:
        """Map uniform numbers (n, leading parameters) through the marginal priors."""
        return np.column_stack([p.unit_quantile(level) for p, level in zip(self.parameters, levels.T)])

    def _propose(self, n: int, rng: np.random.Generator) -> Array:
        """The allowed ones among n draws that ignore constraints and the joint priors' bounds."""
        points = self.quantiles(rng.random((n, len(self.names))))
        for columns, prior in self.joint:
            values = np.reshape(prior.rvs(size=n, random_state=rng), (n, -1))
            with np.errstate(invalid="ignore", divide="ignore"):
                points[:, columns] = np.transpose([self.parameters[i].to_unit(v) for i, v in zip(columns, values.T)])
        return points[self.allows(points)]

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        """n independent draws, with repeats if the allowed part of the cube is tiny."""
        points = np.empty((0, len(self.names)))
        for size in (n + 8, 10 * n + 500, 100_000):
            points = np.vstack([points, self._propose(size, rng)])
            if len(points) >= n:
                break
        if not len(points):
            cause = "meets the constraints" if self.constraints else "of the joint prior lies within the bounds"
            raise ValueError(f"none of 100,000 random points {cause}: the prior has no mass there")
        return np.resize(points, (n, len(self.names)))

    @cached_property
    def coupling(self) -> Array:
        """The mixed second derivatives of -log density that normal joint priors bring, without which descent crawls."""
        matrix = np.zeros((len(self.names),) * 2)
        for columns, prior in self.joint:
            span, log = self._scales[2:, columns]
            if isinstance(getattr(prior, "cov", None), np.ndarray) and not log.any():
                matrix[np.ix_(columns, columns)] = np.linalg.pinv(prior.cov / np.outer(span, span))
        return matrix - np.diag(np.diag(matrix))

    @cached_property
    def spread(self) -> Array:
        """Each parameter's standard deviation."""
        return self.draw(4000, np.random.default_rng(0)).std(axis=0) + 1e-12

    @property
    def extent(self) -> Array:
        """How much of its range each model parameter's prior really uses: 1 if it is flat."""
        return np.minimum(self.spread[: self.d] * np.sqrt(12), 1)

    @cached_property
    def log_mass(self) -> tuple[float, float]:
        """The log of the mass that bounds and constraints leave of `log_density`, and its standard error."""
        if not self.joint and not self.constraints:
            return 0.0, 0.0
        kept = max(len(self._propose(100_000, np.random.default_rng(0))), 1)
        return float(np.log(kept / 100_000)), float(np.sqrt(1 / kept - 1 / 100_000))
