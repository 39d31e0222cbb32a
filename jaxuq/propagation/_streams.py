"""Statistics of a stream of sorted chunks, each of shape (outputs, samples)."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

Chunk = Float[np.ndarray, "m n"]

# An order statistic leaves a bracket this many standard errors wide about once in 1e11 tries.
_BRACKET = 7.0


class CentralSums(NamedTuple):
    """The mean, and sums of powers of deviations from it."""

    size: int
    mean: Float[np.ndarray, " m"]
    second: Float[np.ndarray, " m"]
    third: Float[np.ndarray, " m"]
    fourth: Float[np.ndarray, " m"]

    @classmethod
    def of(cls, chunk: Chunk) -> "CentralSums":
        middle = chunk[:, chunk.shape[1] // 2]
        deviation = chunk - middle[:, None]
        shift = deviation.mean(axis=1)
        deviation -= shift[:, None]
        squares = deviation * deviation
        with np.errstate(over="ignore"):
            higher = (np.einsum("mn,mn->m", squares, other) for other in (deviation, squares))
            return cls(chunk.shape[1], middle + shift, squares.sum(axis=1), *higher)

    def merged(self, other: "CentralSums") -> "CentralSums":
        size = self.size + other.size
        mean = self.mean + (other.mean - self.mean) * (other.size / size)
        sums = np.add(self._about(mean), other._about(mean))
        return CentralSums(size, mean, *sums)

    def _about(self, centre: Float[np.ndarray, " m"]) -> list[np.ndarray]:
        n, d = self.size, self.mean - centre
        return [
            self.second + n * d**2,
            self.third + 3 * d * self.second + n * d**3,
            self.fourth + 4 * d * self.third + 6 * d**2 * self.second + n * d**4,
        ]


def count_below(chunk: Chunk, edges: Float[np.ndarray, "m e"]) -> Int[np.ndarray, "m e"]:
    """How many of each output's samples lie strictly below each of its edges."""
    return np.stack([row.searchsorted(own) for row, own in zip(chunk, edges, strict=True)])


class QuantileStream:
    """One exact sample quantile of one output, in memory of order the square root of n.

    Only samples between `low` and `high` are kept, and that bracket closes in on the quantile
    each time the sample doubles. Samples equal to an end need no keeping, so ties cost nothing.
    """

    def __init__(self, level: float) -> None:
        self.level, self.low, self.high = level, -np.inf, np.inf
        self.size = self._up_to_low = self._narrowed_at = 0
        self._inside: list[np.ndarray] = []

    def add(self, ordered: Float[np.ndarray, " n"]) -> None:
        start, stop = ordered.searchsorted(self.low, "right"), ordered.searchsorted(self.high)
        self._up_to_low += int(start)
        self._inside.append(ordered[start:stop].copy())
        self.size += len(ordered)
        if self.size >= 2 * self._narrowed_at:
            self._narrow()

    def merge(self, other: "QuantileStream") -> None:
        """Take in a like share of the same sample. Both brackets hold the whole one's quantile."""
        self.size += other.size
        self._up_to_low += other._up_to_low
        self._inside = [np.sort(np.concatenate([*self._inside, *other._inside]))]
        self._close_in(max(self.low, other.low), min(self.high, other.high))

    def _spread(self) -> float:
        """The standard deviation of the quantile's rank."""
        return (self.size * self.level * (1 - self.level)) ** 0.5

    def _at_ranks(self, ranks: np.ndarray) -> np.ndarray:
        self._inside = [np.sort(np.concatenate(self._inside))]
        padded = np.concatenate([[self.low], self._inside[0], [self.high]])
        return padded[np.clip(ranks - self._up_to_low + 1, 0, len(padded) - 1).astype(int)]

    def _narrow(self) -> None:
        margin = _BRACKET * self._spread() + 32
        self._close_in(*self._at_ranks(self.level * self.size + np.array([-margin, margin])))

    def _close_in(self, low: float, high: float) -> None:
        self.low, self.high, inside = low, high, self._inside[0]
        start = int(inside.searchsorted(self.low, "right"))
        self._up_to_low += start
        self._inside = [inside[start : inside.searchsorted(self.high)].copy()]
        self._narrowed_at = self.size

    def result(self) -> tuple[float, float]:
        """The quantile, as NumPy interpolates it, and its standard error from nearby ranks."""
        rank, reach = self.level * (self.size - 1), 2 * self._spread()
        ranks = np.array(
            [np.floor(rank), np.ceil(rank), np.floor(rank - reach), np.ceil(rank + reach)]
        )
        below, above, first, last = self._at_ranks(ranks)
        error = (last - first) / (ranks[3] - ranks[2]) * self._spread()
        return below + (rank - ranks[0]) * (above - below), error


