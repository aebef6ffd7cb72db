"""What the runs give: the surrogate, its posterior and its sensitivity indices."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..inference import Check, Posterior, draw_posterior, sample_exact
from ..problem import Array, Problem, in_blocks
from ..problem.numerics import single_threaded
from .archive import Archive
from .refine import FAILING_LIMIT, SHARE_LIMIT
from .review import Review

if TYPE_CHECKING:
    from pandas import DataFrame

SOBOL_LIMIT = 0.04  # the surrogate's error over the output's spread


class Surrogate:
    """The emulator of a fixed set of runs. Later runs do not change it."""

    def __init__(self, review: Review, checks: Sequence[Check] = ()) -> None:
        archive = review.archive
        if not archive.ready:
            raise RuntimeError(
                f"a surrogate needs at least {archive.d + 1} successful runs that vary every parameter within "
                f"the bounds, at the fixed values; {len(archive)} of {archive.calls} are usable: "
                "call study.run(model, budget) with a larger budget"
            )
        self.review, self.problem = review, archive.problem
        self._checks = checks

    @single_threaded()
    def predict(self, params: Mapping[str, Any], return_std: bool = False) -> Any:
        """The output at `params`, which are floats, or n values each (a DataFrame will do).

        Returns an array shaped like the data, or (n, *data.shape); with `return_std`, also its uncertainty.
        """
        problem, likelihood = self.problem, self.problem.likelihood
        if changed := [k for k, value in problem.fixed.items() if k in params and np.any(params[k] != value)]:
            raise ValueError(f"{changed[0]} is fixed at {problem.fixed[changed[0]]}: no other value was run")
        points = problem.to_unit(params)
        if not (inside := (np.abs(points - 0.5) < 0.5 + 1e-9).all(axis=0)).all():
            raise ValueError(f"{problem.names[inside.argmin()]} is outside its bounds, where the surrogate ends")
        # One emulator is sharp near the posterior and the other knows the whole box: each point takes the surer.
        near, wide = (emulator.predict(points) for emulator in (self.review.emulator, self.review.exploration.emulator))
        surer = (np.nansum(near[1] ** 2, axis=1) <= np.nansum(wide[1] ** 2, axis=1))[:, None]
        channels, std = (np.where(surer, a, b) for a, b in zip(near, wide))
        mean = likelihood.outputs(channels)
        std = likelihood.unflatten(std) * (mean if problem.noise.log else 1)
        rows: Any = 0 if all(np.ndim(params[name]) == 0 for name in problem.names) else slice(None)
        return (mean[rows], std[rows]) if return_std else mean[rows]

    @single_threaded()
    def posterior(self, ess: int, seed: int) -> Posterior:
        """Sample the surrogate's posterior, and check it."""
        archive, refinement = self.review.archive, self.review.refinement
        more = f"run again with a budget above {archive.calls}; it goes on from the runs so far."
        share, failing, unfinished = refinement.share, refinement.failing, self.review.elsewhere is not None
        doubt = "The surrogate's error could still move the estimates"
        doubt = doubt if share > SHARE_LIMIT else "No run has yet tested the ends of the posterior"
        elsewhere = f"A better or an equally good fit may lie elsewhere: {more}"
        mend = "The model fails inside the posterior: mend it there, or exclude that region by bounds or a constraint."
        checks = [
            Check.of("surrogate error", share, SHARE_LIMIT, f"{doubt}: {more}", "fail", bad=not refinement.accurate),
            Check.of("search for other modes", unfinished, 0, elsewhere, "fail"),
            Check.of("failed runs", failing, FAILING_LIMIT, mend, "fail"),
            *self._checks,
        ]
        post = draw_posterior(refinement.emulator, refinement.optima, ess, seed, checks, refinement.shares)
        error, noise = float(np.hypot(post.log_evidence_error, refinement.evidence_error)), refinement.emulator.gp.noise
        noise = noise if noise > 0.02 else 0.0  # less is as likely the surrogate's own roughness
        return replace(post, calls=archive.calls, log_evidence_error=error, simulator_noise=noise)

    def __repr__(self) -> str:
        problem, runs = self.problem, len(self.review.archive)
        return f"Surrogate of {problem.data.size} outputs in {', '.join(problem.names)}, from {runs} runs"


@single_threaded()
def sample(
    problem: Problem, model_or_surrogate: Any, *, ess: int = 4000, seed: int = 0, vectorized: bool = False
) -> Posterior:
    """The posterior by MCMC, with at least `ess` effective samples, on a cheap model or on `study.surrogate`.

    With `vectorized`, the model gets each free parameter as a column (n, 1) and returns (n, *data.shape).
    """
    if callable(source := model_or_surrogate):
        return sample_exact(problem, source, ess, seed, vectorized)
    if not isinstance(source, Surrogate):
        raise TypeError("sample needs a model function or a study.surrogate")
    if problem is not source.problem:
        source.problem.check_same_model(problem)
        (archive := Archive(problem)).update(source.review.archive.finished)
        source = Surrogate(Review(archive, source.review.seed))
    return source.posterior(ess, seed)


@single_threaded()
def sobol(source: Any, quantity: Callable[[Array], Any] | None = None, *, seed: int = 0) -> "DataFrame":
    """First-order and total Sobol indices over the prior, from a study or its surrogate.

    They divide the variance of the whole output, each channel in units of its error, or of one number per
    output that `quantity` computes from a batch (n, *data.shape), such as `lambda f: f[:, 3]`.
    """
    from pandas import DataFrame
    from scipy import stats

    surrogate = source if isinstance(source, Surrogate) else source.surrogate
    problem, exploration = surrogate.problem, surrogate.review.exploration
    d, emulator, rng = len(problem.names), exploration.emulator, np.random.default_rng(seed)
    if problem.prior.constraints or any(min(columns) < d for columns, _ in problem.prior.joint):
        raise ValueError("Sobol indices need independent parameters: replace the joint priors and constraints")

    def values(points: Array) -> Array:
        if quantity is None:
            return emulator.weights(points)[:, :32]  # the rest hold no share of the variance that shows
        return np.reshape(quantity(problem.likelihood.outputs(emulator.channels(points))), (len(points), -1))

    def evaluate(levels: Array) -> Array:
        return in_blocks(values, 400 + problem.data.size * bool(quantity), problem.prior.quantiles(levels.T)).T

    if not exploration.tested or exploration.relative > SOBOL_LIMIT:
        state = f"errs by {exploration.relative:.0%} of the output's spread" if exploration.tested else "is untested"
        raise ValueError(f'over the prior the surrogate {state}: first call study.run(model, budget, goal="explore")')
    result = stats.sobol_indices(func=evaluate, n=2**13, dists=[stats.uniform()] * d, rng=rng)
    variances = evaluate(rng.random((d, 2**13))).var(axis=1)
    orders = {
        name: variances @ np.reshape(getattr(result, name), (-1, d)) / variances.sum()
        for name in ("first_order", "total_order")
    }
    return DataFrame(orders, index=list(problem.names))
