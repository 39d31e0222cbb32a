"""Reading and checking correlation matrices."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import Array, Scalar, as_floats, backend, is_traced
from jaxuq._core.errors import InputError, listing

from .._following import following
from .._points import column_labels

_LEAST_EIGENVALUE = 1e-12


def correlation_matrix(value: Any, kind: str = "correlation") -> Float[Array, "d d"]:
    matrix = as_floats(kind, value)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"The {kind} matrix must be square, not shape {matrix.shape}.")
    if is_traced(matrix):
        return matrix
    faults = {
        "must lie between -1 and 1": ~(abs(matrix) <= 1 + 1e-9),
        "is on the diagonal and must be 1": np.diag(abs(np.diag(matrix) - 1) > 1e-9),
        "differs from its mirror image": ~np.isclose(matrix, matrix.T, rtol=0, atol=1e-9),
    }
    for fault, where in faults.items():
        if where.any():
            names = list(column_labels(value) or range(len(matrix)))
            row, column = (names[place] for place in np.argwhere(where)[0])
            raise InputError(f"Entry ({row!r}, {column!r}) of the {kind} matrix {fault}.")
    matrix = (matrix + matrix.T) / 2
    np.fill_diagonal(matrix, 1.0)
    return matrix


def matrix_labels(matrix: Any, given: Sequence[str] | None = None) -> tuple[str, ...] | None:
    if given is not None:
        return tuple(given)
    labels = column_labels(matrix)
    if labels is not None and list(map(str, getattr(matrix, "index", labels))) not in (
        list(labels),
        list(map(str, range(len(labels)))),
    ):
        raise InputError("The rows and columns of the correlation matrix are in different orders.")
    return None if labels is None else tuple(labels)


def cholesky_factor(
    correlation: Float[Array, "d d"], labels: Sequence[str] | None
) -> Float[Array, "d d"]:
    if labels is not None and not len(labels) == len(set(labels)) == len(correlation):
        raise InputError(
            f"labels must be {len(correlation)} different names, not {listing(labels)}."
        )
    if not is_traced(correlation) and (guilty := _contradiction(np.asarray(correlation))):
        who = (
            f"the inputs {listing([labels[column] for column in guilty])}"
            if labels
            else f"columns {listing(guilty)} (counting from 0)"
        )
        fault = "are perfectly correlated" if len(guilty) == 2 else "have correlations that"
        raise InputError(
            f"The copula's correlation matrix is not positive definite: {who} {fault}"
            f"{'' if len(guilty) == 2 else ' contradict each other, or leave one no freedom'}."
        )
    return backend(correlation).linalg.cholesky(correlation)


def factor_following(
    factor: Float[Array, "d d"], correlation: Float[Array, "d d"]
) -> Float[Array, "d d"]:
    return following(factor, jnp.linalg.cholesky, correlation)


def named_correlations(correlation: Float[Array, "d d"], names: Sequence[str]) -> dict[str, Scalar]:
    """The entries that are not zero, each pair once."""
    return {name: float(correlation[pair]) for name, pair in _pairs(correlation, names).items()}


def with_correlations(
    correlation: Float[Array, "d d"], names: Sequence[str], values: Mapping[str, Scalar]
) -> Float[Array, "d d"]:
    if not (pairs := _pairs(correlation, names)):
        return correlation
    entries = jnp.stack([values[name] for name in pairs])
    upper = jnp.zeros_like(correlation).at[*np.transpose(list(pairs.values()))].set(entries)
    return upper + upper.T + np.eye(len(names))


def _pairs(correlation: Float[Array, "d d"], names: Sequence[str]) -> dict[str, tuple[int, int]]:
    entries = np.argwhere(np.triu(correlation, 1))
    return {f"correlation({names[i]}, {names[j]})": (i, j) for i, j in entries}


def _contradiction(correlation: Float[np.ndarray, "d d"]) -> list[int]:
    """Columns whose matrix is not positive definite, though it is without any one of them."""
    values, vectors = np.linalg.eigh(correlation)
    if values[0] >= _LEAST_EIGENVALUE:
        return []
    guilty = list(range(len(correlation)))
    for column in np.argsort(abs(vectors[:, 0])):
        rest = [other for other in guilty if other != column]
        if np.linalg.eigvalsh(correlation[np.ix_(rest, rest)])[0] < _LEAST_EIGENVALUE:
            guilty = rest
    return guilty


def submatrix(matrix: Float[Array, "d d"], columns: Sequence[int]) -> Float[Array, "k k"]:
    kept = np.array(columns, dtype=int)
    return matrix[kept][:, kept]
