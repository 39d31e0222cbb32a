"""The running statistics of a Monte Carlo run, and their merging across processes."""

import itertools
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np
from jaxtyping import Float, UInt64

from jaxuq._core import cluster

from ._chunks import Piece, Pieces
from ._streams import CentralSums, FixedHistogram, GrowingHistogram, QuantileStream, count_below
from ._surrogate_effect import MOST_WITNESSED_CHUNKS, fine_edges


class Tally:
    """Every statistic of a run, with the outputs flattened onto the last axis."""

    def __init__(
        self,
        levels: Float[np.ndarray, " q"],
        limits: Float[np.ndarray, " k"],
        bins: int | Float[np.ndarray, " e"],
        of_surrogate: bool,
        first: Piece,
    ) -> None:
        self.levels, self.limits, self.shape = levels, limits, first.shape
        self.outputs = len(first.ordered)
        self.sums = CentralSums(0, first.sums.mean, *np.zeros((3, self.outputs)))
        self.histogram = (
            GrowingHistogram(bins, self.outputs)
            if isinstance(bins, int)
            else FixedHistogram(bins, self.outputs)
        )
        self.quantiles = [[QuantileStream(q) for _ in range(self.outputs)] for q in levels]
        # The thresholds, then edges that show how probability would move with a surrogate's error.
        self.edges = np.tile(np.nextafter(limits, np.inf), (self.outputs, 1))
        if of_surrogate and len(limits):
            self.edges = np.hstack([self.edges, fine_edges(first.ordered)])
        self.below = np.zeros(self.edges.shape, int)
        self._extremes: dict[int, np.ndarray] = {}

    def add(self, piece: Piece) -> None:
        self.sums = self.sums.merged(piece.sums)
        self.histogram.add(piece.ordered)
        if len(self.limits):
            self.below += count_below(piece.ordered, self.edges)
        if len(self._extremes) < MOST_WITNESSED_CHUNKS:
            self._extremes[piece.number] = piece.extremes
        for streams in self.quantiles:
            for stream, row in zip(streams, piece.ordered, strict=True):
                stream.add(row)

    def merge(self, other: "Tally") -> None:
        self.sums = self.sums.merged(other.sums)
        self.histogram.merge(other.histogram)  # type: ignore[arg-type]
        self.below += other.below
        self._extremes |= other._extremes
        streams = (itertools.chain(*tally.quantiles) for tally in (self, other))
        for ours, theirs in zip(*streams, strict=True):
            ours.merge(theirs)

    def witnesses(self) -> UInt64[np.ndarray, " e"]:
        """The indices of the first chunks' extreme samples."""
        numbers = sorted(self._extremes)[:MOST_WITNESSED_CHUNKS]
        return np.concatenate([self._extremes[number] for number in numbers])


def tallied(
    pieces: Pieces, start: Callable[[Piece], Tally], progress: bool | None
) -> tuple[Tally | None, int]:
    """The whole run's tally, unless every sample failed, and how many did."""

    def of_all(value: Any) -> list[Any]:
        return cluster.gathered(value, "statistics") if pieces.are_dealt else [value]

    with closing(pieces.each(progress)) as stream:
        first = next(stream, None)
        # All count against the same edges, which the earliest chunk sets.
        empties = filter(None, of_all(first and (first.number, start(first))))
        tally = min(empties, default=(0, None))[1]
        if first is not None:
            assert tally is not None
            for piece in itertools.chain([first], stream):
                tally.add(piece)
    shares, failures = zip(*of_all((first and tally, pieces.failures)), strict=True)
    whole, *others = list(filter(None, shares)) or [None]
    for other in others:
        whole.merge(other)
    return whole, sum(failures)
