"""Kriging, PC-Kriging and stochastic Kriging, as options of one implementation."""

from ._features import Coordinates
from ._methods import PCK, Kriging, StochasticKriging, affordable_inducing
from ._surrogate import GaussianProcess

__all__ = [
    "PCK",
    "Coordinates",
    "GaussianProcess",
    "Kriging",
    "StochasticKriging",
    "affordable_inducing",
]
