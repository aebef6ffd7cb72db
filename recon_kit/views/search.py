"""What a study's search has seen: the picture and the words that `plot.convergence` and `monitor` share."""

from typing import Any

import numpy as np
from pandas import DataFrame

from ..problem.display import Table
from ..status import Status
from ..study import Study
from .canvas import BLUE, GREEN, GREY, VERMILION

MAX_BASINS = 6  # that are numbered or listed: a rugged landscape has dozens


def finished_runs(study: Study) -> tuple[DataFrame, DataFrame]:
    """Their parameters, and their outcomes.

    Those are each one's `call` (from 1), whether it `failed`, the `reason`, and its cost's `excess` over the best.
    """
    runs = study.runs
    # A parameter may have taken a column's name.
    columns = ("status", "reason", "cost", "level")
    status, reason, cost, level = (f"{key}_" if key in study.journal.names else key for key in columns)
    if level in runs:
        runs = runs[runs[level] == "fine"]
    runs = runs[runs[status] != "pending"]
    costs = runs[cost].astype(float).replace(np.inf, np.nan)
    outcomes = {
        "call": np.arange(1, len(runs) + 1),
        "failed": runs[status] == "failed",
        "reason": runs[reason],
        "excess": costs - costs.min(),
    }
    return runs, DataFrame(outcomes)


def draw_search(axes: Any, outcomes: DataFrame, status: Status) -> None:
    """Each call's distance from the best, the best run of each basin, and the calls that remain."""
    calls = outcomes.call.to_numpy()
    excess = outcomes.excess.to_numpy()
    axes.set_yscale("symlog", linthresh=1, linscale=0.7)
    axes.plot(calls, excess, "o", color=GREY, ms=3, label="each call")
    axes.step(calls, np.fmin.accumulate(excess), where="post", color=BLUE, label="best so far")
    if len(failed := calls[outcomes.failed]):
        top = axes.get_xaxis_transform()
        axes.plot(failed, [0.96] * len(failed), "x", color=VERMILION, transform=top, label="failed")
    if status.basins:
        places = [(outcomes.call.get(basin.id, np.nan), basin.excess) for basin in status.basins]
        axes.plot(*zip(*places), "D", color=GREEN, ms=6, mfc="none", mew=1.3, label="best of a basin")
        for number, place in enumerate(places[:MAX_BASINS], 1):
            axes.annotate(str(number), place, (4, 4), textcoords="offset points", color=GREEN, fontsize=9)
    last = len(calls) + (status.remaining or 0)
    if status.remaining:
        axes.axvspan(len(calls) + 0.5, last + 0.5, color=BLUE, alpha=0.12, lw=0, label="calls to come")
    axes.set(xlim=(0, last + 1), ylim=(-0.3, 3 * np.fmax.reduce(excess, initial=1)))
    axes.set_ylabel("−log posterior\nabove the best")
    axes.locator_params("x", integer=True)
    axes.locator_params("y", numticks=7)


def outlook(status: Status) -> str:
    """As "3 basins found, about 20 more calls", or nothing while neither is known."""
    parts = []
    if status.basins:
        parts.append(f"{counted(len(status.basins), 'basin')} found")
    if status.remaining:
        parts.append(f"about {counted(status.remaining, 'more call')}")
    return ", ".join(parts)


def basin_table(study: Study, status: Status) -> Table:
    """A column for each of the best basins, with its misfit and the parameters of its best run."""
    basins = status.basins[:MAX_BASINS]
    params = {run.id: run.params for run in study.journal.finished}
    rows = [
        ["basin", *(str(number) for number in range(1, len(basins) + 1))],
        ["−log posterior above the best", *(f"{basin.excess:.3g}" for basin in basins)],
        ["descents that ended there", *(str(basin.descents) for basin in basins)],
    ]
    for name in study.problem.names:
        rows.append([name, *(f"{params[basin.id][name]:.6g}" for basin in basins)])
    return rows


def counted(count: int, noun: str) -> str:
    """As "1 call" or "2 calls"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
