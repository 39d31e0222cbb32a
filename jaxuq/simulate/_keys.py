"""What tells one run from another, and the random key that follows from it."""

import hashlib
import struct
from collections import Counter

import jax
import numpy as np
from jaxtyping import Float, UInt32

from jaxuq._core.errors import InputError
from jaxuq._core.random import Key, jax_key
from jaxuq.inputs import Inputs

from ._store import RunKey


def run_keys(x: Float[np.ndarray, "n d"], seen: Counter[tuple[float, ...]]) -> list[RunKey]:
    """Each point with the number of times that it came before, which `seen` counts."""
    keys = []
    for point in map(tuple, (x + 0.0).tolist()):  # the sum has no -0.0
        keys.append((point, occurrence := seen.get(point, 0)))
        seen[point] = occurrence + 1
    return keys


def as_stored(
    x: Float[np.ndarray, "n d"], stored: Float[np.ndarray, "s d"], inputs: Inputs
) -> Float[np.ndarray, "n d"]:
    """With the stored point for each row that has only lost its last digits, as in a CSV file."""
    if not len(stored):
        return x
    with np.errstate(all="ignore"):
        coarse = [list(map(bytes, (rows + 0.0).astype(np.float32))) for rows in (x, stored)]
    exact, alike = set(map(bytes, stored + 0.0)), dict(zip(coarse[1], stored, strict=True))
    rows = [i for i, key in enumerate(coarse[0]) if key in alike and bytes(x[i] + 0.0) not in exact]
    if not rows:
        return x
    found, x = np.array([alike[coarse[0][row]] for row in rows]), x.copy()
    # An input such as a date may vary only in its last digits.
    spread = np.array(
        [np.ptp(m.quantile(np.array([0.1, 0.9]))) or np.inf for m in inputs.marginals]
    )
    close = (abs(found - x[rows]) <= np.minimum(1e-12 * abs(found), 1e-9 * spread)).all(axis=1)
    x[np.array(rows)[close]] = found[close]
    return x


def words_of(key: Key) -> list[int]:
    words = np.asarray(jax.random.key_data(jax_key(key)))
    if words.ndim != 1:
        raise InputError(f"key must be an int or a single JAX key, not {key!r}.")
    return words.tolist()


def key_words(key: list[int], runs: list[RunKey]) -> UInt32[np.ndarray, "n 2"]:
    """Stores rely on this staying the same in every release."""
    secret = struct.pack(f"<{len(key)}I", *key)
    digests = [
        hashlib.blake2b(secret + struct.pack(f"<Q{len(x)}d", count, *x), digest_size=8).digest()
        for x, count in runs
    ]
    return np.frombuffer(b"".join(digests), "<u4").reshape(-1, 2).astype(np.uint32)
