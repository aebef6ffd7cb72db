"""What every example consists of."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any

from ..problem import Problem


@dataclass(frozen=True)
class Example:
    """A problem, its simulator, and the parameters behind the data (None if the data are measured).

    `coarse` is a cheaper version of the simulator, if there is one.
    """

    problem: Problem
    model: Callable[[Mapping[str, Any]], Any]
    truth: dict[str, float] | None
    coarse: Callable[[Mapping[str, Any]], Any] | None = None


def import_simulator(name: str) -> ModuleType:
    """Import a simulator that only the `examples` extra installs."""
    try:
        return import_module(name)
    except ImportError as error:
        raise ImportError(f'This example needs {name}: install the extra "recon_kit[examples]".') from error
