"""The first runs: the user's starts, and then enough around the best to fit a linear model."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..problem import Array, Problem
from .archive import Archive, nearest

FIRST_STEP = 0.15  # of the box: long enough to rise above a simulator's noise
STEP_FROM_START = 0.02  # shorter, since a user's start is likely to be near the answer


def start_points(problem: Problem, start: Any) -> Array:
    """(s, d): a dict or a list of dicts of physical values, each completed with a typical point of the prior."""
    if hasattr(start, "columns"):  # a DataFrame
        start = start.to_dict("records")
    starts = [] if start is None else [start] if hasattr(start, "keys") else start
    if not isinstance(starts, list | tuple) or not all(hasattr(each, "keys") for each in starts):
        raise TypeError(f"start must be a dict of parameter values, or a list of such dicts, not {start!r}")
    return np.reshape([_completed(problem, dict(each)) for each in starts], (-1, problem.space.d))


def _completed(problem: Problem, start: Mapping[str, Any]) -> Array:
    known = [*problem.parameters, *problem.fixed]
    if unknown := [name for name in start if name not in known]:
        raise ValueError(f"start names {unknown}, but the parameters are {known}")
    draws = problem.prior.draw(1000, np.random.default_rng(0))[:, problem.space.slow]
    middle = np.median(draws, axis=0)
    candidates = np.vstack([middle, draws[np.argsort(problem.space.distance(draws, middle[None])[:, 0])]])
    for axis, name in enumerate(problem.names):
        if name in start:
            parameter = problem.parameters[name]
            unit = problem.to_unit(start, [name])
            if unit.size != 1 or not (abs(unit.item() - 0.5) <= 0.5 + 1e-9 or parameter.periodic * np.isfinite(unit)):
                bounds = f"{parameter.low:g} to {parameter.high:g}"
                raise ValueError(f"start has {name} = {start[name]}, which is not a number from {bounds}")
            candidates[:, axis] = unit.item() % 1 if parameter.periodic else np.clip(unit.item(), 0, 1)
    allowed = problem.prior.allows(candidates)
    if not allowed.any():
        raise ValueError(f"a constraint forbids the start {start}")
    return candidates[allowed.argmax()]


def opening(archive: Archive, pending: Array, from_start: bool, rng: np.random.Generator) -> Array:
    """One of the first runs (d,): near the prior's centre, then short steps in new directions from the best so far."""
    problem = archive.problem
    draws = archive.draw(200, rng)
    known = np.vstack([archive.points, pending])
    if len(archive.failures.points) and not archive.has_fit:
        return draws[nearest(problem, draws, archive.taken(pending)).argmax()]
    if not len(known):
        middle = np.median(draws, axis=0)
        return _allowed(problem, middle + 0.1 * (draws - middle), draws)[0]

    centre = archive.points[archive.best] if archive.has_fit else known[0].clip(0, 1)
    away = draws - centre
    length = STEP_FROM_START if from_start else FIRST_STEP
    steps = away * np.minimum(1, length / np.linalg.norm(away, axis=1, keepdims=True))
    candidates = _allowed(problem, centre + steps, draws)
    spanned = archive.directions(pending)
    offsets = problem.space.offsets(candidates, known[0])
    novelty = np.linalg.norm(offsets - offsets @ np.linalg.pinv(spanned, 1e-6) @ spanned, axis=1)
    novelty += 0.1 * nearest(problem, candidates, archive.taken(pending))
    return candidates[np.argmax(novelty * (1.01 - archive.failures.chance(candidates)))]


def _allowed(problem: Problem, points: Array, fallback: Array) -> Array:
    allowed = problem.prior.allows(points)
    return points[allowed] if allowed.any() else fallback
