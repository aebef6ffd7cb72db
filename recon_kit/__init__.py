"""Parameters with honest uncertainties from a few dozen calls of a slow simulator."""

import lazy_loader

__version__ = "0.2.2"
# The names in __init__.pyi load on first use, so a worker starts without SciPy, and a script without matplotlib.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
