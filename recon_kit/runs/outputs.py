"""What a model returned: a result, or a failure in disguise. Which of the two may depend on the data."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..problem import Array, Dataset, Problem, Raw, as_raw
from ..problem.observation import _container
from ..problem.observer import output_name
from .calls import Outcome
from .records import Output, Params, Run

SENTINELS = (-999.0, -9999.0, -99999.0, -999999.0)
SENTINEL_FACTOR = 3  # times the largest datum, beyond which one of those is no value
HUGE_FACTOR = 1e4  # the same for a large round number
HUGE_WITHOUT_DATA = 1e25  # times HUGE_FACTOR, this leaves room for densities per cubic metre
CHEAP_TRIALS = (0.5, 0.25, 0.75, 0.02, 0.98)  # unit values: an output is usable if `observe` can use it at any


class MisfitError(ValueError):
    """An output whose names, shape, labels or unit do not suit the problem."""


class BrokenModelError(RuntimeError, ValueError):
    """The model raises nothing, yet gives no usable values."""


@dataclass(frozen=True)
class Failure:
    """Why a call is of no use. `error` is the model's own exception, or with `is_misfit` ours about its output."""

    reason: str
    error: BaseException | None = None
    is_misfit: bool = False


def assess(problem: Problem, params: Params, outcome: Outcome) -> tuple[Output | str, Failure | None]:
    """What there is to store of a call, and its failure for `problem`, if it is one."""
    result: Output | str = outcome.reason
    try:
        result = outcome.reason or read(outcome.output)
        reason = result if isinstance(result, str) else examine(problem, params, result.values)
    except (ValueError, TypeError) as error:
        return result or str(error), Failure(str(error), error, is_misfit=True)
    return result, Failure(reason, outcome.error) if reason else None


def read(returned: Any) -> Output | str:
    """What a model returned as raw outputs, or the reason why there is nothing to keep. Raises if it is no numbers."""
    output = returned if isinstance(returned, Output) else Output(returned)
    values = as_raw(output.values)
    numbers = _numbers(values)
    if not np.isfinite(numbers).any():
        return _not_finite(numbers) or "the output is empty"
    jacobian = {str(name): as_raw(slope, f"the derivative by {name}") for name, slope in output.jacobian.items()}
    return Output(values, jacobian)


def check_jacobian(output: Output, params: Params) -> None:
    """Refuse derivatives that are not by a parameter, or not shaped like the raw output."""
    if unknown := [name for name in output.jacobian if name not in params]:
        raise ValueError(f"the jacobian names {unknown}, but the parameters are {list(params)}")
    shapes = {key: part.values.shape for key, part in output.values.items()}
    for name, slope in output.jacobian.items():
        for key, part in slope.items():
            if key not in shapes:
                raise ValueError(
                    f"the derivative by {name} has the outputs {list(slope)}, but the model {list(shapes)}"
                )
            if part.values.size != output.values[key].values.size:
                raise ValueError(
                    f"the derivative by {name} has shape {part.values.shape}, but the output {shapes[key]}"
                )


def failure(problem: Problem, run: Run) -> str:
    """Why a finished run is of no use for `problem`. It is empty for a usable run, and for a pending one."""
    if run.status == "failed":
        return run.reason or "no reason was given"
    try:
        return examine(problem, run.params, run.values) if run.values else ""
    except MisfitError as error:
        return str(error)


@np.errstate(all="ignore")
def examine(problem: Problem, params: Params, raw: Raw) -> str:
    """What is wrong with the numbers where the data look, if anything. Raises `MisfitError` if they cannot look."""
    reasons = []
    misfits = []
    for unit in CHEAP_TRIALS if problem.cheap_names else CHEAP_TRIALS[:1]:
        cheap = {name: problem.parameters[name].from_unit(unit) for name in problem.cheap_names}
        try:
            reasons.append(_examine_at(problem, {**params, **cheap}, raw))
        except (ValueError, TypeError) as error:
            misfits.append(error)
        if "" in reasons:
            return ""
    if reasons:
        return reasons[0]
    numbers = _numbers(raw)
    largest = max(np.nanmax(np.abs(dataset.data)) for dataset in problem.datasets.values())
    if numbers.size == 1 and (flag := _sentinel(numbers, largest)):  # one number in place of the array
        return flag
    raise MisfitError(str(misfits[0])) from misfits[0]


