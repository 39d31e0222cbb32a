"""Orthonormal bases, index sets, sparse solvers, and variance shares from coefficients."""

from ._basis import basis, factors_of, products
from ._evidence import probable_terms
from ._families import Families, families, is_skewed
from ._grids import Batch, Grid, grid, grid_size, masses, project
from ._indices import check_truncation, multi_indices, neighbours, positions, union
from ._least_squares import Columns, inverse_factor, leverages, solve
from ._scoring import Criterion
from ._search import Search
from ._selection import Probes, Selection, Selector, entry_order
from ._shares import orthonormal_form, partial_variances, shapley_variances

__all__ = [
    "Batch",
    "Columns",
    "Criterion",
    "Families",
    "Grid",
    "Probes",
    "Search",
    "Selection",
    "Selector",
    "basis",
    "check_truncation",
    "entry_order",
    "factors_of",
    "families",
    "grid",
    "grid_size",
    "inverse_factor",
    "is_skewed",
    "leverages",
    "masses",
    "multi_indices",
    "neighbours",
    "orthonormal_form",
    "partial_variances",
    "positions",
    "probable_terms",
    "products",
    "project",
    "shapley_variances",
    "solve",
    "union",
]
