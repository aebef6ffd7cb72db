"""A problem and the journal of its simulator's runs."""

import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import compress
from numbers import Real
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from ..problem import Array, Problem
from ..problem.display import Card, Displayed
from ..samplers import Posterior
from . import outputs
from .archive import Archive
from .edits import refuse_edited_model
from .journal import Journal
from .loop import Loop
from .planner import STUCK, Planner
from .records import Run
from .results import Surrogate
from .threads import single_threaded
from .workers import Model, Params, Pool

if TYPE_CHECKING:
    from pandas import DataFrame

MAX_RUNS = 10_000


@dataclass(frozen=True)
class Status:
    """How far a study has come. `error` is the surrogate's, and the run stops once it is under `limit`."""

    calls: int
    failures: int
    stage: str
    error: float
    limit: float
    estimates: Mapping[str, tuple[float, float, float]]  # provisional 16, 50 and 84 % quantiles

    def __str__(self) -> str:
        error = f", surrogate error {self.error:.2g} (limit {self.limit:g})" * bool(np.isfinite(self.error))
        return f"{self.stage}{error}" + f", {self.failures} failed" * bool(self.failures)


class Study(Displayed):
    """Chooses simulator calls for `problem` and keeps their results.

    `journal` is the path of the file that stores the runs, or None to keep them in memory only.
    """

    def __init__(self, problem: Problem, journal: str | PathLike | Journal | None, *, seed: int = 0) -> None:
        if not isinstance(problem, Problem):
            raise TypeError(f"a Study needs a Problem, not {type(problem).__name__}")
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise ValueError(f"seed must be a whole number from 0 up, not {seed!r}")
        names = [*problem.names, *problem.fixed]
        self.journal = journal if isinstance(journal, Journal) else Journal(journal, names, problem.data.shape)
        self._archive, self.seed = Archive(problem), int(seed)
        self._planner = Planner(self._archive, "posterior", self.seed)
        self._plan: tuple[Any, Array, bool] | None = None
        self._lock, self._running, self._stop = threading.RLock(), threading.Lock(), threading.Event()

    @property
    def problem(self) -> Problem:
        """For another one on the same runs, see `reuse`."""
        return self._archive.problem

    def reuse(self, problem: Problem) -> "Study":
        """A study of other data, priors or errors that shares this one's journal, even one in memory."""
        self.problem.check_same_model(problem)
        return Study(problem, self.journal, seed=self.seed)

    @contextmanager
    def _current(self) -> Iterator[Archive]:
        """Catch up with the journal, and keep other threads out meanwhile."""
        with self._lock, single_threaded():
            self.journal.refresh()
            self._archive.update(self.journal.finished)
            yield self._archive

    def _next(self) -> tuple[Array, bool]:
        """The planner's answer, which `done` and `ask` share."""
        with self._current() as archive:
            pending, points = archive.locate(self.journal.pending)
            state = (archive.state, self._planner.goal, [run.id for run in pending])
            if self._plan is None or self._plan[0] != state:
                self._plan = (state, *self._planner.propose(points))
            return self._plan[1:]

    @property
    def done(self) -> bool:
        """Whether the finished runs reach the goal: that of the last `run` or `ask`, at first the posterior."""
        return self._next()[1]

    @property
    def pending(self) -> list[Run]:
        """The runs that were asked for and not yet told, also those from before a restart."""
        self.journal.refresh()
        return [replace(run, params=self._arguments(run)) for run in self.journal.pending]

    def _arguments(self, run: Run) -> Params:
        """What the model is called with for `run`. A fixed whole number stays an int."""
        return run.params | {name: value for name, value in self.problem.fixed.items() if value == run.params[name]}

    def ask(self, n: int = 1, *, goal: str | None = None) -> list[Run]:
        """n new points to simulate, each with `id` and `params`, chosen with the pending ones in mind."""
        self._check_room(n := _count("n", n, 0))
        with self._lock:
            self._planner.aim(goal or self._planner.goal)
            runs = [self.journal.ask(self.problem.prior.params(self._next()[0])) for _ in range(n)]
        return [replace(run, params=self._arguments(run)) for run in runs]

    def tell(self, id: int, output: Any, duration: float | None = None) -> None:
        """Record a run's output, an array or an `Output`. NaN or a sentinel makes it a failed run."""
        self.journal.finish(id, outputs.read(self.problem, output), duration)

    def fail(self, id: int, reason: str) -> None:
        """Record that a run gave no output."""
        self.journal.finish(id, str(reason))

    def add(self, params: Mapping[str, float], output: Any) -> None:
        """Import a simulation made elsewhere. Fixed parameters may be left out."""
        self._check_room(1)
        self.journal.add({**self.problem.fixed, **params}, outputs.read(self.problem, output))

    def _check_room(self, more: int) -> None:
        if len(self.journal) + more > MAX_RUNS:
            raise ValueError(f"a journal is limited to {MAX_RUNS:,} runs; for so cheap a model, use sample()")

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
    ) -> "Study":
        """Call `model` until `goal` is reached or the journal holds `budget` runs.

        `goal` is "posterior", "map" or "explore" (the whole prior). `workers` calls run at once, in processes
        of our own or on `executor`, and one fails after `timeout` seconds. `progress` is a bar, or a function
        that gets each `Status`. With `verify`, one stored run is first repeated to catch an edited model.
        """
        if not callable(model):
            raise TypeError(f"model must be a function of the parameters, not {type(model).__name__}")
        if timeout is not None and not timeout > 0:
            raise ValueError(f"timeout must be a positive number of seconds, not {timeout!r}")
        budget, workers = min(_count("budget", budget, 1), MAX_RUNS), _count("workers", workers, 1)
        if not self._running.acquire(blocking=False):
            raise RuntimeError("this study is already running: call study.stop() first")
        try:
            self._stop.clear()
            with self._current() as archive:
                self._planner.aim(goal)
                self._planner.retry()
                self._plan = None if self._planner.stage == STUCK else self._plan
                review = self._planner.review
            with closing(Pool(model, workers, executor, timeout)) as pool, self._reporter(progress, budget) as report:
                if verify:
                    refuse_edited_model(review, pool, self._arguments)
                pending, points = archive.locate(self.pending)  # those of an earlier problem may be forbidden now
                allowed = list(compress(pending, self.problem.prior.allows(points)))
                Loop(self, pool, report).run(allowed, budget, self._stop)
        finally:
            self._running.release()
        return self

    def stop(self) -> None:
        """From another thread, end `run` as soon as the calls under way have finished."""
        self._stop.set()

    @contextmanager
    def _reporter(self, progress: Any, budget: int) -> Iterator[Callable[[], Any]]:
        if callable(progress) or not progress:
            yield lambda: progress and progress(self.status)
            return
        from tqdm import tqdm

        layout = "{n}/{total} calls |{bar:20}| {elapsed} {desc}"
        with tqdm(total=budget, initial=self.status.calls, bar_format=layout, file=sys.stdout, mininterval=1) as bar:

            def report() -> None:
                status = self.status
                bar.set_description_str(str(status), refresh=False)
                bar.update(status.calls - bar.n)

            yield report
            bar.set_description_str(self.status.stage if self.done else "NOT CONVERGED: run again with a larger budget")

    @property
    def status(self) -> Status:
        """As of the last choice of a point; it costs no computation."""
        planner, states = self._planner, [run.status for run in self.journal.finished]
        failures = states.count("failed")
        return Status(
            states.count("ok") + failures, failures, planner.stage, planner.error, planner.limit, planner.estimates
        )

    @property
    def runs(self) -> "DataFrame":
        """A row per run, by id: the parameters, status, reason of a failure, duration and -log posterior."""
        from pandas import DataFrame

        with self._current() as archive:
            runs = self.journal.runs
            costs = {id(run.values): cost for run, cost in zip(archive.runs, archive.cost)}  # a run may be renumbered
        table = DataFrame([run.params for run in runs], [run.id for run in runs], self.journal.names)
        columns: dict[str, Any] = {key: [getattr(run, key) for run in runs] for key in ("status", "reason", "duration")}
        for key, values in (columns | {"cost": [costs.get(id(run.values), np.nan) for run in runs]}).items():
            table[key + "_" * (key in table)] = values
        return table.rename_axis("id")

    @property
    def best(self) -> dict[str, float]:
        """The parameters of the run with the highest posterior density."""
        with self._current() as archive:
            return self._arguments(archive.runs[archive.best])

    def best_fit(self) -> tuple[Array, Params]:
        """The best run's output, and its free parameters with the error parameters that suit it."""
        with self._current() as archive:
            values = self.problem.prior.physical(archive.full(archive.best)).tolist()
            return np.asarray(archive.runs[archive.best].values), dict(zip(self.problem.parameters, values))

    @property
    def surrogate(self) -> Surrogate:
        """The emulator of the runs so far."""
        with self._current():
            return Surrogate(self._planner.review)

    def posterior(self, ess: int = 4000) -> Posterior:
        """Sample the surrogate until there are `ess` effective samples. It makes no simulator call."""
        return self.surrogate.posterior(ess, self.seed)

    def card(self) -> Card:
        """The calls, the progress and the best run."""
        status, path = self.status, self.journal.path
        parts: list[Any] = [f"Journal: {path.name if path else 'in memory only'}. Goal: {self._planner.goal}."]
        if status.stage != "start" and (self._running.locked() or self.done):
            parts[0] += f" Status: {status}."
        elif status.stage != "start":
            parts.append("Not converged: run again with a larger budget; it goes on from the runs so far.")
        with suppress(RuntimeError):
            best = self.best
            parts.append([["", *best], ["best run", *(f"{value:.6g}" for value in best.values())]])
        return Card(f"Study: {status.calls} calls, {status.failures} failed, {len(self.pending)} pending", parts)


def _count(name: str, value: Any, least: int) -> int:
    if not isinstance(value, Real) or not least <= float(value) < np.inf or float(value) % 1:
        raise ValueError(f"{name} must be a whole number from {least} up, not {value!r}")
    return int(float(value))
