"""An assessment in words: the checks, what is missing, and about how many calls that will take."""

import math

import numpy as np

from ..inference import FAILING_LIMIT, MEND_THE_MODEL, SHARE_LIMIT, Check
from ..problem import Array
from .archive import FAIR
from .assessment import Assessment
from .basins import UNSEEN_LIMIT, Census
from .failures import LEAST_REGION
from .refinement import NOISY, Refinement

SHARE_DECAY = 4  # the share falls about as this power of the runs near the posterior
NOISY_DECAY = 0.7  # the same for a noisy simulator
CALLS_A_DESCENT = 2  # until there are some to go by: with an emulator to guide it, most need no more
RUGGED = 0.5  # poorness, and the share of descents that end alone, from which no end of the search is in sight


def calls_to_refine(refinement: Refinement) -> int:
    """About how many more calls the emulator needs near the posterior."""
    archive = refinement.archive
    if refinement.accurate:
        return 0
    near = archive.within(FAIR).sum()
    decay = NOISY_DECAY if refinement.emulator.gp.noise > NOISY else SHARE_DECAY
    growth = min(max(refinement.share / SHARE_LIMIT, 1) ** (1 / decay), 4)
    return math.ceil(max(near * (growth - 1), 2 * archive.d + 4 - near, refinement.untested_ends.sum() / 2, 1))


def calls_to_search(assessment: Assessment, census: Census) -> int:
    """About how many more calls the descents need, if they find nothing new."""
    if assessment.local:
        return (assessment.archive.d + 2) * census.unfinished
    lengths = [len(trail.entries) for trail in assessment.trails[1:]]
    each = (sum(lengths) + CALLS_A_DESCENT) / (len(lengths) + 1)
    lasting = census.surprises
    if not census.is_lost:  # the next descent that ends in the best basin takes that off the count
        lasting = min(lasting, census.prior + census.descents * UNSEEN_LIMIT)
    return math.ceil(each * max(lasting / UNSEEN_LIMIT - 2 - census.descents, census.unfinished, 0))


def _place(assessment: Assessment, point: Array) -> str:
    values = assessment.problem.space.params(point)
    return ", ".join(f"{name} = {values[name]:.6g}" for name in assessment.problem.names)


def _more(calls: int, assessment: Assessment) -> str:
    budget = assessment.archive.calls + calls
    return f"That takes about {calls} more {'call' if calls == 1 else 'calls'}: run again with a budget above {budget}."


def outlook_of_refinement(assessment: Assessment) -> tuple[int, str]:
    """About how many calls the emulator still needs, and a sentence or two on what is missing."""
    refinement = assessment.refinement
    names = assessment.problem.space.names
    if not refinement.budget.known:
        finding = "The runs are too few to tell the surrogate's error."
    elif refinement.share > SHARE_LIMIT:
        worst = names[refinement.budget.shares(refinement.points).argmax()]
        size = f"{refinement.share:.2g} sd" if refinement.share < 1 else "1 sd or more"
        finding = f"The surrogate's error could still move the estimates by {size}, most of all {worst}."
    elif refinement.untested_ends.any():
        side, axis = divmod(int(refinement.untested_ends.argmax()), assessment.archive.d)
        finding = f"No run has yet tested the {'lower' if side else 'upper'} end of the posterior of {names[axis]}."
    else:
        finding = "The surrogate is accurate at the data, but not yet in their gaps, or where the model has failed."
    calls = max(calls_to_refine(refinement), 1)
    return calls, f"{finding} {_more(calls, assessment)}"


def outlook_of_search(assessment: Assessment, census: Census | None, refine: bool) -> tuple[int | None, str]:
    """The same while the search goes on, with an allowance for refinement if that is to follow.

    There is no `census` during the first runs.
    """
    archive = assessment.archive
    refinement = max(3 * archive.d + 2 - (archive.within(FAIR).sum() if archive.has_fit else 0), 1)
    calls = int(refinement) if refine else 1
    if census is None:
        calls += 4 * (archive.d + 1)
        return calls, f"The search has hardly begun. {_more(calls, assessment)}"
    if census.poorness > RUGGED and len(census.minima) > 3 and census.surprises > RUGGED * census.descents:
        return None, (
            f"The best fit is poor, and the descents end in {len(census.minima)} different minima, so a better one "
            f"probably exists. That may take as many calls again: run with a budget of {2 * archive.calls}, or give "
            "narrower bounds or a start= near the answer."
        )
    if census.unfinished:
        finding = f"A descent is still under way, towards {_place(assessment, assessment.unfinished[0][1].point)}."
    else:
        finding = f"Too few descents have looked for other modes: {_tally(census)}."
    calls += calls_to_search(assessment, census)
    return calls, f"{finding} {_more(calls, assessment)}"


def _surrogate_error(assessment: Assessment) -> Check:
    refinement = assessment.refinement
    remedy = outlook_of_refinement(assessment)[1]
    return Check.of("surrogate error", refinement.share, SHARE_LIMIT, remedy, "fail", bad=not refinement.accurate)


def _tally(census: Census) -> str:
    minima = census.minima
    total = sum(np.count_nonzero(minimum.weights) for minimum in minima)
    here = sum(np.count_nonzero(minimum.weights) for minimum in minima if minimum.matters)
    return f"{here} of {total} independent descents ended here" if total else "no independent descent has ended yet"


def _evidence(assessment: Assessment) -> str:
    if assessment.local:
        return "The search was local: other basins than those of the starts were not looked for."
    if assessment.unseen == assessment.census.unseen:
        return f"{_tally(assessment.census).capitalize()}."
    vouched = f"surrogate of the whole box vouches for {1 - assessment.survey.unvouched:.0%} of all descents."
    return f"{_tally(assessment.census)}, and a {vouched}" if assessment.census.descents else f"A {vouched}"


def search_check(assessment: Assessment) -> Check:
    remedy = outlook_of_search(assessment, assessment.census, refine=not assessment.refinement.accurate)[1]
    if assessment.unseen <= UNSEEN_LIMIT and assessment.untried is not None:
        place = _place(assessment, assessment.untried.point)
        remedy = f"A fit as good or better may lie near {place}. {_more(assessment.archive.d + 1, assessment)}"
    failed = not assessment.searched
    evidence = _evidence(assessment)
    return Check.of("search for other modes", assessment.unseen, UNSEEN_LIMIT, remedy, "fail", failed, evidence)


def _failed_runs(assessment: Assessment) -> Check:
    failing = assessment.refinement.failing
    share, where = assessment.archive.failures.region()
    if failing > FAILING_LIMIT or share < LEAST_REGION:
        return Check.of("failed runs", failing, FAILING_LIMIT, MEND_THE_MODEL, "fail")
    remedy = (
        f"The model fails {where}, in about {share:.0%} of the prior, so a mode there would not be seen: mend it "
        "and run again, or exclude that region by bounds or a constraint."
    )
    return Check.of("failed runs", share, LEAST_REGION, remedy, bad=True)


def checks(assessment: Assessment) -> list[Check]:
    """The rows of `Posterior.checks` that are about the runs."""
    found = [_surrogate_error(assessment), search_check(assessment), _failed_runs(assessment)]
    if wrong := [assessment.problem.names[axis] for axis in assessment.archive.distrusted]:
        remedy = f"The runs contradict the derivatives by {', '.join(wrong)}, which were set aside: check the Jacobian."
        found.append(Check.of("derivatives", len(wrong), 0, remedy))
    return found
