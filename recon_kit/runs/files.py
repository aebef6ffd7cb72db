"""Which files a call exchanges with its solver, so that parallel calls in the same files are noticed."""

import os
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

SPAWNS = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn")  # Python's audit events
CLOCK_TICK = 0.01  # seconds by which a file's time stamp may lag the clock

_watched = threading.local()


@dataclass
class FileUse:
    """What one thread did with files from `start` to `end`.

    `exchanged` are those that it wrote before it started a program, or read after they had been written during
    the call. Tables that are only read, logs and locks are no exchange.
    """

    start: float = field(default_factory=time.time)
    end: float = 0.0
    read: set[str] = field(default_factory=set)
    exchanged: set[str] = field(default_factory=set)
    _written: set[str] = field(default_factory=set)
    _logs: set[str] = field(default_factory=set)
    _spawned: bool = False

    def overlaps(self, other: FileUse) -> bool:
        """Whether the two calls were under way at the same time."""
        return self.start < other.end and other.start < self.end

    def opens(self, path: str, flags: int) -> None:
        """Take note of a file that is about to be opened."""
        if "__pycache__" in path or path.endswith(".lock"):
            return
        if flags & os.O_APPEND:
            self._logs.add(path)
        elif flags & (os.O_WRONLY | os.O_RDWR):
            self._written.add(path)
        else:
            self.read.add(path)
            if (self._spawned or self._written) and os.path.isfile(path) and self._is_fresh(path):
                self.exchanged.add(path)

    def spawns(self) -> None:
        """Take note of a program that is about to be started."""
        self._spawned = True
        self.exchanged |= {path for path in self._written if os.path.isfile(path) and os.path.getsize(path)}

    def close(self) -> None:
        """Take note of the call's end."""
        self.end = time.time()
        self.exchanged = {_with_host(path) for path in self.exchanged - self._logs}

    def _is_fresh(self, path: str) -> bool:
        return os.path.getmtime(path) > self.start - CLOCK_TICK


@contextmanager
def watching() -> Iterator[FileUse]:
    """Record how this thread uses files."""
    _install_hook()
    outer = getattr(_watched, "use", None)
    _watched.use = use = FileUse()
    try:
        yield use
    finally:
        _watched.use = outer
        use.close()


@cache
def _install_hook() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" and event not in SPAWNS:
        return
    use = getattr(_watched, "use", None)
    if use is None:
        return
    with suppress(OSError):  # another call may remove a file while we look
        if event in SPAWNS:
            use.spawns()
        elif not isinstance(arguments[0], int):
            use.opens(os.path.abspath(os.fsdecode(arguments[0])), arguments[2])


def _with_host(path: str) -> str:
    """Each machine of a cluster has its own temporary folder. Any other may be shared."""
    if path.startswith(tempfile.gettempdir() + os.sep):
        return f"{path} on {socket.gethostname()}"
    return path


class SharedFileError(RuntimeError):
    """Calls that ran at the same time worked in the same file."""


class CollisionCheck:
    """Compares the files of finished calls."""

    def __init__(self) -> None:
        self.cleared = False  # whether two overlapping calls have been seen to keep to their own files
        self._seen: list[FileUse] = []

    def add(self, use: FileUse | None) -> None:
        """Raise if a call has exchanged a file that an overlapping one has too."""
        if use is None or not use.exchanged:
            return
        overlapping = list(filter(use.overlaps, self._seen))
        for other in overlapping:
            if shared := use.exchanged & other.exchanged:
                raise SharedFileError(
                    f"Parallel calls of the model work in the same file, {min(shared)}, so one may read another's "
                    "output. Their results were not stored. Make the model an rk.Program, which gives each call a "
                    "folder of its own, or use workers=1."
                )
        self.cleared = self.cleared or bool(overlapping)
        self._seen.append(use)
