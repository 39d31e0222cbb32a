"""Reverse-mode derivatives of a function that has only forward ones."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.flatten_util import ravel_pytree


def reversible(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """`function` of a pytree of floats, differentiated through its whole Jacobian.

    With few inputs that is quicker, to compile and to run, than going back through a solver's loop.
    """

    def rule(primals: tuple[Any], tangents: tuple[Any]) -> tuple[Any, Any]:
        leaves, structure = jax.tree.flatten(primals[0])
        moves = {
            place: tangent
            for place, tangent in enumerate(jax.tree.leaves(tangents[0]))
            if not isinstance(tangent, SymbolicZero)
        }
        moved, unravel = ravel_pytree({place: leaves[place] for place in moves})

        def twice(flat: jax.Array) -> tuple[Any, Any]:
            whole = dict(enumerate(leaves)) | unravel(flat)
            return (function(jax.tree.unflatten(structure, whole.values())),) * 2

        jacobian, value = jax.jacfwd(twice, has_aux=True)(moved)
        direction = ravel_pytree(moves)[0]
        return value, jax.tree.map(lambda slopes: jnp.tensordot(slopes, direction, 1), jacobian)

    wrapped = jax.custom_jvp(function)
    wrapped.defjvp(rule, symbolic_zeros=True)
    return wrapped
