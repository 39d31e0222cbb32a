"""Users' starting points and bounds, as arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import as_floats, first_bad_row
from jaxuq._core.errors import InputError, check_choice, listing


def labels_of(initial: Any) -> tuple[str, ...] | None:
    """The names that a dict, a DataFrame or a row of one gives its values."""
    labels = tuple(initial.keys()) if hasattr(initial, "keys") else ()
    return labels if labels and all(isinstance(label, str) for label in labels) else None


def as_initial(
    initial: Any, names: Sequence[str] | None, defaults: Float[np.ndarray, " d"] | None = None
) -> Float[np.ndarray, "starts d"]:
    """One point or a row for each chain. Names that are left out take `defaults`."""
    if names and (labels := labels_of(initial)):
        for label in labels:
            check_choice("A name in initial", label, names)
        if defaults is None and (missing := [name for name in names if name not in labels]):
            raise InputError(f"initial lacks {listing(missing)}.")
        columns = [
            as_floats("initial", initial[name] if name in labels else defaults[i])  # type: ignore[index]
            for i, name in enumerate(names)
        ]
        if len({column.shape for column in columns} - {()}) > 1:
            raise InputError("Each name in initial needs one value, or one for each chain.")
        initial = np.stack(np.broadcast_arrays(*columns), axis=-1)
    points = np.array(as_floats("initial", initial), ndmin=2)
    if points.ndim != 2 or not points.size or (names and points.shape[1] != len(names)):
        wanted = (
            f"a column for each of {listing(names)}" if names else "a column for each parameter"
        )
        raise InputError(
            f"initial has shape {points.shape}. It needs a row for each chain, and {wanted}."
        )
    if bad := first_bad_row(points):
        raise InputError(f"initial is not finite in row {bad[0]} (counting from 0).")
    return points


def as_bounds(
    bounds: Any, names: Sequence[str], initial: Float[np.ndarray, "starts d"]
) -> Float[np.ndarray, "2 d"]:
    """From pairs (low, high), in order or by name, or from (lows, highs). None is no bound."""
    width = len(names)
    if isinstance(bounds, Mapping):
        for name in bounds:
            check_choice("A name in bounds", name, names)
        readings = [_ends([bounds.get(name) for name in names], width, by_pairs=True)]
    else:
        given = [None] * width if bounds is None else bounds
        readings = [_ends(given, width, by_pairs) for by_pairs in (True, False)]
    if not (shaped := [ends for ends in readings if ends is not None]):
        raise InputError(f"bounds must hold a pair (low, high) for each of {listing(names)}.")
    if not (ordered := [ends for ends in shaped if (ends[0] < ends[1]).all()]):
        raise InputError("Each lower bound must lie below its upper bound.")
    # Two parameters' pairs look just like (lows, highs), so the starting points must decide.
    fitting = [ends for ends in ordered if ((ends[0] < initial) & (initial < ends[1])).all()]
    if len(fitting) == 2 and not np.array_equal(fitting[0], fitting[1]):
        raise InputError(
            "bounds could be a pair for each parameter, or (lows, highs). Give them by name, as "
            f"{{{names[0]!r}: (low, high)}}."
        )
    return (fitting or ordered)[0]


def _ends(bounds: Any, width: int, by_pairs: bool) -> Float[np.ndarray, "2 d"] | None:
    try:
        if by_pairs:
            bounds = zip(*((None, None) if pair is None else pair for pair in bounds), strict=True)
        low, high = (np.array(end, float) for end in bounds)  # None becomes NaN
        if by_pairs and low.shape != (width,):
            return None
        ends = np.array([np.broadcast_to(end, width) for end in (low, high)])
    except (TypeError, ValueError):
        return None
    return np.where(np.isnan(ends), [[-np.inf], [np.inf]], ends)
