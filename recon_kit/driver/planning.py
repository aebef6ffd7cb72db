"""Which point to simulate next, and when to stop: `step(state, assessment, pending) -> (plan, state)`.

The stages, in their order of precedence: the opening; the descents that are under way; new descents until the
search may end; and refinement. Choosing points knows nothing of running them.
"""

import warnings
from dataclasses import dataclass, replace

import numpy as np

from ..inference import SHARE_LIMIT, cost_range
from ..problem import Array
from ..runs.records import BROKEN_LATER
from .archive import Archive, nearest
from .assessment import Assessment
from .basins import POOR, UNSEEN_LIMIT, Census
from .descent import RADIUS, Descent
from .emulators import beside_posterior
from .exploration import Exploration
from .failures import LEAST_REGION
from .opening import opening
from .ridges import up_the_valley
from .survey import NEW_PLACE
from .verdict import calls_to_refine

GOALS = ("posterior", "map", "explore")
MAP_TOLERANCE = 1e-3  # in -log posterior
EARLY_MAP_TOLERANCE = 0.02  # before other basins have been looked for
BATCH_RUNS = 20  # beside the posterior, from which one assessment serves for more than one point
BATCH_SHARE = 0.25  # of the calls that seem to be needed: the most that are chosen at once
ROUGHLY_KNOWN = 1.0  # a share, below which the posterior is known well enough for spare workers to follow its leads
SAME_POINT = 1e-9
SUSPICIOUS_STREAK = BROKEN_LATER // 2 + 1  # failures in a row


@dataclass(frozen=True)
class Pending:
    """The runs under way: their points (p, d), and the numbers of their descents."""

    points: Array
    descents: tuple[int | None, ...]


@dataclass(frozen=True)
class Plan:
    """The next point (d,), and its descent's number. It is not needed if the goal is `done`, or if we are `stuck`.

    An `idle` one only fills the time until the runs under way have ended.
    """

    point: Array
    stage: str
    descent: int | None = None
    done: bool = False
    stuck: bool = False
    idle: bool = False


@dataclass(frozen=True)
class Polish:
    """The descent that finishes the best fit under the problem's own error model, and the step that it waits for."""

    descent: Descent
    asked: Array | None = None


@dataclass(frozen=True)
class State:
    """What planning remembers. It saves effort, and has no say in a posterior's verdict."""

    starts: Array  # (s, d), the user's
    goal: str = "posterior"
    only_searches: bool = False  # as a coarse model does, before the fine one has a part
    resumed: bool = True  # no point has been chosen yet, so the runs may already be enough
    retry_after: int = -1  # the number of runs when the user may last have mended the model
    polish: Polish | None = None
    polished_cost: float = np.inf  # the best cost when the last polish ended
    queue: tuple[Array, ...] = ()  # points that refinement has chosen in advance
    exploration: Exploration | None = None  # a quick one, warm-started from the one before


type Result = tuple[Plan, State]


def step(state: State, assessment: Assessment, pending: Pending) -> Result:
    """The next call, and the state to go on with once it has been asked for."""
    archive = assessment.archive
    rng = np.random.default_rng([assessment.seed, len(archive.finished), len(pending.points)])
    try:
        plan, state = _opening(state, assessment, pending, rng) or _for_goal(state, assessment, pending, rng)
    except (np.linalg.LinAlgError, FloatingPointError) as error:  # one more run will change what defeats our algebra
        warnings.warn(f"No point could be planned ({error}), so one near the best run is tried.", stacklevel=1)
        near = archive.points[archive.best] + 0.1 * (archive.draw(20, rng) - archive.points[archive.best])
        plan = Plan(np.vstack([near[archive.problem.prior.allows(near)], archive.draw(1, rng)])[0], "search")
    if _keeps_failing(archive, pending):  # a success beside the best run shows that places fail, and not the model
        plan = Plan(archive.points[archive.best], plan.stage, None, plan.done, plan.stuck)
    return replace(plan, point=unpaid(archive, plan.point, pending, rng)), replace(state, resumed=False)


def _keeps_failing(archive: Archive, pending: Pending) -> bool:
    lately = archive.entries[-SUSPICIOUS_STREAK:]
    if not archive.has_fit or any(entry.output is not None for entry in lately):
        return False
    return bool(nearest(archive.problem, archive.points[[archive.best]], pending.points)[0] > 1e-3)


def unpaid(archive: Archive, point: Array, pending: Pending, rng: np.random.Generator) -> Array:
    """The point, or one beside it if it has been tried."""
    tried = np.vstack([pending.points, *(entry.point[: archive.d] for entry in archive.entries)])
    if nearest(archive.problem, point[None], tried)[0] > 1e-12:
        return point
    draw = archive.draw(1, rng)
    nudged = point + 1e-4 * (draw - point)
    return (nudged if archive.problem.prior.allows(nudged)[0] else draw)[0]


