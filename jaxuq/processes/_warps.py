"""Monotone maps of the inputs and of the output, under which a model is easier to fit."""

from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jaxuq._core.archive import storable
from jaxuq._core.arrays import HOST, Array, backend


def warped(z: Float[Array, "d n"], skew: Any, focus: Any) -> Float[Array, "d n"]:
    """The integral from 0 of 1 / hypot(1 + skew z, focus z), for each standardised input.

    It is z if both are small, a logarithm if `skew` is the larger, and otherwise an S.
    """
    xp = backend(z, skew, focus)
    skew, focus = skew[:, None], focus[:, None]
    square = skew**2 + focus**2
    return (xp.arcsinh((square * z + skew) / focus) - xp.arcsinh(skew / focus)) / xp.sqrt(square)


def warp_slopes(
    z: Float[np.ndarray, "d n"], u: Float[np.ndarray, "d n"], skew: np.ndarray, focus: np.ndarray
) -> tuple[Float[np.ndarray, "d n"], Float[np.ndarray, "d n"]]:
    """Derivatives of `u = warped(z, ...)` with respect to skew and to the logarithm of focus."""
    skew, focus = skew[:, None], focus[:, None]
    square, speed = skew**2 + focus**2, 1 / np.hypot(1 + skew * z, focus * z)
    by_skew = speed * (2 * skew * z + 1) - 1 - skew * u
    by_focus = speed * ((focus**2 - skew**2) * z - skew) + skew - focus**2 * u
    return by_skew / square, by_focus / square


# How far past the extreme outputs a power is followed, as a factor.
_REACH = 3.0


@storable
class PowerMap(eqx.Module):
    """Box and Cox's transform of s = (y - origin) / scale, made straight some way past `limits`.

    So it maps the whole line onto itself, and no prediction can blow up.
    """

    origin: Float[Array, ""]
    scale: Float[Array, ""]
    limits: Float[Array, " 2"]
    power: Float[Array, ""]

    @classmethod
    def around(cls, y: Float[Array, " n"], power: Any = 1.0) -> "PowerMap":
        """Of y itself if it has one sign, and otherwise from a little below its least value."""
        xp = backend(y)
        low, high = y.min(), y.max()
        below = low - (xp.median(y) - low) / 2 - 1e-3 * (high - low) - (high == low)
        origin = xp.where((low > 0) | (high < 0), 0.0, below)
        scale = xp.exp(xp.log(abs(y - origin)).mean()) * xp.where(high < 0, -1, 1)
        s = (y - origin) / scale
        limits = xp.stack([s.min(), s.max()])
        return cls(origin, scale, limits, backend(power).asarray(power, dtype=float))

    def _safe_power(self, xp: Any) -> Any:
        return xp.where(xp.abs(self.power) < 1e-12, 1e-12, self.power)

    def _curve(self, s: Any, xp: Any) -> Any:
        power = self._safe_power(xp)
        return xp.expm1(power * xp.log(s)) / power

    def forward(self, y: Float[Array, "*n"]) -> Float[Array, "*n"]:
        """For the outputs that the map was made around."""
        return self._curve((y - self.origin) / self.scale, backend(self, y))

    def inverse(self, t: Float[Array, "*n"]) -> Float[Array, "*n"]:
        xp = backend(self, t)
        power = self._safe_power(xp)
        # Neither the output nor its slope may grow much before the curve turns straight.
        reach = _REACH ** (np.array([-1, 1]) / xp.maximum(abs(1 - power), 1))
        held = xp.clip(t, *self._curve(self.limits * reach, xp))
        log = xp.log1p(xp.maximum(power * held, 1e-15 - 1)) / power
        return self.origin + self.scale * (xp.exp(log) + xp.exp((1 - power) * log) * (t - held))

    def power_slope(self, y: Float[np.ndarray, "*n"]) -> Float[np.ndarray, "*n"]:
        """The derivative of `forward` with respect to the power."""
        log = np.log((y - self.origin) / self.scale)
        if np.abs(self.power * log).max() < 1e-5:
            return log**2 / 2
        return (log * np.exp(self.power * log) - self._curve(np.exp(log), HOST)) / self.power
