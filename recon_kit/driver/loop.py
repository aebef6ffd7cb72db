"""`Study.run`: ask, simulate and tell until the goal is reached or the budget is spent."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from ..problem import Array
from . import outputs
from .archive import BROKEN_AT_START, BROKEN_LATER
from .journal import Output, Run
from .workers import Outcome, Pool

if TYPE_CHECKING:
    from .study import Study

LINGER = 0.15  # of a run's duration
TYPOS = (NameError, AttributeError, KeyError, TypeError, ImportError, SyntaxError, FileNotFoundError)
PATIENCE = 8  # unusable runs at the start that are no longer bad luck


class Loop:
    """Keeps a pool of workers busy. Every result reaches the journal before anything else is done."""

    def __init__(self, study: "Study", pool: Pool, stop: threading.Event, report: Callable[[], Any]) -> None:
        self.study, self.pool, self.stop, self.report = study, pool, stop, report
        self._untold: list[Outcome] = []
        self._failures: list[Outcome] = []  # since the last success

    def run(self, waiting: list[Run], budget: int) -> None:
        """Resume the `waiting` runs, then ask for new ones."""
        study, pool = self.study, self.pool
        try:
            while True:
                self._tell(pool.collect(0) if pool.capacity > 1 else [])
                free = pool.busy < pool.capacity and not self.stop.is_set()
                if free and (waiting or (len(study.journal) < budget and not study.done)):
                    run = waiting.pop(0) if waiting else study.ask()[0]
                    pool.submit(run.id, study.arguments(run))
                elif pool.busy:
                    self._tell(first := pool.collect(None))
                    # Runs that began together end together, and a batch chosen with all their results is better.
                    patience = time.monotonic() + LINGER * max(outcome.duration for outcome in first)
                    while pool.busy and (left := patience - time.monotonic()) > 0:
                        self._tell(pool.collect(left))
                else:
                    return
        finally:  # an interrupt must not lose what has finished
            for outcome in [*self._untold, *pool.close()]:
                with suppress(ValueError, TypeError):
                    self._record(outcome)

    def _tell(self, outcomes: list[Outcome]) -> None:
        self._untold += outcomes
        while self._untold:
            outcome = self._record(self._untold[0])
            del self._untold[0]
            self._failures = [*self._failures, outcome] if outcome.reason else []
            self.report()
            self._give_up_if_broken()
            self._give_up_if_errorless()

    def _worked_before(self) -> bool:
        return any(run.status == "ok" for run in self.study.journal.finished)

    def _record(self, outcome: Outcome) -> Outcome:
        journal = self.study.journal
        try:
            result = outcome.reason or outputs.read(self.study.problem, outcome.output)
        except (ValueError, TypeError) as error:
            if not self._worked_before():
                raise  # the run stays pending, for the mended model
            result = str(error)  # such as the short array of a solver that gave up
        if isinstance(result, Output):
            journal.tell(outcome.id, result, outcome.duration)
            return outcome
        journal.fail(outcome.id, result, outcome.duration)
        return replace(outcome, reason=result)

    def _give_up_if_broken(self) -> None:
        if not self._failures:
            return
        typo = all(isinstance(outcome.error, TYPOS) for outcome in self._failures)
        if len(self._failures) >= (BROKEN_LATER if self._worked_before() else BROKEN_AT_START if typo else PATIENCE):
            _raise(self._failures[-1], f"The model failed {len(self._failures)} times in a row")

    def _give_up_if_errorless(self) -> None:
        """No run can fit if sigma vanishes in all of them, or if LogNormal meets a zero in each."""
        likelihood = self.study.problem.likelihood
        results = [run.values for run in self.study.journal.finished if run.values is not None]
        if len(results) >= PATIENCE and all(map(likelihood.flaw, results)):
            raise ValueError(f"No run can fit: {likelihood.flaw(results[-1])}. The journal keeps every finished run.")

    def verify(self, runs: list[Run], scale: Array, noise: Callable[[], float | None]) -> None:
        """Repeat a stored run, and refuse a model that no longer gives its output.

        `noise` gives the simulator's own in units of `scale`, or None if the stored runs cannot tell.
        """
        problem, (run, fresh) = self.study.problem, self._repeat(runs)
        assert run.values is not None
        change = outputs.mismatch(problem, run.values, fresh, scale)
        rounding = min(1e-5 * outputs.mismatch(problem, run.values, run.values * 2, scale), 0.01)
        if change <= rounding:
            return
        # Few channels make a rough estimate of the noise, so they get a wider margin.
        margin, known = 2 + 6 / np.sqrt(problem.likelihood.observed.sum()), noise()
        if known and change <= margin * known:
            return
        if known is None or change < max(10 * known, 0.5):  # only a second call tells noise from an edit
            scatter = outputs.mismatch(problem, fresh, self._repeat([run] * 3)[1], scale)
            if change <= (1.5 + 30 / problem.likelihood.observed.sum()) * scatter:
                return
        size = f"{change:.3g} sigma" if change < 1e50 else "its sign"
        raise ValueError(
            f"The model has changed: run {run.id} now differs from its stored output by {size}. "
            "Start a new Study with a new journal for this model, or restore the model that wrote this one."
        )

    def _repeat(self, runs: list[Run]) -> tuple[Run, Array]:
        for run in runs:  # a call may fail by bad luck
            self.pool.submit(run.id, self.study.arguments(run))
            (outcome,) = self.pool.collect(None)
            result = outcome.reason or outputs.read(self.study.problem, outcome.output)
            if isinstance(result, Output):
                return run, np.asarray(result.values)
        _raise(replace(outcome, reason=str(result)), "The model now fails where it worked before")


def _raise(outcome: Outcome, finding: str) -> NoReturn:
    """Raise the model's own exception, with its traceback, if there is one."""
    error = outcome.error if isinstance(outcome.error, Exception) else RuntimeError(f"{finding}: {outcome.reason}")
    error.add_note(f"{finding}. Mend it and run again: the journal keeps every finished run.")
    raise error
