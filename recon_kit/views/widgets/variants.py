"""Other priors, errors and data on the runs already paid for."""

from collections.abc import Mapping
from dataclasses import replace
from math import ceil
from typing import Any

import ipywidgets as w
import numpy as np

from ...inference import Posterior
from ...problem import Array, Dataset, ErrorModel, Problem
from ...problem.display import Table, rounded
from ...problem.prior import is_normal, marginals
from ...study import Study
from ..canvas import DRAWING, LEGEND_BELOW, VERMILION, Figure, Posteriors, caption, ink, require, wrapped
from ..marginals import Marginal, keys, names_in
from .changes import DECLARED, KIND_WIDTH, DataControls, PriorControls
from .panel import PICTURE_SIZE, Panel, label
from .sources import Emulated

ESS = 2000  # a shift then shows to 0.03 sd


class WhatIf(Panel):
    """Change priors or the error model, or mask data, and see the marginals move, with a fresh verdict.

    It makes no simulator call and leaves the study as it is. Apply and Reset take in the study's new runs.
    `errors` adds your own error models to the menu.

    From code, set the `value` of `priors[name].kind`, `.mean` or `.sd`, and of `datasets[name].errors`, `.scale`
    or `.mask`; then `apply`. `errors`, `scale` and `mask` are those of the data set that is `shown`, or the only
    one. `original` and `posterior` are the results before and after, and `problem` is the changed problem.
    """

    def __init__(self, study: Study, errors: Mapping[str, ErrorModel] | None = None) -> None:
        require(study, Study, "what_if")
        problem = study.problem
        self._source = Emulated(study, ESS)
        self.original = self._source.posterior()
        super().__init__({"Apply": self.apply, "Reset": self.reset})
        self.priors = {name: PriorControls(problem, name) for name in problem.parameters}
        self.datasets = {name: DataControls(name, each, errors or {}) for name, each in problem.datasets.items()}
        self.shown = w.Dropdown(options=list(self.datasets), layout={"width": "190px"})
        stack = w.Stack(list(self.datasets.values()), selected_index=0)
        w.dlink((self.shown, "index"), (stack, "selected_index"))
        choice = [w.HBox([label("data set"), self.shown])] if len(self.datasets) > 1 else []
        widths = {"prior": KIND_WIDTH, "mean": "95px", "sd": "60px"}
        heads = w.HBox([w.HTML(f"<b>{text}</b>", layout={"width": width}) for text, width in widths.items()])
        self._arrange([], self._beside_picture(*choice, stack, heads, *self.priors.values()))
        self._show(self.original)

    @property
    def errors(self) -> w.Dropdown:
        return self.datasets[self.shown.value].errors

    @property
    def scale(self) -> w.FloatText:
        return self.datasets[self.shown.value].scale

    @property
    def mask(self) -> w.Text:
        return self.datasets[self.shown.value].mask

    def apply(self) -> None:
        """Sample and check the changed problem. It makes no simulator call."""
        with self._attempt("Sampling…"):
            changed = self._changed()
            self.original = self._source.posterior()
            self._show(self._source.posterior_of(changed))

    def reset(self) -> None:
        """Back to the problem as declared."""
        for prior in self.priors.values():
            prior.kind.value = DECLARED
        for controls in self.datasets.values():
            controls.reset()
        with self._attempt("Sampling…"):
            self.original = self._source.posterior()
            self._show(self.original)

    def _changed(self) -> Problem:
        problem = self.original.problem
        edited = [name for name, prior in self.priors.items() if prior.kind.value != DECLARED]
        problem = problem.replace(joint_priors=_joint_priors_without(problem, edited))
        problem = _with_datasets(problem, {name: controls.applied() for name, controls in self.datasets.items()})
        if gone := [name for name in edited if name not in problem.parameters]:
            raise ValueError(f"the chosen error model has no parameter {gone[0]}: leave its prior as declared")
        return problem.with_parameters({name: self.priors[name].applied(problem.parameters[name]) for name in edited})

    def _show(self, post: Posterior) -> None:
        self.posterior = post
        self.problem = post.problem
        posts = {"original": self.original}
        card = post.card()
        if post is not self.original:
            posts["changed"] = post
            notes = [part for part in card.parts if isinstance(part, str) and not part.startswith("Mode ")]
            if not post.converged:
                notes.append("To top up the runs: study.reuse(panel.problem).run(model, budget).")
            card = replace(card, parts=[*notes, _moves(self.original, post)])
        self._say(card)
        with DRAWING:
            self.figure = _plot(posts)
            self.image.value = self.figure.png()


