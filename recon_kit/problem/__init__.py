"""What is known and what is asked: parameters, priors, data and error models."""

from .arrays import Array
from .noise import ErrorModel, Gaussian, LogNormal, StudentT
from .parameter import Parameter
from .problem import Problem

__all__ = ["Array", "ErrorModel", "Gaussian", "LogNormal", "Parameter", "Problem", "StudentT"]
