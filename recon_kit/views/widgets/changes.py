"""The controls of `what_if`: each holds the changes to one prior or to one data set."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import ipywidgets as w
import numpy as np
from scipy import stats

from ...problem import Array, Dataset, ErrorModel, Gaussian, LogNormal, Parameter, Problem, StudentT
from ...problem.display import rounded
from ...problem.prior import is_normal
from ..canvas import caption
from .panel import label

DECLARED = "as declared"
KIND_WIDTH = "115px"
DRAWS = 10_000  # from which a prior's mean and sd are taken, to the two digits shown


class PriorControls(w.VBox):
    """`kind` is "as declared", "flat" or "normal", and `mean` and `sd` are that prior's own.

    Setting either of them selects "normal".
    """

    def __init__(self, problem: Problem, name: str) -> None:
        self._name = name
        flat = replace(problem.parameters[name], prior=None)
        self._moments = {DECLARED: _declared_moments(problem, name), "flat": _moments(_quantiles(flat))}
        self._restoring = False
        self.kind = w.Dropdown(options=[DECLARED, "flat", "normal"], layout={"width": KIND_WIDTH, "flex": "none"})
        self.mean = w.FloatText(tooltip="mean", layout={"width": "auto", "min_width": "0"})
        self.sd = w.FloatText(tooltip="sd", layout={"width": "auto", "min_width": "0"})
        super().__init__([label(caption(problem, name)), w.HBox([self.kind, self.mean, self.sd])])
        self._restore()
        self.kind.observe(self._restore, "value")
        self.mean.observe(self._edited, "value")
        self.sd.observe(self._edited, "value")

    def _restore(self, _: Any = None) -> None:
        if moments := self._moments.get(self.kind.value):
            self._restoring = True
            self.mean.value, self.sd.value = moments
            self._restoring = False

    def _edited(self, _: Any) -> None:
        if not self._restoring:
            self.kind.value = "normal"

    def applied(self, parameter: Parameter) -> Parameter:
        """`parameter` with the chosen prior."""
        if self.kind.value == "flat":
            return replace(parameter, prior=None)
        if not self.sd.value > 0:
            raise ValueError(f"the sd of the prior of {self._name} must be positive, not {self.sd.value:g}")
        try:
            return replace(parameter, prior=stats.norm(self.mean.value, self.sd.value))
        except ValueError as error:
            raise ValueError(f"{self._name}: {error}") from None


def _declared_moments(problem: Problem, name: str) -> tuple[float, float]:
    """A normal prior's are those before the bounds cut it, so that editing one leaves the other as declared."""
    for names, joint in problem.arguments["joint_priors"].items():
        if name in names and is_normal(joint):
            index = names.index(name)
            return float(joint.mean[index]), float(f"{np.sqrt(joint.cov[index, index]):.12g}")
        if name in names:
            draws = problem.space.physical(problem.prior.draw(DRAWS, np.random.default_rng(0)))
            return _moments(draws[:, problem.space.names.index(name)])
    parameter = problem.parameters[name]
    prior = parameter.prior
    if isinstance(prior, stats.Normal):
        return float(prior.mu), float(prior.sigma)
    if getattr(getattr(prior, "dist", None), "name", "") == "norm":
        return float(prior.mean()), float(f"{prior.std():.12g}")
    return _moments(_quantiles(parameter))


def _quantiles(parameter: Parameter) -> Array:
    return parameter.from_unit(parameter.unit_quantile((np.arange(DRAWS) + 0.5) / DRAWS))


def _moments(values: Array) -> tuple[float, float]:
    sd = float(values.std())
    return float(rounded(values.mean(), sd)), float(rounded(sd, sd))


class DataControls(w.VBox):
    """One data set's error model from the menu `errors`, a `scale` on its sigma, and a `mask` of flat indices."""

    def __init__(self, name: str, dataset: Dataset, own_models: Mapping[str, ErrorModel]) -> None:
        self._name = name
        self._dataset = dataset
        self._menu = {**_error_menu(name, dataset), **own_models}
        wide = {"width": "190px"}
        self.errors = w.Dropdown(options=list(self._menu), layout=wide)
        self.scale = w.FloatText(1, layout=wide)
        self.mask = w.Text(placeholder="indices, such as 3, 10-14", layout=wide)
        controls = {"error model": self.errors, "sigma times": self.scale, "mask data": self.mask}
        super().__init__(
            [w.HBox([label(text), control]) for text, control in controls.items()], layout={"width": "100%"}
        )

    def reset(self) -> None:
        """Back to the data set as declared."""
        self.errors.value = DECLARED
        self.scale.value = 1
        self.mask.value = ""

    def applied(self) -> Dataset:
        """The changed data set."""
        try:
            # With its error model given, a level's default bounds do not follow the mask.
            dataset = self._dataset.masked(_gaps(self.mask.value, self._dataset.data.shape))
            dataset = dataset.replace(noise=self._menu[self.errors.value])
            if self.scale.value == 1:
                return dataset
            if not dataset.likelihood.uses_sigma:
                raise ValueError(f"the errors {dataset.noise} have no sigma to scale")
            return dataset.replace(noise=dataset.noise.scaled(self.scale.value))
        except ValueError as error:
            if self._name:
                raise ValueError(f"data set {self._name!r}: {error}") from error
            raise


def _gaps(text: str, shape: tuple[int, ...]) -> Array:
    """True at the flat indices in `text`."""
    gaps = np.zeros(shape, bool)
    for item in filter(None, map(str.strip, text.split(","))):
        match = re.fullmatch(r"(\d+)(?:\s*-\s*(\d+))?", item)
        indices = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not indices or indices.stop > gaps.size:
            raise ValueError(f"cannot mask {item!r}: give indices or ranges from 0 to {gaps.size - 1}, as in 3, 10-14")
        gaps.flat[indices.start : indices.stop] = True
    return gaps


@dataclass(frozen=True)
class _DeclaredSigma:
    """A data set's sigma(f, c) for another error model, whose parameters keep the `names` that the problem knows."""

    dataset: Dataset
    names: Mapping[str, str]

    def __call__(self, f: Array, c: Mapping[str, Any]) -> Any:
        return self.dataset.likelihood.sigma_function(f, {own: c[name] for own, name in self.names.items()})


def _error_menu(name: str, dataset: Dataset) -> dict[str, ErrorModel]:
    """The declared error model, and the changes to it that make sense."""
    noise = dataset.noise
    menu = {DECLARED: noise}
    if not noise.parameters and not noise.scale_name and dataset.likelihood.uses_sigma:
        menu["unknown scale"] = noise.scaled(Parameter(0.01, 100, log=True))
    if not isinstance(noise, Gaussian) or noise.cov is not None or noise.correlated:
        return menu
    names = dataset.error_names(name)
    sigma = _DeclaredSigma(dataset, names)
    declared = {names[own]: value for own, value in {**noise.parameters, **noise.fixed}.items()}
    if not noise.log and "dof" not in declared:
        menu["Student-t"] = StudentT(sigma, declared)
    x = np.unique(np.arange(dataset.data.size) if dataset.x is None else dataset.x)
    if dataset.data.squeeze().ndim == 1 and len(x) > 1 and "correlation" not in declared:
        length = Parameter(np.median(np.diff(x)) / 10, float(np.ptp(x)), log=True)
        menu["correlated"] = (LogNormal if noise.log else Gaussian)(sigma, declared, correlation=length)
    return menu
