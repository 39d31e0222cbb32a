"""A kink lies where its two sides meet, which is known far better than the gap between the runs."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float

from ._cuts import Cut, factors_from_powers, monomials
from ._separation import powers_of

Field = Callable[[Float[np.ndarray, "k n"]], Float[np.ndarray, " n"]]

_POINTS, _GUIDES, _MOST_TERMS, _MOST_DEGREE = 800, 6000, 130, 6
_STEP = 1e-3


def _normals(cut: Cut, z: Float[np.ndarray, "k n"]) -> tuple[np.ndarray, np.ndarray]:
    """Unit vectors across the cut, and roughly the signed distance from it."""
    here = cut.heights(z)
    slopes = np.array([cut.heights(z + move[:, None]) - here for move in _STEP * np.eye(len(z))])
    size = np.linalg.norm(slopes, axis=0) + 1e-300
    return slopes / size, np.clip(here * _STEP / size, -2, 2)


def _crossings(cut: Cut, apart: Field, z: Float[np.ndarray, "k n"]) -> tuple[np.ndarray, ...]:
    """Points near the cut at which the sides agree, and the slope of their difference there."""
    from scipy.spatial import KDTree

    rng = np.random.default_rng(0)
    points = z[:, rng.integers(z.shape[1], size=_POINTS)] + rng.normal(0, 0.3, (len(z), _POINTS))
    for _ in range(4):
        normals, distance = _normals(cut, points)
        points = points - distance * normals
    for _ in range(4):
        here = apart(points)
        slopes = (apart(points + _STEP * normals) - here) / _STEP
        moves = np.clip(here / np.maximum(slopes, 1e-12), -0.3, 0.3)
        points = points - moves * normals
    # Far from the runs, the sides are guesses.
    tree = KDTree(z.T)
    near = tree.query(points.T)[0] < 2 * np.quantile(tree.query(z.T, [2])[0], 0.95)
    kept = near & (abs(moves) < 1e-4) & (slopes > 0.05 * np.median(abs(slopes)))
    return points[:, kept], slopes[kept]


def _guides(
    cut: Cut, apart: Field, slope: float, z: Float[np.ndarray, "k n"]
) -> tuple[Float[np.ndarray, "k p"], Float[np.ndarray, " p"]]:
    """The runs and points all over their box, with signed distances from where the sides meet."""
    shares = np.random.default_rng(0).beta(0.6, 0.6, (len(z), _GUIDES)) * 1.04 - 0.02
    points = np.hstack([z, z.min(axis=1)[:, None] + np.ptp(z, axis=1)[:, None] * shares])
    distance = _normals(cut, points)[1]
    close = np.flatnonzero(abs(distance) < 0.4)
    close = close[close >= z.shape[1]]
    distance[close] = np.clip(apart(points[:, close]) / slope, -0.4, 0.4)
    return points, distance


def _surface(
    on: Float[np.ndarray, "terms p"], off: Float[np.ndarray, "terms g"], heights: Any, runs: int
) -> tuple[Float[np.ndarray, " terms"], float]:
    """A polynomial that is 0 at some points, and its miss there: infinite if a guide is misplaced.

    Only its zeros matter, so a guide counts little until it lies on the wrong side.
    """
    weights, exact = np.full(len(heights), 1e-6), on @ on.T
    for _ in range(6):
        gram = exact + (off * weights) @ off.T
        row = np.linalg.lstsq(gram, off @ (weights * heights), rcond=1e-15)[0]
        values, miss = row @ off, math.sqrt(np.mean((row @ on) ** 2))
        wrong = values * heights < 0
        wrong[runs:] &= abs(heights[runs:]) > 4 * miss + 0.02
        if not wrong.any():
            return row, miss
        weights[wrong] *= 100
    return row, math.inf


def where_sides_meet(
    cut: Cut, apart: Field, doubt: float, z: Float[np.ndarray, "k n"], axes: list[int]
) -> Cut:
    """`apart` is the sides' difference, which is positive above the cut and known to `doubt`.

    The cut stays as it is unless a closer surface leaves every run on its side.
    """
    points, slopes = _crossings(cut, apart, z)
    if len(slopes) < _POINTS / 8:
        return cut
    used, slope = [axis for axis in axes if cut.powers[:, axis].any()], float(np.median(slopes))
    (guides, heights), best, least = _guides(cut, apart, slope, z), cut, math.inf
    for kept in [used] + [axes] * (len(axes) > len(used)):
        for degree in range(1, _MOST_DEGREE + 1):
            if math.comb(len(kept) + degree, degree) > min(_MOST_TERMS, len(slopes) / 3):
                break
            powers = powers_of(kept, len(z), degree)
            factors = factors_from_powers(powers)
            on, off = (np.asarray(monomials(each, factors)) for each in (points, guides))
            row, miss = _surface(on, off, heights, z.shape[1])
            if (width := 2 * math.hypot(miss, doubt / slope) + 1e-7) < 0.5 * least:
                rows = row / width + np.outer([1, -1], ~powers.any(axis=1))
                least, best = width, Cut(powers, rows, "kink", step=np.mean((width * slopes) ** 2))
    return best if best.step < cut.step else cut
