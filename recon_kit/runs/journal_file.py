"""A journal's file: a header and a line per record, shared by many writers. docs/journal.md has the format."""

import codecs
import io
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import orjson
from filelock import FileLock, Timeout

from .encoding import Record, decode, encode, upgraded
from .records import Run

FORMAT = "recon_kit journal"
VERSION = 2
LOCK_SECONDS = 20.0  # a writer holds the lock for one append, which takes far less even on a network disk

_OPENING = orjson.dumps({"format": FORMAT})[:-1]


class JournalError(ValueError):
    """The file is damaged, or is not a journal of this model."""


class JournalFile:
    """Reads each line once, unless the file is rewritten.

    `statuses` has each run's status as far as it has read, and `notes` the other records. Without `names`, it
    takes those of the file.
    """

    def __init__(self, path: Path, names: tuple[str, ...] | None) -> None:
        self.path = path
        self.names = names
        self.longest_line = 0
        self._identity: str | None = None
        self._rewind()

    def _rewind(self) -> None:
        self.statuses: dict[int, str] = {}
        self.notes: list[Record] = []
        self._header: Record = {}  # the last one, which says how to read the lines after it
        self._end = 0  # of the last whole record
        self._landmarks: dict[bool, tuple[int, bytes]] = {}  # the last header and record, which a rewrite would move

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other writers out."""
        stale = f"{self.path}.lock has been locked for {LOCK_SECONDS:g} s: end the process that holds it, or delete it"
        with self._holding("lock", LOCK_SECONDS, TimeoutError(stale)):
            yield

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other calls of `run` out. The system releases the claim if this process dies."""
        taken = (
            f"another run is using the journal {self.path}: wait for it or stop it, and use `workers` for parallel "
            f"calls. If there is none, delete {self.path.name}.running"
        )
        with self._holding("running", 0, RuntimeError(taken)):
            yield

    @contextmanager
    def _holding(self, suffix: str, seconds: float, refusal: Exception) -> Iterator[None]:
        lock = FileLock(f"{self.path}.{suffix}")
        try:
            try:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                lock.acquire(seconds)
            except Timeout:
                raise refusal from None
            except (OSError, NotImplementedError) as error:
                remedy = "writing needs a writable folder on a file system with locks, so copy the journal to one"
                kind = type(error) if isinstance(error, OSError) else OSError
                raise kind(f"cannot lock the journal {self.path} ({error}): {remedy}") from error
            yield
        finally:  # an interrupt may strike inside the lock's own code
            lock.release(force=True)

    def read(self, take: Callable[[Run], None]) -> None:
        """Hand each new run to `take`, which may refuse its line with a ValueError. This needs no lock."""
        try:
            self._read(take)
        except JournalError:  # a writer may have replaced the unfinished end of the file under our eyes
            self._read(take)

    def _read(self, take: Callable[[Run], None]) -> None:
        with self.path.open("rb", buffering=1 << 20) if self.path.exists() else io.BytesIO() as file:
            if not all(_holds(file, *landmark) for landmark in self._landmarks.values()):
                self._rewind()
            lines = _lines(file, self._end)
            for start, line in lines:
                text = line.removeprefix(codecs.BOM_UTF8).strip()
                try:
                    is_header = self._read_record(orjson.loads(text), take)
                except JournalError:
                    raise
                except (AttributeError, KeyError, TypeError, ValueError) as error:
                    if not self._header and not _OPENING.startswith(text[: len(_OPENING)]):
                        cause = "it does not begin with a journal's header, in UTF-8"
                        raise JournalError(f"{self.path} is not a recon_kit journal: {cause}") from None
                    if _is_torn(line) and not any(lines):
                        return  # the next append removes it
                    raise self._damage(start, error) from None
                self._landmarks[is_header] = (start, line)
                self._end = start + len(line)
                self.longest_line = max(self.longest_line, len(line))

    def _damage(self, offset: int, error: Exception) -> JournalError:
        number = len(self.path.read_bytes()[:offset].splitlines()) + 1
        cause = getattr(error, "msg", repr(error))
        return JournalError(f"{self.path} is damaged at line {number} ({cause}): mend or delete that line")

    def _read_record(self, record: Record, take: Callable[[Run], None]) -> bool:
        """Returns whether it is a header."""
        if record.get("format") == FORMAT:
            self._read_header(record)
            return True
        if not self._header or self.names is None:
            raise ValueError("no header comes before it")
        if "note" in record:
            self.notes.append(record)
            return False
        if self._header["version"] == 1:
            record = upgraded(record, self._header["shape"])
        run = decode(record, self.names)
        take(run)
        self.statuses[run.id] = run.status
        return False

    def _read_header(self, header: Record) -> None:
        version = header["version"]
        if not isinstance(version, int) or version < 1:
            raise ValueError(f"bad version {version!r}")
        if version > VERSION:
            raise JournalError(f"{self.path} has format version {version}, newer than {VERSION}: upgrade recon_kit")
        self.names = self.names or tuple(header["names"])
        if sorted(header["names"]) != sorted(self.names):
            raise JournalError(
                f"{self.path} holds the parameters {sorted(header['names'])}, not {sorted(self.names)}. Start a Study "
                f"with a new journal, and keep these runs by study.adopt({self.path.name!r}, "
                "values={new parameter: its value so far}, renamed={old: new})"
            )
        if self._identity not in (None, header["journal"]):
            raise JournalError(
                f"{self.path} was replaced by another journal while open, or joined to one: open it again. "
                "To merge journals, use study.adopt"
            )
        self._identity = header["journal"]
        self._header = header

    def append(self, runs: Sequence[Run], notes: Sequence[Record]) -> None:
        """Write records and sync them to disk. The caller holds the lock and has just read the file.

        A version 1 file is migrated here, by a further header: no stored byte changes, so a kill can spoil nothing.
        """
        records = [*notes, *map(encode, runs)]  # notes first, as they say under what conditions the runs hold
        if self._header.get("version") != VERSION:
            identity = self._identity or uuid.uuid4().hex
            records.insert(0, {"format": FORMAT, "version": VERSION, "journal": identity, "names": self.names})
        with self._writing() as file:
            if self._end and not _holds(file, self._end - 1, b"\n"):
                file.write(b"\n")
            file.writelines(orjson.dumps(record) + b"\n" for record in records)
            file.flush()
            os.fsync(file.fileno())
        if not self._header and os.name == "posix":  # a new file is durable only once its folder is
            folder = os.open(self.path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    def check_room(self, size: int) -> None:
        """Raise unless `size` more bytes can be written. The trial is blank, so a kill meanwhile does no harm."""
        try:
            with self._writing() as file:
                file.write(b" " * size)
        finally:
            with self._writing():
                pass

    @contextmanager
    def _writing(self) -> Iterator[BinaryIO]:
        """The file, cut back to its last whole record."""
        try:
            with self.path.open("a+b") as file:
                file.truncate(self._end)
                yield file
        except OSError as error:
            raise OSError(error.errno, f"cannot write to the journal {self.path} ({error.strerror})") from error


def _lines(file: BinaryIO, offset: int) -> Iterator[tuple[int, bytes]]:
    """The lines from `offset` on that are not blank, each with its own offset. They end with LF, CRLF or CR."""
    file.seek(offset)
    for chunk in file:
        for line in chunk.splitlines(keepends=True):
            if line.removeprefix(codecs.BOM_UTF8).strip(b" \t\r\n\0"):
                yield offset, line
            offset += len(line)


def _is_torn(line: bytes) -> bool:
    """Whether a line is the beginning of one record and nothing else, as a kill leaves it."""
    if line.endswith((b"\n", b"\r")) and line.rstrip().endswith(b"}"):
        return False
    text = line.decode("utf-8-sig", errors="ignore").rstrip(" \r\n\0")  # a power cut may leave zeros
    try:
        orjson.loads(text)
    except orjson.JSONDecodeError as error:
        return error.pos >= len(text)
    return False


def _holds(file: BinaryIO, offset: int, content: bytes) -> bool:
    file.seek(offset)
    return file.read(len(content)) == content
