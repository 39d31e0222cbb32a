"""Correlation functions for Kriging."""

from ._families import Exponential, Gaussian, Linear, Matern32, Matern52
from ._kernel import Kernel, Resolved
from ._pairs import lower_triangle, pair_sums, rectangle

__all__ = [
    "Exponential",
    "Gaussian",
    "Kernel",
    "Linear",
    "Matern32",
    "Matern52",
    "Resolved",
    "lower_triangle",
    "pair_sums",
    "rectangle",
]
