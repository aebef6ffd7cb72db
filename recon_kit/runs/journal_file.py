"""A journal's file: a header and a line per record, shared by many writers. docs/journal.md has the format."""

import codecs
import io
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO

import orjson
from filelock import FileLock

from .encoding import decode, encode, upgraded
from .records import Run

FORMAT, VERSION = "recon_kit journal", 2
_OPENING = orjson.dumps({"format": FORMAT})[:-1]


class JournalError(ValueError):
    """The file is damaged, or is not a journal of this model."""


class JournalFile:
    """Reads each line once, unless the file is rewritten. `statuses` has each run's status as far as it has read."""

    def __init__(self, path: Path, names: tuple[str, ...]) -> None:
        self.path = path
        self.names = names
        self._identity: str | None = None
        self._lock = FileLock(f"{path}.lock")
        self._rewind()

    def _rewind(self) -> None:
        self.statuses: dict[int, str] = {}
        self._header: dict[str, Any] = {}
        self._end = 0  # of the last whole record
        self._landmarks: dict[bool, tuple[int, bytes]] = {}  # the last header and run, which a rewrite would move

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other writers out. A read-only archive has none."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with self._lock if os.access(self.path.parent, os.W_OK) else nullcontext():
                yield
        finally:  # an interrupt may strike inside the lock's own code
            self._lock.release(force=True)

    def read(self, take: Callable[[Run], None]) -> None:
        """Hand each new run to `take`, which may refuse its line with a ValueError."""
        with self.path.open("rb", buffering=1 << 20) if self.path.exists() else io.BytesIO() as file:
            if not all(_holds(file, *landmark) for landmark in self._landmarks.values()):
                self._rewind()
            file.seek(self._end)
            for line in file:
                if not (text := line.removeprefix(codecs.BOM_UTF8).strip()):
                    continue
                start = file.tell() - len(line)
                try:
                    record = orjson.loads(text)
                    if is_header := record.get("format") == FORMAT:
                        self._read_header(record)
                    else:
                        self._read_run(record, take)
                except JournalError:
                    raise
                except (AttributeError, KeyError, TypeError, ValueError) as error:
                    if not self._header and not _OPENING.startswith(text[: len(_OPENING)]):
                        raise JournalError(f"{self.path} is not a recon_kit journal: choose another path") from None
                    whole = line.endswith(b"\n") and text.endswith(b"}")
                    if isinstance(error, orjson.JSONDecodeError) and not whole and not file.read().strip():
                        return  # a torn last line, which the next append removes
                    number = self.path.read_bytes().count(b"\n", 0, start) + 1
                    cause = getattr(error, "msg", repr(error))
                    message = f"{self.path} is damaged at line {number} ({cause}): mend or delete that line"
                    raise JournalError(message) from None
                self._landmarks[is_header] = start, line
                self._end = start + len(line)

    def _read_header(self, record: dict[str, Any]) -> None:
        if (version := record["version"]) > VERSION:
            raise JournalError(f"{self.path} has format version {version}, newer than {VERSION}: upgrade recon_kit")
        self._check("parameters", sorted(record["names"]), sorted(self.names))
        if self._identity not in (None, record["journal"]):
            raise JournalError(f"{self.path} was replaced by another journal while open: open it again")
        self._identity, self._header = record["journal"], record

    def _read_run(self, record: dict[str, Any], take: Callable[[Run], None]) -> None:
        if not self._header:
            raise ValueError("no header comes before it")
        if self._header["version"] == 1:
            record = upgraded(record, self._header["shape"])
        run = decode(record, self.names)
        take(run)
        self.statuses[run.id] = run.status

    def _check(self, what: str, stored: object, wanted: object) -> None:
        if stored != wanted:
            raise JournalError(f"{self.path} holds {what} {stored}, not {wanted}: use a new journal")

    def append(self, runs: list[Run]) -> None:
        """Write runs and sync them to disk. The caller holds the lock and has just read the file."""
        with self.path.open("a+b") as file:
            file.truncate(self._end)
            if self._end and not _holds(file, self._end - 1, b"\n"):
                file.write(b"\n")
            if self._header.get("version") != VERSION:
                header = {"format": FORMAT, "version": VERSION, "journal": self._identity or uuid.uuid4().hex}
                file.write(orjson.dumps(header | {"names": self.names}) + b"\n")
            file.writelines(orjson.dumps(encode(run)) + b"\n" for run in runs)
            file.flush()
            os.fsync(file.fileno())
        if not self.statuses and os.name == "posix":  # a new file is durable only once its folder is
            folder = os.open(self.path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)


def _holds(file: BinaryIO, offset: int, content: bytes) -> bool:
    file.seek(offset)
    return file.read(len(content)) == content
