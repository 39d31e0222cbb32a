"""Random periodic packings with a given volume fraction, count and spacing."""

import math
from typing import Any

import numpy as np

from jaxuq._core.arrays import Scalar, as_floats, is_traced
from jaxuq._core.errors import InputError, check_choice, check_count
from jaxuq._core.random import Key, generator

from ._dropping import drop
from ._packing import TOUCHING, UNIT_BALL, Packing, checked_fraction, rounded_down
from ._periodic import Points
from ._separating import SWELLING, separate, widen

MOST_PARTICLES = 30_000
_DEFAULT_COUNT = {2: 80, 3: 30}
# The share of the cell that hard cores fill: Paper A's 3.2 / 2^2 and 4.5 / 2^3.
_CORE_FRACTION = {2: 0.8, 3: 0.5625}
# A bed with more cores a particle than this keeps too few contacts to be worth dropping.
_MOST_CORES_EACH = 4
# Up to this many particles the cell's shape decides what fits, and a try is cheap.
_FEW = 100
# In diameters: the depth that remembers the floor, and that of the unfinished top.
_FLOOR_DEPTH, _TOP_DEPTH = 3.0, 2.0
# The standard deviation of each shake in diameters; with less, discs keep the texture of the bed.
_SHAKES = (0.3, 0.3)


def pack(
    fraction: Scalar,
    count: int | None = None,
    *,
    dimension: int = 3,
    spacing: float | None = None,
    shake: bool = True,
    key: Key,
) -> Packing:
    """`count` equal discs or spheres that fill exactly `fraction` of the periodic unit cell.

    Hard cores around the particles are dropped and rolled into a bed, and a slab of it is made
    periodic. `count` is at most 30,000, and defaults to 80 discs or 30 spheres.

    `spacing` is a lower bound on the distance between centres, in diameters. By default the cores
    fill 0.8 of a square or 0.5625 of a cube, or what a few particles can; the centres then do not
    depend on `fraction`, which may be traced. A smaller spacing keeps a random part of a finer bed.

    `shake` jolts the cores and pushes them apart again. Without it, the slab's seam is a
    sparse layer, and contacts between discs favour the diagonals.
    """
    check_choice("dimension", dimension := check_count("dimension", dimension), (2, 3))
    count = _DEFAULT_COUNT[dimension] if count is None else check_count("count", count)
    if count > MOST_PARTICLES:
        raise InputError(
            f"count must be at most {MOST_PARTICLES:,}, not {count:,}: average over several keys."
        )
    fraction = checked_fraction(fraction)
    shakes = _SHAKES if shake else ()
    if not is_traced(fraction):
        centres = _centres(float(fraction), count, dimension, spacing, shakes, key)
    elif spacing is None:
        centres = _cores(count, dimension, shakes, generator(key))[0]
    else:
        raise InputError(
            "fraction must be concrete if spacing is given: pack first, and trace "
            "packing.with_fraction(fraction)."
        )
    return Packing(centres, 0.0).with_fraction(fraction)


def _centres(
    fraction: float, count: int, dimension: int, spacing: Any, shakes: tuple[float, ...], key: Key
) -> Points:
    bound = 1.0 if spacing is None else _checked_spacing(spacing)
    needed = bound * _diameter(fraction, count, dimension)
    reached = _diameter(_CORE_FRACTION[dimension], count, dimension)
    if count > _FEW and needed > reached * SWELLING:
        raise _unreachable(fraction, count, dimension, bound, reached)
    most_cores = count
    if spacing is not None and needed < reached:
        filled = (needed / reached) ** dimension
        if filled * _MOST_CORES_EACH < 1:
            centres, least = separate(generator(key).random((count, dimension)), needed or 1e-9)
            if least >= needed:
                return centres
        most_cores = int(count / max(filled * TOUCHING, 1 / _MOST_CORES_EACH))
    # Some small numbers of cores pack badly, where one fewer has room.
    for cores in range(most_cores, count - 1, -1):
        centres, least = _cores(cores, dimension, shakes, rng := generator(key))
        if least >= needed * (1 - 1e-12):
            return centres[np.sort(rng.permutation(cores)[:count])]
    raise _unreachable(fraction, count, dimension, bound, min(least, reached))


def _cores(
    count: int, dimension: int, shakes: tuple[float, ...], rng: np.random.Generator
) -> tuple[Points, float]:
    """Centres at the cores' fraction, or as near it as is found, and their least distance."""
    if count == 1:
        return rng.random((1, dimension)), 1.0
    diameter = _diameter(_CORE_FRACTION[dimension], count, dimension)
    best, best_least = np.empty(0), 0.0
    for _ in range(24 if count <= _FEW else 4):
        # After a jam, a new bed need only do better. Far too wide, balls jam in a poor pattern.
        aim = min(diameter, best_least * SWELLING or diameter)
        centres, least = separate(_slab(count, 1 / diameter, dimension, rng), aim)
        for size in shakes:
            centres, least = separate(rng.normal(centres, size * diameter), aim)
        if best_least < least < diameter:
            centres, least = widen(centres, least, diameter)
        if least > best_least:
            best, best_least = centres, least
        if best_least >= diameter:
            break
    return best + rng.random(dimension), best_least


def _slab(count: int, width: float, dimension: int, rng: np.random.Generator) -> Points:
    """`count` balls from the bulk of a bed, scaled to the unit cell. They overlap at the seam."""
    per_depth = count / width
    below, above = math.ceil(_FLOOR_DEPTH * per_depth), math.ceil(_TOP_DEPTH * per_depth)
    bed = drop(below + count + above, width, dimension, rng)
    slab = bed[np.argsort(bed[:, -1])[below : below + count + 1]]
    # The ball after the last stands in for the first one's image, so the seam is as dense as the
    # rest. The bed is 3 % denser than the cores, and this stretch gives the seam room to close.
    return slab[:-1] / [*[width] * (dimension - 1), slab[-1, -1] - slab[0, -1]]


def _diameter(fraction: float, count: int, dimension: int) -> float:
    return 2 * (fraction / (count * UNIT_BALL[dimension])) ** (1 / dimension)


def _checked_spacing(spacing: Any) -> float:
    value = as_floats("spacing", spacing)
    if is_traced(value) or value.ndim or not TOUCHING <= value < np.inf:
        raise InputError(
            "spacing is the least distance between centres in diameters, and must be one "
            f"concrete, finite number of at least 1, not {spacing!r}."
        )
    return max(float(value), 1.0)


def _unreachable(
    fraction: float, count: int, dimension: int, spacing: float, distance: float
) -> InputError:
    widest = distance / _diameter(fraction, count, dimension)
    largest = fraction * (widest / spacing) ** dimension
    remedy = f"fraction can be at most {rounded_down(largest)} at spacing {spacing:.6g}"
    if widest >= 1:
        remedy += f", and spacing at most {rounded_down(widest)} at this fraction"
    if distance < _diameter(_CORE_FRACTION[dimension], count, dimension):
        remedy += ". So few particles fit the cell badly, and another count may take more"
    return InputError(
        f"Dropping and rolling cannot reach fraction {fraction:.6g} with count {count} in "
        f"{dimension}D: {remedy}."
    )
