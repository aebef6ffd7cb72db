"""End the programs that a model has started, even if this process is killed.

They are found by a mark in their environment, which survives where process groups and parents do not.
Run as a script, this file is the guard that waits for our death, so it imports nothing of the package.
"""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

lazy import psutil

PREFIX = "RECON_KIT_MARK_"
GUARD_POLL_SECONDS = 0.1
KILL_ROUNDS = 50  # a process may start another while we look, and one that is stuck in the kernel never ends


def new_mark() -> str:
    """The name of an environment variable that no process has yet."""
    return PREFIX + os.urandom(8).hex().upper()


def kill_marked(mark: str) -> None:
    """Kill every other process that has `mark` in its environment, with its descendants."""
    for _ in range(KILL_ROUNDS):
        doomed = []
        for pid in set(psutil.pids()) - {os.getpid()}:
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                if mark in process.environ():
                    doomed += [process, *process.children(recursive=True)]
        if not doomed:
            return
        for process in doomed:
            with suppress(psutil.Error):
                if __file__ not in process.cmdline():  # a guard has its own cleaning to do
                    process.kill()
        time.sleep(0.005)


@contextmanager
def guarded(mark: str, folder: str = "") -> Iterator[None]:
    """If this process dies meanwhile, kill the processes with `mark`, and remove `folder`."""
    if os.name != "posix":
        yield
        return
    command = [sys.executable, "-P", __file__, str(os.getpid()), mark, folder]
    unmarked = {name: value for name, value in os.environ.items() if not name.startswith(PREFIX)}
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, env=unmarked, stdin=quiet, stdout=quiet, start_new_session=True) as guard:
        try:
            yield
        finally:
            guard.kill()


@contextmanager
def guarding_children() -> Iterator[None]:
    """If this process dies meanwhile, kill whatever it has started since."""
    mark = new_mark()
    with guarded(mark):
        os.environ[mark] = "1"
        try:
            yield
        finally:
            os.environ.pop(mark, None)


def _guard(parent: str, mark: str, folder: str) -> None:
    while os.getppid() == int(parent):
        time.sleep(GUARD_POLL_SECONDS)
    kill_marked(mark)
    if folder:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _guard(*sys.argv[1:])
