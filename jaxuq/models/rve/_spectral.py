"""Displacements from forces in a uniform periodic solid, one wave at a time."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import Array, Scalar

from ._grid import Grid, Vector

# Up to this sum of the sides, matrix products beat XLA's FFT.
_MOST_FOR_MATRICES = 450
# And up to this one if a side has a large prime factor.
_MOST_IF_AWKWARD = 2000


def uniform_solver(grid: Grid, axial: Scalar) -> Callable[[Vector], Vector]:
    """In single precision, for a shear modulus of 1 and `axial` = lame + 2 shear."""
    from scipy.fft import next_fast_len

    awkward = any(next_fast_len(side) != side for side in grid.sides)
    by_matrices = sum(grid.sides) <= (_MOST_IF_AWKWARD if awkward else _MOST_FOR_MATRICES)
    turns = [np.fft.fftfreq(side) for side in grid.sides]
    if not by_matrices:
        turns[-1] = np.fft.rfftfreq(grid.sides[-1])
    turns = list(np.meshgrid(*turns, indexing="ij", sparse=True))
    # Exactly zero at the shortest wave, whose hourglass modes carry no strain.
    means = [jnp.float32(np.cos(np.pi * turn) * (abs(turn) < 0.5)) for turn in turns]
    wave = {
        axis: jnp.float32(2 * np.sin(np.pi * turns[place]) / grid.spacing[axis])
        * math.prod(means[:place] + means[place + 1 :])
        for place, axis in enumerate(grid.axes)
    }
    square = sum(part**2 for part in wave.values())
    inverse = jnp.where(square > 0, 1 / square, 0)
    stiffening = jnp.float32(1 - 1 / axial) * inverse

    def to_waves(field: Array, component: int) -> Array:
        return _hartley(grid, field, component) if by_matrices else jnp.fft.rfftn(field)

    def from_waves(waves: Array, component: int) -> Array:
        return (
            _hartley(grid, waves, component) if by_matrices else jnp.fft.irfftn(waves, grid.sides)
        )

    def solve(force: Vector) -> Vector:
        waves = {i: to_waves(field, i) for i, field in force.items()}
        lengthwise = stiffening * sum(wave[i] * waves[i] for i in force if i in wave)
        return {
            i: from_waves(inverse * (part - wave[i] * lengthwise if i in wave else part), i)
            for i, part in waves.items()
        }

    return solve


def _hartley(grid: Grid, field: Float[Array, "*grid"], component: int) -> Float[Array, "*grid"]:
    """A real transform along each axis, and its own inverse.

    A slope turns cos + sin into cos - sin. With the latter along its own axis, each component's
    waves meet only the same waves of the others, as complex ones would.
    """
    for axis, side in reversed(list(zip(grid.axes, grid.sides, strict=True))):
        angles = 2 * np.pi / side * np.outer(range(side), range(side))
        matrix = (np.cos(angles) + (-1 if axis == component else 1) * np.sin(angles)) / side**0.5
        # Each product moves the last axis to the front, so nothing is transposed.
        field = jax.lax.dot_general(
            np.float32(matrix), field.reshape(-1, side), (([1], [1]), ([], [])), "highest"
        )
    return field.reshape(grid.sides)
