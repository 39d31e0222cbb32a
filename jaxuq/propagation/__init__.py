"""The distribution of a model's output."""

from ._moments import Moments, moments
from ._propagate import propagate
from ._result import Propagation

__all__ = ["Moments", "Propagation", "moments", "propagate"]
