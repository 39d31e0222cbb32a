"""Array types, padding, and the switch between NumPy and JAX.

Formulas are written once against `backend(...)`. Traced values get JAX. Concrete ones get
NumPy, because compiling costs about 0.1 s a shape, far more than most of these formulas take.
"""

import importlib
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import numpy as np
from jaxtyping import Float, Int, Shaped

from .errors import InputError

Array: TypeAlias = jax.Array | np.ndarray
Scalar: TypeAlias = float | Array

# The imaginary part of f(x + i t) over t is the derivative, to rounding, for so small a t.
COMPLEX_STEP = 1e-30


class _Backend:
    """The functions of an array module and of its special-function module, as one namespace."""

    def __init__(self, arrays: str, special: str) -> None:
        self._arrays, self._special = importlib.import_module(arrays), special

    def __getattr__(self, name: str) -> Any:
        found = hasattr(self._arrays, name)
        value = getattr(self._arrays if found else importlib.import_module(self._special), name)
        setattr(self, name, value)
        return value


HOST: Any = _Backend("numpy", "scipy.special")
_TRACED: Any = _Backend("jax.numpy", "jax.scipy.special")


def is_traced(*trees: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def known(tree: Any) -> Any:
    """The values, which `grad` has but `jit` and `vmap` do not; None if they are unknown."""
    values = jax.lax.stop_gradient(tree) if is_traced(tree) else tree
    return None if is_traced(values) else values


def on_host(search: Callable[..., Any], shape: tuple[int, ...], *arrays: Scalar) -> Array:
    """The 32-bit integers that a NumPy function finds: at once, or by a callback under jit."""

    def found(*values: Array) -> np.ndarray:
        return np.asarray(search(*map(np.asarray, values)), np.int32)

    if (values := known(arrays)) is not None:
        return found(*values)
    result = jax.ShapeDtypeStruct(shape, np.int32)
    return jax.pure_callback(
        found, result, *jax.lax.stop_gradient(arrays), vmap_method="sequential"
    )


def one_program(formula: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy as it stands, or one compiled call: outside jit, `grad` spends 1 ms an operation."""
    compiled = jax.jit(formula)
    return lambda *arrays: (compiled if is_traced(arrays) else formula)(*arrays)


def backend(*trees: Any) -> Any:
    return _TRACED if is_traced(trees) else HOST


def as_floats(name: str, value: Any) -> Any:
    """`value` as a float64 array: a NumPy one unless it is being traced."""
    if not isinstance(value, np.ndarray) and is_traced(value):
        if _TRACED.iscomplexobj(value := _TRACED.asarray(value)):
            raise InputError(f"{name} must be real, but it is complex.")
        return value.astype(float)
    try:
        if getattr(getattr(value, "dtype", None), "kind", "f") in "mM":
            raise TypeError("it holds dates or durations, whose unit is unclear")
        if value is None or np.iscomplexobj(value):
            raise TypeError("it is None" if value is None else "it is complex")
        if isinstance(value, np.ma.MaskedArray):
            value = np.ma.filled(value.astype(float), np.nan)
        return np.asarray(value, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of real numbers: {error}.") from None


def first_bad_row(values: Float[np.ndarray, "n ..."]) -> tuple[int, int, int] | None:
    """Row and flat column of the first non-finite entry, and how many rows have one."""
    finite = np.isfinite(values)
    if finite.all():
        return None
    bad = ~finite.reshape(len(values), -1)
    rows = np.flatnonzero(bad.any(axis=1))
    return int(rows[0]), int(bad[rows[0]].argmax()), len(rows)


def typical(values: Float[Array, "n ..."]) -> Float[Array, "..."]:
    """The mean, exact for a constant. Squares about it keep their digits under a large offset."""
    return backend(values).asarray(values[0] + (values - values[:1]).mean(axis=0))


def snapped(values: Float[Array, "..."], step: float = 2.0**-30) -> Float[np.ndarray, "..."]:
    """Without the last digits, which depend on units and would send a search another way."""
    return np.round(values / step) * step


def segment_sum(
    values: Float[Array, "n ..."], segment: Int[Array, " n"], count: int
) -> Float[Array, "count ..."]:
    if is_traced(values, segment):
        return jax.ops.segment_sum(values, segment, count)
    sums = np.zeros((count, *values.shape[1:]))
    np.add.at(sums, segment, values)
    return sums


def safe_sqrt(variance: Float[Array, "..."]) -> Float[Array, "..."]:
    """With derivative 0 at 0, so that one constant output does not make every gradient NaN."""
    xp = backend(variance)
    # Tiny, not 1: XLA may compute the variance twice, and round only one of them to zero.
    tiny = float(np.finfo(xp.result_type(getattr(variance, "dtype", float), 1.0)).tiny) ** 0.3
    return xp.sqrt(xp.where(variance == 0, tiny, variance)) * (variance != 0)


def bucket(size: int, least: int = 16) -> int:
    """The next of 16, 24, 32, 40, ..., 64, 80, ...: few shapes to compile, little waste."""
    step = max(least // 2, 1 << max(0, (size - 1).bit_length() - 3))
    return max(least, -(-size // step) * step)


def pad(array: Shaped[Array, "..."], size: int, axis: int = 0) -> Shaped[Array, "..."]:
    """Append zeros along `axis`, up to `size`."""
    shape = list(array.shape)
    shape[axis] = size - shape[axis]
    if not shape[axis]:
        return array
    return backend(array).concatenate([array, np.zeros(shape, array.dtype)], axis=axis)


def take_rows(rows: Array, chosen: list[int]) -> Array:
    """Index rows, by a plain slice where they are adjacent, which XLA fuses better."""
    if chosen == list(range(chosen[0], chosen[-1] + 1)):
        return rows[chosen[0] : chosen[-1] + 1]
    return rows[np.array(chosen)]


def same_tree(a: Any, b: Any) -> bool:
    """Whether two pytrees are known to be equal; a traced leaf equals only itself."""
    (left, structure), (right, other) = jax.tree.flatten(a), jax.tree.flatten(b)
    return structure == other and all(  # type: ignore[operator]
        p is q or (not is_traced(p, q) and np.array_equal(p, q))
        for p, q in zip(left, right, strict=True)
    )
