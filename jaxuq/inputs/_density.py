"""Marginals estimated from data."""

import math
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxuq._core.archive import storable
from jaxuq._core.arrays import HOST, Array, Scalar, as_floats, first_bad_row
from jaxuq._core.errors import InputError

from ._discrete import Constant, Discrete
from ._marginal import Marginal
from ._tabulated import STEP, Tabulated, Unbounding

_CELLS = 2048
_NORMAL_GRID = np.arange(-5, 5 + STEP / 2, STEP)
_FEW_LEVELS = 12


@storable
class KernelDensity(Marginal):
    """A Gaussian kernel density estimate, reflected at `low` and `high`.

    By default the ends lie one typical gap beyond the extreme data, since mass farther out would
    make every analysis extrapolate the surrogate. Smoothing is done on a compressed scale, so
    skewed data and outliers keep their shape. `smoothing` multiplies the bandwidth.
    """

    table: Tabulated

    def __init__(
        self, data: Any, low: float | None = None, high: float | None = None, smoothing: float = 1.0
    ) -> None:
        values = as_floats("data", data)
        if values.ndim != 1:
            raise InputError(f"data must be one column of numbers, not shape {values.shape}.")
        if bad := first_bad_row(values):
            raise InputError(f"data is not finite in row {bad[0]} (counting from 0).")
        if len(values) < 2 or np.ptp(values) == 0:
            raise InputError("data needs two different values; use uq.Constant for a single one.")
        if not 0 < smoothing < math.inf:
            raise InputError(f"smoothing must be positive, not {smoothing}.")
        values = np.sort(values)
        scale = _compressed_scale(values, low)
        t = scale.forward(values, HOST)[0]
        gap = (t[-1] - t[0]) / (len(t) - 1)
        near = scale.inverse(np.array([t[0] - gap, t[-1] + gap]), HOST)
        if low is None:
            # Data that never change sign are most likely a quantity that cannot.
            low = float(max(near[0], 0.0) if values[0] >= 0 else near[0])
        if high is None:
            high = float(min(near[1], 0.0) if values[-1] <= 0 else near[1])
        if not -math.inf < low <= values[0] or not values[-1] <= high < math.inf:
            raise InputError("low and high must be finite and enclose the data.")
        first, last = scale.forward(np.array([low, high]), HOST)[0]
        edges = np.linspace(first, last, _CELLS + 1)
        cdf = _smoothed_cdf(t, edges, smoothing * _bandwidth(t))
        x = scale.inverse(np.interp(HOST.ndtr(_NORMAL_GRID), cdf, edges), HOST)
        share = np.clip((x - low) / (high - low), 1e-300, 1 - 1e-16)
        # Rounding can flatten the ends, and the spline needs a strict rise.
        knots = np.maximum.accumulate(HOST.logit(share)) + 1e-10 * _NORMAL_GRID
        self.table = Tabulated.through(Unbounding.of(low, high), _NORMAL_GRID[0], knots)

    @property
    def support(self) -> tuple[Scalar, Scalar]:
        return self.table.support

    def __repr__(self) -> str:
        return "KernelDensity(low={}, high={})".format(*self.support)

    def _from_normal(self, u: Any, xp: Any) -> Array:
        return self.table._from_normal(u, xp)

    def _to_normal(self, x: Any, xp: Any) -> Array:
        return self.table._to_normal(x, xp)

    def _log_pdf(self, x: Any, xp: Any) -> Array:
        return self.table._log_pdf(x, xp)


def _spread(values: Float[np.ndarray, " n"]) -> float:
    quartiles = np.ptp(np.quantile(values, [0.25, 0.75])) / 1.349
    return min(values.std(), quartiles) or values.std()


def _compressed_scale(values: Float[np.ndarray, " n"], low: float | None) -> Unbounding:
    """Logarithmic for positive data that it makes more symmetric, else so in the tails alone."""

    def skew(column: np.ndarray) -> float:
        return abs(np.mean(((column - column.mean()) / column.std()) ** 3))

    positive = values[0] > 0 and (low is None or low > 0)
    if positive and values[-1] > 10 * values[0] and skew(values) > max(1, skew(np.log(values))):
        return Unbounding.of(0, math.inf)
    return Unbounding.of(-math.inf, math.inf, float(np.median(values)), 3 * _spread(values))


def _bandwidth(values: Float[np.ndarray, " n"]) -> float:
    # The rate that suits a distribution function. Silverman's n^(-1/5) suits a density, and
    # would inflate every variance by 13% at 100 rows.
    return 0.9 * _spread(values) * len(values) ** (-1 / 3)


def _smoothed_cdf(
    values: Float[np.ndarray, " n"], edges: Float[np.ndarray, " e"], bandwidth: float
) -> Float[np.ndarray, " e"]:
    counts = np.histogram(np.clip(values, edges[0], edges[-1]), edges)[0]
    width = max(bandwidth / (edges[1] - edges[0]), 0.5)
    reach = min(_CELLS, math.ceil(6 * width))
    kernel = np.exp(-0.5 * (np.arange(-reach, reach + 1) / width) ** 2)
    mass = np.cumsum(np.convolve(np.pad(counts, reach, mode="symmetric"), kernel, mode="valid"))
    return np.r_[0, mass / mass[-1]]


def infer_marginal(column: Float[np.ndarray, " n"]) -> Marginal:
    """A kernel density, unless the column is constant or repeats a few levels."""
    levels, counts = np.unique(column, return_counts=True)
    if is_constant(column):
        return Constant(levels[0])
    if len(levels) <= min(_FEW_LEVELS, len(column) // 2):
        return Discrete(levels, counts)
    return KernelDensity(column)


def is_constant(values: Float[np.ndarray, "n ..."]) -> Any:
    """Whether each column varies by no more than rounding does."""
    return np.ptp(values, axis=0) <= 8 * np.finfo(float).eps * abs(values).max(axis=0)
