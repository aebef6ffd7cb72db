from . import examples as examples
from .driver.results import Surrogate as Surrogate, sample as sample, sobol as sobol
from .inference.posterior import Posterior as Posterior, compare as compare
from .problem import (
    Dataset as Dataset,
    ErrorModel as ErrorModel,
    Gaussian as Gaussian,
    LogNormal as LogNormal,
    Parameter as Parameter,
    Poisson as Poisson,
    Problem as Problem,
    StudentT as StudentT,
)
from .runs.program import Program as Program
from .runs.records import Output as Output
from .study import Study as Study
from .views import plot as plot, widgets as widgets
from .views.report import report as report

__version__: str
