"""Carry the runs of an earlier model into the journal of one that has grown."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from . import grids
from .journal import Journal
from .ledger import Ledger, check_any_fits
from .records import Params, Run, checked_params


def adopt(
    ledger: Ledger, source: str | PathLike | Journal, values: Mapping[str, float], renamed: Mapping[str, str]
) -> None:
    """Copy the finished runs that the ledger lacks, or none of them if there is any objection."""
    journal = ledger.journal
    old = _opened(source)
    finished = [run for run in old.finished if run.status != "pending"]
    _check_names(old, finished, journal.names, values, renamed)
    runs = [_translated(run, ledger, values, renamed) for run in finished]
    check_any_fits(ledger.problem, runs)

    journal.refresh()
    present = defaultdict(list)
    for run in journal.finished:
        present[_point(run)].append(run)
    runs = [run for run in runs if not any(map(run.same_result, present[_point(run)]))]
    if not runs:
        return
    journal.check_limit(len(runs))
    _carry_grids(ledger, runs, [{**note, "output": _new(note["output"], renamed)} for note in old.notes("grid")])
    if ledger.usable:  # the next check for an edit must look at both kinds of run
        journal.note("adopted", first=max(run.id for run in journal.runs) + 1, count=len(runs))
    journal.extend(runs)


def _opened(source: str | PathLike | Journal) -> Journal:
    if isinstance(source, Journal):
        source.refresh()
        return source
    if not Path(source).expanduser().is_file():
        raise FileNotFoundError(f"there is no journal {source} to adopt")
    journal = Journal(source)
    if not journal.names:
        raise ValueError(f"the journal {source} is empty")
    return journal


def _check_names(
    old: Journal, runs: list[Run], names: tuple[str, ...], values: Mapping[str, float], renamed: Mapping[str, str]
) -> None:
    output_names = {name for run in runs for name in run.values or ()}
    if unknown := [name for name in renamed if name not in old.names and name not in output_names]:
        raise ValueError(f"renamed maps old names to new ones, but {unknown} are not among {list(old.names)}")
    if unknown := [renamed[name] for name in old.names if name in renamed and renamed[name] not in names]:
        raise ValueError(f"renamed gives the names {unknown}, but the parameters are {list(names)}")
    for group in (old.names, output_names):
        if len({_new(name, renamed) for name in group}) < len(group):
            raise ValueError(f"renamed would give two of {sorted(group)} the same name")
    carried = {_new(name, renamed) for name in old.names}
    if needless := [name for name in values if name in carried or name not in names]:
        raise ValueError(f"values is for the parameters that the old runs lack, which {needless} are not")
    if missing := [name for name in names if name not in carried and name not in values]:
        raise ValueError(
            f"the old runs have no {missing}: give what each was in them, as values={{{missing[0]!r}: ...}}, "
            f"or which of {list(old.names)} it was, as renamed={{old: new}}"
        )
    dropped = [name for name in old.names if _new(name, renamed) not in names]
    if varied := [name for name in dropped if len({run.params[name] for run in runs}) > 1]:
        raise ValueError(f"the old runs vary {varied}, which the problem lacks: rename them, or keep them as fixed")


def _translated(run: Run, ledger: Ledger, values: Mapping[str, float], renamed: Mapping[str, str]) -> Run:
    names = ledger.journal.names

    def of_parameters(by_name: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in _rekeyed(by_name, renamed).items() if name in names}

    params: Params = ledger.complete({**of_parameters(run.params), **values})
    return replace(
        run,
        params=checked_params(params, names),
        values=run.values and _rekeyed(run.values, renamed),
        jacobian={name: _rekeyed(slope, renamed) for name, slope in of_parameters(run.jacobian).items()},
        descent=None,  # it numbered the descents of another search
    )


def _carry_grids(ledger: Ledger, runs: list[Run], notes: list[dict[str, Any]]) -> None:
    """A journal's grids hold for all its runs, so runs made on another grid can only start a journal."""
    if not ledger.usable:
        for note in notes:
            ledger.journal.note("grid", output=note["output"], axis=note["axis"], values=note["values"])
        return
    raws = [run.values for run in runs if run.values and not ledger.failure(run)]
    if raws and (moved := grids.moved(ledger.problem, raws, notes)):
        raise ValueError(f"those runs were made for data with other {moved}: adopt them into an empty journal")


def _new(name: str, renamed: Mapping[str, str]) -> str:
    return renamed.get(name, name)


def _rekeyed(by_name: Mapping[str, Any], renamed: Mapping[str, str]) -> dict[str, Any]:
    return {_new(name, renamed): value for name, value in by_name.items()}


def _point(run: Run) -> tuple[Any, ...]:
    return (run.level, *run.params.values())
