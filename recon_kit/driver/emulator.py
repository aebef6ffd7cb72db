"""The Gaussian process bound to a problem and its runs."""

from functools import cached_property
from typing import Any

import numpy as np

from ..inference import Forward
from ..problem import Array, Problem
from ..surrogate import Derivative, Frame, GaussianProcess, Tuning
from .archive import Archive

WILD = 1e3  # an output this many times further off than its fellows would drown them
MAX_OBSERVATIONS = 400  # values and derivatives in one fit
Effort = tuple[Tuning | None, int]  # a warm start, and the steps to spend on improving it


class Magnitudes:
    """Unit coordinates as logarithms of positive magnitudes, of which the kernel can take any power.

    That is log |value| where a parameter keeps its sign; else we measure from a point outside the bounds.
    """

    def __init__(self, problem: Problem) -> None:
        free = [problem.parameters[name] for name in problem.names]
        self.log, self.span = np.array([p.log for p in free]), np.array([p.span for p in free])
        low, high = np.array([[p.low, p.high] for p in free]).T / self.span
        self.zero = np.where(low >= 0, -np.maximum(low, 0.01), np.where(high <= 0, 1 - np.minimum(high, -0.01), -1))

    def __call__(self, points: Array) -> Array:
        return np.where(self.log, points * self.span, np.log1p(-points / self.zero))

    def slope(self, points: Array) -> Array:
        """The derivative of each coordinate."""
        return np.where(self.log, self.span, 1 / np.where(self.log, 1, points - self.zero))

    def frame(self, points: Array, wary: bool = False) -> tuple[Array, Frame]:
        """The GP's inputs, and a frame around the first."""
        inputs, stretch = self(points), np.abs(self.slope(points.mean(axis=0).clip(0, 1)))
        spread = np.sqrt(((inputs - inputs[0]) ** 2).mean(axis=0)) / stretch + (1e-12 if len(points) > 1 else 0.1)
        # Runs lie close along a well-determined parameter however smooth it is, so lean towards equal scales.
        spread = np.sqrt(spread * np.sqrt((spread**2).mean()))
        return inputs, Frame(inputs[0], spread * stretch, np.where(self.log, 0.0, 1.0), wary)


class Emulator(Forward):
    """Trained on the runs `rows`, of which the first is the centre of interest.

    `remote` says how far each is from that, with 1 as the distance at which it may start to mislead. With
    `logs`, the GP models the logarithm of each channel, which must keep its sign. `wary` allows for
    kinks, at some cost, where a verdict will rest on the variance.
    """

    def __init__(
        self, archive: Archive, rows: Array, remote: Any, effort: Effort, logs: bool = False, wary: bool = False
    ) -> None:
        super().__init__(archive.problem, self._channels)
        likelihood, self._magnitudes = self.problem.likelihood, Magnitudes(self.problem)
        valid = np.isfinite(self._magnitudes(archive.points[rows])).all(axis=1)
        self.rows, self.logs = rows[valid], logs
        outputs = np.array([archive.channels[i] for i in self.rows])
        self._known = np.isfinite(outputs).all(axis=0)
        outputs[:, ~self._known] = 1
        sizes = outputs * np.sign(outputs[0]) / archive.scale  # a channel far below the others would be all rounding
        self.one_signed = sizes.min() > 0 and sizes[0].min() > 1e-7 * sizes[0].max() and not self.problem.noise.log
        self._centre, self._miss = outputs[0].copy(), likelihood.target - outputs[0]
        changes = np.log(outputs / self._centre) * self._centre if logs else outputs - self._centre
        self._train(archive, changes, (remote * np.ones(len(rows)))[valid], effort, wary)
        reduced = None if logs else likelihood.reduced(self._centre, self._basis)
        self.residuals = reduced or self.residuals_by_channel
        self.width = len(self._basis) + 1 if reduced else self.width

    def _train(self, archive: Archive, changes: Array, remote: Array, effort: Effort, wary: bool) -> None:
        derivatives = self._derivatives(archive)
        # Channels without data are predicted too, but are scaled so small that they have no say in the fit.
        sizes = np.abs([*changes, *(slope for _, _, slope in derivatives)]).max(axis=0)
        scale = archive.scale + 1e4 * sizes * ~self.problem.likelihood.observed
        inputs, frame = self._magnitudes.frame(archive.points[self.rows], wary)
        derivatives = [(row, axis, slope / scale) for row, axis, slope in derivatives]
        # A run's error grows with its distance squared.
        self.gp = GaussianProcess(frame, inputs, changes / scale, derivatives, remote**4, *effort)
        self._basis = self.gp.basis * scale

    def _change(self, weights: Array) -> Array:
        change = weights @ self._basis
        return self._centre * np.expm1(np.minimum(change / self._centre, 200)) if self.logs else change

    def residuals_by_channel(self, weights: Array, levels: Array) -> tuple[Array, Array]:
        """Like `residuals`, which may have rotated and shortened them."""
        return self.problem.likelihood.residuals(self._miss - self._change(weights), levels)

    def _derivatives(self, archive: Archive) -> list[Derivative]:
        """Derivatives of the channels in the GP's inputs, for as many of the leading runs as fit."""
        problem, found = self.problem, []
        for i, j in np.argwhere(archive.sloped[self.rows])[: max(MAX_OBSERVATIONS - len(self.rows), 0)]:
            row, name = self.rows[i], problem.names[j]
            point = archive.points[row]
            stretch = problem.parameters[name].slope(point[j]) / self._magnitudes.slope(point)[j]
            slope = problem.likelihood.flatten(archive.shaped(archive.runs[row].jacobian[name])[None])[0] * stretch
            slope = slope / np.exp(archive.channels[row]) if problem.noise.log else slope
            found.append((i, j, np.where(self._known & np.isfinite(slope), slope, 0)))
        return found

    def weights(self, points: Array) -> Array:
        return self.gp.weights(self._magnitudes(points))

    def slopes(self, points: Array) -> Array:
        return self.gp.slopes(self._magnitudes(points)) * self._magnitudes.slope(points)[:, :, None]

    def _channels(self, points: Array) -> Array:
        return np.where(self._known, self._centre + self._change(self.weights(points)), np.nan)

    def predict(self, points: Array) -> tuple[Array, Array]:
        """The channels (n, C) and their standard deviations."""
        channels = self.channels(points)
        std = np.sqrt(self.variances(points).T @ self._channel_errors)
        return channels, np.where(self._known, std * np.abs(channels / self._centre) if self.logs else std, np.nan)

    @cached_property
    def _channel_errors(self) -> Array:
        squares = np.array([((loadings @ self._basis) ** 2).sum(axis=0) for loadings in self.gp.loadings])
        return squares * self.gp.miscalibration()[:, None] if self.gp.dof > 0 else squares + np.inf

    def variances(self, points: Array) -> Array:
        """The variance that each band's components share, (bands, n)."""
        return self.gp.variances(self._magnitudes(points))

    def covariances(self, points: Array, pending: Array) -> Array:
        """The covariances whose diagonals are `variances`, as they will be once the `pending` points are run."""
        given = len(pending := pending[-64:].clip(0, 1))
        full = self.gp.covariances(self._magnitudes(np.vstack([pending, points])))
        if not given:
            return full
        nuggets = self.gp.nuggets + 1e-9 * np.abs(full[:, :given]).max(axis=(1, 2))
        block, cross = full[:, :given, :given] + nuggets[:, None, None] * np.eye(given), full[:, :given, given:]
        return full[:, given:, given:] - cross.mT @ np.linalg.solve(block, cross)
