"""Error models: how the data scatter about the simulator's output."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from scipy.special import digamma, gammaln

from .arrays import Array
from .parameter import Parameter, split_declared

Levels = dict[str, Any]
Declared = Mapping[str, Any] | None
HALF_LOG_2PI = 0.5 * np.log(2 * np.pi)


class Groups:
    """sigma(f, c) with one parameter for each distinct label."""

    def __init__(self, labels: Any) -> None:
        self.labels, text = deepcopy(labels), np.asarray(labels).astype(str)
        self.members = {f"sigma_{label}".rstrip("_"): text == label for label in dict.fromkeys(text.flat)}

    def __call__(self, f: Array, c: Levels) -> Any:
        return sum(c[name] * member for name, member in self.members.items())


class ErrorModel:
    """The base of all error models. For your own, subclass it and write `log_density`.

    `sigma` is a number, an array, a `Parameter` (named "sigma") or a function `sigma(f, c)` of a batch of
    outputs, shaped (n, *data.shape), and of `parameters`, each shaped to broadcast against `f`. With
    `groups`, labels that broadcast against the data, a `Parameter` becomes one "sigma_<label>" per group.
    """

    log = False  # whether sigma describes the scatter of the logarithm
    cov: Any = None
    correlated = False

    def __init__(self, sigma: Any, parameters: Declared = None, *, groups: Any = None) -> None:
        self.parameters, self.fixed = split_declared(parameters or {})
        if groups is not None and not isinstance(sigma, Parameter):
            raise TypeError("groups needs sigma to be a Parameter, which each group gets a copy of")
        if isinstance(sigma, Parameter):
            self.sigma: Any = Groups("" if groups is None else groups)
            for name in self.sigma.members:
                self._declare(name, sigma)
        elif isinstance(sigma, tuple) and len(sigma) == 2:
            raise TypeError("sigma as a pair is ambiguous: use Parameter(low, high), or a list of two values")
        else:
            self.sigma = sigma if callable(sigma) else deepcopy(sigma)

    def _declare(self, name: str, value: Any) -> None:
        if name in self.parameters or name in self.fixed:
            raise ValueError(f"the name {name!r} is used twice in the error model")
        free, fixed = split_declared({name: value})
        if free[name].low < 0 if free else value <= 0:
            raise ValueError(f"{name} must be positive, not {value!r}")
        self.parameters |= free
        self.fixed |= fixed

    def log_density(self, data: Array, f: Array, sigma: Array, c: Levels) -> Array:
        """The normalised log density of each of the K data, for n outputs.

        `data` has shape (K,), `f` (n, K), `sigma` broadcasts against `f`, and each `c[name]` is (n, 1).
        """
        raise NotImplementedError("an error model needs a log_density method")

    def standardize(self, data: Array, residual: Array, sigma: Array, c: Levels) -> tuple[Array, Array]:
        """Write -log likelihood as |z|^2 / 2 + rest, so that least squares serves every error model.

        z (n, K) holds deviance residuals, and rest has shape (n,).
        """
        actual = self.log_density(data, data - residual, sigma, c)
        deviance = 2 * np.maximum(self.log_density(data, data[None], sigma, c) - actual, 0)
        return np.copysign(np.sqrt(deviance), residual), -(actual + deviance / 2).sum(axis=1)

    def expected_deviance(self, c: Levels) -> float:
        """The mean of z^2 for a model that fits."""
        return 1.0

    def scatter(self, sigma: Array, c: Levels, rng: np.random.Generator) -> Array:
        """Random errors shaped like `sigma`, for predictive bands."""
        return sigma * rng.standard_normal(sigma.shape)

    def __repr__(self) -> str:
        known = "" if callable(self.sigma) else "known sigma"
        parts = [known, "covariance" * (self.cov is not None), *self.parameters]
        parts += [f"{name}={value:g}" for name, value in self.fixed.items()]
        return f"{type(self).__name__}({', '.join(filter(None, parts)) or 'sigma(f)'})"


class Gaussian(ErrorModel):
    """Normal errors of standard deviation `sigma`.

    `cov` is a covariance matrix of the flattened data, which `sigma`, if given, scales. `correlation` is a
    length L along `x`, fixed or a `Parameter` (named "correlation"): errors correlate by exp(-|dx| / L).
    """

    def __init__(
        self,
        sigma: Any = None,
        parameters: Declared = None,
        *,
        groups: Any = None,
        cov: Any = None,
        correlation: Any = None,
    ) -> None:
        if sigma is None and cov is None:
            raise TypeError(f"{type(self).__name__} needs sigma or cov")
        if type(self).log_density is not ErrorModel.log_density:
            raise TypeError(f"{type(self).__name__} has a log_density of its own, so it must subclass ErrorModel")
        if cov is not None and correlation is not None:
            raise ValueError("give either cov or correlation, not both")
        super().__init__(1.0 if sigma is None else sigma, parameters, groups=groups)
        self.cov = deepcopy(cov)
        self.correlated = correlation is not None
        if np.ndim(correlation) > 1:
            raise TypeError("correlation is a length; pass a correlation matrix as cov, beside sigma")
        if self.correlated:
            self._declare("correlation", correlation)

    def standardize(self, data: Array, residual: Array, sigma: Array, c: Levels) -> tuple[Array, Array]:
        return residual / sigma, (np.log(sigma).mean(axis=1) + HALF_LOG_2PI) * len(data)


class LogNormal(Gaussian):
    """Normal errors of the logarithm, for positive data: `sigma` is a relative error."""

    log = True


class StudentT(ErrorModel):
    """Errors of scale `sigma` whose heavy tails tolerate outliers. `dof` is a number or a `Parameter`."""

    def __init__(self, sigma: Any, parameters: Declared = None, *, dof: Any = 4, groups: Any = None) -> None:
        super().__init__(sigma, parameters, groups=groups)
        self._declare("dof", dof)

    def standardize(self, data: Array, residual: Array, sigma: Array, c: Levels) -> tuple[Array, Array]:
        dof = c["dof"]
        z = np.copysign(np.sqrt((dof + 1) * np.log1p((residual / sigma) ** 2 / dof)), residual)
        rest = np.log(sigma) + gammaln(dof / 2) - gammaln((dof + 1) / 2) + np.log(np.pi * dof) / 2
        return z, rest.mean(axis=1) * len(data)

    def expected_deviance(self, c: Levels) -> float:
        dof = float(np.mean(c["dof"]))
        return (dof + 1) * float(digamma((dof + 1) / 2) - digamma(dof / 2))

    def scatter(self, sigma: Array, c: Levels, rng: np.random.Generator) -> Array:
        return sigma * rng.standard_t(c["dof"], sigma.shape)
