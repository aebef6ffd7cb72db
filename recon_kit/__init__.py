"""Parameters with honest uncertainties from a few dozen calls of a slow simulator."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import examples as examples
    from .driver.records import Output as Output
    from .driver.results import Surrogate as Surrogate
    from .driver.results import sample as sample
    from .driver.results import sobol as sobol
    from .driver.study import Study as Study
    from .problem import ErrorModel as ErrorModel
    from .problem import Gaussian as Gaussian
    from .problem import LogNormal as LogNormal
    from .problem import Parameter as Parameter
    from .problem import Problem as Problem
    from .problem import StudentT as StudentT
    from .samplers.posterior import Posterior as Posterior
    from .samplers.posterior import compare as compare
    from .views import plot as plot
    from .views import widgets as widgets
    from .views.report import report as report

__version__ = "0.1.0"
_MODULES = {"examples": ".examples", "plot": ".views.plot", "widgets": ".views.widgets"}
_HOMES = {
    **dict.fromkeys(("ErrorModel", "Gaussian", "LogNormal", "Parameter", "Problem", "StudentT"), ".problem"),
    **dict.fromkeys(("Posterior", "compare"), ".samplers.posterior"),
    **dict.fromkeys(("Surrogate", "sample", "sobol"), ".driver.results"),
    "Output": ".driver.records",
    "Study": ".driver.study",
    "report": ".views.report",
}
__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    """Each part loads on first use, so a worker starts without SciPy, and a script without matplotlib."""
    if name in _MODULES:
        return import_module(_MODULES[name], __name__)
    if name in _HOMES:
        return getattr(import_module(_HOMES[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
