"""Panels for notebooks. End a cell with one to show it; a cell or a script can also work its controls."""

from .explorer import Explorer, explore
from .panel import Panel
from .runner import Monitor, monitor
from .variants import WhatIf, what_if

__all__ = ["Explorer", "Monitor", "Panel", "WhatIf", "explore", "monitor", "what_if"]
