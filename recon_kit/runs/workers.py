"""Run the model here, in worker processes or on an executor, and turn every mishap into an outcome."""

import copy
import math
import os
import signal
import subprocess
import threading
import time
import traceback
import uuid
from collections.abc import Callable, Iterator
from concurrent import futures
from dataclasses import dataclass
from functools import partial
from typing import Any

import cloudpickle

Params = dict[str, float]
Model = Callable[[Params], Any]
_loaded = threading.local()


@dataclass
class Outcome:
    """How one call ended: `reason` is empty on success, and `error` is the model's own exception."""

    duration: float
    output: Any = None
    reason: str = ""
    error: BaseException | None = None


class Pool:
    """Has room for `size` calls at once, each of which fails after `timeout` seconds."""

    def __init__(self, model: Model, size: int = 1, executor: Any = None, timeout: float | None = None) -> None:
        if hasattr(executor, "get_executor"):  # a Dask client
            executor = executor.get_executor()
        if not isinstance(executor, futures.Executor | None):
            raise TypeError(f"executor must be a concurrent.futures executor or a Dask client, got {executor!r}")
        self.size, self._model, self._executor = size, model, executor
        self._timeout = timeout and min(timeout, threading.TIMEOUT_MAX)
        self._calls: dict[int, tuple[futures.Future, float]] = {}  # with the time at which each was submitted
        own_processes = executor is None and (size > 1 or timeout is not None)
        shares_memory = not own_processes and isinstance(executor, futures.ThreadPoolExecutor | None)
        self._pickled = b"" if shares_memory else _pickle(model)
        self._workers = [_Worker(self._pickled, self._timeout) for _ in range(size)] if own_processes else []

    @property
    def busy(self) -> int:
        """The number of calls submitted and not yet collected."""
        return len(self._calls)

    def submit(self, id: int, params: Params) -> None:
        """Start a call. With neither workers nor an executor, make it here and now."""
        if self._workers:
            future = next(worker for worker in self._workers if worker.idle).submit(params)
        elif self._executor and self._pickled:  # without a nonce, Dask answers a repeated call from its memory
            call = partial(_call_remotely, self._pickled, params, self._timeout)
            future = self._executor.submit(call, uuid.uuid4().hex)
        elif self._executor:
            future = self._executor.submit(_call_within, self._model, params, self._timeout)
        else:
            future = futures.Future()
            future.set_result(_call(self._model, params))
        self._calls[id] = future, time.monotonic()

    def collect(self, wait: float = math.inf) -> Iterator[tuple[int, Outcome]]:
        """The finished calls by id, as soon as there is one, or none after `wait` seconds.

        A call stays in the pool until the caller has dealt with it, so an interrupt meanwhile loses nothing.
        """
        deadline, running = time.monotonic() + wait, [future for future, _ in self._calls.values()]
        while running and not any(future.done() for future in running) and (left := deadline - time.monotonic()) > 0:
            futures.wait(running, min(left, 0.05), futures.FIRST_COMPLETED)  # a cancellation does not wake it
        for id, (future, submitted) in list(self._calls.items()):
            if future.done():
                yield id, _outcome(future, time.monotonic() - submitted)
                del self._calls[id]

    def close(self) -> None:
        """Abandon the calls under way."""
        for future, _ in self._calls.values():
            future.cancel()
        for worker in self._workers:
            worker.kill()


