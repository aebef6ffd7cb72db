"""Which runs each emulator is fitted to, and how much each of them matters."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..inference import Target, cost_range
from ..problem import Array
from ..surrogate import Derivative, Emulator, InputMap, TrainingSet, Tuning, fit_emulator
from .archive import FAIR, Archive, nearest, spread_out

BESIDE = 0.12  # a distance from a run that fits
ENOUGH = 5  # runs beside the posterior, for each parameter, from which those of the search elsewhere only do harm
WILD = 1e3  # an output this many times further off than its fellows would drown them
MAX_OBSERVATIONS = 400  # values and derivatives in one fit, whose time grows with their cube
MAX_POSTERIOR_RUNS = 300
MAX_SURVEY_RUNS = 120
GAP_CAUTION = 16  # on a variance that only leaving runs out has tested; at 4, one forecast in eight was 0.5 sd off
GAP_LEVEL = 1e-3  # of an output's range among the runs: stands in for its error level


def reach(archive: Archive) -> float:
    """How far, in error levels, the outputs within a posterior lie from the best one."""
    return float(np.sqrt(2 * cost_range(archive.d)))


def target_of(archive: Archive, emulator: Emulator, around: Array | None = None) -> Target:
    """The posterior with `emulator` in place of the simulator."""
    assert archive.observer is not None
    return Target.of(archive.problem, archive.observer, emulator, around)


def training_set(archive: Archive, rows: Array, remoteness: Array, centre: Array | None = None) -> TrainingSet:
    """The runs in `rows`, of which the first is the centre of interest. Periods are laid around it, or `centre`."""
    observer = archive.observer
    assert observer is not None
    space = archive.problem.space
    focus = archive.points[rows[0]]
    inputs = InputMap.of(space.parameters[space.slow], focus, focus if centre is None else centre[space.slow])
    valid = np.isfinite(inputs(archive.points[rows])).all(axis=1)  # not so beyond a bound of 0
    rows = rows[valid]
    derivatives = []
    for place, axis in np.argwhere(archive.sloped[rows])[: max(MAX_OBSERVATIONS - len(rows), 0)].tolist():
        slope = derivative(archive, rows[place], axis)
        if slope is not None:
            derivatives.append(Derivative(place, axis, slope))
    complete = observer.direct and bool(archive.problem.likelihood.observed.all())
    relevance = archive.relevance(rows[0])
    return TrainingSet(
        rows, inputs, archive.points[rows], archive.outputs(rows), derivatives, remoteness[valid], relevance, complete
    )


def derivative(archive: Archive, row: int, axis: int) -> Array | None:
    """Of a run's output (R,), by a unit coordinate. None unless it covers all that the data see."""
    observer = archive.observer
    entry = archive.usable[row]
    assert observer is not None and entry.run.values is not None and entry.output is not None
    slope = observer.flatten_slope(entry.run.values, entry.run.jacobian[archive.problem.names[axis]])
    needed = archive.problem.likelihood.observed if observer.direct else np.isfinite(entry.output)
    if not np.isfinite(slope[needed]).all():
        return None
    return slope * archive.problem.space.parameters[axis].slope(entry.point[axis])


def _centre_first(centre: int, distance: Array) -> Array:
    return np.lexsort([np.arange(len(distance)) != centre, distance])


