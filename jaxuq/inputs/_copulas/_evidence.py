"""Whether a table's columns depend on each other by more than chance."""

import numpy as np
from jaxtyping import Bool, Float

from jaxuq._core.arrays import HOST

from .._density import is_constant

SIGNIFICANCE = 0.01
_SHAPES = 3


def _mid_ranks(column: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    _, level, counts = np.unique(column, return_inverse=True, return_counts=True)
    return ((np.cumsum(counts) - counts / 2) / len(column))[level]


def rank_scores(column: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    """Normal scores of mid-ranks, centred and of unit length."""
    if is_constant(column):
        return np.zeros_like(column)
    scores = HOST.ndtri(_mid_ranks(column))
    scores -= scores.mean()
    return scores / np.linalg.norm(scores)


def groups_of(linked: Bool[np.ndarray, "d d"]) -> Bool[np.ndarray, "d d"]:
    """Which pairs are joined by a chain of links."""
    linked = linked | linked.T | np.eye(len(linked), dtype=bool)
    for _ in range(len(linked).bit_length()):
        linked = linked.astype(float) @ linked > 0
    return linked


def members_of(groups: Bool[np.ndarray, "d d"]) -> list[list[int]]:
    """The columns of each group of two or more."""
    found = {tuple(np.flatnonzero(row).tolist()) for row in groups if row.sum() > 1}
    return list(map(list, sorted(found)))


def correlated_groups(correlation: Float[np.ndarray, "d d"], rows: int) -> Bool[np.ndarray, "d d"]:
    """Which pairs of columns lie in one group, joined by correlations too large for chance."""
    width = len(correlation)
    z = np.arctanh(np.clip(correlation, -1 + 1e-12, 1 - 1e-12)) * max(rows - 3, 0) ** 0.5
    linked = groups_of(abs(z) > -HOST.ndtri(SIGNIFICANCE / max(1, width * (width - 1))))
    # Many modest correlations can be beyond chance together, though none is alone.
    rest = z[np.triu(~linked) & (z != 0)]
    return linked | (len(rest) > 0 and HOST.chdtrc(len(rest), rest @ rest) < SIGNIFICANCE / 2)


def _shapes(p: Float[np.ndarray, " n"]) -> Float[np.ndarray, "n shapes"]:
    """Orthonormal polynomials of the probabilities; zero beyond what few levels can show."""
    powers = np.polynomial.legendre.legvander(2 * p - 1, _SHAPES)
    shapes, triangle = np.linalg.qr(powers)
    return (shapes * np.cumprod(abs(np.diag(triangle)) > 1e-8))[:, 1:]


def _chance(squares: Float[np.ndarray, "..."], rows: int) -> Float[np.ndarray, "..."]:
    """How often independent columns have shapes whose squared correlations sum to as much."""
    return HOST.chdtrc(_SHAPES**2, rows * squares)


def dependent_groups(rows: Float[np.ndarray, "n d"]) -> list[list[int]]:
    """Groups of columns with any dependence beyond chance, whether it is monotone or not."""
    count, width = rows.shape
    scores = np.column_stack([rank_scores(column) for column in rows.T])
    shapes = np.hstack([_shapes(_mid_ranks(column)) for column in scores.T])
    squares = ((shapes.T @ shapes) ** 2).reshape(width, _SHAPES, width, _SHAPES).sum(axis=(1, 3))
    curved = _chance(squares, count) < SIGNIFICANCE / max(1, width * (width - 1))
    varies = scores.any(axis=0)
    linked = (curved | correlated_groups(scores.T @ scores, count)) & np.outer(varies, varies)
    return members_of(groups_of(linked))


def pair_strength(p: Float[np.ndarray, "n 2"]) -> float:
    """From 0 to 1, for two columns of probabilities; 0 unless it is beyond chance."""
    correlations = _shapes(p[:, 0]).T @ _shapes(p[:, 1])
    squares = (correlations**2).sum()
    monotone = HOST.chdtrc(1, len(p) * correlations[0, 0] ** 2)
    significant = min(monotone, _chance(squares, len(p))) < SIGNIFICANCE
    return float(np.sqrt(squares / _SHAPES) * significant)
