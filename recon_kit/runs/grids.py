"""Where the data lay when runs were made.

An output that is compared with data directly stands for the points of those data. If they move, only a repeated call
can tell whether the model moved with them. So the journal notes each grid on which its outputs are known to hold.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..problem import Problem, Raw
from ..problem.observer import output_name
from .encoding import Record

SAME_PLACE = 1e-9  # of the grid's extent: rounding, and far less than any measurement resolves


def grids(problem: Problem, raw: Raw) -> Iterator[Record]:
    """The x, and the labels of each axis, of the data that are compared directly with an output like `raw`."""
    for name, dataset in problem.datasets.items():
        if dataset.observe is not None:
            continue
        output = output_name(name, raw)
        if dataset.x is not None:
            places = [x if math.isfinite(x) else None for x in dataset.x.ravel().tolist()]
            yield {"output": output, "axis": "x", "values": places}
        for axis, labels in enumerate(dataset.reference.labelled.labels):
            if labels is not None:
                yield {"output": output, "axis": axis, "values": list(labels)}


def moved(problem: Problem, raws: Sequence[Raw], known: Sequence[Record]) -> str:
    """Which of the problem's grids is none of the `known` ones for the stored outputs `raws`, if any."""
    for grid in grids(problem, raws[0]):
        earlier = [note["values"] for note in known if (note["output"], note["axis"]) == (grid["output"], grid["axis"])]
        by_label = all(grid["output"] not in raw or any(raw[grid["output"]].labels) for raw in raws)
        if earlier and all(_differ(grid["values"], values, grid["axis"], by_label) for values in earlier):
            return "x" if grid["axis"] == "x" else "labels"
    return ""


def _differ(ours: list[Any], theirs: list[Any], axis: str | int, by_label: bool) -> bool:
    """Outputs that are matched `by_label` follow the data into any order."""
    if len(ours) != len(theirs):
        return False  # runs of the one length cannot be mistaken for the other
    if axis != "x" and not all(isinstance(label, float) for label in ours + theirs):
        # Other row numbers or dates come with any new measurement. The same ones in another order do not.
        return not by_label and ours != theirs and set(ours) == set(theirs)
    places = np.array([ours, theirs], float)
    if by_label:
        places.sort(axis=1)
    extent = np.ptp(np.nan_to_num(places))
    return not np.allclose(places[0], places[1], rtol=0, atol=SAME_PLACE * extent, equal_nan=True)
