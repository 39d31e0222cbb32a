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
from ._copulas import (
    BlockCopula,
    ClaytonCopula,
    Copula,
    FrankCopula,
    GaussianCopula,
    GumbelCopula,
    StudentCopula,
    VineCopula,
    correlation_matrix,
    rank_scores,
)
from ._density import FEW_LEVELS, KernelDensity, compressed_scale, is_constant
from ._discrete import Constant, Discrete
from ._foreign import as_marginal
from ._inference import MOST_INFERRED
from ._inputs import Inputs, check_inputs
from ._marginal import Marginal
from ._parameters import parameter_slopes, parameters_of
from ._points import as_points, as_rows, column_labels
from ._shaped import Beta, Gamma, Student
from ._truncated import Truncated
from ._unmodelled import Unmodelled

__all__ = [
    "FEW_LEVELS",
    "MOST_INFERRED",
    "Beta",
    "BlockCopula",
    "ClaytonCopula",
    "Constant",
    "Copula",
    "Discrete",
    "Exponential",
    "FrankCopula",
    "Gamma",
    "GaussianCopula",
    "Gumbel",
    "GumbelCopula",
    "HalfCauchy",
    "HalfNormal",
    "Inputs",
    "KernelDensity",
    "LogNormal",
    "LogUniform",
    "Marginal",
    "Normal",
    "Student",
    "StudentCopula",
    "Truncated",
    "TruncatedNormal",
    "Uniform",
    "Unmodelled",
    "VineCopula",
    "Weibull",
    "as_marginal",
    "as_points",
    "as_rows",
    "check_inputs",
    "column_labels",
    "compressed_scale",
    "correlation_matrix",
    "is_constant",
    "parameter_slopes",
    "parameters_of",
    "rank_scores",
]
