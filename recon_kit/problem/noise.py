"""Error models: how the data scatter about the simulator's output."""

from collections.abc import Mapping
from copy import copy, deepcopy
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.special import digamma, gammaln, xlog1py, xlogy

from .arrays import Array
from .parameter import Parameter, split_declared

type Levels = dict[str, Any]
type Declared = Mapping[str, Any] | None
HALF_LOG_2PI = 0.5 * np.log(2 * np.pi)
MANY_COUNTS = 30  # from this rate on, Poisson deviances are chi-squared to within 1 %


class Groups:
    """A sigma with one parameter for each distinct label. `codes` holds each label's place in `names`."""

    def __init__(self, labels: Any) -> None:
        self.labels = deepcopy(labels)
        text = np.asarray(labels).astype(str)
        places = {label: place for place, label in enumerate(dict.fromkeys(text.flat))}
        self.names = [f"sigma_{label}" if label else "sigma" for label in places]
        self.codes = np.reshape([places[label] for label in text.flat], text.shape)


class ErrorModel:
    """The base of all error models. For your own, subclass it and write `log_density`.

    `sigma` is a number, an array, a `Parameter` (named "sigma") or a function `sigma(f, c)` of a batch of
    outputs, shaped (n, *data.shape), and of `parameters`, each shaped to broadcast against `f`. With
    `groups`, labels that broadcast against the data, a `Parameter` becomes one "sigma_<label>" per group.
    `scale` is a fitted factor on sigma: bounds or a `Parameter` (named "sigma_scale"), or {name: either}.
    """

    log = False  # whether sigma describes the scatter of the logarithm
    cov: Any = None
    correlated = False

    def __init__(self, sigma: Any, parameters: Declared = None, *, groups: Any = None, scale: Any = None) -> None:
        self.parameters, self.fixed = split_declared(parameters or {})
        self.unnamed: set[str] = set()  # names that we chose, to which a data set adds its own
        self._positive: set[str] = set()
        self.scale_name = ""  # of the fitted factor on sigma
        self.sigma_factor = 1.0  # a known one
        if groups is not None and not isinstance(sigma, Parameter):
            raise TypeError("groups needs sigma to be a Parameter, which each group gets a copy of")
        if isinstance(sigma, Parameter):
            self.sigma: Any = Groups("" if groups is None else groups)
            for name in self.sigma.names:
                self._declare(name, sigma, unnamed=groups is None)
        elif isinstance(sigma, tuple) and len(sigma) == 2:
            raise TypeError("sigma as a pair is ambiguous: use Parameter(low, high), or a list of two values")
        else:
            self.sigma = sigma if callable(sigma) else deepcopy(sigma)
        if scale is not None:
            self._declare_scale(scale)

    def _declare(self, name: str, value: Any, unnamed: bool = True) -> None:
        if name in self.parameters or name in self.fixed:
            raise ValueError(f"the name {name!r} is used twice in the error model")
        _check_positive(name, value)
        free, fixed = split_declared({name: value})
        self._positive = self._positive | {name}
        self.parameters = self.parameters | free
        self.fixed = self.fixed | fixed
        if unnamed:
            self.unnamed = self.unnamed | {name}

    def _declare_scale(self, scale: Any) -> None:
        if isinstance(scale, Real):
            if not 0 < float(scale) < np.inf:
                raise ValueError(f"scale must be positive, not {scale!r}")
            self.sigma_factor *= float(scale)
        elif self.scale_name:
            raise ValueError(f"sigma already has the factor {self.scale_name!r}")
        elif not isinstance(scale, Mapping):
            self.scale_name = "sigma_scale"
            self._declare(self.scale_name, scale)
        elif len(scale) == 1:
            (self.scale_name,) = scale
            self._declare(self.scale_name, scale[self.scale_name], unnamed=False)
        else:
            raise TypeError("scale is one factor: give bounds, a Parameter, or a dict of one name and either")

    def scaled(self, scale: Any) -> Self:
        """A copy with sigma times a number, or times a fitted factor given as in the constructor."""
        changed = copy(self)
        changed._declare_scale(scale)
        return changed

    def with_parameters(self, changes: Mapping[str, Any]) -> Self:
        """A copy in which these parameters, by their own names, have other bounds, priors or fixed values."""
        for name in changes.keys() & self._positive:
            _check_positive(name, changes[name])
        changed = copy(self)
        changed.parameters, changed.fixed = split_declared({**self.parameters, **self.fixed, **changes})
        return changed

    def with_sigma(self, sigma: Any, parameters: Declared = None, *, scale: Any = None) -> Self:
        """A copy with another sigma and no `correlation`. `parameters` replaces all others, and none is shared."""
        changed = copy(self)
        ErrorModel.__init__(changed, sigma, parameters, scale=scale)
        changed.unnamed |= set(parameters or ())
        changed.correlated = False
        return changed

    def log_density(self, data: Array, f: Array, sigma: Array, c: Levels) -> Array:
        """The normalised log density of each of the K data, for n outputs.

        `data` has shape (K,), `f` (n, K), `sigma` broadcasts against `f`, and each `c[name]` is (n, 1).
        """
        raise NotImplementedError("an error model needs a log_density method")

    def standardize(self, data: Array, residual: Array, sigma: Array, c: Levels) -> tuple[Array, Array]:
        """Write -log likelihood as |z|^2 / 2 + rest, so that least squares serves every error model.

        z (n, K) holds deviance residuals, and rest has shape (n,). The arguments have been through the link.
        """
        actual = self.log_density(data, data - residual, sigma, c)
        deviance = 2 * np.maximum(self.log_density(data, data[None], sigma, c) - actual, 0)
        return np.copysign(np.sqrt(deviance), residual), -(actual + deviance / 2).sum(axis=1)

    def expected_deviance(self, c: Levels) -> float:
        """The mean of z^2 for a model that fits."""
        return 1.0

    def deviance_moments(self, channels: Array, c: Levels) -> tuple[float, float]:
        """The mean and the variance of |z|^2 for data that scatter about these channels (K,)."""
        each = self.expected_deviance(c)
        return len(channels) * each, 2 * len(channels) * each**2

    def scatter(self, sigma: Array, c: Levels, rng: np.random.Generator) -> Array:
        """Random errors shaped like `sigma`, for predictive bands."""
        return sigma * rng.standard_normal(sigma.shape)

    def replicate(self, channels: Array, sigma: Array, c: Levels, rng: np.random.Generator) -> Array:
        """New data about `channels`, as channels. `sigma` has their shape."""
        return channels + self.scatter(sigma, c, rng)

    def link(self, outputs: Array) -> Array:
        """Outputs on the scale that sigma describes, and on which they are emulated."""
        return outputs

    def inverse_link(self, channels: Array) -> Array:
        """The inverse of `link`."""
        return channels

    def link_slope(self, outputs: Array) -> Array:
        """The derivative of `link`."""
        return np.ones_like(outputs)

    def check_data(self, data: Array) -> None:
        """Refuse data that this error model could not have produced. Gaps are NaN."""

    def __repr__(self) -> str:
        parts = []
        if not (callable(self.sigma) or isinstance(self.sigma, Groups)):
            parts.append("known sigma")
        if self.cov is not None:
            parts.append("covariance")
        if self.sigma_factor != 1:
            parts.append(f"scale={self.sigma_factor:g}")
        parts += self.parameters
        parts += [f"{name}={value:g}" for name, value in self.fixed.items()]
        return f"{type(self).__name__}({', '.join(parts) or 'sigma(f)'})"


