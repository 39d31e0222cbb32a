"""Quasi-Monte Carlo with error bars.

The replicates are successive blocks of one scrambled Sobol sequence. Each is a balanced sample of
its own, and their spread gives the error. Pooled, they are several times more accurate than
independent scrambles would be, so the error bars are on the safe side.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import HOST, Array, safe_sqrt
from jaxuq._core.errors import InputError, check_choice, check_count, check_level
from jaxuq._core.random import Key, generator
from jaxuq._core.results import Interval

from ._plans import sobol_stream

REPLICATES = 16


def replicate_size(n: int) -> int:
    """The points in each replicate: a power of two, which Sobol points need to be balanced."""
    size = 1 << (-(-check_count("n", n, 2 * REPLICATES) // REPLICATES) - 1).bit_length()
    if size * REPLICATES > 2**30:
        raise InputError(f"n must be at most {2**30:,}, not {n:,}.")
    return size


def replicate_batches(
    width: int, size: int, most_rows: int, key: Key
) -> Iterator[tuple[slice, Float[np.ndarray, "replicates rows width"]]]:
    """Every replicate's points, at most `most_rows` at a time, with the replicates they are of."""
    stream = sobol_stream(width, generator(key))
    most_rows = 1 << max(most_rows, 1).bit_length() - 1
    rows = min(size, most_rows)
    together = min(most_rows // rows, REPLICATES)
    for first in range(0, REPLICATES, together):
        for _ in range(size // rows):
            yield (
                slice(first, first + together),
                stream(together * rows).reshape(together, rows, width),
            )


def standard_error(estimates: Float[Array, "replicates ..."]) -> Float[Array, "..."]:
    return safe_sqrt(estimates.var(axis=0, ddof=1) / REPLICATES)


def confidence_interval(value: Array, error: Array, level: float) -> Interval:
    half = HOST.stdtrit(REPLICATES - 1, (1 + level) / 2) * error
    return Interval(value - half, value + half)


def interval_of(result: Any, argument: str, field: str, level: float) -> Interval:
    """For a result whose `standard_error` has this field too. `argument` is the caller's name."""
    check_choice(argument, field, result.standard_error._fields)
    check_level(level)
    error = getattr(result.standard_error, field)
    return confidence_interval(getattr(result, field), error, level)
