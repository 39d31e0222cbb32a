"""Any continuous distribution, as a table of its map from standard normal space."""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jaxuq._core.archive import storable
from jaxuq._core.arrays import HOST, Array, Scalar
from jaxuq._core.errors import InputError

from ._marginal import LOG_SQRT_2PI, Marginal, confine

_STEP = 1 / 64
_REACH = 12

Curve = Callable[[np.ndarray], np.ndarray]


@storable
class Unbounding(eqx.Module):
    """A smooth increasing map from a support onto the real line, in which tails are gentle."""

    low: float
    high: float
    centre: float
    spread: float
    closed: tuple[bool, bool] = eqx.field(static=True)

    @classmethod
    def of(cls, low: float, high: float, centre: float = 0.0, spread: float = 1.0) -> "Unbounding":
        closed = math.isfinite(low), math.isfinite(high)
        return cls(float(low), float(high), float(centre), float(spread), closed)

    def forward(self, x: Any, xp: Any) -> tuple[Any, Any]:
        """The coordinate and its derivative."""
        if not any(self.closed):
            z = (x - self.centre) / self.spread
            return xp.arcsinh(z), 1 / (self.spread * xp.hypot(1.0, z))
        t = slope = 0.0
        if self.closed[0]:
            t, slope = xp.log(x - self.low), 1 / (x - self.low)
        if self.closed[1]:
            t, slope = t - xp.log(self.high - x), slope + 1 / (self.high - x)
        return t, slope

    def inverse(self, t: Any, xp: Any) -> Any:
        if all(self.closed):
            gap = (self.high - self.low) * xp.expit(xp.where(t < 0, t, -t))
            return xp.where(t < 0, self.low + gap, self.high - gap)
        if self.closed[0]:
            return self.low + xp.exp(t)
        if self.closed[1]:
            return self.high - xp.exp(-t)
        return self.centre + self.spread * xp.sinh(t)


@storable
class Tabulated(Marginal):
    """A monotone rational-quadratic spline through quantiles at even steps in normal space.

    The spline has a closed-form inverse, so the two maps undo each other to rounding. It
    continues as a straight line beyond the table.
    """

    coordinate: Unbounding
    start: float
    step: float
    knots: Float[np.ndarray, " k"]
    slopes: Float[np.ndarray, " k"]

    @classmethod
    def through(
        cls, coordinate: Unbounding, start: float, step: float, knots: Float[np.ndarray, " k"]
    ) -> "Tabulated":
        rises = np.diff(knots)
        slopes = np.r_[rises[0], 2 / (1 / rises[:-1] + 1 / rises[1:]), rises[-1]]
        # Fourth-order differences where the curve is smooth; the harmonic mean at kinks.
        precise = (7 * (rises[1:-2] + rises[2:-1]) - rises[:-3] - rises[3:]) / 12
        slopes[2:-2] = np.where(abs(precise / slopes[2:-2] - 1) < 0.1, precise, slopes[2:-2])
        return cls(coordinate, float(start), step, knots, slopes)

    @classmethod
    def from_quantiles(
        cls, lower: Curve, upper: Curve, cdf: Curve, sf: Curve, support: tuple[float, float]
    ) -> "Tabulated":
        """Tabulate as far into each tail as the inverse functions undo the forward ones."""
        half = _REACH * round(1 / _STEP)
        tail = HOST.ndtr(_STEP * np.arange(-half, 1))
        with np.errstate(all="ignore"):
            left, right = lower(tail), upper(tail[:-1])[::-1]
            x = np.r_[left, right]
            recovered = np.r_[cdf(left) / tail, sf(right) / tail[-2::-1]]
            coordinate = Unbounding.of(*support, x[half], x[half + 64] - x[half - 64])
            knots = coordinate.forward(x, HOST)[0]
            # Rounding x alone moves the probability by about this share.
            rounding = abs(np.spacing(x) / np.gradient(x)) * _STEP * _REACH
            sound = np.isfinite(knots) & (abs(recovered - 1) < 1e-6 + np.minimum(rounding, 1e-3))
            sound[1:] &= np.diff(knots) > 0
        faults = np.flatnonzero(~sound)
        first = faults[faults <= half].max(initial=-1) + 1
        stop = faults[faults >= half].min(initial=len(x))
        if stop - first < 8:
            raise InputError(
                "This distribution cannot be tabulated: its quantile function is undefined or "
                "flat near the median. Check its parameters."
            )
        return cls.through(coordinate, _STEP * (first - half), _STEP, knots[first:stop])

    def widened(self) -> "Tabulated":
        """The same map, from a table whose length does not depend on where the tails gave out."""
        before = max(round((self.start + _REACH) / self.step), 0)
        after = max(round(2 * _REACH / self.step) + 1 - before - len(self.knots), 0)
        left = self.knots[0] + self.slopes[0] * np.arange(-before, 0)
        right = self.knots[-1] + self.slopes[-1] * np.arange(1, after + 1)
        knots, slopes = np.r_[left, self.knots, right], np.pad(self.slopes, (before, after), "edge")
        return Tabulated(self.coordinate, self.start - before * self.step, self.step, knots, slopes)

    @property
    def parameters(self) -> dict[str, Scalar]:
        return {}

    @property
    def support(self) -> tuple[Scalar, Scalar]:
        return self.coordinate.low, self.coordinate.high

    def __repr__(self) -> str:
        return f"Tabulated(support={self.support})"

    def _cell(self, index: Any, xp: Any) -> tuple[Any, Any, Any, Any, Any]:
        index = xp.clip(index, 0, len(self.knots) - 2)
        knots, slopes = xp.asarray(self.knots), xp.asarray(self.slopes)
        base = knots[index]
        return index, base, knots[index + 1] - base, slopes[index], slopes[index + 1]

    def _from_normal(self, u: Any, xp: Any) -> Array:
        position = (u - self.start) / self.step
        whole = xp.clip(position, 0, len(self.knots)).astype(np.int32)
        index, base, rise, left, right = self._cell(whole, xp)
        part = confine(position - index, 0.0, 1.0, xp)
        mixed = part * (1 - part)
        t = base + rise * (rise * part**2 + left * mixed) / (
            rise + (left + right - 2 * rise) * mixed
        )
        beyond = (position - index - part) * xp.where(part < 0.5, left, right)
        return self.coordinate.inverse(t + beyond, xp)

    def _invert(self, x: Any, xp: Any) -> tuple[Any, Any]:
        """u and du/dx."""
        t, stretch = self.coordinate.forward(confine(x, *self.support, xp), xp)
        index, base, rise, left, right = self._cell(xp.searchsorted(self.knots, t) - 1, xp)
        height = confine(t - base, 0.0, rise, xp)
        bend = left + right - 2 * rise
        a, b = rise * (rise - left) + height * bend, rise * left - height * bend
        part = 2 * rise * height / (b + xp.sqrt(b**2 + 4 * a * rise * height))
        mixed = part * (1 - part)
        slope = right * part**2 + 2 * rise * mixed + left * (1 - part) ** 2
        slope = slope * (rise / (rise + bend * mixed)) ** 2
        u = self.start + self.step * (index + part + (t - base - height) / slope)
        return u, self.step * stretch / slope

    def _to_normal(self, x: Any, xp: Any) -> Array:
        return self._invert(x, xp)[0]

    def _log_pdf(self, x: Any, xp: Any) -> Array:
        u, derivative = self._invert(x, xp)
        return xp.where(xp.isinf(u), -np.inf, xp.log(derivative) - u**2 / 2 - LOG_SQRT_2PI)
