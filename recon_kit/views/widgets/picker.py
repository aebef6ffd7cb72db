"""The choice of the data sets that a panel draws."""

from collections.abc import Callable

import ipywidgets as w

from ...problem import Problem

ALL = "all data sets"
MAX_TOGETHER = 4  # in a panel's picture, more are too small to read


class Picker(w.Dropdown):
    """Its `value` is a data set's name, or "all data sets" where they fit in one picture. It hides if there is one."""

    def __init__(self, problem: Problem, redraw: Callable[[], None]) -> None:
        self._all = list(problem.datasets)
        plain = all(each.data.squeeze().ndim < 2 and not each.likelihood.complex for each in problem.datasets.values())
        options = [ALL, *self._all] if plain and 1 < len(self._all) <= MAX_TOGETHER else self._all
        super().__init__(options=options, layout={"width": "auto", "display": None if len(options) > 1 else "none"})
        self.observe(lambda _: redraw(), "value")

    @property
    def names(self) -> list[str]:
        """Of the data sets to draw."""
        return self._all if self.value == ALL else [self.value]
