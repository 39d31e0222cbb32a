"""Cross-validation that repeats every choice a fit makes."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from ._sites import find_huddles

if TYPE_CHECKING:
    from ._training import TrainingData

Rows = Int[np.ndarray, " _"]

_ENOUGH_HELD_OUT = 3000
_MOST_RANK = 8


def folds(data: "TrainingData", rng: np.random.Generator) -> Iterator[tuple[Rows, Rows]]:
    """The sites to fit and the sites to predict, for each fold."""
    held = 0
    for out in _whole_levels(data.levels) if data.levels else _at_random(data.sites, rng):
        yield np.flatnonzero(~out), np.flatnonzero(out)
        if (held := held + out.sum()) >= _ENOUGH_HELD_OUT and not data.levels:
            return


def shared_folds(data: "TrainingData", rng: np.random.Generator) -> list[tuple[Rows, Rows]]:
    """The same for all that ask, so that a fit to a fold can serve twice."""
    if "folds" not in data.memo:
        data.memo["folds"] = list(folds(data, rng))
    return data.memo["folds"]


def _whole_levels(levels: dict[int, Int[np.ndarray, " s"]]) -> Iterator[Bool[np.ndarray, " s"]]:
    """On a grid a point is given away by others at its levels, where new points will not lie."""
    # In turn for each input, from its middle level outward.
    masks = (
        ((level - level.max() // 2) % 5 == shift) & (level > 0) & (level < level.max())
        for shift in (0, 1, 4, 2, 3)
        for level in levels.values()
    )
    return itertools.islice(filter(np.any, masks), 10)


def _at_random(
    sites: Float[np.ndarray, "s d"], rng: np.random.Generator
) -> Iterator[Bool[np.ndarray, " s"]]:
    huddle = find_huddles(sites)
    count = huddle.max() + 1
    # With few runs, losing a fifth of them would overstate the error.
    parts = min(count, 10 if count < 120 else 5)
    fold = rng.permutation(count)[huddle] % parts
    return (fold == number for number in range(parts))


class HeldOut(NamedTuple):
    """Residuals at sites that a fit did not see, and the variances that it gave them."""

    fold: Int[np.ndarray, " h"]
    sites: Int[np.ndarray, " h"]
    residuals: Float[np.ndarray, "h m"]
    variances: Float[np.ndarray, "h m"]

    @classmethod
    def joined(cls, parts: Iterable["HeldOut"]) -> "HeldOut":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def surprise(self) -> Float[np.ndarray, " m"]:
        """The factor by which the variances are too small."""
        squares, usual = self.residuals**2, self.variances.mean(axis=0)
        error = squares.mean(axis=0)
        ratios = squares / (self.variances + 1e-30 * error + 1e-300)
        # A few sites that were given no variance at all must not widen every interval. The factor
        # need not make the mean variance exceed the error by much, once it covers most sites.
        ample = np.maximum(
            4 * error / (usual + 1e-30 * error + 1e-300),
            np.quantile(ratios, 0.9, axis=0) / 1.645**2,
        )
        return np.where(usual > 1e-20 * error, np.minimum(ratios.mean(axis=0), ample), 1)


def cross_validate(
    predict: Callable[[Rows, Rows], tuple[Float[np.ndarray, "t m"], Float[np.ndarray, "t m"]]],
    splits: Iterable[tuple[Rows, Rows]],
    y: Float[np.ndarray, "s m"],
) -> HeldOut:
    """`predict(train, test)` fits afresh, and returns means and variances."""
    parts = []
    for number, (train, test) in enumerate(splits):
        mean, variance = predict(train, test)
        parts.append(HeldOut(np.full(len(test), number), test, y[test] - mean, variance))
    return HeldOut.joined(parts)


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


def unplaced(squared_error: Float[np.ndarray, " m"], sites: int) -> Float[np.ndarray, " m"]:
    """What every point gets: few runs can tell how large the error is, but hardly where it lies."""
    return min(20 / sites, 1) ** 2 * squared_error
