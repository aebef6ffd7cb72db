"""The joint prior on the unit cube: marginal priors, joint priors and constraints."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.special import gammaln, xlogy
lazy from scipy.stats import multivariate_normal

from .arrays import Array, by_columns
from .space import Space

type Constraint = Callable[[dict[str, Any]], Any]
type JointPriors = Mapping[tuple[str, ...], Any]
TRIES = 100_000  # random points, after which a prior counts as empty
TRIAL_POINTS = 256  # on which a constraint must show that it takes columns
SPREAD_DRAWS = 4000  # give a standard deviation to 1 %
EDGE = 1e-14  # a density may be 0 or infinite on a bound, so it is taken this far inside


def is_normal(joint_prior: Any) -> bool:
    """Whether it has a `mean` and a `cov` that say everything."""
    return isinstance(getattr(joint_prior, "cov", None), np.ndarray)


def marginals(joint: JointPriors, kept: Sequence[str]) -> dict[tuple[str, ...], Any]:
    """The joint priors of the `kept` parameters alone. One that is not normal is dropped if it loses a name."""
    result = {}
    for names, prior in joint.items():
        keep = [i for i, name in enumerate(names) if name in kept]
        if len(keep) == len(names):
            result[names] = prior
        elif keep and is_normal(prior):
            result[tuple(names[i] for i in keep)] = multivariate_normal(prior.mean[keep], prior.cov[np.ix_(keep, keep)])
    return result


class Prior:
    """The prior of the points of a `Space`.

    `factors` holds (columns, log density in physical units) for each given prior, and `joint` holds
    (columns, distribution) for the joint ones. Constraints are on the slow parameters.
    """

    def __init__(self, space: Space, joint: JointPriors, constraints: Sequence[Constraint]) -> None:
        self.space = space
        parameters = space.parameters
        self.joint = [self._checked_joint(names, prior) for names, prior in joint.items()]
        marginal = [([i], p.prior) for i, p in enumerate(parameters) if p.prior is not None]
        self.factors = [(columns, _logpdf(prior)) for columns, prior in marginal + self.joint]
        given = [i for columns, _ in self.factors for i in columns]
        if twice := {space.names[i] for i in given if given.count(i) > 1}:
            raise ValueError(f"{sorted(twice)} have more than one prior: give each parameter just one")
        self._flat = ~np.isin(np.arange(space.size), given)

        # A density in physical units gains dx/du on the cube, whose logarithm is `log_stretch + tilt @ u`.
        self.tilt = np.array([p.span if p.log and i in given else 0.0 for i, p in enumerate(parameters)])
        self.log_stretch = sum(np.log(parameters[i].slope(0.0)) for i in given)
        self._offset = self.log_stretch - sum(p.log_mass for p in parameters)

        self.constraints = [self._checked_constraint(constraint) for constraint in constraints]
        for columns, prior in self.joint:
            if isinstance(prior, Fractions) and max(columns) < space.d:
                self.constraints.append(prior.allows)
        self.draw(1, np.random.default_rng(0))  # refuse an empty prior now

    def _checked_joint(self, names: tuple[str, ...], prior: Any) -> tuple[list[int], Any]:
        known = self.space.names
        what = f"joint prior on {names!r}"
        if not isinstance(names, tuple) or not set(names) <= set(known):
            raise ValueError(f"{what}: the key must be a tuple of names from {list(known)}")
        if not (hasattr(prior, "logpdf") and hasattr(prior, "rvs")):
            raise TypeError(f"{what} must be a frozen scipy.stats distribution")
        if type(prior).__name__ == "dirichlet_frozen":
            if len(prior.alpha) != len(names) + 1:
                raise ValueError(
                    f"{what}: a Dirichlet's {len(prior.alpha)} fractions sum to 1, so only {len(prior.alpha) - 1} "
                    "are free. Declare all but the last, and compute that as 1 minus their sum"
                )
            prior = Fractions(names, prior.alpha)
        size = np.size(prior.rvs(size=1, random_state=0))
        if size != len(names):
            raise ValueError(f"{what} has {size} dimensions, not {len(names)}")
        if not _fills_a_volume(prior):
            raise ValueError(f"{what} has no density beside its own draws: declare only parameters that vary freely")
        return [known.index(name) for name in names], prior

    def _checked_constraint(self, constraint: Constraint) -> Constraint:
        if not callable(constraint):
            raise TypeError(f"a constraint must be a function that returns True or False, not {constraint!r}")
        trial = np.random.default_rng(0).random((TRIAL_POINTS, self.space.d))
        try:
            answer = constraint(self.space.params(trial[0]))
        except KeyError as error:
            raise ValueError(f"a constraint uses {error}, which is not a parameter of the model") from None
        if not isinstance(answer, bool | np.bool_):
            raise TypeError(f"a constraint must be a function that returns True or False, not {answer!r}")
        return by_columns(constraint, self.space.params(trial))

    def allows(self, points: Array) -> Array:
        """Which rows (n, at least the slow columns) lie within the bounds and meet the constraints."""
        inside = (points >= 0) & (points <= 1)
        periodic = self.space.periodic[: points.shape[1]]
        if periodic.any():
            inside |= periodic & np.isfinite(points)
        allowed = np.asarray(inside.all(axis=1))
        for constraint in self.constraints:
            allowed[allowed] = constraint(self.space.params(points[allowed]))
        return allowed

    def log_density(self, points: Array) -> Array:
        """The smooth part of the log density at points (n, D): neither bounds, nor constraints, nor `log_mass`."""
        total = points @ self.tilt + self._offset
        if self.factors:
            points = self.space.wrap(points)
        for columns, logpdf in self.factors:
            values = [self.space.parameters[i].from_unit(points[:, i].clip(EDGE, 1 - EDGE)) for i in columns]
            total += np.ravel(logpdf(np.array(values).T))
        return total

    def quantiles(self, levels: Array) -> Array:
        """Map uniform numbers (n, leading columns) through the marginal priors."""
        return np.column_stack([p.unit_quantile(level) for p, level in zip(self.space.parameters, levels.T)])

    def _propose(self, n: int, rng: np.random.Generator) -> Array:
        """The allowed ones among n draws that ignore constraints and the joint priors' bounds."""
        points = self.quantiles(rng.random((n, self.space.size)))
        for columns, prior in self.joint:
            draws = np.reshape(prior.rvs(size=n, random_state=rng), (n, -1))
            for i, values in zip(columns, draws.T):
                points[:, i] = self.space.parameters[i].to_unit(values)
        inside = ((points >= 0) & (points <= 1)).all(axis=1)  # priors are truncated for periodic parameters too
        return points[inside & self.allows(points)]

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        """n independent draws (n, D), with repeats if the allowed part of the cube is tiny."""
        points = self._propose(n + 8, rng)
        for size in (10 * n + 500, TRIES):  # ever larger batches, since most priors reject little
            if len(points) < n:
                points = np.vstack([points, self._propose(size, rng)])
        if not len(points):
            cause = "meets the constraints" if self.constraints else "of the joint prior lies within the bounds"
            raise ValueError(f"none of {TRIES:,} random points {cause}: the prior has no mass there")
        return np.resize(points, (n, self.space.size))

    @cached_property
    def coupling(self) -> Array:
        """The mixed second derivatives (D, D) of -log density from normal joint priors. Without them descent crawls."""
        matrix = np.zeros((self.space.size, self.space.size))
        for columns, prior in self.joint:
            span = [self.space.parameters[i].span for i in columns]
            if is_normal(prior) and not self.tilt[columns].any():
                matrix[np.ix_(columns, columns)] = np.linalg.pinv(prior.cov / np.outer(span, span))
        return matrix - np.diag(np.diag(matrix))

    @cached_property
    def spread(self) -> Array:
        """Each coordinate's standard deviation (D,), about its circular mean if it is periodic."""
        draws = self.draw(SPREAD_DRAWS, np.random.default_rng(0))
        return self.space.unwrap(draws, self.space.centre(draws)).std(axis=0) + 1e-12

    def ranges(self) -> Array:
        """The part (d,) of each slow coordinate's range that the prior uses: the width of a flat one of the same sd."""
        slow = self.space.slow
        full = self._flat[slow] & (not self.constraints)
        if full.all():
            return np.ones(self.space.d)
        widths = self.spread[slow] * np.sqrt(12)
        return np.where(full, 1.0, widths.clip(max=1))

    @cached_property
    def log_mass(self) -> tuple[float, float]:
        """The log of the mass that bounds and constraints leave of `log_density`, and its standard error."""
        if not (self.joint or self.constraints):
            return 0.0, 0.0
        kept = max(len(self._propose(TRIES, np.random.default_rng(0))), 1)
        return float(np.log(kept / TRIES)), float(np.sqrt(1 / kept - 1 / TRIES))


