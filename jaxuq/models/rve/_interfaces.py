"""What an image of shares tells of its interfaces: their normals, and which solid is joined up."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from jaxuq._core.arrays import Array

from ._grid import Grid, Vector, pair, total
from ._medium import Field
from ._mixing import IMAGE_PORES, ramp

# Slopes make an interface if they agree this well, from 0 for none to 1, and are this steep.
_ALIGNED, _LEAST_SLOPE = 0.25, 1e-3
# Voxels this full of a solid are joined. With less, so would be particles that nearly touch.
_JOINED = 0.97


def normals(grid: Grid, shares: Float[Array, "phases *grid"]) -> tuple[Vector, Field]:
    """The direction in which the shares change most, and from 0 to 1 how clear it is.

    Slopes at a voxel's corners are squared before they are added, so that the two faces of a
    thin layer do not cancel.
    """
    axes = grid.axes

    def add_phase(sums: Any, share: Field) -> tuple[Any, None]:
        slopes = {axis: grid.slope(grid.wrapped(share, 1, 1), axis) for axis in axes}
        return {(i, j): sums[i, j] + slopes[i] * slopes[j] for i, j in sums}, None

    corners = jnp.zeros([side + 1 for side in grid.sides])
    pairs = itertools.combinations_with_replacement(axes, 2)
    at_corners = jax.lax.scan(add_phase, dict.fromkeys(pairs, corners), shares)[0]
    moments = {key: grid.slope(field, None) for key, field in at_corners.items()}
    trace = total(moments[i, i] for i in axes)
    scale = 1 / jnp.where(trace > 0, trace, 1)
    rows = [[moments[pair(i, j)] * scale for j in axes] for i in axes]
    diagonal = jnp.stack([rows[k][k] for k in range(len(axes))])
    # Power iteration, from the axis that is nearest.
    normal = [(diagonal.argmax(axis=0) == k).astype(float) for k in range(len(axes))]
    for _ in range(3):
        normal = [total(map(jnp.multiply, row, normal)) for row in rows]
    square = sum(part**2 for part in normal)
    length = jnp.sqrt(jnp.where(square > 0, square, 1))
    normal = [part / length for part in normal]
    along = total(
        n * total(map(jnp.multiply, row, normal)) for n, row in zip(normal, rows, strict=True)
    )
    aligned = (len(axes) * along - 1) / (len(axes) - 1) if len(axes) > 1 else along
    mixedness = (shares * (1 - shares)).sum(axis=0)
    steep = trace / ((_LEAST_SLOPE * mixedness) ** 2 + 1e-30)
    return dict(zip(axes, normal, strict=True)), ramp(aligned / _ALIGNED) * ramp(steep)


def skeleton(shares: Float[np.ndarray, "phases *grid"], shear: Float[np.ndarray, " phases"]) -> int:
    """The stiffest phase that, with the stiffer ones, runs through the cell along every axis."""
    order, solid = np.argsort(-shear), np.zeros(shares.shape[1:])
    softest = shear[shear > 0].min(initial=np.inf)
    for phase in order:
        if not shear[phase] > IMAGE_PORES[0] * softest:
            break
        solid += shares[phase]
        if _runs_through(solid >= _JOINED):
            break
    return int(phase)


def _runs_through(solid: Bool[np.ndarray, "*grid"]) -> bool:
    """Whether, along each axis, some piece joins its own image in the next cell."""
    from scipy.ndimage import label
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    pieces, count = label(solid)
    faces = [
        np.reshape([pieces.take(0, a), pieces.take(-1, a)], (2, -1)) for a in range(solid.ndim)
    ]
    links = [face[:, face.all(axis=0)] - 1 for face in faces]

    def winds(axis: int) -> bool:
        # Two cells in a ring along this axis: a link across it leads into the other one.
        ends = np.hstack(
            [
                link + count * np.array([[cell], [cell ^ (across == axis)]])
                for across, link in enumerate(links)
                for cell in (0, 1)
            ]
        )
        graph = coo_array((np.ones(ends.shape[1]), tuple(ends)), (2 * count,) * 2)
        groups = connected_components(graph, directed=False)[1]
        return bool((groups[:count] == groups[count:]).any())

    return count > 0 and all(map(winds, range(solid.ndim)))
