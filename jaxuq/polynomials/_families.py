"""For each input, the polynomials that are orthonormal under its marginal."""

import dataclasses
import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float, Int

from jaxuq import inputs as marginals
from jaxuq._core.archive import storable
from jaxuq._core.arrays import HOST, Array, backend, is_traced
from jaxuq._core.errors import InputError
from jaxuq.inputs import Inputs, Marginal

_EVEN = (np.arange(500) + 0.5) / 500


@storable
class Families(eqx.Module):
    """Recurrences b[k] p[k+1] = (z - a[k]) p[k] - b[k-1] p[k-1], one for each input.

    The variable z, the germ, is the input shifted and scaled. Where `logged`, its logarithm is
    taken first, and where `squashed`, arcsinh((x - centre) / spread).
    """

    kinds: tuple[str, ...] = eqx.field(static=True)
    logged: tuple[bool, ...] = eqx.field(static=True)
    squashed: tuple[bool, ...] = eqx.field(static=True)
    centre: Float[Array, " d"]
    spread: Float[Array, " d"]
    shift: Float[Array, " d"]
    scale: Float[Array, " d"]
    a: Float[Array, "degree d"]
    b: Float[Array, "degree d"]
    max_degree: Int[Array, " d"]
    # Germs beyond which each polynomial continues as a straight line, and its slopes there.
    limits: Float[Array, "2 d"] | None = None
    slopes: Float[Array, "2 rows"] | None = None

    def germs(self, x: Float[Array, "n d"]) -> Float[Array, "d n"]:
        xp = backend(self, x)
        z = x.T
        with np.errstate(all="ignore"):
            if any(self.logged):
                logged = np.array(self.logged)[:, None]
                z = xp.where(logged, xp.log(xp.where(logged, z, 1.0)), z)
            if any(self.squashed):
                squashed = xp.arcsinh((z - self.centre[:, None]) / self.spread[:, None])
                z = xp.where(np.array(self.squashed)[:, None], squashed, z)
        return (z - self.shift[:, None]) * (1 / self.scale[:, None])

    def points(self, z: Float[np.ndarray, "d n"]) -> Float[np.ndarray, "n d"]:
        """The inverse of `germs`."""
        x, squashed, logged = z.T * self.scale + self.shift, list(self.squashed), list(self.logged)
        x[:, squashed] = self.centre[squashed] + self.spread[squashed] * np.sinh(x[:, squashed])
        x[:, logged] = np.exp(x[:, logged])
        return np.asarray(x)

    def germs_along(self, column: int, values: Float[np.ndarray, " n"]) -> Float[np.ndarray, "d n"]:
        """Germs at these values of one input. The other inputs' germs are 0."""
        x = np.ones((len(values), len(self.kinds)))
        x[:, column] = values
        return np.where(np.arange(x.shape[1])[:, None] == column, self.germs(x), 0.0)

    def table(self, z: Float[Array, "d n"]) -> Float[Array, "rows n"]:
        """Row `k * d + i` is input i's polynomial of degree k, in the precision of `z`."""
        xp = backend(self, z)
        if self.limits is not None:
            low, high = xp.asarray(self.limits, dtype=z.dtype)[..., None]
            slopes = xp.asarray(self.slopes, dtype=z.dtype).reshape(2, -1, len(z), 1)
            held = xp.clip(z, low, high)
            straight = xp.where((z < held)[None], slopes[0], slopes[1]) * (z - held)[None]
            return self.unlimited().table(held) + straight.reshape(slopes[0].size, z.shape[1])
        a, b = (xp.asarray(part, dtype=z.dtype)[..., None] for part in (self.a, self.b))
        b = b + (b == 0)  # where a stack of families was padded
        steps = a, 1 / b, xp.concatenate([0 * b[:1], b[:-1]]) / b
        ones = xp.ones_like(z)

        def advance(pair: tuple[Any, Any], step: tuple[Any, ...]) -> tuple[tuple[Any, Any], Any]:
            following = (z - step[0]) * step[1] * pair[1] - step[2] * pair[0]
            return (pair[1], following), following

        state = ones, ones
        if xp is not HOST:
            rows = xp.concatenate([ones[None], jax.lax.scan(advance, state, steps)[1]])
        else:
            rows = np.ones((len(a) + 1, *z.shape), z.dtype)
            for degree, step in enumerate(zip(*steps, strict=True), 1):
                state, rows[degree] = advance(state, step)
        return rows.reshape((len(a) + 1) * len(z), z.shape[1])

    def unlimited(self) -> "Families":
        return self if self.limits is None else dataclasses.replace(self, limits=None, slopes=None)

    def straight_beyond(
        self, limits: Float[np.ndarray, "2 d"], inner: Float[np.ndarray, "2 d"]
    ) -> "Families":
        """Continued past each finite limit along the chord from `inner`."""
        ends = np.where(np.isfinite(limits), limits, inner + 1)
        rise = (self.table(ends.T) - self.table(inner.T)).T.reshape(2, -1, ends.shape[1])
        return dataclasses.replace(
            self, limits=limits, slopes=(rise / (ends - inner)[:, None]).reshape(2, -1)
        )

    def up_to(self, degree: int) -> "Families":
        reached = np.minimum(self.max_degree, degree)
        slopes = None if self.slopes is None else self.slopes[:, : (degree + 1) * len(reached)]
        return dataclasses.replace(
            self, a=self.a[:degree], b=self.b[:degree], max_degree=reached, slopes=slopes
        )


