"""Sums over all pairs of runs: a correlation matrix, and its derivatives in closed form.

This runs in NumPy on strips of the lower triangle that stay in cache. That is as quick as XLA on
the whole square, and compiles nothing.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import HOST

from ._kernel import Resolved

_STRIP_ENTRIES = 12_000


def _strips(count: int) -> Iterator[tuple[slice, slice]]:
    start = 0
    while start < count:
        height = (start**2 / 4 + _STRIP_ENTRIES) ** 0.5 - start / 2
        stop = min(start + max(int(height), 8), count)
        yield slice(start, stop), slice(stop)
        start = stop


def lower_triangle(
    kernel: Resolved, u: Float[np.ndarray, "d n"], shares: Any
) -> Float[np.ndarray, "n n"]:
    """The correlations below the diagonal, and zeros elsewhere."""
    matrix = np.zeros((u.shape[1],) * 2)
    for rows, columns in _strips(len(matrix)):
        matrix[rows, columns] = kernel.matrix(u[:, rows], u[:, columns], shares)
        matrix[rows, rows] *= np.tri(rows.stop - rows.start, k=-1)
    return matrix


def rectangle(kernel: Resolved, u: Any, v: Any, shares: Any) -> Float[np.ndarray, "n m"]:
    """`kernel.matrix`, a strip at a time."""
    matrix = np.empty((u.shape[1], v.shape[1]))
    height = _STRIP_ENTRIES // v.shape[1] + 1
    for start in range(0, len(matrix), height):
        matrix[start : start + height] = kernel.matrix(u[:, start : start + height], v, shares)
    return matrix


class PairSums(NamedTuple):
    """For some parameters, with K' the derivative of the correlation matrix."""

    traces: Float[np.ndarray, " q"]  # the sum of weights * K'
    products: Float[np.ndarray, "q n"]  # K' @ vector


def pair_sums(
    kernel: Resolved,
    u: Float[np.ndarray, "d n"],
    shares: Any,
    lower: Float[np.ndarray, "n n"],
    motions: Sequence[Float[np.ndarray, "_ n"]],
    weights: Float[np.ndarray, "n n"],
    vector: Float[np.ndarray, " n"],
) -> tuple[list[PairSums], PairSums]:
    """Derivatives for parameters that move each row of `u` at given rates, and for shares' logits.

    `lower` comes from `lower_triangle`. Only that triangle of the symmetric `weights` is read.
    """
    width, count = u.shape
    pull, by_share = np.zeros((width, count)), np.zeros(width)
    shared, ones = np.zeros((width, count)), np.ones(count)
    loads = [np.vstack([ones, rates]) * vector for rates in motions]
    pushed = [np.zeros_like(load) for load in loads]
    for rows, columns in _strips(count):
        values, strip_weights = lower[rows, columns].copy(), weights[rows, columns].copy()
        if kernel.form == "radial":
            square: Any = sum(gap * gap for gap in kernel.gaps(u[:, rows], u[:, columns]))
            values *= kernel.decay(np.sqrt(square))
        for k, gap in enumerate(kernel.gaps(u[:, rows], u[:, columns])):
            if kernel.form != "radial":
                h = abs(gap)
                gap *= kernel.decay(h)
            gap *= values
            if shares is not None:
                own = kernel.value(h, HOST) * shares[k]
                own /= own + (1 - shares[k])
                gap *= own
                own -= shares[k]
                own *= values
                by_share[k] += np.vecdot(own, strip_weights).sum()
                shared[k, rows] += own @ vector[columns]
                shared[k, columns] += vector[rows] @ own
            pushed[k][:, rows] += loads[k][:, columns] @ gap.T
            pushed[k][:, columns] -= loads[k][:, rows] @ gap
            gap *= strip_weights
            pull[k, rows] += gap @ ones[columns]
            pull[k, columns] -= ones[rows] @ gap
    moved = [
        PairSums(-2 * kernel.rate * rates @ force, kernel.rate * (push[1:] - rates * push[:1]))
        for rates, force, push in zip(motions, pull, pushed, strict=True)
    ]
    return moved, PairSums(2 * by_share, shared)
