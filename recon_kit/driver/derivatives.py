"""Derivatives that the runs' own values contradict."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..problem import Array
from ..surrogate import fit_emulator
from .archive import Archive
from .emulators import derivative, local_runs

DISAGREEMENT = 0.2  # of a derivative's size
SIGMAS = 5  # of the error of the slope that the values imply
STEP = 1e-3  # in unit coordinates, over which that error is measured
GROWTH = 1.3  # of the number of runs, between two tests


def distrusted(archive: Archive, memo: dict[Any, Any]) -> tuple[int, ...]:
    """The slow parameters, by axis, whose derivatives the runs have contradicted.

    The test is made at fixed numbers of runs, so it is a function of the archive; `memo` only saves repeating it.
    """
    wrong = np.zeros(archive.d, dtype=bool)
    count = 2 * archive.d + 4  # the values alone must be enough for an emulator
    while count <= len(archive) and archive.sloped[:, ~wrong].any():
        if ("derivatives", count) not in memo:
            memo["derivatives", count] = _contradicted(archive.before(archive.times[count - 1] + 1))
        wrong |= memo["derivatives", count]
        count = int(GROWTH * count)
    return tuple(np.flatnonzero(wrong).tolist())


def _contradicted(archive: Archive) -> Array:
    """(d,): whether most of the nearest runs' derivatives miss the slope of an emulator of the values alone."""
    d = archive.d
    wrong = np.zeros(d, dtype=bool)
    values_only = replace(archive, distrusted=tuple(range(d)))
    if not values_only.ready:
        return wrong
    runs = local_runs(values_only, archive.best)
    emulator = fit_emulator(runs, steps=5)
    if emulator.gp.dof < 3:
        return wrong
    amplitudes = emulator.gp.amplitudes * emulator.gp.overconfidence()
    for axis in range(d):
        verdicts = []
        for row in runs.labels[archive.sloped[runs.labels, axis]][: d + 2]:
            given = derivative(archive, row, axis)
            if given is None:
                continue
            point = archive.points[[row]]
            implied = emulator.tangent(point)[1][0, axis] @ emulator.basis
            miss, size = np.linalg.norm(runs.relevance(np.nan_to_num([given - implied, implied])), axis=1)
            covariances = emulator.covariances(point + np.outer([STEP, -STEP], np.eye(d)[axis]))
            error = np.sqrt(abs(amplitudes @ (covariances @ [1, -1] @ [1, -1]))) / (2 * STEP)
            verdicts.append(miss > DISAGREEMENT * size + SIGMAS * error)
        wrong[axis] = 2 * sum(verdicts) > len(verdicts)
    return wrong
