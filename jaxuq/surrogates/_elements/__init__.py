"""Multi-element surrogates: a partition of the inputs, and a local model in each part."""

from ._method import MultiElement, PiecewiseFitter
from ._surrogate import Piecewise

__all__ = ["MultiElement", "Piecewise", "PiecewiseFitter"]
