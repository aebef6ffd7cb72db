"""What the runs give: the surrogate, its posterior and its sensitivity indices."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
lazy from pandas import DataFrame
lazy from scipy import stats

from ..inference import Check, Posterior, draw_posterior, sample_exact
from ..problem import Array, Observer, Problem, in_blocks, single_threaded
from ..problem.observer import MAX_EMULATED, Kept
from ..surrogate import Emulator, fit_emulator
from . import coarse_verdict, verdict
from .archive import Archive
from .emulators import prior_runs, target_of
from .levels import Levels

SOBOL_LIMIT = 0.04  # the surrogate's error over the output's spread
SOBOL_DRAWS = 2**13
UNUSED_LEVEL = 1e-3  # of its range: stands in for the error level of an output that has no data
LEAST_NOISE = 0.02  # error levels: less is as likely the emulator's own roughness


@dataclass(frozen=True)
class UnusedOutput:
    """An output that no data set uses. Each has its own emulator, so that a rough one spoils no other."""

    kept: Kept
    emulator: Emulator
    roughness: float  # what the emulator takes for noise, as no run was chosen to resolve it

    @classmethod
    def of(cls, kept: Kept, archive: Archive) -> UnusedOutput | None:
        """None if it is too large, or unlike from run to run."""
        if not 0 < kept.size <= MAX_EMULATED:
            return None
        runs = prior_runs(archive)
        try:
            outputs = np.array([kept.read(archive.usable[row].run.values or {}) for row in runs.labels])
        except ValueError, TypeError:
            return None
        spreads = np.ptp(outputs, axis=0)
        level = UNUSED_LEVEL * (spreads[np.isfinite(spreads)].max(initial=0) or 1.0)
        runs = replace(runs, outputs=outputs, derivatives=[], relevance=lambda changes: changes / level, complete=True)
        emulator = fit_emulator(runs, kinks=True)
        return cls(kept, emulator.calibrated(emulator.gp.overconfidence()), emulator.gp.noise * level)

    def predict(self, points: Array) -> tuple[Array, Array]:
        """Its values (n, *shape) at points (n, d), and their standard deviations."""
        flat = self.emulator.outputs(points)
        errors = np.hypot(self.emulator.output_errors(points), self.roughness)
        return self.kept.unflatten(flat), self.kept.errors(flat, errors)


class Surrogate:
    """The emulator of a fixed set of runs. Later runs do not change it."""

    def __init__(self, levels: Levels, checks: Sequence[Check] = ()) -> None:
        archive = levels.fine.archive
        if not archive.ready:
            raise RuntimeError(
                f"a surrogate needs at least {archive.d + 1} successful runs that vary every parameter within "
                f"the bounds, at the fixed values; {len(archive)} of {archive.calls} are usable: "
                "call study.run(model, budget) with a larger budget"
            )
        self.levels = levels
        self.assessment = levels.guided if levels.uses_coarse else levels.fine
        self.problem = archive.problem
        self.checks = checks

    @single_threaded()
    def reuse(self, problem: Problem) -> Surrogate:
        """Of the same runs, for other data, priors or errors."""
        if problem is self.problem:
            return self
        self.problem.check_same_model(problem)
        fine = self.levels.fine
        runs = (fine.scored.finished, self.levels.coarse.scored.finished)
        return Surrogate(Levels.of(problem, fine.seed, fine.local).extended(*runs), self.checks)

    @cached_property
    def _observer(self) -> Observer:
        observer = self.assessment.archive.observer
        assert observer is not None
        return observer

    def _points(self, params: Mapping[str, Any], names: Sequence[str]) -> Array:
        problem = self.problem
        if changed := [name for name, value in problem.fixed.items() if np.any(params.get(name, value) != value)]:
            raise ValueError(f"{changed[0]} is fixed at {problem.fixed[changed[0]]}: no other value was run")
        points = problem.space.wrap(problem.to_unit(params, names))
        inside = (np.abs(points - 0.5) < 0.5 + 1e-9).all(axis=0)
        if not inside.all():
            raise ValueError(f"{names[int(inside.argmin())]} is outside its bounds, where the surrogate ends")
        return points

    def _surest(self, points: Array, evaluate: Callable[[Emulator], tuple[Array, Array]]) -> tuple[Array, Array]:
        """One emulator is sharp near the posterior and the other knows the whole box: each point takes the surer."""
        near = self.assessment.emulator
        wide = self.assessment.exploration.emulator
        slow = points[:, self.problem.space.slow]
        surer = (near.error(slow) <= wide.error(slow))[:, None]
        if surer.all() or not surer.any():
            return evaluate(near if surer.all() else wide)
        mean, std = (np.where(surer, one, other) for one, other in zip(evaluate(near), evaluate(wide)))
        return mean, std

    @single_threaded()
    def predict(self, params: Mapping[str, Any], return_std: bool = False) -> Any:
        """The model's output at `params`, which are floats, or n values each (a DataFrame will do).

        Returns an array or a dict of them, as the model does, with a first axis of n if there are n values. With
        `return_std`, it also returns their uncertainty. No call is spent on outputs that no data set uses, so theirs
        may be large. One of those is left out if its shape varies, or if it is beyond the size limit.
        """
        points = self._points(params, self.problem.names)
        flat, errors = self._surest(points, lambda emulator: (emulator.outputs(points), emulator.output_errors(points)))
        mean = self._observer.unflatten(flat)
        std = self._observer.unflatten_errors(flat, errors)
        for unused in self._unused:
            mean[unused.kept.output], std[unused.kept.output] = unused.predict(points)
        rows: Any = 0 if all(np.ndim(params[name]) == 0 for name in self.problem.names) else slice(None)

        def chosen(outputs: Any) -> Any:
            if isinstance(outputs, dict):
                return {name: outputs[name][rows] for name in self._observer.like if name in outputs}
            return outputs[rows]

        return (chosen(mean), chosen(std)) if return_std else chosen(mean)

    @cached_property
    def _unused(self) -> list[UnusedOutput]:
        fitted = [UnusedOutput.of(kept, self.assessment.archive) for kept in self._observer.unused()]
        return [unused for unused in fitted if unused]

    @single_threaded()
    def observed(self, params: Mapping[str, Any]) -> tuple[Array, Array]:
        """What the data see at `params`, cheap ones included: the likelihood's channels (n, C), and their sd."""
        points = self._points(params, self.problem.space.names[: self.problem.space.cheap.stop])

        def evaluate(emulator: Emulator) -> tuple[Array, Array]:
            target = target_of(self.assessment.archive, emulator)
            return target.channels(points), target.channel_errors(points)

        return self._surest(points, evaluate)

    @single_threaded()
    def posterior(self, ess: int, seed: int) -> Posterior:
        """Sample the surrogate's posterior, and check it."""
        assessment = self.assessment
        refinement = assessment.refinement
        coarse_calls = self.levels.coarse.scored.calls
        checks = [*(coarse_verdict.checks(self.levels) if coarse_calls else verdict.checks(assessment)), *self.checks]
        post = draw_posterior(refinement.target, refinement.optima, ess, seed, checks, refinement.budget)
        noise = refinement.emulator.gp.noise
        return replace(
            post,
            calls=assessment.archive.calls,
            coarse_calls=coarse_calls,
            coarse_bias=self.levels.bias[1] if self.levels.uses_coarse else None,
            simulator_noise=noise if noise > LEAST_NOISE else 0.0,
            search="local" if self.levels.fine.local else "global",
        )

    def __repr__(self) -> str:
        names = ", ".join(self.problem.names)
        return f"Surrogate of {self._observer.size} outputs in {names}, from {len(self.assessment.archive)} runs"


