"""Streamed Monte Carlo."""

import functools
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
from jaxuq.surrogates import Subject, jointly

from ._chunks import Pieces
from ._result import Histogram, Propagation, StandardErrors, SurrogateIntervals
from ._surrogate_effect import Witnesses, exceedance_interval
from ._tally import Tally, tallied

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

    settings = dict(n=n, quantiles=levels, thresholds=limits, bins=bins)
    with jointly(subject, "Monte Carlo", key, **settings):
        start = functools.partial(Tally, levels, limits, bins, subject.surrogate is not None)
        tally, failures = tallied(Pieces(subject, seed, n), start, progress)
    if tally is None or tally.sums.size < 2:
        raise ModelFailure(f"{failures} of the {n} evaluations failed, which leaves too few.")
    return _result(subject, tally, seed, n, failures)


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


def _result(
    subject: Subject, tally: Tally, seed: UInt64[np.ndarray, ""], n: int, failures: int
) -> Propagation:
    size, mean = tally.sums.size, tally.sums.mean
    variance = tally.sums.second / (size - 1)
    found = [[stream.result() for stream in streams] for streams in tally.quantiles]
    quantiles, quantile_errors = np.moveaxis(np.reshape(found, (-1, tally.outputs, 2)), 2, 0)
    above = size - tally.below[:, : len(tally.limits)].T
    edges, counts = tally.histogram.result()
    widths = np.diff(edges, axis=0)
    histogram = Histogram(edges, counts, counts / (size * widths))
    excess = tally.sums.fourth / size - variance**2 * (size - 3) / (size - 1)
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
    tails = np.r_[tally.levels, np.ravel(above / size)]
    if (runs := subject.resampled_runs) and (np.minimum(tails, 1 - tails) < 1 / runs).any():
        doubts.append(
            f"The samples come from {runs:,} runs, which say nothing of a quantile or "
            f"threshold rarer than one in {runs:,}. Give the inputs' distribution yourtally."
        )

    intervals = outside = tail_outside = None
    if subject.surrogate is not None:
        witnesses = Witnesses.at(subject, seed, n, tally.witnesses())
        targets = np.vstack([quantiles, np.tile(tally.limits[:, None], tally.outputs)])
        half, tail_outside = witnesses.near(targets)
        at_quantiles, at_limits = np.split(half, [len(tally.levels)])
        fine = tally.edges[:, len(tally.limits) :], tally.below[:, len(tally.limits) :] / size
        intervals = SurrogateIntervals(
            *witnesses.moment_intervals(mean, variance),
            Interval(quantiles - at_quantiles, quantiles + at_quantiles),
            exceedance_interval(above / size, tally.limits, at_limits, *fine),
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
        **jax.tree.map(lambda a: a.reshape(a.shape[:-1] + tally.shape)[()], per_output),
        levels=tally.levels,
        thresholds=tally.limits,
        outside=outside,
        calls=n,
        failures=failures,
        notes=(*map(warn, doubts), *subject.notes(failures, outside)),
    )
