"""Ready problems, each with its simulator, for the notebooks and for trying the package."""

from .example import Example
from .exponentials import tutorial, tutorial_jacobian
from .reflectometry import neutron
from .scatterometry import grating
from .solvents import contrasts

__all__ = ["Example", "contrasts", "grating", "neutron", "tutorial", "tutorial_jacobian"]
