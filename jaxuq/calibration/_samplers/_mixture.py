"""A mixture that resembles the posterior, from which jumps and the shapes of steps are drawn."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxuq._core.archive import storable
from jaxuq._core.arrays import HOST, Array, backend, is_traced, pad

# Each component is normal but for this share, which is Student's with 4 degrees of freedom.
# A jump could otherwise never leave a tail that is heavier than the mixture's.
_HEAVY = 0.15
Total = TypeVar("Total")


@storable
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Mixture:
    """Only the first `count` components are real, so that one compiled program serves any."""

    count: Any
    weights: Float[Array, " k"]
    means: Float[Array, "k d"]
    roots: Float[Array, "k d d"]
    unroots: Float[Array, "k d d"]
    log_peaks: Float[Array, " k"]

    @classmethod
    def of(cls, weights: Any, means: Any, roots: Any) -> "Mixture":
        weights, roots = np.divide(weights, np.sum(weights)), np.asarray(roots)
        log_peaks = np.log(weights) - np.linalg.slogdet(roots)[1]
        return cls(len(weights), weights, np.asarray(means), roots, np.linalg.inv(roots), log_peaks)

    @classmethod
    def joined(cls, shares: Sequence[float], parts: Sequence["Mixture"]) -> "Mixture":
        weights = [share * part.weights for share, part in zip(shares, parts, strict=True)]
        means, roots = [part.means for part in parts], [part.roots for part in parts]
        return cls.of(*map(np.concatenate, (weights, means, roots)))

    def padded(self, size: int) -> "Mixture":
        arrays = self.weights, self.means, self.roots, self.unroots, self.log_peaks
        return Mixture(self.count, *(pad(array, size) for array in arrays))

    def _fold(self, add: Callable[[Any, Total], Total], first: Total) -> Total:
        """`first` is the total of component 0."""
        if is_traced(self) and len(self.weights) > 1:
            return jax.lax.fori_loop(1, self.count, add, first)
        for component in range(1, len(self.weights)):
            first = add(component, first)
        return first

    def log_density(self, points: Float[Array, "n d"]) -> Float[Array, " n"]:
        xp, half = backend(self, points), points.shape[-1] / 2
        normal = math.log(1 - _HEAVY) - half * math.log(2 * math.pi)
        student = math.log(_HEAVY) + math.lgamma(2 + half) - half * math.log(4 * math.pi)

        def of(k: Any) -> Array:
            white = (points - self.means[k][None]) @ self.unroots[k].T
            square = xp.einsum("nd,nd->n", white, white) if xp is HOST else (white**2).sum(axis=1)
            heavy = student - (2 + half) * xp.log(1 + square / 4)
            return self.log_peaks[k] + _log_sum(normal - square / 2, heavy, xp)

        return self._fold(lambda k, total: _log_sum(total, of(k), xp), of(0))

    def pick(self, uniform: Float[Array, "*n"]) -> Int[Array, "*n"]:
        xp = backend(self, uniform)
        edges = xp.cumsum(self.weights).reshape(-1, *[1] * uniform.ndim)
        return xp.minimum((uniform[None] > edges).sum(axis=0), self.count - 1)

    def shaped(self, picks: Int[Array, " n"], normals: Float[Array, "n d"]) -> Float[Array, "n d"]:
        """Each row times the root of its own component."""
        xp = backend(self, normals)

        def add(k: Any, rows: Array) -> Array:
            return xp.where(picks[:, None] == k, normals @ self.roots[k].T, rows)

        return self._fold(add, normals @ self.roots[0].T)

    @staticmethod
    def stretch(uniforms: Float[Array, "3 n"]) -> Float[Array, " n"]:
        """What turns a normal draw into one of a component."""
        xp = backend(uniforms)
        return xp.where(uniforms[0] < _HEAVY, xp.sqrt(-2 / xp.log(uniforms[1] * uniforms[2])), 1)

    def draw(self, count: int, rng: np.random.Generator) -> Any:
        picks = self.pick(rng.random(count))
        offsets = self.shaped(picks, rng.standard_normal((count, self.means.shape[1])))
        return self.means[picks] + self.stretch(1 - rng.random((3, count)))[:, None] * offsets


def _log_sum(a: Any, b: Any, xp: Any) -> Array:
    """`logaddexp` of finite values, which is several times quicker in this form."""
    return xp.maximum(a, b) + xp.log(1 + xp.exp(-abs(a - b)))
