"""Inputs that take one value, or a list of values."""

from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jaxuq._core.archive import storable
from jaxuq._core.arrays import HOST, Array, Scalar, as_floats
from jaxuq._core.errors import InputError

from ._marginal import Marginal, normal_score, parameter


@storable
class Constant(Marginal):
    """An input that does not vary. It keeps its column, and has no effect on any variance."""

    value: Scalar = eqx.field(converter=parameter)

    @property
    def support(self) -> tuple[Scalar, Scalar]:
        return self.value, self.value

    def cdf(self, x: Scalar) -> Float[Array, "..."]:
        return 1.0 * (as_floats("x", x) >= self.value)

    def quadrature(self) -> tuple[Float[np.ndarray, " k"], Float[np.ndarray, " k"]]:
        return np.array([self.value]), np.ones(1)

    def _from_normal(self, u: Any, xp: Any) -> Array:
        return self.value + xp.zeros_like(u)

    def _to_normal(self, x: Any, xp: Any) -> Array:
        return xp.zeros_like(x)

    def _log_pdf(self, x: Any, xp: Any) -> Array:
        return xp.zeros_like(x)


@storable
class Discrete(Marginal):
    """One of `values`, with probability proportional to `weights` (equal by default).

    `to_normal` gives the middle of a value's probability, and `log_pdf` its log-probability.
    """

    values: Float[np.ndarray, " k"]
    probabilities: Float[np.ndarray, " k"]

    def __init__(self, values: Any, weights: Any = None) -> None:
        values = as_floats("values", values)
        weights = np.ones_like(values) if weights is None else as_floats("weights", weights)
        if values.ndim != 1 or values.shape != weights.shape or not np.isfinite(values).all():
            raise InputError("Discrete takes a list of finite values, and one weight for each.")
        if not (weights >= 0).all() or not 0 < weights.sum() < np.inf:
            raise InputError("Discrete: weights must be finite, not negative and not all zero.")
        self.values, level = np.unique(values[weights > 0], return_inverse=True)
        self.probabilities = np.bincount(level, weights[weights > 0]) / weights.sum()

    @property
    def support(self) -> tuple[Scalar, Scalar]:
        return self.values[0], self.values[-1]

    def __repr__(self) -> str:
        return f"Discrete({len(self.values)} values from {self.values[0]} to {self.values[-1]})"

    def cdf(self, x: Scalar) -> Float[Array, "..."]:
        return self._apply(Discrete._cdf, x)

    def quadrature(self) -> tuple[Float[np.ndarray, " k"], Float[np.ndarray, " k"]]:
        return self.values, self.probabilities

    def _cuts(self, xp: Any) -> tuple[Any, Any]:
        """The probability below and above each gap, from before the first value."""
        zero = HOST.zeros(1)
        below = xp.concatenate([zero, xp.cumsum(self.probabilities)])
        return below, xp.concatenate([xp.cumsum(self.probabilities[::-1])[::-1], zero])

    def _cdf(self, x: Any, xp: Any) -> Array:
        return self._cuts(xp)[0][xp.searchsorted(self.values, x, side="right")]

    def _from_normal(self, u: Any, xp: Any) -> Array:
        cuts = normal_score(*self._cuts(xp), xp)[1:-1]
        return xp.asarray(self.values)[xp.searchsorted(cuts, u)]

    def _quantile(self, p: Any, xp: Any) -> Array:
        return xp.asarray(self.values)[xp.searchsorted(self._cuts(xp)[0][1:-1], p * (1 - 1e-14))]

    def _to_normal(self, x: Any, xp: Any) -> Array:
        below, above = self._cuts(xp)
        left, right = (xp.searchsorted(self.values, x, side=side) for side in ("left", "right"))
        return normal_score((below[left] + below[right]) / 2, (above[left] + above[right]) / 2, xp)

    def _log_pdf(self, x: Any, xp: Any) -> Array:
        index = xp.minimum(xp.searchsorted(self.values, x), len(self.values) - 1)
        return xp.log(xp.asarray(self.probabilities)[index] * (xp.asarray(self.values)[index] == x))
