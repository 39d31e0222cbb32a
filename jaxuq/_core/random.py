"""Keys, and a stream of uniforms in which each value depends on its index alone."""

import functools
import math
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.extend.random import define_prng_impl
from jaxtyping import Float, UInt32, UInt64

from .arrays import HOST, Array, backend, is_traced
from .errors import InputError

Key: TypeAlias = int | Array
_Word = np.uint64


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
    position = index[None, :] * _Word(width) + np.arange(1, width + 1, dtype=_Word)[:, None]
    bits = _split_mix(seed, position)
    # 52 bits and a half keep both p and 1 - p exact and non-zero.
    return (((bits >> _Word(12)).astype(np.int64).astype(np.float64) + 0.5) * 2.0**-52).T


def _split_mix(seed: UInt64[Array, ""], position: UInt64[Array, "*n"]) -> UInt64[Array, "*n"]:
    bits = seed + position * _Word(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> _Word(30))) * _Word(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> _Word(27))) * _Word(0x94D049BB133111EB)
    return bits ^ (bits >> _Word(31))


def _words(key: UInt32[jax.Array, "2"], shape: tuple[int, ...]) -> Any:
    seed = key[0].astype(_Word) << _Word(32) | key[1].astype(_Word)
    return _split_mix(seed, np.arange(1, math.prod(shape) + 1, dtype=_Word).reshape(shape))


def _halves(words: UInt64[Array, "*n"]) -> UInt32[jax.Array, "*n 2"]:
    return jax.numpy.stack([words >> _Word(32), words], axis=-1).astype(np.uint32)


_SPLIT_MIX = define_prng_impl(
    key_shape=(2,),
    seed=_halves,
    split=lambda key, shape: _halves(_words(key, shape)),
    random_bits=lambda key, width, shape: _words(key, shape).astype(f"uint{width}"),
    fold_in=lambda key, data: _halves(_split_mix(_words(key, ()), jax.numpy.uint64(data))),
    name="jaxuq_split_mix",
)


def light_key(seed: UInt64[Array, ""], index: Any) -> Array:
    """Key number `index` of a stream. On a CPU, JAX's own keys take most of a step of NUTS."""
    return jax.random.wrap_key_data(
        _halves(_split_mix(seed, jax.numpy.uint64(index))), impl=_SPLIT_MIX
    )


@functools.cache
def _normal_levels() -> Float[np.ndarray, " 65536"]:
    levels = HOST.ndtri((np.arange(2**16) + 0.5) / 2**16)
    return (levels / levels.std() / 2**0.5).astype(np.float32)


def quick_words(keys: UInt32[Array, " n"], shape: tuple[int, int]) -> UInt32[Array, "a b n"]:
    """Random words for each key, by Wellons's mixer: 32 bits multiply far faster than 64."""
    half = np.uint32
    offsets = (np.arange(math.prod(shape)) * 0x9E3779B9 % 2**32).astype(half)
    bits = keys[None, None] + offsets.reshape(*shape, 1)
    bits = (bits ^ (bits >> half(16))) * half(0x21F0AAAD)
    bits = (bits ^ (bits >> half(15))) * half(0x735A2D97)
    return bits ^ (bits >> half(15))


def quick_normals(words: UInt32[Array, "*n"]) -> Float[Array, "*n"]:
    """Steps for a chain, the same in NumPy and JAX, at a third of the cost of exact normals.

    Each is the sum of two of 65,536 quantiles, which is normal out to about 4.5 deviations.
    """
    first, second = (
        backend(words).take(_normal_levels(), part.astype(np.int32), mode="clip")
        for part in (words >> np.uint32(16), words & np.uint32(0xFFFF))
    )
    return (first + second).astype(float)
