"""The result: samples in physical units, with the verdict on them."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from types import MappingProxyType
from typing import Any

import numpy as np
lazy from pandas import DataFrame

from ..problem import Array, Problem
from ..problem.arrays import by_columns
from ..problem.display import Card, Displayed, Table, rounded, rounded_quantiles
from .chain import effective_samples
from .checks import Check
from .prediction import Prediction, predict
from .share import DERIVED_LIMIT, ErrorBudget
from .target import Target

LEVELS = {"2.5%": 0.025, "16%": 0.16, "median": 0.5, "84%": 0.84, "97.5%": 0.975}
PREDICTED_VALUES = 8_000_000  # draws times channels, which bounds the memory of `predict`
RED, ORANGE, GREEN = "#D55E00", "#E69F00", "#009E73"
type Function = Callable[[Mapping[str, Any]], Any]


@dataclass(frozen=True)
class Quantity:
    """A parameter, or a function of the parameters."""

    chain: Array  # (steps, walkers)
    peaks: Array  # at the MAP, and then at that of each mode
    particles: Array  # at the points of the error budget
    surrogate_share: float
    effective_samples: float
    unit: str
    derived: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Displayed):
    """Samples of all parameters. `post[name]` gives one parameter's as an array."""

    problem: Problem
    log_evidence: float
    log_evidence_error: float
    seed: int
    _quantities: Mapping[str, Quantity]
    _target: Target
    _own_checks: Sequence[Check]
    _modes: Sequence[Array]  # the rows of each
    _budget: ErrorBudget | None
    calls: int = 0  # of the simulator
    simulator_noise: float | None = None  # in units of sigma; None for an exact model
    search: str = "global"
    coarse_calls: int = 0  # of a coarse model, beside those
    coarse_bias: float | None = None  # by how many sd that alone would have been off, if it has been of use

    def __getitem__(self, name: str) -> Array:
        if name not in self._quantities:
            raise KeyError(f"{name!r} is not one of {list(self)}")
        return _read_only(self._quantities[name].chain).ravel()

    def __iter__(self) -> Iterator[str]:
        return iter(self._quantities)

    @property
    def chains(self) -> Mapping[str, Array]:
        """Each quantity's samples, shaped (steps, walkers)."""
        return MappingProxyType({name: _read_only(quantity.chain) for name, quantity in self._quantities.items()})

    @property
    def map(self) -> dict[str, float]:
        """The maximum of the posterior."""
        return {name: float(quantity.peaks[0]) for name, quantity in self._quantities.items()}

    @property
    def units(self) -> dict[str, str]:
        """Of each quantity."""
        return {name: quantity.unit for name, quantity in self._quantities.items()}

    @property
    def samples(self) -> DataFrame:
        """One row a sample."""
        return DataFrame({name: self[name] for name in self})

    @property
    def _checks(self) -> Sequence[Check]:
        shares = {name: quantity.surrogate_share for name, quantity in self._quantities.items() if quantity.derived}
        if not shares or self._budget is None:
            return self._own_checks
        worst = max(shares, key=shares.__getitem__)
        remedy = (
            f"The surrogate's error could move {worst} by {shares[worst]:.2g} sd: simulate a few more of the "
            "points that study.ask() gives, and derive it again."
        )
        return [*self._own_checks, Check.of("derived quantities", shares[worst], DERIVED_LIMIT, remedy, "fail")]

    @property
    def checks(self) -> DataFrame:
        """One row a check: value, limit, verdict (pass, caution, fail or not checked), evidence and remedy."""
        table = DataFrame([asdict(check) for check in self._checks]).set_index("name").rename_axis("check")
        return table[["value", "limit", "verdict", "evidence", "remedy"]]

    @property
    def converged(self) -> bool:
        """Whether the samples are the posterior of the problem as stated."""
        return all(check.verdict != "fail" for check in self._checks)

    @property
    def modes(self) -> list[tuple[float, DataFrame]]:
        """The weight and the samples of each separate mode, heaviest first."""
        samples = self.samples
        return [(len(rows) / len(samples), samples.iloc[rows]) for rows in self._modes]

    def _row(self, name: str, mode: int | None) -> dict[str, Any]:
        quantity = self._quantities[name]
        values = self[name] if mode is None else self[name][self._modes[mode]]
        return {
            "map": quantity.peaks[0] if mode is None else quantity.peaks[1:][mode],
            "mean": values.mean(),
            "sd": values.std(),
            **dict(zip(LEVELS, np.quantile(values, list(LEVELS.values())))),
            "surrogate_share": quantity.surrogate_share,
            "sampler_share": quantity.effective_samples**-0.5,
            "unit": quantity.unit,
        }

    def summary(self, mode: int | None = None) -> DataFrame:
        """Estimates of each parameter, over the whole posterior or within one `mode`.

        The shares say how far the surrogate's error and the sampler's may have moved them, in units of sd.
        """
        if mode is not None and not -len(self._modes) <= mode < len(self._modes):
            raise IndexError(f"mode must be from 0 to {len(self._modes) - 1}, not {mode}")
        return DataFrame([self._row(name, mode) for name in self], index=list(self))

    def correlations(self) -> DataFrame:
        """The correlation matrix."""
        return self.samples.corr()

    def derive(self, **functions: Function | tuple[Function, str]) -> Posterior:
        """A copy with further quantities, each a function of the parameters: `area=lambda p: p["w"] * p["h"]`.

        A pair `(function, "nm²")` also gives the unit. A name that was derived before is replaced.
        """
        quantities = dict(self._quantities)
        for name, given in functions.items():
            if name in self.problem.parameters or name in self.problem.fixed:
                raise ValueError(f"the name {name!r} is already in use")
            function, unit = given if isinstance(given, tuple) else (given, "")
            quantities[name] = self._derived(name, function, unit, quantities)
        return replace(self, _quantities=quantities)

    def _derived(self, name: str, function: Function, unit: str, known: Mapping[str, Quantity]) -> Quantity:
        def columns(field: str, every: int = 1) -> dict[str, Any]:
            values = {key: _read_only(getattr(quantity, field)).ravel()[::every] for key, quantity in known.items()}
            return {**self.problem.fixed, **values}

        batched = by_columns(function, columns("chain", every=97))

        def evaluate(field: str) -> Array:
            shape = getattr(known[self.problem.names[0]], field).shape
            return np.array(batched(columns(field)), dtype=float).reshape(shape)

        chain = evaluate("chain")
        if not np.isfinite(chain).all():
            raise ValueError(f"{name!r} is not finite for {np.mean(~np.isfinite(chain)):.1%} of the samples")
        particles = np.empty(0)
        share = 0.0
        if self._budget:
            with np.errstate(all="ignore"):  # the particles reach further out than the samples
                particles = np.nan_to_num(evaluate("particles"), nan=np.median(chain)).clip(chain.min(), chain.max())
            share = float(self._budget.shares(particles[:, None])[0])
        effective = effective_samples(chain[:, :, None])[0] or chain.size  # a constant is exact
        return Quantity(chain, evaluate("peaks"), particles, share, effective, unit, derived=True)

    def predict(self, level: float = 0.95, *, dataset: str | None = None) -> Prediction:
        """The fitted output, with central bands of probability `level`. With several data sets, name one."""
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, not {level!r}")
        problem = self.problem
        names = list(problem.likelihood.parts)
        if dataset is None and len(names) == 1:
            dataset = names[0]
        if dataset not in names:
            raise ValueError(f"dataset must be one of {names}, not {dataset!r}")
        rng = np.random.default_rng(self.seed)
        count = np.clip(PREDICTED_VALUES // len(self._target.forward.origin), 200, 4000)
        rows = rng.integers(len(self[problem.names[0]]), size=count)
        chosen = {name: np.append(self.map[name], self[name][rows]) for name in problem.parameters}
        points = problem.to_unit(chosen, list(chosen))
        points = np.where(problem.space.periodic, points, points.clip(0, 1))
        return predict(self._target, points, dataset, level, rng)

    def to_arviz(self) -> Any:
        """The chains in ArviZ's container, one chain a walker."""
        import arviz

        for name in self:
            if name in ("chain", "draw") or "/" in name:
                raise ValueError(f"ArviZ cannot hold the name {name!r}: rename it, or use post.chains")
        draws = {name: chain.T for name, chain in self.chains.items()}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*[Mm]ore chains|.*chain dimension")  # there are, by design
            return arviz.from_dict({"posterior": draws})

    def card(self) -> Card:
        """The verdict, what to do about it, and the table of estimates: the fields of both displays."""
        flagged = [check for verdict in ("fail", "caution") for check in self._checks if check.verdict == verdict]
        parts: list[str | Table] = [f"{check.verdict.capitalize()} ({check.name}): {check.remedy}" for check in flagged]
        for index, rows in enumerate(self._modes):
            if len(self._modes) > 1:
                parts.append(f"Mode {index}, weight {len(rows) / sum(map(len, self._modes)):.3f}")
            parts.append(self._table(index))
        colour = ORANGE if flagged else GREEN
        return Card(self._headline(len(flagged)), [*parts, self._footnote()], colour if self.converged else RED)

    def _headline(self, cautions: int) -> str:
        scope = " in the basins of the starts (local search)" if self.search == "local" else ""
        calls = f"{self.calls:,} calls"
        if self.coarse_calls:
            calls = f"{self.calls:,} fine and {self.coarse_calls:,} coarse calls"
        if not self.converged:
            return f"NOT CONVERGED{scope} after {calls}: do not quote these numbers"
        headline = f"Converged{scope} after {calls}"
        if cautions:
            headline += f", with {cautions} {'caution' if cautions == 1 else 'cautions'}"
        return headline

    def _table(self, mode: int) -> Table:
        table = [["", "median", "sd", "68 % interval", "95 % interval", "unit", "surrogate", "sampler"]]
        for name in self:
            row = self._row(name, mode)
            lowest, low, median, high, highest = rounded_quantiles([row[key] for key in LEVELS], row["sd"])
            intervals = [f"{low} to {high}", f"{lowest} to {highest}"]
            shares = [f"{row[key]:.3f} sd" for key in ("surrogate_share", "sampler_share")]
            table.append([name, median, rounded(row["sd"], row["sd"]), *intervals, row["unit"], *shares])
        return table

    def _footnote(self) -> str:
        error = max(self.log_evidence_error, 0.01)
        digits = max(error, 0.1)
        sentences = [check.evidence for check in self._checks if check.evidence and check.verdict == "pass"]
        sentences.append(f"Log evidence {rounded(self.log_evidence, digits)} ± {rounded(error, digits)}.")
        if self.simulator_noise:
            noise = f"about {self.simulator_noise:.2g} sigma"
            sentences.append(f"The simulator's own noise, {noise}, is in the surrogate's share.")
        return " ".join(sentences)


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def _measured(problem: Problem) -> Array:
    """All data without their gaps, in an order that does not depend on how they are split into data sets."""
    values = np.concatenate([part.likelihood.data.ravel() for part in problem.likelihood.parts.values()])
    return np.sort(values[~np.isnan(values)])


def compare(*args: Any, **named: Posterior) -> DataFrame:
    """Bayes factors against the best of several posteriors of the same data, with equal prior odds.

    Pass them by keyword, in a dict of names, or unnamed.
    """
    if len(args) == 1 and not isinstance(args[0], Posterior):
        args = args[0]
    posts = {**(args if isinstance(args, Mapping) else dict(enumerate(args))), **named}
    if len(posts) < 2 or not all(isinstance(post, Posterior) for post in posts.values()):
        raise TypeError("compare needs at least two posteriors")
    first, *others = posts
    for name in others:
        if not np.array_equal(_measured(posts[first].problem), _measured(posts[name].problem)):
            raise ValueError(f"{name!r} and {first!r} have different data, so their evidences cannot be compared")
    rows = [(post.log_evidence, post.log_evidence_error, post.converged) for post in posts.values()]
    table = DataFrame(rows, index=list(posts), columns=["log_evidence", "error", "converged"])
    table.insert(2, "log_bayes_factor", table.log_evidence - table.log_evidence.max())
    table.insert(3, "bayes_factor", np.exp(table.log_bayes_factor))
    table.insert(4, "probability", table.bayes_factor / table.bayes_factor.sum())
    return table.sort_values("log_evidence", ascending=False)
