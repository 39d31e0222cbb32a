"""Stored values that follow the parameters from which they were made, under differentiation.

A table or a Cholesky factor is computed once. Without these rules, the derivative of a whole
`Inputs` would land on it, and leave a zero at the parameter.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Float

from jaxuq._core.arrays import HOST, Array, Scalar, backend, is_traced, known
from jaxuq._core.errors import InputError

from ._marginal import normal_score, with_fields
from ._tabulated import Tabulated

# From shape parameters and then x, P(X < x) and P(X > x), in NumPy.
Tails = Callable[..., tuple[np.ndarray, np.ndarray]]

_NUDGE = 1e-5


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _tied(change: Callable[[Any, Any], Any], stored: Any, source: Any) -> Any:
    return stored


@functools.partial(_tied.defjvp, symbolic_zeros=True)
def _tied_rule(change: Callable[[Any, Any], Any], primals: Any, tangents: Any) -> tuple[Any, Any]:
    # A derivative by the points alone, as in every step of NUTS, then costs nothing more.
    if all(isinstance(part, SymbolicZero) for part in jax.tree.leaves(tangents[1])):
        return primals[0], tangents[0]
    moves = jax.tree.map(
        lambda part: jnp.zeros(part.shape) if isinstance(part, SymbolicZero) else part, tangents[1]
    )
    return _tied(change, *primals), change(primals, moves)


def _tie(change: Callable[[Any, Any], Any], stored: Any, source: Any) -> Any:
    # A NumPy array that vmap has wrapped stops a custom rule under jit, unless it is used first.
    used = jax.tree.map(lambda leaf: leaf * 1 if is_traced(leaf) else leaf, (stored, source))
    return _tied(change, *used)


def following(stored: Any, formula: Callable[[Any], Any], source: Any) -> Any:
    """`stored`, which equals `formula(source)`, with the derivatives of that."""
    if not is_traced(source):
        return stored
    return _tie(lambda at, move: jax.jvp(formula, at[1:], (move,))[1], stored, source)


def table_following(table: Tabulated, tails: Tails, *shapes: Scalar) -> Tabulated:
    """`table`, with derivatives by the shape parameters of the distribution that it holds."""
    if not is_traced(shapes):
        return table

    def change(at: Any, moves: Any) -> tuple[Array, Array]:
        (knots, slopes), (values, coordinate, step) = at
        drift = _score_slopes(tails, values, coordinate.inverse(knots, backend(knots, coordinate)))
        # A knot keeps its score, so it moves against the drift of the score at its old place.
        shift = -slopes / step * (jnp.stack(moves[0]) @ drift)
        return shift, jnp.asarray(jnp.gradient(shift))

    fixed = jax.lax.stop_gradient(table)
    source = shapes, fixed.coordinate, fixed.step
    knots, slopes = _tie(change, (fixed.knots, fixed.slopes), source)
    return with_fields(fixed, {"knots": knots, "slopes": slopes})


@functools.partial(jax.jit, static_argnums=0)
def _score_slopes(
    tails: Tails, shapes: tuple[Scalar, ...], x: Float[Array, " k"]
) -> Float[Array, "shapes k"]:
    """Central differences of the normal score at `x`. JAX has no derivative of `betainc`."""

    def differences(at: np.ndarray, points: np.ndarray) -> np.ndarray:
        at, points, place = np.asarray(at), np.asarray(points), np.arange(len(points))
        slopes = np.full((len(at), len(points)), np.nan)
        for row, nudge in enumerate(np.diag(_NUDGE * at)):
            with np.errstate(all="ignore"):
                up, down = (
                    normal_score(*tails(*p, points), HOST) for p in (at + nudge, at - nudge)
                )
                found = (up - down) / (2 * nudge[row])
            # The far ends of a table may have rounded onto the ends of the support.
            if (sound := np.isfinite(found)).any():
                slopes[row] = np.interp(place, place[sound], found[sound])
        return slopes

    result = jax.ShapeDtypeStruct((len(shapes), len(x)), float)
    return jax.pure_callback(differences, result, jnp.stack(shapes), x, vmap_method="sequential")


def table_of(build: Callable[..., Tabulated], *shapes: Scalar) -> Tabulated:
    """`build(*shapes)`, which needs plain numbers. Traced ones that it refuses give NaN."""
    if (values := known(shapes)) is not None:
        return build(*map(float, values))
    return _table_by_callback(build, jax.lax.stop_gradient(shapes))


@functools.partial(jax.jit, static_argnums=0)
def _table_by_callback(build: Callable[..., Tabulated], shapes: tuple[Scalar, ...]) -> Tabulated:
    example = jax.tree.map(np.asarray, build(*[2.0] * len(shapes)).widened())

    def tabulate(*values: np.ndarray) -> Tabulated:
        try:
            return jax.tree.map(np.asarray, build(*map(float, values)).widened())
        except InputError:
            return jax.tree.map(lambda part: np.full_like(part, np.nan), example)

    return jax.pure_callback(tabulate, example, *shapes, vmap_method="sequential")
