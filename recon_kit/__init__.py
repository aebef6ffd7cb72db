"""Parameters with honest uncertainties from a few dozen calls of a slow simulator."""

from importlib import import_module
from typing import Any

from .driver.journal import Output
from .driver.results import Surrogate, sample, sobol
from .driver.study import Study
from .problem import ErrorModel, Gaussian, LogNormal, Parameter, Problem, StudentT
from .samplers.posterior import Posterior, compare

__version__ = "0.1.0"
__all__ = [
    "ErrorModel",
    "Gaussian",
    "LogNormal",
    "Output",
    "Parameter",
    "Posterior",
    "Problem",
    "StudentT",
    "Study",
    "Surrogate",
    "compare",
    "examples",
    "plot",
    "report",
    "sample",
    "sobol",
    "widgets",
]
_LAZY = {"examples": ".examples", "plot": ".views.plot", "widgets": ".views.widgets", "report": ".views.report"}


def __getattr__(name: str) -> Any:
    """Plotting and widget libraries load on first use."""
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = import_module(_LAZY[name], __name__)
    return module.report if name == "report" else module


def __dir__() -> list[str]:
    return __all__
