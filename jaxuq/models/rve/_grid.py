"""A periodic grid of trilinear elements with one Gauss point each: the rotated staggered grid.

Displacements sit at the voxels' corners, and strains and stresses at their centres. Fields are
dicts of separate components, which XLA fuses and spreads over cores better than stacked ones. A
component that is missing is zero, and so are the axes that are one voxel long.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import Array

Pair: TypeAlias = tuple[int, int]
Vector: TypeAlias = dict[int, Any]
Tensor: TypeAlias = dict[Pair, Any]

VOIGT_PAIRS: tuple[Pair, ...] = ((0, 0), (1, 1), (2, 2), (1, 2), (0, 2), (0, 1))


def pair(i: int, j: int) -> Pair:
    return min(i, j), max(i, j)


def uniform(strain: Float[Array, "6 ..."]) -> Tensor:
    """From Voigt's order, with engineering shear."""
    return {(i, j): strain[k] / (1 if i == j else 2) for k, (i, j) in enumerate(VOIGT_PAIRS)}


@dataclass(frozen=True)
class Grid:
    shape: tuple[int, ...]
    spacing: tuple[float, ...] = (1.0, 1.0, 1.0)

    @property
    def axes(self) -> tuple[int, ...]:
        """Those along which anything can vary. Arrays have these axes alone."""
        return tuple(axis for axis in range(3) if self.shape[axis] > 1) or (0,)

    @property
    def sides(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self.axes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def wrapped(self, field: Float[Array, "..."], before: int, after: int) -> Float[Array, "..."]:
        """With its periodic neighbours. Whole rows are gathered, which is quicker than `pad`."""
        *rows, length = self.sides
        if not jnp.ndim(field):
            return field
        field = jnp.concatenate([field[..., length - before :], field, field[..., :after]], -1)
        places = np.ix_(*(np.arange(-before, side + after) % side for side in rows))
        return field.at[places].get(mode="promise_in_bounds")

    def slope(self, field: Float[Array, "..."], axis: int | None) -> Float[Array, "..."]:
        """Midway between the values, so one fewer along each axis. Leading axes are a batch."""
        for place, along in enumerate(self.axes, -len(self.axes)):
            low = jax.lax.slice_in_dim(field, 0, -1, axis=field.ndim + place)
            high = jax.lax.slice_in_dim(field, 1, None, axis=field.ndim + place)
            field = high - low if along == axis else high + low
        return field * (0.5 ** len(self.axes) * (1 if axis is None else 2 / self.spacing[axis]))

    def pairs(self, components: Iterable[int]) -> list[Pair]:
        """The strains that these displacements make, and the stresses that act on them."""
        return sorted({pair(i, j) for i in components for j in self.axes})

    def strain(self, displacement: Vector, mean: Tensor | None = None) -> Tensor:
        strain = dict(mean or {})
        for i, field in displacement.items():
            for j in self.axes:
                part = self.slope(field, j) * (1 if i == j else 0.5)
                strain[pair(i, j)] = strain.get(pair(i, j), 0) + part
        return strain

    def divergence(self, stress: Tensor, components: Iterable[int]) -> Vector:
        return {i: sum(self.slope(stress[pair(i, j)], j) for j in self.axes) for i in components}


def stored(compute: Callable[[], Any], moduli: Float[Array, "..."]) -> Any:
    """Keep XLA from computing fields anew for each neighbour that reads them, at twice the time.

    On a CPU it drops `optimization_barrier` before it fuses. It cannot fuse across a branch,
    though, nor know that one on the sign of `moduli` is always taken.
    """
    shapes = jax.eval_shape(compute)
    never = moduli.ravel()[0] < 0
    return jax.lax.cond(never, lambda: jax.tree.map(jnp.zeros_like, shapes), compute)


def total(terms: Iterable[Any]) -> Any:
    """`sum`, which a type checker would take to be an int when there are no terms."""
    return sum(terms)
