"""The check that stored runs still stand for the model, which the user may have edited since."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..problem import Array, Problem, single_threaded
from . import outputs
from .records import Output, Run
from .workers import Params, Pool


def refuse_edited_model(
    problem: Problem,
    stored: list[Run],
    scale: Array,
    noise_of: Any,
    pool: Pool,
    arguments: Callable[[Run], Params],
) -> None:
    """Repeat a stored run, and raise if its output has changed by more than the simulator's own noise."""
    likelihood = problem.likelihood
    if not stored:
        return

    def repeat(runs: list[Run]) -> tuple[Run, Array]:
        for run in runs:  # a call may fail by bad luck
            pool.submit(run.id, arguments(run))
            ((_, outcome),) = pool.collect()
            result = outcome.reason or outputs.read(problem, outcome.output)
            if isinstance(result, Output):
                return run, problem.read_output(result.values[""].values)
        raise outputs.blame("The model now fails where it worked before", str(result), outcome.error)

    @single_threaded()
    def distance(one: Array, other: Array) -> float:
        """The root-mean-square difference of two outputs, in sigma."""
        difference = np.subtract(*likelihood.channels(np.array([one, other]))) / scale
        return float(np.sqrt(np.mean(np.nan_to_num(difference[likelihood.observed], nan=1e100) ** 2)))

    run, fresh = repeat((stored * 4)[:4])
    old, channels = problem.read_output(run.values[""].values), likelihood.observed.sum()
    change = distance(old, fresh)
    if change <= min(1e-5 * distance(old, 2 * old), 0.01):  # rounding
        return
    with single_threaded():
        noise = noise_of()
    if noise and change <= (2 + 6 / np.sqrt(channels)) * noise:  # few channels give a rough estimate of the noise
        return
    could_be_noise = noise is None or change < max(10 * noise, 0.5)  # which only a second call can tell
    if could_be_noise and change <= (1.5 + 30 / channels) * distance(fresh, repeat([run] * 3)[1]):
        return
    size = f"{change:.3g} sigma" if change < 1e50 else "its sign"
    raise ValueError(
        f"The model has changed: run {run.id} now differs from its stored output by {size}. "
        "Start a new Study with a new journal for this model, or restore the model that wrote this one."
    )
