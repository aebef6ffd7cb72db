"""A journal's runs as a table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
lazy from pandas import DataFrame

from .ledger import Ledger
from .records import Run


def runs_table(ledger: Ledger, runs: Sequence[Run], scored: Sequence[tuple[Run, float]]) -> DataFrame:
    """A row for each of the `runs`, by id. Those among the `scored` have their cost."""
    costs = {id(run.values): cost for run, cost in scored}  # a run may be renumbered
    reasons = [ledger.failure(run) for run in runs]
    columns: dict[str, Any] = {
        "status": ["failed" if reason else run.status for run, reason in zip(runs, reasons)],
        "reason": reasons,
        "duration": [run.duration for run in runs],
        "cost": [costs.get(id(run.values), np.nan) for run in runs],
    }
    if any(run.level == "coarse" for run in runs):
        columns["level"] = [run.level for run in runs]
    table = DataFrame([run.params for run in runs], [run.id for run in runs], ledger.journal.names)
    for name, values in columns.items():
        table[f"{name}_" if name in table else name] = values  # a parameter may have taken the name
    return table.rename_axis("id")
