"""The checks and the words of a verdict for which there were coarse runs."""

from dataclasses import replace

from ..inference import Check
from . import verdict
from .levels import Levels

UNFINISHED = "The search is not over, or fine runs have yet to bear it out: run again with a larger budget."
LEAST_BIAS = 0.3  # sd: the particles cannot tell a smaller one from none


def bias_in_words(levels: Levels) -> str:
    """How far off the coarse model alone would have been."""
    name, shift = levels.bias
    if shift < LEAST_BIAS:
        return f"The coarse model alone would have been off by less than {LEAST_BIAS} sd."
    size = f"{shift:.1f}" if shift < 10 else f"{shift:,.0f}"
    return f"The coarse model alone would have been off by {size} sd, in {name}."


def why_unused(levels: Levels) -> str:
    """Why a result rests on the fine runs alone."""
    return f"The coarse model was dropped: {levels.flaw}." if levels.flaw else "The coarse runs are not in use."


def checks(levels: Levels) -> list[Check]:
    """As `verdict.checks`, with a row for the coarse model."""
    if not levels.uses_coarse:
        return [*verdict.checks(levels.fine), Check("coarse model", verdict="pass", evidence=why_unused(levels))]
    search = verdict.search_check(levels.excused)
    search = replace(search, evidence=f"With the coarse model, {search.evidence[0].lower()}{search.evidence[1:]}")
    if not levels.searched:
        search = replace(search, verdict="fail", remedy=UNFINISHED)
    found = [search if check.name == search.name else check for check in verdict.checks(levels.guided)]
    return [*found, Check("coarse model", levels.bias[1], verdict="pass", evidence=bias_in_words(levels))]
