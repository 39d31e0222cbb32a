"""The samples of a Monte Carlo run, made, evaluated and sorted a chunk at a time."""

from collections.abc import Generator
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt64

from jaxuq._core import cluster
from jaxuq._core.evaluate import (
    chunk_size,
    evaluate,
    evaluate_chunk,
    in_parallel,
)
from jaxuq._core.progress import progress_bar
from jaxuq.design import draw
from jaxuq.surrogates import Subject

from ._streams import CentralSums, Chunk
from ._surrogate_effect import extreme_positions

_CHUNKS_TO_DEAL = 4


class Piece(NamedTuple):
    number: int
    # Sorted, which makes every count and quantile a binary search.
    ordered: Chunk
    sums: CentralSums
    extremes: UInt64[np.ndarray, " e"]
    shape: tuple[int, ...]


class Pieces:
    """This process's chunks. `failures` counts the failed samples of those seen so far."""

    def __init__(self, subject: Subject, seed: UInt64[np.ndarray, ""], n: int) -> None:
        self._subject, self._seed, self._n, self.failures = subject, seed, n, 0
        self._kernel = subject.at_indices(seed)
        self._size = chunk_size(n, subject.rows_at_once())
        self._starts = range(0, n, self._size)
        # Processes that take whole chunks send each other only their statistics, at the end.
        # Where there are few, each takes a share of every chunk, and all see every sample.
        processes = cluster.process_count()
        self.are_dealt = processes == 1 or len(self._starts) >= _CHUNKS_TO_DEAL * processes
        if self.are_dealt:
            self._starts = self._starts[cluster.rank() :: processes]

    def each(self, progress: bool | None) -> Generator[Piece, None, None]:
        """What is left of each chunk, if anything is."""
        outcomes = (
            in_parallel(self._piece, self._starts, self._kernel)
            if self.are_dealt
            else map(self._piece, self._starts)
        )
        with progress_bar("Monte Carlo", len(self._starts), progress) as advance:
            for failed, piece in outcomes:
                self.failures += failed
                advance(1)
                if piece is not None:
                    yield piece

    def _outputs(self, index: UInt64[np.ndarray, " n"]) -> np.ndarray:
        if not self.are_dealt:
            return evaluate(self._kernel, index)
        with cluster.this_process_only():
            return evaluate_chunk(self._kernel, index, self._size)

    def _piece(self, start: int) -> tuple[int, Piece | None]:
        subject, number = self._subject, start // self._size
        index = np.arange(start, min(start + self._size, self._n), dtype=np.uint64)
        y, failed = subject.screen(
            self._outputs(index).astype(float, copy=False),
            lambda row: draw(subject.inputs, self._seed, index[[row]])[0],
        )
        if not len(y):
            return failed, None
        chunk = np.array(y.reshape(len(y), -1).T, order="C")
        witnessed = subject.surrogate is not None and len(y) == len(index)
        extremes = index[extreme_positions(chunk, number)] if witnessed else index[:0].copy()
        chunk.sort(axis=1)
        return failed, Piece(number, chunk, CentralSums.of(chunk), extremes, y.shape[1:])