class Gaussian(ErrorModel):
    """Normal errors of standard deviation `sigma`, such as `Gaussian(error_bars, scale=(0.5, 5))`.

    `cov` is a covariance matrix of the flattened data, which `sigma`, if given, scales. `correlation` is a
    length L along `x`, fixed or a `Parameter` (named "correlation"): errors correlate by exp(-|dx| / L).
    """

    def __init__(
        self,
        sigma: Any = None,
        parameters: Declared = None,
        *,
        groups: Any = None,
        scale: Any = None,
        cov: Any = None,
        correlation: Any = None,
    ) -> None:
        if sigma is None and cov is None:
            raise TypeError(f"{type(self).__name__} needs sigma or cov")
        if type(self).log_density is not ErrorModel.log_density:
            raise TypeError(f"{type(self).__name__} has a log_density of its own, so it must subclass ErrorModel")
        if cov is not None and correlation is not None:
            raise ValueError("give either cov or correlation, not both")
        if np.ndim(correlation) > 1:
            raise TypeError("correlation is a length; pass a correlation matrix as cov, beside sigma")
        super().__init__(1.0 if sigma is None else sigma, parameters, groups=groups, scale=scale)
        self.cov = deepcopy(cov)
        self.correlated = correlation is not None
        if self.correlated:
            self._declare("correlation", correlation)

    def standardize(self, data: Array, residual: Array, sigma: Array, c: Levels) -> tuple[Array, Array]:
        return residual / sigma, (np.log(sigma).mean(axis=1) + HALF_LOG_2PI) * len(data)


