"""The record of every simulator call, which only ever grows."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from .encoding import Record
from .journal_file import JournalFile
from .records import Level, Output, Run, checked_params

MAX_RUNS = 10_000


class Journal:
    """All runs of one model, in memory and, given a path, in a file that several writers may share.

    Each line is the whole state of one run, or a note, so reading a line twice is harmless, and saving means
    appending the records on which memory is ahead of the file. A `result` is what `outputs.read` returns.
    Without `names`, the parameters are those of the file.
    """

    def __init__(self, path: str | PathLike | None, names: Sequence[str] | None = None) -> None:
        self.path = None if path is None else Path(path).expanduser().resolve()
        self.names = tuple(map(str, names or ()))
        self._file = JournalFile(self.path, self.names or None) if self.path else None
        self._runs: dict[int, Run] = {}
        self._finished: list[Run] = []
        self._notes: list[Record] = []
        self._lock = threading.RLock()
        self._claim = threading.Lock()
        self.refresh()
        if self._file and self._file.names:
            self.names = self._file.names

    def __len__(self) -> int:
        return len(self._runs)

    def __getitem__(self, id: int) -> Run:
        if id not in self._runs:
            raise ValueError(f"no run has the id {id!r}")
        return self._runs[id]

    @property
    def runs(self) -> list[Run]:
        """The present state of every run, by id."""
        return sorted(self._runs.values(), key=lambda run: run.id)

    @property
    def finished(self) -> list[Run]:
        """Results and failures in order of arrival. An overturned failure keeps its place, as "pending"."""
        return list(self._finished)

    @property
    def pending(self) -> list[Run]:
        """The runs that were asked for and have no result yet."""
        return [run for run in self.runs if run.status == "pending"]

    def notes(self, kind: str) -> list[Record]:
        """The notes of one kind."""
        return [note for note in self._notes if note["note"] == kind]

    def refresh(self) -> None:
        """Read what other writers have appended."""
        if self._file:
            with self._lock:
                self._file.read(self._take)
                self._notes += [note for note in self._file.notes if note not in self._notes]

    def ask(self, params: Mapping[str, float], descent: int | None = None, level: Level = "fine") -> Run:
        """Reserve an id for a call at `params`."""
        checked = checked_params(params, self.names)
        with self._caught_up():
            run = Run(self.next_id(), checked, level=level, descent=descent)
            self._save(run)  # first, as only the file can reserve an id
            self._merge(run)
        return run

    def finish(self, id: int, result: Output | str, duration: float | None = None) -> Run:
        """Record how a run ended. An output overturns a failure."""
        with self._recording():
            known = self[id]
            run = known.ended(result, duration)
            if not (run.supersedes(known) or run.same_result(known)):
                raise ValueError(f"run {id} already has a different result ({known.reason or known.status})")
            self._merge(run)
        return run

    def add(self, params: Mapping[str, float], result: Output | str) -> None:
        """Record a call that was made elsewhere."""
        self.extend([Run(0, checked_params(params, self.names)).ended(result)])

    def extend(self, runs: Sequence[Run]) -> None:
        """Record finished runs under new ids."""
        self.check_limit(len(runs))
        with self._recording():
            for id, run in enumerate(runs, self.next_id()):
                self._merge(replace(run, id=id))

    def note(self, kind: str, **content: Any) -> None:
        """Remember a fact about the runs, in JSON's types. It is saved with the next record, or by `save`."""
        note = {"note": kind, **content}
        with self._lock:
            if note not in self._notes:
                self._notes.append(note)

    def save(self) -> None:
        """Write whatever is only in memory."""
        with self._caught_up():
            self._save()

    def check_limit(self, more: int) -> None:
        """Refuse to grow past the size for which the method is made."""
        if len(self) + more > MAX_RUNS:
            raise ValueError(f"a journal is limited to {MAX_RUNS:,} runs; for so cheap a model, use sample()")

    def check_room(self, results: int, least_size: int) -> None:
        """Save, and raise unless the disk would take so many more results, of at least `least_size` bytes each."""
        if self._file:
            with self._caught_up():
                self._save()
                self._file.check_room(results * max(least_size, self._file.longest_line))

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Be the only one to make the pending calls, which a second `run` would pay for again."""
        if not self._claim.acquire(blocking=False):
            raise RuntimeError("a study is already running on this journal: call its stop() first")
        try:
            with self._file.claimed() if self._file else nullcontext():
                yield
        finally:
            self._claim.release()

    @contextmanager
    def _caught_up(self) -> Iterator[None]:
        """Read the file's new lines, and keep other threads and processes out meanwhile."""
        with self._lock, self._file.locked() if self._file else nullcontext():
            self.refresh()
            yield

    @contextmanager
    def _recording(self) -> Iterator[None]:
        """Let a result into memory, whatever happens to the file, and then save it."""
        try:
            with self._lock, ExitStack() as stack:
                try:
                    stack.enter_context(self._caught_up())
                finally:  # also if the file could not be read; that error is raised afterwards
                    yield
                self._save()
        except KeyboardInterrupt:
            self.save()
            raise

    def _save(self, *asked: Run) -> None:
        if not self._file:
            return
        finished = [run for run in self._finished if run.status != "pending"]
        runs = [run for run in [*finished, *self.pending, *asked] if self._file.statuses.get(run.id) != run.status]
        notes = [note for note in self._notes if note not in self._file.notes]
        if runs or notes:
            self._file.append(runs, notes)
            self.refresh()

    def _take(self, run: Run) -> None:
        """Merge a run from the file. Another writer may have taken the id of a result that we could not save."""
        known = self._runs.get(run.id)
        if known and _contradicts(run, known):
            if not self._file or known.status in ("pending", self._file.statuses.get(run.id)):
                raise ValueError(f"it contradicts an earlier record of run {run.id}")
            moved = replace(known, id=self.next_id())
            self._runs[moved.id] = moved
            self._swap(known, moved)
            del self._runs[run.id]
        self._merge(run)

    def _merge(self, run: Run) -> None:
        known = self._runs.get(run.id)
        if known and not run.supersedes(known):
            return
        if known and known.status == "failed":
            self._swap(known, run.asked())
        if run.status != "pending":
            self._finished.append(run)
        self._runs[run.id] = run

    def _swap(self, old: Run, new: Run) -> None:
        self._finished = [new if run is old else run for run in self._finished]

    def next_id(self) -> int:
        """The id of the next run."""
        return max(self._runs, default=-1) + 1


def _contradicts(run: Run, known: Run) -> bool:
    if (run.params, run.level) != (known.params, known.level):
        return True
    return run.status == known.status == "ok" and not run.same_result(known)
