"""The runs' outputs as principal components, and the kernel and noise that explain those best."""

from dataclasses import dataclass, replace

import numpy as np

from ..problem import Array, thin_svd
from .kernel import Kernel
from .kriging import Design, trend
from .spectrum import Spectrum
from .tuning import Tuning, tune

NEGLIGIBLE = 1e-3  # outputs come in units of the error level, so a smaller component cannot matter
RUNS_TO_SEE_NOISE = 5  # beyond the number of inputs
NEAREST = 18  # runs beyond those of a trend, in whose outputs a floor of noise is looked for
FLOOR_RATIO = 5  # the factor by which sizes may fall along such a floor


@dataclass(frozen=True)
class Components:
    """observations = scores @ basis. What a linear trend leaves comes first, largest first."""

    design: Design
    remoteness: Array  # (values,), the factor on each run's discount
    scores: Array  # (observations, r)
    basis: Array  # (r, C)
    linear: Array  # (d + 1, r), the trend that fits the scores best
    bends: Array  # the size of what that trend leaves, for the components where it matters

    @classmethod
    def of(cls, design: Design, remoteness: Array, observations: Array, kernel: Kernel) -> Components:
        """Decompose `observations` (observations, C), with a trend that is linear in the kernel's warped inputs."""
        basis, sizes, left = thin_svd(observations.T)
        rank = max(1, int((sizes > 1e-14 * sizes[0]).sum()))
        scores = left[:rank].T * sizes[:rank]
        regressors = design.observe(trend(kernel.warp(design.nodes)))
        linear = np.linalg.lstsq(regressors, scores)[0]
        _, bends, rotation = thin_svd(scores - regressors @ linear)
        matters = bends > max(1e-11 * sizes[0], NEGLIGIBLE * min(bends[0], 1))
        basis = rotation @ basis[:, :rank].T
        return cls(design, remoteness, scores @ rotation.T, basis, linear @ rotation.T, bends[matters])

    @property
    def dilution(self) -> float:
        """A channel's noise variance over a component's: with more channels than runs, each component gathers more."""
        return min(1.0, len(self.scores) / self.basis.shape[1])

    def nuggets(self, tuning: Tuning) -> Array:
        """Each component's, (r,)."""
        if not tuning.noise or self.design.values <= len(tuning.kernel.power) + 1:
            return np.zeros(len(self.basis))
        return Spectrum(tuning, self.design, self.scores, self.remoteness).nuggets(tuning.noise, self.dilution)

    def tuned(self, default: Tuning, warm: Tuning, steps: int) -> Tuning:
        """The better of a fit that interpolates and, if the runs look noisy, one that smooths."""
        if not len(self.bends):
            return default
        curved = self.scores[:, : len(self.bends)]

        def fit(start: Tuning) -> Tuning:
            return tune(start, self.design, curved, self.nuggets(start), self.remoteness, steps)

        def spectrum(tuning: Tuning) -> Spectrum:
            return Spectrum(tuning, self.design, curved, self.remoteness)

        exact = fit(warm.exact or warm)
        if self.design.values < len(default.kernel.power) + RUNS_TO_SEE_NOISE:
            return exact
        is_related = self._relates_neighbours(exact)
        if is_related and not self._has_floor(default.kernel):
            return exact
        # Short length scales can explain noise away, so look for it under a kernel that is still smooth.
        smooth = warm if warm.noise else default
        noise = spectrum(smooth).noise()
        if not noise:
            return exact
        smooth = fit(replace(smooth, noise=noise))
        noise = spectrum(smooth).noise(spectrum(exact).exact_losses() if is_related else None)
        return replace(smooth, noise=noise, exact=exact) if noise else exact

    def _has_floor(self, kernel: Kernel) -> bool:
        """Whether a third of the nearest runs' components are of one size, as noise makes them.

        Those of a smooth function fall geometrically. To smooth its small ones away would only cost accuracy.
        """
        d = len(kernel.power)
        rows = np.argsort(self.remoteness, kind="stable")[: d + 1 + NEAREST]
        regressors = trend(kernel.warp(self.design.nodes[rows]))
        bends = self.scores[rows] - regressors @ np.linalg.lstsq(regressors, self.scores[rows])[0]
        sizes = thin_svd(bends)[1][: len(rows) - d - 1]
        third = len(sizes) // 3
        return bool((sizes[: len(sizes) - third] < FLOOR_RATIO * sizes[third:]).any())

    def _relates_neighbours(self, tuning: Tuning) -> bool:
        """A kernel under which even the nearest runs are unrelated is noise by another name."""
        z = tuning.kernel.warp(self.design.nodes[: self.design.values])
        return bool(np.median(np.sort(tuning.kernel.factors(z).radial)[:, -2]) > 0.5)