def local_runs(archive: Archive, centre: int, misses: Sequence[int] = ()) -> TrainingSet:
    """The runs that are near one of them, both in parameters and in output: for a step of a descent.

    The rows of its `misses` count as near, however far off their outputs are, or it would take those steps again.
    """
    d = archive.d
    apart = archive.apart(centre)
    offsets = archive.problem.space.offsets(archive.points, archive.points[centre])
    distance = np.sqrt(apart * np.linalg.norm(offsets, axis=1))
    count = 6 * d + 4
    distance[list(misses)] = distance[list(misses)].clip(max=np.sort(distance)[: count // 2][-1])
    ranking = _centre_first(centre, distance)
    rows = ranking[:count]
    rows = rows[apart[rows] <= WILD * max(apart[rows[: d + 2]].max(), 1)]
    offsets = offsets * ~archive.sloped[rows].any(axis=0)
    for _ in range(d):  # the nearest runs may all share a value, as on a grid
        novel = np.abs(offsets - offsets @ np.linalg.pinv(offsets[rows], 1e-9) @ offsets[rows]).max(axis=1) > 1e-6
        if not novel.any():
            break
        rows = np.append(rows, ranking[novel[ranking]][0])
    return training_set(archive, rows, distance[rows] / (np.sqrt(np.mean(distance[rows] ** 2)) + 1e-300))


def survey_runs(archive: Archive) -> TrainingSet:
    """Runs that are spread over the whole box, without the wildest: for the search."""
    apart = archive.apart(archive.best)
    elsewhere = ~archive.within(1)
    order = np.argsort(archive.cost, kind="stable")
    if elsewhere.any():
        order = order[apart[order] <= 30 * max(np.quantile(apart[elsewhere], 0.7), reach(archive))]
    rows = order[spread_out(archive.problem, archive.points[order], MAX_SURVEY_RUNS, 0.02, archive.d + 4)]
    return training_set(archive, rows, apart[rows] / (apart[rows].mean() + 1e-300))


def prior_runs(archive: Archive) -> TrainingSet:
    """Runs that are spread over the whole prior, none of which is discounted: for any data."""
    order = np.argsort(np.linalg.norm(archive.points - archive.points.mean(axis=0), axis=1))
    rows = order[spread_out(archive.problem, archive.points[order], MAX_OBSERVATIONS, 0.007, archive.d + 5)]
    return training_set(archive, rows, np.zeros(len(rows)), centre=np.full(archive.d, 0.5))


def beside_posterior(archive: Archive) -> Array:
    """(N,): the runs whose parameters are near those of one that fits."""
    return nearest(archive.problem, archive.points, archive.points[archive.within(1)]) <= BESIDE


def _elsewhere(archive: Archive) -> Array:
    """(N,): the runs that the search has made far from the posterior, once there are enough near it.

    A kernel that had to fit them too would turn rough, even if their outputs are near the best one's.
    """
    elsewhere = archive.in_descent & ~beside_posterior(archive)
    return elsewhere & ((~elsewhere & archive.within(FAIR)).sum() >= ENOUGH * (archive.d + 1))


def posterior_emulator(archive: Archive, centre: Array, warm: Tuning | None) -> tuple[Emulator, TrainingSet]:
    """Fit the runs whose outputs are near the best one's, in whichever mode they lie."""
    apart = archive.apart(archive.best)
    near = reach(archive)
    order = _centre_first(archive.best, apart)[: 2 * MAX_POSTERIOR_RUNS]
    width = max(near, apart[order[: 2 * archive.d + 2]].max())
    best = archive.channels(np.array([archive.best]))[0]
    left_out = _elsewhere(archive)
    for _ in range(3):
        rows = order[(apart[order] <= WILD * width) & ~left_out[order]][:MAX_POSTERIOR_RUNS]
        runs = training_set(archive, rows, np.maximum(apart[rows] - near, 0) / width, centre)
        emulator = fit_emulator(runs, warm, kinks=True)
        # Discounting a run or leaving it out is fine, unless the emulator then takes its place for a good fit.
        predicted = archive.observe(emulator.outputs(archive.points[order]), archive.completed(archive.points[order]))
        expected = np.linalg.norm(archive.in_levels(predicted, best), axis=1)
        missed = order[left_out[order] & (expected < near)]
        denied = order[~left_out[order] & (expected < 2 * near) & (apart[order] > 2 * expected + near)]
        if not len(denied) and not len(missed):
            break
        left_out[missed] = False
        apart[denied] = 0
        order = order[np.argsort(apart[order], kind="stable")]
        warm = None if len(denied) else emulator.gp.tuning
    return emulator, runs


def gap_emulator(archive: Archive, centre: Array) -> Emulator | None:
    """Of the outputs in the gaps of the data, if there are any.

    They get a kernel of their own. A forecast may hang on a parameter that the data hardly see, and in another way.
    """
    likelihood = archive.problem.likelihood
    if likelihood.observed.all():
        return None
    apart = archive.apart(archive.best)
    rows = _centre_first(archive.best, apart)[: max(archive.within(FAIR).sum(), 4 * archive.d + 6)][:MAX_POSTERIOR_RUNS]
    spreads = np.ptp(archive.channels(rows), axis=0)
    gaps = ~likelihood.observed & np.isfinite(spreads) & (spreads > 0)
    if not gaps.any():
        return None
    remoteness = np.maximum(apart[rows] - reach(archive), 0) / max(apart[rows].mean(), 1)
    runs = training_set(archive, rows, remoteness, centre)
    relevance = archive.relevance(archive.best, gaps, GAP_LEVEL * spreads[gaps])
    emulator = fit_emulator(replace(runs, relevance=relevance), kinks=True)
    return emulator.calibrated(GAP_CAUTION * emulator.gp.overconfidence())
