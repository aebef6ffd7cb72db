"""Run the model here, in worker processes or on an executor."""

import math
import os
import signal
import subprocess
import threading
import time
import uuid
from collections.abc import Iterator
from concurrent import futures
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import cloudpickle
lazy import loky

from . import calls, processes
from .calls import Model, Outcome, Terms
from .cluster import ClusterWatch
from .files import CollisionCheck, SharedFileError
from .program import Program
from .records import Level, Params

POLL_SECONDS = 0.05  # a cancelled future wakes nobody
PROGRAM_GRACE_SECONDS = 5.0  # for a Program that has timed out to end its solver and name its folder


@dataclass
class _Call:
    """A call that is not yet collected. `rivals` were under way when it finished."""

    future: futures.Future
    submitted: float
    outcome: Outcome | None = None
    rivals: tuple[_Call, ...] = ()


class Pool:
    """Has room for `size` calls at once, each of which fails after `timeout` seconds.

    With a timeout, even an infinite one, a single call too runs in a process of its own. `stop` ends a wait for an
    empty cluster. A `coarse` model shares the workers.
    """

    def __init__(
        self,
        model: Model,
        size: int = 1,
        executor: Any = None,
        timeout: float | None = None,
        stop: threading.Event | None = None,
        coarse: Model | None = None,
    ) -> None:
        if hasattr(executor, "get_executor"):  # a Dask client
            executor = executor.get_executor()
        if not isinstance(executor, futures.Executor | None):
            raise TypeError(f"executor must be a concurrent.futures executor or a Dask client, got {executor!r}")
        own_processes = executor is None and (size > 1 or timeout is not None)
        client = getattr(executor, "_client", None)
        self.size = size
        self._in_process = not own_processes and isinstance(executor, futures.ThreadPoolExecutor | None)
        self._models: dict[Level, Model] = {"fine": model} if coarse is None else {"fine": model, "coarse": coarse}
        self._executor = executor
        self._timeout = timeout
        self._pickled = b"" if self._in_process else calls.dump(self._models)
        self._calls: dict[int, _Call] = {}
        self._collisions = CollisionCheck()
        self._cluster = ClusterWatch(client, stop or threading.Event()) if hasattr(client, "nthreads") else None
        self._abandoned = threading.Event()
        self._workers = [_Worker(self._pickled) for _ in range(size)] if own_processes else []
        self._guard = ExitStack()
        if not own_processes:
            self._guard.enter_context(processes.guarding_children())

    @property
    def busy(self) -> int:
        """The number of calls submitted and not yet collected."""
        return len(self._calls)

    def isolated(self) -> Pool | None:
        """A pool whose calls cannot kill this process, if ours can and the model can be sent elsewhere."""
        if self._in_process:
            with suppress(TypeError):
                return Pool(self._models["fine"], timeout=self._timeout or math.inf, coarse=self._models.get("coarse"))
        return None

    def submit(self, id: int, params: Params, level: Level = "fine") -> None:
        """Start a call. With neither workers nor an executor, make it here and now."""
        submitted = time.monotonic()
        model = self._models[level]
        is_program = isinstance(model, Program)
        terms = Terms(
            self._timeout, PROGRAM_GRACE_SECONDS if is_program else 0, self.size > 1 and not is_program, level
        )
        if self._workers:
            future = next(worker for worker in self._workers if worker.idle).submit(params, terms)
        elif self._executor and self._pickled:  # without a nonce, Dask answers a repeated call from its memory
            call = partial(calls.call_remotely, calls.call_within, self._pickled, params, terms)
            future = self._executor.submit(call, uuid.uuid4().hex)
        elif self._executor:
            future = self._executor.submit(calls.call_within, model, params, terms, self._abandoned.is_set)
        else:
            future = futures.Future()
            future.set_result(calls.call(model, params, terms))
        self._calls[id] = _Call(future, submitted)

    def collect(self, wait: float = math.inf) -> Iterator[tuple[int, Outcome]]:
        """The finished calls by id, as soon as there is one, or none after `wait` seconds.

        A call stays in the pool until the caller has dealt with it, so an interrupt meanwhile loses nothing.
        """
        deadline = time.monotonic() + wait
        while not (finished := self._finished()) and self._calls and time.monotonic() < deadline:
            running = [call.future for call in self._calls.values() if not call.outcome]
            futures.wait(running, min(deadline - time.monotonic(), POLL_SECONDS), futures.FIRST_COMPLETED)
            if self._cluster:
                self._cluster.check()
        for id, outcome in finished:
            yield id, outcome
            del self._calls[id]

    def call(self, params: Params, level: Level = "fine") -> Outcome:
        """Make one call in an idle pool, and wait for it. It belongs to no run."""
        self.submit(-1, params, level)
        try:
            return next(self.collect())[1]
        finally:
            self._calls.pop(-1).future.cancel()

    def _finished(self) -> list[tuple[int, Outcome]]:
        for call in self._calls.values():
            if not call.outcome and call.future.done():
                call.outcome = _outcome(call.future, time.monotonic() - call.submitted)
                call.rivals = tuple(other for other in self._calls.values() if not other.outcome)
                self._check_files(call.outcome)
        return [(id, call.outcome) for id, call in self._calls.items() if call.outcome and not self._in_doubt(call)]

    def _in_doubt(self, call: _Call) -> bool:
        """Whether its output came through a file that a call still under way may turn out to share."""
        files = call.outcome and call.outcome.files
        if self._collisions.cleared or not (files and files.exchanged):
            return False
        return not all(rival.outcome for rival in call.rivals)

    def _check_files(self, outcome: Outcome) -> None:
        try:
            self._collisions.add(outcome.files)
        except SharedFileError:
            spoilt = [call.future for call in self._calls.values() if not call.future.cancel()]
            self._calls = {}
            if self._executor:  # we cannot kill these calls, and they must not spoil a later run
                futures.wait(spoilt)
            raise

    def close(self) -> None:
        """Abandon the calls under way."""
        self._abandoned.set()
        for call in self._calls.values():
            call.future.cancel()
        for worker in self._workers:
            worker.kill()
        self._guard.close()