def new_number(archive: Archive, pending: Pending) -> int:
    numbers = [run.descent for run in archive.finished] + list(pending.descents)
    return 1 + max((number for number in numbers if number is not None), default=-1)


def _opening(state: State, assessment: Assessment, pending: Pending, rng: np.random.Generator) -> Result | None:
    archive = assessment.archive
    tried = np.vstack([pending.points, *(entry.point[: archive.d] for entry in archive.entries)])
    untried = state.starts[nearest(archive.problem, state.starts, tried) > SAME_POINT]
    if len(untried):
        return Plan(untried[0], "first runs", new_number(archive, pending)), state
    if archive.ready:
        return None
    number = archive.usable[archive.best].run.descent if archive.has_fit else None
    point = opening(archive, pending.points, len(state.starts) > 0, rng)
    return Plan(point, "first runs", number or 0), state


def _for_goal(state: State, assessment: Assessment, pending: Pending, rng: np.random.Generator) -> Result:
    if state.goal == "explore":
        return _explore(state, assessment, pending, rng)
    if plan := _retry(state, assessment, pending):
        return plan, state
    if state.goal == "posterior" and (state.resumed or _only_stragglers(assessment)) and assessment.converged:
        return _refine(state, assessment, pending)
    if state.queue and not pending.points.size and assessment.archive.cost.min() > _improvement(state, assessment):
        return Plan(state.queue[0], "refinement"), replace(state, queue=state.queue[1:])
    state = replace(state, queue=())
    plan, state = _search(state, assessment, pending)
    if plan:
        return plan, state
    if state.goal == "posterior":
        return _refine(state, assessment, pending)
    plan, state = _polish(state, assessment, pending, MAP_TOLERANCE)
    if plan:
        return plan, state
    assert state.polish is not None
    point, sure = replace(state.polish.descent, archive=assessment.archive).slope_test(pending.points, rng)
    return Plan(point, "search", done=sure and state.polish.asked is None), state


def _only_stragglers(assessment: Assessment) -> bool:
    """Whether the descents under way are few, and all set out before there was a fit that could have led them."""
    archive = assessment.archive
    found = archive.times[archive.within(1)][0]
    early = [trail.entries[0].time < found for trail, _ in assessment.unfinished]
    return bool(early) and all(early) and assessment.hopeful_census.unseen <= UNSEEN_LIMIT


def _improvement(state: State, assessment: Assessment) -> float:
    """A cost below which the best fit is a new one."""
    return state.polished_cost - cost_range(assessment.archive.d)


def _retry(state: State, assessment: Assessment, pending: Pending) -> Plan | None:
    """One run in a failing region, whenever the user may have mended the model."""
    archive = assessment.archive
    failures = archive.failures
    if state.retry_after != len(archive.finished) or len(pending.points) or failures.region()[0] < LEAST_REGION:
        return None
    deepest = failures.points[nearest(archive.problem, failures.points, archive.points).argmax()]
    return Plan(deepest, "other basins", new_number(archive, pending))


def _search(state: State, assessment: Assessment, pending: Pending) -> tuple[Plan | None, State]:
    """A step of a descent or the start of one; None if the search may end, as far as it can be told without a lead."""
    archive = assessment.archive
    landscape = assessment.landscape
    free = [(trail, step) for trail, step in assessment.unfinished if trail.number not in pending.descents]
    leading = [trail for trail, _ in assessment.unfinished if trail.descent.centre == landscape.best]
    if leading and free and free[0][0] is leading[0]:
        return Plan(free[0][1].point, "search", leading[0].number), state

    leader = next((trail for trail in assessment.trails if trail.descent.centre == landscape.best), None)
    paused = leader is not None and landscape.is_lost and not assessment.local
    if state.goal == "map" and not leading and not paused:  # so that a spent budget leaves the optimum at hand
        plan, state = _polish(state, assessment, pending, EARLY_MAP_TOLERANCE)
        if plan:
            return plan, state
    if leader and not leading and not paused and landscape is archive:  # its own descent has polished it
        state = replace(state, polished_cost=min(state.polished_cost, archive.cost.min()))
    unpolished = not leading and archive.cost.min() < _improvement(state, assessment)
    if unpolished and not paused:
        plan, state = _polish(state, assessment, pending, 1.0)
        if plan:
            return plan, state

    if free:
        return Plan(free[0][1].point, "other basins", free[0][0].number), state
    if not assessment.local and (point := _next_start(state, assessment, pending)) is not None:
        return Plan(point, "other basins", new_number(archive, pending)), state
    return _polish(state, assessment, pending, 1.0) if unpolished and paused else (None, state)


