"""How far a study has come, from what its last plan has computed anyway."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..inference import MEND_THE_MODEL, SHARE_LIMIT
from . import coarse_verdict, verdict
from .assessment import Assessment
from .basins import Census
from .coarse_planning import Call, Course
from .exploration import ERROR_LIMIT
from .levels import Levels
from .planning import Plan, State


@dataclass(frozen=True)
class Basin:
    """A place where `descents` ended: its best run's `id`, and that run's -log posterior above the best of all."""

    id: int
    excess: float
    descents: int


@dataclass(frozen=True)
class Progress:
    """The fields of a study's status that the driver knows."""

    stage: str = "start"
    error: float = np.inf
    limit: float = SHARE_LIMIT
    estimates: Mapping[str, tuple[float, float, float]] = field(default_factory=dict)
    basins: Sequence[Basin] = ()
    remaining: int | None = None
    advice: str = ""
    coarse: str = ""
    coarse_bias: float | None = None


def _basins(assessment: Assessment, census: Census) -> list[Basin]:
    archive = assessment.archive
    return [
        Basin(archive.usable[each.row].run.id, float(archive.cost[each.row] - archive.cost.min()), len(each.weights))
        for each in census.minima
        if each.matters or any(each.weights)  # a start that was not followed marks no basin
    ]


def progress_of(assessment: Assessment, plan: Plan, state: State, before: Progress) -> Progress:
    """What the plan did not need to compute stays as it was `before`."""
    computed = vars(assessment)
    progress = replace(before, stage=plan.stage, limit=SHARE_LIMIT)
    census = computed.get("census") or (assessment.hopeful_census if "fates" in computed else None)
    if census:
        progress = replace(progress, basins=_basins(assessment, census))
    if state.goal == "explore":
        error = state.exploration.error if state.exploration else np.inf
        advice = "The surrogate of the prior is not yet accurate: run again with a larger budget."
        progress = replace(progress, error=error, limit=ERROR_LIMIT, remaining=None, advice=advice)
    elif plan.stage != "refinement" and (census or before.stage in ("start", "first runs")):
        remaining, advice = verdict.outlook_of_search(assessment, census, refine=state.goal == "posterior")
        progress = replace(progress, remaining=remaining, advice=advice)
    elif plan.stage == "refinement" and "refinement" in computed:
        refinement = assessment.refinement
        remaining, advice = verdict.outlook_of_refinement(assessment)
        progress = replace(
            progress, error=refinement.share, estimates=refinement.estimates(), remaining=remaining, advice=advice
        )
    if plan.done:
        return replace(progress, stage="done", remaining=0, advice="")
    if plan.stuck:
        stage = "NOT CONVERGED: the model fails inside the posterior"
        return replace(progress, stage=stage, remaining=None, advice=MEND_THE_MODEL)
    return progress


def progress_with_coarse(levels: Levels, call: Call, course: Course, before: Progress) -> Progress:
    """The same when there are coarse runs, or when they may be made."""
    plan = call.plan
    if call.alone:
        progress = progress_of(levels.fine, plan, course.fine, before)
        return replace(
            progress,
            coarse=coarse_verdict.why_unused(levels) if levels.coarse.scored.finished else "",
            coarse_bias=None,
        )
    progress = replace(before, stage=plan.stage, limit=SHARE_LIMIT, remaining=None, coarse="", coarse_bias=None)
    if plan.stage == "refinement" or plan.done or plan.stuck:
        progress = progress_of(levels.guided, plan, course.fine, progress)
    else:
        progress = replace(progress, advice=coarse_verdict.UNFINISHED)
    if plan.done:
        progress = replace(progress, coarse=coarse_verdict.bias_in_words(levels), coarse_bias=levels.bias[1])
    return replace(progress, basins=())
