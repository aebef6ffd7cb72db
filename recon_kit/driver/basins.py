"""Where the descents have ended, and the chance that one more would end in a mode that is not yet known."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..inference import cost_range
from ..problem import Array
from .archive import FAIR, Archive, nearest
from .descent import CLOSE, GOOD_STEP, Step, Trail
from .emulators import reach
from .neighbourhood import ALIKE
from .refinement import Refinement

UNSEEN_LIMIT = 1 / 6  # which four descents reach if they all end alike
DOUBT = 0.5  # surprises that a poor fit adds: it then takes 7 descents
SIGNAL_DOUBT = 2.0  # if its residuals are mostly signal: 16 descents
POOR = 0.5  # the poorness from which the best fit may be a false minimum
MANY_MINIMA = 3  # from which even a good fit may have a rival
FAR = 0.3  # a distance: a descent that had less far to go counts for less
STEERED = 0.5  # the least that a descent counts whose steps were neither foreseen nor enough to learn its slopes
FLOOR = 0.1  # a poor minimum always counts a little, as a sign that the landscape has many
STALL = 0.05  # of the stake: a step that promises less is not taken
PACE = 0.25  # of the stake: a descent that gains less in d + PATIENCE steps is given up
PATIENCE = 2
BLURRED_TRIES = 2  # for each parameter: the runs without a gain after which no blurred step is taken
FOLLOWED = 0.35  # the share of the screened starts, the best, from which a descent sets out
ARRIVAL = 0.25  # of a step's length: a step that ends as close to a better run is heading for it
CLOSE_CALL = 3  # times the posterior's reach in output: a descent that stalls so near the best one persists
LAST_GAIN = 0.1  # the least that its steps must promise
PERSISTENCE = 2  # a factor on its patience
TEST_LENGTH = 0.5  # in sd, of the tests of its slopes: a narrow peak may bend within a few
AWAY = 0.1  # a distance from every fit: nearer places are left to the probes of the neighbourhood
SAME_OUTPUT = 0.3  # of the residuals' norm: poor minima whose outputs differ by less are one


@dataclass(frozen=True)
class Minimum:
    """The `row` of a basin's best run, how much each descent that ended there counts, and whether it may hold mass."""

    row: int
    weights: Sequence[float]
    matters: bool

    @property
    def was_foreseen(self) -> bool:
        """Whether it is a mode whose first run already fitted, as a mirror image does. That is no surprise."""
        return self.matters and self.weights[0] == 0


@dataclass(frozen=True)
class Census:
    """The `minima`, best first, how many descents are still under way, and how poor the best fit is."""

    minima: Sequence[Minimum]
    unfinished: int
    poorness: float
    is_lost: bool
    is_mostly_signal: bool  # whether the best fit's residuals are

    @property
    def descents(self) -> float:
        """How many independent descents have ended."""
        return sum(sum(minimum.weights) for minimum in self.minima)

    @property
    def modes(self) -> int:
        """How many minima may hold mass. There is at least one."""
        return 1 if self.is_lost else max(sum(minimum.matters for minimum in self.minima), 1)

    @property
    def may_have_rival(self) -> bool:
        """Whether the best fit is decent, but either poor or one minimum among many."""
        return bool(self.minima) and not self.is_lost and (self.poorness > POOR or len(self.minima) >= MANY_MINIMA)

    @property
    def prior(self) -> float:
        """Laplace's one surprise, and more for a poor fit, which may be a false minimum."""
        return 1 + self.poorness * (SIGNAL_DOUBT if self.is_mostly_signal else DOUBT)

    @property
    def surprises(self) -> float:
        """How many of the descents should be taken as signs of what is not yet known.

        Those that found a minimum alone are. A poor minimum counts as far as the best fit is poor too, and the best
        basin small. To them we add the prior, and one for each further mode, since modes come in families.
        """
        if not self.minima:
            return self.prior
        elsewhere = 1.0 if self.is_lost else 1 - sum(self.minima[0].weights) / (self.descents + 1)
        # Cubed, or a right fit whose residuals look a little odd by chance could never end a rugged search.
        poor = max(self.poorness**3 * elsewhere**2, FLOOR)
        unforeseen = [minimum for minimum in self.minima if not minimum.was_foreseen]
        alone = [minimum for minimum in unforeseen if np.count_nonzero(minimum.weights) == 1]
        found = sum(sum(minimum.weights) * (1 if minimum.matters else poor) for minimum in alone)
        modes = 1 if self.is_lost else sum(minimum.matters for minimum in unforeseen)
        return self.prior + found + max(modes - 1, 0)

    @property
    def unseen(self) -> float:
        """Good and Turing's estimate of the chance that one more descent would find a new mode that matters."""
        return min(1.0, (self.surprises + self.unfinished) / (self.descents + 2))


