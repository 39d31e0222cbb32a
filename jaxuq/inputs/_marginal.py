"""What a marginal distribution is."""

import abc
import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import Array, Scalar, as_floats, backend, is_traced
from jaxuq._core.errors import InputError

Module = TypeVar("Module", bound=eqx.Module)

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)

# The trapezoid rule in normal space converges exponentially for smooth quantile functions.
_NORMAL_NODES = np.linspace(-20, 20, 5121)
_NORMAL_WEIGHTS = np.exp(-0.5 * _NORMAL_NODES**2) / np.exp(-0.5 * _NORMAL_NODES**2).sum()


class Marginal(eqx.Module):
    """The distribution of one input. Every method works elementwise, and under jit and grad.

    The maps to and from standard normal space work from the nearer tail, so they stay exact
    where the cumulative probability has rounded to 1.
    """

    def from_normal(self, u: Scalar) -> Float[Array, "..."]:
        return self._apply(type(self)._from_normal, u)

    def to_normal(self, x: Scalar) -> Float[Array, "..."]:
        return self._apply(type(self)._to_normal, x)

    def quantile(self, p: Scalar) -> Float[Array, "..."]:
        return self._apply(type(self)._quantile, p)

    def cdf(self, x: Scalar) -> Float[Array, "..."]:
        u = self.to_normal(x)
        return backend(u).ndtr(u)

    def log_pdf(self, x: Scalar) -> Float[Array, "..."]:
        low, high = self.support
        x = as_floats("x", x)
        density = self._apply(type(self)._log_pdf, x)
        return backend(density, x).where((x < low) | (x > high), -np.inf, density)

    @property
    def support(self) -> tuple[Scalar, Scalar]:
        return -math.inf, math.inf

    def quadrature(self) -> tuple[Float[np.ndarray, " k"], Float[np.ndarray, " k"]]:
        """Nodes and weights for expectations under this distribution."""
        return np.asarray(self.from_normal(_NORMAL_NODES)), _NORMAL_WEIGHTS

    @property
    def parameters(self) -> dict[str, Scalar]:
        """The finite numbers that define it, by the names under which they were given."""
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {name: value for name, value in fields.items() if _is_parameter(value)}

    def with_parameters(self, values: Mapping[str, Scalar]) -> "Marginal":
        """With tracers in place of `parameters`. They must have the same values, as tables stay."""
        return with_fields(self, values)

    def _apply(self, formula: Callable[..., Any], value: Scalar) -> Array:
        xp = backend(self, value)
        with np.errstate(all="ignore"):  # the branch that `where` discards may overflow
            return formula(self, xp.asarray(as_floats("The argument", value)), xp)

    @abc.abstractmethod
    def _from_normal(self, u: Any, xp: Any) -> Array: ...

    @abc.abstractmethod
    def _to_normal(self, x: Any, xp: Any) -> Array: ...

    @abc.abstractmethod
    def _log_pdf(self, x: Any, xp: Any) -> Array: ...

    def _quantile(self, p: Any, xp: Any) -> Array:
        return self._from_normal(xp.ndtri(p), xp)

    def _require(self, condition: Callable[[], Any], requirement: str) -> None:
        if not is_traced(self) and not condition():
            raise InputError(f"{self!r}: {requirement}.")

    def _require_positive(self, *names: str) -> None:
        for name in names:
            value = getattr(self, name)
            if not is_traced(value) and not value > 0:
                raise InputError(f"{type(self).__name__}: {name} must be positive, not {value}.")


class TwoTailed(Marginal):
    """A marginal given by closed forms for each tail and for their inverses."""

    @abc.abstractmethod
    def _tails(self, x: Any, xp: Any) -> tuple[Array, Array]:
        """P(X < x) and P(X > x), for x within the support."""

    @abc.abstractmethod
    def _quantile(self, p: Any, xp: Any) -> Array: ...

    @abc.abstractmethod
    def _upper_quantile(self, q: Any, xp: Any) -> Array:
        """The x with P(X > x) = q."""

    def _from_normal(self, u: Any, xp: Any) -> Array:
        tail = xp.ndtr(xp.where(u < 0, u, -u))
        return xp.where(u < 0, self._quantile(tail, xp), self._upper_quantile(tail, xp))

    def _to_normal(self, x: Any, xp: Any) -> Array:
        return normal_score(*self._tails(confine(x, *self.support, xp), xp), xp)


def _is_parameter(value: Any) -> bool:
    is_number = isinstance(value, float) or getattr(value, "shape", None) == ()
    return is_number and math.isfinite(value)


def with_fields(module: Module, values: Mapping[str, Any]) -> Module:
    """A copy with other values in these fields, made without its constructor."""
    changed = object.__new__(type(module))
    for field in dataclasses.fields(module):
        value = values.get(field.name, getattr(module, field.name))
        object.__setattr__(changed, field.name, value)
    return changed


def normal_score(below: Any, above: Any, xp: Any) -> Array:
    score = xp.ndtri(xp.where(below < above, below, above))
    return xp.where(below < above, score, -score)


def confine(x: Any, low: Scalar, high: Scalar, xp: Any) -> Any:
    """Clip, but keep the whole derivative at the ends, which `clip` would halve."""
    return xp.where(x < low, low, xp.where(x > high, high, x))


def bound(value: Any) -> Scalar:
    """A parameter that may be infinite."""
    number = as_floats("A distribution's parameter", value)
    if number.shape or (not is_traced(number) and np.isnan(number)):
        raise InputError(f"A distribution's parameter must be one number, not {value!r}.")
    return number if is_traced(number) else float(number)


def parameter(value: Any) -> Scalar:
    number = bound(value)
    if isinstance(number, float) and math.isinf(number):
        raise InputError(f"A distribution's parameter must be finite, not {value!r}.")
    return number
