"""Marginals estimated from data."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxuq._core.archive import storable
from jaxuq._core.arrays import HOST, Array, Scalar, as_floats, first_bad_row
from jaxuq._core.errors import InputError

from ._closed_form import Uniform
from ._discrete import Constant, Discrete
from ._marginal import Marginal
from ._tabulated import Tabulated, Unbounding

_CELLS = 8192
# Fine, because the one step that crosses a gap in the data spreads its mass over the gap.
_STEP = 1 / 256
_NORMAL_GRID = np.arange(-5, 5 + _STEP / 2, _STEP)
_NEAR_ENDS = np.array([-3.5, 3.5])
FEW_LEVELS = 12

Bounds = tuple[float, float]
UNBOUNDED = -math.inf, math.inf


@storable
class KernelDensity(Marginal):
    """A Gaussian kernel density estimate, reflected at `low` and `high`.

    By default the ends lie one typical gap beyond the extreme data, since mass farther out would
    make every analysis extrapolate the surrogate. Smoothing is done on a compressed scale, and is
    narrower where data crowd, so skew and clusters survive. A value that fills a twentieth of the
    rows keeps its mass. `smoothing` multiplies the bandwidth.
    """

    table: Tabulated
    # Values with a mass of their own, and the probability below and up to each.
    atoms: Float[Array, " k"]
    cuts: Float[Array, "2 k"]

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
        scale = compressed_scale(values, positive=low is None or low > 0)
        t = scale.forward(values, HOST)[0]
        gap = (t[-1] - t[0]) / (len(t) - 1)
        near = keeping_sign(values, *scale.inverse(np.array([t[0] - gap, t[-1] + gap]), HOST))
        low, high = near[0] if low is None else low, near[1] if high is None else high
        if not -math.inf < low <= values[0] or not values[-1] <= high < math.inf:
            raise InputError("low and high must be finite and enclose the data.")
        first, last = scale.forward(np.array([low, high]), HOST)[0]
        cdf, where = _smoothed_cdf(t, first, last, smoothing)
        x = scale.inverse(np.interp(HOST.ndtr(_NORMAL_GRID), cdf, where), HOST)
        share = np.clip((x - low) / (high - low), 1e-300, 1 - 1e-16)
        # The spline needs a strict rise, which a repeated value or rounding would deny it.
        knots = np.maximum.accumulate(HOST.logit(share)) + 1e-9 * _NORMAL_GRID
        self.table = Tabulated.through(Unbounding.of(low, high), _NORMAL_GRID[0], _STEP, knots)
        levels, counts = np.unique(values, return_counts=True)
        self.atoms, masses = levels[atoms_among(counts)], counts[atoms_among(counts)] / len(t)
        places = np.clip(scale.forward(self.atoms, HOST)[0], first, last)
        up_to = cdf[where.searchsorted(places, "right") - 1]
        self.cuts = np.clip([up_to - masses, up_to], 0, 1)

    @property
    def support(self) -> tuple[Scalar, Scalar]:
        return self.table.support

    def __repr__(self) -> str:
        return "KernelDensity(low={}, high={})".format(*self.support)

    def _from_normal(self, u: Any, xp: Any) -> Array:
        x = self.table._from_normal(u, xp)
        for atom, (low, high) in zip(self.atoms, xp.ndtri(self.cuts).T, strict=True):
            x = xp.where((u >= low) & (u <= high), atom, x)
        return x

    def _to_normal(self, x: Any, xp: Any) -> Array:
        return self._with_atoms(self.table._to_normal, xp.ndtri(self.cuts.mean(axis=0)), x, xp)

    def _log_pdf(self, x: Any, xp: Any) -> Array:
        # The table's density vanishes at the very ends, where a row of the data can lie.
        for end, near in zip(self.support, self.table._from_normal(_NEAR_ENDS, xp), strict=True):
            x = xp.where((x == end) & xp.all(self.atoms != end), near, x)
        return self._with_atoms(self.table._log_pdf, xp.log(self.cuts[1] - self.cuts[0]), x, xp)

    def _with_atoms(self, formula: Callable[..., Array], at_atoms: Any, x: Any, xp: Any) -> Array:
        """As for a `Discrete` input, a repeated value stands for the middle of its probability."""
        smooth, (low, high) = x, self.support
        for atom in self.atoms:  # where the formula's slope would be infinite
            smooth = xp.where(x == atom, 0.43 * low + 0.57 * high, smooth)
        values = formula(smooth, xp)
        for atom, value in zip(self.atoms, at_atoms, strict=True):
            values = xp.where(x == atom, value, values)
        return values


def _spread(ordered: Float[np.ndarray, " n"]) -> float:
    quarter = len(ordered) // 4
    quartiles = (ordered[-1 - quarter] - ordered[quarter]) / 1.349
    std = ordered.std()
    return min(std, quartiles) if quartiles > 1e-8 * std else std


def compressed_scale(ordered: Float[np.ndarray, " n"], positive: bool = True) -> Unbounding:
    """Logarithmic for positive data that it makes more symmetric, else so in the tails alone."""

    def skew(column: np.ndarray) -> float:
        standard = (column - column.mean()) / column.std()
        return abs(standard**2 @ standard) / len(column)

    wide = positive and ordered[0] > 1e-30 * ordered[-1] > 0 and ordered[-1] > 10 * ordered[0]
    if wide and skew(ordered) > max(1, skew(np.log(ordered))):
        return Unbounding.of(0, math.inf)
    return Unbounding.of(-math.inf, math.inf, ordered[len(ordered) // 2], 3 * _spread(ordered))


def _bandwidths(ordered: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    # The rate that suits a distribution function. Silverman's n^(-1/5) suits a density, and
    # would inflate every variance by 13% at 100 rows.
    n = len(ordered)
    neighbours = min(max(round(n ** (2 / 3)), 1), n // 2)
    spans = np.pad(ordered[neighbours:] - ordered[:-neighbours], neighbours, constant_values=np.inf)
    crowded = np.minimum(spans[:n], spans[neighbours:]) / 2
    return np.minimum(0.9 * _spread(ordered) * n ** (-1 / 3), crowded)


def atoms_among(counts: Int[np.ndarray, " levels"]) -> Bool[np.ndarray, " levels"]:
    """Which of a column's values are repeated so often that they have a mass of their own."""
    return counts >= max(5, counts.sum() / 20)


