"""Elements as one pytree, evaluated only at the points that they cover.

Points are dealt into tiles of one element each. The loop over tiles has a length that depends on
the points, which reverse mode cannot follow, so derivatives come from forward mode within it.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Float, Int

from jaxuq import polynomials
from jaxuq._core.arrays import Array, backend, pad
from jaxuq._core.evaluate import Kernel, on_cpu

from ._cuts import Partition


class Stack(NamedTuple):
    """Kernels of one structure, each padded with zeros to the largest."""

    kernels: Kernel
    elements: Int[Array, " e"]


def _is_families(node: Any) -> bool:
    return isinstance(node, polynomials.Families)


def _unnamed(node: Any) -> Any:
    return dataclasses.replace(node, kinds=("",) * len(node.kinds)) if _is_families(node) else node


def _stacked(*leaves: Any) -> Array:
    arrays = [backend(leaf).asarray(leaf) for leaf in leaves]
    for axis, size in enumerate(np.max([array.shape for array in arrays], axis=0)):
        arrays = [pad(array, int(size), axis) for array in arrays]
    return backend(arrays).stack(arrays)


def stacks_of(kernels: Sequence[Kernel], layouts: Sequence[Any]) -> tuple[Stack, ...]:
    """Elements with different `layouts` have arrays that padding cannot match."""
    kernels = [jax.tree.map(_unnamed, kernel, is_leaf=_is_families) for kernel in kernels]
    groups: dict[Any, list[int]] = {}
    for number, (kernel, layout) in enumerate(zip(kernels, layouts, strict=True)):
        groups.setdefault((jax.tree.structure(kernel), layout), []).append(number)
    return tuple(
        Stack(jax.tree.map(_stacked, *(kernels[n] for n in members)), np.array(members))
        for members in groups.values()
    )


def _values(stack: Stack, member: Any, z: Float[Array, "k n"]) -> Float[Array, "n c"]:
    kernel = jax.tree.map(
        lambda leaf: jax.lax.dynamic_index_in_dim(leaf, member, 0, False), stack.kernels
    )
    return kernel(z.T)


def _by_tiles(stack: Stack, weights: Float[Array, "e n"], z: Array, total: Any) -> Any:
    count = z.shape[1]
    size = min(count, 16 if on_cpu() else 1024)
    seen = jnp.cumsum(weights > 0, axis=1, dtype=np.int32)
    ends = jnp.cumsum(-(-seen[:, -1] // size))
    starts = jnp.concatenate([0 * ends[:1], ends[:-1]])

    def add(tile: Array, total: Any) -> Array:
        member = (ends <= tile).sum()
        if count == 1:
            return total + weights[member, :, None] * _values(stack, member, z)
        places, own = (tile - starts[member]) * size + np.arange(size), seen[member]
        # A tile is filled up with its last point, which then gets no weight.
        rows = (own[None] <= jnp.minimum(places, own[-1] - 1)[:, None]).sum(axis=1)
        shares = jnp.where(places < own[-1], weights[member, rows], 0)
        return total.at[rows].add(shares[:, None] * _values(stack, member, z[:, rows]))

    return jax.lax.fori_loop(0, ends[-1], add, total)


def _at_all(stack: Stack, weights: Float[Array, "e n"], z: Array, total: Any) -> Any:
    def add(member: Array, total: Array) -> Array:
        # Far from its runs an element may overflow, and 0 times that is not 0.
        safe = jnp.where(weights[member][None] > 0, z, 0)
        return total + weights[member, :, None] * _values(stack, member, safe)

    return jax.lax.fori_loop(0, len(weights), jax.checkpoint(add), total)


def _sum(loop: Any, partition: Partition, stacks: tuple[Stack, ...], z: Array) -> Array:
    weights = jnp.asarray(partition.weights(z))
    total = jnp.zeros(jax.eval_shape(_values, stacks[0], 0, z).shape)
    for stack in stacks if len(total) else ():
        total = loop(stack, weights[stack.elements], z, total)
    # No element covers a point that is not a number.
    return total + 0 * z.sum(axis=0)[:, None]


@jax.custom_jvp
def blended(
    partition: Partition, stacks: tuple[Stack, ...], z: Float[Array, "k n"]
) -> Float[Array, "n c"]:
    """The weighted mean of the elements' results."""
    return _sum(_by_tiles, partition, stacks, z)


def _instantiated(change: Any) -> Any:
    return np.zeros(change.shape, change.dtype) if isinstance(change, SymbolicZero) else change


@functools.partial(blended.defjvp, symbolic_zeros=True)
def _blended_change(values: Any, changes: Any) -> tuple[Array, Array]:
    *model, z = values
    if not all(isinstance(leaf, SymbolicZero) for leaf in jax.tree.leaves(changes[:2])):
        everywhere = functools.partial(_sum, _at_all)
        return jax.jvp(everywhere, values, jax.tree.map(_instantiated, changes))

    def along(direction: Array) -> tuple[Array, Array]:
        move = jnp.broadcast_to(direction[:, None], z.shape)
        return jax.jvp(functools.partial(_sum, _by_tiles, *model), (z,), (move,))

    result, slopes = jax.vmap(along, out_axes=(None, 0))(jnp.eye(len(z)))
    return result, (slopes * changes[2][:, :, None]).sum(axis=0)
