"""Ready problems, each with its simulator, for the notebooks and for trying the package."""

from .example import Example
from .exponentials import tutorial, tutorial_jacobian
from .reflectometry import neutron

__all__ = ["Example", "neutron", "tutorial", "tutorial_jacobian"]