class LogNormal(Gaussian):
    """Normal errors of the logarithm, for positive data: `sigma` is a relative error."""

    log = True

    def standardize(self, data: Array, residual: Array, sigma: Array, c: Levels) -> tuple[Array, Array]:
        z, rest = super().standardize(data, residual, sigma, c)
        return z, rest + data.sum()  # the density is that of the data, not of their logarithm

    def link(self, outputs: Array) -> Array:
        return np.log(outputs)

    def inverse_link(self, channels: Array) -> Array:
        return np.exp(channels)

    def link_slope(self, outputs: Array) -> Array:
        return 1 / outputs

    def check_data(self, data: Array) -> None:
        if np.iscomplexobj(data) or (data <= 0).any():
            raise ValueError("LogNormal needs positive data: mark other values with NaN, or use Gaussian")


class StudentT(ErrorModel):
    """Errors of scale `sigma` whose heavy tails tolerate outliers. `dof` is a number or a `Parameter`."""

    def __init__(
        self, sigma: Any, parameters: Declared = None, *, dof: Any = 4, groups: Any = None, scale: Any = None
    ) -> None:
        super().__init__(sigma, parameters, groups=groups, scale=scale)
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


class Poisson(ErrorModel):
    """Counts, whose expected values the model gives.

    The link is the square root: on that scale every count has an sd near 1/2, and no emulated rate is negative.
    """

    def __init__(self) -> None:
        super().__init__(0.5)

    def scaled(self, scale: Any) -> Self:
        raise TypeError("Poisson errors have no sigma to scale")

    def standardize(self, data: Array, residual: Array, sigma: Array, c: Levels) -> tuple[Array, Array]:
        counts = np.round(data**2)
        excess = residual * (residual - 2 * data)  # the rate minus the count, without cancellation
        z = np.copysign(np.sqrt(_poisson_deviance(counts, excess)), residual)
        return z, -_poisson_log_density(counts, counts).sum(keepdims=True)

    def deviance_moments(self, channels: Array, c: Levels) -> tuple[float, float]:
        rates = channels**2
        few = rates[rates < MANY_COUNTS]
        many = len(rates) - len(few)
        first = np.zeros(len(few))
        second = np.zeros(len(few))
        for count in range(3 * MANY_COUNTS):
            chance = np.exp(_poisson_log_density(count, few))
            deviance = np.nan_to_num(_poisson_deviance(count, few - count), posinf=0)
            first += chance * deviance
            second += chance * deviance**2
        return float(first.sum() + many), float((second - first**2).sum() + 2 * many)

    def replicate(self, channels: Array, sigma: Array, c: Levels, rng: np.random.Generator) -> Array:
        drawable = np.abs(channels) < 1e9  # NumPy refuses NaN, and rates beyond its integers
        counts = rng.poisson(np.where(drawable, channels, 0) ** 2)
        return np.where(drawable, np.sqrt(counts), np.abs(channels))

    def link(self, outputs: Array) -> Array:
        return np.sqrt(outputs)

    def inverse_link(self, channels: Array) -> Array:
        return channels**2

    def link_slope(self, outputs: Array) -> Array:
        return 0.5 / np.sqrt(outputs)

    def check_data(self, data: Array) -> None:
        counts = data[~np.isnan(data)]
        wrong = (counts.real < 0) | (np.abs(counts - np.round(counts.real)) > 1e-6)
        if np.iscomplexobj(data) or wrong.any():
            raise ValueError(
                f"Poisson needs counts, whole and not negative, unlike {counts[wrong.argmax()]:g}: "
                "give the raw counts, and put exposure and background into the model"
            )

    def __repr__(self) -> str:
        return "Poisson()"


def _check_positive(name: str, value: Any) -> None:
    free, _ = split_declared({name: value})
    positive = free[name].low >= 0 if free else value > 0
    if not positive:
        raise ValueError(f"{name} must be positive, not {value!r}")


def _poisson_log_density(counts: Any, rates: Array) -> Array:
    return xlogy(counts, rates) - rates - gammaln(counts + 1)


def _poisson_deviance(counts: Any, excess: Array) -> Array:
    """For rates of `counts + excess`."""
    ratio = np.maximum(excess / np.maximum(counts, 1), -1)  # rounding must not make a rate negative
    return 2 * np.maximum(excess - xlog1py(counts, ratio), 0)
