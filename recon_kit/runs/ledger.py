"""A journal as one problem sees it: which runs are usable, and what may be entered."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

from ..problem import Problem, Raw
from . import grids, outputs
from .calls import Outcome
from .journal import Journal
from .journal_file import JournalError
from .outputs import Failure, MisfitError
from .records import Level, Output, Params, Run, checked_params

BYTES_A_NUMBER = 25  # the longest float, with its comma
SPARE_NUMBERS = 100  # room for the rest of a record


class Ledger:
    """Judges each run of one `level` once."""

    def __init__(self, problem: Problem, journal: Journal, level: Level = "fine") -> None:
        self.level = level
        self.problem = problem
        self.journal = journal
        self.failure = cache(partial(outputs.failure, problem))
        if level == "fine":
            self._refuse_another_model()

    def _refuse_another_model(self) -> None:
        """Refuse runs that were usable once, and none of which has the form that this problem needs."""
        never_fitted = {note["id"] for note in self.journal.notes("misfit")}
        runs = [run for run in self.finished if run.id not in never_fitted and self._has_our_fixed_values(run)]
        try:
            check_any_fits(self.problem, runs)
        except MisfitError as error:
            raise MisfitError(
                f"The stored runs do not fit this problem: {error}. Mend it, or use a new journal."
            ) from error

    def _has_our_fixed_values(self, run: Run) -> bool:
        return all(run.params[name] == value for name, value in self.problem.fixed.items())

    def _own(self, runs: list[Run]) -> list[Run]:
        return [run for run in runs if run.level == self.level]

    @property
    def finished(self) -> list[Run]:
        """As `Journal.finished`."""
        return self._own(self.journal.finished)

    @property
    def runs(self) -> list[Run]:
        """As `Journal.runs`."""
        return self._own(self.journal.runs)

    @property
    def pending(self) -> list[Run]:
        """The runs without a result, ready to be called."""
        return [self.callable(run) for run in self._own(self.journal.pending)]

    @property
    def usable(self) -> list[Run]:
        """The runs whose output can be compared with the data, in order of arrival."""
        return [run for run in self.finished if run.values and not self.failure(run)]

    def callable(self, run: Run) -> Run:
        """The run with its parameters as the model gets them."""
        return replace(run, params=self._typed(run.params))

    def _typed(self, params: Mapping[str, Any]) -> Params:
        """What the problem fixes at an int is an int, also in version 1 runs, and what it varies is a float."""
        typed = dict(params)
        for name, value in params.items():
            if name in self.problem.names:
                typed[name] = float(value)
            elif isinstance(self.problem.fixed.get(name), int) and float(value).is_integer():
                typed[name] = int(value)
        return typed

    def complete(self, params: Mapping[str, float]) -> Params:
        """A user's parameters, with the fixed ones that they leave out."""
        return self._typed({**self.problem.fixed, **params})

    # Entering results

    def _accept(self, params: Params, returned: Any) -> Output | str:
        """An output that a user hands in, and still holds if we refuse it."""
        result = outputs.read(returned)
        if isinstance(result, Output):
            outputs.check_jacobian(result, params)
            if not outputs.examine(self.problem, params, result.values):
                self.note_grids(result.values)
        return result

    def add(self, params: Mapping[str, float], returned: Any) -> None:
        """Record a call that was made elsewhere."""
        params = checked_params(self.complete(params), self.journal.names)
        self.journal.add(params, self._accept(params, returned))

    def tell(self, id: int, returned: Any, duration: float | None) -> None:
        """Record a user's output. One that mends an unusable output becomes a further run, so that both are kept."""
        with suppress(JournalError, OSError):  # `finish` raises it, once the result is safe in memory
            self.journal.refresh()
        known = self.journal[id]
        result = self._accept(known.params, returned)
        told = known.ended(result, duration)
        if known.status != "ok" or not self.failure(known):
            self.journal.finish(id, result, duration)
        elif any(run.params == told.params and run.same_result(told) for run in self.finished):
            self.journal.save()
        else:
            self.journal.extend([told])

    def record(self, id: int, outcome: Outcome) -> Failure | None:
        """Record a call of ours, whatever it returned. Derivatives that do not fit are left out."""
        params = self.journal[id].params
        result, failure = outputs.assess(self.problem, params, outcome)
        if isinstance(result, str):
            self.journal.finish(id, result, outcome.duration)
            return failure
        if not failure:
            self.note_grids(result.values)
        elif failure.is_misfit:
            self.journal.note("misfit", id=id)
        try:
            outputs.check_jacobian(result, params)
        except ValueError:
            self.journal.finish(id, Output(result.values), outcome.duration)
            if not failure and not any(run.jacobian for run in self.finished):  # a mistake, then, and not bad luck
                raise
        else:
            self.journal.finish(id, result, outcome.duration)
        return failure

    def check_room(self, results: int) -> None:
        """Raise unless so many more results could be stored."""
        self.journal.check_room(results, BYTES_A_NUMBER * (len(self.problem.likelihood.target) + SPARE_NUMBERS))

    # Grids

    def note_grids(self, raw: Raw) -> None:
        """Note that the stored outputs hold on this problem's grids."""
        for grid in grids.grids(self.problem, raw):
            self.journal.note("grid", **grid)

    def doubt(self) -> str:
        """Why the stored outputs may not stand for this problem's data until a repeated call confirms them."""
        raws = [run.values for run in self.usable if run.values]
        moved = raws and grids.moved(self.problem, raws, self.journal.notes("grid"))
        return f"The stored runs were made for data with other {moved}, and no call has confirmed them" if moved else ""


def check_any_fits(problem: Problem, runs: list[Run]) -> None:
    """Raise `MisfitError` if no run is usable, and some have not the form that the problem needs."""
    misfit = None
    for run in runs:
        if not run.values:
            continue
        try:
            if not outputs.examine(problem, run.params, run.values):
                return
        except MisfitError as error:
            misfit = misfit or error
    if misfit:
        raise misfit
