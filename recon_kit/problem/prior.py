"""The joint prior on the unit cube: marginal priors, joint priors and constraints."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .arrays import Array, by_columns
from .parameter import Parameter

Constraint = Callable[[dict[str, Any]], Any]
JointPriors = Mapping[tuple[str, ...], Any]
TRIES = 100_000  # random points, after which a prior counts as empty


def is_normal(joint_prior: Any) -> bool:
    """Whether it has a `mean` and a `cov` that say everything."""
    return isinstance(getattr(joint_prior, "cov", None), np.ndarray)


def _logpdf(prior: Any) -> Callable[[Array], Array]:
    """SciPy's argument checks cost ten times the arithmetic, so the commonest prior is written out."""
    if getattr(getattr(prior, "dist", None), "name", "") != "norm":
        return prior.logpdf
    mean, sd, peak = prior.mean(), prior.std(), prior.logpdf(prior.mean())
    return lambda values: peak - ((values - mean) / sd) ** 2 / 2


class Prior:
    """Points are rows of unit coordinates: the model's `d` free parameters, then the error model's."""

    def __init__(
        self, free: Mapping[str, Parameter], d: int, fixed: dict, joint: JointPriors, constraints: Sequence[Constraint]
    ) -> None:
        self.names, self.parameters, self.d, self.fixed = list(free), list(free.values()), d, fixed
        self.joint = [(self._columns(names, prior), prior) for names, prior in joint.items()]
        marginal = [([i], p.prior) for i, p in enumerate(self.parameters) if p.prior is not None]
        self.factors = [(columns, _logpdf(prior)) for columns, prior in marginal + self.joint]
        given = [i for columns, _ in self.factors for i in columns]
        if twice := {self.names[i] for i in given if given.count(i) > 1}:
            raise ValueError(f"{sorted(twice)} have more than one prior: give each parameter just one")
        # A density in physical units gains dx/du on the cube, whose logarithm is `log_stretch + tilt @ u`.
        self.tilt = np.array([p.span * (p.log and i in given) for i, p in enumerate(self.parameters)])
        self.log_stretch = sum(np.log(self.parameters[i].slope(0.0)) for i in given)
        self._offset = self.log_stretch - sum(p.log_mass for p in self.parameters)
        self.constraints = [self._checked(constraint) for constraint in constraints]
        self.draw(1, np.random.default_rng(0))  # refuse an empty prior now

    def _columns(self, names: tuple[str, ...], prior: Any) -> list[int]:
        if not isinstance(names, tuple) or not set(names) <= set(self.names):
            raise ValueError(f"joint prior on {names!r}: the key must be a tuple of names from {self.names}")
        if not (hasattr(prior, "logpdf") and hasattr(prior, "rvs")):
            raise TypeError(f"joint prior on {names!r} must be a frozen scipy.stats distribution")
        if (size := np.size(prior.rvs(random_state=0))) != len(names):
            raise ValueError(f"joint prior on {names!r} has {size} dimensions, not {len(names)}")
        return [self.names.index(name) for name in names]

    def _checked(self, constraint: Constraint) -> Constraint:
        trial = np.random.default_rng(0).random((256, self.d))
        try:
            answer = constraint(self.params(trial[0])) if callable(constraint) else constraint
        except KeyError as error:
            raise ValueError(f"a constraint uses {error}, which is not a parameter of the model") from None
        if not callable(constraint) or not isinstance(answer, bool | np.bool_):
            raise TypeError(f"a constraint must be a function that returns True or False, not {answer!r}")
        return by_columns(constraint, self.params(trial))

    def physical(self, points: Array) -> Array:
        """Unit coordinates (..., leading parameters) in physical units."""
        return np.array([p.from_unit(unit) for p, unit in zip(self.parameters, points.T)]).T

    def params(self, points: Array) -> dict[str, Any]:
        """What the model is called with: floats for one point, columns for rows of points."""
        values = self.physical(points[..., : self.d])
        return dict(zip(self.names, values.tolist() if values.ndim == 1 else values.T)) | self.fixed

    def allows(self, points: Array) -> Array:
        """Which rows lie in the cube and meet the constraints."""
        allowed = np.asarray(((points >= 0) & (points <= 1)).all(axis=1))
        for constraint in self.constraints:
            allowed[allowed] = constraint(self.params(points[allowed]))
        return allowed

    def log_density(self, points: Array) -> Array:
        """The smooth part of the log density: neither bounds, nor constraints, nor `log_mass`."""
        total = points @ self.tilt + self._offset
        for columns, logpdf in self.factors:
            unit = points[:, columns].clip(1e-14, 1 - 1e-14)  # a density may be 0 or infinite on a bound
            total += logpdf(np.array([self.parameters[i].from_unit(u) for i, u in zip(columns, unit.T)]).T).ravel()
        return total

    def quantiles(self, levels: Array) -> Array:
        """Map uniform numbers (n, leading parameters) through the marginal priors."""
        return np.column_stack([p.unit_quantile(level) for p, level in zip(self.parameters, levels.T)])

    def _propose(self, n: int, rng: np.random.Generator) -> Array:
        """The allowed ones among n draws that ignore constraints and the joint priors' bounds."""
        points = self.quantiles(rng.random((n, len(self.names))))
        for columns, prior in self.joint:
            for i, values in zip(columns, np.reshape(prior.rvs(size=n, random_state=rng), (n, -1)).T):
                points[:, i] = self.parameters[i].to_unit(values)
        return points[self.allows(points)]

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        """n independent draws, with repeats if the allowed part of the cube is tiny."""
        points = self._propose(n + 8, rng)
        for size in (10 * n + 500, TRIES):
            points = np.vstack([points, self._propose(size, rng)]) if len(points) < n else points
        if not len(points):
            cause = "meets the constraints" if self.constraints else "of the joint prior lies within the bounds"
            raise ValueError(f"none of {TRIES:,} random points {cause}: the prior has no mass there")
        return np.resize(points, (n, len(self.names)))

    @cached_property
    def coupling(self) -> Array:
        """The mixed second derivatives of -log density that normal joint priors bring, without which descent crawls."""
        matrix = np.zeros((len(self.names),) * 2)
        for columns, prior in self.joint:
            span = [self.parameters[i].span for i in columns]
            if is_normal(prior) and not self.tilt[columns].any():
                matrix[np.ix_(columns, columns)] = np.linalg.pinv(prior.cov / np.outer(span, span))
        return matrix - np.diag(np.diag(matrix))

    @cached_property
    def spread(self) -> Array:
        """Each parameter's standard deviation."""
        return self.draw(4000, np.random.default_rng(0)).std(axis=0) + 1e-12

    @cached_property
    def log_mass(self) -> tuple[float, float]:
        """The log of the mass that bounds and constraints leave of `log_density`, and its standard error."""
        kept = max(len(self._propose(TRIES, np.random.default_rng(0))), 1) if self.joint or self.constraints else TRIES
        return float(np.log(kept / TRIES)), float(np.sqrt(1 / kept - 1 / TRIES))
