"""Cross-validation that repeats every choice a fit makes."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from ._sites import find_huddles

Rows = Int[np.ndarray, " _"]

_ENOUGH_HELD_OUT = 3000
_MOST_RANK = 8


def folds(sites: Float[np.ndarray, "s d"], rng: np.random.Generator) -> Iterator[tuple[Rows, Rows]]:
    huddle = find_huddles(sites)
    count = huddle.max() + 1
    # With few runs, losing a fifth of them would overstate the error.
    parts = min(count, 10 if count < 120 else 5)
    fold = rng.permutation(count)[huddle] % parts
    for number in range(parts):
        yield np.flatnonzero(fold != number), np.flatnonzero(fold == number)
        if (number + 1) * count / parts >= _ENOUGH_HELD_OUT:
            return


class HeldOut(NamedTuple):
    """Residuals at sites that a fit did not see, and the variances that it gave them."""

    sites: Rows
    fold: Int[np.ndarray, " h"]
    residuals: Float[np.ndarray, "h m"]
    variances: Float[np.ndarray, "h m"]

    def surprise(self) -> Float[np.ndarray, " m"]:
        """The factor by which the variances are too small."""
        squares, usual = self.residuals**2, np.median(self.variances, axis=0)
        # A fold whose runs were all equal claims no variance at all, which no factor could mend.
        least = 1e-30 * squares.mean(axis=0) + 1e-300
        most = 10 * squares.mean(axis=0) / (usual + least)
        return np.minimum(np.mean(squares / (self.variances + least[None]), axis=0), most)


def cross_validate(
    predict: Callable[[Rows, Rows], tuple[Float[np.ndarray, "t m"], Float[np.ndarray, "t m"]]],
    splits: Iterable[tuple[Rows, Rows]],
    y: Float[np.ndarray, "s m"],
) -> HeldOut:
    """`predict(train, test)` fits afresh, and returns means and variances."""
    parts = []
    for number, (train, test) in enumerate(splits):
        mean, variance = predict(train, test)
        parts.append((test, np.full(len(test), number), y[test] - mean, variance))
    return HeldOut(*map(np.concatenate, zip(*parts, strict=True)))


def principal_parts(
    matrix: Float[np.ndarray, "n m"], most: int, lost: float
) -> Float[np.ndarray, "m r"]:
    """Leading right singular vectors times their values, leaving out a share `lost` of the sum."""
    _, values, vectors = np.linalg.svd(matrix, full_matrices=False)
    remaining = np.cumsum(values[::-1] ** 2)[::-1]
    rank = np.clip(np.count_nonzero(remaining > lost * remaining[0]), 1, most)
    return vectors[:rank].T * values[:rank]


def shared_loadings(residuals: Float[np.ndarray, "n m"]) -> Float[np.ndarray, "m r"]:
    """L such that L L' is the correlation between different outputs' errors."""
    residuals = residuals[:1000]
    norms = np.linalg.norm(residuals, axis=0)
    loadings = principal_parts(residuals / np.where(norms > 0, norms, 1), _MOST_RANK, 1e-3)
    return loadings * np.where(loadings.sum(axis=0) < 0, -1, 1)


def widening(freedom: Any) -> Any:
    """About (t / z)^2 at 95%: what a variance estimated from few residuals must be widened by."""
    return (1 + 2 / freedom) ** 2
