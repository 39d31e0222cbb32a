"""Sets of multi-indices: truncation rules, and growth around chosen terms."""

import functools
import math
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxuq._core.errors import InputError, check_count

MAX_DEGREE = 100
MAX_CANDIDATES = 200_000


def check_truncation(degree: int | None, q: float, max_interaction: int | None) -> None:
    if degree is not None and check_count("degree", degree, 0) > MAX_DEGREE:
        raise InputError(f"degree must be at most {MAX_DEGREE}, not {degree}.")
    if not 0 < q <= 1:
        raise InputError(f"q must be above 0 and at most 1, not {q}.")
    if max_interaction is not None:
        check_count("max_interaction", max_interaction)


def multi_indices(
    dimension: int, degree: int, q: float = 1.0, max_interaction: int | None = None
) -> Int[np.ndarray, "terms dimension"]:
    """All terms of q-norm at most `degree` in at most `max_interaction` inputs, by degree."""
    check_truncation(degree, q, max_interaction)
    caps = (int(degree),) * check_count("dimension", dimension)
    return within_limit(caps, int(degree), q, max_interaction).astype(int)


def within_limit(
    caps: tuple[int, ...], degree: int, q: float, max_interaction: int | None
) -> Int[np.ndarray, "terms d"]:
    most = min(MAX_CANDIDATES, 2**28 // len(caps))
    indices = truncated(caps, degree, q, max_interaction, most)
    if indices is None:
        raise InputError(
            f"Degree {degree} in {len(caps)} inputs gives more than {most:,} terms. Lower degree, "
            "q or max_interaction, or let PCE() choose its own basis."
        )
    return indices


@functools.lru_cache(maxsize=64)
def truncated(
    caps: tuple[int, ...], degree: int, q: float, max_interaction: int | None, most: int
) -> Int[np.ndarray, "terms d"] | None:
    """The truncated set with a cap on each input's degree, or None if it exceeds `most`."""
    norm, order = np.zeros(1), np.zeros(1, int)
    choices: list[tuple[Any, Any]] = []
    for cap in caps:
        powers = np.arange(min(cap, degree) + 1)
        norms, orders = norm[:, None] + powers**q, order[:, None] + (powers > 0)
        allowed = (norms <= degree**q + 1e-9) & (orders <= (max_interaction or len(caps)))
        parent, power = np.nonzero(allowed)
        if len(parent) > most:
            return None
        norm, order = norms[allowed], orders[allowed]
        choices.append((parent.astype(np.int32), power.astype(np.int8)))
    columns = np.empty((len(caps), len(norm)), np.int8)
    row = np.arange(len(norm))[::-1]
    for column, (parent, power) in reversed(list(enumerate(choices))):
        columns[column], row = power[row], parent[row]
    indices = np.ascontiguousarray(columns.T[np.argsort(columns.sum(axis=0), kind="stable")])
    indices.flags.writeable = False
    return indices


@functools.cache
def key_weights(width: int) -> Int[np.ndarray, " d"]:
    return np.random.default_rng(0).integers(2**63, size=width)


def keys(indices: Int[np.ndarray, "terms d"]) -> Int[np.ndarray, " terms"]:
    """A 64-bit hash of each term. It is linear, so a neighbour's key is one addition away."""
    return indices @ key_weights(indices.shape[1])


def union(*sets: Int[np.ndarray, "_ d"]) -> Int[np.ndarray, "terms d"]:
    """The distinct terms, by degree."""
    indices = np.concatenate(sets)
    indices = indices[np.sort(np.unique(keys(indices), return_index=True)[1])]
    return indices[np.argsort(indices.sum(axis=1), kind="stable")]


def positions(
    terms: Int[np.ndarray, "k d"], among: Int[np.ndarray, "terms d"]
) -> Int[np.ndarray, " k"]:
    known = keys(among)
    order = np.argsort(known)
    return order[known[order].searchsorted(keys(terms))]


def neighbours(
    chosen: Int[np.ndarray, "k d"],
    caps: Int[np.ndarray, " d"],
    max_interaction: int,
    cost: Float[np.ndarray, " d"],
    most: int,
) -> Int[np.ndarray, "terms d"]:
    """Terms one degree up or down from `chosen`, or two up, since symmetry skips degrees.

    All those of one input are kept, and `most` others: first those next to many chosen terms,
    then the cheapest, at `cost` for each degree of each input.
    """
    steps = np.array([1, -1, 2], np.int8)
    order = np.count_nonzero(chosen, axis=1)
    moved = chosen[:, :, None] + steps
    orders = order[:, None, None] + (moved > 0) - (chosen > 0)[:, :, None]
    valid = (moved >= 0) & (moved <= caps[:, None]) & (orders > 0) & (orders <= max_interaction)
    source, column, step = np.nonzero(valid)
    reached = keys(chosen)[source] + key_weights(len(caps))[column] * steps[step]
    _, first, count = np.unique(reached, return_index=True, return_counts=True)
    price = (chosen @ cost)[source[first]] + steps[step[first]] * cost[column[first]]
    inputs = orders[valid][first]
    kept = first[np.lexsort((price, -count / inputs, inputs > 1))[: most + (inputs == 1).sum()]]
    grown = chosen[source[kept]]
    grown[np.arange(len(kept)), column[kept]] += steps[step[kept]]
    return grown


def kinds_of_term(
    indices: Int[np.ndarray, "terms d"], dimension: int
) -> tuple[Int[np.ndarray, " terms"], Float[np.ndarray, " kinds"]]:
    """Each term's kind (its degree and number of inputs), and how many such terms there are."""
    base = indices.shape[1] + 1
    codes = indices.sum(axis=1) * base + np.count_nonzero(indices, axis=1)
    distinct, kind = np.unique(codes, return_inverse=True)
    pairs = (divmod(code, base) for code in distinct.tolist())
    sizes = [
        math.comb(dimension, order) * math.comb(total - 1, order - 1) for total, order in pairs
    ]
    return kind, np.array([min(size, 10**15) for size in sizes], dtype=float)
