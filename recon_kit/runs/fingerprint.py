"""A digest of a model's code. It decides how hard to look for an edit, never whether there is one."""

import functools
import hashlib
import inspect
import sysconfig
from collections.abc import Collection, Iterator
from types import CodeType
from typing import Any

from .program import Program

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def fingerprint(model: Any, names: Collection[str]) -> str:
    """Covers the user's functions that mention a parameter of `names`, with the functions and floats that they use.

    A wrapper that only counts or logs calls does not change it, nor do comments or a counter's value. It is empty
    if no such function is found.
    """
    try:
        parts = sorted(set(_parts(model, set(names), False, {})))
    except Exception:  # users' objects may answer a look in any way, and the check works without a digest
        return ""
    if not parts:
        return ""
    return hashlib.sha256("\n".join(parts).encode(errors="backslashreplace")).hexdigest()[:16]


def _parts(item: Any, names: set[str], counts: bool, seen: dict[tuple[int, bool], Any]) -> Iterator[str]:
    """`counts` says whether a function on the way to `item` has mentioned a parameter."""
    if (id(item), counts) in seen:
        return
    seen[id(item), counts] = item  # which keeps its id from being used again
    if isinstance(item, Program):
        yield repr(item.sources())
        counts = True
    elif isinstance(item, float | bool) and counts:
        yield repr(item)
    elif inspect.isfunction(item):
        if item.__code__.co_filename.startswith(_LIBRARIES):
            return
        counts = counts or not names.isdisjoint(_words(item.__code__))
        if counts:
            yield from map(_logic, _nested(item.__code__))
    for other in _used_by(item):
        yield from _parts(other, names, counts, seen)


def _used_by(item: Any) -> list[Any]:
    if inspect.isfunction(item):
        words = _words(item.__code__)
        used = [item.__globals__[word] for word in words if word in item.__globals__]
        used += [value for cell in item.__closure__ or () for value in _contents(cell)]
        used += [*(item.__defaults__ or ()), *(item.__kwdefaults__ or {}).values()]
        spaces = [owner if isinstance(owner, dict) else _attributes(owner) for owner in used]
        return used + [space[word] for space in spaces for word in words if word in space]
    if inspect.ismethod(item):
        return [item.__func__, *_attributes(item.__self__).values()]
    if isinstance(item, functools.partial):
        return [item.func, *item.args, *item.keywords.values()]
    if callable(item) and not inspect.isclass(item):
        return [type(item).__call__, *_attributes(item).values()]
    return []


def _attributes(item: Any) -> Any:
    return getattr(item, "__dict__", {})


def _contents(cell: Any) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:  # the variable is not yet assigned
        return []


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in filter(inspect.iscode, code.co_consts):
        yield from _nested(constant)


def _words(code: CodeType) -> set[str]:
    """The names and strings in a function."""
    words = [word for part in _nested(code) for word in (*part.co_names, *part.co_varnames, *part.co_consts)]
    words += [word for group in words if isinstance(group, tuple) for word in group]
    return {word for word in words if isinstance(word, str)}


def _logic(code: CodeType) -> str:
    """What a piece of code does, apart from where it stands. The order of a set differs between sessions."""
    constants = [value for value in code.co_consts if not isinstance(value, CodeType | frozenset)]
    return repr((code.co_code, code.co_names, constants))
