"""The samples of a Monte Carlo run, made, evaluated and sorted a chunk at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jax.tree_util import Partial
from jaxtyping import UInt64

from jaxuq._core.arrays import Array
from jaxuq._core.evaluate import HostKernel, Kernel, chunk_size, evaluate_chunk, in_parallel
from jaxuq._core.progress import progress_bar
from jaxuq.design import draw
from jaxuq.inputs import Inputs
from jaxuq.surrogates import Subject

from ._streams import CentralSums, Chunk
from ._surrogate_effect import extreme_positions


class Piece(NamedTuple):
    # Sorted, which makes every count and quantile a binary search.
    ordered: Chunk
    sums: CentralSums
    extremes: UInt64[np.ndarray, " e"]
    shape: tuple[int, ...]


def _at_indices(kernel: Kernel, inputs: Inputs, seed: Array, index: UInt64[Array, " n"]) -> Array:
    return kernel(draw(inputs, seed, index))


def pieces(
    subject: Subject, seed: UInt64[np.ndarray, ""], n: int, progress: bool | None
) -> Iterator[tuple[int, Piece | None]]:
    """Each chunk's count of failures, and what is left of it."""
    kernel: Kernel = Partial(_at_indices, subject.kernel, subject.inputs, seed)
    if subject.is_black_box:
        kernel = HostKernel(kernel)
    size = chunk_size(n, subject.rows_at_once())

    def work(start: int) -> tuple[int, Piece | None]:
        index = np.arange(start, min(start + size, n), dtype=np.uint64)
        y = evaluate_chunk(kernel, index, size).astype(float, copy=False)
        y, failed = subject.screen(y, lambda row: draw(subject.inputs, seed, index[[row]])[0])
        if not len(y):
            return failed, None
        chunk = np.array(y.reshape(len(y), -1).T, order="C")
        witnessed = subject.surrogate is not None and len(y) == len(index)
        extremes = index[extreme_positions(chunk, start // size)] if witnessed else index[:0].copy()
        chunk.sort(axis=1)
        return failed, Piece(chunk, CentralSums.of(chunk), extremes, y.shape[1:])

    starts = range(0, n, size)
    with progress_bar("Monte Carlo", len(starts), progress) as advance:
        for outcome in in_parallel(work, starts, kernel):
            advance(1)
            yield outcome