class _Worker:
    """One process with a loky executor of its own, since a crash fails every task of an executor.

    It lives no longer than our end of a pipe, its lifeline. A thread of ours waits for each call and times it.
    """

    def __init__(self, pickled: bytes, timeout: float | None) -> None:
        self._pickled, self._timeout, self.idle = pickled, timeout, True
        self._launch()

    def _launch(self) -> futures.Future:
        import loky

        self._thread = futures.ThreadPoolExecutor(1)
        self._lifeline = loky.backend.get_context().Pipe(duplex=False)
        env = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e18", **os.environ}  # or a model that keeps 300 MB restarts at each call
        self._process = loky.ProcessPoolExecutor(1, initializer=_settle_in, initargs=self._lifeline[:1], env=env)
        return self._process.submit(_load, self._pickled)

    def submit(self, params: Params) -> futures.Future:
        try:
            ready = self._process.submit(_load, self._pickled)
        except RuntimeError:  # the process has crashed or was killed
            self.kill()
            ready = self._launch()
        self.idle = False
        return self._thread.submit(self._wait, ready, params)

    def _wait(self, ready: futures.Future, params: Params) -> Outcome | bytes:
        try:
            ready.result()  # start-up is not timed
            return self._process.submit(_call_remotely, self._pickled, params, None).result(self._timeout)
        except TimeoutError:
            self._process.shutdown(kill_workers=True)
            return _timed_out(self._timeout)
        finally:
            self.idle = True

    def kill(self) -> None:
        self._process.shutdown(kill_workers=True)
        self._thread.shutdown(wait=False)
        for end in self._lifeline:
            end.close()


def _outcome(future: futures.Future, elapsed: float) -> Outcome:
    if future.cancelled():
        return Outcome(elapsed, reason="cancelled by the executor")
    if error := future.exception():
        crashed = isinstance(error, futures.BrokenExecutor) or type(error).__name__ == "KilledWorker"
        return Outcome(elapsed, reason="worker crashed" if crashed else _describe(error), error=error)
    return cloudpickle.loads(result) if isinstance(result := future.result(), bytes) else result


def _describe(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")


def _timed_out(timeout: Any) -> Outcome:
    return Outcome(timeout, reason=f"timed out after {timeout:g} s")


def _pickle(model: Model) -> bytes:
    try:
        return cloudpickle.dumps((model, uuid.uuid4().hex))  # each pool gets fresh copies from `_load`
    except Exception as error:
        remedy = "create locks, open files and connections inside the model"
        raise TypeError(f"the model cannot be pickled for worker processes ({_describe(error)}): {remedy}") from error


def _load(pickled: bytes) -> None:
    """Unpickle once a thread, so that the model keeps its state, such as a generator, between calls."""
    if getattr(_loaded, "pickled", None) != pickled:
        _loaded.model, _loaded.pickled = cloudpickle.loads(pickled)[0], pickled


def _settle_in(lifeline: Any) -> None:
    """Lead a process group that is killed as soon as this worker or its parent is gone."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        os.setsid()
        # A shell waits for each pipe to close: a thread could not act while the model holds the GIL.
        for pipe in (lifeline.fileno(), os.pipe()[0]):
            subprocess.run("exec 3<&0; (read _ <&3; kill -s KILL 0) &", shell=True, stdin=pipe, check=True)


def _call(model: Model, params: Params) -> Outcome:
    start = time.monotonic()
    try:
        output = copy.deepcopy(model(dict(params)))  # the model may change its input and reuse its buffer
    except (Exception, SystemExit) as error:
        return Outcome(time.monotonic() - start, reason=_describe(error), error=error)
    return Outcome(time.monotonic() - start, output)


def _call_within(model: Model, params: Params, timeout: float | None) -> Outcome:
    """On an executor a call times itself, as only it knows when it left the queue. A slow one is left behind."""
    if timeout is None:
        return _call(model, params)
    outcomes = []
    thread = threading.Thread(target=lambda: outcomes.append(_call(model, params)), daemon=True)
    thread.start()
    thread.join(timeout)
    if outcomes:
        return outcomes[0]
    _loaded.pickled = None  # the abandoned call goes on using this copy of the model
    return _timed_out(timeout)


def _call_remotely(pickled: bytes, params: Params, timeout: float | None, nonce: str = "") -> bytes:
    """The pickled outcome. Pickling drops an exception's traceback, so a note carries its text."""
    _load(pickled)
    outcome = _call_within(_loaded.model, params, timeout)
    if error := outcome.error:
        try:
            outcome.error = cloudpickle.loads(cloudpickle.dumps(error))
        except Exception:  # as for any exception class with its own constructor arguments
            outcome.error = RuntimeError(outcome.reason)
        outcome.error.add_note("".join(traceback.format_exception(error)))
    return cloudpickle.dumps(outcome)
