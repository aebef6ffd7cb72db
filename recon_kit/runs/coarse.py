"""The runs of a coarse model: which of them still count, and what they have cost."""

from bisect import bisect_right
from numbers import Real
from typing import Any

from ..problem import Problem
from .calls import Outcome
from .journal import Journal
from .ledger import Ledger
from .outputs import Failure, MisfitError
from .records import Run

COARSE_COST = 0.05  # of a fine call, unless the user says otherwise


def checked_cost(cost: Any) -> float:
    """A user's `coarse_cost`."""
    if not isinstance(cost, Real) or not 0 < float(cost) < 1:
        raise ValueError(f"coarse_cost is a coarse call's cost over a fine one's, between 0 and 1, not {cost!r}")
    return float(cost)


class CoarseLedger(Ledger):
    """Coarse runs only serve the fine ones. Those of a model that has been edited are set aside, and made anew."""

    def __init__(self, problem: Problem, journal: Journal) -> None:
        super().__init__(problem, journal, "coarse")

    def _own(self, runs: list[Run]) -> list[Run]:
        first = max((note["before"] for note in self.journal.notes("coarse set aside")), default=0)
        return [run for run in super()._own(runs) if run.id >= first]

    def set_aside(self) -> None:
        """Leave out all coarse runs so far, from now on."""
        if self.runs:
            self.journal.note("coarse set aside", before=self.journal.next_id())
            self.journal.save()

    def record(self, id: int, outcome: Outcome) -> Failure | None:
        """Raises if the coarse model has never worked, and its output has the wrong form."""
        failure = super().record(id, outcome)
        if failure and failure.is_misfit and not self.usable:
            raise MisfitError(f"The coarse model's output does not suit the problem: {failure.reason}")
        return failure

    def price(self, cost: float) -> None:
        """Note what the coarse runs cost from now on."""
        if [note["cost"] for note in self.journal.notes("coarse cost")[-1:]] != [cost]:
            change = len(self.journal.notes("coarse cost"))  # or a return to an earlier cost would be no new note
            self.journal.note("coarse cost", first=self.journal.next_id(), cost=cost, change=change)

    def spent(self, runs: list[Run]) -> float:
        """What the coarse ones among `runs` have cost, in fine calls, even if they have been set aside."""
        notes = self.journal.notes("coarse cost")
        firsts = [note["first"] for note in notes]
        costs = [COARSE_COST, *(note["cost"] for note in notes)]
        return round(sum(costs[bisect_right(firsts, run.id)] for run in super()._own(runs)), 9)
