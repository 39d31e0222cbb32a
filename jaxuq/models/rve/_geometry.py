"""The three kinds of microstructure, each as a stiffness in every voxel."""

import math
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Float, Int

from jaxuq._core.arrays import Array, Scalar

from ._grid import Grid, stored
from ._interfaces import normals
from ._medium import Field, Medium
from ._mixing import IMAGE_PORES, PACKING_PORES, around_spheres, mixed
from ._packing import UNIT_BALL
from ._phases import PerPhase, Phases
from ._voxels import voxelise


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
        normal, oriented = stored(lambda: normals(grid, self.shares), phases.shear)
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
