"""The share of each voxel that a packing's particles fill, and their surface's normal there."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jaxuq._core.arrays import Array
from jaxuq._core.reversible import moving

from ._grid import Grid, Vector, stored, total
from ._medium import Field
from ._mixing import ramp

# The formula for a voxel's share would lose digits if a normal lay nearer to a face.
_LEAST_SLANT = 0.02
# In voxels. A tangent plane reaches a little past its particle.
_MARGIN = 0.2
_CELLS = (-1, 0, 1)


def nearest_two(
    grid: Grid, centres: Float[np.ndarray, "count d"], radii: Float[np.ndarray, " count"]
) -> Int[np.ndarray, "2 *grid"]:
    """For each voxel, the periodic images whose surfaces are nearest, or -1 if none is near.

    An image's number is its particle's, followed by a ternary digit for each axis.
    """
    owners = np.full((2, *grid.sides), -1, np.int32)
    depths = np.full(owners.shape, np.inf, np.float32)
    if not (np.isfinite(centres).all() and np.isfinite(radii).all()):
        return owners
    for particle, (centre, radius) in enumerate(zip(centres.tolist(), radii.tolist(), strict=True)):
        runs = map(_runs, centre, itertools.repeat(radius), grid.sides, grid.spacing)
        for box in itertools.product(*runs):
            digits, window, squares = zip(*box, strict=True)
            image = functools.reduce(lambda number, digit: 3 * number + digit, digits, particle)
            depth = np.sqrt(sum(np.ix_(*squares))) - radius
            (first, second), (owner, runner_up) = (a[:, *window] for a in (depths, owners))
            leads = depth < first
            np.copyto(runner_up, np.where(leads, owner, image), where=depth < second)
            np.copyto(owner, image, where=leads)
            np.minimum(second, np.maximum(first, depth), out=second)
            np.minimum(first, depth, out=first)
    return owners


def _runs(
    centre: float, radius: float, side: int, step: float
) -> Iterator[tuple[int, slice, Float[np.ndarray, " run"]]]:
    """Along one axis: each image's digit, the voxels it reaches, and their squared distances."""
    for digit, cell in enumerate(_CELLS):
        middle, reach = centre / step + cell * side, radius / step + _MARGIN
        start, stop = max(math.floor(middle - reach), 0), min(math.ceil(middle + reach), side)
        if start < stop:
            squares = ((np.arange(start, stop) + 0.5 - middle) * step) ** 2
            yield digit, slice(start, stop), squares.astype(np.float32)


def voxelise(
    grid: Grid,
    centres: Float[Array, "count d"],
    radii: Float[Array, " count"],
    owners: Int[Array, "2 *grid"],
) -> tuple[Field, Vector]:
    """Shares are smooth in the radii and centres. Normals are those of the nearest particle."""
    steps = grid.spacing[: len(grid.axes)]
    shifts = np.array([*itertools.product(_CELLS, repeat=len(steps))]) * grid.sides * steps
    images = (centres[:, None] + shifts[None]).reshape(-1, len(steps))

    def owned(values: Float[Array, " images"]) -> Float[Array, "2 *grid"]:
        return jnp.asarray(values).at[jnp.maximum(owners, 0)].get(mode="promise_in_bounds")

    index = jnp.indices(owners.shape, sparse=True)[1:]
    offset = [(index[a] + 0.5) * step - owned(images[:, a]) for a, step in enumerate(steps)]
    distance = jnp.sqrt(sum(part**2 for part in offset) + 1e-18)
    normal = [part / distance for part in offset]
    shares = (owners >= 0) * _share(steps, (owned(radii.repeat(len(shifts))), distance, normal))
    share = shares[0] + shares[1]
    return jnp.where(share > 1, 1, share), {axis: part[0] for axis, part in enumerate(normal)}


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _share(steps: tuple[float, ...], surface: tuple[Field, Field, list[Field]]) -> Field:
    return _below_tangent(steps, *surface)


@functools.partial(_share.defjvp, symbolic_zeros=True)
def _share_slope(steps: tuple[float, ...], primals: Any, tangents: Any) -> tuple[Field, Field]:
    """Each voxel's slopes are found once, however many directions they serve."""
    (surface,) = primals
    share, moved, moves = moving(lambda it: _below_tangent(steps, *it), surface, tangents[0])

    def slope(place: int) -> Field:
        start = moved[place]
        return jax.jvp(lambda it: share(moved | {place: it}), (start,), (jnp.ones_like(start),))[1]

    slopes = stored(lambda: {place: slope(place) for place in moved}, surface[1])
    return _share(steps, surface), total(slopes[place] * moves[place] for place in moves)


def _below_tangent(
    steps: tuple[float, ...], radius: Field, distance: Field, normal: list[Field]
) -> Field:
    """The part of a voxel below a plane, at the mean height of the particle's surface."""
    dimension, slants = len(normal), list(zip(normal, steps, strict=True))
    widths = [step * jnp.sqrt(part**2 + _LEAST_SLANT**2) for part, step in slants]
    aside = sum(step**2 * (1 - part**2) for part, step in slants) / 12
    height = radius - jnp.sqrt(distance**2 + aside)
    depth = sum(widths) / 2 - jnp.abs(height)
    # The simplex at the nearest corner, less what sticks out past the other corners.
    tip = sum(
        (-1) ** edges * jnp.maximum(depth - sum(along), 0) ** dimension
        for edges in range(dimension)
        for along in itertools.combinations(widths, edges)
    ) / (math.factorial(dimension) * math.prod(widths))
    # A plane would leave a speck where a particle has shrunk to nothing.
    return jnp.where(height >= 0, 1 - tip, tip) * ramp(2 * radius)
