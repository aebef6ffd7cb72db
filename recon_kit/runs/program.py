"""A model made of an executable that works through files."""

import copy
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from numbers import Integral
from pathlib import Path
from typing import Any

from . import processes
from .calls import describe, leash
from .files import watching
from .records import Output, Params

PLACEHOLDER = re.compile(rb"\{\{ *([^{}\n]+?) *\}\}")
NAME = re.compile(r"[^\W\d][^,]*")  # unlike the nested lists of some languages, {{1, 2}}
STDOUT = "stdout.log"
STDERR = "stderr.log"
TAIL_BYTES = 500  # of a log, in a failure's reason
SNIFF_BYTES = 8000  # a zero byte among the first so many makes a file binary, as it does for git
BACKDATE_SECONDS = 10  # so that even a coarse time stamp shows whether the program has rewritten an input
POLL_SECONDS = 0.1  # how soon an abandoned call ends


class ProgramError(RuntimeError):
    """A call of a `Program` gave no output."""


class Program:
    """A model that runs `command`, a list, in a fresh folder for each call, and returns `read(folder)`.

    `inputs` is a folder, or a dict of file names and texts, which is copied there first. In those texts and in the
    command's arguments, `{{name}}` becomes the parameter's value in full precision. What the program prints goes to
    stdout.log and stderr.log in the folder, which is removed after a success and kept after a failure.
    """

    def __init__(
        self,
        command: Sequence[str | os.PathLike],
        inputs: str | os.PathLike | Mapping[str, str | bytes],
        read: Callable[[Path], Any],
    ) -> None:
        if isinstance(command, str | bytes | os.PathLike) or not command:
            raise TypeError(f"command must be a list such as ['solver', 'in.txt'], as no shell is used: {command!r}")
        if not callable(read):
            raise TypeError(f"read must be a function of the call's folder, not {type(read).__name__}")
        self.inputs = _checked_inputs(inputs)
        self.command = [self._executable(str(command[0])), *map(str, command[1:])]
        self.read = read

    def __repr__(self) -> str:
        return f"Program({self.command})"

    def _executable(self, name: str) -> str:
        """A relative path means a file among the inputs if there is one, and else starts from the present folder."""
        if os.path.dirname(name) and Path(name) in dict(self._files()):
            return name
        found = shutil.which(os.path.expanduser(name))
        if found is None:
            where = "it is no executable file" if os.path.dirname(name) else "it is not on the PATH"
            raise FileNotFoundError(f"cannot run {name!r}: {where}")
        return os.path.abspath(found) if os.path.dirname(name) else name

    def _files(self) -> Iterator[tuple[Path, bytes | Path]]:
        """Each input's place in a call's folder, with its content or the file to copy."""
        if isinstance(self.inputs, dict):
            yield from self.inputs.items()
            return
        for parent, _, names in os.walk(self.inputs, followlinks=True):
            for name in sorted(names):
                yield Path(parent, name).relative_to(self.inputs), Path(parent, name)

    def _templates(self) -> dict[str, bytes]:
        """The command, and each input that has placeholders."""
        texts = {str(place): _text(source) for place, source in self._files()}
        templates = {place: text for place, text in texts.items() if PLACEHOLDER.search(text)}
        return {"the command": b"\n".join(map(os.fsencode, self.command)), **templates}

    def check(self, free: Collection[str], fixed: Collection[str] = ()) -> None:
        """Refuse a placeholder without a parameter, and warn of a free parameter without a placeholder."""
        names = [*free, *fixed]
        used = set()
        for place, text in self._templates().items():
            for name in map(os.fsdecode, PLACEHOLDER.findall(text)):
                if name not in names and NAME.fullmatch(name):
                    raise ValueError(f"{place} has the placeholder {{{{{name}}}}}, but the parameters are {names}")
                used.add(name)
        if unused := [name for name in free if name not in used]:
            warnings.warn(f"the Program never sees {unused}: no input has their {{{{placeholder}}}}", stacklevel=3)

    def __call__(self, params: Params) -> Any:
        self.check((), params)
        folder = Path(tempfile.mkdtemp(prefix="recon_kit_")).resolve()
        mark = processes.new_mark()
        try:
            with processes.guarded(mark, str(folder)):
                stamps = self._write_inputs(folder, params)
                self._execute(folder, params, mark)
                output = self._read(folder, stamps)
        except Exception as error:
            cause = str(error) if isinstance(error, ProgramError) else describe(error)
            raise ProgramError(f"{cause}; its files are kept in {folder} {_last_words(folder)}".strip()) from error
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        shutil.rmtree(folder, ignore_errors=True)
        return output

    def _write_inputs(self, folder: Path, params: Params) -> dict[str, int]:
        """Returns their time stamps by path."""
        stamps = {}
        written = time.time() - BACKDATE_SECONDS
        for place, source in self._files():
            path = folder / place
            path.parent.mkdir(parents=True, exist_ok=True)
            if text := _text(source):
                path.write_bytes(_filled(text, params))
            elif isinstance(source, Path):
                shutil.copyfile(source, path)
            else:
                path.write_bytes(source)
            if place == Path(self.command[0]) or (isinstance(source, Path) and os.access(source, os.X_OK)):
                path.chmod(0o700)
            os.utime(path, (written, written))
            stamps[str(path)] = path.stat().st_mtime_ns
        return stamps

    def _execute(self, folder: Path, params: Params, mark: str) -> None:
        command = [os.fsdecode(_filled(os.fsencode(word), params)) for word in self.command]
        env = {**os.environ, "PWD": str(folder), mark: "1"}
        with (folder / STDOUT).open("wb") as stdout, (folder / STDERR).open("wb") as stderr:
            process = subprocess.Popen(
                command,
                cwd=folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        try:
            code = _wait(process)
        finally:
            if os.name == "posix":
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
            processes.kill_marked(mark)
            process.kill()
            process.wait()
        if code:
            ending = f"exited with code {code}" if code > 0 else f"was ended by a signal ({signal.strsignal(-code)})"
            raise ProgramError(f"{Path(command[0]).name} {ending}")

    def _read(self, folder: Path, stamps: dict[str, int]) -> Any:
        """Refuse an old output that lay among the inputs, if the program has not written it anew."""
        with watching() as files:
            output = _in_memory(self.read(folder))
        ours = [path for path in files.read if Path(path).is_relative_to(folder) and os.path.isfile(path)]
        if ours and all(os.stat(path).st_mtime_ns == stamps.get(path) for path in ours):
            raise ProgramError(f"the program did not write {Path(ours[0]).name}, which is one of the inputs")
        return output


def _checked_inputs(inputs: Any) -> Path | dict[Path, bytes]:
    if isinstance(inputs, str | os.PathLike):
        folder = os.path.expanduser(inputs)
        if not os.path.isdir(folder):
            raise NotADirectoryError(f"inputs must be a folder or a dict of file names and texts: {folder!r:.200}")
        return Path(folder).resolve()
    if not isinstance(inputs, Mapping):
        raise TypeError(f"inputs must be a folder or a dict of file names and texts, not {type(inputs).__name__}")
    files = {}
    for name, text in inputs.items():
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise ValueError(f"the input {name!r} would lie outside the call's folder")
        if not isinstance(text, str | bytes):
            raise TypeError(f"the input {name!r} must be the file's text, not {type(text).__name__}")
        files[Path(name)] = text.encode() if isinstance(text, str) else text
    return files


def _text(source: bytes | Path) -> bytes:
    """An input's content, or nothing if it is binary."""
    if isinstance(source, bytes):
        return b"" if b"\0" in source[:SNIFF_BYTES] else source
    with source.open("rb") as file:
        head = file.read(SNIFF_BYTES)
        return b"" if b"\0" in head else head + file.read()


def _filled(text: bytes, params: Params) -> bytes:
    def value(match: re.Match) -> bytes:
        number = params.get(os.fsdecode(match[1]))
        if number is None:
            return match[0]
        return repr(int(number) if isinstance(number, Integral) else float(number)).encode()

    return PLACEHOLDER.sub(value, text)


def _wait(process: subprocess.Popen) -> int:
    """The exit code, unless the call's leash ends the wait."""
    limits = leash()
    deadline = time.monotonic() + limits.timeout
    while time.monotonic() < deadline:
        if limits.abandoned():
            raise SystemExit("abandoned")
        with suppress(subprocess.TimeoutExpired):
            return process.wait(min(POLL_SECONDS, deadline - time.monotonic()))
    raise ProgramError(f"timed out after {limits.timeout:g} s")


def _in_memory(output: Any) -> Any:
    """A copy that outlives the folder: memory maps, .npz archives and xarray read their files only on demand."""
    if isinstance(output, Output):
        return Output(_in_memory(output.values), _in_memory(output.jacobian))
    if isinstance(output, Mapping):
        return {name: _in_memory(part) for name, part in output.items()}
    return output.load() if hasattr(output, "indexes") else copy.deepcopy(output)


def _last_words(folder: Path) -> str:
    """The end of stderr, or of stdout for a program that complains there."""
    for name in (STDERR, STDOUT):
        with suppress(OSError), (folder / name).open("rb") as log:
            log.seek(max(log.seek(0, os.SEEK_END) - TAIL_BYTES, 0))
            if tail := log.read().decode(errors="replace").strip():
                return f"({name} ends: {tail})"
    return ""
