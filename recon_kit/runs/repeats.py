"""Calls that repeat a stored run, outside the budget, and what the journal remembers of them."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..problem import Raw
from . import outputs
from .edits import EditCheck, Fit, ModelChangedError
from .ledger import Ledger
from .outputs import Failure
from .records import Params, Run
from .workers import Pool

TRIES = 4  # repeats that must fail in a row, at different runs, before it is no longer bad luck


@dataclass(frozen=True)
class _Unfitted:
    """Stands in for a fit where a problem has no run of its own yet, as after a change of a fixed value."""

    run: Run
    params: Params
    cost: float = 0.0


class Repeats:
    """Makes the repeats of one study, or hands them out for a loop by hand.

    `fits` gives the usable runs, best first. `count` is the number made so far, and `under_way` says whether one is.
    """

    def __init__(self, ledger: Ledger, fits: Callable[[], Sequence[Fit]]) -> None:
        self.count = 0
        self.under_way = False
        self._ledger = ledger
        self._fits = fits
        self._by_hand: EditCheck | None = None
        self._blamed: Exception | None = None  # the model's own, of any type

    def _candidates(self) -> Sequence[Fit]:
        problem = self._ledger.problem
        middle = {name: parameter.from_unit(0.5) for name, parameter in problem.parameters.items()}
        return self._fits() or [_Unfitted(run, middle | run.params) for run in self._ledger.usable[-TRIES:]]

    def verify(self, pool: Pool, stop: threading.Event, report: Callable[[], object]) -> None:
        """Raise if the pool's model is not the one that made the stored runs. `report` is called around each repeat."""
        fits = self._candidates()
        if not fits:
            return
        journal = self._ledger.journal
        checked = {note["first"] for note in journal.notes("checked")}
        adopted = [note for note in journal.notes("adopted") if note["first"] not in checked]
        groups = [range(note["first"], note["first"] + note["count"]) for note in adopted]
        if groups:
            groups.append(range(groups[0].start))
        if not self._carry_out(EditCheck(self._ledger.problem, fits, also=groups), pool, stop, report):
            return
        self._confirm(fits[0].run)
        for note in adopted if self._ledger.level == "fine" else ():
            journal.note("checked", first=note["first"])
        journal.save()
        report()

    def holds(self, pool: Pool, stop: threading.Event, report: Callable[[], object]) -> bool:
        """As `verify`, but it answers rather than raises."""
        try:
            self.verify(pool, stop, report)
        except Exception as error:
            if error is self._blamed or isinstance(error, ModelChangedError):
                return False
            raise
        return True

    def _carry_out(self, check: EditCheck, pool: Pool, stop: threading.Event, report: Callable[[], object]) -> bool:
        """Returns False if it was stopped."""
        failures = 0
        while run := check.next:
            if stop.is_set():
                return False
            result = self._repeat(run, pool, report)
            if not isinstance(result, Failure):
                failures = 0
                check.tell(run, result)
                continue
            failures += 1
            if failures == TRIES:
                self._blamed = outputs.blame("The model now fails where it worked before", result)
                raise self._blamed
            check.fail(run)
        return True

    def still_works(self, pool: Pool, report: Callable[[], object]) -> bool:
        """Whether the model gives an output where it has given one before."""
        return not isinstance(self._repeat(self._candidates()[0].run, pool, report), Failure)

    def _repeat(self, run: Run, pool: Pool, report: Callable[[], object]) -> Raw | Failure:
        self.under_way = True
        try:
            report()
            outcome = pool.call(self._ledger.callable(run).params, run.level)
        finally:
            self.under_way = False
        self.count += 1
        result, failure = outputs.assess(self._ledger.problem, run.params, outcome)
        if failure or isinstance(result, str):
            return failure or Failure(str(result))
        return result.values

    def _confirm(self, run: Run) -> None:
        if run.values:
            self._ledger.note_grids(run.values)

    # By hand. A repeat is not in the journal, so its id is negative: ~id is that of the stored run.

    def _check_by_hand(self) -> EditCheck:
        """Of one run, as `ask` and `tell` may each be a new process, which knows of no earlier repeat."""
        self._by_hand = self._by_hand or EditCheck(self._ledger.problem, self._candidates(), one_run=True)
        return self._by_hand

    def ask(self) -> list[Run]:
        """The repeat that would confirm the stored outputs."""
        run = self._check_by_hand().next
        return [self._ledger.callable(Run(~run.id, run.params))] if run else []

    def fail(self, id: int) -> None:
        """Take note that a repeat gave no output."""
        self.count += 1
        self._check_by_hand().fail(self._ledger.journal[~id])

    def tell(self, id: int, returned: Any) -> None:
        """Take a repeat's output. Raises if the model has changed."""
        run = self._ledger.journal[~id]
        result = outputs.read(returned)
        if isinstance(result, str) or outputs.examine(self._ledger.problem, run.params, result.values):
            self.fail(id)
            return
        self.count += 1
        check = self._check_by_hand()
        self._by_hand = None  # a refusal starts it afresh, for the restored model
        check.tell(run, result.values)
        if check.next:
            self._by_hand = check
        else:
            self._confirm(run)
            self._ledger.journal.save()
