"""Ask, simulate and tell, until nothing more is asked."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from .calls import Outcome
from .outputs import Failure, blame
from .records import BROKEN_AT_START, BROKEN_LATER, Run
from .workers import Pool

LINGER = 0.15  # of a run's duration: runs that began together end together, and all their results make a better batch
TYPOS = (NameError, ImportError, SyntaxError)  # never how a solver says that a point is too hard
PATIENCE = 8  # other failures at the start that are no longer bad luck


@dataclass
class Loop:
    """Keeps a pool of workers busy. Every result is told before anything else is done."""

    pool: Pool
    ask: Callable[[], Run | None]  # the next run, or None if there is none for now
    tell: Callable[[int, Outcome], Failure | None]
    report: Callable[[], object]  # called after each result
    has_worked: Callable[[], bool]  # whether any run has ever succeeded
    still_works: Callable[[], bool]  # whether one of those succeeds again, which costs a call
    _streak: list[Failure] = field(default_factory=list)  # since the last success
    _coarse: set[int] = field(default_factory=set)  # the ids of calls that say nothing of whether the model works
    _trouble: Exception | None = None

    def run(self, stop: threading.Event) -> None:
        """Make calls until `stop` is set or none is asked for.

        Neither a full disk nor a run of failures abandons the calls under way: they are paid for, and one of them may
        show that the model is sound. Failures are often quick, so they come in first.
        """
        try:
            while True:
                self._collect(0)
                if self.pool.busy < self.pool.size and not stop.is_set() and self._submit():
                    continue
                if self.pool.busy:
                    self._wait()
                elif self._trouble:
                    raise self._trouble
                elif self._seems_broken() and not stop.is_set():
                    self._give_up_if_broken()
                else:
                    return
        finally:  # an interrupt must not lose what has finished
            for id, outcome in self.pool.collect(0):
                with suppress(OSError, ValueError):  # the journal keeps in memory what it cannot save
                    self.tell(id, outcome)

    def _submit(self) -> bool:
        if self._trouble or self._seems_broken():
            return False
        try:
            run = self.ask()
        except Exception as error:
            self._trouble = error
            return False
        if run:
            self.pool.submit(run.id, run.params, run.level)
            if run.level == "coarse":
                self._coarse.add(run.id)
        return run is not None

    def _wait(self) -> None:
        duration = self._collect(math.inf)
        deadline = time.monotonic() + LINGER * duration
        while self.pool.busy and time.monotonic() < deadline:
            self._collect(deadline - time.monotonic())

    def _collect(self, wait: float) -> float:
        """Tell the calls that finish first, and return the longest one's duration."""
        longest = 0.0
        for id, outcome in self.pool.collect(wait):
            longest = max(longest, outcome.duration)
            try:
                failure = self.tell(id, outcome)
            except (OSError, ValueError) as error:
                self._trouble = self._trouble or error
                continue
            if id not in self._coarse:
                self._streak = [*self._streak, failure] if failure else []
            self.report()
        return longest

    def _seems_broken(self) -> bool:
        streak = self._streak
        if not streak:
            return False
        if self.has_worked():
            return len(streak) >= BROKEN_LATER
        if any(failure.is_misfit for failure in streak):
            return True
        only_typos = all(isinstance(failure.error, TYPOS) for failure in streak)
        return len(streak) >= (BROKEN_AT_START if only_typos else PATIENCE)

    def _give_up_if_broken(self) -> None:
        """Failures in a row may be a failing region, so a model that has worked is first tried where it did."""
        if not self.has_worked():
            for failure in self._streak:
                if failure.is_misfit:
                    raise blame("The output does not suit the problem", failure)
        elif self.still_works():
            self._streak = []
            return
        raise blame(f"The model failed {len(self._streak)} times in a row", self._streak[-1])
