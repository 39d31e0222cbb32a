"""The search for the points of the limit state that are locally nearest to the origin."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from ._limit_state import LimitState, Points

# Past this distance a normal tail is under 1e-300.
_FARTHEST = 37.0
_LONGEST_STEP, _MOST_STEPS = 4.0, 100
# Points that are this many times less probable than the nearest are left out.
_NEGLIGIBLE = 1e4


class Found(NamedTuple):
    """`settled` is false where a search ended on the limit state, but at a corner."""

    u: Points
    gradients: Points
    settled: Bool[np.ndarray, " n"]
    origin_fails: bool
    crossed: bool  # whether any point lay on the other side from the origin

    @property
    def distance(self) -> Float[np.ndarray, " n"]:
        return _norm(self.u)

    @property
    def outward(self) -> Points:
        """Unit normals that point away from the origin's side."""
        normal = self.gradients / _norm(self.gradients)[:, None] * (1 if self.origin_fails else -1)
        radial = self.u / (self.distance[:, None] + 1e-300)
        return np.where(self.settled[:, None], normal, radial)


def _norm(rows: Points) -> Float[np.ndarray, " n"]:
    return np.sqrt(_dot(rows, rows))


def _dot(a: Points, b: Points) -> Float[np.ndarray, " n"]:
    return np.einsum("nk,nk->n", a, b)


