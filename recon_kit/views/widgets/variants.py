"""Other priors, errors and data on the runs already paid for."""

import re
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any

import ipywidgets as w
import numpy as np
from matplotlib.lines import Line2D
from scipy import stats

from ...driver.results import sample
from ...driver.study import Study
from ...problem import Array, ErrorModel, Gaussian, LogNormal, Parameter, Problem, StudentT
from ...problem.display import Card, rounded
from ..canvas import BLUE, DRAWING, VERMILION, Figure, caption, legend, literal, require
from ..marginals import Scale, draw_marginals, names_in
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
    """Set the `value` of `priors[name].kind`, `.mean`, `.sd`, `errors`, `scale` or `mask`; then `apply`.

    `original` and `posterior` are the results before and after, and `problem` is the changed problem.
    """

    def __init__(self, study: Study, errors: Mapping[str, ErrorModel]) -> None:
        self._surrogate, self._seed, self.problem = study.surrogate, study.seed, study.problem
        self.original = self.posterior = self._surrogate.posterior(ESS, study.seed)
        super().__init__(Figure(layout="constrained"))
        self._alternatives = dict(errors)
        self.priors = {name: PriorControls(self.original[name]) for name in self.problem.parameters}
        self.errors = w.Dropdown(options=list(dict.fromkeys([*_error_kinds(self.problem), *errors])))
        self.scale = w.FloatLogSlider(1, min=-1, max=1, step=0.01)
        self.mask = w.Text(placeholder="indices, such as 3, 10-14")
        self.buttons = {"apply": self._button("Apply", self.apply), "reset": self._button("Reset", self.reset)}
        head = labelled("", *(w.Label(text, layout={"width": "105px"}) for text in ("prior", "mean", "sd")))
        priors = [labelled(caption(self.problem, name), c.kind, c.mean, c.sd) for name, c in self.priors.items()]
        others = {"error model": self.errors, "sigma times": self.scale, "mask data": self.mask}
        right = w.VBox([*(labelled(*pair) for pair in others.items()), labelled("", *self.buttons.values())])
        self.children = [row(w.VBox([head, *priors]), right), self.image, self._text]
        self._show()

    def apply(self) -> None:
        """Sample and check the changed problem. It makes no simulator call."""
        card = self.card
        with self._showing_errors():
            self._say(Card("Sampling…"))
            problem = self._changed()
            self.problem, self.posterior = problem, sample(problem, self._surrogate, ess=ESS, seed=self._seed)
            self._show()
        if self.error:
            self._say(card)
        self._raise_error()

    def reset(self) -> None:
        """Back to the problem as declared."""
        for control in (self.errors, *(prior.kind for prior in self.priors.values())):
            control.value = DECLARED
        self.scale.value, self.mask.value = 1, ""
        with self._showing_errors():
            self.problem, self.posterior = self.original.problem, self.original
            self._show()

    def _changed(self) -> Problem:
        problem = self.original.problem
        arguments: Mapping[str, Any] = problem.arguments
        data, hidden = arguments["data"], _masked(self.mask.value, problem.data.size).reshape(problem.data.shape)
        # pandas keeps its labels, by which the model's outputs are aligned.
        data = data.mask(hidden) if hasattr(data, "axes") else np.where(hidden, np.nan, data)
        own = self._alternatives.get(self.errors.value)
        noise = _errors(problem.replace(noise=own) if own else problem, self.errors.value, self.scale.value)
        declared = {**problem.parameters, **noise.parameters}
        edits = {
            name: controls.applied(name, declared[name])
            for name, controls in self.priors.items()
            if controls.kind.value != DECLARED
        }
        noise.parameters = {name: edits.get(name, p) for name, p in noise.parameters.items()}
        parameters = {name: edits.get(name, p) for name, p in arguments["parameters"].items()}
        joint = _without(arguments["joint_priors"], edits)
        return problem.replace(parameters=parameters, data=data, noise=noise, joint_priors=joint)

    def _show(self) -> None:
        before, after, card = self.original, self.posterior, self.posterior.card()
        moves = [["", "original", "changed", "shift", "sd ratio"]]
        for name in after:
            new, label = after[name], caption(after.problem, name)
            if name in before.chains:
                old = before[name]
                shift, ratio = (new.mean() - old.mean()) / old.std(), new.std() / old.std()
                moves.append([label, _mean_and_sd(old), _mean_and_sd(new), f"{shift:+.2f} sd", f"{ratio:.2f}"])
            else:
                moves.append([label, "", _mean_and_sd(new), "", ""])
        notes = [part for part in card.parts if isinstance(part, str)]
        if not after.converged:
            notes.append("To top up the runs: study.reuse(panel.problem).run(model, budget).")
        self._say(card if after is before else Card(card.headline, [*notes, moves], card.colour))
        with DRAWING:
            self._plot([before] if after is before else [before, after])

    def _plot(self, posts: list[Any]) -> None:
        figure, names = self.figure, names_in(posts)
        columns = 4 if len(names) < 12 else 6
        rows = len(names) // columns + 1
        figure.clear()
        figure.set_size_inches(9.5, 0.5 + 1.6 * rows)
        for index, name in enumerate(names):
            axes, scale = figure.add_subplot(rows, columns, index + 2), Scale.of(name, posts)
            draw_marginals(axes, name, posts, scale)
            scale.apply(axes.xaxis)
            axes.tick_params(axis="x", labelrotation=25)
            axes.set_ylabel("density", fontsize=8)
        axes, data = figure.add_subplot(rows, columns, 1), self.original.problem.data.ravel()
        masked = np.flatnonzero(np.isnan(self.problem.data.ravel()) & ~np.isnan(data))
        axes.plot(data.real, ".", color="black", ms=2)
        (crosses,) = axes.plot(masked, data.real[masked], "x", color=VERMILION, ms=4)
        label = (self.problem.y_label or "data") + ", real part" * np.iscomplexobj(data)
        axes.set(xlabel="index", ylabel=literal(label))
        axes.tick_params(labelsize=8)
        keys = [
            (Line2D([], [], color=colour), text if post.converged else f"{text} (NOT CONVERGED)")
            for post, text, colour in zip(posts, ["original", "changed"], [BLUE, VERMILION])
        ]
        legend(figure, [*keys, (crosses, "masked")] if masked.size else keys)
        self._draw()


