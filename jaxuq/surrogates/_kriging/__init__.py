"""Kriging, PC-Kriging and stochastic Kriging, as options of one implementation."""

from ._methods import PCK, Kriging, StochasticKriging
from ._surrogate import GaussianProcess

__all__ = ["PCK", "GaussianProcess", "Kriging", "StochasticKriging"]
