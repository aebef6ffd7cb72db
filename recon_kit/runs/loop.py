"""`Study.run`: ask, simulate and tell until the goal is reached or the budget is spent."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from . import outputs
from .records import BROKEN_AT_START, BROKEN_LATER, Output, Run
from .workers import Outcome, Pool

if TYPE_CHECKING:
    from ..study import Study

LINGER = 0.15  # of a run's duration
TYPOS = (NameError, AttributeError, KeyError, TypeError, ImportError, SyntaxError, FileNotFoundError)
PATIENCE = 8  # unusable runs at the start that are no longer bad luck


class Loop:
    """Keeps a pool of workers busy. Every result reaches the journal before anything else is done."""

    def __init__(self, study: "Study", pool: Pool, report: Callable[[], Any]) -> None:
        self.study, self.pool, self.report = study, pool, report
        self._errors: list[BaseException | None] = []  # of each failure since the last success

    def run(self, waiting: list[Run], budget: int, stop: threading.Event) -> None:
        """Resume the `waiting` runs, then ask for new ones."""
        study, pool = self.study, self.pool
        try:
            while True:
                self._collect(0)
                free = pool.busy < pool.size and not stop.is_set()
                if free and (waiting or (len(study.journal) < budget and not study.done and not study._pilot.stuck)):
                    run = waiting.pop(0) if waiting else study.ask()[0]
                    pool.submit(run.id, run.params)
                elif pool.busy:
                    duration = self._collect(math.inf)
                    # Runs that began together end together, and a batch chosen with all their results is better.
                    deadline = time.monotonic() + LINGER * duration
                    while pool.busy and (left := deadline - time.monotonic()) > 0:
                        self._collect(left)
                else:
                    return
        finally:  # an interrupt must not lose what has finished
            for id, outcome in pool.collect(0):
                with suppress(ValueError, TypeError, OSError):  # the journal keeps in memory what it cannot save
                    self._tell(id, outcome)

    def _collect(self, wait: float) -> float:
        """Record the calls that finish first, and return the longest one's duration."""
        longest = 0.0
        for id, outcome in self.pool.collect(wait):
            result = self._tell(id, outcome)
            self.report()
            if isinstance(result, str):
                self._errors.append(outcome.error)
                self._give_up_if_broken(result)
            else:
                self._errors.clear()
                self._give_up_if_nothing_can_fit(self.study.problem.read_output(result.values[""].values))
            longest = max(longest, outcome.duration)
        return longest

    def _tell(self, id: int, outcome: Outcome) -> Output | str:
        try:
            result = outcome.reason or outputs.read(self.study.problem, outcome.output)
        except (ValueError, TypeError) as error:
            if not self._results():
                raise  # the run stays pending, for the mended model
            result = str(error)  # such as the short array of a solver that gave up
        self.study.journal.finish(id, result, outcome.duration)
        run = Run(id, {}).ended(result)
        return outputs.failure(self.study.problem, run) or result

    def _results(self) -> list[Any]:
        problem = self.study.problem
        runs = [run for run in self.study.journal.finished if run.values and not outputs.failure(problem, run)]
        return [problem.read_output(run.values[""].values) for run in runs]

    def _give_up_if_broken(self, reason: str) -> None:
        typo = all(isinstance(error, TYPOS) for error in self._errors)
        if len(self._errors) >= (BROKEN_LATER if self._results() else BROKEN_AT_START if typo else PATIENCE):
            raise outputs.blame(f"The model failed {len(self._errors)} times in a row", reason, self._errors[-1])

    def _give_up_if_nothing_can_fit(self, latest: Any) -> None:
        flaw = self.study.problem.likelihood.flaw
        if (cause := flaw(latest)) and len(results := self._results()) >= PATIENCE and all(map(flaw, results)):
            raise ValueError(f"No run can fit the data. {cause}. The journal keeps every finished run.")
