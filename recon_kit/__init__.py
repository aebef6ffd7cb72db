"""Parameters with honest uncertainties from a few dozen calls of a slow simulator."""

# These load on first use, so a worker starts without SciPy, and a script without matplotlib.
lazy from . import examples
lazy from .driver.results import Surrogate, sample, sobol
lazy from .inference.posterior import Posterior, compare
lazy from .problem import Dataset, ErrorModel, Gaussian, LogNormal, Parameter, Poisson, Problem, StudentT
lazy from .runs.program import Program
lazy from .runs.records import Output
lazy from .study import Study
lazy from .views import plot, widgets
lazy from .views.report import report

__version__ = "0.3.0"
__all__ = [
    "Dataset",
    "ErrorModel",
    "Gaussian",
    "LogNormal",
    "Output",
    "Parameter",
    "Poisson",
    "Posterior",
    "Problem",
    "Program",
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