@dataclass(frozen=True, eq=False)
class Fractions:
    """A Dirichlet distribution of all fractions but the last. SciPy's own raises outside the simplex."""

    names: tuple[str, ...]
    alpha: Array

    def logpdf(self, values: Array) -> Array:
        """(n,) for rows of fractions."""
        fractions = np.column_stack([values, 1 - values.sum(axis=1)])
        inside = (fractions >= 0).all(axis=1)
        kernel = xlogy(self.alpha - 1, np.abs(fractions)).sum(axis=1)
        return np.where(inside, kernel + gammaln(self.alpha.sum()) - gammaln(self.alpha).sum(), -np.inf)

    def rvs(self, size: int, random_state: Any) -> Array:
        """`size` rows of fractions."""
        return np.random.default_rng(random_state).dirichlet(self.alpha, size)[:, :-1]

    def allows(self, params: dict[str, Any]) -> Any:
        """The simplex, as a constraint."""
        fractions = np.array([params[name] for name in self.names])
        return (fractions >= 0).all(axis=0) & (fractions.sum(axis=0) < 1)


def _fills_a_volume(prior: Any) -> bool:
    """False for a distribution on a surface, such as a singular normal, which no sampler of the cube would find."""
    draws = np.reshape(prior.rvs(size=17, random_state=0), (17, -1))
    moved = draws + 1e-2 * draws.std(axis=0) * np.random.default_rng(0).standard_normal(draws.shape)
    try:
        return bool(np.isfinite(prior.logpdf(moved)).any())
    except ValueError:
        return False


def _logpdf(prior: Any) -> Callable[[Array], Array]:
    """SciPy's argument checks cost ten times the arithmetic, so the commonest prior is written out."""
    if getattr(getattr(prior, "dist", None), "name", "") != "norm":
        return prior.logpdf
    return partial(_normal_logpdf, prior.mean(), prior.std(), prior.logpdf(prior.mean()))


def _normal_logpdf(mean: float, sd: float, peak: float, values: Array) -> Array:
    return peak - ((values - mean) / sd) ** 2 / 2