class _Family(NamedTuple):
    kind: str
    shift: Any
    scale: Any
    a: Float[np.ndarray, " degree"]
    b: Float[np.ndarray, " degree"]
    logged: bool = False
    squashed: bool = False
    centre: float = 0.0
    spread: float = 1.0


def families(inputs: Inputs, degree: int, compress: bool = False) -> Families:
    """The families of `inputs`' marginals up to `degree`; the copula plays no part.

    With `compress`, a skewed kernel density gets polynomials on a compressed scale.
    """
    if is_traced(inputs):
        raise InputError("inputs must be concrete to build a basis; build it outside jit.")
    degree = max(degree, 1)
    kinds, shift, scale, a, b, logged, squashed, centre, spread = zip(
        *(_family(marginal, degree, compress) for marginal in inputs.marginals), strict=True
    )
    # A marginal of few values has few polynomials. The rest of its recurrence is never used.
    filled_a, filled_b = np.zeros((degree, len(inputs))), np.ones((degree, len(inputs)))
    for column, (diagonal, off_diagonal) in enumerate(zip(a, b, strict=True)):
        filled_a[: len(diagonal), column], filled_b[: len(diagonal), column] = (
            diagonal,
            off_diagonal,
        )
    reached = np.array([len(diagonal) for diagonal in a])
    centre, spread, shift, scale = np.array([centre, spread, shift, scale], dtype=float)
    return Families(
        kinds, logged, squashed, centre, spread, shift, scale, filled_a, filled_b, reached
    )


def _family(m: Marginal, degree: int, compress: bool) -> _Family:
    k = np.arange(1.0, degree + 1)
    legendre, hermite = (0 * k, k / np.sqrt(4 * k**2 - 1)), (0 * k, np.sqrt(k))
    match m:
        case marginals.Constant():
            return _Family("constant", m.value, 1.0, k[:0], k[:0])
        case marginals.Uniform():
            return _Family("Legendre", *_centre_and_radius(m.low, m.high), *legendre)
        case marginals.LogUniform():
            ends = math.log(m.low), math.log(m.high)
            return _Family("Legendre", *_centre_and_radius(*ends), *legendre, logged=True)
        case marginals.Normal():
            return _Family("Hermite", m.mean, m.std, *hermite)
        case marginals.LogNormal():
            return _Family("Hermite", m.log_mean, m.log_std, *hermite, logged=True)
        case marginals.Exponential():
            return _Family("Laguerre", 0.0, 1 / m.rate, *_laguerre(1.0, k))
        case marginals.Gamma():
            return _Family("Laguerre", 0.0, m.scale, *_laguerre(float(m.shape), k))
        case marginals.Beta():
            return _Family("Jacobi", *_centre_and_radius(m.low, m.high), *_jacobi(m, k))
    nodes, weights = m.quadrature()
    if isinstance(m, marginals.Student) or _has_heavy_tail(m) or (compress and is_skewed(m)):
        compression = _compression(m)
        family = _stieltjes(compression.forward(nodes, HOST)[0], weights, degree)
        logged = compression.closed[0]
        return family._replace(
            logged=logged, squashed=not logged, centre=compression.centre, spread=compression.spread
        )
    return _stieltjes(nodes, weights, degree)


