"""Marginals and a copula from a table."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxuq._core.errors import InputError, check_choice, check_type, listing

from ._copulas import Copula, GaussianCopula, VineCopula
from ._density import UNBOUNDED, Bounds, infer_marginal, is_constant
from ._discrete import Constant
from ._foreign import as_marginal
from ._marginal import Marginal
from ._parametric import parametric_marginal

MOST_INFERRED = 3000
_MARGINALS: dict[str, Callable[..., Marginal]] = {
    "kernel": infer_marginal,
    "parametric": parametric_marginal,
}
_COPULAS: dict[str, Callable[..., Copula | None]] = {
    "gaussian": GaussianCopula.from_data,
    "vine": VineCopula.from_data,
    "independent": lambda rows: None,
}


def infer(
    rows: Float[np.ndarray, "n d"], names: Sequence[str], marginals: Any, copula: Any, bounds: Any
) -> tuple[dict[str, Marginal], Copula | None]:
    if len(names) > MOST_INFERRED:
        raise InputError(
            f"A distribution is inferred for at most {MOST_INFERRED:,} columns, not "
            f"{len(names):,}. uq.DRSM() and uq.Auto() can fit such a table without one."
        )
    if len(set(names)) < len(names):
        raise InputError(f"names has repeats: {listing(names)}.")
    if not isinstance(copula, Copula):
        check_choice("copula", copula, list(_COPULAS))
    if not isinstance(marginals, Mapping):
        check_choice("marginals", marginals, list(_MARGINALS))
        marginals = dict.fromkeys(names, marginals)
    bounds = {} if bounds is None else bounds
    check_type("bounds", bounds, Mapping, '{"humidity": (0, 100)}')
    for argument, given in ("marginals", marginals), ("bounds", bounds):
        if unknown := [name for name in given if name not in names]:
            raise InputError(f"{argument} names {listing(unknown)}, but x has {listing(names)}.")
    found = {
        name: _marginal(name, column, marginals.get(name, "kernel"), bounds.get(name))
        for name, column in zip(names, rows.T, strict=True)
    }
    if isinstance(copula, Copula):
        return found, copula
    # A column that is held constant depends on nothing, whatever the table says.
    varies = [not isinstance(marginal, Constant) for marginal in found.values()]
    return found, _COPULAS[copula](rows * varies)


def tied_columns(rows: Float[np.ndarray, "n d"]) -> Int[np.ndarray, " _"]:
    """Those that the others give to a thousandth of their spread, such as fractions of a whole."""
    varying = np.flatnonzero(~is_constant(rows))
    if not 1 < len(varying) < len(rows) - 10:
        return varying[:0]
    values, vectors = np.linalg.eigh(np.corrcoef(rows[:, varying].T))
    precisions = vectors**2 @ (1 / np.maximum(values, 1e-9))
    return varying[precisions > 1e6]


def _marginal(name: str, column: Float[np.ndarray, " n"], choice: Any, bounds: Any) -> Marginal:
    if not isinstance(choice, str):
        if bounds is not None:
            raise InputError(f"{name!r} is given both a marginal and bounds; keep one.")
        return as_marginal(choice, f"marginals[{name!r}]")
    check_choice(f"marginals[{name!r}]", choice, list(_MARGINALS))
    low, high = UNBOUNDED if bounds is None else _as_bounds(name, bounds)
    if len(beyond := np.flatnonzero((column < low) | (column > high))):
        raise InputError(
            f"x is {column[beyond[0]]} in row {beyond[0]} (counting from 0), column {name!r}, "
            f"outside its bounds [{low}, {high}]."
        )
    return _MARGINALS[choice](column, (low, high))


def _as_bounds(name: str, bounds: Any) -> Bounds:
    try:
        low, high = (
            far if end is None else float(end) for end, far in zip(bounds, UNBOUNDED, strict=True)
        )
    except (TypeError, ValueError):
        low = high = math.nan
    if not low < high:
        raise InputError(
            f"bounds[{name!r}] must be (low, high), with low below high and None for an open "
            f"end, not {bounds!r}."
        )
    return low, high