def _stake(trail: Trail) -> float:
    """What a descent has yet to gain: its whole misfit, or as much as parts it from a best run that is decent."""
    descent = trail.descent
    archive = descent.archive
    whole = descent.squares / 2
    return whole if archive.is_lost else min(whole, descent.cost - archive.cost.min())


def _is_given_up(trail: Trail, persistence: int = 1) -> bool:
    """Whether a descent gains too slowly. While all fits are bad, every other start must also look promising."""
    descent = trail.descent
    d = descent.archive.d
    costs = np.array([entry.cost for entry in trail.entries])
    patience = persistence * (d + PATIENCE)
    if trail.number == 0:
        costs = np.minimum.accumulate(costs)[d:]  # its first runs were no steps
    elif len(costs) == 1 and trail.number % 2 and descent.archive.is_lost and trail.rank > FOLLOWED:
        return trail.entries[0].time > trail.number  # but the user's starts, which come first, are all followed
    return len(costs) > patience and float(costs[:-patience].min()) - descent.cost < PACE * _stake(trail)


def _off_the_shoulder(trail: Trail) -> Step | None:
    """A blurred step for a descent that has stalled short of a fit, once there is a decent one to compare it with."""
    descent = trail.descent
    then = descent.archive
    in_vain = sum(entry.time > then.times[descent.centre] for entry in trail.entries)
    if then.is_lost or then.within(FAIR)[descent.centre] or in_vain >= BLURRED_TRIES * then.d:
        return None
    return descent.blurred_step


def _persist(trail: Trail) -> Step | None:
    """A step for a descent that has stalled just short of a fit, where small errors of its slopes may hide the way."""
    if _is_given_up(trail, PERSISTENCE):
        return None
    return trail.descent.step(LAST_GAIN) or trail.descent.trial_step(TEST_LENGTH)


def _second_look(landscape: Archive, trail: Trail, has_stalled: bool) -> Step | None:
    """One more step for a descent that would end with an output like the best one, but far from any fit.

    It may be beside another mode, which the runs of the known ones have hidden from its emulator.
    """
    descent = trail.descent
    if landscape.is_lost or nearest(landscape.problem, descent.here, landscape.points[landscape.within(1)])[0] < AWAY:
        return None
    apart = landscape.apart(landscape.best)[descent.centre]
    if has_stalled and apart < CLOSE_CALL * reach(landscape):
        return _persist(trail)
    last_step_was_foreseen = any(descent.foreseen[-1:])
    if last_step_was_foreseen or apart > ALIKE * landscape.variation or _is_given_up(trail):
        return None
    return descent.trial_step(apart / CLOSE)  # so that runs count out to where a fit could lie


def fate(landscape: Archive, trail: Trail, refinement: Callable[[], Refinement]) -> Step | int:
    """A descent's next step, or else the row where it ends: its own best, or another's that it is heading for."""
    course = _course(landscape, trail, refinement)
    if isinstance(course, Step):
        return course
    return _second_look(landscape, trail, has_stalled=course == trail.descent.centre) or course


def _course(landscape: Archive, trail: Trail, refinement: Callable[[], Refinement]) -> Step | int:
    """The same on the word of its emulator."""
    descent = trail.descent
    space = landscape.problem.space
    then = descent.archive
    fits = then.within(1)[descent.centre] and not then.is_lost
    has_arrived = fits and descent.centre != then.best
    if has_arrived:
        return descent.centre
    if _is_given_up(trail):
        return _off_the_shoulder(trail) or descent.centre
    tolerance = max(1.0, STALL * _stake(trail))
    step = descent.step(tolerance)
    # A poor emulator takes its newest run for a minimum, however steep the slope that has led there.
    is_doubtful = step is None and not all(descent.foreseen) and not fits
    if is_doubtful and (onward := descent.onward(tolerance)):
        return onward
    if step is None:  # an exact emulator aims at the very run that has found the optimum
        found = landscape.within(1) & (space.distance(landscape.points, descent.aim[None])[:, 0] < 1e-9)
        if found.any():
            return int(found.argmax())
        return _off_the_shoulder(trail) or descent.centre
    distance = space.distance(landscape.points, step.point[None])[:, 0]
    ahead = (landscape.cost < descent.cost - GOOD_STEP * step.gain) & (distance < ARRIVAL * step.length)
    if ahead.any() and descent.achieved > GOOD_STEP:
        return int(np.flatnonzero(ahead)[landscape.cost[ahead].argmin()])
    # An old descent has a new step if the data have changed. It needs no run to reach a posterior that is known.
    later = landscape.entries[-1]
    if later.run.descent is None and later.time > trail.entries[-1].time and (known := refinement()).accurate:
        inside = known.covers(known.archive.completed(step.point[None]))[0]
        if inside or space.distance(known.points, step.point[None]).min() < ARRIVAL * step.length:
            return int(np.where(known.archive.within(1), distance, np.inf).argmin())
    return step


