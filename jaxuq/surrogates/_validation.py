"""Cross-validation that repeats every choice a fit makes."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from ._sites import find_huddles

Rows = Int[np.ndarray, " _"]

_ENOUGH_HELD_OUT = 3000
_MOST_RANK = 8


def _folds(
    sites: Float[np.ndarray, "s d"], rng: np.random.Generator
) -> Iterator[tuple[Rows, Rows]]:
    huddle = find_huddles(sites)
    count = huddle.max() + 1
    # With few runs, losing a fifth of them would overstate the error.
    parts = min(count, 10 if count < 120 else 5)
    fold = rng.permutation(count)[huddle] % parts
    for number in range(parts):
        yield np.flatnonzero(fold != number), np.flatnonzero(fold == number)
        if (number + 1) * count / parts >= _ENOUGH_HELD_OUT:
            return


def cross_validate(
    predict: Callable[[Rows, Rows], tuple[Float[np.ndarray, "t m"], Float[np.ndarray, "t m"]]],
    sites: Float[np.ndarray, "s d"],
    y: Float[np.ndarray, "s m"],
    rng: np.random.Generator,
) -> tuple[Float[np.ndarray, "h m"], Float[np.ndarray, "h m"]]:
    """Held-out residuals and their variances, from `predict(train, test)`, which fits afresh."""
    residuals, variances = [], []
    for train, test in _folds(sites, rng):
        mean, variance = predict(train, test)
        residuals.append(y[test] - mean)
        variances.append(variance)
    return np.concatenate(residuals), np.concatenate(variances)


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
