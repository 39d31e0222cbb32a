"""Fitting, validating and evaluating surrogates."""

from ._base import Method, Surrogate
from ._chaos import PolynomialChaos
from ._derived import output_shape
from ._fit import fit
from ._metrics import Validation, validate
from ._pce import PCE
from ._prediction import Prediction
from ._subject import Subject
from ._training import in_output_order

__all__ = [
    "PCE",
    "Method",
    "PolynomialChaos",
    "Prediction",
    "Subject",
    "Surrogate",
    "Validation",
    "fit",
    "in_output_order",
    "output_shape",
    "validate",
]
