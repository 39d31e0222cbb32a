"""Orthonormal bases, index sets, sparse solvers, and variance shares from coefficients."""

from ._basis import basis, factors_of, products
from ._families import Families, families, is_skewed
from ._indices import check_truncation, keys, multi_indices, union
from ._least_squares import Columns, Solution, inverse_factor, leverages, solve
from ._scoring import Criterion
from ._search import Search
from ._selection import Probes, Selection, Selector
from ._shares import PartialVariances, partial_variances

__all__ = [
    "Columns",
    "Criterion",
    "Families",
    "PartialVariances",
    "Probes",
    "Search",
    "Selection",
    "Selector",
    "Solution",
    "basis",
    "check_truncation",
    "factors_of",
    "families",
    "inverse_factor",
    "is_skewed",
    "keys",
    "leverages",
    "multi_indices",
    "partial_variances",
    "products",
    "solve",
    "union",
]
