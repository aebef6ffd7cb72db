"""What is known and what is asked: parameters, priors, data and error models."""

from .arrays import Array
from .noise import ErrorModel, Gaussian, LogNormal, StudentT
from .numerics import in_blocks, single_threaded, thin_svd
from .parameter import Parameter
from .problem import Problem
from .raw import Labelled, Raw, as_raw
