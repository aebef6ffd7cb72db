"""Which model to call next, and where, when there is a coarse one beside the fine one.

The coarse model is searched as any model is. Fine runs then pursue its minima, and refinement calls whichever model
gains more for its cost. If the coarse model proves useless, the fine one is planned for alone.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ..inference import SHARE_LIMIT
from ..problem import Array
from ..runs.records import Level
from .archive import Archive, nearest
from .levels import Levels
from .planning import SAME_POINT, Pending, Plan, State, follow_up, new_number, step, unpaid
from .pursuit import VISITED, Errand
from .refinement import Refinement
from .smoothing import far_point, runs_needed

TRIAL_COST = 2  # in fine calls: what the search may spend without a good fit before fine runs test the coarse model
TRIAL_RUNS = 60  # the same in coarse runs, however cheap they are, since they take our own time
TRIAL_CALLS = 3  # fine ones, each time that the search has spent so much again
MAX_SEARCH = 1000  # coarse runs, beyond which our own time would outweigh what they save
TRIES = 3  # failures at one point, after which it is not bad luck
RUNS_A_CALL = 4  # times d + 1: the most coarse runs that are worth one fine call, however cheap they are
ROUGH_SHARE = 0.3  # sd: how well the posterior must be known before fine runs are spread over it
RUNS_A_PENDING = 3  # finished fine runs, for each that is chosen without the results of the others


@dataclass(frozen=True)
class Course:
    """What planning remembers: a state for each model, and how far it has come. It has no say in a verdict."""

    fine: State
    coarse: State
    stage: str = "search"  # then "pursuit" and "refinement", or "alone" once the coarse model is given up
    pursuits: float = 0.0  # the effort, in fine calls, that has gone into following minima


@dataclass(frozen=True)
class Call:
    """A plan for one of the models."""

    plan: Plan
    level: Level = "fine"
    alone: bool = False  # whether the coarse runs had no part in it


type Result = tuple[Call, Course]
type Waiting = Mapping[Level, Pending]


def step_with_coarse(course: Course, levels: Levels, pending: Waiting, cost: float | None) -> Result:
    """The next call, and the course to go on with. Without a `cost`, only the fine model may be called."""
    if course.fine.goal == "explore" or course.stage == "alone" or levels.flaw:
        return _alone(course, levels, pending)
    if course.fine.resumed and levels.fine_can_tell and not levels.uses_coarse and levels.fine.converged:
        return _alone(course, levels, pending)
    if cost is None:
        return (_guided if levels.searched else _alone)(course, levels, pending)
    try:
        call, course = _twin(course, levels, pending) or _in_stages(course, levels, pending, cost)
    except np.linalg.LinAlgError, FloatingPointError:  # runs that defeat our algebra: one more will change them
        call = _filler(levels, pending, idle=False)
    return call, replace(course, fine=replace(course.fine, resumed=False))


def _alone(course: Course, levels: Levels, pending: Waiting) -> Result:
    plan, state = step(course.fine, levels.fine, pending["fine"])
    return Call(plan, alone=True), replace(course, fine=state)


def _give_up(course: Course, levels: Levels, pending: Waiting) -> Result:
    return _alone(replace(course, stage="alone"), levels, pending)


def _guided(course: Course, levels: Levels, pending: Waiting) -> Result:
    """Fine runs alone, but without a search of their own."""
    starts = course.fine.starts
    plan, state = step(replace(course.fine, starts=starts[:0]), levels.guided, pending["fine"])
    return Call(plan), replace(course, fine=replace(state, starts=starts))


def _rng(levels: Levels, pending: Waiting) -> np.random.Generator:
    counts = [len(each.scored.finished) for each in (levels.fine, levels.coarse)]
    return np.random.default_rng([levels.fine.seed, *counts, *(len(each.points) for each in pending.values())])


def _filler(levels: Levels, pending: Waiting, idle: bool = True) -> Call:
    """A cheap run anywhere."""
    point = levels.coarse.scored.draw(1, _rng(levels, pending))[0]
    return Call(Plan(point, "coarse search", idle=idle), "coarse")


def _failures_at(archive: Archive, point: Array, within: float) -> int:
    failed = [entry.point[: archive.d] for entry in archive.entries if entry.output is None]
    return int((archive.problem.space.distance(np.reshape(failed, (-1, archive.d)), point[None]) < within).sum())


def _twin(course: Course, levels: Levels, pending: Waiting) -> Result | None:
    """A coarse run at the point of a fine one."""
    coarse = levels.coarse.scored
    points = np.vstack([levels.single, pending["fine"].points])
    known = np.vstack([coarse.points, pending["coarse"].points])
    for point in points[nearest(coarse.problem, points, known) > SAME_POINT]:
        if _failures_at(coarse, point, SAME_POINT) < TRIES:
            return Call(Plan(point, "correction"), "coarse"), course
    return None


def _in_stages(course: Course, levels: Levels, pending: Waiting, cost: float) -> Result:
    """Each stage is left behind once it is over, which saves our time. Before the end, all are looked at again."""
    if course.stage == "refinement":
        call, course = _refine(course, levels, pending, cost)
        if not call.plan.done or course.stage == "alone" or levels.searched:
            return call, course
        course = replace(course, stage="pursuit" if levels.excused.searched else "search")
    if course.stage == "search" and (result := _search(course, levels, pending, cost)):
        return result
    if result := _pursue(replace(course, stage="pursuit"), levels, pending, cost):
        return result
    call, course = _refine(replace(course, stage="refinement"), levels, pending, cost)
    if call.plan.done and course.stage != "alone" and not levels.searched:
        return _in_stages(replace(course, stage="search"), levels, pending, cost)
    return call, course


def _run(errand: Errand, course: Course, levels: Levels, pending: Waiting) -> Result:
    if errand.level == "coarse":
        return Call(Plan(errand.point, "correction"), "coarse"), course
    fine = levels.fine.scored
    if _failures_at(fine, errand.point, VISITED) >= TRIES:
        return _give_up(course, levels, pending)
    return Call(Plan(unpaid(fine, errand.point, pending["fine"], _rng(levels, pending)), "correction")), course


def _search(course: Course, levels: Levels, pending: Waiting, cost: float) -> Result | None:
    """A step of the search with the coarse model, or None if that may end."""
    assessment = levels.excused
    coarse = assessment.archive
    plan, state = step(course.coarse, assessment, pending["coarse"])
    may_end = plan.stage == "refinement" or (course.coarse.resumed and plan.stage != "first runs")
    if may_end and assessment.searched:
        return None
    if coarse.calls > MAX_SEARCH:
        return _give_up(course, levels, pending)
    is_new_descent = plan.stage == "other basins" and plan.descent == new_number(coarse, pending["coarse"])
    if is_new_descent and (errand := _trial(levels, pending, cost)):
        return _run(errand, course, levels, pending)
    if plan.stage == "refinement":
        if len(pending["coarse"].points):
            return _filler(levels, pending), course
        plan = follow_up(assessment, pending["coarse"]) or plan
    plan = Plan(plan.point, "coarse search", plan.descent)
    return Call(plan, "coarse"), replace(course, coarse=replace(state, queue=()))


def _trial(levels: Levels, pending: Waiting, cost: float) -> Errand | None:
    """A poor fit keeps the search going. Fine runs can tell whether the coarse model is biased, useless or right."""
    coarse = levels.coarse.scored
    fine = levels.fine.scored
    due = min(TRIAL_COST / cost, TRIAL_RUNS) * (1 + fine.calls // TRIAL_CALLS)
    if coarse.calls < due or len(pending["fine"].points) or not levels.excused.hopeful_census.poorness:
        return None
    if errand := levels.first_errand or levels.rival_errand:
        return None if nearest(fine.problem, errand.point[None], pending["coarse"].points)[0] < VISITED else errand
    first = coarse.points[np.isfinite(coarse.cost)][:1]  # where the fine model's own search would begin
    untried = nearest(fine.problem, first, fine.taken(first[:0]))[0] > VISITED
    return Errand(first[0], "fine") if untried and levels.best_fit.is_lost else None


def _pursue(course: Course, levels: Levels, pending: Waiting, cost: float) -> Result | None:
    """A call on the way from a coarse minimum to a fine one, or None if they have all been followed."""
    problem = levels.fine.problem
    under_way = np.vstack([each.points for each in pending.values()])
    waiting = False
    for errand in levels.errands():
        if nearest(problem, errand.point[None], under_way)[0] < VISITED:
            waiting = True
        elif course.pursuits > 2 * (problem.space.d + 2 + len(levels.search.census.minima)):  # as long as a descent
            return _give_up(course, levels, pending)
        else:
            effort = 1 if errand.level == "fine" else _effort(levels, cost)
            return _run(errand, replace(course, pursuits=course.pursuits + effort), levels, pending)
    return (_filler(levels, pending), course) if waiting else None


def _refine(course: Course, levels: Levels, pending: Waiting, cost: float) -> Result:
    fine = pending["fine"].points
    coarse = pending["coarse"].points
    assert levels.correction is not None
    if len(levels.single):  # its twin is under way, or has failed
        return (_filler(levels, pending), course) if len(coarse) else _guided(course, levels, pending)
    chosen = levels.guided.refinement
    if chosen.hopeless or (chosen.settled and course.fine.goal == "map"):
        return _guided(course, levels, pending)
    if chosen.settled and not chosen.gaps_are_open:
        return Call(Plan(chosen.propose(fine), "refinement", done=True)), course
    if (far := _far_run(levels, coarse, cost)) is not None:
        return Call(Plan(far, "refinement"), "coarse"), course

    level, refinement = _best_buy(levels, pending, cost)
    idle = level == "fine" and len(fine) >= max(levels.correction.missing, len(levels.fine.scored) // RUNS_A_PENDING, 1)
    if idle:
        level = "coarse"
        refinement = levels.part(level)
    archive = (levels.fine if level == "fine" else levels.coarse).scored
    point = unpaid(archive, refinement.propose(pending[level].points), pending[level], _rng(levels, pending))
    return Call(Plan(point, "refinement", idle=idle), level), course


def _best_buy(levels: Levels, pending: Waiting, cost: float) -> tuple[Level, Refinement]:
    """The level whose next run gains most for its cost, and the refinement that knows where."""
    assert levels.correction is not None
    whole = levels.refinement
    cheap = levels.part("coarse")
    dear = levels.part("fine")
    chosen = levels.guided.refinement
    if levels.correction.missing:
        is_cheap_better = cheap.share > ROUGH_SHARE
    elif chosen is not whole and chosen.share < dear.share:  # no coarse run could catch up with it
        return "fine", chosen
    elif whole.share <= SHARE_LIMIT:  # only the ends, the failures or the gaps in the data are left
        is_cheap_better = whole.settled and cheap.gaps_are_open
        dear = whole
    else:
        cheap_gain = cheap.gains(pending["coarse"].points).max() if cheap.budget.known else np.inf
        is_cheap_better = cheap_gain > cost * dear.gains(pending["fine"].points).max()
    # A noisy coarse model could take any number of runs, so those after the search may cost only as much as the fine.
    affordable = levels.later_runs * _effort(levels, cost) < len(levels.fine.scored) + TRIAL_COST
    return ("coarse", cheap) if is_cheap_better and affordable else ("fine", dear)


def _far_run(levels: Levels, pending: Array, cost: float) -> Array | None:
    """A point for the smooth emulator of a rough coarse model, if that needs one and would cost less than it saves."""
    assert levels.correction is not None
    d = levels.fine.scored.d
    if not levels.correction.is_rough or levels.guided.refinement.share <= SHARE_LIMIT or cost * runs_needed(d) > d:
        return None
    if len(levels.spaced_rows) + len(pending) >= runs_needed(d) or levels.later_runs > RUNS_A_CALL * runs_needed(d):
        return None
    return far_point(levels.coarse.scored, levels.refinement, pending)


def _effort(levels: Levels, cost: float) -> float:
    """The cost of a coarse run, with a floor for our own time."""
    return max(cost, 1 / (RUNS_A_CALL * (levels.fine.scored.d + 1)))
