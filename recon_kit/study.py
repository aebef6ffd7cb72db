"""A problem and the journal of its simulator's runs."""

import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from numbers import Real
from os import PathLike
from typing import Any

import numpy as np
lazy from pandas import DataFrame

from .driver.pilot import Fit, Pilot
from .driver.results import Surrogate
from .inference import Check, Posterior
from .problem import Problem, single_threaded
from .problem.display import Card, Displayed
from .runs import adoption, outputs
from .runs.calls import Model, Outcome
from .runs.cluster import NoWorkerError
from .runs.coarse import COARSE_COST, CoarseLedger, checked_cost
from .runs.journal import MAX_RUNS, Journal
from .runs.ledger import Ledger
from .runs.loop import Loop
from .runs.outputs import Failure
from .runs.program import Program
from .runs.records import Level, Params, Run
from .runs.recovery import Recovery
from .runs.repeats import Repeats
from .runs.table import runs_table
from .runs.workers import Pool
from .status import CHECKING, Status, reporter

CONFIRM = "call run, or ask and tell, which repeats one of them"


class Study(Displayed):
    """Chooses simulator calls for `problem` and keeps their results.

    `journal` is the path of the file that stores the runs, or None to keep them in memory only. `start` is
    a nominal design, or a list of them, to simulate first. With `search="local"` only their basins are searched.
    """

    def __init__(
        self,
        problem: Problem,
        journal: str | PathLike | Journal | None,
        *,
        seed: int = 0,
        start: Any = None,
        search: str = "global",
    ) -> None:
        if not isinstance(problem, Problem):
            raise TypeError(f"a Study needs a Problem, not {type(problem).__name__}")
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise ValueError(f"seed must be a whole number from 0 up, not {seed!r}")
        self.seed = int(seed)
        self._pilot = Pilot(problem, self.seed, start, search)
        if not isinstance(journal, Journal):
            journal = Journal(journal, [*problem.names, *problem.fixed])
        self.journal = journal
        self._ledger = Ledger(problem, journal)
        self._repeats = Repeats(self._ledger, self._fits)
        self._coarse = CoarseLedger(problem, journal)
        self._coarse_repeats = Repeats(self._coarse, partial(self._fits, "coarse"))
        self._lock = threading.RLock()
        self._stop = threading.Event()
        self._running = False

    @property
    def problem(self) -> Problem:
        """For another one on the same runs, see `reuse`."""
        return self._pilot.problem

    def reuse(self, problem: Problem) -> Study:
        """A study of other data, priors or errors that shares this one's journal, even one in memory."""
        self.problem.check_same_model(problem)
        return Study(problem, self.journal, seed=self.seed, **self._pilot.search_options(problem))

    def adopt(
        self,
        path: str | PathLike | Journal | Study,
        *,
        values: Mapping[str, float] | None = None,
        renamed: Mapping[str, str] | None = None,
    ) -> Study:
        """Copy the finished runs of another journal, or of another study, that this one lacks.

        `values` gives what each new parameter was in them. `renamed` maps old names to new ones, of parameters or
        of outputs; a model's one array has the name "".
        """
        with self._lock:
            adoption.adopt(self._ledger, path.journal if isinstance(path, Study) else path, values or {}, renamed or {})
        return self

    @contextmanager
    def _current(self) -> Iterator[Pilot]:
        """Catch up with the journal, and keep other threads out meanwhile."""
        with self._lock, single_threaded():
            self.journal.refresh()
            self._pilot.update(self._ledger.finished + self._coarse.finished, self._pending)
            yield self._pilot

    def _fits(self, level: Level = "fine") -> list[Fit]:
        with self._current() as pilot:
            return pilot.fits(level)

    @property
    def _pending(self) -> list[Run]:
        return sorted(self._ledger.pending + self._coarse.pending, key=lambda run: run.id)

    def _ledger_of(self, id: int) -> Ledger:
        with suppress(ValueError):  # either ledger refuses an unknown id
            return self._coarse if self.journal[id].level == "coarse" else self._ledger
        return self._ledger

    def _offer(self, goal: str, coarse_cost: float | None) -> None:
        """Set the goal, and the cost of a coarse call if there can be any."""
        if coarse_cost is not None and goal == "explore":
            raise ValueError('a coarse model serves the goals "posterior" and "map": to explore, leave it out')
        with self._current() as pilot:
            pilot.aim(goal)
            pilot.offer(coarse_cost)
            if coarse_cost is not None:
                self._coarse.price(coarse_cost)

    # The loop by hand

    @property
    def done(self) -> bool:
        """Whether the finished runs reach the goal: that of the last `run` or `ask`, at first the posterior."""
        with self._current() as pilot:
            return not self._ledger.doubt() and pilot.done

    @property
    def pending(self) -> list[Run]:
        """The runs that were asked for and not yet told, also those from before a restart."""
        self.journal.refresh()
        return self._pending

    def ask(self, n: int = 1, *, goal: str | None = None, coarse_cost: float | None = None) -> list[Run]:
        """n new points to simulate, each with `id` and `params`, chosen with the pending ones in mind.

        With a `coarse_cost`, each has a `level`, "fine" or "coarse", which says which model to call.
        While the stored outputs await confirmation for data with another x, it gives one stored run to repeat.
        """
        n = _count("n", n, 0)
        self.journal.check_limit(n)
        with self._current() as pilot:
            self._offer(goal or pilot.goal, None if coarse_cost is None else checked_cost(coarse_cost))
            if self._coarse.doubt():  # cheaper to make anew than to confirm by hand
                self._coarse.set_aside()
            if self._ledger.doubt():
                return self._repeats.ask()[:n]
            return [self._ask() for _ in range(n)]

    def _ask(self) -> Run:
        with self._current() as pilot:
            request = pilot.take()
            return self._ledger.callable(self.journal.ask(request.params, request.descent, request.level))

    def tell(self, id: int, output: Any, duration: float | None = None) -> None:
        """Record a run's output, or an `Output`. NaN or a sentinel where the data look makes it a failed run."""
        if self._is_repeat(id):
            self._repeats.tell(id, output)
            return
        self._refuse_to_mix()
        self._ledger_of(id).tell(id, output, duration)

    def fail(self, id: int, reason: str) -> None:
        """Record that a run gave no output."""
        if self._is_repeat(id):
            self._repeats.fail(id)
        else:
            self.journal.finish(id, str(reason))

    def add(self, params: Mapping[str, float], output: Any) -> None:
        """Import a simulation made elsewhere. Fixed parameters may be left out."""
        self._refuse_to_mix()
        self._ledger.add(params, output)

    def _is_repeat(self, id: Any) -> bool:
        return isinstance(id, int | np.integer) and int(id) < 0 and any(run.id == ~id for run in self._ledger.usable)

    def _refuse_to_mix(self) -> None:
        if doubt := self._ledger.doubt():
            raise ValueError(f"{doubt}, so no output can join them yet: first {CONFIRM}")

    # The loop that makes the calls itself

    def run(
        self,
        model: Model,
        budget: int,
        *,
        goal: str = "posterior",
        workers: int = 1,
        executor: Executor | None = None,
        timeout: float | None = None,
        progress: bool | Callable[[Status], Any] = True,
        verify: bool = True,
        coarse: Model | None = None,
        coarse_cost: float = COARSE_COST,
    ) -> Study:
        """Call `model` until `goal` is reached or the journal holds `budget` runs.

        `goal` is "posterior", "map" or "explore" (the whole prior). `workers` calls run at once, in processes
        of our own or on `executor`, and one fails after `timeout` seconds. `progress` is a bar, or a function
        that gets each `Status`. With `verify`, stored runs are first repeated to catch an edited model.

        `coarse` is a cheaper version of the model with the same outputs, each of whose runs counts `coarse_cost`
        against the budget. It does the search and shapes the surrogate, but the result is that of `model`.
        """
        if not callable(model):
            raise TypeError(f"model must be a function of the parameters, not {type(model).__name__}")
        if coarse is not None and not callable(coarse):
            raise TypeError(f"coarse must be a function of the parameters, not {type(coarse).__name__}")
        coarse_cost = checked_cost(coarse_cost)
        if timeout is not None and not timeout > 0:
            raise ValueError(f"timeout must be a positive number of seconds, not {timeout!r}")
        budget = min(_count("budget", budget, 1), MAX_RUNS)
        workers = _count("workers", workers, 1)
        for program in (model, coarse):
            if isinstance(program, Program):
                program.check(self.problem.names, self.problem.fixed)

        with self._turn():
            with self._current() as pilot:
                self._offer(goal, None if coarse is None else coarse_cost)
                pilot.retry()
            self._ledger.check_room(1)
            with (
                closing(Pool(model, workers, executor, timeout, self._stop, coarse)) as pool,
                reporter(progress, budget, lambda: self.status, lambda: self.done) as report,
            ):
                coarse_in_doubt = self._coarse.doubt()  # first, as confirming the fine runs would end it
                if verify or self._ledger.doubt():
                    self._repeats.verify(pool, self._stop, report)
                if coarse_in_doubt or (coarse is not None and not self._coarse.usable and self._coarse.finished):
                    self._coarse.set_aside()
                if coarse is not None and verify:
                    self._verify_coarse(pool, report)
                prices: dict[Level, float] = {"fine": 1} if coarse is None else {"fine": 1, "coarse": coarse_cost}
                self._make_calls(pool, budget, prices, report)
        return self

    def _verify_coarse(self, pool: Pool, report: Callable[[], Any]) -> None:
        """An edited coarse model costs only its own runs, which are made anew."""
        if not self._coarse_repeats.holds(pool, self._stop, report):
            self._coarse.set_aside()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """The time in which this study alone runs on its journal."""
        with self.journal.claimed():
            self._stop.clear()
            self._running = True
            try:
                yield
            except NoWorkerError:
                if not self._stop.is_set():
                    raise
            finally:
                self._running = False

    def _make_calls(self, pool: Pool, budget: int, prices: Mapping[Level, float], report: Callable[[], Any]) -> None:
        """First the pending runs, then new ones, at the levels that have a price."""
        with self._current() as pilot:
            allowed = pilot.allowed(self._pending)  # those of an earlier problem may be forbidden now
        recovery = Recovery(self.journal, [run for run in allowed if run.level in prices])

        def record(id: int, outcome: Outcome) -> Failure | None:
            return self._ledger_of(id).record(id, outcome)

        def ask() -> Run | None:
            self._ledger.check_room(pool.busy + 1)
            if run := recovery.resume():
                return run
            with self._current() as pilot:
                left = budget - len(self._ledger.runs) - self._coarse.spent(self.journal.runs) + 1e-9
                if left < min(prices.values()) or len(self.journal) >= MAX_RUNS or pilot.done or pilot.stuck:
                    return None
                if left < prices[pilot.level] or (pilot.idle and pool.busy):
                    return None
                return self._ask()

        with recovery.attending():
            recovery.deal_with_killers(pool, record, self._stop)
            Loop(
                pool,
                ask,
                tell=record,
                report=report,
                has_worked=lambda: bool(self._ledger.usable),
                still_works=partial(self._repeats.still_works, pool, report),
            ).run(self._stop)

    def stop(self) -> None:
        """From another thread, end `run` as soon as the calls under way have finished."""
        self._stop.set()

    # Results

    @property
    def status(self) -> Status:
        """As of the last choice of a point; it costs no computation."""
        runs = [run for run in self._ledger.finished if run.status != "pending"]
        failures = sum(bool(self._ledger.failure(run)) for run in runs)
        status = Status(len(runs), failures, repeats=self._repeats.count, **vars(self._pilot.progress))
        if coarse := [run for run in self.journal.finished if run.level == "coarse" and run.status != "pending"]:
            status = status.with_coarse(len(coarse), self._coarse.spent(coarse))
        if self._repeats.under_way:
            return replace(status, stage=CHECKING)
        if doubt := self._ledger.doubt():
            return replace(status, stage="not confirmed", remaining=0, advice=f"{doubt}: {CONFIRM}.")
        return status

    @property
    def runs(self) -> DataFrame:
        """A row per run, by id: the parameters, status, reason of a failure, duration and -log posterior.

        If there are coarse runs, the column `level` tells them from the fine ones.
        """
        with self._current() as pilot:
            runs = self.journal.runs
            fits = pilot.fits() + pilot.fits("coarse")
        return runs_table(self._ledger, runs, [(fit.run, fit.cost) for fit in fits])

    @property
    def best(self) -> dict[str, float]:
        """The parameters of the run with the highest posterior density."""
        with self._current() as pilot:
            return self._ledger.callable(pilot.best().run).params

    def best_fit(self) -> tuple[Any, Params]:
        """The best run's output, and its free parameters with the cheap and error parameters that suit it.

        The output is an array or a dict of them. Without any `observe`, it has the data's shape, order and unit.
        """
        with self._current() as pilot:
            fit = pilot.best()
        return outputs.as_returned(self.problem, fit.run), fit.params

    @property
    def surrogate(self) -> Surrogate:
        """The emulator of the runs so far."""
        with self._current() as pilot:
            doubt = self._ledger.doubt()
            unconfirmed = Check.of("stored runs", 1, 0, f"{doubt}: {CONFIRM}.", "fail")
            return pilot.surrogate([unconfirmed] if doubt else [])

    def posterior(self, ess: int = 4000) -> Posterior:
        """Sample the surrogate until there are `ess` effective samples. It makes no simulator call."""
        return self.surrogate.posterior(ess, self.seed)

    def card(self) -> Card:
        """The calls, the progress and the best run."""
        pending = len(self.pending)
        path = self.journal.path
        parts: list[Any] = [f"Journal: {path.name if path else 'in memory only'}. Goal: {self._pilot.goal}."]
        if self._running or (self.status.spent and self.done):
            parts[0] += f" Status: {self.status}."
        elif self.status.spent:
            parts.append(f"Not converged. {self.status.missing}")
        with suppress(RuntimeError):  # no run has succeeded yet
            best = self.best
            parts.append([["", *best], ["best run", *(f"{value:.6g}" for value in best.values())]])
        status = self.status
        calls = f"{status.calls} fine and {status.coarse_calls} coarse" if status.coarse_calls else status.calls
        return Card(f"Study: {calls} calls, {status.failures} failed, {pending} pending", parts)


def _count(name: str, value: Any, least: int) -> int:
    if not isinstance(value, Real) or not least <= float(value) < np.inf or float(value) % 1:
        raise ValueError(f"{name} must be a whole number from {least} up, not {value!r}")
    return int(float(value))
