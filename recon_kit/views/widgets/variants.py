"""Other priors, errors and data on the runs already paid for."""

import re
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import replace
from typing import Any

import ipywidgets as w
import numpy as np
from scipy import stats

from ...driver.results import sample
from ...inference import Posterior
from ...problem import Array, ErrorModel, Gaussian, LogNormal, Parameter, Problem, StudentT
from ...problem.display import Table, rounded
from ...problem.prior import is_normal
from ...study import Study
from ..canvas import BELOW, DRAWING, VERMILION, Figure, Posteriors, caption, literal, require
from ..marginals import Marginal, keys, names_in
from .panel import Panel, labelled, row

DECLARED = "as declared"
ESS = 2000


class PriorControls:
    """`kind` is "as declared", "flat" or "normal". Setting `mean` or `sd` selects the last."""

    def __init__(self, samples: Array) -> None:
        spread, layout = samples.std(), {"width": "105px"}
        self.kind = w.Dropdown(options=[DECLARED, "flat", "normal"], layout=layout)
        self.mean, self.sd = (
            w.FloatText(float(rounded(value, spread)), layout=layout) for value in (samples.mean(), spread)
        )
        for box in (self.mean, self.sd):
            box.observe(lambda change: setattr(self.kind, "value", "normal"), "value")

    def applied(self, name: str, parameter: Parameter) -> Parameter:
        """`parameter` with the chosen prior."""
        if self.kind.value == "normal" and not self.sd.value > 0:
            raise ValueError(f"the sd of the prior of {name} must be positive, not {self.sd.value:g}")
        prior = stats.norm(self.mean.value, self.sd.value) if self.kind.value == "normal" else None
        return replace(parameter, prior=prior)


class WhatIf(Panel):
    """Change priors or the error model, or mask data, and see the marginals move, with a fresh verdict.

    It makes no simulator call and leaves the study as it is. `errors` adds your own error models to the menu.
    From code, set the `value` of `priors[name].kind`, `.mean`, `.sd`, `errors`, `scale` or `mask`; then `apply`.
    `original` and `posterior` are the results before and after, and `problem` is the changed problem.
    """

    def __init__(self, study: Study, errors: Mapping[str, ErrorModel] | None = None) -> None:
        require(study, Study, "what_if")
        self._surrogate, self._menu = study.surrogate, {**_error_menu(study.problem), **(errors or {})}
        self.original = self._surrogate.posterior(ESS, study.seed)
        super().__init__(Figure(layout="constrained"), {"Apply": self.apply, "Reset": self.reset})
        self.priors = {name: PriorControls(self.original[name]) for name in study.problem.parameters}
        self.errors = w.Dropdown(options=list(self._menu))
        self.scale = w.FloatLogSlider(1, min=-1, max=1, step=0.01)
        self.mask = w.Text(placeholder="indices, such as 3, 10-14")
        head = labelled("", *(w.Label(text, layout={"width": "105px"}) for text in ("prior", "mean", "sd")))
        priors = [labelled(caption(study.problem, name), c.kind, c.mean, c.sd) for name, c in self.priors.items()]
        others = {"error model": self.errors, "sigma times": self.scale, "mask data": self.mask}
        right = w.VBox([*(labelled(*pair) for pair in others.items()), labelled("", *self.buttons.values())])
        self.children = [row(w.VBox([head, *priors]), right), self.image, self._text]
        self._show(self.original)

    def apply(self) -> None:
        """Sample and check the changed problem. It makes no simulator call."""
        with self._attempt("Sampling…"):
            self._show(sample(self._changed(), self._surrogate, ess=ESS, seed=self.original.seed))

    def reset(self) -> None:
        """Back to the problem as declared."""
        for control in (self.errors, *(prior.kind for prior in self.priors.values())):
            control.value = DECLARED
        self.scale.value, self.mask.value = 1, ""
        with self._attempt():
            self._show(self.original)

    def _changed(self) -> Problem:
        problem, factor = self.original.problem.replace(noise=self._menu[self.errors.value]), self.scale.value
        declared = {**self.original.problem.parameters, **problem.parameters}
        edits = {name: c.applied(name, declared[name]) for name, c in self.priors.items() if c.kind.value != DECLARED}
        levels = {name: edits.get(name, p) for name, p in problem.noise.parameters.items()}
        return problem.replace(
            parameters={name: edits.get(name, p) for name, p in problem.arguments["parameters"].items()},
            data=_masked(problem.arguments["data"], self.mask.value),
            noise=_scaled(problem, lambda c: factor, levels),
            joint_priors=_without(problem.arguments["joint_priors"], edits),
        )

    def _show(self, post: Posterior) -> None:
        self.posterior, self.problem = post, post.problem
        posts, card = {"original": self.original}, post.card()
        if post is not self.original:
            posts["changed"] = post
            notes = [part for part in card.parts if isinstance(part, str)]
            if not post.converged:
                notes.append("To top up the runs: study.reuse(panel.problem).run(model, budget).")
            card = replace(card, parts=[*notes, _moves(self.original, post)])
        self._say(card)
        with DRAWING:
            self._plot(posts)
            self.image.value = self.figure.png()

    def _plot(self, posts: Posteriors) -> None:
        """The data by index, with the masked ones crossed out, and then each marginal."""
        figure, names = self.figure, names_in(posts)
        columns = 4 if len(names) < 12 else 6
        rows = len(names) // columns + 1
        figure.clear()
        figure.set_size_inches(9.5, 0.8 + 1.6 * rows)
        axes, data = figure.add_subplot(rows, columns, 1), self.original.problem.data.ravel()
        masked = np.flatnonzero(np.isnan(self.problem.data.ravel()) & ~np.isnan(data))
        axes.plot(data.real, ".", color="black", ms=2)
        crosses = axes.plot(masked, data.real[masked], "x", color=VERMILION, ms=4, label="masked")
        label = (self.problem.y_label or "data") + ", real part" * np.iscomplexobj(data)
        axes.set(xlabel="index", ylabel=literal(label))
        axes.tick_params(labelsize=8)
        for index, name in enumerate(names, 2):
            axes, marginal = figure.add_subplot(rows, columns, index), Marginal(name, posts)
            marginal.put_on(axes.xaxis)
            marginal.draw(axes)
            axes.tick_params(axis="x", labelrotation=25)
            axes.set_ylabel("density", fontsize=8)
        figure.legend(handles=keys(posts) + (crosses if masked.size else []), **BELOW)
        figure.flag(posts)


