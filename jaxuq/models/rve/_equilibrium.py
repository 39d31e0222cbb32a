"""The periodic displacement of least energy, by conjugate gradients with an FFT preconditioner.

The steps run in single precision, at twice the speed. Each pass of them starts from the residual
in double precision, which also decides whether the last pass was right, so no digits are lost.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxuq._core.arrays import Array, Scalar

from ._grid import Grid, Tensor, Vector, stored, total
from ._medium import Medium
from ._phases import Phases
from ._spectral import uniform_solver

# How far single precision can lower the squared residual in one pass.
_PASS_GAIN = 1e-10
# Up to so many voxels, the tolerance is squared for the first steps, within which laminates and
# their like are exact. On a small grid that is for as many as take no time to speak of.
_FIRST_STEPS, _FIRST_WORK = 12, 2**18
# A phase this much softer than the cell counts as a pore, and a load this much stiffer than the
# softest is held to its own energy.
_NEGLIGIBLE = 1e-3


class Accuracy(NamedTuple):
    tolerance: Scalar
    max_steps: Any


class Outcome(NamedTuple):
    displacement: Vector
    energy: Array
    steps: Array
    converged: Array


class _Steps(NamedTuple):
    change: Vector
    residual: Vector
    direction: Vector
    first_square: Array
    square: Array
    # Of the reciprocals of `square` so far. Over the least eigenvalue, it bounds the error
    # (Meurant and Tichý, 2019).
    harmonic: Array
    energy: Array
    taken: Array
    close: Array


def surrounded(grid: Grid, medium: Medium) -> Medium:
    """With one more voxel before each axis, so that every node has all its neighbours."""
    return jax.tree.map(lambda field: grid.wrapped(field, 1, 0), medium)


def imbalance(
    grid: Grid, medium: Medium, displacement: Vector, mean: Tensor | None = None
) -> tuple[Vector, Tensor]:
    """The force on each node, and the stress, in a medium that is `surrounded`."""
    pairs = sorted({*grid.pairs(displacement), *(mean or {})})
    padded = {i: grid.wrapped(field, 1, 1) for i, field in displacement.items()}
    strain = stored(lambda: grid.strain(padded, mean), medium.shear)
    stress = stored(lambda: medium.stress(strain, pairs), medium.shear)
    return grid.divergence(stress, displacement), stress


class Equilibrium:
    """Energies are twice the mean density, so a unit strain's is its stiffness."""

    def __init__(self, grid: Grid, medium: Medium, phases: Phases, accuracy: Accuracy) -> None:
        self.grid, self.accuracy = grid, accuracy
        solid = phases.shear > 0
        moduli = jnp.stack([phases.bulk, phases.shear])
        least = jnp.where(solid[None], moduli, jnp.inf).min(axis=1)
        # Any uniform solid between the extremes gives the least condition number.
        bulk, self.unit = jnp.sqrt(least) * jnp.sqrt(moduli.max(axis=1))
        self.least_eigenvalue = jnp.minimum(least[0] / bulk, least[1] / self.unit) * solid.all()
        self.least_energy = _NEGLIGIBLE * least[1]
        self.precondition = uniform_solver(grid, bulk / self.unit + 4 / 3)
        self.medium = surrounded(grid, medium)
        self.single = _single(self.medium.scaled(1 / self.unit))

    def under_strain(self, mean: Tensor, components: tuple[int, ...], softest: Scalar) -> Outcome:
        """`softest` is the least energy under the other loads, which the error must not swamp."""

        def unbalanced(displacement: Vector) -> tuple[Vector, Array]:
            forces, stress = imbalance(self.grid, self.medium, displacement, mean)
            inside = (slice(1, None),) * len(self.grid.axes)
            work = sum((1 + (i != j)) * mean[i, j] * stress[i, j][inside].mean() for i, j in mean)
            return forces, work - self._dot(displacement, forces)

        def scales(energy: Array) -> tuple[Array, Array]:
            energy = jnp.maximum(energy, self.least_energy)
            scale = jnp.clip(softest, _NEGLIGIBLE * energy, energy)
            return scale, scale

        return self._minimise(unbalanced, components, scales)

    def under_forces(self, applied: Vector, softest: Scalar) -> Outcome:
        def unbalanced(displacement: Vector) -> tuple[Vector, Array]:
            inner = imbalance(self.grid, self.medium, displacement)[0]
            forces = jax.tree.map(jnp.add, applied, inner)
            return forces, -self._dot(displacement, forces) - self._dot(displacement, applied)

        stiffness = jnp.maximum(softest, self.least_energy)
        return self._minimise(
            unbalanced, tuple(applied), lambda energy: (jnp.abs(energy), stiffness)
        )

    def _minimise(
        self,
        unbalanced: Callable[[Vector], tuple[Vector, Array]],
        components: tuple[int, ...],
        scales: Callable[[Array], tuple[Array, Array]],
    ) -> Outcome:
        """`scales(energy)` gives what the error is relative to, and the cell's stiffness."""
        tolerance, max_steps = self.accuracy
        cheap = _FIRST_WORK // self.grid.size
        first_steps = jnp.minimum(cheap and max(cheap, _FIRST_STEPS), max_steps // 2)

        def one_pass(state: tuple[Outcome, jax.Array]) -> tuple[Outcome, jax.Array]:
            last, credit = state
            forces, energy = unbalanced(last.displacement)
            # Of size 1, since the forces of a derivative can be of any.
            size = jnp.sqrt(self._dot(forces, forces))
            size = jnp.where(size > 0, size, self.unit)
            to_energy = size * (size / self.unit)

            def step(now: _Steps) -> _Steps:
                opening = now.taken == last.steps
                smoothed = self.precondition(now.residual)
                square = self._dot(now.residual, smoothed)
                harmonic = now.harmonic + jnp.where(opening, credit, 1) / square
                direction = _plus(smoothed, _ratio(square, now.square), now.direction)
                pushed = imbalance(self.grid, self.single, direction)[0]
                length = _ratio(square, -self._dot(direction, pushed))
                lowered = now.energy - length * square * to_energy
                scale, stiffness = scales(lowered)
                eigenvalue = jnp.maximum(self.least_eigenvalue, _NEGLIGIBLE * stiffness / self.unit)
                aim = tolerance ** jnp.where(now.taken < first_steps, 2, 1)
                return _Steps(
                    _plus(now.change, length, direction),
                    _plus(now.residual, length, pushed),
                    direction,
                    jnp.where(opening, square, now.first_square),
                    square,
                    harmonic,
                    lowered,
                    now.taken + 1,
                    to_energy / harmonic <= jnp.maximum(aim, 1e-14) * scale * eigenvalue,
                )

            def worthwhile(now: _Steps) -> Array:
                gaining = now.square >= _PASS_GAIN * now.first_square
                return gaining & ~now.close & (now.taken < max_steps)

            residual = _single({i: field / size for i, field in forces.items()})
            nothing, zero = jax.tree.map(jnp.zeros_like, residual), jnp.zeros(())
            start = _Steps(
                nothing, residual, nothing, zero, zero, zero, energy, last.steps, zero > 0
            )
            end = jax.lax.while_loop(worthwhile, step, start)
            moved = {i: last.displacement[i] + size / self.unit * end.change[i] for i in forces}
            confirmed = end.close & (end.taken == last.steps + 1)
            # The next pass only has to find a residual like the last one here.
            credit = jnp.where(end.close & (end.square > 0), 2 * end.harmonic * end.square, 1)
            return Outcome(moved, end.energy, end.taken, confirmed), credit

        def unfinished(state: tuple[Outcome, Array]) -> Array:
            last = state[0]
            return ~last.converged & (last.steps < max_steps) & jnp.isfinite(last.energy)

        rest = {i: jnp.zeros(self.grid.sides) for i in components}
        start = Outcome(rest, jnp.zeros(()), jnp.zeros((), int), jnp.array(False))
        return jax.lax.while_loop(unfinished, one_pass, (start, jnp.ones(())))[0]

    def _dot(self, a: Vector, b: Vector) -> Array:
        return total(jnp.vdot(a[i], b[i]).astype(float) for i in a) / self.grid.size


def _single(tree: Any) -> Any:
    return jax.tree.map(lambda field: field.astype(jnp.float32), tree)


def _plus(a: Vector, factor: Array, b: Vector) -> Vector:
    return {i: a[i] + factor.astype(jnp.float32) * b[i] for i in a}


def _ratio(top: Array, bottom: Array) -> Array:
    return jnp.where(bottom > 0, top / bottom, 0)