@single_threaded()
def sample(
    problem: Problem, model_or_surrogate: Any, *, ess: int = 4000, seed: int = 0, vectorized: bool = False
) -> Posterior:
    """The posterior by MCMC, with at least `ess` effective samples, on a cheap model or on `study.surrogate`.

    With `vectorized`, the model gets each free parameter as a column (n, 1), and returns n rows of its output.
    """
    if callable(model_or_surrogate):
        return sample_exact(problem, model_or_surrogate, ess, seed, vectorized)
    surrogate = model_or_surrogate
    if not isinstance(surrogate, Surrogate):
        raise TypeError("sample needs a model function or a study.surrogate")
    return surrogate.reuse(problem).posterior(ess, seed)


@single_threaded()
def sobol(source: Any, quantity: Callable[[Any], Any] | None = None, *, seed: int = 0) -> DataFrame:
    """First-order and total Sobol indices over the prior, from a study or its surrogate.

    They divide the variance of the whole output, each channel in units of its error, or of one number per
    output that `quantity` computes from a batch of n outputs, such as `lambda f: f[:, 3]`.
    """
    surrogate = source if isinstance(source, Surrogate) else source.surrogate
    problem = surrogate.problem
    exploration = surrogate.assessment.exploration
    emulator = exploration.emulator
    observer = surrogate.assessment.archive.observer
    assert observer is not None
    d = problem.space.d
    if problem.prior.constraints or any(min(columns) < d for columns, _ in problem.prior.joint):
        raise ValueError("Sobol indices need independent parameters: replace the joint priors and constraints")
    if not exploration.tested or exploration.relative > SOBOL_LIMIT:
        state = f"errs by {exploration.relative:.0%} of the output's spread" if exploration.tested else "is untested"
        raise ValueError(f'over the prior the surrogate {state}: first call study.run(model, budget, goal="explore")')

    def values(points: Array) -> Array:
        if quantity is None:
            return emulator.weights(points)[:, :32]  # the rest hold no share of the variance that shows
        return np.reshape(quantity(observer.unflatten(emulator.outputs(points))), (len(points), -1))

    def evaluate(levels: Array) -> Array:
        width = len(surrogate.assessment.archive) + (observer.size if quantity else 0)
        return in_blocks(values, width, problem.prior.quantiles(levels.T)).T

    rng = np.random.default_rng(seed)
    result = stats.sobol_indices(func=evaluate, n=SOBOL_DRAWS, dists=[stats.uniform()] * d, rng=rng)
    variances = evaluate(rng.random((d, SOBOL_DRAWS))).var(axis=1)
    orders = {
        name: variances @ np.reshape(getattr(result, name), (-1, d)) / variances.sum()
        for name in ("first_order", "total_order")
    }
    return DataFrame(orders, index=list(problem.names))
