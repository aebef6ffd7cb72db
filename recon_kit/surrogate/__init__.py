"""The Gaussian process, on arrays alone. The only importer of george."""

from .gp import Derivative, GaussianProcess
from .kernel import Frame
from .tuning import Tuning
