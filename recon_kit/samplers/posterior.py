"""The result: samples in physical units, with the verdict on them."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from ..problem import Array, Problem
from ..problem.display import Card, rounded
from .chain import run_chain
from .checks import MIN_ESS, Check, chain_checks, split_modes
from .density import Density, Forward
from .descent import descend
from .misfit import Misfit

if TYPE_CHECKING:
    from pandas import DataFrame

LEVELS = (0.025, 0.16, 0.5, 0.84, 0.975)


@dataclass(frozen=True)
class Prediction:
    """Arrays shaped like the data. Each band is a (low, high) pair, part by part for complex data."""

    best: Array  # the output at the MAP
    median: Array
    band: tuple[Array, Array]  # of the noise-free output
    predictive: tuple[Array, Array]  # of a new measurement
    residuals: Array  # at the MAP, in units of sigma


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """Samples of model and error parameters. `post[name]` gives one parameter's as an array."""

    problem: Problem
    chains: Mapping[str, Array]  # each (steps, walkers)
    map: dict[str, float]
    log_evidence: float
    log_evidence_error: float
    calls: int  # of the simulator
    seed: int
    simulator_noise: float | None  # in units of sigma; None for an exact model
    _forward: Forward
    _checks: Sequence[Check]
    _modes: Array
    _ess: Mapping[str, float]
    _shares: Mapping[str, float]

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
        return [(float(own.mean()), self.samples[own]) for own in self._members()]

    def _members(self) -> list[Array]:
        return [self._modes == mode for mode in range(self._modes.max() + 1)]

    def _row(self, name: str, rows: Any = slice(None)) -> dict[str, Any]:
        values, parameter = self[name][rows], self.problem.parameters.get(name)
        quantiles = dict(zip(["2.5%", "16%", "median", "84%", "97.5%"], np.quantile(values, LEVELS)))
        return {
            "map": self.map[name],
            "mean": values.mean(),
            "sd": values.std(),
            **quantiles,
            "surrogate_share": self._shares[name],
            "sampler_share": self._ess[name] ** -0.5,
            "unit": parameter.unit if parameter else "",
        }

    def summary(self, mode: int | None = None) -> "DataFrame":
        """Estimates of each parameter, over the whole posterior or within one `mode`.

        The shares say how far the surrogate's error and the sampler's may have moved them, in units of sd.
        """
        rows = slice(None) if mode is None else self._members()[mode]
        return _frame([self._row(name, rows) for name in self], index=list(self))

    def correlations(self) -> "DataFrame":
        """The correlation matrix."""
        return self.samples.corr()

    def derive(self, **functions: Callable[[Mapping[str, Any]], Any]) -> "Posterior":
        """A copy with further quantities, each a function of the parameters: `area=lambda p: p["w"] * p["h"]`."""
        post = self
        for name, function in functions.items():
            if name in post.chains or name in self.problem.fixed:
                raise ValueError(f"the name {name!r} is already in use")
            post = post._with(name, function)
        return post

    def _with(self, name: str, function: Callable[[Mapping[str, Any]], Any]) -> "Posterior":
        fixed, columns = self.problem.fixed, {key: self[key] for key in self}
        best = float(function({**fixed, **self.map}))

        def by_row(rows: Any) -> Array:
            return np.array([function({**fixed, **{k: v[row] for k, v in columns.items()}}) for row in rows], float)

        try:  # all samples at once, unless the function was written for floats
            values = np.array(function({**fixed, **columns}), dtype=float).reshape(len(self._modes))
            np.testing.assert_allclose(values[::997], by_row(range(0, len(values), 997)), rtol=1e-9)
        except (TypeError, ValueError, AssertionError):
            values = by_row(range(len(self._modes)))
        if not np.isfinite(values).all():
            raise ValueError(f"{name!r} is not finite for {np.mean(~np.isfinite(values)):.1%} of the samples")
        values.flags.writeable = False
        return replace(
            self,
            chains={**self.chains, name: values.reshape(next(iter(self.chains.values())).shape)},
            map={**self.map, name: best},
            _ess={**self._ess, name: min(self._ess.values())},
            _shares={**self._shares, name: max(self._shares.values())},
        )

    def predict(self, level: float = 0.95) -> Prediction:
        """The fitted output, with central bands of probability `level`."""
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, not {level!r}")
        problem, rng, d = self.problem, np.random.default_rng(self.seed), len(self.problem.names)
        likelihood = problem.likelihood
        rows = rng.integers(len(self._modes), size=np.clip(8_000_000 // len(likelihood.target), 200, 4000))
        chosen = {name: np.append(self.map[name], self[name][rows]) for name in problem.parameters}
        points = problem.to_unit(chosen, list(chosen)).clip(0, 1)
        channels = self._forward.channels(points[:, :d])
        sigma = np.broadcast_to(likelihood.sigma(channels, points[:, d:]), channels.shape)
        noisy = channels + problem.noise.scatter(sigma, likelihood.values(points[:, d:]), rng)
        tails = [(1 - level) / 2, (1 + level) / 2, 0.5]
        clean, new = (likelihood.outputs(np.quantile(draws, tails, axis=0)) for draws in (channels, noisy))
        residuals = np.where(likelihood.observed, (likelihood.target - channels[0]) / sigma[0], np.nan)
        best = likelihood.outputs(channels[:1])[0]
        return Prediction(
            best, clean[2], (clean[0], clean[1]), (new[0], new[1]), likelihood.unflatten(residuals[None])[0]
        )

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
        headline = (
            f"Converged after {self.calls:,} calls{cautions}"
            if self.converged
            else f"NOT CONVERGED after {self.calls:,} calls: do not quote these numbers"
        )
        parts: list[Any] = [f"{check.verdict.capitalize()} ({check.name}): {check.remedy}" for check in flagged]
        for index, own in enumerate(members := self._members()):
            parts += [f"Mode {index}, weight {own.mean():.3f}"] * (len(members) > 1)
            table = [["", "median", "sd", "68 % interval", "95 % interval", "unit", "surrogate", "sampler"]]
            for name in self:
                row = self._row(name, own)
                far, near, median, high, top, sd = (
                    rounded(row[key], row["sd"]) for key in ("2.5%", "16%", "median", "84%", "97.5%", "sd")
                )
                shares = [f"{row[key]:.3f} sd" for key in ("surrogate_share", "sampler_share")]
                table.append([name, median, sd, f"{near} to {high}", f"{far} to {top}", row["unit"], *shares])
            parts.append(table)
        error = max(self.log_evidence_error, 0.01)
        evidence = (rounded(value, max(error, 0.1)) for value in (self.log_evidence, error))
        parts.append("Log evidence {} ± {}.".format(*evidence))
        if (self.simulator_noise or 0) > 0.02:  # less is as likely the surrogate's own roughness
            parts[-1] += (
                f" The simulator's own noise, about {self.simulator_noise:.2g} sigma, is in the surrogate's share."
            )
        return Card(headline, parts, "#D55E00" if not self.converged else "#E69F00" if flagged else "#009E73")

    def __repr__(self) -> str:
        return self.card().text()

    def _repr_html_(self) -> str:
        return self.card().html()


def _frame(*args: Any, **kwargs: Any) -> "DataFrame":
    from pandas import DataFrame  # a quarter of a second that `import recon_kit` need not spend

    return DataFrame(*args, **kwargs)


def draw_posterior(
    forward: Forward,
    optima: Array,
    ess: int,
    seed: int,
    checks: Sequence[Check],
    calls: Callable[[], int],
    shares: Array | None = None,
    evidence_error: float = 0.0,
    simulator_noise: float | None = None,
) -> Posterior:
    """Sample around `optima`, and add the checks on the samples to the caller's own."""
    problem, names = forward.problem, list(forward.problem.parameters)
    chain = run_chain(Density(forward), optima, ess, MIN_ESS, np.random.default_rng(seed))
    points, d = chain.points.reshape(-1, len(names)), len(problem.names)
    starts = np.vstack([optima[:8], points[np.argsort(points @ problem.prior.tilt - chain.log_p.ravel())[:4]]])
    peaks, costs = descend(Density(forward, physical=True), starts, steps=100, tolerance=1e-7)
    peak, modes = peaks[costs.argmin()], split_modes(points)
    misfit = Misfit.of(problem, forward.channels(peak[None, :d])[0], peak[d:])
    values = np.ascontiguousarray(np.moveaxis(problem.prior.physical(chain.points), -1, 0))
    values.flags.writeable = False
    return Posterior(
        problem,
        MappingProxyType(dict(zip(names, values))),
        dict(zip(names, problem.prior.physical(peak).tolist())),
        chain.log_evidence,
        float(np.hypot(chain.log_evidence_error, evidence_error)),
        calls(),
        seed,
        simulator_noise,
        forward,
        (*checks, *chain_checks(problem, chain, modes, misfit, ess)),
        modes,
        dict(zip(names, chain.ess)),
        dict(zip(names, np.zeros(len(names)) if shares is None else shares)),
    )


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
