"""Least squares on chosen terms, streamed over the rows."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxuq._core.arrays import Array, backend

# Yields the terms' values on successive runs of rows, and can be called again.
Columns = Callable[[], Iterable[tuple[slice, Float[Array, "terms rows"]]]]


def inverse_factor(
    columns: Columns, wanted: Bool[np.ndarray, " terms"], penalty: Float[np.ndarray, "_ terms"]
) -> Float[np.ndarray, "terms k"]:
    """T such that T T' inverts the Gram matrix of the wanted terms, and `penalty` as more runs.

    Other terms get rows of zeros, and so do those that the runs cannot tell from earlier ones.
    """
    kept = np.flatnonzero(wanted)
    rows = penalty[:, kept]
    gram = sum((block @ block.T for block in (part[kept] for _, part in columns())), rows.T @ rows)
    triangle: Any = _safe_cholesky(np.asarray(gram))
    if triangle is None:
        triangle = rows
        for _, part in columns():
            triangle = np.linalg.qr(np.concatenate([triangle, part[kept].T]), mode="r")
    while True:
        pivots = abs(np.diag(triangle))
        weak = np.flatnonzero(~(pivots > 1e-9 * np.linalg.norm(triangle[:, : len(pivots)], axis=0)))
        if not len(weak):
            break
        kept, triangle = np.delete(kept, weak), np.linalg.qr(np.delete(triangle, weak, 1), mode="r")
    factor = np.zeros((len(wanted), len(pivots)))
    factor[kept[: len(pivots)]] = np.linalg.inv(triangle[:, : len(pivots)])
    return factor


def _safe_cholesky(gram: Float[np.ndarray, "k k"]) -> Float[np.ndarray, "k k"] | None:
    """Five times quicker than QR, but it squares the condition number, which must be small."""
    try:
        triangle = np.linalg.cholesky(gram, upper=True)
    except np.linalg.LinAlgError:
        return None
    return triangle if (np.diag(triangle) ** 2 > 1e-4 * np.diag(gram)).all() else None


def leverages(
    factors: tuple[Float[Array, "terms _"], ...], columns: Float[Array, "terms n"]
) -> Float[Array, "n blocks"]:
    squares = [((factor.T @ columns) ** 2).sum(axis=0) for factor in factors]
    return backend(squares).stack(squares, axis=-1)


class Solution(NamedTuple):
    coefficients: Float[Array, "terms m"]
    residuals: Float[Array, "n m"]
    leverage: Float[Array, "n m"]


def solve(
    columns: Columns,
    factors: tuple[Float[Array, "terms _"], ...],
    penalties: tuple[Float[Array, "_ terms"], ...],
    block: Int[Array, " m"],
    y: Float[Array, "n m"],
) -> Solution:
    """Fit output j on the terms of `factors[block[j]]`."""
    xp = backend(factors, y)
    coefficients: Any = np.zeros((len(factors[0]), y.shape[1]))
    # Solving again for the residual recovers the digits that the normal equations lose.
    for _ in range(2):
        moment = sum(part @ (y[rows] - part.T @ coefficients) for rows, part in columns())
        for number, (factor, penalty) in enumerate(zip(factors, penalties, strict=True)):
            unmet = moment - penalty.T @ (penalty @ coefficients)
            coefficients = coefficients + (block[None] == number) * (factor @ (factor.T @ unmet))
    parts = [
        (y[rows] - part.T @ coefficients, leverages(factors, part)) for rows, part in columns()
    ]
    residuals, leverage = (xp.concatenate(pieces) for pieces in zip(*parts, strict=True))
    return Solution(coefficients, residuals, leverage[:, block])
