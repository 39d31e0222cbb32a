"""Fitting, validating and evaluating surrogates."""

from ._auto import Auto
from ._base import Fitted, Method, Surrogate
from ._blend import Blend
from ._chaos import PolynomialChaos
from ._compressed import Compressed, CompressedSurrogate
from ._derived import linearised, output_shape
from ._elements import MultiElement, Piecewise
from ._fit import fit
from ._kriging import PCK, GaussianProcess, Kriging, StochasticKriging
from ._metrics import Validation, validate
from ._pce import PCE
from ._prediction import Prediction
from ._subject import Subject
from ._training import in_output_order

__all__ = [
    "PCE",
    "PCK",
    "Auto",
    "Blend",
    "Compressed",
    "CompressedSurrogate",
    "Fitted",
    "GaussianProcess",
    "Kriging",
    "Method",
    "MultiElement",
    "Piecewise",
    "PolynomialChaos",
    "Prediction",
    "StochasticKriging",
    "Subject",
    "Surrogate",
    "Validation",
    "fit",
    "in_output_order",
    "linearised",
    "output_shape",
    "validate",
]
