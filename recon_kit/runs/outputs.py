"""What a model returned: a result, or a failure in disguise."""

from typing import Any

import numpy as np

from ..problem import Array, Problem, as_raw
from .records import Output, Run

SENTINELS = (-999.0, -9999.0, -99999.0, -999999.0)


def read(problem: Problem, returned: Any) -> Output | str:
    """What a model returned as raw outputs, or the reason why there is nothing to keep.

    Raises if it could not fit the problem whatever its numbers.
    """
    output = returned if isinstance(returned, Output) else Output(returned)
    values = as_raw(output.values)
    numbers = np.concatenate([part.values.ravel() for part in values.values()])
    only_a_flag = numbers.size == 1 and problem.data.size > 1
    if (only_a_flag or not np.isfinite(numbers).any()) and (reason := _failure(numbers, problem.data)):
        return reason
    names = [*problem.names, *problem.fixed]
    if unknown := [name for name in output.jacobian if name not in names]:
        raise ValueError(f"the jacobian names {unknown}, but the parameters are {names}")
    problem.read_output(values[""].values)
    jacobian = {str(name): as_raw(slope, f"the derivative by {name}") for name, slope in output.jacobian.items()}
    for name, slope in jacobian.items():
        problem.read_output(slope[""].values, f"the derivative by {name}")
    return Output(values, jacobian)


def failure(problem: Problem, run: Run) -> str:
    """Why a finished run is of no use for `problem`. It is empty for a usable run, and for a pending one."""
    if run.values is None:
        return run.reason or ("no reason given" if run.status == "failed" else "")
    try:
        values = problem.read_output(run.values[""].values)
    except (ValueError, TypeError) as error:
        return str(error)
    return _failure(values[~np.isnan(problem.data)], problem.data)


def _failure(values: Array, data: Array) -> str:
    if not np.isfinite(values).all():
        return f"the output holds {'NaN' if np.isnan(values).any() else 'infinity'}"
    size, top = np.abs(values), np.nanmax(np.abs(data))
    # Flags are round numbers far beyond the data: 1e30, 9.99e99 or the largest float, in either precision.
    leading = size / 10 ** np.floor(np.log10(np.maximum(size, 1)) + 1e-6)
    round_ = (np.abs(leading * 100 - np.round(leading * 100)) < 2e-5) & (size > 9e8)
    huge = (round_ & (size > 1e4 * top)) | (size > 1e300) | (size == float(np.finfo(np.float32).max))
    if (huge & (size > 1e4 * top)).any() and (np.ptp(size[size > 1e4 * top]) == 0):
        return f"the output holds the sentinel {values[huge][0]:g}"
    flagged = np.isin(values, SENTINELS) & (size > 3 * top)
    return f"the output holds the sentinel {values[flagged][0]:g}" if flagged.any() else ""


def blame(finding: str, reason: str, error: BaseException | None) -> Exception:
    """What to raise for a broken model: its own exception, with its traceback, if there is one."""
    error = error if isinstance(error, Exception) else RuntimeError(f"{finding}: {reason}")
    error.add_note(f"{finding}. Mend it and run again: the journal keeps every finished run.")
    return error
