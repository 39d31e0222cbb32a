"""Correlation functions for Kriging."""

from ._families import Exponential, Gaussian, Linear, Matern32, Matern52
from ._kernel import Kernel, Resolved
from ._oscillating import HoleEffect, Oscillating, SpectralMixture, envelope_of
from ._pairs import PairSums, lower_triangle, pair_sums, rectangle

__all__ = [
    "Exponential",
    "Gaussian",
    "HoleEffect",
    "Kernel",
    "Linear",
    "Matern32",
    "Matern52",
    "Oscillating",
    "PairSums",
    "Resolved",
    "SpectralMixture",
    "envelope_of",
    "lower_triangle",
    "pair_sums",
    "rectangle",
]
