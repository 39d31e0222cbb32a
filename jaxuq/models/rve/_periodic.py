"""Distances between particles in a periodic cell."""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jaxuq._core.arrays import Array, Scalar, backend, known

Points = Float[np.ndarray, "count d"]
Sides = Float[np.ndarray, " d"] | float


class Closest(NamedTuple):
    """The pair with the least distance over the sum of its radii; one index twice for an image."""

    spacing: float
    first: int
    second: int


class Pairs(NamedTuple):
    """`centres[first] - centres[second] - shift` joins each pair."""

    first: Int[np.ndarray, " pairs"]
    second: Int[np.ndarray, " pairs"]
    shift: Float[np.ndarray, "pairs d"]


def wrapped(centres: Float[Array, "count d"], sides: Sides) -> Float[Array, "count d"]:
    row = np.reshape(sides, (1, -1))
    inside = centres % row
    # The remainder of a tiny negative number rounds to the side itself.
    return backend(centres).where(inside < row, inside, inside - row)


def _tree(centres: Points, sides: Sides) -> Any:
    from scipy.spatial import cKDTree

    return cKDTree(wrapped(centres, sides), boxsize=sides)


def _spacings(
    offsets: Float[Array, "n d"], reach: Float[Array, " n"], sides: Sides
) -> Float[Array, " n"]:
    """Distance to the nearest image over `reach`; two points without size are never too close."""
    xp, row = backend(offsets, reach), np.reshape(sides, (1, -1))
    distance = xp.linalg.norm(offsets - row * xp.round(offsets / row), axis=1)
    return xp.where(reach > 0, distance / xp.where(reach > 0, reach, 1.0), np.inf)


def closest(centres: Points, radii: Float[np.ndarray, " count"], sides: Sides) -> Closest:
    largest = int(radii.argmax())
    if not radii[largest]:
        return Closest(np.inf, largest, largest)

    def least(first: np.ndarray, second: np.ndarray) -> Closest:
        reach = (radii[first] + radii[second]) * (first != second)
        spacings = _spacings(centres[first] - centres[second], reach, sides)
        at = spacings.argmin()
        return Closest(float(spacings[at]), int(first[at]), int(second[at]))

    tree, indices = _tree(centres, sides), np.arange(len(centres))
    nearest = tree.query(tree.data, k=min(2, len(centres)))[1].ravel()
    best = min(
        Closest(float(np.min(sides) / (2 * radii[largest])), largest, largest),
        least(indices.repeat(len(nearest) // len(centres)), nearest),
    )
    if best.spacing == 0 or radii.min() == radii[largest]:
        return best
    # A closer pair lies within so many diameters of its larger member.
    around = tree.query_ball_point(tree.data, 2 * best.spacing * radii)
    return min(best, least(indices.repeat(list(map(len, around))), np.concatenate(around)))


def least_spacing(
    centres: Float[Array, "count d"], radii: Float[Array, " count"], sides: Sides
) -> Scalar:
    """`closest(...).spacing` of values that may be traced, where it compares all pairs by rows."""
    if (values := known((centres, radii))) is not None:
        return closest(np.asarray(values[0]), np.asarray(values[1]), sides).spacing
    centres, radii = jax.lax.stop_gradient((jnp.asarray(centres), jnp.asarray(radii)))
    indices = jnp.arange(len(radii))

    def row(at: Array) -> Array:
        reach = (radii + radii[at]) * (indices != at)
        return _spacings(centres - centres[at][None], reach, sides).min()

    return jnp.minimum(jax.lax.map(row, indices).min(), np.min(sides) / (2 * radii.max()))


def pairs_within(reach: float, centres: Points, side: float) -> Pairs:
    """Each pair of different particles in a cube, once for every image that is within `reach`."""
    first, second = _tree(centres, side).query_pairs(reach, output_type="ndarray").T
    offsets = centres[first] - centres[second]
    shift = side * np.round(offsets / side)
    if 2 * reach < side:
        return Pairs(first, second, shift)
    images = side * np.array(list(itertools.product((-1, 0, 1), repeat=centres.shape[1])))
    pair, image = np.nonzero(np.linalg.norm((offsets - shift)[:, None] - images, axis=2) < reach)
    return Pairs(first[pair], second[pair], shift[pair] + images[image])
