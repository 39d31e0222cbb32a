"""A correlation as a function of distance, and how it extends to many inputs."""

import abc
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxuq._core import evaluate
from jaxuq._core.arrays import HOST, Array, as_floats, backend, is_traced, safe_sqrt
from jaxuq._core.errors import InputError, check_choice
from jaxuq._core.tracing import trace

Distances = Float[Array, "*pairs"]
_STATIC = {"static": True}


# Not an Equinox module, whose methods take 30 microseconds to look up.
@dataclass(frozen=True, kw_only=True)
class Kernel(abc.ABC):
    """Subclass this and write `correlation` with `jax.numpy`, to use a kernel of your own.

    `form` says how inputs combine. "product" multiplies their correlations. "radial" takes the
    correlation of their Euclidean distance. "anova" multiplies 1 - w + w k, with a share w fitted
    for each input, and so learns which inputs matter and how little they interact. An
    `isotropic` kernel has one length for all inputs, in units of their standard deviations.
    """

    form: Literal["product", "radial", "anova"] = field(default="product", metadata=_STATIC)
    isotropic: bool = field(default=False, metadata=_STATIC)

    def __post_init__(self) -> None:
        check_choice("form", self.form, ["product", "radial", "anova"])

    @abc.abstractmethod
    def correlation(self, h: Distances) -> Distances:
        """At distances `h` >= 0, in units of the length. It must be 1 at 0."""

    def __call__(
        self, a: Float[Array, "n d"], b: Float[Array, "m d"], lengths: Any = 1.0
    ) -> Float[Array, "n m"]:
        """The correlations between two tables of points."""
        a, b = as_floats("a", a), as_floats("b", b)
        if a.ndim != 2 or a.shape[1:] != b.shape[1:]:
            raise InputError(f"a and b must be (n, d) and (m, d), not {a.shape} and {b.shape}.")
        scale = as_floats("lengths", lengths).reshape(-1, 1)
        return self.resolved().matrix(a.T / scale, b.T / scale)

    def resolved(self) -> "Resolved":
        """A snapshot with derivatives, which later edits to the code or its globals leave alone."""

        def with_slope(h: Any) -> Any:
            return jnp.stack(jax.jvp(self.correlation, (h,), (jnp.ones_like(h),)))

        traced = trace(lambda h: with_slope(h)[:, 0], (1,))
        (at_zero, slope), (_, curvature) = jax.jvp(
            lambda h: traced(h)[0], (np.zeros((1, 1)),), (np.ones((1, 1)),)
        )
        if not is_traced(at_zero) and not abs(at_zero - 1) < 1e-9:
            raise InputError(f"A kernel's correlation must be 1 at distance 0, not {at_zero}.")
        curvature = jnp.where((slope == 0) & jnp.isfinite(curvature), curvature, 0)
        return CustomKernel(traced, curvature, form=self.form, isotropic=self.isotropic)


class Resolved(Kernel):
    """A kernel that knows its own derivative, on either backend.

    Its methods take distances multiplied by `rate`, which saves a product for every pair.
    """

    rate: ClassVar[float]
    # The second derivative at 0, where there is one.
    curvature: Any

    @abc.abstractmethod
    def split(self, h: Distances, xp: Any) -> tuple[Any, Any]:
        """The correlation as factor * exp(-exponent), so that all inputs share one exp."""

    @abc.abstractmethod
    def decay(self, h: Float[np.ndarray, "*pairs"]) -> Any:
        """Minus the derivative of the correlation's logarithm, over `h`. Finite at 0."""

    def stiffness(self, h: Distances) -> Any:
        """Minus the second derivative of the correlation's logarithm; None if that is unknown.

        A process has slopes only if it is finite at 0.
        """
        return None

    @property
    def name(self) -> str:
        return type(self).__name__

    def resolved(self) -> "Resolved":
        return self

    def correlation(self, h: Distances) -> Distances:
        return self.value(self.rate * as_floats("h", h), backend(self, h))

    def value(self, h: Distances, xp: Any) -> Distances:
        factor, exponent = self.split(h, xp)
        return factor * xp.exp(-exponent)

    def gaps(self, u: Float[Array, "d n"], v: Float[Array, "d m"]) -> Iterator[Any]:
        """One input at a time, which XLA fuses into one loop and NumPy keeps in cache."""
        if is_traced(u, v):
            return (a[:, None] - b[None] for a, b in zip(u * self.rate, v * self.rate, strict=True))
        # As a product of [a, 1] and [1, -b], which is four times quicker than broadcasting.
        left, right = np.ones((*u.shape, 2)), np.ones((len(v), 2, v.shape[1]))
        left[..., 0], right[:, 1] = u * self.rate, v * -self.rate
        return map(np.dot, left, right)

    def matrix(
        self, u: Float[Array, "d n"], v: Float[Array, "d m"], shares: Any = None
    ) -> Float[Array, "n m"]:
        """Between points in units of their lengths. Without `shares`, "anova" is "product"."""
        xp = backend(self, u, v, shares)
        if self.form == "radial":
            square: Any = sum(gap * gap for gap in self.gaps(u, v))
            if xp is HOST:
                return self.value(np.sqrt(square), xp)
            # The root has no derivative at 0, where a smooth kernel has two.
            bend = xp.where(square == 0, square * self.curvature / (2 * self.rate**2), 0)
            return self.value(safe_sqrt(square), xp) + bend
        product, total = 1.0, 0.0
        for column, gap in enumerate(self.gaps(u, v)):
            if shares is None:
                factor, exponent = self.split(abs(gap), xp)
                product *= factor
                total += exponent
                if column % 16 == 15:  # before the factors overflow
                    product, total = product * xp.exp(-total), 0.0
            else:
                product *= self.value(abs(gap), xp) * shares[column] + (1 - shares[column])
        return product * xp.exp(-total)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class CustomKernel(Resolved):
    with_slope: evaluate.Kernel
    curvature: Any
    rate, name = 1.0, "custom"

    def _at(self, h: Distances) -> Float[Array, "*pairs 2"]:
        rows = h.reshape(-1, 1)
        if is_traced(self, h):
            return self.with_slope(rows).reshape(*h.shape, 2)
        return evaluate.on_host(self.with_slope, rows).reshape(*h.shape, 2)

    def split(self, h: Distances, xp: Any) -> tuple[Any, Any]:
        return self._at(h)[..., 0], 0.0

    def decay(self, h: Float[np.ndarray, "*pairs"]) -> Any:
        value, slope = np.moveaxis(np.asarray(self._at(h)), -1, 0)
        below = value * h
        return np.divide(-slope, below, out=np.zeros(h.shape), where=abs(below) > 1e-200)
