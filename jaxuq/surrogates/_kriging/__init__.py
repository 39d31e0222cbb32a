"""Kriging, PC-Kriging and stochastic Kriging, as options of one implementation."""

from ._features import Coordinates
from ._methods import (
    ANOVA,
    PCK,
    RADIAL,
    Kriging,
    KrigingOptions,
    StochasticKriging,
    careful_options,
)
from ._surrogate import GaussianProcess

__all__ = [
    "ANOVA",
    "PCK",
    "RADIAL",
    "Coordinates",
    "GaussianProcess",
    "Kriging",
    "KrigingOptions",
    "StochasticKriging",
    "careful_options",
]
