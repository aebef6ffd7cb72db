"""A density fitted to weighted points: a Student-t mixture in coordinates that straighten curved ridges."""

from itertools import combinations_with_replacement

import numpy as np
from scipy.special import gammaln

from ..problem import Array, in_blocks, thin_svd

MAX_BENDING_AXES = 6  # the longest ones, on which the others may depend
EM_STEPS = 8
GUARD_SHARE = 0.05  # of the wide component that guards the tails
GUARD_WIDTH = 1.3  # times that of all the points
GUARD_DOF = 4


def effective_size(weights: Array) -> float:
    """Kish's effective number of weighted points."""
    return float(weights.sum() ** 2 / (weights**2).sum()) if weights.any() else 0.0


def log_sum_exp(terms: Array) -> Array:
    """Over the first axis; several times faster than SciPy's at our sizes."""
    top = np.maximum(terms.max(axis=0), -1e300)
    with np.errstate(divide="ignore"):
        return top + np.log(np.exp(terms - top).sum(axis=0))


class Straightener:
    """Principal axes, longest first, each minus a polynomial in those before it. The Jacobian is constant.

    Arrays are (D, n) inside, which keeps NumPy's inner loops long.
    """

    def __init__(self, points: Array, weights: Array) -> None:
        size = points.shape[1]
        root = np.sqrt(weights)
        self._mean = weights @ points
        # The rows of zeros give every axis a length, however few the points are.
        offsets = np.vstack([(points - self._mean) * root[:, None], np.zeros((size, size))])
        _, lengths, axes = thin_svd(offsets)
        lengths = np.maximum(lengths, 1e-13)
        self._to_axes = axes / lengths[:, None]
        self._from_axes = axes * lengths[:, None]
        self.log_jacobian = -np.log(lengths).sum()
        x = self._to_axes @ (points - self._mean).T
        self._limit = 1.5 * np.abs(x[:, weights > 0]).max(axis=1, keepdims=True)
        self._lead = int(min(size - 1, MAX_BENDING_AXES, np.sqrt(effective_size(weights) / 8)))
        terms: list[tuple[int, ...]] = [*combinations_with_replacement(range(self._lead), 2)]
        terms += [(i,) * power for i in range(self._lead) for power in (1, 3)]
        terms += [term for term in [(0, 0, 0, 0), (0, 0, 1), (0, 1, 1)] if max(term) < self._lead]
        self._terms = [(), *sorted(terms, key=max)]
        self._counts = [1 + sum(max(term) < axis for term in terms) for axis in range(size)]
        features = self._features(x) * root
        gram = features @ features.T + 1e-9 * np.eye(len(features))
        moments = features @ (x * root).T
        self._bend = np.zeros((size, len(features)))
        for axis, count in enumerate(self._counts):
            self._bend[axis, :count] = np.linalg.solve(gram[:count, :count], moments[:count, axis])

    def _features(self, x: Array, which: slice = slice(None)) -> Array:
        x = np.clip(x[: self._lead], -self._limit[: self._lead], self._limit[: self._lead])
        features = np.ones((len(self._terms[which]), x.shape[1]))
        for row, term in zip(features, self._terms[which]):
            for axis in term:
                row *= x[axis]
        return features

    def straighten(self, points: Array) -> Array:
        """(n, D) to (D, n)."""
        x = self._to_axes @ (points - self._mean).T
        return x - self._bend @ self._features(x)

    def restore(self, straight: Array) -> Array:
        """The inverse of `straighten`."""
        x = straight + self._bend[:, :1]
        for first, last in zip(self._counts[: self._lead], self._counts[1:]):
            x += self._bend[:, first:last] @ self._features(x, slice(first, last))
        return x.T @ self._from_axes + self._mean


class Mixture:
    """Up to `most` components, fitted to points (n, D) by expectation-maximisation, and a wide one for the tails."""

    def __init__(self, points: Array, weights: Array, rng: np.random.Generator, most: int) -> None:
        points = points[weights > 0]
        weights = weights[weights > 0] / weights.sum()
        size = points.shape[1]
        count = effective_size(weights)
        self._map = Straightener(points, weights)
        x = self._map.straighten(points)
        self._estimate(x, weights[None], count)
        overall_mean = self._means
        overall_root = self._roots
        white = self._whiten(x)[0]
        points_per_component = 20 + size**2 / 2 + 4 * size  # a little more than it has parameters
        components = int(np.clip(count / points_per_component, 1, most))
        seeds = white[:, rng.choice(len(weights), components, p=weights)]
        scores = seeds.T @ white - (seeds**2).sum(axis=0)[:, None] / 2
        for _ in range(EM_STEPS if components > 1 else 0):
            self._estimate(x, np.exp(scores - log_sum_exp(scores)) * weights, count)
            scores = self._log_norms[:, None] - (self._whiten(x) ** 2).sum(axis=1) / 2
        dof = np.append(np.full(len(self._shares), 5.0 + size), GUARD_DOF)
        shares = np.append((1 - GUARD_SHARE) * self._shares, GUARD_SHARE)
        roots = np.vstack([self._roots, GUARD_WIDTH * overall_root])
        self._set(shares, np.vstack([self._means, overall_mean]), roots)
        self._dof = dof
        self._log_norms += gammaln((dof + size) / 2) - gammaln(dof / 2) - size / 2 * np.log(np.pi * dof)

    def _estimate(self, x: Array, membership: Array, count: float) -> None:
        shares = membership.sum(axis=1)
        kept = (shares * count > 3) | (shares == shares.max())
        membership = membership[kept]
        shares = shares[kept]
        means = membership @ x.T / shares[:, None]
        offsets = x - means[:, :, None]
        covariances = (offsets * membership[:, None]) @ offsets.transpose(0, 2, 1) / shares[:, None, None]
        # Components of few points borrow the others' shape, so that none collapses.
        pooled = np.tensordot(shares, covariances, 1) / shares.sum()
        borrowed = (len(x) / (len(x) + shares * count))[:, None, None]
        covariances = (1 - borrowed) * covariances + borrowed * pooled
        covariances += 1e-13 * (1 + np.einsum("kii->k", covariances))[:, None, None] * np.eye(len(x))
        self._set(shares / shares.sum(), means, np.linalg.cholesky(covariances))

    def _set(self, shares: Array, means: Array, roots: Array) -> None:
        self._shares = shares
        self._means = means
        self._roots = roots
        self._inverses = np.linalg.inv(roots)
        self._log_norms = np.log(shares) - np.log(np.einsum("kii->ki", roots)).sum(axis=1)

    def _whiten(self, x: Array) -> Array:
        return self._inverses @ x - self._inverses @ self._means[:, :, None]

    def log_density(self, points: Array) -> Array:
        """(n,)."""
        return in_blocks(self._log_density, self._means.size, points)

    def _log_density(self, points: Array) -> Array:
        white = self._whiten(self._map.straighten(points))
        dof = self._dof[:, None]
        terms = (dof + points.shape[1]) / 2 * np.log1p(np.einsum("kin,kin->kn", white, white) / dof)
        return log_sum_exp(self._log_norms[:, None] - terms) + self._map.log_jacobian

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        """(n, D), ordered by component."""
        parts = [
            mean[:, None] + root @ rng.standard_normal((len(mean), size)) * np.sqrt(dof / rng.chisquare(dof, size))
            for mean, root, dof, size in zip(self._means, self._roots, self._dof, rng.multinomial(n, self._shares))
        ]
        return self._map.restore(np.hstack(parts))
