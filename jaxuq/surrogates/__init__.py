"""Fitting, validating and evaluating surrogates."""

from ._auto import Auto
from ._base import Blendable, Fitted, Method, Surrogate
from ._blend import Blend
from ._chaos import PolynomialChaos
from ._compressed import Compressed, CompressedSurrogate
from ._derived import linearised, output_shape
from ._drsm import DRSM, Reduced
from ._elements import MultiElement, Piecewise
from ._fit import fit
from ._jointly import jointly
from ._kriging import PCK, GaussianProcess, Kriging, KrigingOptions, StochasticKriging
from ._metrics import Validation, validate
from ._nested import beyond_folds
from ._noisy import Noisy
from ._pce import PCE
from ._prediction import Prediction
from ._projection import Projection
from ._subject import Subject, check_on_failure
from ._symmetric import Symmetric, Symmetrised
from ._training import TrainingData, earlier_runs, in_output_order, training_data
from ._transformed import Transformed

__all__ = [
    "DRSM",
    "PCE",
    "PCK",
    "Auto",
    "Blend",
    "Blendable",
    "Compressed",
    "CompressedSurrogate",
    "Fitted",
    "GaussianProcess",
    "Kriging",
    "KrigingOptions",
    "Method",
    "MultiElement",
    "Noisy",
    "Piecewise",
    "PolynomialChaos",
    "Prediction",
    "Projection",
    "Reduced",
    "StochasticKriging",
    "Subject",
    "Surrogate",
    "Symmetric",
    "Symmetrised",
    "TrainingData",
    "Transformed",
    "Validation",
    "beyond_folds",
    "check_on_failure",
    "earlier_runs",
    "fit",
    "in_output_order",
    "jointly",
    "linearised",
    "output_shape",
    "training_data",
    "validate",
]
