"""Dropping and rolling (Visscher and Bolsterli, 1972) of balls of diameter 1, from event to event.

Gravity is along -z, and discs are spheres in the plane y = 0. The arithmetic is in plain floats,
since each step looks at a few dozen neighbours, too few to repay a call of NumPy.
"""

import bisect
import itertools
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

Point = tuple[float, float, float]
# A path that only grazes a ball, as it does the one it has just left, does not hit it.
_GRAZE = 1e-10
# A ball takes about six; the cap is for ties that rounding cannot break.
_MOST_EVENTS = 200


class _Arc(NamedTuple):
    """The path centre + radius (up cos t + ahead sin t), whose highest point is at t = 0."""

    centre: Point
    radius: float
    up: Point
    ahead: Point
    # The t at which the highest support stops bearing weight.
    release: float


class _Bed:
    """Balls at rest in a laterally periodic column, filed by the squares they can affect."""

    def __init__(self, width: float, dimension: int) -> None:
        self.width, self.squares = width, int(width)
        # An arc moves a ball by at most 1 sideways, so it can hit only those within 2.
        self.reach = range(-2, 3), range(-2, 3) if dimension == 3 else range(1)
        self.stacks: dict[tuple[int, int], list[Point]] = {}

    def _squares_at(self, x: float, steps: range) -> list[tuple[int, float]]:
        """The squares so many steps from x, each with the image of x that is near it."""
        square = math.floor(x / self.width * self.squares)
        turns = (divmod(square + step, self.squares) for step in steps)
        return [(index, x - turn * self.width) for turn, index in turns]

    def add(self, ball: Point) -> None:
        along_x, along_y = map(self._squares_at, ball, self.reach)
        for (i, x), (j, y) in itertools.product(along_x, along_y):
            bisect.insort(self.stacks.setdefault((i, j), []), (ball[2], x, y))

    def near(self, ball: Point) -> tuple[list[Point], float, float]:
        """Rows (z, x, y) in order of height, and what to add to their x and y."""
        turn_x, i = divmod(math.floor(ball[0] / self.width * self.squares), self.squares)
        turn_y, j = divmod(math.floor(ball[1] / self.width * self.squares), self.squares)
        return self.stacks.get((i, j), []), turn_x * self.width, turn_y * self.width


def drop(
    count: int, width: float, dimension: int, rng: np.random.Generator
) -> Float[np.ndarray, "count d"]:
    """Centres in the order of dropping, in a column at least 1 wide; the last axis is height."""
    bed, balls = _Bed(width, dimension), []
    # Each ball has a floor of its own, since a flat one would start a crystal.
    for x, y, floor in (rng.random((count, 3)) * [width, width * (dimension == 3), 1]).tolist():
        balls.append(_settle(bed, (x, y, math.inf), floor, dimension))
        bed.add(balls[-1])
    return np.array(balls)[:, [0, 1, 2] if dimension == 3 else [0, 2]]


def _settle(bed: _Bed, ball: Point, floor: float, dimension: int) -> Point:
    supports: list[Point] = []
    for _ in range(_MOST_EVENTS):
        if supports:
            ball, hit = _roll(bed, ball, _arc(ball, supports))
        else:
            ball, hit = _fall(bed, ball, floor)
        if hit:
            supports = _bearing(ball, hit, supports)
            if len(supports) == dimension:
                break
        elif supports:
            supports.remove(max(supports, key=lambda support: support[2]))
        else:
            break
    return ball


def _fall(bed: _Bed, ball: Point, floor: float) -> tuple[Point, Point | None]:
    stack, shift_x, shift_y = bed.near(ball)
    x, y, height, hit = ball[0] - shift_x, ball[1] - shift_y, min(floor, ball[2]), None
    for other_z, other_x, other_y in reversed(stack):
        if other_z + 1 < height:
            break
        rise = 1 - (other_x - x) ** 2 - (other_y - y) ** 2
        if rise > _GRAZE and other_z < ball[2] and other_z + math.sqrt(rise) > height:
            height, hit = other_z + math.sqrt(rise), (other_x + shift_x, other_y + shift_y, other_z)
    return (ball[0], ball[1], height), hit


