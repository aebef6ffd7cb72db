"""Universal kriging with a linear trend: one factorisation of the kernel matrix, used for many outputs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from george import BasicSolver
from scipy import sparse
from scipy.linalg import LinAlgError, lapack

from ..problem import Array

JITTER = 1e-12  # of a value's prior variance
ROUNDING = 4e-15  # of the kernel's entries, which is all the jitter that a difference needs
STEP = 5e-3  # of the frame's scale: balances truncation and rounding in a difference
TREND_RIDGE = 1e-7  # leaves a slope that no run has probed very uncertain, rather than undefined


@dataclass(frozen=True)
class Design:
    """Where the function was observed: first the values, then the derivatives.

    george has no mixed second derivatives. A derivative is therefore observed as the central difference of
    two nodes, which makes it a linear map of values and leaves the rest of the algebra as it is.
    """

    nodes: Array  # (nodes, d)
    values: int
    rows: Array  # the value at which each derivative stands
    combine: Any  # sparse (observations, nodes), or None without derivatives

    @classmethod
    def of(cls, points: Array, rows: Array, axes: Array, steps: Array) -> Design:
        """Values at all `points`, and differences at points[rows] along `axes`."""
        if not len(rows):
            return cls(points, len(points), rows, None)
        shift = np.diag(steps)[axes]
        half = sparse.eye_array(len(rows)) / 2
        combine = sparse.block_diag([sparse.eye_array(len(points)), sparse.hstack([half, -half])], "csr")
        return cls(np.vstack([points, points[rows] + shift, points[rows] - shift]), len(points), rows, combine)

    def observe(self, at_nodes: Array) -> Array:
        """(nodes, ...) to (observations, ...)."""
        return at_nodes if self.combine is None else self.combine @ at_nodes

    def errors(self, variances: Array) -> Array:
        """The variances of the values' own errors (values, ...), followed by those of their derivatives."""
        return np.concatenate([variances, variances[self.rows] * STEP**2])

    def spread(self, at_observations: Array) -> Array:
        """The transpose of `observe`."""
        return at_observations if self.combine is None else self.combine.T @ at_observations


def trend(z: Array) -> Array:
    """The trend's basis functions, (n, d + 1)."""
    return np.concatenate([np.ones((len(z), 1)), z], axis=1)


def solve_lower(factor: Array, right: Array) -> Array:
    """A triangular solve without SciPy's checks, which take longer than the solve at our sizes."""
    return lapack.dtrtrs(factor, right, lower=1)[0]


@dataclass(frozen=True)
class _Tabulated:
    """A matrix in the form in which george's solver asks a kernel for one."""

    matrix: Array

    def get_value(self, _: None) -> Array:
        return self.matrix.copy()


def _factorized(matrix: Array, nugget: Array, jitter: Array) -> BasicSolver:
    """george's Cholesky solver, with the least power of ten of `jitter` that rounding allows."""
    solver = BasicSolver(_Tabulated(matrix))
    for exponent in range(16):
        try:
            solver.compute(None, np.sqrt(nugget + 10.0**exponent * jitter))
            return solver
        except ValueError:  # LinAlgError if it is indefinite, and its base class if it has overflowed
            continue
    raise LinAlgError("the kernel matrix is not positive definite, whatever the jitter")


class Kriging:
    """A factorised kernel matrix. `nugget` is the variance of each value's own error, in the kernel's units."""

    def __init__(self, design: Design, matrix: Array, z: Array, nugget: Any) -> None:
        observed = design.observe(design.observe(matrix).T)
        size = len(observed)
        jitter = np.diag(matrix)[:size] * np.where(np.arange(size) < design.values, JITTER, ROUNDING)
        self.basis = design.observe(trend(z))
        self.dof = size - self.basis.shape[1]
        self.nugget = design.errors(nugget * np.ones(design.values))
        self.solver = _factorized(observed, self.nugget, jitter)
        self.factor = self.solver.apply_sqrt(np.eye(size)).T  # george's one public way to its Cholesky factor
        ridge = TREND_RIDGE * np.eye(self.basis.shape[1])
        q, self.r = np.linalg.qr(np.vstack([solve_lower(self.factor, self.basis), ridge]))
        self.q = q[:size]

    def contrasts(self, outputs: Array) -> Array:
        """What the trend leaves of the outputs (observations, r), whitened."""
        whitened = solve_lower(self.factor, outputs)
        return whitened - self.q @ (self.q.T @ whitened)

    def coefficients(self, outputs: Array) -> tuple[Array, Array]:
        """Weights of the kernel's columns (observations, r) and of the trend's (d + 1, r)."""
        slopes = lapack.dtrtrs(self.r, self.q.T @ solve_lower(self.factor, outputs))[0]
        return self.solver.apply_inverse(outputs - self.basis @ slopes), slopes

    def precision_root(self) -> Array:
        """A matrix W such that W'W is the inverse of the kernel matrix, with the trend projected out."""
        root = lapack.dtrtri(self.factor, lower=1)[0]
        return root - self.q @ (self.q.T @ root)

    def explain(self, cross: Array, basis: Array) -> tuple[Array, Array]:
        """(a, b) such that the posterior covariance is the prior's - a'a + b'b.

        `cross` is (observations, n) and `basis` (n, d + 1).
        """
        known = solve_lower(self.factor, cross)
        return known, solve_lower(self.r.T, basis.T) - self.q.T @ known


class RestrictedLikelihood:
    """-log likelihood of what the trend leaves of `outputs`, each with its own best amplitude and its weight."""

    def __init__(self, system: Kriging, outputs: Array, weights: Array) -> None:
        self._system = system
        self._weights = weights
        self._residuals = system.contrasts(outputs)
        self._energy = (self._residuals**2).sum(axis=0) + 1e-300
        self._gram = system.basis.T @ system.basis
        self._gram += np.diag(1e-12 + 1e-14 * np.diag(self._gram))
        self.alpha, self.slopes = system.coefficients(outputs)
        log_det = system.solver.log_determinant + 2 * np.log(np.abs(np.diag(system.r))).sum()
        log_det -= np.linalg.slogdet(self._gram)[1]
        self.loss = float(weights.sum() * log_det + system.dof * weights @ np.log(self._energy)) / 2

    def gradients(self) -> tuple[Array, Array]:
        """Of the loss, in the kernel matrix and in the trend's basis."""
        system = self._system
        total = self._weights.sum()
        scaled = self.alpha * (system.dof * self._weights / self._energy)
        estimator = lapack.dtrtrs(system.factor, lapack.dtrtrs(system.r, system.q.T)[0].T, lower=1, trans=1)[0]
        by_basis = total * (estimator - np.linalg.solve(self._gram, system.basis.T).T) - scaled @ self.slopes.T
        root = system.precision_root()
        return (total * (root.T @ root) - scaled @ self.alpha.T) / 2, by_basis

    def information(self, tangents: Array) -> Array:
        """The average information matrix (p, p) of Gilmour, Thompson and Cullis (1995).

        `tangents` (observations, p r) says how each hyperparameter moves the fit while its coefficients stay.
        """
        changes = self._system.contrasts(tangents).reshape(len(tangents), -1, len(self._energy)).swapaxes(0, 1)
        changes -= (changes * self._residuals).sum(axis=1, keepdims=True) / self._energy * self._residuals
        changes = (changes * np.sqrt(self._system.dof * self._weights / 2 / self._energy)).reshape(len(changes), -1)
        return changes @ changes.T
