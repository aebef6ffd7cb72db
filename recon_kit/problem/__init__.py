"""What is known and what is asked: parameters, priors, data and error models."""

from .arrays import Array, in_blocks, thin_svd
from .noise import ErrorModel, Gaussian, LogNormal, StudentT
from .parameter import Parameter
from .problem import Problem
