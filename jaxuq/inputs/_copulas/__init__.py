"""Dependence between inputs."""

from ._archimedean import ClaytonCopula, FrankCopula, GumbelCopula
from ._base import Copula, stacked
from ._block import BlockCopula
from ._evidence import rank_scores
from ._gaussian import GaussianCopula
from ._matrices import correlation_matrix
from ._student import StudentCopula
from ._vine import VineCopula

__all__ = [
    "BlockCopula",
    "ClaytonCopula",
    "Copula",
    "FrankCopula",
    "GaussianCopula",
    "GumbelCopula",
    "StudentCopula",
    "VineCopula",
    "correlation_matrix",
    "rank_scores",
    "stacked",
]
