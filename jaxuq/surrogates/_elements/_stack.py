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
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Float, Int

from jaxuq import polynomials
from jaxuq._core.arrays import Array, backend, pad
from jaxuq._core.evaluate import Kernel, on_cpu, over_blocks

from ._cuts import Partition


class Stack(NamedTuple):
    """Kernels of one structure, each padded with zeros to the largest."""

    kernels: Kernel
    elements: Int[Array, " e"]


Model = tuple[Partition, tuple[Stack, ...]]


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


def _derivatives(loop: Any, order: int, model: Model, z: Float[Array, "n k"]) -> tuple[Array, ...]:
    """The weighted mean `(n, c)` and its derivatives, each with one more last axis."""
    if not order:
        return (_sum(loop, *model, z.T),)

    def along(direction: Array) -> Any:
        lower = functools.partial(_derivatives, loop, order - 1, model)
        values, slopes = jax.jvp(lower, (z,), (jnp.broadcast_to(direction, z.shape),))
        return values, slopes[-1]

    values, highest = jax.vmap(along, out_axes=(None, -1))(jnp.eye(z.shape[1]))
    return *values, highest


def _instantiated(change: Any) -> Any:
    return np.zeros(change.shape, change.dtype) if isinstance(change, SymbolicZero) else change


@functools.cache
def _tiled(order: int) -> Any:
    """`_derivatives` by tiles, with rules for `vmap` and for one more derivative."""
    plain = functools.partial(_derivatives, _by_tiles, order)
    batched = custom_vmap(plain)

    @batched.def_vmap
    def as_more_points(size: int, mapped: Any, model: Model, z: Array) -> Any:
        """Otherwise each point would get a copy of its element."""
        if any(jax.tree.leaves(mapped[0])):
            axes = jax.tree.map(lambda flag: 0 if flag else None, tuple(mapped))
            return jax.vmap(plain, axes)(model, z), (True,) * (order + 1)
        parts = over_blocks(functools.partial(batched, model), z.reshape(-1, z.shape[-1]))
        return tuple(p.reshape(*z.shape[:2], *p.shape[1:]) for p in parts), (True,) * len(parts)

    differentiable = jax.custom_jvp(lambda model, z: batched(model, z))

    @functools.partial(differentiable.defjvp, symbolic_zeros=True)
    def change(values: Any, changes: Any) -> Any:
        if not all(isinstance(leaf, SymbolicZero) for leaf in jax.tree.leaves(changes[0])):
            everywhere = functools.partial(_derivatives, _at_all, order)
            return jax.jvp(everywhere, values, jax.tree.map(_instantiated, changes))
        parts = _tiled(order + 1)(*values)
        moves = (jnp.expand_dims(changes[1], range(1, part.ndim - 1)) for part in parts[1:])
        return parts[:-1], tuple((a * b).sum(-1) for a, b in zip(parts[1:], moves, strict=True))

    return differentiable


def blended(
    partition: Partition, stacks: tuple[Stack, ...], z: Float[Array, "k n"]
) -> Float[Array, "n c"]:
    """The weighted mean of the elements' results."""
    return _tiled(0)((partition, stacks), z.T)[0]
