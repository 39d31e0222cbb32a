"""Reading users' points: arrays by position, tables by column name."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import Array, as_floats, backend, first_bad_row
from jaxuq._core.errors import InputError, listing


def column_labels(x: Any) -> dict[str, Any] | None:
    """The text labels of a DataFrame, a dict or one row of a DataFrame; None for an array."""
    labels = list(x.keys() if hasattr(x, "keys") else getattr(x, "columns", ()))
    if not isinstance(x, Mapping) and not any(isinstance(label, str) for label in labels):
        return None
    named = {str(label): label for label in labels}
    if len(named) < len(labels):
        raise InputError(f"x has repeated column names: {listing(labels)}.")
    return named


def _as_column(name: str, cells: Any) -> Float[Array, "*n"]:
    try:
        return as_floats(f"Column {name!r}", cells)
    except InputError as error:
        for row, cell in enumerate(np.ravel(np.asarray(cells, dtype=object))):
            try:
                float(cell)
            except (TypeError, ValueError):
                raise InputError(f"{error} Row {row} (counting from 0) holds {cell!r}.") from None
        raise


def _as_table(x: Any, names: Sequence[str] | None) -> Float[Array, "..."]:
    """An array of floats, or an error that names the column that is not one."""
    try:
        return as_floats("x", x)
    except InputError:
        if (cells := np.asarray(x, dtype=object)).ndim == 2:
            for name, column in zip(names or _default_names(cells), cells.T, strict=False):
                _as_column(name, column)
        raise


def _default_names(x: Any) -> list[str]:
    return [f"x{i + 1}" for i in range(x.shape[-1] if x.ndim else 0)]


def as_points(x: Any, names: Sequence[str]) -> Float[Array, "*n d"]:
    if (labels := column_labels(x)) is not None:
        if missing := [name for name in names if name not in labels]:
            raise InputError(f"x has no column {listing(missing)}. It has {listing(list(labels))}.")
        columns = [_as_column(name, x[labels[name]]) for name in names]
        xp = backend(columns)
        if len({column.shape for column in columns} - {()}) > 1:
            raise InputError("The columns of x have different lengths.")
        x = xp.stack(xp.broadcast_arrays(*columns), axis=-1)
    points = as_floats("x", x)
    if len(names) == 1 and points.ndim < 2 and points.shape != (1,):
        points = points[..., None]
    if points.ndim == 0 or points.shape[-1] != len(names):
        raise InputError(
            f"x must have shape ({len(names)},) or (n, {len(names)}), for the inputs "
            f"{listing(names)}, not {points.shape}."
        )
    return points


def as_rows(
    x: Any, names: Sequence[str] | None = None
) -> tuple[Float[np.ndarray, "n d"], list[str]]:
    """A table of finite numbers and its column names, which default to x1, x2, ..."""
    labels = column_labels(x)
    if labels is None or getattr(x, "ndim", 2) == 1:
        x = _as_table(x, names)
        if x.ndim == 1 and (names is None or len(names) == 1):
            x = x[:, None]
        labels = dict.fromkeys(_default_names(x))
    names = list(labels if names is None else names)
    rows = as_points(x, names)
    if not isinstance(rows, np.ndarray):
        raise InputError("x must be concrete here. To differentiate a fit, use model.refit(y).")
    if rows.ndim != 2 or not rows.size:
        raise InputError(f"x must be a table with one row a point, not shape {rows.shape}.")
    if bad := first_bad_row(rows):
        row, column, _ = bad
        raise InputError(
            f"x is {rows[row, column]} in row {row} (counting from 0), column {names[column]!r}."
        )
    return rows, names