def _moves(before: Posterior, after: Posterior) -> Table:
    rows = [["", "original", "changed", "shift", "sd ratio"]]
    for name in after:
        new, label = after[name], caption(after.problem, name)
        if name in before.chains:
            old = before[name]
            shift, ratio = (new.mean() - old.mean()) / old.std(), new.std() / old.std()
            rows.append([label, _mean_and_sd(old), _mean_and_sd(new), f"{shift:+.2f} sd", f"{ratio:.2f}"])
        else:
            rows.append([label, "", _mean_and_sd(new), "", ""])
    return rows


def _mean_and_sd(samples: Array) -> str:
    return f"{rounded(samples.mean(), samples.std())} ± {rounded(samples.std(), samples.std())}"


def _masked(data: Any, text: str) -> Any:
    """The data with gaps at the flat indices in `text`. pandas keeps its labels, by which outputs are aligned."""
    gaps = np.zeros(data.shape, bool)
    for item in filter(None, map(str.strip, text.split(","))):
        match = re.fullmatch(r"(\d+)(?:\s*-\s*(\d+))?", item)
        if not match or not (first := int(match[1])) <= (last := int(match[2] or first)) < gaps.size:
            raise ValueError(f"cannot mask {item!r}: give indices or ranges from 0 to {gaps.size - 1}, as in 3, 10-14")
        gaps.flat[first : last + 1] = True
    return data.mask(gaps) if hasattr(data, "axes") else np.where(gaps, np.nan, data)


def _scaled(problem: Problem, factor: Callable[[Any], Any], parameters: dict[str, Parameter]) -> ErrorModel:
    """A copy of the problem's error model, with sigma times `factor(c)` and with these parameters."""
    noise = copy(problem.noise)
    noise.sigma, noise.parameters = lambda f, c: factor(c) * problem.likelihood.sigma_function(f, c), parameters
    return noise


def _error_menu(problem: Problem) -> dict[str, ErrorModel]:
    """The declared error model, and the changes to it that make sense."""
    noise, sigma = problem.noise, problem.likelihood.sigma_function
    menu, declared = {DECLARED: noise}, noise.parameters | noise.fixed
    if not noise.parameters and "sigma_scale" not in problem.parameters:
        scale = {"sigma_scale": Parameter(0.01, 100, log=True)}
        menu["unknown scale"] = _scaled(problem, lambda c: c["sigma_scale"], scale)
    if isinstance(noise, Gaussian) and noise.cov is None and not noise.correlated:
        if not noise.log and "dof" not in declared:
            menu["Student-t"] = StudentT(sigma, declared)
        x = np.unique(np.arange(problem.data.size) if problem.x is None else problem.x)
        if problem.data.squeeze().ndim == 1 and len(x) > 1 and "correlation" not in declared:
            length = Parameter(np.median(np.diff(x)) / 10, float(np.ptp(x)), log=True)
            menu["correlated"] = (LogNormal if noise.log else Gaussian)(sigma, declared, correlation=length)
    return menu


def _without(joint: Mapping[tuple[str, ...], Any], edited: Mapping[str, Any]) -> dict[tuple[str, ...], Any]:
    """Joint priors, each reduced to its marginal over the parameters that got no prior of their own."""
    reduced = {}
    for names, prior in joint.items():
        keep = [i for i, name in enumerate(names) if name not in edited]
        if 0 < len(keep) < len(names):
            if not is_normal(prior):
                raise ValueError(f"{', '.join(names)} share a joint prior that is not normal: change all or none")
            prior = stats.multivariate_normal(prior.mean[keep], prior.cov[np.ix_(keep, keep)])
        if keep:
            reduced[tuple(names[i] for i in keep)] = prior
    return reduced
