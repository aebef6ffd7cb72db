"""How far a study has come, as a value and as a progress bar."""

import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
lazy from tqdm import tqdm

from .driver.progress import Basin

CHECKING = "checking the model"  # the stage while a stored run is repeated
LAYOUT = "{n}/{total} calls |{bar:20}| {elapsed} {desc}"


@dataclass(frozen=True)
class Status:
    """How far a study has come. `error` is the surrogate's, and the run stops once it is under `limit`."""

    calls: int
    failures: int
    stage: str
    error: float
    limit: float
    estimates: Mapping[str, tuple[float, float, float]]  # provisional 16, 50 and 84 % quantiles
    basins: Sequence[Basin] = ()  # where the descents ended, best first
    remaining: int | None = None  # about how many more calls the goal takes, if that can be told
    advice: str = ""  # what is missing
    repeats: int = 0  # calls of this Study outside the budget, to check the model
    coarse_calls: int = 0  # of a coarse model; the other counts are of the fine one
    coarse_spent: float = 0.0  # what those have cost, in fine calls
    coarse_bias: float | None = None  # once done, by how many sd the coarse model alone would have been off
    coarse: str = ""  # that in words, or why it was dropped

    @property
    def spent(self) -> float:
        """Of the budget."""
        return self.calls + self.coarse_spent

    @property
    def missing(self) -> str:
        """What keeps a study that is not done from its goal."""
        return self.advice or f"Its stage is: {self.stage}."

    def with_coarse(self, calls: int, spent: float) -> Status:
        """With the coarse runs, which a budget that is advised for the `remaining` calls must cover too."""
        advice = f"{self.advice} Add {math.ceil(spent)} for the coarse runs." if self.remaining else self.advice
        return replace(self, coarse_calls=calls, coarse_spent=spent, advice=advice)

    def __str__(self) -> str:
        parts = [self.stage]
        if np.isfinite(self.error):
            parts.append(f"surrogate error {self.error:.2g} (limit {self.limit:g})")
        if self.failures:
            parts.append(f"{self.failures} failed")
        if self.repeats:
            parts.append(f"{self.repeats} repeated to check the model")
        if self.coarse_calls:
            parts.append(f"{self.calls} fine and {self.coarse_calls} coarse calls")
        return ". ".join(filter(None, [", ".join(parts), self.coarse.removesuffix(".")]))


class StatusBar:
    """A line of text that follows a run from its `first` status."""

    def __init__(self, first: Status, budget: int) -> None:
        calls = math.ceil(first.spent)
        self._budget = budget
        self._bar = tqdm(total=max(budget, calls), initial=calls, bar_format=LAYOUT, file=sys.stdout, mininterval=1)

    def show(self, status: Status) -> None:
        """At most once a second, unless a repeat is starting, which moves no count."""
        calls = math.ceil(status.spent)
        self._bar.total = max(self._budget, calls)
        self._bar.set_description_str(str(status), refresh=status.stage == CHECKING)
        self._bar.update(calls - self._bar.n)

    def conclude(self, done: bool, status: Status) -> None:
        """Say whether the goal is reached."""
        ending = status.stage if done else f"NOT CONVERGED. {status.missing}"
        if status.coarse:
            ending = f"{ending.removesuffix('.')}. {status.coarse}"
        self._bar.set_description_str(ending)

    def close(self) -> None:
        """Leave the line as it stands."""
        self._bar.close()


@contextmanager
def reporter(
    progress: bool | Callable[[Status], Any], budget: int, status: Callable[[], Status], done: Callable[[], bool]
) -> Iterator[Callable[[], Any]]:
    """A function that shows the present `status`: to `progress` if that is a function, else on a bar or not at all."""
    if callable(progress):
        yield lambda: progress(status())
    elif not progress:
        yield lambda: None
    else:
        with closing(StatusBar(status(), budget)) as bar:
            yield lambda: bar.show(status())
            bar.conclude(done(), status())