def _compression(marginal: Marginal) -> Any:
    """The logarithm only if the marginal stays clear of zero, where it would be infinite."""
    low, median, high = marginal.from_normal(np.array([-6.0, 0, 6]))
    clear = marginal.support[0] > 0 or (
        low > 0 and np.log(median / low) < 1.3 * np.log(high / median)
    )
    return marginals.compressed_scale(np.asarray(marginal.quantile(_EVEN)), bool(clear))


def is_skewed(marginal: Marginal) -> bool:
    """Whether this is an estimated marginal that a compressed scale would change much."""
    if not isinstance(marginal, marginals.KernelDensity | marginals.Truncated):
        return False
    compression = _compression(marginal)
    reach = abs(marginal.from_normal(np.array([-6.0, 6])) - compression.centre).max()
    return compression.closed[0] or reach > 2.5 * compression.spread


def _centre_and_radius(low: Any, high: Any) -> tuple[float, float]:
    return (low + high) / 2, (high - low) / 2


def _laguerre(shape: float, k: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return 2 * (k - 1) + shape, np.sqrt(k * (k + shape - 1))


def _jacobi(marginal: marginals.Beta, k: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    p, q = marginal.alpha, marginal.beta
    s = 2 * k + p + q - 2
    # The general formulas are 0/0 in their first entries for some shapes.
    a = np.r_[(p - q) / (p + q), (p - q) * (p + q - 2) / (s * (s + 2))[:-1]]
    ratio = np.r_[1.0, (k + p + q - 2)[1:] / (s - 1)[1:]]
    return a, np.sqrt(4 * k * (k + p - 1) * (k + q - 1) * ratio / (s**2 * (s + 1)))


def _has_heavy_tail(marginal: Marginal) -> bool:
    """Whether a tail is clearly heavier than exponential, so that powers of x converge badly."""
    if isinstance(marginal, marginals.Discrete):
        return False
    far_low, low, median, high, far_high = marginal.from_normal(np.array([-12.0, -6, 0, 6, 12]))
    # An exponential tail is 4 times as far out at 12 standard deviations as at 6.
    return not (far_high - median <= 6 * (high - median) and median - far_low <= 6 * (median - low))


def _stieltjes(
    nodes: Float[np.ndarray, " k"], weights: Float[np.ndarray, " k"], degree: int
) -> _Family:
    """The recurrence of any marginal, by the Lanczos process on its quadrature rule."""
    mean = weights @ nodes
    std = math.sqrt(weights @ (nodes - mean) ** 2) or 1.0
    z = (nodes - mean) / std
    degree = min(degree, len(nodes) - 1)
    a, b = np.empty(degree), np.empty(degree)
    vectors = np.empty((degree + 1, len(nodes)))
    vectors[0] = np.sqrt(weights)
    for k in range(degree):
        following = z * vectors[k]
        a[k] = following @ vectors[k]
        for _ in range(2):  # twice keeps them orthogonal to rounding
            following -= (vectors[: k + 1] @ following) @ vectors[: k + 1]
        b[k] = np.linalg.norm(following)
        if b[k] < 1e-7:  # the mass lies on k + 1 points
            return _Family("arbitrary", mean, std, a[:k], b[:k])
        vectors[k + 1] = following / b[k]
    return _Family("arbitrary", mean, std, a, b)
