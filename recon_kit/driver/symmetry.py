"""Places that a good fit points to: where a symmetry would repeat it, or a wide range could hide a better one."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from ..problem import Array, Parameter, Problem

ON_BOUND = 0.02  # of a range
FLAT = 0.3  # of a range: good fits that spread so far lie on a plateau
LAST_DECADE = 1e-5  # of a range


def _overlap(one: Parameter, other: Parameter) -> bool:
    return one.unit == other.unit and one.low < other.high and other.low < one.high


def swaps(problem: Problem) -> list[tuple[list[int], list[int]]]:
    """Pairs of lists of slow parameters that may play the same part.

    They are those whose names differ only in an index, as (a1, tau1) and (a2, tau2), or whose bounds are the same.
    """
    parameters = problem.space.parameters[problem.space.slow]
    indexed: dict[str, dict[str, int]] = defaultdict(dict)
    alike = defaultdict(list)
    for axis, (name, parameter) in enumerate(zip(problem.names, parameters)):
        if match := re.fullmatch(r"(.*?)(\d+)(\D*)", name):
            indexed[match[2]][match[1] + "#" + match[3]] = axis
        alike[parameter.low, parameter.high, parameter.log, parameter.unit].append(axis)
    if len(indexed) == len(parameters):  # they are merely numbered, as b1 to b5
        indexed.clear()
    found = []
    for one, other in combinations(indexed.values(), 2):
        stems = [stem for stem in one if stem in other]
        if stems and all(_overlap(parameters[one[stem]], parameters[other[stem]]) for stem in stems):
            found.append(([one[stem] for stem in stems], [other[stem] for stem in stems]))
    by_name = [{*one, *other} for one, other in found]
    for size in sorted({len(group) for group in alike.values()}):
        groups = [group for group in alike.values() if len(group) == size]
        for i, j in combinations(range(size), 2):
            pair = ([group[i] for group in groups], [group[j] for group in groups])
            if not any(axes >= {*pair[0], *pair[1]} for axes in by_name):
                found.append(pair)
    return sorted(found, key=lambda pair: -len(pair[0]))


def _moved(point: Array, axes: list[int], values: list[float]) -> Array:
    image = point.copy()
    image[axes] = values
    return image


def swapped(problem: Problem, mode: Array) -> Array:
    """(n, d): a mode (d,) with like parameters swapped."""
    parameters = problem.space.parameters
    values = problem.space.physical(mode)
    images = [
        _moved(mode, one + other, [parameters[to].to_unit(values[of]) for to, of in zip(one + other, other + one)])
        for one, other in swaps(problem)
    ]
    return _allowed(problem, images)


def swaps_among(problem: Problem, starts: Array, runs: Array) -> int:
    """How many of the `starts` (s, d) are one of the `runs` (N, d) with like parameters swapped."""
    count = 0
    for start in starts:
        images = swapped(problem, start)
        moved = problem.space.distance(images, start[None])[:, 0] > 1e-6
        count += bool((problem.space.distance(images[moved], runs) < 1e-6).any())
    return count


def mirrored(problem: Problem, modes: Array, good: Array) -> Array:
    """(n, d): modes (k, d) with a sign changed, or at the far end of a range if `good` runs (m, d) lie on its bound."""
    images = []
    for axis, parameter in enumerate(problem.space.parameters[problem.space.slow]):
        if parameter.low < 0 < parameter.high:
            images += [_moved(mode, [axis], [parameter.to_unit(-parameter.from_unit(mode[axis]))]) for mode in modes]
        if not parameter.periodic and not parameter.log:  # it may be an angle that was not declared so
            for bound in (0, 1):
                run = good[np.abs(good[:, axis] - bound).argmin()]
                if abs(run[axis] - bound) < ON_BOUND:
                    images.append(_moved(run, [axis], [1 - bound]))
    return _allowed(problem, images)


def decades(problem: Problem, good: Array, tried: Array) -> Iterator[Array]:
    """The next decade towards 0 of each linear range over which `good` runs (m, d) are flat, unless it was `tried`.

    A rate on [0, 1000] may do all its work below 5, where no draw ever falls.
    """
    for axis, parameter in enumerate(problem.space.parameters[problem.space.slow]):
        lowest = good[good[:, axis].argmin()]
        unit = lowest[axis]
        starts_at_zero = not parameter.log and 0 <= parameter.low < unit / 10 * parameter.span
        image = _moved(lowest, [axis], [unit / 10])
        beside = problem.space.distance(tried, image[None])[:, 0] < ON_BOUND + unit / 3
        below = beside & (tried[:, axis] > 0) & (tried[:, axis] < unit / 3)
        if starts_at_zero and np.ptp(good[:, axis]) > FLAT and unit > LAST_DECADE and not below.any():
            yield from _allowed(problem, [image])


def _allowed(problem: Problem, images: list[Array]) -> Array:
    points = np.reshape(images, (-1, problem.space.d))
    return points[problem.prior.allows(points)]
