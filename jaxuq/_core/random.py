"""Keys, and a stream of uniforms in which each value depends on its index alone."""

from typing import TypeAlias

import jax
import numpy as np
from jaxtyping import Float, UInt64

from .arrays import Array, is_traced
from .errors import InputError

Key: TypeAlias = int | Array


def _entropy(key: Key) -> list[int]:
    """An int and the JAX key made from it give the same words."""
    if is_traced(key):
        raise InputError("key must be concrete here: draw the sample outside jit and vmap.")
    if isinstance(key, jax.Array) and jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key):
        key = jax.random.key_data(key)
    words = np.asarray(key)
    if words.ndim == 0 and words.dtype.kind in "iu":
        return list(divmod(int(words) % 2**64, 2**32))
    if words.ndim == 1 and words.dtype == np.uint32:
        return words.tolist()
    raise InputError(f"key must be an int or a single JAX key, not {key!r}.")


def jax_key(key: Key) -> Array:
    """For a simulator, whose key may be traced."""
    if isinstance(key, jax.Array) and (
        key.ndim or jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key)
    ):
        return key
    return (
        jax.random.key(key)
        if is_traced(key)
        else jax.random.wrap_key_data(jax.numpy.array(_entropy(key), np.uint32))
    )


def generator(key: Key) -> np.random.Generator:
    return np.random.default_rng(_entropy(key))


def stream_seed(key: Key) -> UInt64[np.ndarray, ""]:
    return np.asarray(generator(key).integers(2**64, dtype=np.uint64))


def uniforms(
    seed: UInt64[Array, ""], index: UInt64[Array, " n"], width: int
) -> Float[Array, "n width"]:
    """Rows `index` of an endless table of uniforms on (0, 1), the same in NumPy and JAX.

    This is SplitMix64 (Steele, Lea and Flood, 2014), which can jump to any position. JAX's own
    generator is indexed by shape, and on a CPU it costs more than evaluating a surrogate.
    """
    word = np.uint64
    position = index[None, :] * word(width) + np.arange(1, width + 1, dtype=word)[:, None]
    bits = seed + position * word(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> word(30))) * word(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> word(27))) * word(0x94D049BB133111EB)
    bits = bits ^ (bits >> word(31))
    # 52 bits and a half keep both p and 1 - p exact and non-zero.
    return (((bits >> word(12)).astype(np.int64).astype(np.float64) + 0.5) * 2.0**-52).T
