"""The statement of an inverse problem."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np

from .arrays import Array, as_numbers
from .card import problem_card
from .dataset import Dataset
from .declarations import as_datasets, roles
from .display import Card, Displayed
from .immutable import Immutable
from .joint import JointLikelihood
from .noise import ErrorModel
from .observation import observe_once
from .observer import Observer, describe_output, output_name
from .parameter import Parameter, split_declared
from .prior import Constraint, JointPriors, Prior, marginals
from .raw import Raw, as_raw
from .rigid import is_rigid, rigid
from .space import Space

NONE_SHARED: dict[str, Any] = {"noise": None, "x": None, "x_label": "", "y_label": ""}


class Problem(Displayed, Immutable):
    """Parameters, priors, data and error models, as one immutable value.

    `parameters` maps the model's arguments to a `Parameter`, a pair of bounds or a fixed number. `data` is
    array-like, a `Dataset`, or a dict of either by name. `noise`, `x` and the labels are as in `Dataset`, and serve
    the data that have none of their own. `joint_priors` maps tuples of names to multivariate scipy.stats
    distributions, and each constraint maps the model's parameters to True or False.
    """

    def __init__(
        self,
        parameters: Mapping[str, Any],
        data: Any,
        noise: ErrorModel | None = None,
        *,
        x: Any = None,
        joint_priors: JointPriors | None = None,
        constraints: Sequence[Constraint] = (),
        x_label: str = "",
        y_label: str = "",
    ) -> None:
        free, fixed = split_declared(parameters)
        joint_priors = dict(joint_priors or {})
        constraints = (constraints,) if callable(constraints) else tuple(constraints)
        self._datasets, data_arguments = as_datasets(data, noise=noise, x=x, x_label=x_label, y_label=y_label)
        space, self._observed_fixed = roles(free, fixed, self._datasets)
        self.names = space.names[space.slow]
        self.cheap_names = space.names[space.cheap]
        self.noise_names = space.names[space.error]
        self._parameters = dict(zip(space.names, space.parameters))
        self.prior = Prior(space, joint_priors, constraints)
        self.likelihood = JointLikelihood(self._datasets, self.noise_names)
        self.arguments = dict[str, Any](
            parameters={name: (free | fixed)[name] for name in parameters},
            joint_priors=joint_priors,
            constraints=constraints,
            **data_arguments,
        )

    @property
    def parameters(self) -> MappingProxyType[str, Parameter]:
        """All free parameters: slow (`names`), cheap (`cheap_names`) and those of the errors (`noise_names`)."""
        return MappingProxyType(self._parameters)

    @property
    def fixed(self) -> MappingProxyType[str, float]:
        """The model's fixed arguments."""
        return MappingProxyType(self.prior.space.fixed)

    @property
    def datasets(self) -> Mapping[str, Dataset]:
        """The data sets by name, which is "" for a lone one."""
        return MappingProxyType(self._datasets)

    @cached_property
    def space(self) -> Space:
        """The parameters' roles and geometry."""
        return replace(self.prior.space, ranges=self.prior.ranges())

    # A problem with one data set shows it as its own.

    def _only(self, what: str) -> Dataset:
        if len(self._datasets) > 1:
            raise AttributeError(f"the problem has several data sets: use problem.datasets[name].{what}")
        return next(iter(self._datasets.values()))

    @property
    def data(self) -> Array:
        return self._only("data").data

    @property
    def noise(self) -> ErrorModel:
        return self._only("noise").noise

    @property
    def x(self) -> Array | None:
        return self._only("x").x

    @property
    def x_label(self) -> str:
        return self._only("x_label").x_label

    @property
    def y_label(self) -> str:
        return self._only("y_label").y_label

    def read_output(self, output: Any, what: str = "the model's output") -> Array:
        """A simulator's result, shaped like the data, for a problem with one data set and no `observe`."""
        dataset = self._only("data")
        if dataset.observe is not None:
            raise TypeError("these data are compared with the result of observe: use problem.predicted(params, output)")
        raw = as_raw(output, what)
        name = output_name(next(iter(self._datasets)), raw)
        return dataset.reference.output(raw[name], describe_output(name, what))

    # Outputs meet data

    def observer(self, raw: Raw) -> Observer:
        """The step from outputs like `raw` to the data. It raises if they do not fit, and names the cause.

        Outputs that no data set uses are left out.
        """
        return Observer.of(self.likelihood, self.prior, self._observed_fixed, as_raw(raw))

    def predicted(self, params: Mapping[str, float], output: Any) -> dict[str, Array]:
        """What each data set is compared with, for the model's output at these slow and cheap parameters."""
        raw = as_raw(output)
        predicted = {}
        for name, dataset in self._datasets.items():
            if dataset.observe is None:
                key = output_name(name, raw)
                predicted[name] = dataset.reference.output(raw[key], describe_output(key))
            else:
                predicted[name] = observe_once(name, dataset, raw, self._for_observe(params))
        return predicted

    def _for_observe(self, params: Mapping[str, float]) -> dict[str, float]:
        names = self.names + self.cheap_names
        values = {}
        for name, unit in zip(names, self.to_unit(params, names)[0]):
            parameter = self._parameters[name]
            outside = parameter.periodic and not 0 <= unit < 1
            values[name] = float(parameter.bounded(unit) if outside else params[name])
        return {**values, **self._observed_fixed}

    def log_posterior(self, params: Mapping[str, float], output: Any) -> float:
        """Log likelihood plus log prior, for all free parameters and the model's output there.

        A given prior counts with its density in physical units, a flat one as a constant.
        """
        prior = self.prior
        point = self.to_unit(params, prior.space.names)
        if not prior.allows(point)[0]:
            return -np.inf
        predicted = self.predicted(params, output)
        channels = [dataset.likelihood.channels(predicted[name][None]) for name, dataset in self._datasets.items()]
        z, rest = self.likelihood.residuals(self.likelihood.misses(np.hstack(channels)), point[:, prior.space.error])
        log_prior = prior.log_density(point) - point @ prior.tilt - prior.log_stretch
        return float(log_prior[0] - rest[0] - (z**2).sum() / 2)

    def to_unit(self, params: Mapping[str, Any], names: Sequence[str] | None = None) -> Array:
        """Physical values of `names` (by default the slow parameters) as rows of unit coordinates."""
        names = self.names if names is None else names
        if missing := [name for name in names if name not in params]:
            raise ValueError(f"no value for the parameters {missing}")
        columns = [self._parameters[name].to_unit(as_numbers(params[name], name).ravel()) for name in names]
        return np.column_stack(np.broadcast_arrays(*columns))

    # Related problems

    def with_parameters(self, changes: Mapping[str, Any]) -> Problem:
        """A copy in which these parameters, of any role, have other bounds, priors or fixed values."""
        known = [*self._parameters, *self._observed_fixed]
        if unknown := [name for name in changes if name not in known]:
            raise ValueError(f"there are no parameters {unknown}, only {known}")
        parameters = {name: changes.get(name, value) for name, value in self.arguments["parameters"].items()}
        datasets = {name: dataset.with_parameters(name, changes) for name, dataset in self._datasets.items()}
        if not isinstance(self.arguments["data"], Dataset | Mapping):  # stay a problem that was stated by its array
            return self.replace(parameters=parameters, noise=datasets[""].arguments["noise"])
        return self.replace(parameters=parameters, data=datasets.get("", datasets), **NONE_SHARED)

    def check_same_model(self, other: Problem) -> None:
        """Refuse a problem that the same simulator's runs cannot serve, as far as that shows without an output."""
        ours = sorted([*self.names, *self.fixed])
        theirs = sorted([*other.names, *other.fixed])
        if ours != theirs:
            raise ValueError(
                f"the runs have the parameters {ours}, but the problem {theirs}: a new study can adopt them"
            )
        for name in self._datasets.keys() & other._datasets.keys():
            old = self._datasets[name]
            new = other._datasets[name]
            if old.observe is None and new.observe is None and old.data.squeeze().shape != new.data.squeeze().shape:
                what = describe_output(name, "output")
                raise ValueError(f"the runs' {what} has shape {old.data.shape}, but the data have {new.data.shape}")

    def for_search(self) -> Problem:
        """The same slow and cheap parameters, priors, data and channels, under errors that cannot absorb misfit.

        Correlation is dropped. All data sets with a free error parameter get a fixed pattern of sigma, in which they
        weigh alike, times one common factor. It is this problem itself if its errors are that rigid already.
        """
        if is_rigid(self._datasets, len(self.noise_names)):
            return self
        factor_name = "error factor"
        while factor_name in self._parameters or factor_name in self._observed_fixed:
            factor_name += "'"
        datasets = {name: rigid(dataset, factor_name) for name, dataset in self._datasets.items()}
        return Problem(
            self.arguments["parameters"],
            datasets.get("", datasets),
            joint_priors=marginals(self.arguments["joint_priors"], self.names + self.cheap_names),
            constraints=self.arguments["constraints"],
        )

    def card(self) -> Card:
        """The data, the error models, and each parameter's bounds and prior."""
        return problem_card(self._datasets, self.prior, self.arguments["joint_priors"], self._observed_fixed)
