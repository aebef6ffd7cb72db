"""A problem's arguments, sorted into data sets and into parameters by role, or refused with the cause."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

from .dataset import MAX_DATA, Dataset
from .parameter import Parameter, declared_alike
from .space import Space

MAX_PARAMETERS = 50  # in each role


def as_datasets(data: Any, **shared: Any) -> tuple[dict[str, Dataset], dict[str, Any]]:
    """The data sets by name, and a copy of the arguments that later changes by the user do not reach.

    `shared` holds arguments of `Dataset`, for those data that have none of their own.
    """
    given = {key: value for key, value in shared.items() if not _is_unset(value)}
    if not isinstance(data, Mapping):
        entries = {"": data}
    elif data and all(isinstance(name, str) and name for name in data):
        entries = dict(data)
    else:
        raise ValueError(f"a dict of data needs names that are non-empty strings, not {list(data)[:5]}")

    datasets = {}
    copies = {}
    unused = set(given)
    for name, entry in entries.items():
        try:
            if isinstance(entry, Dataset):
                lacking = {key: value for key, value in given.items() if _is_unset(entry.arguments[key])}
                datasets[name] = entry.replace(**lacking) if lacking else entry
                copies[name] = entry
                unused -= set(lacking)
            else:
                datasets[name] = Dataset(entry, **given)
                copies[name] = datasets[name].arguments["data"]
                unused.clear()
        except (ValueError, TypeError) as error:
            if not name:
                raise
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"data set {name!r}: {error}") from error
    if unused:
        key = min(unused)
        raise ValueError(f"{key} would have no effect, as each Dataset has its own: use dataset.replace({key}=...)")
    total = sum(dataset.data.size for dataset in datasets.values())
    if total > MAX_DATA:
        raise ValueError(f"the data sets hold {total:,} values; the limit is {MAX_DATA:,}: bin them")
    return datasets, {**shared, "data": copies.get("", copies), "x": deepcopy(shared["x"])}


def _is_unset(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value)


def roles(
    free: Mapping[str, Parameter], fixed: Mapping[str, float], datasets: Mapping[str, Dataset]
) -> tuple[Space, dict[str, float]]:
    """The space of all free parameters, and the fixed values that `observe` gets: the model's and the cheap ones."""
    by_role: dict[str, dict[str, Any]] = {"model": {**free, **fixed}, "cheap": {}, "error": {}}
    first = dict.fromkeys(by_role["model"], ("model", "the model"))
    for role, owner, name, value in _declared(datasets):
        first_role, first_owner = first.setdefault(name, (role, owner))
        if first_role != role:
            raise ValueError(f"the name {name!r} is used twice, by {first_owner} and by {owner}")
        if not declared_alike(by_role[role].setdefault(name, value), value):
            raise ValueError(
                f"the parameter {name!r} has different bounds, priors or values in {first_owner} and in {owner}: "
                "declare it alike to share it, or use two names"
            )

    cheap = {name: value for name, value in by_role["cheap"].items() if isinstance(value, Parameter)}
    error = {name: value for name, value in by_role["error"].items() if isinstance(value, Parameter)}
    if not 1 <= len(free) <= MAX_PARAMETERS:
        raise ValueError(f"a problem needs 1 to {MAX_PARAMETERS} free model parameters, not {len(free)}")
    for role, parameters in (("cheap", cheap), ("error", error)):
        if len(parameters) > MAX_PARAMETERS:
            raise ValueError(f"the limit is {MAX_PARAMETERS} {role} parameters, not {len(parameters)}")
    cheap_fixed = {name: value for name, value in by_role["cheap"].items() if name not in cheap}
    return Space.of(free, cheap, error, fixed), {**fixed, **cheap_fixed}


def _declared(datasets: Mapping[str, Dataset]) -> Iterator[tuple[str, str, str, Any]]:
    """Role, owner, name and value of each declaration in the data sets."""
    for key, dataset in datasets.items():
        owner = f"the data set {key!r}" if key else "the data set"
        for name, value in {**dataset.parameters, **dataset.fixed}.items():
            yield "cheap", owner, name, value
        noise = dataset.noise
        owner = f"the error model of {key!r}" if key else f"the error model {noise}"
        names = dataset.error_names(key)
        for name, value in {**noise.parameters, **noise.fixed}.items():
            yield "error", owner, names[name], value
