"""Panels for notebooks. End a cell with one to show it; a cell or a script can also work its controls."""

from .explorer import Explorer as explore
from .runner import Monitor as monitor
from .variants import WhatIf as what_if

__all__ = ["explore", "monitor", "what_if"]
