"""What a model returned: a result, or a failure in disguise."""

from typing import Any

import numpy as np

from ..problem import Array, Problem
from .records import Output

SENTINELS = (-999.0, -9999.0, -99999.0, -999999.0)


def read(problem: Problem, returned: Any) -> Output | str:
    """The result as read-only arrays, or the reason why it is a failure. Raises if it does not fit the problem."""
    output = returned if isinstance(returned, Output) else Output(returned)
    values = output.values
    if isinstance(values, int | float) and problem.data.size > 1:  # one number in place of the array
        flag = _failure(np.array([float(values)]), problem.data)
        return flag or read(problem, np.array([values]))
    names = [*problem.names, *problem.fixed]
    if unknown := [name for name in output.jacobian if name not in names]:
        raise ValueError(f"the jacobian names {unknown}, but the parameters are {names}")
    values = problem.read_output(values)
    jacobian = {name: problem.read_output(v, f"the derivative by {name}") for name, v in output.jacobian.items()}
    return _failure(values[~np.isnan(problem.data)], problem.data) or Output(values, jacobian)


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
