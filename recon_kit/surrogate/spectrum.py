"""The simulator's own noise, told from signal without repeating a call."""

import numpy as np
from scipy.linalg import eigh, qr

from ..problem import Array
from .kriging import JITTER, Design, trend
from .tuning import Tuning

LADDER = 10.0 ** np.arange(-12, 4.0)  # nuggets, relative to a component's amplitude
BAND_RATIO = 30.0  # between the nuggets of two bands: so coarse that a few factorisations serve all components
EVIDENCE = 6  # the gain in log likelihood that it takes to believe in noise


class Spectrum:
    """The components in the eigenbasis of the kernel, where smooth signal decays and noise stays level."""

    def __init__(self, tuning: Tuning, design: Design, components: Array, remoteness: Array) -> None:
        z = tuning.kernel.warp(design.nodes[: design.values])
        contrasts = qr(trend(z))[0][:, z.shape[1] + 1 :]
        matrix = tuning.kernel(z) + np.diag(np.exp(tuning.discount) * remoteness)
        values, vectors = eigh(contrasts.T @ matrix @ contrasts)
        self._values = np.maximum(values, 0)[:, None] + JITTER
        self._power = (vectors.T @ (contrasts.T @ components[: design.values])) ** 2 + 1e-300

    def _losses(self, noise: Array) -> Array:
        """-log likelihood: (noise levels, nuggets of the ladder, components)."""
        shape = self._values / LADDER + 1
        variance = noise[:, None, None] ** 2
        energy = (1 / shape).T @ self._power
        log_det = np.log(shape).sum(axis=0)[:, None]
        return (energy / variance + log_det + len(shape) * np.log(variance)) / 2

    def exact_losses(self) -> Array:
        """-log likelihood of each component if there is no noise."""
        amplitude = (self._power / self._values).mean(axis=0)
        return (len(self._values) * (1 + np.log(amplitude)) + np.log(self._values).sum()) / 2

    def noise(self, rival: Array | None = None) -> float:
        """The noise level that the components share, or 0 unless it beats an exact fit's `rival` losses."""
        if rival is None:
            rival = self.exact_losses()
        count = len(self._values)
        roughest_third = self._power[: -(-count // 3)]
        floor = np.quantile(roughest_third.mean(axis=0), 0.3)
        levels = np.sqrt(floor) * np.geomspace(0.05, 20, 25)
        # The loss is capped, as a channel that is free of noise must not hide the noise of the others.
        gains = np.maximum(rival - self._losses(levels).min(axis=1), -count - 10).sum(axis=1)
        return float(levels[gains.argmax()]) if gains.max() > EVIDENCE else 0.0

    def nuggets(self, noise: float, dilution: float) -> Array:
        """Each component's nugget.

        Of the nuggets that fit about equally, take the smallest: signal just under the noise still adds up over
        a posterior. Components that stand out of the noise hold only `dilution` times the variance that others show.
        """
        losses = self._losses(np.array([noise]))[0]
        lowest = losses.min(axis=0)
        nuggets = LADDER[(losses < lowest + 0.5).argmax(axis=0)]
        nuggets = np.where(losses[-1] < lowest + 2, nuggets, dilution * nuggets)
        return BAND_RATIO ** np.round(np.log(nuggets) / np.log(BAND_RATIO))
