"""The append-only record of every simulator call. docs/journal.md describes the format."""

import codecs
import math
import os
import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO, Literal, TypeVar

import numpy as np
import orjson
from filelock import FileLock
from numpy.typing import ArrayLike

from ..problem.arrays import as_numbers

T = TypeVar("T")
FORMAT = "recon_kit journal"
VERSION = 1
_OPENING = orjson.dumps({"format": FORMAT})[:-1]
_PROGRESS = {"pending": 0, "failed": 1, "ok": 2}  # a run's status only ever moves up


class JournalError(ValueError):
    """The file is damaged, or is not a journal of this model."""


@dataclass(frozen=True, eq=False)
class Output:
    """A model's values with their derivatives, `{name: d values / d name}`, for any of the parameters."""

    values: ArrayLike
    jacobian: Mapping[str, ArrayLike] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Run:
    """One simulator call, in physical units. Its arrays are read-only."""

    id: int
    params: dict[str, float]
    status: Literal["pending", "ok", "failed"] = "pending"
    values: np.ndarray | None = None
    jacobian: dict[str, np.ndarray] = field(default_factory=dict)
    reason: str = ""
    duration: float | None = None


class Journal:
    """All runs of one model, in memory and, given a path, in a file that several writers may share.

    Each line is the whole state of one run, so reading a line twice is harmless, and saving means
    appending the runs on which memory is ahead of the file.
    """

    def __init__(self, path: str | os.PathLike | None, names: Sequence[str], shape: tuple[int, ...]):
        self.path = None if path is None else Path(path).expanduser().resolve()
        self.names = tuple(map(str, names))
        self.shape = tuple(map(int, shape))
        self._runs: dict[int, Run] = {}
        self._arrivals: dict[tuple[int, str], Run] = {}
        self._unsaved: set[int] = set()
        self._identity: str | None = None
        self._thread_lock = threading.RLock()
        self._file_lock = FileLock(f"{self.path}.lock")  # touches no file until it is acquired
        self._rewind()
        self.refresh()

    def __len__(self) -> int:
        return len(self._runs)

    @property
    def runs(self) -> list[Run]:
        """The present state of every run, by id."""
        return sorted(self._runs.values(), key=lambda run: run.id)

    @property
    def finished(self) -> list[Run]:
        """Results and failures in order of arrival; the list only grows.

        A failure that a late result overturned keeps its place with the status "pending".
        """
        return list(self._arrivals.values())

    @property
    def pending(self) -> list[Run]:
        """The runs that were asked for and have no result yet."""
        return [run for run in self.runs if run.status == "pending"]

    def refresh(self) -> None:
        """Read what other writers have appended."""
        if self.path and self.path.exists():
            self._locked(lambda: None)

    def ask(self, params: Mapping[str, float]) -> Run:
        """Reserve an id for a call at `params`."""
        checked = self._checked_params(params)

        def reserve() -> Run:
            run = Run(self._next_id(), checked)
            self._save(run)
            return self._merge(run)

        return self._locked(reserve)

    def tell(self, id: int, output: Output, duration: float | None = None) -> Run:
        """Record the result of a run, even of one that was given up as failed."""
        return self._finish(id, duration, status="ok", **self._checked_output(output))

    def fail(self, id: int, reason: str, duration: float | None = None) -> Run:
        """Record that a run gave no result."""
        text = str(reason).encode(errors="backslashreplace").decode()
        return self._finish(id, duration, status="failed", reason=text)

    def add(self, params: Mapping[str, float], output: Output) -> Run:
        """Record a call that was made elsewhere."""
        checked, arrays = self._checked_params(params), self._checked_output(output)
        return self._commit(lambda: Run(self._next_id(), checked, "ok", **arrays))

    def _finish(self, id: int, duration: float | None, **result: Any) -> Run:
        seconds = None if duration is None else float(duration)

        def build() -> Run:
            if (known := self._runs.get(id)) is None:
                raise ValueError(f"no run has the id {id!r}")
            run = Run(known.id, known.params, duration=seconds, **result)
            if _PROGRESS[run.status] <= _PROGRESS[known.status] and not _same_result(run, known):
                raise ValueError(f"run {id} already has a different result ({known.reason or known.status})")
            return run

        return self._commit(build)

    def _commit(self, build: Callable[[], Run]) -> Run:
        """Record a result, which stays in memory whatever happens to the file."""
        run = None

        def remember() -> Run:
            nonlocal run
            run = run or build()
            self._unsaved.add(run.id)
            return self._merge(run)

        def record() -> Run:
            known = remember()
            self._save()
            return known

        try:
            return self._locked(record)
        except (OSError, JournalError, KeyboardInterrupt) as error:
            with self._thread_lock:
                remember()
            if isinstance(error, KeyboardInterrupt):
                self._locked(self._save)
            raise

    def _merge(self, run: Run) -> Run:
        known = self._runs.get(run.id)
        if known and _PROGRESS[run.status] <= _PROGRESS[known.status]:
            return known
        if known and known.status == "failed":
            self._arrivals[run.id, "failed"] = Run(run.id, run.params)
        if run.status != "pending":
            self._arrivals[run.id, run.status] = run
        self._runs[run.id] = run
        return run

    def _next_id(self) -> int:
        return max(self._runs, default=-1) + 1

    def _checked_params(self, params: Mapping[str, float]) -> dict[str, float]:
        if set(params.keys()) != set(self.names):
            raise ValueError(f"expected the parameters {list(self.names)}, got {list(params.keys())}")
        checked = {name: float(params[name]) for name in self.names}
        if not all(map(math.isfinite, checked.values())):
            raise ValueError(f"parameters must be finite, got {checked}")
        return checked

    def _checked_output(self, output: Output) -> dict[str, Any]:
        if unknown := [name for name in output.jacobian if name not in self.names]:
            raise ValueError(f"the jacobian names {unknown}, but the parameters are {list(self.names)}")
        jacobian = {
            str(name): self._checked_array(v, f"the derivative by {name}") for name, v in output.jacobian.items()
        }
        return {"values": self._checked_array(output.values, "the output"), "jacobian": jacobian}

    def _checked_array(self, values: ArrayLike, what: str) -> np.ndarray:
        if (array := as_numbers(values, what)).shape != self.shape:
            raise ValueError(f"{what} has shape {array.shape}, but must be an array of numbers of shape {self.shape}")
        return array

    def _locked(self, action: Callable[[], T]) -> T:
        """Catch up with the file and act, while other threads and processes wait."""
        with self._thread_lock:
            if self.path:
                self.path.parent.mkdir(parents=True, exist_ok=True)
            lockable = self.path and os.access(self.path.parent, os.W_OK)  # not in a read-only archive
            try:
                with self._file_lock if lockable else nullcontext():
                    self._read()
                    return action()
            except KeyboardInterrupt:  # it may have struck inside the lock's own code
                self._file_lock.release(force=True)
                raise

    def _rewind(self) -> None:
        self._position = (0, 1)  # the offset and line number after the last whole record
        self._landmarks: dict[str, tuple[int, bytes]] = {}  # lines that move if the file is rewritten
        self._stored: dict[int, str] = {}  # each run's status in the file
        self._stored_shape: tuple[int, ...] | None = None

    def _read(self) -> None:
        if not (self.path and self.path.exists()):
            return self._rewind()
        with self.path.open("rb", buffering=1 << 20) as file:
            if not all(_holds(file, *landmark) for landmark in self._landmarks.values()):
                self._rewind()
            offset, number = self._position
            file.seek(offset)
            for line in file:
                if text := line.removeprefix(codecs.BOM_UTF8).strip():
                    try:
                        record = orjson.loads(text)
                    except orjson.JSONDecodeError as error:
                        ours = self._stored_shape is not None or _OPENING.startswith(text[: len(_OPENING)])
                        whole = line.endswith(b"\n") and text.endswith(b"}")
                        if ours and not whole and not any(rest.strip() for rest in file):
                            return  # a torn last line, which the next append removes
                        if ours:
                            raise self._damage(number, error.msg) from None
                        record = None
                    is_header = isinstance(record, dict) and record.get("format") == FORMAT
                    (self._read_header if is_header else self._read_run)(record, number)
                    self._landmarks["header" if is_header else "run"] = offset, line
                    self._landmarks.pop("blank", None)
                else:
                    self._landmarks["blank"] = offset, line
                offset, number = self._position = offset + len(line), number + line.endswith(b"\n")

    def _read_header(self, record: dict, number: int) -> None:
        try:
            if (version := record["version"]) > VERSION:
                raise JournalError(f"{self.path} has format version {version}, newer than {VERSION}: upgrade recon_kit")
            identity, names, shape = record["journal"], sorted(record["names"]), tuple(record["shape"])
        except (KeyError, TypeError) as error:
            raise self._damage(number, repr(error)) from None
        if names != sorted(self.names):
            raise self._mismatch("parameters", names, sorted(self.names))
        if self._identity not in (None, identity):
            raise JournalError(f"{self.path} was replaced by another journal while open: open it again")
        self._identity, self._stored_shape = identity, shape

    def _read_run(self, record: Any, number: int) -> None:
        if self._stored_shape is None:
            raise JournalError(f"{self.path} is not a recon_kit journal (line {number}): choose another path")
        try:
            run = _decode(record, self._checked_params(record["params"]), self._stored_shape)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise self._damage(number, repr(error)) from None
        if run.status == "ok" and self._stored_shape != self.shape:
            raise self._mismatch("outputs of shape", self._stored_shape, self.shape)
        known = self._runs.get(run.id, run)
        if known.params != run.params or (known.status == run.status == "ok" and not _same_result(known, run)):
            if run.id not in self._unsaved:
                raise self._damage(number, f"it contradicts an earlier record of run {run.id}")
            self._renumber(known)
        if self._merge(run).status == run.status:
            self._unsaved.discard(run.id)
            self._stored[run.id] = run.status

    def _renumber(self, run: Run) -> None:
        """Make way for another writer, who took this id while our disk was full."""
        moved = replace(run, id=self._next_id())
        self._arrivals = dict(
            ((moved.id, moved.status), moved) if entry is run else (key, entry) for key, entry in self._arrivals.items()
        )
        self._runs[moved.id] = moved
        self._unsaved.add(moved.id)
        del self._runs[run.id]

    def _save(self, *asked: Run) -> None:
        """Append what the file lacks. The caller holds the lock and has just read the file."""
        if not self.path:
            return
        current = [run for run in self.finished if run is self._runs.get(run.id)] + self.pending
        missing = [run for run in [*current, *asked] if self._stored.get(run.id) != run.status]
        if not missing:
            return
        end = self._position[0]
        with self.path.open("a+b") as file:
            file.truncate(end)
            if end and not _holds(file, end - 1, b"\n"):
                file.write(b"\n")
            if self._stored_shape != self.shape:
                header = {"format": FORMAT, "version": VERSION, "journal": self._identity or uuid.uuid4().hex}
                file.write(orjson.dumps(header | {"names": self.names, "shape": self.shape}) + b"\n")
            for run in missing:
                file.write(orjson.dumps(_encode(run)) + b"\n")
            file.flush()
            os.fsync(file.fileno())
        if not self._stored and os.name == "posix":  # a new file is durable only once its folder is
            folder = os.open(self.path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
        self._read()

    def _damage(self, number: int, cause: str) -> JournalError:
        return JournalError(f"{self.path} is damaged at line {number} ({cause}): mend or delete that line")

    def _mismatch(self, what: str, stored: object, wanted: object) -> JournalError:
        return JournalError(f"{self.path} holds {what} {stored}, not {wanted}: use a new journal")


def _holds(file: BinaryIO, offset: int, content: bytes) -> bool:
    file.seek(offset)
    return file.read(len(content)) == content


def _same_result(a: Run, b: Run) -> bool:
    first, second = ({None: run.values, **run.jacobian} for run in (a, b))
    return (a.status, a.reason, first.keys()) == (b.status, b.reason, second.keys()) and all(
        array is None or np.array_equal(array, np.asarray(second[key]), equal_nan=True) for key, array in first.items()
    )


def _encode(run: Run) -> dict[str, Any]:
    record: dict[str, Any] = {"id": run.id, "status": run.status, "params": run.params}
    if run.values is not None:
        jacobian = {name: _encode_array(column) for name, column in run.jacobian.items()}
        record |= {"duration": run.duration, "values": _encode_array(run.values), "jacobian": jacobian}
    elif run.status == "failed":
        record |= {"duration": run.duration, "reason": run.reason}
    return record


def _decode(record: dict, params: dict[str, float], shape: tuple[int, ...]) -> Run:
    id, status = record["id"], record["status"]
    if not isinstance(id, int) or status not in _PROGRESS:
        raise ValueError(f"bad id {id!r} or status {status!r}")
    run = Run(id, params, status, reason=record.get("reason", ""), duration=record.get("duration"))
    if status != "ok":
        return run
    jacobian = {name: _decode_array(column, shape) for name, column in record["jacobian"].items()}
    return replace(run, values=_decode_array(record["values"], shape), jacobian=jacobian)


def _encode_array(array: np.ndarray) -> list | dict:
    if np.iscomplexobj(array):
        return {"real": _encode_array(array.real), "imag": _encode_array(array.imag)}
    return [x if math.isfinite(x) else str(x) for x in array.ravel().tolist()]


def _decode_array(stored: list | dict, shape: tuple[int, ...]) -> np.ndarray:
    if isinstance(stored, dict):  # not real + 1j * imag, which turns inf into NaN
        array = np.column_stack([np.array(stored[part], float) for part in ("real", "imag")]).view(complex)
    else:
        array = np.array(stored, float)
    array.flags.writeable = False
    return array.reshape(shape)