def _next_start(state: State, assessment: Assessment, pending: Pending) -> Array | None:
    """Where one more descent should set out, if one is needed even when those under way find nothing new."""
    ended = {trail.number for trail in assessment.trails} - {trail.number for trail, _ in assessment.unfinished}
    under_way = len({*pending.descents} - ended - {None})

    def falls_short(census: Census) -> bool:
        unseen = min(1, census.surprises / (census.descents + under_way + 2))
        return unseen > UNSEEN_LIMIT and unseen * assessment.survey.unvouched > UNSEEN_LIMIT

    census = assessment.hopeful_census
    needed = falls_short(census)
    # A rough emulator breaks one broad posterior into many modes, so they are counted after a refinement, if any.
    if not needed and (state.goal == "map" or state.only_searches or assessment.refinement.accurate):
        needed = falls_short(assessment.census)
    if not needed and state.goal != "map":
        return None
    survey = assessment.survey
    number = new_number(assessment.archive, pending)
    if census.is_lost:
        lead = survey.next_decade(pending.points)
    elif needed and census.poorness > POOR and number % 2 == 0:  # a poor fit can give lead after lead, all in vain
        lead = None
    else:
        lead = survey.lead(assessment.starts, pending.points, census.modes)
    if lead is not None or not needed:
        return lead
    if census.may_have_rival:
        starts = up_the_valley(min((trail.descent for trail in assessment.trails), key=lambda descent: descent.cost))
        tried = np.vstack([assessment.starts, pending.points])
        if len(starts := starts[nearest(assessment.problem, starts, tried) > NEW_PLACE]):
            return starts[0]
    return survey.start(number, pending.points)


def _polish(state: State, assessment: Assessment, pending: Pending, least_gain: float) -> tuple[Plan | None, State]:
    """A step downhill from the best run, if one promises more than `least_gain`."""
    archive = assessment.archive
    polish = state.polish
    if polish and polish.asked is not None:
        if nearest(archive.problem, polish.asked[None], pending.points)[0] < 1e-3:
            return None, state
        points = np.array([entry.point for entry in archive.entries])
        entry = archive.entries[archive.problem.space.distance(points, polish.asked[None]).argmin()]
        polish = Polish(polish.descent.after(archive, entry))
    if polish is None or polish.descent.centre != archive.best:
        polish = Polish(Descent(archive, archive.best, RADIUS, least_gain))
    elif polish.descent.least_gain != least_gain or polish.descent.archive is not archive:
        polish = Polish(replace(polish.descent, archive=archive, least_gain=least_gain))
    step = polish.descent.step(least_gain)
    if step is None:
        return None, replace(state, polish=polish, polished_cost=archive.cost.min())
    return Plan(step.point, "search"), replace(state, polish=Polish(polish.descent, step.point))


def follow_up(assessment: Assessment, pending: Pending) -> Plan | None:
    """A run where the posterior points to a further mode."""
    lead = assessment.lead(pending.points)
    if lead is None:
        return None
    return Plan(lead.point, "other basins", new_number(assessment.archive, pending) if lead.needs_descent else None)


def _refine(state: State, assessment: Assessment, pending: Pending) -> Result:
    archive = assessment.archive
    refinement = assessment.refinement
    is_refined = refinement.settled and not refinement.gaps_are_open
    done = is_refined and assessment.converged
    # A lone worker follows leads last, when fewest are left. Spare workers can save those rounds.
    leads_are_due = is_refined or (len(pending.points) > 0 and refinement.share < ROUGHLY_KNOWN)
    if leads_are_due and not done and (plan := follow_up(assessment, pending)):
        return plan, state
    point = refinement.propose(pending.points)
    if is_refined:
        return Plan(point, "refinement", done=done, idle=True), state
    last = archive.entries[-1]
    if refinement.hopeless and last.output is None and last.time >= state.retry_after:
        return Plan(point, "refinement", stuck=True), state
    # With many runs, one more changes the emulator little, so an assessment can serve for several.
    points = [point]
    if refinement.share > SHARE_LIMIT and not len(pending.points):
        worth = (beside_posterior(archive).sum() / BATCH_RUNS) ** 2  # as an assessment's time grows
        for _ in range(int(min(worth, BATCH_SHARE * calls_to_refine(refinement)))):
            points.append(refinement.propose(np.array(points)))
    return Plan(point, "refinement"), replace(state, queue=tuple(points[1:]))


def _explore(state: State, assessment: Assessment, pending: Pending, rng: np.random.Generator) -> Result:
    """The goal is reached only if the assessment's own exploration, which starts cold, says so."""
    earlier = state.exploration
    if earlier is None or len(assessment.archive) % 10 == 0:  # lest an early misjudgement of the kernel last
        exploration = assessment.exploration
    elif earlier.archive is assessment.archive:
        exploration = earlier
    else:
        exploration = Exploration.of(assessment.archive, earlier.emulator, rng)
    state = replace(state, exploration=exploration)
    if exploration.settled:
        exploration = assessment.exploration
    return Plan(exploration.propose(pending.points), "exploration", done=exploration.settled), state