class _Worker:
    """One process with a loky executor of its own, since a crash fails every task of an executor.

    It lives no longer than our end of a pipe, its lifeline. A thread of ours waits for each call and times it.
    """

    def __init__(self, pickled: bytes) -> None:
        self.idle = True
        self._pickled = pickled
        self._launch()

    def _launch(self) -> futures.Future:
        self._mark = processes.new_mark()
        self._thread = futures.ThreadPoolExecutor(1)
        self._lifeline = loky.backend.get_context().Pipe(duplex=False)
        # Without the first, a model that keeps 300 MB restarts at each call.
        env = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e18", **os.environ, self._mark: "1"}
        self._process = loky.ProcessPoolExecutor(1, initializer=_settle_in, initargs=self._lifeline[:1], env=env)
        return self._process.submit(calls.load, self._pickled)

    def submit(self, params: Params, terms: Terms) -> futures.Future:
        try:
            ready = self._process.submit(calls.load, self._pickled)
        except RuntimeError:  # the process has crashed or was killed
            self.kill()
            ready = self._launch()
        self.idle = False
        return self._thread.submit(self._wait, ready, params, terms)

    def _wait(self, ready: futures.Future, params: Params, terms: Terms) -> Outcome | bytes:
        try:
            ready.result()  # start-up is not timed
            future = self._process.submit(calls.call_remotely, calls.call, self._pickled, params, terms)
            return future.result(terms.patience)
        except TimeoutError:
            self._process.shutdown(kill_workers=True)
            return terms.timed_out()
        finally:
            self.idle = True

    def kill(self) -> None:
        if not self.idle:  # loky would kill a Program's guard too, before that has removed the folder
            processes.kill_marked(self._mark)
        self._process.shutdown(kill_workers=True)
        self._thread.shutdown(wait=False)
        for end in self._lifeline:
            end.close()


def _outcome(future: futures.Future, elapsed: float) -> Outcome:
    if future.cancelled():
        return Outcome(elapsed, reason="cancelled by the executor")
    if error := future.exception():
        crashed = isinstance(error, futures.BrokenExecutor) or type(error).__name__ == "KilledWorker"
        return Outcome(elapsed, reason="worker crashed" if crashed else calls.describe(error), error=error)
    result = future.result()
    return cloudpickle.loads(result) if isinstance(result, bytes) else result


def _settle_in(lifeline: Any) -> None:
    """Lead a process group that is killed as soon as this worker or its parent is gone."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        os.setsid()
        # A shell waits for each pipe to close: a thread could not act while the model holds the GIL.
        for pipe in (lifeline.fileno(), os.pipe()[0]):
            subprocess.run("exec 3<&0; (read _ <&3; kill -s KILL 0) &", shell=True, stdin=pipe, check=True)
