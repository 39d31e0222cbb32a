"""The runs that a reduction learns from."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxuq._core.arrays import snapped, typical
from jaxuq.inputs import is_constant

from ._encoders import Columns, LinearMap
from ._inner import INNER_RUNS, scaled


def spectrum(
    matrix: Float[np.ndarray, "n p"],
) -> tuple[Float[np.ndarray, "n r"], Float[np.ndarray, " r"]]:
    """Left singular vectors and squared values, from the largest down to rounding."""
    tall = matrix.shape[1] < len(matrix)
    values, vectors = np.linalg.eigh(matrix.T @ matrix if tall else matrix @ matrix.T)
    kept = np.flatnonzero(values > 1e-11 * values[-1])[::-1]
    values, vectors = values[kept], vectors[:, kept]
    return matrix @ (vectors / np.sqrt(values)) if tall else vectors, values


@dataclass(frozen=True, eq=False)
class Table:
    """Standardised inputs `t` and outputs `y`, with the rows in random order."""

    columns: Columns
    t: Float[np.ndarray, "n k"]
    y: Float[np.ndarray, "n q"]

    @classmethod
    def of(
        cls, x: Float[np.ndarray, "n d"], y: Float[np.ndarray, "n q"], order: Int[np.ndarray, " d"]
    ) -> "Table":
        """With logarithms of the positive inputs, if the cheap surrogate does better on those."""
        floor = _floors(x)[order]
        options = [Columns.plain(order, each) for each in [None, floor][: 1 + floor.any()]]
        tables = [cls._standardised(columns, columns(x), snapped(y)) for columns in options]
        if len(tables) == 1:
            return tables[0]
        plain, logged = (scaled(t.few @ t.few.T, t.few_y)[1].error for t in tables)
        return tables[logged < 0.97 * plain]

    @classmethod
    def _standardised(cls, columns: Columns, values: Any, y: Float[np.ndarray, "n q"]) -> "Table":
        if (constant := is_constant(values)).any():
            columns, values = columns.subset(np.flatnonzero(~constant)), values[:, ~constant]
        centred = values - (centre := typical(values))
        scale = np.sqrt(np.einsum("nk,nk->k", centred, centred) / len(centred))
        return cls(columns.shifted(centre, scale), snapped(centred / scale), y)

    def rows(self, chosen: Bool[np.ndarray, " n"]) -> "Table":
        """Standardised afresh."""
        return (
            self
            if chosen.all()
            else self._standardised(self.columns, self.t[chosen], self.y[chosen])
        )

    def weighted(self, places: Int[np.ndarray, " p"], factors: Float[np.ndarray, " p"]) -> "Table":
        """These columns alone, each multiplied by its factor."""
        columns = self.columns.subset(places).shifted(0 * factors, 1 / factors)
        return Table(columns, self.t[:, places] * factors, self.y)

    @property
    def few(self) -> Float[np.ndarray, "few k"]:
        """The rows that the cheap surrogate takes."""
        return self.t[:INNER_RUNS]

    @property
    def few_y(self) -> Float[np.ndarray, "few q"]:
        return self.y[:INNER_RUNS]

    @functools.cached_property
    def scores(self) -> Float[np.ndarray, "n r"]:
        """The rows along their principal axes."""
        vectors, values = spectrum(self.t)
        return vectors * np.sqrt(values)

    def linear_map(self, weights: Float[np.ndarray, "leading m"]) -> LinearMap:
        """The one that gives the leading scores times `weights`."""
        scores = self.scores[:, : len(weights)]
        return LinearMap(self.columns, self.t.T @ (scores / (scores**2).sum(axis=0) @ weights))


def _floors(x: Float[np.ndarray, "n d"]) -> Float[np.ndarray, " d"]:
    """Well below a column's values, or 0 unless it looks positive by nature and not by chance."""
    positive = x.min(axis=0) > 0
    logs = np.log(np.where(positive, x, 1))
    low, middle, high = logs.min(axis=0), logs.mean(axis=0), logs.max(axis=0)
    even = middle - low <= 4 * (high - middle)
    return np.where(positive & even, np.exp(low - 3 * logs.std(axis=0)), 0)
