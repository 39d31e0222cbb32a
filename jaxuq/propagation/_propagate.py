"""Streamed Monte Carlo."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int, UInt64

from jaxuq._core.arrays import as_floats
from jaxuq._core.errors import InputError, ModelFailure, check_count, warn
from jaxuq._core.evaluate import under_a_trace
from jaxuq._core.random import Key, stream_seed
from jaxuq._core.results import Interval
from jaxuq.inputs import Inputs
from jaxuq.surrogates import Subject

from ._chunks import Piece, pieces
from ._result import Histogram, Propagation, StandardErrors, SurrogateIntervals
from ._streams import CentralSums, FixedHistogram, GrowingHistogram, QuantileStream, count_below
from ._surrogate_effect import MOST_WITNESSED_CHUNKS, Witnesses, exceedance_interval, fine_edges

_MOST_BINS = 100_000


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
    subject = Subject.for_output(model, inputs, on_failure)
    if under_a_trace(subject.kernel, inputs):
        raise InputError("propagate cannot run under jit or grad. uq.moments can.")
    n, seed, bins = check_count("n", n, 2), stream_seed(key), _checked_bins(bins)
    levels, limits = _vector("quantiles", quantiles), _vector("thresholds", thresholds)
    if ((levels <= 0) | (levels >= 1)).any():
        raise InputError(f"quantiles must lie between 0 and 1, such as 0.95, not {quantiles!r}.")

    tally, failures = None, 0
    for failed, piece in pieces(subject, seed, n, progress):
        failures += failed
        if piece is not None:
            tally = tally or _Tally(subject, levels, limits, bins, piece)
            tally.add(piece)
    if tally is None or tally.sums.size < 2:
        raise ModelFailure(f"{failures} of the {n} evaluations failed, which leaves too few.")
    return tally.result(seed, n, failures)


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


def _proportion_error(count: Int[np.ndarray, "..."], size: int) -> Float[np.ndarray, "..."]:
    # Seeing none does not make a probability certain, so at least one is counted.
    share = np.clip(count, 1, size - 1) / size
    return np.sqrt(share * (1 - share) / size)


class _Tally:
    """Every statistic of a run, with the outputs flattened onto the last axis."""

    def __init__(
        self,
        subject: Subject,
        levels: Float[np.ndarray, " q"],
        limits: Float[np.ndarray, " k"],
        bins: int | Float[np.ndarray, " e"],
        first: Piece,
    ) -> None:
        self.subject, self.levels, self.limits, self.shape = subject, levels, limits, first.shape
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
        if subject.surrogate is not None and len(limits):
            self.edges = np.hstack([self.edges, fine_edges(first.ordered)])
        self.below = np.zeros(self.edges.shape, int)
        self.extremes: list[np.ndarray] = []

    def add(self, piece: Piece) -> None:
        self.sums = self.sums.merged(piece.sums)
        self.histogram.add(piece.ordered)
        if len(self.limits):
            self.below += count_below(piece.ordered, self.edges)
        if len(self.extremes) < MOST_WITNESSED_CHUNKS:
            self.extremes.append(piece.extremes)
        for streams in self.quantiles:
            for stream, row in zip(streams, piece.ordered, strict=True):
                stream.add(row)

    def result(self, seed: UInt64[np.ndarray, ""], n: int, failures: int) -> Propagation:
        size, mean = self.sums.size, self.sums.mean
        variance = self.sums.second / (size - 1)
        found = [[stream.result() for stream in streams] for streams in self.quantiles]
        quantiles, quantile_errors = np.moveaxis(np.reshape(found, (-1, self.outputs, 2)), 2, 0)
        above = size - self.below[:, : len(self.limits)].T
        edges, counts = self.histogram.result()
        widths = np.diff(edges, axis=0)
        histogram = Histogram(edges, counts, counts / (size * widths))
        excess = self.sums.fourth / size - variance**2 * (size - 3) / (size - 1)
        errors = StandardErrors(
            mean=np.sqrt(variance / size),
            variance=np.sqrt(np.maximum(excess, 0) / size),
            quantiles=quantile_errors,
            exceedance=_proportion_error(above, size),
            histogram=_proportion_error(counts, size) / widths,
        )
        doubts = []
        if not np.isfinite(quantile_errors).all():
            doubts.append(f"{size:,} samples are too few to bound the most extreme quantile.")
        tails = np.r_[self.levels, np.ravel(above / size)]
        if (runs := self.subject.resampled_runs) and (
            np.minimum(tails, 1 - tails) < 1 / runs
        ).any():
            doubts.append(
                f"The samples come from {runs:,} runs, which say nothing of a quantile or "
                f"threshold rarer than one in {runs:,}. Give the inputs' distribution yourself."
            )

        intervals = outside = tail_outside = None
        if self.subject.surrogate is not None:
            witnesses = Witnesses.at(self.subject, seed, n, np.concatenate(self.extremes))
            targets = np.vstack([quantiles, np.tile(self.limits[:, None], self.outputs)])
            half, tail_outside = witnesses.near(targets)
            at_quantiles, at_limits = np.split(half, [len(self.levels)])
            fine = self.edges[:, len(self.limits) :], self.below[:, len(self.limits) :] / size
            intervals = SurrogateIntervals(
                *witnesses.moment_intervals(mean, variance),
                Interval(quantiles - at_quantiles, quantiles + at_quantiles),
                exceedance_interval(above / size, self.limits, at_limits, *fine),
            )
            outside = float(witnesses.outside[: witnesses.bulk].mean())
            if (tail_outside > 0.9).any():
                doubts.append(
                    "The samples near a quantile or threshold lie outside the surrogate's "
                    "training region: see tail_outside."
                )

        per_output = dict(
            mean=mean,
            variance=variance,
            quantiles=quantiles,
            exceedance=above / size,
            histogram=histogram,
            standard_error=errors,
            surrogate_interval=intervals,
            tail_outside=tail_outside,
        )
        return Propagation(
            **jax.tree.map(lambda a: a.reshape(a.shape[:-1] + self.shape)[()], per_output),
            levels=self.levels,
            thresholds=self.limits,
            outside=outside,
            calls=n,
            failures=failures,
            notes=(*map(warn, doubts), *self.subject.notes(failures, outside)),
        )
