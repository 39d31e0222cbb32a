"""Space-filling Latin hypercubes."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from jaxuq._core.random import Key, generator
from jaxuq.inputs import Inputs

from ._plans import Design, widen

_MOST_OPTIMISED = 3000
_PARTNERS = 12


@dataclass(frozen=True)
class LatinHypercube(Design):
    """One point in each of `n` equally likely slices of every input, spread apart by swaps.

    Distances wrap around the cube. Plain maximin distance would push points to the faces and
    bias every average. Above 3,000 points, or with `optimize=False`, the pairing stays random.
    """

    optimize: bool = True

    def unit_points(self, inputs: Inputs, n: int, key: Key) -> Float[np.ndarray, "n d"]:
        rng = generator(key)
        width = len(inputs.varying)
        slices = rng.permuted(np.tile(np.arange(n), (width, 1)), axis=1)
        columns = (slices + rng.uniform(1e-9, 1 - 1e-9, slices.shape)) / n
        if self.optimize and width > 1 and 2 < n <= _MOST_OPTIMISED:
            _spread(columns, rng)
        return widen(inputs, columns.T)


def _gaps(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Squared distances on the unit circle, from each of `a` to each of `b`."""
    gap = a.astype(np.float32)[:, None] - b.astype(np.float32)
    gap -= np.rint(gap)
    return gap * gap


def _energy(squared_distance: np.ndarray) -> np.ndarray:
    return np.reciprocal(np.square(np.square(squared_distance + np.float32(1e-7))))


def _spread(columns: Float[np.ndarray, "d n"], rng: np.random.Generator) -> None:
    """Lower the sum of distance^-8 by swapping one coordinate of a crowded point at a time."""
    width, n = columns.shape
    distance = sum((_gaps(column, column) for column in columns), np.diag(np.full(n, 1e3, "f4")))
    crowding = _energy(distance).sum(axis=1, dtype=float)
    steps = min(4 * n + 100, 3000)
    for axis, partners, luck in zip(
        rng.integers(width, size=steps),
        rng.integers(n, size=(steps, _PARTNERS)),
        rng.random(steps),
        strict=True,
    ):
        odds = np.cumsum(np.maximum(crowding, 0))
        point = min(int(odds.searchsorted(luck * odds[-1])), n - 1)
        column = columns[axis]
        gaps = _gaps(column[np.append(partners, point)], column)
        shift = gaps[:-1] - gaps[-1]
        # A swap leaves the pair's own distance as it was.
        shift[:, point] = shift[np.arange(_PARTNERS), partners] = 0
        mine, theirs = distance[point] + shift, distance[partners] - shift
        after = _energy(mine) + _energy(theirs)
        change = after.sum(axis=1) - crowding[point] - crowding[partners]
        best = change.argmin()
        if change[best] < 0 and partners[best] != point:
            pair = [point, partners[best]]
            rows = np.stack([mine[best], theirs[best]])
            crowding += after[best] - _energy(distance[pair]).sum(axis=0, dtype=float)
            crowding[pair] = _energy(rows).sum(axis=1)
            distance[pair], distance[:, pair] = rows, rows.T
            column[pair] = column[pair[::-1]]
