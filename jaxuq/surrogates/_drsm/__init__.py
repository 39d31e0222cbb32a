"""Surrogates of reduced variables."""

from ._method import DRSM
from ._parts import FEW_VARIABLES
from ._surrogate import Reduced

__all__ = ["DRSM", "FEW_VARIABLES", "Reduced"]
