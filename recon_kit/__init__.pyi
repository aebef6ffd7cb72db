from . import examples as examples
from .driver.records import Output as Output
from .driver.results import Surrogate as Surrogate, sample as sample, sobol as sobol
from .driver.study import Study as Study
from .problem import (
    ErrorModel as ErrorModel,
    Gaussian as Gaussian,
    LogNormal as LogNormal,
    Parameter as Parameter,
    Problem as Problem,
    StudentT as StudentT,
)
from .samplers.posterior import Posterior as Posterior, compare as compare
from .views import plot as plot, widgets as widgets
from .views.report import report as report
