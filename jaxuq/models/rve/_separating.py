"""Pushing overlapping balls apart in a periodic cube, by minimising their squared overlaps."""

from typing import Any

import numpy as np
from jaxtyping import Float

from ._periodic import Points, pairs_within

# Overlaps vanish only in the limit, so the balls are pushed as if they were this much wider.
SWELLING = 1.004
# The list of pairs reaches this many diameters further, and lasts until a ball moves half of that.
_SKIN = 0.6
_MOST_STEPS = 1000


class _Overlaps:
    """The energy of soft balls of diameter 1. Remembers the least distance at the last call."""

    def __init__(self, centres: Points, side: float) -> None:
        self.side, self.least = side, 0.0
        self._list_pairs(centres)

    def _list_pairs(self, centres: Points) -> None:
        self.listed_at, dimension = centres.copy(), centres.shape[1]
        first, second, self.shift = pairs_within(1 + _SKIN, centres, self.side)
        self.first, self.second = (
            (index[:, None] * dimension + np.arange(dimension)).ravel() for index in (first, second)
        )

    def __call__(self, flat: Float[np.ndarray, " n"]) -> tuple[float, Float[np.ndarray, " n"]]:
        centres = flat.reshape(self.listed_at.shape)
        if _squares(centres - self.listed_at).max() > (_SKIN / 2) ** 2:
            self._list_pairs(centres)
        offsets = (flat[self.first] - flat[self.second]).reshape(self.shift.shape) - self.shift
        distance = np.sqrt(_squares(offsets))
        self.least = distance.min(initial=1.0)
        overlap = np.maximum(1 - distance, 0)
        push = (offsets * (overlap / np.maximum(distance, 1e-12))[:, None]).ravel()
        slope = np.bincount(self.second, push, flat.size) - np.bincount(self.first, push, flat.size)
        return np.square(overlap).sum() / 2, slope


def _squares(rows: Points) -> Float[np.ndarray, " count"]:
    return np.einsum("ij,ij->i", rows, rows)


def separate(centres: Points, diameter: float) -> tuple[Points, float]:
    """Centres in the unit cube and their least distance, which is below `diameter` if they jam."""
    from scipy.optimize import minimize

    unit = diameter * SWELLING
    overlaps, energies = _Overlaps(centres / unit, 1 / unit), []

    def stop_if_apart_or_jammed(intermediate_result: Any) -> None:
        energies.append(intermediate_result.fun)
        jammed = len(energies) > 10 and energies[-1] > 0.99 * energies[-11]
        if jammed or overlaps.least * unit >= diameter:
            raise StopIteration

    flat = minimize(
        overlaps,
        centres.ravel() / unit,
        jac=True,
        method="L-BFGS-B",
        callback=stop_if_apart_or_jammed,
        options={"maxiter": _MOST_STEPS, "maxcor": 5, "ftol": 0, "gtol": 1e-10},
    ).x
    overlaps(flat)
    return flat.reshape(centres.shape) * unit, overlaps.least * unit


def widen(centres: Points, least: float, most: float) -> tuple[Points, float]:
    """Move balls that are `least` apart to `most` apart, or bisect for what they can take."""
    diameter = most
    while True:
        moved, distance = separate(centres, diameter)
        if distance > least:
            centres, least = moved, distance
        if distance < diameter:
            most = diameter
        if most - least < 1e-3 * most:
            return centres, least
        diameter = (least + most) / 2
