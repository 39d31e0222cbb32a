"""Monotone maps of the inputs and of the output, under which a model is easier to fit."""

from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array, backend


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


@storable
class PowerMap(eqx.Module):
    """Box and Cox's transform of s = (y - origin) / scale.

    It is followed to `reach` times past the `limits` of s. Beyond, the output grows only as a
    logarithm, so that no prediction can blow up.
    """

    origin: Float[Array, ""]
    scale: Float[Array, ""]
    limits: Float[Array, " 2"]
    power: Float[Array, ""]
    reach: Any

    @classmethod
    def around(cls, y: Float[Array, " n"], power: Any = 1.0, reach: Any = 1.0) -> "PowerMap":
        """Of y itself if it has one sign, and otherwise from a little below its least value."""
        xp = backend(y)
        low, high = y.min(), y.max()
        below = low - (xp.median(y) - low) / 2 - 1e-3 * (high - low) - (high == low)
        origin = xp.where((low > 0) | (high < 0), 0.0, below)
        scale = xp.exp(xp.log(abs(y - origin)).mean()) * xp.where(high < 0, -1, 1)
        s = (y - origin) / scale
        limits = xp.stack([s.min(), s.max()])
        return cls(origin, scale, limits, backend(power).asarray(power, dtype=float), reach)

    def _safe_power(self, xp: Any) -> Any:
        return xp.where(xp.abs(self.power) < 1e-12, 1e-12, self.power)

    def _curve(self, s: Any, xp: Any) -> Any:
        power = self._safe_power(xp)
        return xp.expm1(power * xp.log(s)) / power

    def forward(self, y: Float[Array, "*n"]) -> Float[Array, "*n"]:
        """For the outputs that the map was made around."""
        return self._curve((y - self.origin) / self.scale, backend(self, y))

    def inverse(self, t: Float[Array, "*n"]) -> tuple[Float[Array, "*n"], Float[Array, "*n"]]:
        """The output, and how much of it lies past the end of the curve."""
        xp = backend(self, t)
        power = self._safe_power(xp)
        # The reach bounds the growth of the slope too.
        ends = self.limits * self.reach ** (np.array([-1, 1]) / xp.maximum(abs(1 - power), 1))
        held = xp.clip(t, *self._curve(ends, xp))
        log = xp.log1p(xp.maximum(power * held, 1e-15 - 1)) / power
        span = ends[1] - ends[0]
        past = self.scale * span * xp.arcsinh(xp.exp((1 - power) * log) * (t - held) / span)
        return self.origin + self.scale * xp.exp(log) + past, past

    def is_tame(self) -> bool:
        """Whether it leaves one end of the outputs enough digits to be told apart."""
        return bool(max(-self.power, self.power - 1) * np.ptp(np.log(self.limits)) < 12)

    def power_slope(self, y: Float[np.ndarray, "*n"]) -> Float[np.ndarray, "*n"]:
        """The derivative of `forward` with respect to the power."""
        log = np.log((y - self.origin) / self.scale)
        if np.abs(self.power * log).max() < 1e-5:
            return log**2 / 2
        return (
            log * np.exp(self.power * log) - np.expm1(self.power * log) / self.power
        ) / self.power
