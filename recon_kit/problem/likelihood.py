"""An error model bound to one array of data."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from . import correlation
from .alignment import Reference, order
from .arrays import Array, from_real, to_real
from .noise import ErrorModel, Levels, Poisson
from .raw import as_labelled
from .sigma import bound_sigma
from .units import conversion

type Residuals = Callable[[Array, Array], tuple[Array, Array]]

# The search for a density's peak tries these steps, in sigmas. A round comes at least three times closer.
PEAK_STEPS = np.concatenate([[0], 2.0 ** np.arange(-8, 15), -(2.0 ** np.arange(-8, 15))])
PEAK_ROUNDS = 10


class Likelihood:
    """Works on *channels*: an output flattened to C real numbers, after the error model's link.

    K of the channels are `observed` (C,), and `target` (C,) holds the data, with 0 in the gaps. `levels` (n, L) are
    rows of the unit coordinates of the error model's own parameters. `lines` holds the channels as rows that run
    along x; `previous` (K,) and `gap` (K,) give each observed channel's neighbour there, and the distance to it.
    """

    def __init__(
        self, noise: ErrorModel, data: Reference, x: Array | None, period: float | None, x_label: str, y_label: str
    ) -> None:
        self.noise = noise
        self.data = data.labelled.values
        self.x = x
        self.period = period
        self.x_label = x_label
        self.y_label = y_label
        self.shape = self.data.shape
        self.complex = np.iscomplexobj(self.data)
        noise.check_data(self.data)

        self.observed = self._for_both_parts(~np.isnan(self.data)[None])[0]
        self.target = np.where(self.observed, self.channels(self.data[None])[0], 0)
        self._gapless = bool(self.observed.all())
        self._keep = slice(None) if self._gapless else self.observed
        self.lines, positions = self._lines()
        self.previous, self.gap = correlation.predecessors(self.observed, self.lines, positions)
        latest_datum = np.maximum(np.cumsum(self.observed) - 1, 0)
        self._branch = self.target[self.observed][latest_datum]

        self.sigma_function = bound_sigma(noise, data)
        self.middle = np.full((1, len(noise.parameters)), 0.5)
        self._sd: Array | None = None
        self.whiten: correlation.Whitener | None = None
        if noise.cov is not None:
            self._sd, self.whiten = correlation.from_covariance(_covariance(noise, data), self.observed)
        if noise.correlated:
            self.whiten = correlation.Exponential(self.previous, self.gap)
        self._least_sigma = self._check_sigma()
        self._gaps_matter = not self._gapless and self._sigma_sees_gaps()

    @property
    def has_own_density(self) -> bool:
        """Whether the error model is a user's, known to us only by its `log_density`."""
        return type(self.noise).standardize is ErrorModel.standardize

    def _lines(self) -> tuple[Array, Array]:
        """The channels as rows that run along x, which makes neighbours of them, and the sorted x."""
        shape = self.shape or (1,)
        x = self.x
        axes = [i for i, size in enumerate(shape) if (size > 1 if x is None else x.shape == (size,))]
        if len(axes) != 1 and self.noise.correlated:
            raise ValueError(f"correlation runs along one axis of the data {shape}: give an x that fits just one")
        axis = max(axes or range(len(shape)), key=lambda i: shape[i])
        positions = x if x is not None and axes else np.arange(shape[axis])
        by_x = np.argsort(positions, kind="stable")
        lines = np.moveaxis(np.arange(self.observed.size).reshape(-1, *shape), axis + 1, -1)
        return lines[..., by_x].reshape(-1, len(by_x)), positions[by_x]

    @np.errstate(all="ignore")
    def _check_sigma(self) -> float:
        """Refuse a sigma that is not positive at the data. Returns the floor that a merely rough sigma needs."""
        try:  # two rows, since one would broadcast along any axis
            sigma = self._stated_sigma(self.target[None], self.middle.repeat(2, axis=0))[0]
        except KeyError as error:
            raise ValueError(f"sigma(f, c) uses c[{error}], which the error model does not declare") from None
        sigma = np.broadcast_to(sigma, self.target.shape)
        good = self.observed & (sigma > 0) & np.isfinite(sigma)
        bad = self.observed & ~good
        if self.has_own_density:
            try:
                _, rest = self.residuals(np.zeros((1, len(sigma))), self.middle)
            except KeyError as error:
                raise ValueError(f"log_density uses c[{error}], which the error model does not declare") from None
            if bad.any() and np.isfinite(rest).all():  # the density does without sigma, as that of counts does
                return float(sigma[good].min()) if good.any() else 1.0
        if bad.any():
            cure = "; relative noise needs a floor where the signal is 0" if callable(self.noise.sigma) else ""
            raise ValueError(f"sigma must be positive, but is {sigma[bad][0]:g} at channel {self.name(bad)}{cure}")
        return 0.0

    @np.errstate(all="ignore")
    def _sigma_sees_gaps(self) -> bool:
        """Whether the output in a gap moves the sigma of any datum, as when that is relative to the peak."""
        fillings = np.array([[0], [1], [-1]]) * (2 * np.abs(self.target).max() + 1)
        sigma = self.sigma(np.where(self.observed, self.target, fillings), self.middle.repeat(3, axis=0))
        return bool(((sigma != sigma[0]) & self.observed).any())

    @np.errstate(all="ignore")
    def flaw(self, output: Array) -> str:
        """Why no error parameters could make `output`, shaped like the data, fit them, if that is so."""
        values = self.flatten(output[None])[0]
        if self.noise.log and (bad := self.observed & (values <= 0)).any():
            return f"LogNormal needs positive outputs, unlike that at {self.name(bad)}"
        if isinstance(self.noise, Poisson) and (bad := self.observed & (values < 0)).any():
            return f"Poisson needs expected counts that are not negative, unlike that at {self.name(bad)}"
        if (bad := self.observed & (self.sigma(self.channels(output[None]), self.middle)[0] == 0)).any():
            return f"Sigma is 0 at {self.name(bad)}: relative noise needs a floor"
        return ""

    def name(self, marked: Array) -> str:
        """The first of the marked channels (C,), as the user would index it."""
        index = np.unravel_index(marked.argmax() % math.prod(self.shape), self.shape or (1,))
        return f"data[{', '.join(map(str, index))}]"

    # Between outputs and channels

    def flatten(self, values: Array) -> Array:
        """(n, *shape) to (n, C), real parts first."""
        return to_real(values, self.complex)

    def unflatten(self, flat: Array) -> Array:
        """The inverse of `flatten`."""
        return from_real(flat, self.shape, self.complex)

    @np.errstate(invalid="ignore", divide="ignore")
    def channels(self, outputs: Array) -> Array:
        """Outputs (n, *shape) to channels (n, C)."""
        return self.noise.link(self.flatten(outputs))

    def outputs(self, channels: Array) -> Array:
        """The inverse of `channels`."""
        return self.unflatten(self.noise.inverse_link(channels))

    def _for_both_parts(self, values: Array) -> Array:
        """Flatten (n, *shape) values that hold for the real and the imaginary part alike."""
        flat = to_real(values, False)
        return np.hstack([flat, flat]) if self.complex else flat

    def unwrap(self, channels: Array, centre: Array | None = None) -> Array:
        """Channels that wrap, moved to within half a period of `centre` (C,), by default the data."""
        if self.period is None:
            return channels
        centre = self._branch if centre is None else centre
        return channels - self.period * np.round((channels - centre) / self.period)

    # The density

    def values(self, levels: Array, axes: int = 1) -> Levels:
        """The error parameters by name, each with `axes` trailing axes of length 1."""
        shape = (len(levels),) + (1,) * axes
        free = zip(self.noise.parameters.items(), levels.T)
        return {name: parameter.bounded(unit).reshape(shape) for (name, parameter), unit in free} | self.noise.fixed

    def misses(self, channels: Array) -> Array:
        """`target - channels` by the short way, and 0 in the gaps, unless sigma needs the output there."""
        misses = self.target - self.unwrap(channels)
        if self._gapless:
            return misses
        heeded = self.observed | np.isfinite(channels) if self._gaps_matter else self.observed
        return np.where(heeded, misses, 0)

    def sigma(self, channels: Array, levels: Array) -> Array:
        """The size of an error in the channels' units, with a shape that broadcasts to (n, C)."""
        if not self._least_sigma:
            return self._stated_sigma(channels, levels)
        with np.errstate(invalid="ignore"):
            return np.fmax(self._stated_sigma(channels, levels), self._least_sigma)

    def _stated_sigma(self, channels: Array, levels: Array) -> Array:
        f = self.outputs(channels) if callable(self.noise.sigma) else None
        ndim = len(self.shape) + 1
        sigma = np.asarray(self.sigma_function(f, self.values(levels, ndim - 1)))
        if np.iscomplexobj(sigma):
            raise ValueError("sigma must be real: for complex outputs use abs(f)")
        sigma = sigma.reshape((1,) * (ndim - sigma.ndim) + sigma.shape)
        if sigma.ndim > ndim or any(have not in (1, want) for have, want in zip(sigma.shape[1:], self.shape)):
            raise ValueError(f"sigma has shape {sigma.shape[1:]}, which does not fit the data's {self.shape}")
        if math.prod(sigma.shape[1:]) == 1:
            sigma = sigma.reshape(-1, 1)
        else:
            sigma = self._for_both_parts(np.broadcast_to(sigma, (len(sigma), *self.shape)))
        return sigma if self._sd is None else sigma * self._sd

    def residuals(self, misses: Array, levels: Array) -> tuple[Array, Array]:
        """z (n, K) and rest (n,), with -log likelihood = |z|^2 / 2 + rest.

        It takes `misses` (n, C), not channels, since differences keep the digits of data on a large offset.
        """
        z, rest = self.noise.standardize(*self._density_arguments(misses, levels))
        if self.whiten:
            z, half_log_det = self.whiten(z, self.values(levels))
            rest = rest + half_log_det
        return z, rest + np.zeros(len(z))

    def _density_arguments(self, misses: Array, levels: Array) -> tuple[Array, Array, Array, Levels]:
        """The data (K,), the misses (n, K), sigma and the error parameters."""
        channels = self.target - misses if callable(self.noise.sigma) else misses  # which only a function reads
        sigma = self._stated_sigma(channels, levels)
        if sigma.shape[1] > 1:
            sigma = sigma[:, self._keep]
        return self.target[self._keep], misses[:, self._keep], sigma, self.values(levels)

    # For checks and plots

    def in_sigmas(self, channels: Array, sigma: Array) -> Array:
        """One output's (C,) residuals over their sigma, shaped like the data."""
        residuals = np.where(self.observed, self.misses(channels) / sigma, np.nan)
        return self.unflatten(residuals[None])[0]

    @np.errstate(all="ignore")
    def deviance_residuals(self, channels: Array, levels: Array) -> Array:
        """z (K,) for judging the fit of one output (C,) at the levels (L,).

        `residuals` measures from an output equal to the data. A user's density may peak elsewhere, as one that shifts
        its own mean does, and then those are too small. These measure from the output that suits each datum best.
        """
        misses = self.misses(channels[None])
        if not self.has_own_density:
            return self.residuals(misses, levels[None])[0][0]
        data, misses, sigma, c = self._density_arguments(misses, levels[None])
        steps = PEAK_STEPS[:, None] * np.broadcast_to(self.sigma(channels[None], levels[None]), (1, len(channels)))
        steps = steps[:, self._keep]
        each = np.arange(len(data))

        def likeliest(outputs: Array) -> tuple[Array, Array]:
            densities = self.noise.log_density(data, outputs, sigma, c)
            best = np.where(np.isnan(densities), -np.inf, densities).argmax(axis=0)
            return outputs[best, each], densities[best, each]

        fitted, actual = likeliest(data - misses)
        peak, highest = likeliest(np.array([data, fitted]))
        for _ in range(PEAK_ROUNDS):
            peak, highest = likeliest(peak + steps)
        return np.copysign(np.sqrt(2 * (highest - actual)), peak - fitted)

    @property
    @np.errstate(all="ignore")
    def uses_sigma(self) -> bool:
        """Whether the density depends on sigma, unlike that of counts, for which it is only a rough size."""
        data, misses, sigma, c = self._density_arguments(np.zeros((1, len(self.target))), self.middle)
        rests = [self.noise.standardize(data, misses, factor * sigma, c)[1] for factor in (1, 2)]
        return not np.array_equal(rests[0], rests[1], equal_nan=True)

    def deviance_moments(self, channels: Array, levels: Array) -> tuple[float, float]:
        """The mean and the variance of |z|^2, if these channels (C,) and levels (L,) were the truth."""
        return self.noise.deviance_moments(channels[self._keep], self.values(levels[None]))

    def replicate(self, channels: Array, levels: Array, rng: np.random.Generator) -> Array:
        """New data (n, C), as channels. Each has its right distribution, but they are drawn independently."""
        sigma = np.broadcast_to(self.sigma(channels, levels), channels.shape)
        return self.noise.replicate(channels, sigma, self.values(levels), rng)


def _covariance(noise: ErrorModel, data: Reference) -> Array:
    """The error model's `cov`, in the order and the unit of the data."""
    cov = as_labelled(noise.cov, "cov")
    values = cov.values
    like = data.labelled
    if cov.labels and like.labels and values.ndim == 2:
        wanted: Any = like.labels[np.argmax(like.values.shape)]
        rows, columns = (order(own, wanted, size, "cov", False) for own, size in zip(cov.labels, values.shape))
        values = values[np.ix_(rows, columns)]
    if data.unit is None or not cov.unit:
        return values
    factor, _ = conversion(cov.unit, data.unit ** (0 if noise.log else 2), "cov")
    return values * factor
