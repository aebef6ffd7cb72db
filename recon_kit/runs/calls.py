"""One call of the model, wherever it runs, with every mishap turned into an outcome."""

import copy
import math
import threading
import time
import traceback
import uuid
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import cloudpickle

from .cluster import cancellation
from .files import FileUse, watching
from .records import Level, Params

type Model = Callable[[Params], Any]
type Abandoned = Callable[[], bool]

_thread = threading.local()


def never() -> bool:
    """Whether a call is abandoned, where nobody can tell us."""
    return False


@dataclass(frozen=True)
class Outcome:
    """How one call ended: `reason` is empty on success, and `error` is the model's own exception."""

    duration: float
    output: Any = None
    reason: str = ""
    error: BaseException | None = None
    files: FileUse | None = None


@dataclass(frozen=True)
class Terms:
    """How calls are made. One that times itself out is given `grace` more seconds to say why."""

    timeout: float | None = None
    grace: float = 0.0
    watch_files: bool = False
    level: Level = "fine"  # which of the models that another process holds is meant

    @property
    def patience(self) -> float | None:
        """The seconds after which a call is given up from outside."""
        return self.timeout and min(self.timeout + self.grace, threading.TIMEOUT_MAX)

    def timed_out(self) -> Outcome:
        """The outcome of a call that was given up."""
        return Outcome(self.timeout or 0, reason=f"timed out after {self.timeout:g} s")


@dataclass(frozen=True)
class Leash:
    """What a `Program` must heed: its `timeout` in seconds, and whether anyone still waits for it."""

    timeout: float = math.inf
    abandoned: Abandoned = never


def leash() -> Leash:
    """That of the call which this thread is making."""
    return getattr(_thread, "leash", Leash())


def call(model: Model, params: Params, terms: Terms, abandoned: Abandoned = never) -> Outcome:
    """Call the model in this thread."""
    start = time.monotonic()
    _thread.leash = Leash(terms.timeout or math.inf, abandoned)
    try:
        with watching() if terms.watch_files else nullcontext() as files:
            output = copy.deepcopy(model(dict(params)))  # the model may change its input and reuse its buffer
    except (Exception, SystemExit) as error:
        return Outcome(time.monotonic() - start, reason=describe(error), error=error, files=files)
    finally:
        _thread.leash = Leash()
    return Outcome(time.monotonic() - start, output, files=files)


def call_within(model: Model, params: Params, terms: Terms, abandoned: Abandoned = never) -> Outcome:
    """On an executor a call times itself, as only it knows when it left the queue. A slow one is left behind."""
    if terms.timeout is None:
        return call(model, params, terms, abandoned)
    outcomes = []
    thread = threading.Thread(target=lambda: outcomes.append(call(model, params, terms, abandoned)), daemon=True)
    thread.start()
    thread.join(terms.patience)
    if outcomes:
        return outcomes[0]
    _thread.pickled = None  # the abandoned call goes on using this copy of the model
    return terms.timed_out()


def call_remotely(how: Callable[..., Outcome], pickled: bytes, params: Params, terms: Terms, nonce: str = "") -> bytes:
    """The pickled outcome of `call` or `call_within` in another process."""
    load(pickled)
    outcome = how(_thread.models[terms.level], params, terms, cancellation() or never)
    if outcome.error:
        outcome = Outcome(outcome.duration, None, outcome.reason, _portable(outcome.error), outcome.files)
    return cloudpickle.dumps(outcome)


def _portable(error: BaseException) -> BaseException:
    """Pickling drops an exception's traceback, so a note carries its text."""
    try:
        portable = cloudpickle.loads(cloudpickle.dumps(error))
    except Exception:  # as for any exception class with its own constructor arguments
        portable = RuntimeError(describe(error))
    portable.add_note("".join(traceback.format_exception(error)))
    return portable


def describe(error: BaseException) -> str:
    """An exception in one line."""
    return " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")


def dump(models: Mapping[Level, Model]) -> bytes:
    """The models, for `load` in other processes."""
    try:
        return cloudpickle.dumps((models, uuid.uuid4().hex))  # each pool gets fresh copies
    except Exception as error:
        remedy = "create locks, open files and connections inside the model"
        raise TypeError(f"the model cannot be pickled for worker processes ({describe(error)}): {remedy}") from error


def load(pickled: bytes) -> None:
    """Unpickle once a thread, so that the model keeps its state, such as a generator, between calls."""
    if getattr(_thread, "pickled", None) != pickled:
        _thread.models = cloudpickle.loads(pickled)[0]
        _thread.pickled = pickled
