"""Marginals, copulas, and the maps between inputs and standard normal space."""

from ._closed_form import (
    Exponential,
    Gumbel,
    HalfCauchy,
    HalfNormal,
    LogNormal,
    LogUniform,
    Normal,
    TruncatedNormal,
    Uniform,
    Weibull,
)
from ._copula import GaussianCopula, correlation_matrix, rank_scores
from ._density import FEW_LEVELS, KernelDensity, compressed_scale, is_constant
from ._discrete import Constant, Discrete
from ._foreign import as_marginal
from ._inputs import Inputs, check_inputs
from ._marginal import Marginal
from ._points import as_points, as_rows, column_labels
from ._shaped import Beta, Gamma, Student
from ._unmodelled import Unmodelled

__all__ = [
    "FEW_LEVELS",
    "Beta",
    "Constant",
    "Discrete",
    "Exponential",
    "Gamma",
    "GaussianCopula",
    "Gumbel",
    "HalfCauchy",
    "HalfNormal",
    "Inputs",
    "KernelDensity",
    "LogNormal",
    "LogUniform",
    "Marginal",
    "Normal",
    "Student",
    "TruncatedNormal",
    "Uniform",
    "Unmodelled",
    "Weibull",
    "as_marginal",
    "as_points",
    "as_rows",
    "check_inputs",
    "column_labels",
    "compressed_scale",
    "correlation_matrix",
    "is_constant",
    "rank_scores",
]
