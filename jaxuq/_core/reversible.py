"""Help for custom derivative rules."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.flatten_util import ravel_pytree


def moving(
    function: Callable[[Any], Any], primal: Any, tangent: Any
) -> tuple[Callable[[Any], Any], dict[int, Any], dict[int, Any]]:
    """`function` of just the leaves that move; their values; and their tangents."""
    leaves, structure = jax.tree.flatten(primal)
    moves = {
        place: part
        for place, part in enumerate(jax.tree.leaves(tangent))
        if not isinstance(part, SymbolicZero)
    }

    def restricted(moved: dict[int, Any]) -> Any:
        return function(jax.tree.unflatten(structure, (dict(enumerate(leaves)) | moved).values()))

    return restricted, {place: leaves[place] for place in moves}, moves


def jvp_by_jacobian(function: Callable[[Any], Any], primal: Any, tangent: Any) -> tuple[Any, Any]:
    """`jax.jvp`, whose transpose is then only a product with the Jacobian."""
    start, unravel = ravel_pytree(primal)
    jacobian, value = jax.jacfwd(lambda flat: (function(unravel(flat)),) * 2, has_aux=True)(start)
    direction = ravel_pytree(tangent)[0]
    return value, jax.tree.map(lambda slopes: jnp.tensordot(slopes, direction, 1), jacobian)


def reversible(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """`function` of a pytree of floats, differentiated through its whole Jacobian.

    With few inputs that is quicker, to compile and to run, than going back through a solver's loop.
    """

    def rule(primals: tuple[Any], tangents: tuple[Any]) -> tuple[Any, Any]:
        return jvp_by_jacobian(*moving(function, primals[0], tangents[0]))

    wrapped = jax.custom_jvp(function)
    wrapped.defjvp(rule, symbolic_zeros=True)
    return wrapped
