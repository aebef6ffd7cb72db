"""What is known and what is asked: parameters, priors, data and error models."""

from .arrays import Array
from .dataset import Dataset
from .joint import JointLikelihood, Part
from .likelihood import Likelihood
from .noise import ErrorModel, Gaussian, LogNormal, Poisson, StudentT
from .numerics import in_blocks, single_threaded, thin_svd
from .observer import Observer
from .parameter import Parameter
from .problem import Problem
from .raw import Labelled, Raw, as_raw
from .space import Space
