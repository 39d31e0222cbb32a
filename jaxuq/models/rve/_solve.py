"""The effective stiffness of a periodic cell, and the fields in it."""

import functools
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxuq._core.arrays import Array, as_floats, is_traced, known, safe_sqrt
from jaxuq._core.errors import InputError, ModelFailure, check_count

from ._elasticity import Elasticity, Stiffness
from ._equilibrium import Accuracy
from ._geometry import Cell
from ._grid import VOIGT_PAIRS, Grid
from ._medium import Medium
from ._microstructure import discretised
from ._phases import PerPhase, phases_of
from ._stiffness import Solution, balanced, equilibrate, stiffness, strain_field

_LEAST_TOLERANCE = 1e-14


class Fields(NamedTuple):
    """Each voxel's mean, in Voigt's order and with engineering shear strains."""

    strain: Float[Array, "*grid 6"]
    stress: Float[Array, "*grid 6"]

    @property
    def von_mises(self) -> Float[Array, "*grid"]:
        normal, shear = self.stress[..., :3], self.stress[..., 3:]
        deviator = normal - normal.mean(axis=-1, keepdims=True)
        return safe_sqrt((1.5 * deviator**2 + 3 * shear**2).sum(axis=-1))


class Homogenized(Elasticity):
    """A solved cell."""

    _grid: Grid = eqx.field(static=True)
    _cell: Cell
    _solution: Solution

    @property
    def fractions(self) -> PerPhase:
        """Each phase's share of the volume."""
        return _plain(_fractions(self._grid, self._single_cell()))

    @property
    def shape(self) -> tuple[int, ...]:
        """The grid's, without z if it is `planar`."""
        return self._grid.shape[: 2 if self.planar else 3]

    @property
    def steps(self) -> Int[Array, ""]:
        """Of conjugate gradients, for the load that took most."""
        return self._solution.steps

    @property
    def converged(self) -> Bool[Array, ""]:
        """False only under jit or vmap, where the stiffness is then NaN."""
        return self._solution.converged

    def fields(self, *, strain: Any = None, stress: Any = None) -> Fields:
        """Under a mean `strain` or a mean `stress`: six values, in Voigt's order."""
        if (strain is None) == (stress is None):
            raise InputError("Give either strain or stress, such as stress=[1, 0, 0, 0, 0, 0].")
        name, load = ("strain", strain) if stress is None else ("stress", stress)
        load = as_floats(name, load)
        if load.shape != (6,) or (
            (seen := known(load)) is not None and not np.isfinite(seen).all()
        ):
            raise InputError(f"{name} must be six finite values, for xx, yy, zz, yz, xz and xy.")
        cell = self._single_cell()
        mean = load if stress is None else self.compliance @ load
        found = _fields(self._grid, cell, mean, self._solution)
        return Fields(*(_plain(field).reshape(*self.shape, 6) for field in found))

    def _single_cell(self) -> Cell:
        if self.stiffness.ndim > 2:
            raise InputError("This is a batch of cells: read its fields inside jax.vmap.")
        return self._cell

    def _title(self) -> str:
        return f"{super()._title()}, on {' x '.join(map(str, self.shape))} voxels"


def solve(
    labels: Any,
    young: Any,
    poisson: Any,
    *,
    resolution: Any = None,
    voxel_size: Any = None,
    tolerance: float = 1e-5,
    max_steps: int = 5000,
) -> Homogenized:
    """Linear elasticity in a periodic cell, under each of the six mean strains.

    `labels` is a `Packing`, an array of phase numbers with axes x, y and perhaps z, or each
    phase's share of each voxel, with shape (x, y, z, phases). A 2-D cell is constant along z.
    `young` and `poisson` have one value a phase; a pore's `young` is 0.

    `resolution` is the number of voxels along the longest side, or along each. An image is
    averaged or repeated to it. `voxel_size` gives an image's sides where its voxels are not cubes.
    `tolerance` is for the relative error of the stiffness on that grid.

    It works under jit, vmap and grad, to any order, for the moduli, the shares and a packing's
    fraction, radii and centres. Under jit and vmap, what would be an error gives NaN.
    """
    phases = phases_of(young, poisson)
    if is_traced(tolerance) or not _LEAST_TOLERANCE <= as_floats("tolerance", tolerance) < 1:
        raise InputError(f"tolerance must be from {_LEAST_TOLERANCE} to below 1, not {tolerance}.")
    accuracy = Accuracy(float(tolerance), check_count("max_steps", max_steps))
    grid, geometry = discretised(labels, phases, resolution, voxel_size)
    # Separate programs, so that grad outside jit reuses the first two.
    cell = Cell(geometry, phases)
    constant = jax.lax.stop_gradient(cell) if is_traced(cell) else cell
    medium = _medium(grid, constant)
    solution = _equilibrate(grid, medium, constant.phases, accuracy)
    if not is_traced(solution.converged) and not solution.converged:
        raise ModelFailure(
            f"The solver did not reach a tolerance of {tolerance:g} in {max_steps:,} steps. Raise "
            "max_steps or tolerance, or lower the contrast: 10,000 times the matrix's modulus is "
            "as good as rigid, and a Poisson ratio of 0.4999 as good as incompressible. Struts one "
            "voxel thick converge slowly too, and need a higher resolution."
        )
    found = _plain(_stiffness(grid, cell, medium, solution))
    return Homogenized(found, grid, cell, solution, planar=grid.shape[2] == 1)


def homogenize(labels: Any, young: Any, poisson: Any, **options: Any) -> Stiffness:
    """The stiffness from `solve`: xx, yy, zz, yz, xz, xy, for engineering shear strains."""
    return solve(labels, young, poisson, **options).stiffness


def _plain(values: Array) -> Array:
    """NumPy where it can be, so that reading moduli compiles nothing."""
    return values if is_traced(values) else np.array(values)


_for_grid = functools.partial(jax.jit, static_argnums=0)
_equilibrate = _for_grid(equilibrate)


@_for_grid
def _medium(grid: Grid, cell: Cell) -> Medium:
    return cell.medium(grid)


@_for_grid
def _fractions(grid: Grid, cell: Cell) -> PerPhase:
    return cell.geometry.fractions(grid, cell.phases.number)


@_for_grid
def _stiffness(grid: Grid, cell: Cell, medium: Medium, solution: Solution) -> Stiffness:
    return stiffness(grid, cell, medium, solution) * jnp.where(solution.converged, 1, np.nan)


@_for_grid
def _fields(grid: Grid, cell: Cell, mean: Float[Array, "6"], solution: Solution) -> Fields:
    weights = jax.lax.stop_gradient(mean) * jnp.where(solution.converged, 1, np.nan)
    combined = {i: jnp.tensordot(weights, u, 1)[None] for i, u in solution.displacement.items()}
    combined = balanced(grid, (cell, mean[None]), combined, solution)
    strain = strain_field(grid, {i: u[0] for i, u in combined.items()}, mean)
    stress = cell.medium(grid).stress(strain, VOIGT_PAIRS)
    return Fields(
        jnp.stack([strain[i, j] * (1 + (i != j)) for i, j in VOIGT_PAIRS], axis=-1),
        jnp.stack([stress[pair] for pair in VOIGT_PAIRS], axis=-1),
    )