def _smoothed_cdf(
    ordered: Float[np.ndarray, " n"], first: float, last: float, smoothing: float
) -> tuple[Float[np.ndarray, " k"], Float[np.ndarray, " k"]]:
    """Probabilities, and the places at which they are reached."""
    edges = np.linspace(first, last, _CELLS + 1)
    levels, level, counts = np.unique(ordered, return_inverse=True, return_counts=True)
    is_atom = atoms_among(counts)
    loose = ~is_atom[level]
    cell_width = (last - first) / _CELLS
    cell = np.clip((ordered[loose] - first) / cell_width, 0, _CELLS - 1).astype(int)
    widths = np.maximum(smoothing * _bandwidths(ordered)[loose] / cell_width, 2)
    # Bandwidths come in halvings of the widest, each applied by one mirrored transform.
    widest = widths.max(initial=2)
    halvings = np.rint(np.log2(widest / widths))
    frequency = np.pi * np.arange(_CELLS + 1) / _CELLS
    spectrum = np.zeros(_CELLS + 1, complex)
    for times in np.unique(halvings):
        binned = np.bincount(cell[halvings == times], minlength=_CELLS)
        kernel = np.exp(-0.5 * (frequency * widest / 2**times) ** 2)
        spectrum += np.fft.rfft(np.r_[binned, binned[::-1]]) * kernel
    mass = np.r_[0, np.cumsum(np.maximum(np.fft.irfft(spectrum)[:_CELLS], 0))]
    atoms = np.clip(levels[is_atom], first, last)
    where = np.r_[atoms, atoms, edges]
    jumps = np.r_[0 * atoms, counts[is_atom], 0 * edges]
    order = np.argsort(where, kind="stable")
    cdf = np.interp(where[order], edges, mass) + np.cumsum(jumps[order])
    return cdf / cdf[-1], where[order]


def infer_marginal(column: Float[np.ndarray, " n"], bounds: Bounds = UNBOUNDED) -> Marginal:
    """A kernel density, unless the column is constant, repeats a few levels or is flat."""
    levels, counts = np.unique(column, return_counts=True)
    if is_constant(column):
        return Constant(levels[0])
    if len(levels) <= min(FEW_LEVELS, len(column) // 2):
        return Discrete(levels, counts)
    low, high = (end if math.isfinite(end) else None for end in bounds)
    return _uniform_fit(np.sort(column), bounds) or KernelDensity(column, low, high)


def just_beyond(ordered: Float[np.ndarray, " n"], bounds: Bounds) -> Bounds:
    """The bounds, and in place of an open one the likely end of a flat distribution."""
    gap = 0.75 * np.ptp(ordered) / (len(ordered) - 1)
    near = keeping_sign(ordered, ordered[0] - gap, ordered[-1] + gap)
    low, high = np.where(np.isfinite(bounds), bounds, near).tolist()
    return low, high


def _uniform_fit(ordered: Float[np.ndarray, " n"], bounds: Bounds) -> Uniform | None:
    """Most simulator runs are uniform, and Legendre polynomials give far sparser fits there."""
    n, (low, high) = len(ordered), just_beyond(ordered, bounds)
    p = (ordered - low) / (high - low)
    # Kolmogorov's distance and the variance, each well within its sampling error.
    close = abs(p - (np.arange(n) + 0.5) / n).max() < 1.2 / n**0.5
    return (
        Uniform(low, high)
        if n >= 20 and close and abs(12 * p.var() - 1) < min(1.8 / n**0.5, 0.2)
        else None
    )


def keeping_sign(ordered: Float[np.ndarray, " n"], low: float, high: float) -> Bounds:
    """Data that never change sign are most likely a quantity that cannot."""
    return max(low, 0.0) if ordered[0] >= 0 else low, min(high, 0.0) if ordered[-1] <= 0 else high


def is_constant(values: Float[np.ndarray, "n ..."]) -> Any:
    """Whether each column varies by no more than rounding does."""
    return np.ptp(values, axis=0) <= 8 * np.finfo(float).eps * abs(values).max(axis=0)
