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
from collections.abc import Callable
from concurrent import futures
from dataclasses import dataclass, field, replace
from typing import Any, Self

import cloudpickle

Model = Callable[[dict[str, float]], Any]
_Parcel = tuple[str, bytes]  # a pickled model, under a name that is unique to its pool
_POLL_SECONDS = 0.05
_unpacked = threading.local()


@dataclass(frozen=True)
class Outcome:
    """How one call ended: `reason` is empty on success, and `error` is the model's own exception."""

    id: int
    output: Any
    reason: str
    duration: float
    error: BaseException | None = None


class RemoteTraceback(Exception):
    """The text of a traceback from another process, chained to the model's exception as its cause."""


@dataclass
class _Job:
    params: dict[str, float]
    future: futures.Future = field(default_factory=futures.Future)
    started: float = field(default_factory=time.monotonic)

    @property
    def elapsed(self) -> float:
        return max(time.monotonic() - self.started, 0.0)


class Pool:
    """Keeps up to `capacity` calls in flight. This base class makes them itself, inside `collect`."""

    def __init__(self, model: Model, capacity: int = 1, timeout: float | None = None):
        self.capacity = capacity
        self._model, self._timeout = model, timeout
        self._jobs: dict[int, _Job] = {}

    @property
    def busy(self) -> int:
        """The number of calls submitted and not yet collected."""
        return len(self._jobs)

    def submit(self, id: int, params: dict[str, float]) -> None:
        """Start a call. The model gets its own copy of `params`."""
        if self.busy >= self.capacity or id in self._jobs:
            raise RuntimeError(f"cannot start run {id}: runs {list(self._jobs)} must be collected first")
        job = _Job(dict(params))
        self._start(id, job)
        self._jobs[id] = job

    def collect(self, wait: float | None = None) -> list[Outcome]:
        """Finished calls, as soon as there is one, or none after `wait` seconds or if the pool is idle."""
        deadline = time.monotonic() + (math.inf if wait is None else wait)
        self._advance(0)
        while self._jobs and not self._finished() and (left := deadline - time.monotonic()) > 0:
            self._advance(min(left, _POLL_SECONDS))
        outcomes = [_outcome(id, job) for id, job in self._finished()]
        for outcome in outcomes:  # last, so that `close` still finds them after an interrupt
            del self._jobs[outcome.id]
        return outcomes

    def close(self) -> list[Outcome]:
        """Abandon the calls in flight, and return those that finished but were not collected."""
        outcomes = [_outcome(id, job) for id, job in self._finished()]
        self._stop()
        self._jobs.clear()
        return outcomes

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _finished(self) -> list[tuple[int, _Job]]:
        return [(id, job) for id, job in self._jobs.items() if job.future.done()]

    def _wait(self, seconds: float) -> None:
        futures.wait([job.future for job in self._jobs.values()], seconds, futures.FIRST_COMPLETED)

    def _start(self, id: int, job: _Job) -> None:
        pass

    def _advance(self, seconds: float) -> None:
        for id, job in self._jobs.items():
            if not job.future.done():
                job.future.set_result(_call(self._model, id, job.params))

    def _stop(self) -> None:
        pass


class _ExecutorPool(Pool):
    """The user's executor. The task times itself, because only it knows when it left the queue."""

    def __init__(self, model: Model, capacity: int, timeout: float | None, executor: futures.Executor):
        super().__init__(model, capacity, timeout)
        self._executor = executor
        self._parcel = None if isinstance(executor, futures.ThreadPoolExecutor) else _pack(model)

    def _start(self, id: int, job: _Job) -> None:
        call = (id, list(job.params.items()), self._timeout)
        if self._parcel:  # without a nonce, Dask answers a repeated call from its memory
            job.future = self._executor.submit(_call_remotely, self._parcel, *call, uuid.uuid4().hex)
        else:
            job.future = self._executor.submit(_call_within, self._model, *call)

    def _advance(self, seconds: float) -> None:
        self._wait(seconds)

    def _stop(self) -> None:
        for job in self._jobs.values():
            job.future.cancel()


class _ProcessPool(Pool):
    """One loky executor for each call in flight, since a crash fails every task of an executor."""

    def __init__(self, model: Model, capacity: int, timeout: float | None):
        super().__init__(model, capacity, timeout)
        self._parcel = _pack(model)
        self._slots = [_Slot(self._parcel) for _ in range(capacity)]
        self._slot_of: dict[int, _Slot] = {}

    def _start(self, id: int, job: _Job) -> None:
        taken = [self._slot_of[other] for other in self._jobs]
        slot = self._slot_of[id] = next(slot for slot in self._slots if slot not in taken)
        job.started = math.inf  # until the worker has started and imported the model
        slot.ready().add_done_callback(lambda _: setattr(job, "started", time.monotonic()))
        try:
            job.future = slot.executor.submit(_call_remotely, self._parcel, id, job.params, None)
        except futures.BrokenExecutor as error:
            job.future.set_exception(error)

    def _advance(self, seconds: float) -> None:
        self._wait(seconds)
        for id, job in self._jobs.items():
            if self._timeout and job.elapsed > self._timeout and not job.future.done():
                job.future = futures.Future()
                job.future.set_result(_timed_out(id, self._timeout))
                self._slot_of[id].restart()

    def _stop(self) -> None:
        for slot in self._slots:
            slot.stop()


