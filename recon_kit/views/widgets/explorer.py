"""Sliders for the parameters, against the data."""

import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any

import ipywidgets as w
import numpy as np

from ...driver.results import Surrogate, sample
from ...inference.posterior import Posterior
from ...problem import Array, Parameter, Problem
from ...problem.display import Card
from ...runs.records import Output
from ...study import Study
from ..canvas import BLUE, ORANGE, Figure, caption, require
from ..curves import Curves
from .panel import Panel, against_data, labelled, row

BUDGET = 300  # calls of a model that its posterior may cost


class Explorer(Panel):
    """A slider for each model and error parameter, with the curve, residuals and log posterior, live.

    On a study or a surrogate it makes no simulator call. The sliders begin at `start`; the others at the
    study's best run, or else at their priors' medians.

    From code, set `sliders[name].value`, call `set`, `to_map` or `draw`; read `values`, `output`, `log_posterior`.
    """

    def __init__(self, problem: Problem, model_or_study: Any, *, start: Mapping[str, float] | None = None) -> None:
        require(problem, Problem, "explore")
        source, best = _source_and_start(problem, model_or_study)
        figure = Figure(figsize=(8.6 if np.iscomplexobj(problem.data) else 6.4, 4.2))
        figure.set_layout_engine("constrained", w_pad=0.3)  # room for longer tick labels
        super().__init__(figure, {"MAP": self.to_map, "Posterior draw": self.draw})
        self.problem, self._source, self._emulated = problem, source, isinstance(source, Surrogate)
        self._lock, self._moving, self._rng = threading.RLock(), False, np.random.default_rng(0)
        self._cached = lru_cache(1)(self._simulate)  # an error parameter's slider needs no new output
        self._curves = Curves(figure, problem, "model", "noise, ±2σ", "surrogate's doubt, ±2 sd" * self._emulated)
        self.sliders = {name: _slider(parameter) for name, parameter in problem.parameters.items()}
        for slider in self.sliders.values():
            slider.observe(self._slid, "value")
        sliders = [labelled(caption(problem, name), slider) for name, slider in self.sliders.items()]
        self.children = [row(w.VBox([*sliders, row(*self.buttons.values())]), self.image), self._text]
        self.set(**{**best, **(start or {})})

    @property
    def values(self) -> dict[str, float]:
        """Where the sliders stand."""
        return {
            name: float(np.clip(self.sliders[name].value, p.low, p.high)) for name, p in self.problem.parameters.items()
        }

    def set(self, /, **values: float) -> None:
        """Move several sliders, and redraw once."""
        if unknown := sorted(set(values) - set(self.sliders) - set(self.problem.fixed)):
            raise ValueError(f"{unknown} are not among the parameters {list(self.sliders)}")
        with self._lock, self._attempt(), np.errstate(all="ignore"):
            self._moving = True
            try:
                for name in values.keys() & self.sliders.keys():
                    self.sliders[name].value = values[name]
            finally:
                self._moving = False
            self._show(self.values)
            self.image.value = self.figure.png()
            self.figure.set_layout_engine("none")  # laying out costs as much as drawing

    def _slid(self, change: Any) -> None:
        with self._lock, suppress(Exception):  # the panel shows it
            if not self._moving:
                self.set()

    @cached_property
    def posterior(self) -> Posterior:
        """Sampled on first use. A model is first given to a study, which needs far fewer calls than MCMC."""
        with self._attempt("Finding the posterior…"):
            if self._emulated:
                return sample(self.problem, self._source, ess=1000)
            return Study(self.problem, None).run(self._source, BUDGET, progress=False).posterior(1000)

    def to_map(self) -> None:
        """Move the sliders to the maximum of the posterior."""
        self.set(**self.posterior.map)

    def draw(self) -> None:
        """Move the sliders to a random sample of the posterior."""
        self.set(**self.posterior.samples.sample(random_state=self._rng).iloc[0])

    def _simulate(self, /, **params: float) -> tuple[Array, Array]:
        """The output and its uncertainty."""
        if self._emulated:
            return self._source.predict(params, return_std=True)
        result = self._source({**params, **self.problem.fixed})
        output = self.problem.read_output(result.values if isinstance(result, Output) else result)
        return output, np.zeros_like(output)

    def _show(self, values: dict[str, float]) -> None:
        problem, likelihood = self.problem, self.problem.likelihood
        self.log_posterior = np.nan  # if the model fails
        if not problem.prior.allows(problem.to_unit(values).clip(0, 1))[0]:
            self.log_posterior = -np.inf
            self._say(Card("A constraint forbids these values.", ["The picture shows the last allowed ones."], ORANGE))
            return
        self.output, std = map(np.asarray, self._cached(**{name: values[name] for name in problem.names}))
        self.log_posterior = problem.log_posterior(values, self.output)
        f, sigma, residuals = against_data(problem, values, self.output)
        doubt = likelihood.flatten((std / self.output if problem.noise.log else std)[None])
        noise, unsure = (likelihood.outputs(f + [[-2], [2]] * width) for width in (sigma, doubt))
        self._curves.show(self.output, residuals, noise, unsure if self._emulated else ())
        misfit = np.mean(((likelihood.target - f) / sigma)[0, likelihood.observed] ** 2)
        worst = np.max((doubt / sigma)[0, likelihood.observed])
        notes = []
        if self._emulated:
            notes.append(f"The surrogate is {'unsure' if worst > 1 else 'sure'} here: it may err by {worst:.2g} σ.")
        if "posterior" in vars(self) and not self.posterior.converged:
            notes.append("The posterior behind the MAP and the draws has NOT CONVERGED.")
        headline = f"Log posterior {self.log_posterior:.6g}; mean squared residual {misfit:.3g} σ²"
        self._say(Card(headline, notes, ORANGE if worst > 1 else BLUE))


def _slider(p: Parameter) -> w.Widget:
    kind, low, high = (w.FloatLogSlider, *np.log10([p.low, p.high])) if p.log else (w.FloatSlider, p.low, p.high)
    digits = 4 + int(np.log10(max(abs(p.low), abs(p.high)) / (p.high - p.low)).clip(0))
    median = float(p.from_unit(p.unit_quantile(np.array(0.5))))
    style = {"readout_format": f".{digits}g", "layout": {"width": "260px"}}
    return kind(median, min=low, max=high, step=(high - low) / 10_000, **style)


def _source_and_start(problem: Problem, source: Any) -> tuple[Any, dict[str, float]]:
    """The model or surrogate to ask, and the values known to be better than the priors' medians."""
    if isinstance(source, Study):
        study = source if source.problem is problem else source.reuse(problem)
        return study.surrogate, study.best_fit()[1]
    if isinstance(source, Surrogate):
        source.problem.check_same_model(problem)
    elif not callable(source):
        raise TypeError(f"explore needs a model function or a Study, not {type(source).__name__}")
    allowed = problem.prior.params(problem.prior.draw(1, np.random.default_rng(0))[0])
    return source, allowed if problem.prior.constraints else {}  # the medians may be forbidden