def _mean_and_sd(samples: Array) -> str:
    return f"{rounded(samples.mean(), samples.std())} ± {rounded(samples.std(), samples.std())}"


def _masked(text: str, size: int) -> Array:
    mask = np.zeros(size, bool)
    for item in filter(None, map(str.strip, text.split(","))):
        match = re.fullmatch(r"(\d+)(?:\s*-\s*(\d+))?", item)
        if not match or not (first := int(match[1])) <= (last := int(match[2] or first)) < size:
            raise ValueError(f"cannot mask {item!r}: give indices or ranges from 0 to {size - 1}, such as 3, 10-14")
        mask[first : last + 1] = True
    return mask


def _error_kinds(problem: Problem) -> list[str]:
    """The changes that make sense for the declared error model."""
    noise = problem.noise
    independent = isinstance(noise, Gaussian) and noise.cov is None and not noise.correlated
    offers = {
        DECLARED: True,
        "unknown scale": not noise.parameters and "sigma_scale" not in problem.parameters,
        "Student-t": independent and not noise.log,
        "correlated": independent and problem.data.squeeze().ndim == 1,
    }
    return [kind for kind, offered in offers.items() if offered]


def _errors(problem: Problem, kind: str, factor: float) -> ErrorModel:
    """A copy of the problem's error model, of another kind and with sigma times `factor`."""
    noise, sigma, unknown = copy(problem.noise), problem.likelihood.sigma_function, kind == "unknown scale"
    declared = noise.parameters | noise.fixed

    def scaled(f: Array, c: Any) -> Array:
        return factor * sigma(f, c) * (c["sigma_scale"] if unknown else 1)

    if kind == "Student-t":
        return StudentT(scaled, declared)
    if kind == "correlated":
        x = np.unique(np.arange(problem.data.size) if problem.x is None else problem.x)
        length = Parameter(np.median(np.diff(x)) / 10, float(np.ptp(x)), log=True)
        return (LogNormal if noise.log else Gaussian)(scaled, declared, correlation=length)
    noise.sigma = scaled
    if unknown:
        noise.parameters = {"sigma_scale": Parameter(0.01, 100, log=True)}
    return noise


def _without(joint: Mapping[tuple[str, ...], Any], edited: Mapping[str, Any]) -> dict[tuple[str, ...], Any]:
    """Joint priors, each reduced to its marginal over the parameters that got no prior of their own."""
    reduced = {}
    for names, prior in joint.items():
        keep = [i for i, name in enumerate(names) if name not in edited]
        if 0 < len(keep) < len(names):
            if not isinstance(getattr(prior, "cov", None), np.ndarray):
                raise ValueError(f"{', '.join(names)} share a joint prior that is not normal: change all or none")
            prior = stats.multivariate_normal(prior.mean[keep], prior.cov[np.ix_(keep, keep)])
        if keep:
            reduced[tuple(names[i] for i in keep)] = prior
    return reduced


def what_if(study: Study, *, errors: Mapping[str, ErrorModel] | None = None) -> WhatIf:
    """Change priors or the error model, or mask data, and see the marginals move, with a fresh verdict.

    It makes no simulator call and leaves the study as it is. `errors` adds your own error models to the menu.
    """
    require(study, Study, "what_if")
    return WhatIf(study, errors or {})
