"""Resume pending runs, without letting a point that kills this process do so at every restart."""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from .calls import Outcome
from .journal import Journal
from .records import Run
from .workers import Pool

ISOLATE_AFTER = 1  # deaths during a resumed call. A power cut may have been to blame, so the run is not yet failed
GIVE_UP_AFTER = 2


class Recovery:
    """The journal notes each resumed call, and each that we then leave unfinished alive. The rest are deaths."""

    def __init__(self, journal: Journal, pending: list[Run]) -> None:
        self._journal = journal
        self._waiting = list(pending)
        self._resumed: list[int] = []

    def resume(self) -> Run | None:
        """The next run that is still pending, which the caller must now call."""
        while self._waiting:
            run = self._waiting.pop(0)
            if self._journal[run.id].status == "pending":
                self._note_resumed(run)
                return run
        return None

    def deal_with_killers(self, pool: Pool, tell: Callable[[int, Outcome], object], stop: threading.Event) -> None:
        """Try a run during which we have died twice in a process of its own, and fail it after a third time."""
        for run in self._waiting:
            deaths = self._count("resumed", run.id) - self._count("released", run.id)
            if deaths >= GIVE_UP_AFTER:
                self._journal.finish(run.id, "the process died again and again during this call")
            elif deaths >= ISOLATE_AFTER and not stop.is_set() and (apart := pool.isolated()):
                with closing(apart):
                    self._note_resumed(run)
                    tell(run.id, apart.call(run.params, run.level))

    @contextmanager
    def attending(self) -> Iterator[None]:
        """On leaving, by an interrupt or an error too, note which resumed runs are still pending."""
        try:
            yield
        finally:
            unfinished = [id for id in self._resumed if self._journal[id].status == "pending"]
            for id in unfinished:
                self._journal.note("released", id=id, attempt=self._count("released", id))
            if unfinished:
                self._journal.save()

    def _note_resumed(self, run: Run) -> None:
        self._resumed.append(run.id)
        self._journal.note("resumed", id=run.id, attempt=self._count("resumed", run.id))
        self._journal.save()

    def _count(self, kind: str, id: int) -> int:
        return sum(note["id"] == id for note in self._journal.notes(kind))
