"""Where the panels get outputs and posteriors: from a study's surrogate, or from the model itself."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from ...driver.results import Surrogate
from ...inference.posterior import Posterior
from ...problem import Problem
from ...runs.records import Output
from ...status import Status
from ...study import Study
from ..comparison import Comparison, compare_output
from ..search import counted

BUDGET = 300  # calls of a model that its posterior may cost
ESS = 1000  # enough for a MAP, draws and a slider's span
type Progress = Callable[[str], None]


class Emulated:
    """A surrogate, which follows its study if it has one. `sampled` is its posterior, once that has been asked for."""

    calls = 0
    needs_calls = False

    def __init__(self, source: Study | Surrogate, ess: int = ESS) -> None:
        self._problem = source.problem
        self._ess = ess
        self._study = source if isinstance(source, Study) else None
        self._surrogate = source.surrogate if isinstance(source, Study) else source
        self._evidence = (0, 0)  # the study's calls and repeats, as of `sampled`
        self.sampled: Posterior | None = None

    def first_values(self) -> dict[str, float]:
        """Of the best run, if that is known."""
        return self._study.best_fit()[1] if self._study else _prior_values(self._problem)

    def evaluate(self, values: Mapping[str, float]) -> tuple[Any, dict[str, Comparison]]:
        """The raw output, and its comparison with each data set."""
        output = self._surrogate.predict(values)
        _, sd = self._surrogate.observed(values)
        return output, compare_output(self._problem, output, values, sd[0])

    def posterior(self, progress: Progress | None = None) -> Posterior:
        """Of all the runs that the study has by now."""
        if self._study:
            self._surrogate = self._study.surrogate
            status = self._study.status
            if self._evidence != (status.calls, status.repeats):
                self._evidence = (status.calls, status.repeats)
                self.sampled = None
        if self.sampled is None:
            self.sampled = self.posterior_of(self._problem)
        return self.sampled

    def posterior_of(self, problem: Problem) -> Posterior:
        """Of any problem, on the runs that were last taken in."""
        return self._surrogate.reuse(problem).posterior(self._ess, self._study.seed if self._study else 0)

    def stop(self) -> None:
        """There is no call to stop."""


class Simulated:
    """The model itself. For its posterior it is given to a study, which needs far fewer calls than MCMC."""

    def __init__(self, problem: Problem, model: Callable) -> None:
        self._problem = problem
        self._model = model
        self._study: Study | None = None
        self._own_calls = 0
        self._stopping = False
        self._output = lru_cache(1)(self._simulate)  # cheap and error parameters need no new output
        self.sampled: Posterior | None = None

    @property
    def calls(self) -> int:
        """Its own, and the study's."""
        return self._own_calls + (self._study.status.calls if self._study else 0)

    @property
    def needs_calls(self) -> bool:
        """For the posterior."""
        return self.sampled is None

    def first_values(self) -> dict[str, float]:
        """From the priors."""
        return _prior_values(self._problem)

    def evaluate(self, values: Mapping[str, float]) -> tuple[Any, dict[str, Comparison]]:
        """The raw output, and its comparison with each data set."""
        output = self._output(**{name: values[name] for name in self._problem.names})
        return output, compare_output(self._problem, output, values)

    def _simulate(self, /, **params: float) -> Any:
        self._own_calls += 1
        result = self._model({**params, **self._problem.fixed})
        return result.values if isinstance(result, Output) else result

    def posterior(self, progress: Progress) -> Posterior:
        """Run the study, or go on from where it was stopped."""
        if self.sampled is not None:
            return self.sampled
        study = self._study = self._study or Study(self._problem, None)

        def report(status: Status) -> None:
            progress(f"{status.calls} of at most {BUDGET} calls")
            if self._stopping:  # `run` forgets a stop that came just before it began
                study.stop()

        try:
            study.run(self._model, BUDGET, progress=report, verify=False)
            if self._stopping and not study.done:
                calls = counted(study.status.calls, "call")
                raise InterruptedError(f"stopped after {calls}; the next try goes on from there")
        finally:
            self._stopping = False
        self.sampled = study.posterior(ESS)
        return self.sampled

    def stop(self) -> None:
        """End `posterior` after the call under way."""
        self._stopping = True
        if self._study:
            self._study.stop()


def source_of(problem: Problem, source: Any) -> Emulated | Simulated:
    """For a study, a surrogate or a model function."""
    if isinstance(source, Study):
        return Emulated(source if source.problem is problem else source.reuse(problem))
    if isinstance(source, Surrogate):
        return Emulated(source.reuse(problem))
    if not callable(source):
        raise TypeError(f"explore needs a model function or a Study, not {type(source).__name__}")
    return Simulated(problem, source)


def _prior_values(problem: Problem) -> dict[str, float]:
    """The priors' medians, or a draw where a constraint forbids them."""
    point = problem.prior.quantiles(np.full((1, problem.space.size), 0.5))
    if not problem.prior.allows(point)[0]:
        point = problem.prior.draw(1, np.random.default_rng(0))
    return dict(zip(problem.space.names, problem.space.bounded(point)[0].tolist()))