class FixedHistogram:
    def __init__(self, edges: Float[np.ndarray, " e"], outputs: int) -> None:
        self._edges = np.tile(edges, (outputs, 1))
        self._below = np.zeros(self._edges.shape, int)

    def add(self, chunk: Chunk) -> None:
        closed = np.hstack([self._edges[:, :-1], np.nextafter(self._edges[:, -1:], np.inf)])
        self._below += count_below(chunk, closed)

    def merge(self, other: "FixedHistogram") -> None:
        self._below += other._below

    def result(self) -> tuple[Float[np.ndarray, "e m"], Int[np.ndarray, "bins m"]]:
        return self._edges.T, np.diff(self._below).T


class GrowingHistogram:
    """Equal bins over the whole sample, whose range is not known until the end.

    Samples are counted in finer cells, whose width is a power of two. When a sample falls beyond
    them the width doubles, which merges whole cells, so the counts stay exact.
    """

    def __init__(self, bins: int, outputs: int) -> None:
        self._bins = bins
        cells = bins * int(np.clip(2**22 // (bins * outputs), 2, 32)) + 1
        self._counts = np.zeros((outputs, cells), int)
        self._low, self._high = np.full(outputs, np.inf), np.full(outputs, -np.inf)
        self._start, self._width = np.zeros(outputs), np.full(outputs, 2.0**-500)

    def add(self, chunk: Chunk) -> None:
        self._cover(chunk[:, 0], chunk[:, -1])
        cell = np.arange(self._counts.shape[1] + 1)
        edges = self._start[:, None] + cell * self._width[:, None]
        self._counts += np.diff(count_below(chunk, edges))

    def merge(self, other: "GrowingHistogram") -> None:
        self._cover(other._low, other._high)
        other._cover(self._low, self._high)
        self._counts += other._counts

    def _cover(self, low: Float[np.ndarray, " m"], high: Float[np.ndarray, " m"]) -> None:
        low, high = np.minimum(self._low, low), np.maximum(self._high, high)
        cells = self._counts.shape[1]
        least = np.maximum((high - low) / (cells - 1), np.maximum(-low, high) * 2.0**-40)
        width = np.maximum(np.ldexp(1.0, np.frexp(least)[1]) * (least > 0), self._width)
        start = np.floor(low / width) * width
        for row in np.flatnonzero((width != self._width) | (start != self._start)):
            filled = np.flatnonzero(self._counts[row])
            corners = self._start[row] + filled * self._width[row]
            merged = (np.floor(corners / width[row]) - start[row] / width[row]).astype(int)
            self._counts[row] = np.bincount(merged, self._counts[row, filled], cells)
        self._low, self._high, self._start, self._width = low, high, start, width

    def result(self) -> tuple[Float[np.ndarray, "e m"], Int[np.ndarray, "bins m"]]:
        used = np.floor(self._high / self._width) - self._start / self._width + 1
        cuts = np.arange(self._bins + 1)[:, None] * np.ceil(used / self._bins).astype(int)
        below = np.pad(np.cumsum(self._counts.T, axis=0), [(1, 0), (0, 0)])
        counts = np.diff(np.take_along_axis(below, np.minimum(cuts, len(below) - 1), 0), axis=0)
        return self._start + cuts * self._width, counts