def _with_datasets(problem: Problem, datasets: dict[str, Dataset]) -> Problem:
    if isinstance(problem.arguments["data"], Dataset | Mapping):
        return problem.replace(data=datasets.get("", datasets), noise=None, x=None, x_label="", y_label="")
    # One that was stated by its array stays so, and `replace(noise=...)` still works on it.
    return problem.replace(data=datasets[""].arguments["data"], noise=datasets[""].noise)


def _joint_priors_without(problem: Problem, edited: list[str]) -> Any:
    """Each reduced to its marginal over the parameters that got no prior of their own."""
    joint = problem.arguments["joint_priors"]
    for names, prior in joint.items():
        if not is_normal(prior) and 0 < len(set(names) & set(edited)) < len(names):
            raise ValueError(f"{', '.join(names)} share a joint prior that is not normal: change all or none")
    return marginals(joint, [name for name in problem.parameters if name not in edited])


def _plot(posts: Posteriors) -> Figure:
    """Each data set by index, with the masked data crossed out, and then each marginal."""
    before = posts["original"].problem.datasets
    after = list(posts.values())[-1].problem.datasets
    names = names_in(posts)
    count = len(before) + len(names)
    columns = 2 if count <= 18 else 3
    rows = ceil(count / columns)
    width, height = PICTURE_SIZE
    figure = Figure(figsize=(width, max(height, 0.29 * columns * rows + 0.3)), dpi=100)
    figure.set_layout_engine("constrained", h_pad=0.02, hspace=0)
    cells = (figure.add_subplot(rows, columns, index + 1) for index in range(count))
    crosses: list[Any] = []
    for (name, dataset), axes in zip(before.items(), cells):
        crosses += _draw_mask(axes, name, dataset, after[name])
    for name, axes in zip(names, cells):
        marginal = Marginal(name, posts)
        marginal.put_on(axes.xaxis, letters=76 // columns, room=70 // columns)
        marginal.draw(axes)
        axes.xaxis.label.set_fontsize(8)
        axes.xaxis.labelpad = 1
        axes.tick_params(length=2, pad=1)
    figure.legend(handles=keys(posts) + crosses[:1], **LEGEND_BELOW)
    figure.flag(posts)
    return figure


def _draw_mask(axes: Any, name: str, before: Dataset, after: Dataset) -> list[Any]:
    """Returns the legend's entry, if any data are masked."""
    data = before.data.ravel()
    masked = np.flatnonzero(np.isnan(after.data.ravel()) & ~np.isnan(data))
    axes.plot(data.real, ".", color=ink(), ms=2)
    what = name or before.y_label or "data"
    if np.iscomplexobj(data):
        what += ", real part,"
    axes.set_xlabel(wrapped(f"{what} by index", 26), fontsize=8, labelpad=1)
    axes.set_yticks([])
    axes.tick_params(labelsize=8, length=2, pad=1)
    return axes.plot(masked, data.real[masked], "x", color=VERMILION, ms=4, label="masked") if len(masked) else []


def _moves(before: Posterior, after: Posterior) -> Table:
    rows = [["mean ± sd", "original", "changed", "shift", "sd ratio"]]
    for name in after:
        samples = Marginal(name, {"before": before, "after": after}).samples  # in one period, if it has one
        new = samples[1]
        if (old := samples.get(0)) is None:
            rows.append([caption(after, name), "", _mean_and_sd(new), "", ""])
            continue
        shift = f"{(new.mean() - old.mean()) / old.std():+.2f} sd"
        rows.append([caption(after, name), _mean_and_sd(old), _mean_and_sd(new), shift, f"{new.std() / old.std():.2f}"])
    return rows


def _mean_and_sd(samples: Array) -> str:
    return f"{rounded(samples.mean(), samples.std())} ± {rounded(samples.std(), samples.std())}"
