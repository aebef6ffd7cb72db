"""The result: samples in physical units, with the verdict on them."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from ..problem import Array, Problem
from ..problem.arrays import by_columns
from ..problem.display import Card, Displayed, rounded
from .chain import effective_samples, evidence, run_chain
from .checks import Check, chain_checks, split_modes
from .density import Density, Forward
from .descent import descend
from .misfit import Misfit

if TYPE_CHECKING:
    from pandas import DataFrame

LEVELS = {"2.5%": 0.025, "16%": 0.16, "median": 0.5, "84%": 0.84, "97.5%": 0.975}
MIN_ESS, MAX_ESS = 400, 1_000_000


@dataclass(frozen=True)
class Prediction:
    """Arrays shaped like the data. Each band is a (low, high) pair, part by part for complex data."""

    best: Array  # the output at the MAP
    median: Array
    band: tuple[Array, Array]  # of the noise-free output
    predictive: tuple[Array, Array]  # of a new measurement
    residuals: Array  # at the MAP, in units of sigma


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Displayed):
    """Samples of model and error parameters. `post[name]` gives one parameter's as an array."""

    problem: Problem
    chains: Mapping[str, Array]  # each (steps, walkers)
    map: dict[str, float]
    log_evidence: float
    log_evidence_error: float
    seed: int
    _forward: Forward
    _checks: Sequence[Check]
    _modes: Sequence[Array]  # the rows of each
    _shares: Mapping[str, Array]  # the surrogate's and the sampler's
    calls: int = 0  # of the simulator
    simulator_noise: float | None = None  # in units of sigma; None for an exact model

    def __getitem__(self, name: str) -> Array:
        if name not in self.chains:
            raise KeyError(f"{name!r} is not one of {list(self.chains)}")
        return self.chains[name].ravel()

    def __iter__(self) -> Any:
        return iter(self.chains)

    @property
    def samples(self) -> "DataFrame":
        """One row a sample."""
        return _frame({name: self[name] for name in self})

    @property
    def checks(self) -> "DataFrame":
        """One row a check: value, limit, verdict (pass, caution, fail or not checked) and remedy."""
        return _frame([asdict(check) for check in self._checks]).set_index("name").rename_axis("check")

    @property
    def converged(self) -> bool:
        """Whether the samples are the posterior of the problem as stated."""
        return all(check.verdict != "fail" for check in self._checks)

    @property
    def modes(self) -> list[tuple[float, "DataFrame"]]:
        """The weight and the samples of each separate mode, heaviest first."""
        samples = self.samples
        return [(len(rows) / len(samples), samples.iloc[rows]) for rows in self._modes]

    def _row(self, name: str, rows: Any) -> dict[str, Any]:
        values, unit = self[name][rows], getattr(self.problem.parameters.get(name), "unit", "")
        quantiles = dict(zip(LEVELS, np.quantile(values, list(LEVELS.values()))))
        shares = dict(zip(["surrogate_share", "sampler_share"], self._shares[name]))
        return {"map": self.map[name], "mean": values.mean(), "sd": values.std(), **quantiles, **shares, "unit": unit}

    def summary(self, mode: int | None = None) -> "DataFrame":
        """Estimates of each parameter, over the whole posterior or within one `mode`.

        The shares say how far the surrogate's error and the sampler's may have moved them, in units of sd.
        """
        rows = slice(None) if mode is None else self._modes[mode]
        return _frame([self._row(name, rows) for name in self], index=list(self))

    def correlations(self) -> "DataFrame":
        """The correlation matrix."""
        return self.samples.corr()

    def derive(self, **functions: Callable[[Mapping[str, Any]], Any]) -> "Posterior":
        """A copy with further quantities, each a function of the parameters: `area=lambda p: p["w"] * p["h"]`."""
        chains, best, fixed = dict(self.chains), dict(self.map), self.problem.fixed
        for name, function in functions.items():
            if name in chains or name in fixed:
                raise ValueError(f"the name {name!r} is already in use")
            best[name] = float(function(fixed | best))
            batched = by_columns(function, fixed | {key: chain.ravel()[::97] for key, chain in chains.items()})
            values = np.array(batched(fixed | {key: chain.ravel() for key, chain in chains.items()}), dtype=float)
            if not np.isfinite(values).all():
                raise ValueError(f"{name!r} is not finite for {np.mean(~np.isfinite(values)):.1%} of the samples")
            values.flags.writeable = False
            chains[name] = values.reshape(chains[self.problem.names[0]].shape)
        shares = dict.fromkeys(functions, np.max(list(self._shares.values()), axis=0))
        return replace(self, chains=MappingProxyType(chains), map=best, _shares={**self._shares, **shares})

    def predict(self, level: float = 0.95) -> Prediction:
        """The fitted output, with central bands of probability `level`."""
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, not {level!r}")
        problem, rng, d = self.problem, np.random.default_rng(self.seed), len(self.problem.names)
        likelihood = problem.likelihood
        rows = rng.integers(len(self[problem.names[0]]), size=np.clip(8_000_000 // len(likelihood.target), 200, 4000))
        chosen = {name: np.append(self.map[name], self[name][rows]) for name in problem.parameters}
        points = problem.to_unit(chosen, list(chosen)).clip(0, 1)
        channels = self._forward.channels(points[:, :d])
        sigma = np.broadcast_to(likelihood.sigma(channels, points[:, d:]), channels.shape)
        noisy = channels + problem.noise.scatter(sigma, likelihood.values(points[:, d:]), rng)
        tails = [(1 - level) / 2, (1 + level) / 2, 0.5]
        clean, new = (likelihood.outputs(_quantiles(draws, tails)) for draws in (channels, noisy))
        best, residuals = likelihood.outputs(channels[:1])[0], likelihood.in_sigmas(channels[0], sigma[0])
        return Prediction(best, clean[2], (clean[0], clean[1]), (new[0], new[1]), residuals)

    def to_arviz(self) -> Any:
        """The chains in ArviZ's container, one chain a walker."""
        import arviz

        draws = {name: chain.T for name, chain in self.chains.items()}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*[Mm]ore chains|.*chain dimension")  # there are, by design
            return arviz.from_dict(draws if arviz.__version__.startswith("0.") else {"posterior": draws})

    def card(self) -> Card:
        """The verdict, what to do about it, and the table of estimates: the fields of both displays."""
        flagged = [check for verdict in ("fail", "caution") for check in self._checks if check.verdict == verdict]
        cautions = f", with {len(flagged)} caution{'s' * (len(flagged) > 1)}" * bool(flagged)
        headline = f"Converged after {self.calls:,} calls{cautions}"
        if not self.converged:
            headline = f"NOT CONVERGED after {self.calls:,} calls: do not quote these numbers"
        parts: list[Any] = [f"{check.verdict.capitalize()} ({check.name}): {check.remedy}" for check in flagged]
        for index, rows in enumerate(modes := self._modes):
            parts += [f"Mode {index}, weight {len(rows) / sum(map(len, modes)):.3f}"] * (len(modes) > 1)
            table = [["", "median", "sd", "68 % interval", "95 % interval", "unit", "surrogate", "sampler"]]
            for name in self:
                row, shares = self._row(name, rows), [f"{share:.3f} sd" for share in self._shares[name]]
                far, near, median, high, top, sd = (rounded(row[key], row["sd"]) for key in (*LEVELS, "sd"))
                table.append([name, median, sd, f"{near} to {high}", f"{far} to {top}", row["unit"], *shares])
            parts.append(table)
        error = max(self.log_evidence_error, 0.01)
        note = "Log evidence {} ± {}.".format(*(rounded(v, max(error, 0.1)) for v in (self.log_evidence, error)))
        if self.simulator_noise:
            note += f" The simulator's own noise, about {self.simulator_noise:.2g} sigma, is in the surrogate's share."
        return Card(headline, [*parts, note], "#D55E00" if not self.converged else "#E69F00" if flagged else "#009E73")


def _quantiles(draws: Array, levels: list[float]) -> Array:
    """Of each column. NumPy's vectorised sort finds them sooner than the partition inside `quantile`."""
    ordered = draws.T.copy()
    ordered.sort()
    return np.quantile(ordered, levels, axis=1, overwrite_input=True)


def _frame(*args: Any, **kwargs: Any) -> "DataFrame":
    from pandas import DataFrame  # a quarter of a second that a script without tables need not spend

    return DataFrame(*args, **kwargs)


def draw_posterior(
    forward: Forward, optima: Array, ess: int, seed: int, checks: Sequence[Check], surrogate_shares: Any = 0.0
) -> Posterior:
    """Sample around `optima`, and add the checks on the samples to the caller's own."""
    if not isinstance(ess, int | float | np.integer) or not 1 <= ess <= MAX_ESS:
        raise ValueError(f"ess must be a number from 1 to {MAX_ESS:,}, not {ess!r}")
    problem, names, ess = forward.problem, list(forward.problem.parameters), max(int(ess), MIN_ESS)
    density, rng = Density(forward), np.random.default_rng(seed)
    chain, log_p, particles = run_chain(density, optima, ess, rng)
    points, effective = chain.reshape(-1, len(names)), effective_samples(chain)
    starts = np.vstack([optima[:8], points[np.argsort(points @ problem.prior.tilt - log_p.ravel())[:4]]])
    peaks, costs = descend(Density(forward, physical=True), starts, steps=100, tolerance=1e-7)
    peak, modes = peaks[costs.argmin()], split_modes(points)
    misfit = Misfit(problem, forward.channels(peak[None, : density.d])[0], peak[density.d :])
    checks = (*checks, *chain_checks(problem, points, modes, misfit, effective.min(), ess))
    values = np.ascontiguousarray(np.moveaxis(problem.prior.physical(chain), -1, 0))
    values.flags.writeable = False
    chains, best = MappingProxyType(dict(zip(names, values))), dict(zip(names, problem.prior.physical(peak).tolist()))
    shares = dict(zip(names, np.transpose(np.broadcast_arrays(surrogate_shares, effective**-0.5))))
    return Posterior(problem, chains, best, *evidence(density, particles, rng), seed, forward, checks, modes, shares)


def compare(*args: Any, **named: Posterior) -> "DataFrame":
    """Bayes factors against the best of several posteriors of the same data, with equal prior odds.

    Pass them by keyword, in a dict of names, or unnamed.
    """
    args = args[0] if len(args) == 1 and not isinstance(args[0], Posterior) else args
    posts = {**(args if isinstance(args, Mapping) else dict(enumerate(args))), **named}
    if len(posts) < 2 or not all(isinstance(post, Posterior) for post in posts.values()):
        raise TypeError("compare needs at least two posteriors")
    (first, data), *others = ((name, post.problem.data[~np.isnan(post.problem.data)]) for name, post in posts.items())
    for name, other in others:
        if not np.array_equal(data, other):
            raise ValueError(f"{name!r} and {first!r} have different data, so their evidences cannot be compared")
    rows = [(post.log_evidence, post.log_evidence_error, post.converged) for post in posts.values()]
    table = _frame(rows, index=list(posts), columns=["log_evidence", "error", "converged"])
    table.insert(2, "log_bayes_factor", table.log_evidence - table.log_evidence.max())
    table.insert(3, "bayes_factor", np.exp(table.log_bayes_factor))
    table.insert(4, "probability", table.bayes_factor / table.bayes_factor.sum())
    return table.sort_values("log_evidence", ascending=False)