def _weight(archive: Archive, trail: Trail, end: int) -> float:
    """How much a descent tells of the landscape."""
    first = np.searchsorted(archive.times, next(entry.time for entry in trail.entries if entry.output is not None))
    if trail.number and archive.within(1)[first]:  # it set out from a mode, as a mirror image does
        return 0.0
    if end == trail.descent.centre and not archive.within(1)[end]:  # until its slopes are known, it may only seem stuck
        return min(1.0, (len(trail.entries) - 1) / archive.d)
    travelled = min(1.0, archive.problem.space.distance(trail.entries[0].point[None], archive.full[[end]])[0, 0] / FAR)
    if trail.number and not all(trail.descent.foreseen):  # the runs of a known basin may have drawn it there
        return float(travelled * np.clip((len(trail.entries) - 1) / (archive.d + 1), STEERED, 1))
    return float(travelled)


def take_census(
    archive: Archive,
    landscape: Archive,
    trails: list[Trail],
    fates: Mapping[int, Step | int],
    modes_of: Callable[[Array], Array],
) -> Census:
    """The `trails` run on the `landscape` of the search. What may hold mass is judged in the problem's `archive`.

    `modes_of` numbers the modes that points (n, D) belong to. It is asked only about those that fit alike.
    """
    centres = {trail.number: trail.descent.centre for trail in trails}
    matters = archive.cost < archive.cost.min() + cost_range(archive.problem.space.size)

    def final(row: int) -> int:
        """Follow a run to where its own descent has ended."""
        number = landscape.usable[row].run.descent
        if number is None or matters[row]:
            return row
        end = centres[number] if isinstance(own := fates[number], Step) else own
        return final(end) if landscape.cost[end] < landscape.cost[row] else row

    ends = [
        (final(end), _weight(archive, trail, end)) for trail in trails if isinstance(end := fates[trail.number], int)
    ]
    rows = np.array(sorted({row for row, _ in ends}, key=archive.cost.__getitem__), dtype=int)
    leaders = dict(zip(rows, _leaders(archive, landscape, rows, matters[rows], modes_of)))
    minima = [
        Minimum(leader, [weight for row, weight in ends if leaders[row] == leader], bool(matters[leader]))
        for leader in dict.fromkeys(leaders.values())
    ]
    return Census(minima, len(trails) - len(ends), landscape.poorness, landscape.is_lost, landscape.is_mostly_signal)


def _leaders(
    archive: Archive, landscape: Archive, rows: Array, matters: Array, modes_of: Callable[[Array], Array]
) -> list[int]:
    """For each of the `rows`, which are best first, the first that lies in the same basin.

    Ends that may hold mass are alike in output, so they are told apart by place. Poor ones are told apart by output,
    since a plateau is one basin.
    """
    if not len(rows):
        return []
    if landscape.is_lost:
        same = archive.problem.space.distance(archive.points[rows], archive.points[rows]) < 0.05
        return _first_alike(rows, same)
    channels = landscape.channels(rows)
    residuals = np.linalg.norm(landscape.in_levels(channels, archive.problem.likelihood.target), axis=1)
    apart = np.array([np.linalg.norm(landscape.in_levels(channels, own), axis=1) for own in channels])
    same = apart < SAME_OUTPUT * residuals
    close = archive.problem.space.distance(archive.points[rows], archive.points[rows]) < 0.01
    rivals = matters & matters[:, None] & (apart < SAME_OUTPUT * residuals + 2 * reach(archive))
    if (rivals & ~close).any():
        modes = modes_of(archive.full[rows])
        same = np.where(rivals, modes[:, None] == modes, same)
    return _first_alike(rows, same | close)


def _first_alike(rows: Array, same: Array) -> list[int]:
    leaders: list[int] = []
    for i, row in enumerate(rows):
        leaders.append(leaders[same[i, :i].argmax()] if same[i, :i].any() else int(row))
    return leaders
