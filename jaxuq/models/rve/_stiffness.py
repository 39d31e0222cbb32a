"""A cell's displacements under each unit strain, its stiffness, and their derivatives.

The displacements are solved once, as constants. They minimise the energy, so the stiffness's first
derivatives need no other solve. Higher ones, and those of fields, solve the tangent problem.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxuq._core.arrays import Array
from jaxuq._core.reversible import jvp_by_jacobian, moving

from ._equilibrium import Accuracy, Equilibrium, imbalance, surrounded
from ._geometry import Cell
from ._grid import VOIGT_PAIRS, Grid, Tensor, Vector, stored, uniform
from ._medium import Medium
from ._phases import Phases

# Voxels in a slab whose strains, under all loads, stay in cache.
_SLAB = 2048
# So many slopes ride along in the pass that finds the value, for less than a pass back costs.
_FEW_PARAMETERS = 8
# A cell, and its mean strains in Voigt's order.
Problem = tuple[Cell, Float[Array, "loads 6"]]


class Solution(NamedTuple):
    """Constants, as far as derivatives go. Each displacement has a leading axis of six loads."""

    displacement: Vector
    softest: Float[Array, ""]
    steps: Int[Array, ""]
    converged: Bool[Array, ""]
    phases: Phases
    accuracy: Accuracy


def equilibrate(grid: Grid, medium: Medium, phases: Phases, accuracy: Accuracy) -> Solution:
    equilibrium = Equilibrium(grid, medium, phases, accuracy)
    displacement: Vector = {}
    status = (jnp.array(np.inf), jnp.zeros((), int), jnp.array(True))
    for components, loads in _independent(grid):
        pairs = [VOIGT_PAIRS[load] for load in loads]

        def solve(
            status: Any, load: Array, components: Any = components, pairs: Any = pairs
        ) -> tuple[Any, Vector]:
            softest, steps, converged = status
            mean = uniform(jnp.where(converged, jnp.eye(6)[load], 0))
            outcome = equilibrium.under_strain({p: mean[p] for p in pairs}, components, softest)
            return (
                jnp.minimum(softest, outcome.energy),
                jnp.maximum(steps, outcome.steps),
                converged & outcome.converged,
            ), outcome.displacement

        status, found = jax.lax.scan(solve, status, np.array(loads))
        for i, fields in found.items():
            displacement[i] = jnp.zeros((6, *grid.sides)).at[np.array(loads)].set(fields)
    return Solution(displacement, *status, phases, accuracy)


def _independent(grid: Grid) -> list[tuple[tuple[int, ...], list[int]]]:
    """Components that move together, and the loads that move them; shears, the softest, first."""
    loads = list(reversed(range(6)))
    if len(grid.axes) != 2:
        return [((0, 1, 2), loads)]
    (flat,) = {0, 1, 2} - set(grid.axes)
    out_of_plane = [load for load in loads if VOIGT_PAIRS[load].count(flat) == 1]
    in_plane = [load for load in loads if load not in out_of_plane]
    return [(grid.axes, in_plane), ((flat,), out_of_plane)]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def stiffness(grid: Grid, cell: Cell, medium: Medium, solution: Solution) -> Float[Array, "6 6"]:
    """`medium` is the cell's, as a constant."""
    return _energies(grid, medium, solution.displacement)


@functools.partial(stiffness.defjvp, symbolic_zeros=True)
def _stiffness_slope(grid: Grid, primals: Any, tangents: Any) -> tuple[Array, Array]:
    cell, _, solution = primals
    displacements = balanced(grid, (cell, jnp.eye(6)), solution.displacement, solution)
    energies, moved, moves = moving(
        lambda cell: _energies(grid, cell.medium(grid), displacements), cell, tangents[0]
    )
    if sum(part.size for part in moved.values()) <= _FEW_PARAMETERS:
        return jvp_by_jacobian(energies, moved, moves)
    return jax.jvp(energies, (moved,), (moves,))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def balanced(grid: Grid, problem: Problem, displacements: Vector, solution: Solution) -> Vector:
    """`displacements`, one for each load, with the derivative that keeps them in equilibrium."""
    # JAX drops a custom rule when it takes the gradient of a scan. Should that result be
    # differentiated again, this zero makes it NaN and not merely wrong.
    entries = sum(leaf.ravel()[0] for leaf in jax.tree.leaves(problem))
    return {i: u + jnp.sqrt(entries - entries) for i, u in displacements.items()}


@functools.partial(balanced.defjvp, symbolic_zeros=True)
def _balanced_slope(grid: Grid, primals: Any, tangents: Any) -> tuple[Vector, Vector]:
    problem, _, solution = primals
    displacements, medium = balanced(grid, *primals), problem[0].medium(grid)

    def forces(problem: Problem) -> Vector:
        around = surrounded(grid, problem[0].medium(grid))
        return jax.lax.map(
            lambda load: imbalance(grid, around, load[0], uniform(load[1]))[0],
            (displacements, problem[1]),
        )

    def resistance(changes: Vector) -> Vector:
        around = surrounded(grid, medium)
        pushes = jax.lax.map(lambda change: imbalance(grid, around, change)[0], changes)
        return jax.tree.map(jnp.negative, pushes)

    def yielding(_: Any, applied: Vector) -> Vector:
        equilibrium = Equilibrium(grid, medium, solution.phases, solution.accuracy)
        found = jax.lax.map(lambda one: equilibrium.under_forces(one, solution.softest), applied)
        validity = jnp.where(found.converged.all(), 1, np.nan)
        return {i: u * validity for i, u in found.displacement.items()}

    restricted, moved, moves = moving(forces, problem, tangents[0])
    applied = jax.jvp(restricted, (moved,), (moves,))[1]
    return displacements, jax.lax.custom_linear_solve(resistance, applied, yielding, symmetric=True)


def strain_field(grid: Grid, displacement: Vector, mean: Float[Array, "6"]) -> Tensor:
    padded = {i: grid.wrapped(field, 0, 1) for i, field in displacement.items()}
    strain = grid.strain(padded, uniform(mean))
    return {pair: jnp.broadcast_to(part, grid.sides) for pair, part in strain.items()}


def _energies(grid: Grid, medium: Medium, displacements: Vector) -> Float[Array, "6 6"]:
    """Mean products of stress and strain. Their error is the square of the displacements'."""
    length, plane = grid.sides[0], math.prod(grid.sides[1:])
    depth = max(d for d in range(1, max(_SLAB // plane, 1) + 1) if length % d == 0)
    mean = uniform(np.eye(6).reshape(6, 6, *[1] * len(grid.sides)))
    padded = jax.tree.map(jax.vmap(lambda field: grid.wrapped(field, 0, 1)), displacements)

    @jax.checkpoint
    def slab(arguments: tuple[Array, Medium]) -> Float[Array, "6 6"]:
        start, part = arguments
        nodes = {i: jax.lax.dynamic_slice_in_dim(u, start, depth + 1, 1) for i, u in padded.items()}

        def strains() -> Tensor:
            return {
                pair: jnp.broadcast_to(strain, (6, depth, *grid.sides[1:])).reshape(6, -1)
                for pair, strain in grid.strain(nodes, mean).items()
            }

        return part.works(stored(strains, part.shear))

    slabs = jax.tree.map(lambda field: field.reshape(-1, 1, depth * plane), medium)
    return jax.lax.map(slab, (np.arange(0, length, depth), slabs)).sum(axis=0) / grid.size
