"""Monte Carlo in constant memory."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float, UInt64

from jaxuq._core.arrays import Array, as_floats, is_traced
from jaxuq._core.errors import InputError, ModelFailure, check_count, warn
from jaxuq._core.evaluate import (
    HostKernel,
    Kernel,
    chunk_size,
    evaluate_chunk,
    in_parallel,
    inside_a_trace,
)
from jaxuq._core.progress import progress_bar
from jaxuq._core.random import Key, stream_seed
from jaxuq._core.results import Interval
from jaxuq.design import draw
from jaxuq.inputs import Inputs
from jaxuq.surrogates import Subject

from ._result import Histogram, Propagation, StandardErrors, SurrogateIntervals
from ._streams import CentralSums, Chunk, QuantileStream, count_below
from ._surrogate_effect import Witnesses, exceedance_interval, extreme_positions, fine_edges

_MOST_BINS = 100_000


class _Piece(NamedTuple):
    ordered: Chunk
    sums: CentralSums
    extremes: UInt64[np.ndarray, " e"]
    shape: tuple[int, ...]


def _at_indices(kernel: Kernel, inputs: Inputs, seed: Array, index: UInt64[Array, " n"]) -> Array:
    return kernel(draw(inputs, seed, index))


def _pieces(
    subject: Subject, seed: np.ndarray, n: int, progress: bool | None, failures: list[int]
) -> Iterator[_Piece]:
    """Each chunk's outputs, sorted, which makes every count and quantile a binary search."""
    kernel: Kernel = Partial(_at_indices, subject.kernel, subject.inputs, seed)
    size = chunk_size(n, subject.rows_at_once())
    if subject.is_black_box:
        kernel = HostKernel(kernel)

    def work(start: int) -> tuple[int, _Piece | None]:
        index = np.arange(start, min(start + size, n), dtype=np.uint64)
        y = evaluate_chunk(kernel, index, size).astype(float, copy=False)
        y, failed = subject.screen(
            y, lambda row: draw(subject.inputs, seed, index[row : row + 1])[0]
        )
        if not len(y):
            return failed, None
        chunk = np.array(y.reshape(len(y), -1).T, order="C")
        traceable = subject.surrogate is not None and len(y) == len(index)
        extremes = index[extreme_positions(chunk, start // size)] if traceable else index[:0]
        chunk.sort(axis=1)
        return failed, _Piece(chunk, CentralSums.of(chunk), extremes, y.shape[1:])

    starts = range(0, n, size)
    with progress_bar("Monte Carlo", len(starts), progress) as advance:
        for failed, piece in in_parallel(work, starts, kernel):
            failures[0] += failed
            advance(1)
            if piece is not None:
                yield piece


def _vector(name: str, values: Any) -> Float[np.ndarray, " k"]:
    vector = np.atleast_1d(as_floats(name, () if values is None else values))
    if vector.ndim != 1 or not np.isfinite(vector).all():
        raise InputError(f"{name} must be a list of finite numbers, not {values!r}.")
    return vector


def _checked_bins(bins: Any) -> int | Float[np.ndarray, " e"]:
    if np.ndim(bins) == 0:
        if check_count("bins", bins) > _MOST_BINS:
            raise InputError(f"bins must be at most {_MOST_BINS:,}, not {bins}.")
        return int(bins)
    edges = _vector("bins", bins)
    if len(edges) < 2 or (np.diff(edges) <= 0).any():
        raise InputError("bins must be a count, or two or more increasing edges.")
    return edges


class _Binning:
    """Equal bins over the first chunk's range, whose outer two stretch to hold later extremes."""

    def __init__(self, bins: int | np.ndarray, first: Chunk) -> None:
        self.automatic = isinstance(bins, int)
        if isinstance(bins, int):
            low, high = first[:, 0], first[:, -1]
            flat = (high - low <= 1e-12 * abs(high)) * np.maximum(abs(high), 1) / 2
            self.edges = np.linspace(low - flat, high + flat, bins + 1, axis=1)
        else:
            self.edges = np.tile(bins, (len(first), 1))
        self.below = np.zeros(self.edges.shape, int)

    def add(self, chunk: Chunk) -> None:
        if self.automatic:
            self.edges[:, 0] = np.minimum(self.edges[:, 0], chunk[:, 0])
            self.edges[:, -1] = np.maximum(self.edges[:, -1], chunk[:, -1])
        closed = np.hstack([self.edges[:, :-1], np.nextafter(self.edges[:, -1:], np.inf)])
        self.below += count_below(chunk, closed)

    def result(self, size: int) -> tuple[Histogram, np.ndarray]:
        counts, widths = np.diff(self.below).T, np.diff(self.edges).T
        error = _proportion_error(counts, size) / widths
        return Histogram(self.edges.T, counts, counts / (size * widths)), error


def _proportion_error(count: np.ndarray, size: int) -> np.ndarray:
    # Seeing none does not make a probability certain, so at least one is counted.
    share = np.clip(count, 1, size - 1) / size
    return np.sqrt(share * (1 - share) / size)


def propagate(
    model: Any,
    inputs: Inputs,
    n: Any,
    *,
    key: Key,
    quantiles: Any = None,
    thresholds: Any = None,
    bins: Any = 50,
    on_failure: str | float = "raise",
    progress: bool | None = None,
) -> Propagation:
    """Statistics of `model` over `n` independent samples of `inputs`, with their errors.

    Samples are made and discarded in chunks, so `n` may be billions. Quantiles are the exact
    ones of the whole sample. `bins` is a count or a list of edges. `on_failure` is "raise",
    "drop", or a value to use for non-finite outputs. A progress bar appears on long runs.
    """
    subject = Subject(model, inputs, on_failure)
    if is_traced(subject.kernel, inputs) or inside_a_trace():
        raise InputError("propagate cannot run under jit or grad. uq.moments can.")
    n, seed, bins = check_count("n", n, 2), stream_seed(key), _checked_bins(bins)
    levels, limits = _vector("quantiles", quantiles), _vector("thresholds", thresholds)
    if ((levels <= 0) | (levels >= 1)).any():
        raise InputError(
            f"quantiles must lie between 0 and 1, such as 0.95, not {levels.tolist()}."
        )

    failures = [0]
    pieces = _pieces(subject, seed, n, progress, failures)
    first = next(pieces, None)
    if first is None:
        raise ModelFailure(f"All {n} evaluations failed.")
    outputs, shape = len(first.ordered), first.shape
    binning = _Binning(bins, first.ordered)
    streams = [[QuantileStream(level) for _ in range(outputs)] for level in levels]
    edges = np.tile(np.nextafter(limits, np.inf), (outputs, 1))
    if subject.surrogate is not None and len(limits):
        edges = np.hstack([edges, fine_edges(first.ordered)])
    below, sums, extremes = np.zeros(edges.shape, int), None, []
    for piece in itertools.chain([first], pieces):
        sums = piece.sums if sums is None else sums.merged(piece.sums)
        binning.add(piece.ordered)
        below += count_below(piece.ordered, edges)
        extremes.append(piece.extremes)
        for per_output in streams:
            for stream, row in zip(per_output, piece.ordered, strict=True):
                stream.add(row)
    assert sums is not None
    size = sums.size
    if size < 2:
        raise ModelFailure(f"All but one of the {n} evaluations failed.")

    variance = sums.second / (size - 1)
    found = np.array([[stream.result() for stream in row] for row in streams]).reshape(
        -1, outputs, 2
    )
    above = size - below[:, : len(limits)].T
    histogram, histogram_error = binning.result(size)
    errors = StandardErrors(
        mean=np.sqrt(variance / size),
        variance=np.sqrt(
            np.maximum(sums.fourth / size - variance**2 * (size - 3) / (size - 1), 0) / size
        ),
        quantiles=found[..., 1],
        exceedance=_proportion_error(above, size),
        histogram=histogram_error,
    )
    notes = []
    if not np.isfinite(errors.quantiles).all():
        notes.append(warn(f"{size:,} samples are too few to bound the most extreme quantile."))

    intervals = outside = tail_outside = None
    if subject.surrogate is not None:
        witnesses = Witnesses.at(subject, seed, n, np.concatenate(extremes))
        half, tail_outside = witnesses.near(
            np.vstack([found[..., 0], np.tile(limits[:, None], outputs)])
        )
        fine = edges[:, len(limits) :], below[:, len(limits) :] / size
        intervals = SurrogateIntervals(
            *witnesses.moment_intervals(sums.mean, variance),
            Interval(found[..., 0] - half[: len(levels)], found[..., 0] + half[: len(levels)]),
            exceedance_interval(above / size, limits, half[len(levels) :], *fine),
        )
        outside = float(witnesses.outside[: witnesses.bulk].mean())

    def shaped(tree: Any) -> Any:
        return jax.tree.map(lambda part: part.reshape(part.shape[:-1] + shape)[()], tree)

    return Propagation(
        *shaped((sums.mean, variance)),
        levels,
        shaped(found[..., 0]),
        limits,
        *shaped((above / size, histogram, errors, intervals)),
        outside,
        shaped(tail_outside),
        n,
        failures[0],
        notes=(*notes, *subject.notes(failures[0], outside)),
    )
