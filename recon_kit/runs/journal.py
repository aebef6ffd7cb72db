"""The record of every simulator call, which only ever grows."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from os import PathLike
from pathlib import Path

from .journal_file import JournalFile
from .records import Output, Run, checked_params


class Journal:
    """All runs of one model, in memory and, given a path, in a file that several writers may share.

    Each line is the whole state of one run, so reading a line twice is harmless, and saving means appending
    the runs on which memory is ahead of the file. A `result` is what `outputs.read` returns.
    """

    def __init__(self, path: str | PathLike | None, names: Sequence[str]) -> None:
        self.path = None if path is None else Path(path).expanduser().resolve()
        self.names = tuple(map(str, names))
        self._file = JournalFile(self.path, self.names) if self.path else None
        self._runs: dict[int, Run] = {}
        self._finished: list[Run] = []
        self._lock = threading.RLock()
        self.refresh()

    def __len__(self) -> int:
        return len(self._runs)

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

    def refresh(self) -> None:
        """Read what other writers have appended."""
        if self.path and self.path.exists():
            with self._caught_up():
                pass

    def ask(self, params: Mapping[str, float], descent: int | None = None) -> Run:
        """Reserve an id for a call at `params`."""
        checked = checked_params(params, self.names)
        with self._caught_up():
            run = Run(self._next_id(), checked, descent=descent)
            self._save(run)  # first, as only the file can reserve an id
            self._merge(run)
        return run

    def finish(self, id: int, result: Output | str, duration: float | None = None) -> None:
        """Record how a run ended. An output overturns a failure."""
        with self._recording():
            if (known := self._runs.get(id)) is None:
                raise ValueError(f"no run has the id {id!r}")
            run = known.ended(result, duration)
            if not (run.supersedes(known) or run.same_result(known)):
                raise ValueError(f"run {id} already has a different result ({known.reason or known.status})")
            self._merge(run)

    def add(self, params: Mapping[str, float], result: Output | str) -> None:
        """Record a call that was made elsewhere."""
        checked = checked_params(params, self.names)
        with self._recording():
            self._merge(Run(self._next_id(), checked).ended(result))

    @contextmanager
    def _caught_up(self) -> Iterator[None]:
        """Read the file's new lines, and keep other threads and processes out meanwhile."""
        with self._lock, self._file.locked() if self._file else nullcontext():
            if self._file:
                self._file.read(self._take)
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
            with self._caught_up():
                self._save()
            raise

    def _save(self, *asked: Run) -> None:
        if self._file:
            runs = [run for run in self._finished if run.status != "pending"] + self.pending + list(asked)
            if unsaved := [run for run in runs if self._file.statuses.get(run.id) != run.status]:
                self._file.append(unsaved)
                self._file.read(self._take)

    def _take(self, run: Run) -> None:
        """Merge a run from the file. Another writer may have taken the id of a result that we could not save."""
        known = self._runs.get(run.id, run)
        both_ok = known is not run and known.status == run.status == "ok"
        if known.params != run.params or (both_ok and not known.same_result(run)):
            if not self._file or known.status in ("pending", self._file.statuses.get(run.id)):
                raise ValueError(f"it contradicts an earlier record of run {run.id}")
            moved = replace(known, id=self._next_id())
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

    def _next_id(self) -> int:
        return max(self._runs, default=-1) + 1
