"""From runs that are labelled by side to the simplest surface between them, and its doubt."""

import math
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxuq import polynomials

from ._cuts import Cut, factors_from_powers, monomials

_MOST_TERMS = 45
_MOST_DEGREE = 7
_WALKERS, _SWEEPS, _MOST_WALLS = 128, 80, 600
_SURFACES = 32


def powers_of(axes: list[int], width: int, degree: int) -> Int[np.ndarray, "terms k"]:
    own = polynomials.multi_indices(len(axes), degree)
    powers = np.zeros((len(own), width), int)
    powers[:, axes] = own
    return powers


def _affordable(axes: list[int], runs: int, degree: int) -> list[int]:
    """The leading axes that these runs can determine a surface in. A lone axis has no curves."""
    most = min(_MOST_TERMS, runs / 10) if degree <= _MOST_DEGREE else 0
    kept = [axis for i, axis in enumerate(axes) if math.comb(i + 1 + degree, degree) <= most]
    return axes if degree == 1 else kept * (len(kept) > 1)


def affordable_powers(
    axes: list[int], width: int, runs: int, degree: int
) -> Int[np.ndarray, "_ k"]:
    kept = _affordable(axes, runs, degree)
    return powers_of(kept, width, degree) if kept else np.zeros((0, width), int)


def _widest_margin(signed: Float[np.ndarray, "terms n"]) -> Float[np.ndarray, " terms"] | None:
    """The least coefficients whose product with each column is at least 1 (Lawson and Hanson)."""
    from scipy.optimize import nnls

    system, target = np.vstack([signed, np.ones(signed.shape[1])]), np.eye(len(signed) + 1)[-1]
    miss = system @ nnls(system, target, maxiter=50 * system.shape[1])[0] - target
    return miss[:-1] if (miss[:-1] @ signed > 1e-24).all() else None


def across(z: Float[np.ndarray, "k n"], above: Bool[np.ndarray, " n"], axis: int) -> Cut | None:
    """The edge is as likely anywhere in the gap between the sides, if there is one."""
    if above.all() or not above.any():
        return None
    low, high = sorted((z[axis, above], z[axis, ~above]), key=np.min)
    gap = high.min() - low.max()
    return Cut.across(axis, len(z), low.max() + gap / 2, gap / 2) if gap > 0 else None


def separating(
    z: Float[np.ndarray, "k n"], above: Bool[np.ndarray, " n"], axes: list[int]
) -> Cut | None:
    """Of the least degree, and then in the fewest of `axes`, which come in order of importance."""
    if above.all() or not above.any():
        return None
    if cut := next(filter(None, (across(z, above, axis) for axis in axes)), None):
        return cut

    def signed(axes: list[int], degree: int, z: Any = z, above: Any = above) -> np.ndarray:
        terms = monomials(z, factors_from_powers(powers_of(axes, len(z), degree)))
        return np.asarray(terms) * np.where(above, 1, -1)

    for degree in range(1, _MOST_DEGREE + 1):
        kept = _affordable(axes, len(above), degree)
        if not kept or (inside := _widest_margin(signed(kept, degree))) is None:
            continue
        for axis in kept[::-1]:
            fewer = [other for other in kept if other != axis]
            if fewer and (found := _widest_margin(signed(fewer, degree))) is not None:
                kept, inside = fewer, found
        walls = signed(kept, degree)
        if degree > 1:  # a curved surface could return in a corner that holds no run
            more = np.hstack([walls, signed(kept, degree, *_hinterland(z, above, kept))])
            if (found := _widest_margin(more)) is not None:
                walls, inside = more, found
        return Cut(powers_of(kept, len(z), degree), _plausible(walls, inside))
    return None


def _hinterland(
    z: Float[np.ndarray, "k n"], above: Bool[np.ndarray, " n"], axes: list[int]
) -> tuple[Float[np.ndarray, "k p"], Bool[np.ndarray, " p"]]:
    """Points around the runs' box whose many nearest runs all lie on one side, and that side."""
    from scipy.spatial import KDTree

    shares = np.random.default_rng(0).beta(0.3, 0.3, (len(z), 1000))
    points = z.min(axis=1)[:, None] + np.ptp(z, axis=1)[:, None] * shares
    count = min(8 * len(axes), len(above))
    sides = above[KDTree(z[axes].T).query(points[axes].T, count)[1]]
    sure = sides.all(axis=1) | ~sides.any(axis=1)
    return points[:, sure], sides[sure, 0]


def _plausible(
    signed: Float[np.ndarray, "terms n"], inside: Float[np.ndarray, " terms"]
) -> Float[np.ndarray, "surfaces terms"]:
    """Draws from all the surfaces that part the runs, by hit-and-run."""
    inside, size = inside / np.linalg.norm(inside), len(inside)
    # A surface is the same at any scale, so walkers keep to a box on the plane that touches there.
    plane = np.linalg.svd(inside[None])[2][1:]
    slack = inside @ signed
    near = np.argsort(slack / np.linalg.norm(signed, axis=0), kind="stable")[:_MOST_WALLS]
    walls = np.hstack([plane @ signed[:, near] / slack[near], np.eye(size - 1), -np.eye(size - 1)])
    rng, walkers = np.random.default_rng(0), np.zeros((_WALKERS, size - 1))
    shape = np.linalg.pinv(np.linalg.qr(walls.T, mode="r")).T
    for sweep in range(_SWEEPS):
        moves = rng.normal(size=walkers.shape) @ shape
        rates = -(moves @ walls) / np.maximum(1 + walkers @ walls, 1e-12)
        walkers = (
            walkers + moves * rng.uniform(1 / rates.min(axis=1), 1 / rates.max(axis=1))[:, None]
        )
        if sweep % 5 == 4:
            shape = np.linalg.qr(walkers - walkers.mean(axis=0), mode="r") / _WALKERS**0.5
    return inside + walkers[:_SURFACES] @ plane
