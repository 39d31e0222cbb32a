"""The three kinds of microstructure, each as a stiffness in every voxel."""

import itertools
import math
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jaxuq._core.arrays import Array, Scalar

from ._grid import Grid, Vector, pair, stored, total
from ._medium import Field, Medium
from ._mixing import IMAGE_PORES, PACKING_PORES, around_spheres, mixed
from ._packing import UNIT_BALL
from ._phases import PerPhase, Phases
from ._voxels import voxelise

# Voxels this full of a solid are joined, so a gap of half a voxel always parts it.
_JOINED = 0.75


class Labels(NamedTuple):
    phase: Int[Array, "*grid"]

    def medium(self, grid: Grid, phases: Phases) -> Medium:
        def lookup(values: PerPhase) -> Field:
            return jnp.asarray(values).at[self.phase].get(mode="fill", wrap_negative_indices=False)

        return Medium(lookup(phases.lame), lookup(phases.shear))

    def fractions(self, grid: Grid, count: int) -> PerPhase:
        return jnp.bincount(self.phase.ravel(), length=count) / grid.size


class Shares(NamedTuple):
    """Each phase's part of each voxel, and the phase from `skeleton`."""

    shares: Float[Array, "phases *grid"]
    skeleton: Int[Array, ""]

    def medium(self, grid: Grid, phases: Phases) -> Medium:
        normal, oriented = stored(lambda: _normals(grid, self.shares), phases.shear)
        frame = phases.shear[self.skeleton]
        return stored(
            lambda: mixed(self.shares, normal, phases, frame, IMAGE_PORES, oriented), phases.shear
        )

    def fractions(self, grid: Grid, count: int) -> PerPhase:
        return self.shares.reshape(count, -1).mean(axis=1)


class Particles(NamedTuple):
    """Phase 1 in a matrix of phase 0. The radii are `sizes` times `scale`, in the grid's unit."""

    centres: Float[Array, "count d"]
    sizes: Float[Array, " count"]
    scale: Scalar
    owners: Int[Array, "2 *grid"]

    def medium(self, grid: Grid, phases: Phases) -> Medium:
        share, normal = voxelise(grid, self.centres, self.sizes * self.scale, self.owners)

        def mixture() -> Medium:
            shares = jnp.stack([1 - share, share])
            medium = mixed(shares, normal, phases, phases.shear[0], PACKING_PORES)
            if len(grid.axes) == 2:
                return medium
            by_surface = (self.sizes**3).sum() / ((self.sizes**2).sum() + 1e-300)
            radius = self.scale * by_surface / math.cbrt(math.prod(grid.spacing))
            return around_spheres(medium, share, phases, radius)

        return stored(mixture, phases.shear)

    def fractions(self, grid: Grid, count: int) -> PerPhase:
        dimension = len(grid.axes)
        volume = UNIT_BALL[dimension] * ((self.sizes * self.scale) ** dimension).sum()
        share = volume / (grid.size * math.prod(grid.spacing))
        return jnp.stack([1 - share, share])


Geometry: TypeAlias = Labels | Shares | Particles


class Cell(NamedTuple):
    """All that a result can be differentiated for."""

    geometry: Geometry
    phases: Phases

    def medium(self, grid: Grid) -> Medium:
        # XLA is very slow at folding whole images, which are constants in a user's jit.
        return jax.tree.map(jax.lax.optimization_barrier, self.geometry).medium(grid, self.phases)


def _normals(grid: Grid, shares: Float[Array, "phases *grid"]) -> tuple[Vector, Field]:
    """The direction in which the shares change most, and whether there is one.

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
    scale = 1 / (trace + 1e-24)
    rows = [[moments[pair(i, j)] * scale for j in axes] for i in axes]
    diagonal = jnp.stack([rows[k][k] for k in range(len(axes))])
    # Power iteration, from the axis that is nearest.
    normal = [(diagonal.argmax(axis=0) == k).astype(float) for k in range(len(axes))]
    for _ in range(3):
        normal = [total(map(jnp.multiply, row, normal)) for row in rows]
    square = sum(part**2 for part in normal)
    length = jnp.sqrt(jnp.where(square > 0, square, 1))
    return {axis: part / length for axis, part in zip(axes, normal, strict=True)}, trace * scale


def skeleton(shares: Float[np.ndarray, "phases *grid"], shear: Float[np.ndarray, " phases"]) -> int:
    """The stiffest phase that, with the stiffer ones, joins all opposite faces of the cell."""
    from scipy.ndimage import label

    order, solid = np.argsort(-shear), np.zeros(shares.shape[1:])
    softest = shear[shear > 0].min(initial=np.inf)
    for phase in order:
        if not shear[phase] > IMAGE_PORES[0] * softest:
            break
        solid += shares[phase]
        pieces = label(solid >= _JOINED)[0]
        faces = (pieces.take([0, -1], axis).swapaxes(0, axis) for axis in range(pieces.ndim))
        if all(np.intersect1d(*opposite).any() for opposite in faces):
            break
    return int(phase)