class _Slot:
    """One worker process, which lives no longer than our end of a pipe, its lifeline."""

    def __init__(self, parcel: _Parcel):
        self._parcel = parcel
        self._launch()

    def ready(self) -> futures.Future:
        """Completes once a living worker has loaded the model."""
        try:
            return self.executor.submit(_preload, self._parcel)
        except futures.BrokenExecutor:
            return self.restart()

    def restart(self) -> futures.Future:
        self.stop()
        return self._launch()

    def stop(self) -> None:
        self.executor.shutdown(kill_workers=True)
        for end in self._lifeline:
            end.close()

    def _launch(self) -> futures.Future:
        import loky

        self._lifeline = loky.backend.get_context().Pipe(duplex=False)
        self.executor = loky.ProcessPoolExecutor(1, initializer=_settle_in, initargs=self._lifeline[:1])
        return self.executor.submit(_preload, self._parcel)


def open_pool(
    model: Model, workers: int = 1, executor: futures.Executor | None = None, timeout: float | None = None
) -> Pool:
    """The simplest pool that keeps `workers` calls in flight and ends each after `timeout` seconds."""
    if not callable(model):
        raise TypeError(f"the model must be a function of the parameters, got {model!r:.80}")
    if not hasattr(workers, "__index__") or workers < 1:
        raise ValueError(f"workers must be a whole number of at least 1, got {workers!r}")
    if timeout is not None and not timeout > 0:
        raise ValueError(f"timeout must be a positive number of seconds, got {timeout!r}")
    if executor is None:
        return Pool(model) if workers == 1 and timeout is None else _ProcessPool(model, workers, timeout)
    if hasattr(executor, "get_executor"):  # a Dask client
        executor = executor.get_executor()
    if not isinstance(executor, futures.Executor):
        raise TypeError(f"executor must be a concurrent.futures executor or a Dask client, got {executor!r}")
    return _ExecutorPool(model, workers, timeout, executor)


def _outcome(id: int, job: _Job) -> Outcome:
    if job.future.cancelled():
        return Outcome(id, None, "cancelled by the executor", job.elapsed)
    if error := job.future.exception():
        crashed = isinstance(error, futures.BrokenExecutor) or type(error).__name__ == "KilledWorker"
        return Outcome(id, None, "worker crashed" if crashed else _describe(error), job.elapsed, error)
    if isinstance(result := job.future.result(), Outcome):
        return result
    outcome, trace = cloudpickle.loads(result)
    if outcome.error is not None:
        outcome.error.__cause__ = RemoteTraceback(f"\n{trace}")
    return outcome


def _describe(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")


def _timed_out(id: int, timeout: float) -> Outcome:
    return Outcome(id, None, f"timed out after {timeout:g} s", timeout)


def _pack(model: Model) -> _Parcel:
    try:
        return uuid.uuid4().hex, cloudpickle.dumps(model)
    except Exception as error:
        raise TypeError(
            f"the model cannot be pickled for worker processes ({_describe(error)}): "
            "create locks, open files and connections inside the model"
        ) from error


def _preload(parcel: _Parcel) -> None:
    """Unpickle once a thread, so that the model keeps its state, such as a generator, between calls."""
    name, pickled = parcel
    if getattr(_unpacked, "name", None) != name:
        _unpacked.model, _unpacked.name = cloudpickle.loads(pickled), name


def _settle_in(lifeline: Any) -> None:
    """Lead a process group that is killed as soon as this worker or its parent is gone."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        os.setsid()
        # A shell waits for each pipe to close: a thread could not act while the model holds the GIL.
        for pipe in (lifeline.fileno(), os.pipe()[0]):
            subprocess.run("exec 3<&0; (read _ <&3; kill -s KILL 0) &", shell=True, stdin=pipe, check=True)


def _call(model: Model, id: int, params: Any) -> Outcome:
    start = time.monotonic()
    try:
        output = copy.deepcopy(model(dict(params)))  # the model may reuse its buffer
    except (Exception, SystemExit) as error:
        return Outcome(id, None, _describe(error), time.monotonic() - start, error)
    return Outcome(id, output, "", time.monotonic() - start)


def _call_within(model: Model, id: int, params: Any, timeout: float | None) -> Outcome:
    """Call the model, and leave it behind in a thread if it takes too long."""
    if timeout is None or timeout > threading.TIMEOUT_MAX:
        return _call(model, id, params)
    outcomes = []
    thread = threading.Thread(target=lambda: outcomes.append(_call(model, id, params)), daemon=True)
    thread.start()
    thread.join(timeout)
    if outcomes:
        return outcomes[0]
    _unpacked.name = None  # the abandoned call goes on using this copy of the model
    return _timed_out(id, timeout)


def _call_remotely(parcel: _Parcel, id: int, params: Any, timeout: float | None, nonce: str = "") -> bytes:
    """The pickled outcome with the text of its traceback, which pickling would drop."""
    _preload(parcel)
    outcome = _call_within(_unpacked.model, id, params, timeout)
    if outcome.error is None:
        return cloudpickle.dumps((outcome, ""))
    trace = "".join(traceback.format_exception(outcome.error))
    try:
        cloudpickle.loads(cloudpickle.dumps(outcome.error))
    except Exception:  # as for any exception class with its own constructor arguments
        outcome = replace(outcome, error=RuntimeError(outcome.reason))
    return cloudpickle.dumps((outcome, trace))
