"""An error model bound to data."""

from collections.abc import Callable
from typing import Any

import numpy as np

from . import correlation
from .arrays import Array, aligned, as_numbers
from .noise import ErrorModel, Gaussian, Groups, Levels

Residuals = Callable[[Array, Array], tuple[Array, Array]]


class Likelihood:
    """Works on *channels*: an output flattened to C real numbers, in logs under `LogNormal`.

    K of the channels are observed. `levels` are rows of the error parameters' unit coordinates.
    """

    def __init__(self, noise: ErrorModel, data: Array, x: Array | None, source: Any) -> None:
        self.noise, self.shape, self.complex = noise, data.shape, np.iscomplexobj(data)
        if noise.log and (self.complex or (data <= 0).any()):
            raise ValueError("LogNormal needs positive data: mark other values with NaN, or use Gaussian")
        self.observed = self._spread(~np.isnan(data)[None])[0]
        self._keep = slice(None) if self.observed.all() else self.observed
        self.target = np.where(self.observed, self.channels(data[None])[0], 0)
        sigma = Groups(aligned(noise.sigma.labels, source, None)) if isinstance(noise.sigma, Groups) else noise.sigma
        self.sigma_function = sigma if callable(sigma) else self._known_sigma(aligned(sigma, source, None))
        self._middle = np.full((1, len(noise.parameters)), 0.5)
        self._sd: Any = None
        self._whiten: correlation.Whitener | None = None
        if noise.cov is not None:
            cov = as_numbers(aligned(noise.cov, source, along=(0, 0)), "cov")
            self._sd, self._whiten = correlation.from_covariance(cov, self.observed)
        self.lines, positions = self._lines(x)
        self.previous, self.gap = correlation.predecessors(self.observed, self.lines, positions)
        if noise.correlated:
            self._whiten = correlation.exponential(self.previous, self.gap)
        self._check_sigma()
        self._gaps_matter = not self.observed.all() and self._sigma_sees_gaps()

    def _known_sigma(self, sigma: Any) -> Callable[[Any, Levels], Array]:
        values = as_numbers(sigma, "sigma")
        if values.ndim and values.squeeze().shape == np.empty(self.shape).squeeze().shape:
            values = values.reshape(self.shape)  # a column beside a vector
        elif values.ndim > len(self.shape) and values.size > 1:
            raise ValueError(f"sigma has shape {values.shape}, which does not fit the data's {self.shape}")
        elif values.ndim == 1 and self.shape.count(len(values)) > 1:
            raise ValueError(f"sigma of shape {values.shape} could be per row or per column: give it two axes")
        return lambda f, c: values

    def _lines(self, x: Array | None) -> tuple[Array, Array]:
        """The channels as rows that run along x, which makes neighbours of them, and the sorted x."""
        shape = self.shape or (1,)
        axes = [i for i, size in enumerate(shape) if (size > 1 if x is None else x.shape == (size,))]
        if len(axes) != 1 and self.noise.correlated:
            raise ValueError(f"correlation runs along one axis of the data {shape}: give an x that fits just one")
        axis = max(axes or range(len(shape)), key=lambda i: shape[i])
        positions = x if x is not None and axes else np.arange(shape[axis])
        order = np.argsort(positions, kind="stable")
        lines = np.moveaxis(np.arange(self.observed.size).reshape(-1, *shape), axis + 1, -1)
        return lines[..., order].reshape(-1, len(order)), positions[order]

    def _check_sigma(self) -> None:
        try:  # two rows, since one would broadcast along any axis
            sigma = self.sigma(self.target[None], self._middle.repeat(2, axis=0))[0] + np.zeros(len(self.target))
        except KeyError as error:
            raise ValueError(f"sigma(f, c) uses c[{error}], which the error model does not declare") from None
        if (bad := self.observed & ~((sigma > 0) & np.isfinite(sigma))).any():
            cure = "; relative noise needs a floor where the signal is 0" * callable(self.noise.sigma)
            raise ValueError(f"sigma must be positive, but is {sigma[bad][0]:g} at channel {self._name(bad)}{cure}")

    @np.errstate(all="ignore")
    def _sigma_sees_gaps(self) -> bool:
        """Whether the output in a gap moves the sigma of any datum, as when that is relative to the peak."""
        fillings = np.array([[0], [1], [-1]]) * (2 * np.abs(self.target).max() + 1)
        sigma = self.sigma(np.where(self.observed, self.target, fillings), self._middle.repeat(3, axis=0))
        return bool(((sigma != sigma[0]) & self.observed).any())

    @np.errstate(all="ignore")
    def flaw(self, output: Array) -> str:
        """Why no error parameters could make `output` fit the data, if that is so."""
        if (bad := self.observed & (self.flatten(output[None])[0] <= 0) & self.noise.log).any():
            return f"LogNormal needs positive outputs, unlike that at {self._name(bad)}"
        if (bad := self.observed & (self.sigma(self.channels(output[None]), self._middle)[0] == 0)).any():
            return f"Sigma is 0 at {self._name(bad)}: relative noise needs a floor"
        return ""

    def _name(self, channels: Array) -> str:
        """The first of the marked channels, as the user would index it."""
        index = np.unravel_index(channels.argmax() % int(np.prod(self.shape)), self.shape or (1,))
        return f"data[{', '.join(map(str, index))}]"

    def misses(self, channels: Array) -> Array:
        """`target - channels`, and 0 in the gaps, whatever the model gives there, unless sigma needs it."""
        heeded = self.observed | np.isfinite(channels) if self._gaps_matter else self.observed
        return np.where(heeded, self.target - channels, 0)

    def in_sigmas(self, channels: Array, sigma: Array) -> Array:
        """One output's residuals over their sigma, shaped like the data."""
        return self.unflatten(np.where(self.observed, (self.target - channels) / sigma, np.nan)[None])[0]

    def _spread(self, values: Array) -> Array:
        """Flatten (n, *shape) values that hold for the real and the imaginary part alike."""
        flat = values.reshape(len(values), -1)
        return np.hstack([flat, flat]) if self.complex else flat

    def flatten(self, values: Array) -> Array:
        """(n, *shape) to (n, C), real parts first."""
        flat = values.reshape(len(values), -1)
        return np.hstack([flat.real, flat.imag]) if self.complex else flat

    @np.errstate(invalid="ignore", divide="ignore")
    def channels(self, outputs: Array) -> Array:
        """Outputs (n, *shape) to channels (n, C)."""
        return np.log(self.flatten(outputs)) if self.noise.log else self.flatten(outputs)

    def unflatten(self, flat: Array) -> Array:
        """The inverse of `flatten`."""
        if self.complex:
            flat = flat[:, : flat.shape[1] // 2] + 1j * flat[:, flat.shape[1] // 2 :]
        return flat.reshape(len(flat), *self.shape)

    def outputs(self, channels: Array) -> Array:
        """The inverse of `channels`."""
        return self.unflatten(np.exp(channels) if self.noise.log else channels)

    def values(self, levels: Array, axes: int = 1) -> Levels:
        """The error parameters by name, each with `axes` trailing axes of length 1."""
        free = zip(self.noise.parameters.items(), levels.T)
        return {name: p.from_unit(u).reshape(-1, *[1] * axes) for (name, p), u in free} | self.noise.fixed

    def sigma(self, channels: Array, levels: Array) -> Array:
        """The error scale, with a shape that broadcasts to (n, C)."""
        f = self.outputs(channels)
        sigma = np.asarray(self.sigma_function(f, self.values(levels, len(self.shape))))
        if np.iscomplexobj(sigma):
            raise ValueError("sigma must be real: for complex outputs use abs(f)")
        sigma = sigma.reshape((1,) * (f.ndim - sigma.ndim) + sigma.shape)
        if sigma.ndim > f.ndim or any(have not in (1, want) for have, want in zip(sigma.shape[1:], self.shape)):
            raise ValueError(f"sigma has shape {sigma.shape[1:]}, which does not fit the data's {self.shape}")
        if sigma[0].size == 1:
            sigma = sigma.reshape(-1, 1)
        else:
            sigma = self._spread(np.broadcast_to(sigma, (len(sigma), *self.shape)))
        return sigma if self._sd is None else sigma * self._sd

    def residuals(self, misses: Array, levels: Array) -> tuple[Array, Array]:
        """z (n, K) and rest (n,), with -log likelihood = |z|^2 / 2 + rest.

        `misses` is `target - channels`: taking the difference keeps the digits of data on a large offset.
        """
        sigma, c = self.sigma(self.target - misses, levels), self.values(levels)
        sigma = sigma[:, self._keep] if sigma.shape[1] > 1 else sigma
        z, rest = self.noise.standardize(self.target[self._keep], misses[:, self._keep], sigma, c)
        if self._whiten:
            z, half_log_det = self._whiten(z, c)
            rest = rest + half_log_det
        return z, rest + np.full(len(z), self.target.sum() if self.noise.log else 0.0)

    def reduced(self, origin: Array, basis: Array) -> Residuals | None:
        """`residuals` of the channels `origin + weights @ basis`, as a function of the r weights.

        When errors are Gaussian with a fixed pattern, z is linear in the weights and can be rotated into
        r + 1 numbers, so the cost no longer grows with the channels. Otherwise this returns None.
        """
        if len(basis) + 1 >= self.observed.sum() or (factor := self._overall_factor(origin)) is None:
            return None
        whitened, rest = self.residuals(np.vstack([basis, self.target - origin]), self._middle)
        rotated, count = np.transpose(np.linalg.qr(whitened.T, mode="r")), whitened.shape[1]

        def residuals(weights: Array, levels: Array) -> tuple[Array, Array]:
            scale = factor(levels) * np.ones((len(weights), 1))
            return (rotated[-1] - weights @ rotated[:-1]) / scale, rest[0] + count * np.log(scale[:, 0])

        return residuals

    def _overall_factor(self, typical: Array) -> Callable[[Array], Any] | None:
        """g with sigma = g(levels) * sigma(middle levels) whatever the output, if the error model has one."""
        if type(self.noise).standardize is not Gaussian.standardize or "correlation" in self.noise.parameters:
            return None
        middle = self.sigma(typical[None], self._middle)
        first = [self.observed.argmax() % middle.shape[1]]

        def factor(levels: Array) -> Any:
            return self.sigma(typical[None], levels)[:, first] / middle[:, first] if levels.size else 1.0

        levels = np.random.default_rng(0).random((6, len(self.noise.parameters)))
        levels[:3] = np.array([[0.5], [0.001], [0.999]])
        odd = typical * np.array([[1], [np.nan], [0], [-1], [1e6], [0.5]])
        agrees = np.isclose(self.sigma(odd, levels), factor(levels) * middle, rtol=1e-12, atol=0)
        return factor if (agrees | ~self.observed).all() else None