def _examine_at(problem: Problem, params: Params, raw: Raw) -> str:
    predicted = problem.predicted(params, raw)
    for name, dataset in problem.datasets.items():
        seen = _seen(predicted[name], dataset)
        flag = _not_finite(seen) or _sentinel(seen, np.nanmax(np.abs(dataset.data)))
        if reason := flag or dataset.likelihood.flaw(predicted[name]):
            return f"{reason} (data set {name!r})" if name else reason
    return _observed_sentinel(problem, params, raw)


def _observed_sentinel(problem: Problem, params: Params, raw: Raw) -> str:
    """`observe` may turn a sentinel into a plausible number, so see whether NaN in its place reaches the data."""
    observed = {name: dataset for name, dataset in problem.datasets.items() if dataset.observe}
    if not observed:
        return ""
    flags = {
        key: np.isin(part.values, SENTINELS) | _is_huge(part.values, HUGE_WITHOUT_DATA) for key, part in raw.items()
    }
    found = np.concatenate([raw[key].values[flagged] for key, flagged in flags.items()])
    if not found.size:
        return ""
    blanked = {key: replace(part, values=np.where(flags[key], np.nan, part.values)) for key, part in raw.items()}
    reason = f"the output holds the sentinel {found[0]:g}"
    try:
        predicted = problem.predicted(params, blanked)
    except ValueError:
        return reason
    return reason if any(_not_finite(_seen(predicted[name], dataset)) for name, dataset in observed.items()) else ""


def _seen(values: Array, dataset: Dataset) -> Array:
    return values[~np.isnan(dataset.data)]


def _numbers(raw: Mapping[str, Any]) -> Array:
    return np.concatenate([part.values.ravel() for part in raw.values()])


def _not_finite(values: Array) -> str:
    if np.isnan(values).any():
        return "the output holds NaN"
    return "the output holds infinity" if np.isinf(values).any() else ""


def _sentinel(values: Array, largest_datum: float) -> str:
    size = np.abs(values)
    flagged = np.isin(values, SENTINELS) & (size > SENTINEL_FACTOR * largest_datum)
    flagged |= _is_huge(values, largest_datum)
    return f"the output holds the sentinel {values[flagged][0]:g}" if flagged.any() else ""


def _is_huge(values: Array, largest_datum: float) -> Array:
    """Flags such as 1e30, 9.99e99 or the largest float: one round number, far beyond the data, in either precision."""
    size = np.abs(values)
    far = np.isfinite(size) & (size > HUGE_FACTOR * largest_datum)
    if not far.any() or np.ptp(size[far]) > 0:
        return np.zeros_like(far)
    number = float(size[far][0])
    has_three_digits = abs(float(f"{number:.2e}") / number - 1) < np.finfo(np.float32).eps
    is_largest = number > 1e300 or number == float(np.finfo(np.float32).max)
    return far & (is_largest or (has_three_digits and number >= 1e9))


def as_returned(problem: Problem, run: Run) -> Any:
    """A usable run's output for its user: an array, or a dict of them."""
    raw = run.values or {}
    observed = [dataset for dataset in problem.datasets.values() if dataset.observe]
    if observed:
        arrays = {key: _container(part, observed[0]) for key, part in raw.items()}
    else:
        arrays = {key: part.values for key, part in raw.items()}
        arrays |= {output_name(name, raw): values for name, values in problem.predicted(run.params, raw).items()}
    return arrays.get("", arrays)


def blame(finding: str, failure: Failure) -> Exception:
    """What to raise for a broken model: its own exception, with its traceback, if there is one."""
    error = failure.error
    if not isinstance(error, Exception):
        error = BrokenModelError(f"{finding}: {failure.reason}")
    error.add_note(f"{finding}. Mend it and run again: the journal keeps every finished run.")
    return error