def _roll(bed: _Bed, ball: Point, arc: _Arc) -> tuple[Point, Point | None]:
    """Follow the arc to the first ball in the way, or to its release."""
    (cx, cy, cz), radius, (ux, uy, uz), (ax, ay, _), end = arc
    from_centre = _minus(ball, arc.centre)
    start = math.atan2(_dot(from_centre, arc.ahead), _dot(from_centre, arc.up))
    stack, shift_x, shift_y = bed.near(ball)
    origin_x, origin_y, farthest, hit = cx - shift_x, cy - shift_y, (1 + radius) ** 2, None
    for z, x, y in stack[bisect.bisect(stack, (cz - 1,)) :]:
        dx, dy, dz = x - origin_x, y - origin_y, z - cz
        if (square := dx * dx + dy * dy + dz * dz) > farthest:
            continue
        # The two overlap where up cos t + ahead sin t > level.
        up, ahead = dx * ux + dy * uy + dz * uz, dx * ax + dy * ay
        level, swing = (square + radius * radius - 1) / (2 * radius), math.hypot(up, ahead)
        if swing - abs(level) > _GRAZE:
            entry = math.remainder(math.atan2(ahead, up) - math.acos(level / swing), math.tau)
            if start - _GRAZE < entry < end:
                end, hit = entry, (x + shift_x, y + shift_y, z)
    up, ahead = radius * math.cos(end), radius * math.sin(end)
    return (cx + up * ux + ahead * ax, cy + up * uy + ahead * ay, cz + up * uz), hit


def _arc(ball: Point, supports: list[Point]) -> _Arc:
    """The path of steepest descent over one ball, or along the groove between two."""
    if len(supports) == 1:
        x, y, _ = _minus(ball, supports[0])
        length = math.hypot(x, y)
        ahead = (x / length, y / length, 0.0) if length else (1.0, 0.0, 0.0)
        return _Arc(supports[0], 1.0, (0.0, 0.0, 1.0), ahead, math.pi / 2)
    first, second = supports
    x, y, z = _minus(second, first)
    centre = first[0] + x / 2, first[1] + y / 2, first[2] + z / 2
    run, length = math.hypot(x, y), math.hypot(x, y, z)
    radius = math.sqrt(1 - length**2 / 4)
    up = -x * z / (run * length), -y * z / (run * length), run / length
    side = math.copysign(1 / run, _dot(_minus(ball, centre), (-y, x, 0.0)))
    release = math.acos(min(1.0, 2 * radius * abs(z) / (run * length)))
    return _Arc(centre, radius, up, (-y * side, x * side, 0.0), release)


def _bearing(ball: Point, hit: Point, supports: list[Point]) -> list[Point]:
    """The contacts that bear weight after a hit: all push, and the ball moves into no other."""
    new = _minus(ball, hit)
    normals = [_minus(ball, support) for support in supports]
    if new[2] > 0 and all(_dot(old, new) * new[2] >= old[2] for old in normals):
        return [hit]
    for support, old, other in zip(supports, normals, reversed(normals), strict=True):
        cosine = _dot(old, new)
        # The two contact forces, and the speed away from the other ball, all times a sine squared.
        on_old, on_new = old[2] - cosine * new[2], new[2] - cosine * old[2]
        clears = on_old * _dot(old, other) + on_new * _dot(new, other) - other[2] * (1 - cosine**2)
        if on_old >= 0 and (other is old or min(on_new, clears) >= 0):
            return [support, hit]
    return [*supports, hit]


def _minus(a: Point, b: Point) -> Point:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


def _dot(a: Point, b: Point) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
