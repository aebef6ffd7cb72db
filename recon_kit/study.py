"""A problem and the journal of its simulator's runs."""

import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from numbers import Real
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from .driver.pilot import Basin, Pilot, Request
from .driver.results import Surrogate
from .inference import Posterior
from .problem import Array, Problem, single_threaded
from .problem.display import Card, Displayed
from .runs import outputs
from .runs.edits import refuse_edited_model
from .runs.journal import Journal
from .runs.loop import Loop
from .runs.records import Run
from .runs.workers import Model, Params, Pool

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
    basins: Sequence[Basin] = ()  # where the descents ended, best first
    remaining: int | None = None  # about how many more calls the goal takes, if that can be told
    advice: str = ""  # what is missing

    def __str__(self) -> str:
        error = f", surrogate error {self.error:.2g} (limit {self.limit:g})" * bool(np.isfinite(self.error))
        return f"{self.stage}{error}" + f", {self.failures} failed" * bool(self.failures)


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
        names = [*problem.names, *problem.fixed]
        self.journal = journal if isinstance(journal, Journal) else Journal(journal, names)
        self._lock, self._running, self._stop = threading.RLock(), threading.Lock(), threading.Event()

    @property
    def problem(self) -> Problem:
        """For another one on the same runs, see `reuse`."""
        return self._pilot.problem

    def reuse(self, problem: Problem) -> "Study":
        """A study of other data, priors or errors that shares this one's journal, even one in memory."""
        self.problem.check_same_model(problem)
        return Study(problem, self.journal, seed=self.seed, **self._pilot.search_options(problem))

    @contextmanager
    def _current(self) -> Iterator[Pilot]:
        """Catch up with the journal, and keep other threads out meanwhile."""
        with self._lock, single_threaded():
            self.journal.refresh()
            self._pilot.update(_fine(self.journal.finished), _fine(self.journal.pending))
            yield self._pilot

    def _ask(self) -> Run:
        with self._current() as pilot:
            request: Request = pilot.take()
            return self.journal.ask(request.params, request.descent)

    @property
    def done(self) -> bool:
        """Whether the finished runs reach the goal: that of the last `run` or `ask`, at first the posterior."""
        with self._current() as pilot:
            return pilot.done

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
            self._pilot.aim(goal or self._pilot.goal)
            runs = [self._ask() for _ in range(n)]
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
            with self._current() as pilot:
                pilot.aim(goal)
                pilot.retry()
            with closing(Pool(model, workers, executor, timeout)) as pool, self._reporter(progress, budget) as report:
                if verify:
                    stored, scale = pilot.witnesses()
                    refuse_edited_model(self.problem, stored, scale, pilot.simulator_noise, pool, self._arguments)
                allowed = pilot.allowed(self.pending)  # those of an earlier problem may be forbidden now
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
            bar.set_description_str(
                self.status.stage if self.done or self._pilot.stuck else "NOT CONVERGED: run again with a larger budget"
            )

    @property
    def status(self) -> Status:
        """As of the last choice of a point; it costs no computation."""
        progress = self._pilot.progress
        states = [run.status for run in self.journal.finished]
        failures = states.count("failed")
        return Status(states.count("ok") + failures, failures, **vars(progress))

    @property
    def runs(self) -> "DataFrame":
        """A row per run, by id: the parameters, status, reason of a failure, duration and -log posterior."""
        from pandas import DataFrame

        with self._current() as pilot:
            runs = self.journal.runs
            costs = {id(fit.run.values): fit.cost for fit in pilot.fits()}  # a run may be renumbered
        table = DataFrame([run.params for run in runs], [run.id for run in runs], self.journal.names)
        columns: dict[str, Any] = {key: [getattr(run, key) for run in runs] for key in ("status", "reason", "duration")}
        for key, values in (columns | {"cost": [costs.get(id(run.values), np.nan) for run in runs]}).items():
            table[key + "_" * (key in table)] = values
        return table.rename_axis("id")

    @property
    def best(self) -> dict[str, float]:
        """The parameters of the run with the highest posterior density."""
        with self._current() as pilot:
            return self._arguments(pilot.best().run)

    def best_fit(self) -> tuple[Array, Params]:
        """The best run's output, and its free parameters with the error parameters that suit it."""
        with self._current() as pilot:
            fit = pilot.best()
        return self.problem.read_output(fit.run.values[""].values), fit.params

    @property
    def surrogate(self) -> Surrogate:
        """The emulator of the runs so far."""
        with self._current() as pilot:
            return pilot.surrogate()

    def posterior(self, ess: int = 4000) -> Posterior:
        """Sample the surrogate until there are `ess` effective samples. It makes no simulator call."""
        return self.surrogate.posterior(ess, self.seed)

    def card(self) -> Card:
        """The calls, the progress and the best run."""
        status, path = self.status, self.journal.path
        parts: list[Any] = [f"Journal: {path.name if path else 'in memory only'}. Goal: {self._pilot.goal}."]
        if status.stage != "start" and (self._running.locked() or self.done):
            parts[0] += f" Status: {status}."
        elif status.stage != "start":
            parts.append("Not converged: run again with a larger budget; it goes on from the runs so far.")
        with suppress(RuntimeError):
            best = self.best
            parts.append([["", *best], ["best run", *(f"{value:.6g}" for value in best.values())]])
        return Card(f"Study: {status.calls} calls, {status.failures} failed, {len(self.pending)} pending", parts)


def _fine(runs: list[Run]) -> list[Run]:
    return [run for run in runs if run.level == "fine"]


def _count(name: str, value: Any, least: int) -> int:
    if not isinstance(value, Real) or not least <= float(value) < np.inf or float(value) % 1:
        raise ValueError(f"{name} must be a whole number from {least} up, not {value!r}")
    return int(float(value))
