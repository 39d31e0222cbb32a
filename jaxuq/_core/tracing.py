"""Users' functions as kernels: traced afresh on every use, compiled once for each program."""

import hashlib
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, Var
from jax.tree_util import Partial
from jaxtyping import Float

from .arrays import Array, as_floats, is_traced
from .batching import lapack_work, map_rows
from .errors import InputError
from .evaluate import Kernel
from .snapshot import snapshot

_NOT_TRACEABLE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)


# Part of the key of all JAX's caches. A new value keeps an inner scan, jit or diffrax solve from
# reusing a trace that was made before a global was edited. It stays the same if nothing was,
# since the constants that diffrax folds while tracing would otherwise be compiled again.
_TRACE_STATE = jax.make_user_context(0)
_TRACES = itertools.count(1)


@dataclass(frozen=True)
class BlackBox:
    """Marks a function as plain Python, to be called on one NumPy point at a time.

    Use it for anything JAX cannot trace. With `vectorized=True` the function takes `(n, d)` and
    returns `(n, *out)`. It works wherever no gradient is needed.
    """

    function: Callable[..., Any]
    vectorized: bool = False

    def __call__(self, x: Float[Array, "*n d"]) -> Float[np.ndarray, "..."]:
        if is_traced(x):
            raise InputError("A BlackBox cannot be used under jit, vmap or grad.")
        points = np.array(x, dtype=float, ndmin=2)  # a copy, which the function may overwrite
        results = self.function(points) if self.vectorized else [self.function(p) for p in points]
        values = as_floats("The model's output", results if self.vectorized else _alike(results))
        if values.shape[:1] != points.shape[:1]:
            raise InputError(
                f"A vectorized BlackBox must return one row a point, but {len(points)} points "
                f"gave shape {values.shape}."
            )
        return values if np.ndim(x) == 2 else values[0]


def _alike(results: list[Any]) -> list[Any]:
    """A lone NaN may stand for a whole failed output."""
    shaped = next((result for result in results if not isinstance(result, float)), 0.0)
    return [
        np.full(np.shape(shaped), r) if isinstance(r, float) and not math.isfinite(r) else r
        for r in results
    ]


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
        def at(row: Array) -> Array:
            return jax.core.eval_jaxpr(self.jaxpr, constants, row)[0]

        return map_rows(at, rows, work=lapack_work(self.jaxpr))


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
        callback = equation.params.get("callback")
        # Equinox makes new callbacks on every trace, which only ever raise errors.
        origin = getattr(getattr(callback, "callback_func", None), "__module__", None)
        yield None if origin == "equinox._errors" else callback


def _fingerprint(closed: Any) -> tuple[Any, ...]:
    return (str(closed.jaxpr), *_unprinted_in(closed))


def _derivative_fingerprint(closed: Any, point: Any) -> tuple[Any, ...]:
    """A custom derivative rule shows only in the program that uses it."""

    def total(constants: list[Array], x: Array) -> Array:
        return jax.core.eval_jaxpr(closed.jaxpr, constants, x)[0].sum()

    try:
        return _fingerprint(jax.make_jaxpr(jax.grad(total, argnums=1))(closed.consts, point))
    except Exception:  # it has no derivative, so no stale one can be used
        return ()


def _check_indexing(jaxpr: Any, shape: tuple[int, ...]) -> None:
    """JAX answers x[5] of three inputs with the last, and says nothing."""
    written = {}  # indices as the user wrote them, before negative ones are wrapped
    for equation in jaxpr.eqns:
        name, operands = equation.primitive.name, equation.invars
        if name == "select_n" and isinstance(operands[1], Literal) and isinstance(operands[2], Var):
            written[equation.outvars[0]] = operands[1].val
        elif (
            name == "dynamic_slice"
            and operands[0] is jaxpr.invars[0]
            and isinstance(operands[1], Var)
        ):
            index = written.get(operands[1], 0)
            if not -shape[0] <= index < shape[0]:
                raise IndexError(f"index {int(index)} is out of bounds")


def trace(
    function: Callable[[Any], Any], shape: tuple[int, ...], differentiated: bool = True
) -> Kernel:
    """The kernel that applies `function`, as it is now, to each row of the given shape.

    Tracing is much quicker if the caller promises that it is never `differentiated`.
    """
    if not callable(function):
        raise InputError(f"model must be a function or a surrogate, not {type(function).__name__}.")
    point = jax.ShapeDtypeStruct(shape, float)
    try:
        with _TRACE_STATE(snapshot(function) or next(_TRACES)):
            closed = jax.make_jaxpr(lambda x: as_floats("The model's output", function(x)))(point)
            fingerprint = _fingerprint(closed)
            if differentiated and (
                "custom_jvp" in fingerprint[0] or "custom_vjp" in fingerprint[0]
            ):
                fingerprint += _derivative_fingerprint(closed, point)
        _check_indexing(closed.jaxpr, shape)
    except (*_NOT_TRACEABLE, TypeError, IndexError) as error:
        if isinstance(error, _NOT_TRACEABLE) or "JAX arrays are immutable" in str(error):
            raise InputError(
                "JAX cannot trace this function. Write it with jax.numpy and without Python "
                "branches on its argument, or wrap it as uq.BlackBox(f)."
            ) from error
        raise InputError(
            f"The function must take one array of shape {shape} and return one array "
            f"(inputs.unpack(x) gives a point's values by name), but it raised: {error}"
        ) from error
    return Partial(_Program(fingerprint, closed.jaxpr), list(closed.consts))
