"""What tells one run from another, and the random key that follows from it."""

import hashlib
import struct
from collections import Counter

import numpy as np
from jaxtyping import Float, UInt32

from ._store import RunKey


def run_keys(x: Float[np.ndarray, "n d"], seen: Counter[tuple[float, ...]]) -> list[RunKey]:
    """Each point with the number of times that it came before, which `seen` counts."""
    keys = []
    for point in map(tuple, (x + 0.0).tolist()):  # the sum has no -0.0
        keys.append((point, occurrence := seen.get(point, 0)))
        seen[point] = occurrence + 1
    return keys


def key_words(key: list[int], runs: list[RunKey]) -> UInt32[np.ndarray, "n 2"]:
    """Stores rely on this staying the same in every release."""
    secret = struct.pack(f"<{len(key)}I", *key)
    digests = [
        hashlib.blake2b(secret + struct.pack(f"<Q{len(x)}d", count, *x), digest_size=8).digest()
        for x, count in runs
    ]
    return np.frombuffer(b"".join(digests), "<u4").reshape(-1, 2).astype(np.uint32)
