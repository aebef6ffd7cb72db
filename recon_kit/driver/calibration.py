"""The emulator of the posterior, with its variance calibrated on predictions made before each call.

A kernel that is tuned to a run flatters it, so leaving that run out proves little. Instead we tune a kernel to the
earlier runs alone, and let it predict the later ones in their order. No tuning can flatter those errors.
"""

from typing import Any

import numpy as np

from ..inference.target import window
from ..surrogate import Emulator, Tuning, fit_emulator
from .archive import FAIR, Archive
from .emulators import beside_posterior, posterior_emulator

FORECASTS = 4  # the fewest runs near the posterior that are predicted
CHECKPOINT_GROWTH = 1.15  # the kernel is tuned afresh whenever those runs have grown by this factor, or by 3
PRIOR_SQUARES = 8  # an inverse-gamma prior: two forecasts that erred by twice their claim, as a few may be lucky
LARGEST_RATIO = 50  # a greater surprise has already raised the amplitude of the kernel that is tuned to it
# A descent's runs lie on its way to the optimum, where the emulator is at its best. Only refinement seeks the worst.
TRIALS = 2  # runs of the refinement
UNTRIED = 4  # a factor on the variance until then
LEAST_DOF = 4  # with fewer, the size of the errors is unknown


def _checkpoint(count: int) -> int:
    """How many of `count` runs near the posterior the kernel of the forecasts may know."""
    known = 0
    while (step := max(known + 3, int(CHECKPOINT_GROWTH * known))) <= count - FORECASTS:
        known = step
    return known


def _tuning_before(archive: Archive, time: int, memo: dict[Any, Any]) -> Tuning | None:
    """Of a cold fit to the runs before `time`."""
    key = (time, archive.distrusted)
    if memo.get("checkpoint", (None,))[0] != key:
        earlier = archive.before(time)
        tuning = None
        if earlier.ready:
            centre = window(earlier.problem, earlier.full[earlier.within(1)])
            emulator, _ = posterior_emulator(earlier, centre, None)
            tuning = emulator.gp.tuning
        memo["checkpoint"] = (key, tuning)
    return memo["checkpoint"][1]


def calibrated_emulator(archive: Archive, memo: dict[Any, Any]) -> Emulator:
    """A function of the archive alone: `memo` only saves tuning the same checkpoint again."""
    # A run of the refinement tests the emulator where the posterior seemed to be, even if it has fitted badly.
    refining = ~archive.in_descent
    near = archive.within(FAIR) | (refining & beside_posterior(archive))
    near[np.argsort(archive.cost)[:FORECASTS]] = True
    times = archive.times[near]
    time = times[_checkpoint(len(times))]
    earlier = _tuning_before(archive, time, memo)
    emulator, runs = posterior_emulator(archive, window(archive.problem, archive.full[archive.within(1)]), earlier)
    if emulator.gp.dof < LEAST_DOF:
        return emulator
    # The runs that came later are predicted in their order. Of the errors, those near the posterior count.
    later = np.flatnonzero(archive.times[runs.labels] >= time)
    later = later[np.argsort(runs.labels[later])]
    forecaster = fit_emulator(runs, earlier, steps=0, kinks=True).gp
    spare_runs = int(len(runs.labels) * forecaster.dof / (forecaster.dof + archive.d + 1))  # beyond the trend's
    later = later[-max(1, spare_runs - 1) :]
    counted = near[runs.labels[later]]
    total = 0.0
    if counted.any():  # the later runs may all have been left out of the fit
        ratios = forecaster.forecast_ratios(later)[:, counted].clip(max=LARGEST_RATIO).sum(axis=1)
        total = forecaster.amplitudes @ ratios / (forecaster.amplitudes.sum() + 1e-300)
    factor = (total + PRIOR_SQUARES) / max(int(counted.sum()), 1)
    if (refining & near).sum() < TRIALS:
        factor *= UNTRIED
    return emulator.calibrated(np.maximum(emulator.gp.overconfidence(near[runs.labels]), factor))