def _starts(width: int, count: int, rng: np.random.Generator) -> Points:
    """The origin, then opposite pairs far enough out for each way of failing to take over."""
    blocks = [
        np.linalg.qr(rng.standard_normal((width, min(width, count))))[0].T
        for _ in range(-(-count // (2 * width)))
    ]
    directions = np.vstack(blocks)
    lengths = np.resize([4.0, 2.5, 6.0], len(directions)) * max(width / 3, 1) ** 0.5
    far = np.clip(directions * lengths[:, None], -6, 6)
    return np.vstack([np.zeros(width), np.stack([far, -far], axis=1).reshape(-1, width)])[:count]


def search(state: LimitState, starts: int, step: float, rng: np.random.Generator) -> Found:
    """`step` is that of a black box's differences."""
    starts = max(min(starts, state.left // (8 * state.gradient_cost)), 1)
    walkers = _Walkers(state, _starts(state.width, starts, rng), step)
    with np.errstate(all="ignore"):  # a start without a gradient becomes NaN, and drops out
        for turn in range(_MOST_STEPS):
            if not walkers.advance(lenient=turn % 3 == 0):
                break
        for _ in range(8):
            walkers.slide_onto_the_surface()
        return _distinct(walkers.found())


class _Walkers:
    """All starts move together, each by Newton's step to the surface and a secant step along it.

    This is the Hasofer-Lind iteration with Zhang and Der Kiureghian's merit function. The secant
    length (Barzilai and Borwein) saves it from circling where the surface is much curved.
    """

    def __init__(self, state: LimitState, u: Points, step: float) -> None:
        self._state, self._step, self._u = state, step, u
        self._tolerance = 10 * step if state.subject.is_black_box else 1e-5
        self._margin, self._gradient = state.with_gradient(u, step)
        if not np.isfinite(self._margin[0]):
            self._margin[0] = state(u[:1])[0]  # raises, unless a failed run is given a value
        self._origin_fails = bool(self._margin[0] < 0)
        self._crossed = self._crosses(self._margin)
        self._along, self._trust = np.ones((2, len(u)))

    def _crosses(self, margins: Float[np.ndarray, " n"]) -> bool:
        return bool((margins >= 0 if self._origin_fails else margins < 0).any())

    def _position(self) -> tuple[Points, Float[np.ndarray, " n"], Points, Bool[np.ndarray, " n"]]:
        """The unit normal, the gap to the surface, the part of u across the normal, and whether
        both are nil."""
        slope = _norm(self._gradient)
        normal, gap = self._gradient / slope[:, None], self._margin / slope
        aside = self._u - _dot(self._u, normal)[:, None] * normal
        settled = (abs(gap) < self._tolerance / 10) & (_norm(aside) < self._tolerance)
        return normal, gap, aside, settled

    def _affordable(self, wanted: Bool[np.ndarray, " n"]) -> Int[np.ndarray, " _"]:
        near = _norm(self._u) < max(_FARTHEST, 7 * self._state.width**0.5)
        return np.flatnonzero(wanted & near)[: self._state.left // self._state.gradient_cost]

    def _try(self, points: Points) -> tuple[Float[np.ndarray, " n"], Points]:
        margin, gradient = self._state.with_gradient(points, self._step)
        self._crossed |= self._crosses(margin)
        return margin, gradient

    def advance(self, lenient: bool) -> bool:
        """On a curved surface a good step leaves it a little, which a `lenient` turn allows."""
        normal, gap, aside, settled = self._position()
        rows = self._affordable(np.isfinite(gap) & ~settled & (self._trust > 1e-4))
        if not len(rows):
            return False
        u, normal, before = self._u[rows], normal[rows], self._gradient[rows]
        along, trust = self._along[rows], self._trust[rows]
        move = -gap[rows, None] * normal - along[:, None] * aside[rows]
        move *= (trust * np.minimum((_LONGEST_STEP + _norm(u)) / _norm(move), 1))[:, None]
        trial = u + move
        margin, gradient = self._try(trial)
        price = (2 * np.maximum(_norm(u), _norm(trial)) + 1) / _norm(before)
        rise = _dot(move, u + move / 2) + price * (abs(margin) - abs(self._margin[rows]))
        better = (rise < 0.25 * lenient * _dot(move, move)) & (_norm(gradient) > 0)
        multiplier = -_dot(trial, gradient) / _dot(gradient, gradient)
        sideways = move - _dot(move, normal)[:, None] * normal
        bend = _dot(sideways, move + multiplier[:, None] * (gradient - before))
        secant = np.where(bend > 0, np.clip(_dot(sideways, sideways) / bend, 0.01, 5), 1)
        self._along[rows] = np.where(better, secant, along / 2)
        self._trust[rows] = np.where(better, np.minimum(4 * trust, 1), trust / 2)
        self._move(rows[better], trial[better], margin[better], gradient[better])
        return True

    def slide_onto_the_surface(self) -> None:
        """Along their rays, for those that are stuck at a corner."""
        _, gap, _, _ = self._position()
        stretch = 1 - self._margin / _dot(self._gradient, self._u)
        rows = self._affordable((abs(gap) > self._tolerance) & (abs(np.log(stretch)) < 1))
        if len(rows):
            trial = self._u[rows] * stretch[rows, None]
            self._move(rows, trial, *self._try(trial))

    def _move(self, rows: np.ndarray, u: Points, margin: np.ndarray, gradient: Points) -> None:
        self._u[rows], self._margin[rows], self._gradient[rows] = u, margin, gradient

    def found(self) -> Found:
        normal, gap, _, settled = self._position()
        # Others are where a ray from the origin comes back to the origin's side.
        facing = _dot(self._u, normal) * (1 if self._origin_fails else -1) > -self._tolerance
        kept = (abs(gap) < 0.02) & facing & (_norm(self._u) < _FARTHEST)
        return Found(
            self._u[kept], self._gradient[kept], settled[kept], self._origin_fails, self._crossed
        )


def _distinct(found: Found) -> Found:
    """The nearest first, without those that are negligible or in the shadow of a nearer one."""
    distance, outward = found.distance, found.outward
    kept: list[int] = []
    for row in np.argsort(distance + 0.01 * ~found.settled):
        if kept and distance[row] ** 2 - distance[kept[0]] ** 2 > 2 * np.log(_NEGLIGIBLE):
            break
        allowed = 0.999 if found.settled[row] else 0.7
        behind = outward[kept] @ found.u[row] > distance[kept] - 1e-3
        if not ((outward[kept] @ outward[row] > allowed) | behind).any():
            kept.append(row)
    return found._replace(
        u=found.u[kept], gradients=found.gradients[kept], settled=found.settled[kept]
    )


def curvatures(state: LimitState, found: Found, step: float) -> list[Float[np.ndarray, " k-1"]]:
    """Principal ones, positive where the surface bends away from the origin.

    They are central differences of gradients, since a solver may have no second derivative.
    """
    reach = 100 * step if state.subject.is_black_box else 1e-3
    each = []
    for u, gradient, outward in zip(found.u, found.gradients, found.outward, strict=True):
        tangents = np.linalg.qr(outward[:, None], mode="complete")[0][:, 1:].T
        bends = np.zeros((0, 0))
        if len(tangents):
            around = state.with_gradient(u + reach * np.vstack([tangents, -tangents]), step)[1]
            bends = np.subtract(*np.split(around, 2)) @ tangents.T / (2 * reach)
        bends = np.nan_to_num(bends / -(gradient @ outward), posinf=0, neginf=0)
        each.append(np.linalg.eigvalsh((bends + bends.T) / 2))
    return each
