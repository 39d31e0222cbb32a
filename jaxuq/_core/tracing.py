"""Users' functions as kernels: traced afresh on every use, compiled once for each program."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal
from jax.tree_util import Partial
from jaxtyping import Float

from .arrays import Array, as_floats
from .errors import InputError
from .evaluate import Kernel

_NOT_TRACEABLE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)


@dataclass(frozen=True)
class BlackBox:
    """Marks a function as plain Python, to be called on one NumPy point at a time.

    Use it for anything JAX cannot trace. With `vectorized=True` the function takes `(n, d)` and
    returns `(n, *out)`. It works wherever no gradient is needed.
    """

    function: Callable[..., Any]
    vectorized: bool = False

    def __call__(self, x: Float[Array, "*n d"]) -> Float[np.ndarray, "..."]:
        points = np.array(x, dtype=float, ndmin=2)  # a copy, which the function may overwrite
        results = self.function(points) if self.vectorized else [self.function(p) for p in points]
        values = as_floats("The model's output", results)
        if values.shape[:1] != points.shape[:1]:
            raise InputError(
                f"A vectorized BlackBox must return one row a point, but {len(points)} points "
                f"gave shape {values.shape}."
            )
        return values if np.ndim(x) == 2 else values[0]


def checked(solution: Any) -> Any:
    """A diffrax solution's `ys`, or NaN if the solve failed. Solve with `throw=False`."""
    import diffrax

    succeeded = diffrax.is_okay(solution.result)
    return jax.tree.map(lambda y: jnp.where(succeeded, y, jnp.nan), solution.ys)


@dataclass(frozen=True)
class _Program:
    """A jaxpr that equals any other with the same text and the same embedded values."""

    fingerprint: tuple[Any, ...]
    jaxpr: Any = field(compare=False)

    def __call__(self, constants: list[Array], rows: Array) -> Array:
        return jax.vmap(lambda row: jax.core.eval_jaxpr(self.jaxpr, constants, row)[0])(rows)


def _unprinted(value: Any) -> Iterator[Any]:
    """What a jaxpr's text leaves out: nested constants, array literals and host callbacks."""
    if isinstance(value, tuple | list):
        for item in value:
            yield from _unprinted(item)
    elif hasattr(value, "eqns"):
        yield from _unprinted(getattr(value, "consts", ()))
        yield from _unprinted_in(value)
    elif isinstance(value, Literal):
        yield from _unprinted(np.asarray(value.val))
    elif isinstance(value, jax.core.Tracer):
        yield object()  # equal to nothing, so never reused
    elif isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        yield from _unprinted(jax.random.key_data(value))
    elif hasattr(value, "__array__"):
        yield hashlib.blake2b(np.asarray(value).tobytes()).digest()


def _unprinted_in(program: Any) -> Iterator[Any]:
    jaxpr = getattr(program, "jaxpr", program)
    yield from _unprinted(list(jaxpr.outvars))
    for equation in jaxpr.eqns:
        yield from _unprinted([*equation.invars, *equation.params.values()])
        yield equation.params.get("callback")


def trace(function: Callable[[Any], Any], shape: tuple[int, ...]) -> Kernel:
    """The kernel that applies `function`, as it is now, to each row of the given shape."""
    if not callable(function):
        raise InputError(f"model must be a function or a surrogate, not {type(function).__name__}.")
    try:
        # A new lambda defeats JAX's own cache, which would miss an edited global.
        closed = jax.make_jaxpr(lambda x: as_floats("The model's output", function(x)))(
            jax.ShapeDtypeStruct(shape, float)
        )
    except (*_NOT_TRACEABLE, TypeError) as error:
        if not isinstance(error, _NOT_TRACEABLE) and "JAX arrays are immutable" not in str(error):
            raise
        raise InputError(
            "JAX cannot trace this function. Write it with jax.numpy and without Python "
            "branches on its argument, or wrap it as uq.BlackBox(f)."
        ) from error
    program = _Program((str(closed.jaxpr), *_unprinted_in(closed)), closed.jaxpr)
    return Partial(program, list(closed.consts))
