"""Steady heat flow through a square plate of random conductivity."""

import functools
import math
from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import Array, as_floats
from jaxuq._core.errors import InputError, check_choice, check_count
from jaxuq.inputs import Inputs
from jaxuq.kernels import Gaussian

from ._fields import RandomField

_SOURCE = 500.0
_HEATED, _OBSERVED = (0.2, 0.3), (-0.3, -0.2)
_CORRELATION_LENGTH = 0.2
_TOLERANCE = 1e-10
_MOST_CELLS = 1000

Grid = Float[Array, "cells cells"]


@dataclass(frozen=True)
class HeatDiffusion:
    """Konakli and Sudret's plate, on `cells` by `cells` finite volumes.

    It solves -div(k grad T) = 500 on (0.2, 0.3)² within [-0.5, 0.5]², with T = 0 on top and no
    flux elsewhere. The output is the mean T over (-0.3, -0.2)². k is lognormal with mean 1 and
    standard deviation 0.3, and its logarithm has the correlation exp(-r² / 0.2²).

    Calling it takes the weights of the field's modes, which `inputs` describes. `response` takes
    a map of k, and gives NaN if that is not positive or the solver does not converge.
    """

    cells: int = 130
    expansion: Literal["eole", "karhunen_loeve"] = "eole"

    def __post_init__(self) -> None:
        if check_count("cells", self.cells, 2) > _MOST_CELLS:
            raise InputError(f"cells must be at most {_MOST_CELLS:,}, not {self.cells:,}.")
        check_choice("expansion", self.expansion, ["eole", "karhunen_loeve"])

    @property
    def points(self) -> Float[np.ndarray, "cells*cells 2"]:
        """The cells' centres (x, y), row by row from the bottom."""
        return _lattice((np.arange(self.cells) + 0.5) / self.cells - 0.5)

    @functools.cached_property
    def field(self) -> RandomField:
        kernel, length = Gaussian(), _CORRELATION_LENGTH / math.sqrt(2)
        if self.expansion == "eole":
            nodes = _lattice(np.linspace(-0.5, 0.5, 11))
            return RandomField.eole(self.points, nodes, kernel, length)
        return RandomField.karhunen_loeve(self.points, kernel, length, order=20)

    @property
    def inputs(self) -> Inputs:
        return self.field.inputs

    def conductivity(self, weights: Float[Array, "*n terms"]) -> Float[Array, "*n cells*cells"]:
        return self.field.lognormal(weights, 1.0, 0.3)

    def temperature(self, conductivity: Float[Array, "*n cells*cells"]) -> Array:
        """Of shape `(*n, cells, cells)`, with y along the rows."""
        return self._each(_temperature, conductivity)

    def response(self, conductivity: Float[Array, "*n cells*cells"]) -> Float[Array, "*n"]:
        return self._each(_response, conductivity)

    def __call__(self, weights: Float[Array, "*n terms"]) -> Float[Array, "*n"]:
        return self.response(self.conductivity(weights))

    def _each(self, solve: Any, conductivity: Any) -> Array:
        k = as_floats("conductivity", conductivity)
        if k.shape[-1:] != (self.cells**2,):
            raise InputError(f"conductivity must have shape (..., {self.cells**2}), not {k.shape}.")
        results = _mapped(solve, k.reshape(-1, self.cells, self.cells))
        return results.reshape(k.shape[:-1] + results.shape[1:])


# One at a time, since each solve stays in cache and takes its own number of steps.
_mapped = jax.jit(jax.lax.map, static_argnums=0)


def _lattice(side: Float[np.ndarray, " k"]) -> Float[np.ndarray, "k*k 2"]:
    return np.stack(np.meshgrid(side, side), -1).reshape(-1, 2)


def _areas(cells: int, square: tuple[float, float]) -> Grid:
    """How much of each cell lies in the square."""
    lengths = np.diff(np.clip(np.linspace(-0.5, 0.5, cells + 1), *square))
    return np.outer(lengths, lengths)


def _modes(cells: int, cold_end: bool) -> tuple[Float[np.ndarray, " cells"], Grid]:
    """Eigenvalues and vectors of the second difference along one side."""
    waves = np.pi * (np.arange(cells) + cold_end / 2) / cells
    vectors = np.cos(np.outer(np.arange(cells) + 0.5, waves))
    return 2 - 2 * np.cos(waves), vectors / np.linalg.norm(vectors, axis=0)


def _temperature(k: Grid) -> Grid:
    cells, resistance = len(k), 1 / k
    upward = 2 / (resistance + jnp.pad(resistance[1:], ((0, 1), (0, 0))))
    across = 2 / (resistance[:, 1:] + resistance[:, :-1])

    def outflow(t: Grid) -> Grid:
        up, right = -upward * jnp.diff(t, axis=0, append=0.0), -across * jnp.diff(t, axis=1)
        return jnp.diff(up, axis=0, prepend=0.0) + jnp.diff(right, axis=1, prepend=0.0, append=0.0)

    (y_values, y_modes), (x_values, x_modes) = _modes(cells, True), _modes(cells, False)
    softness = jax.lax.stop_gradient(jnp.sqrt(resistance))

    def uniform_plate(heat: Grid) -> Grid:
        """The exact solution for a uniform k, which is close for a smooth one once scaled."""
        spectrum = y_modes.T @ (softness * heat) @ x_modes / np.add.outer(y_values, x_values)
        return softness * (y_modes @ spectrum @ x_modes.T)

    heat = _SOURCE * _areas(cells, _HEATED)
    t, _ = jax.scipy.sparse.linalg.cg(
        outflow, heat, tol=_TOLERANCE, maxiter=50 * cells + 200, M=uniform_plate
    )
    solved = jnp.linalg.norm(outflow(t) - heat) < 1e-6 * np.linalg.norm(heat)
    return jnp.where(solved & (k > 0).all(), t, jnp.nan)


def _response(k: Grid) -> Float[Array, ""]:
    areas = _areas(len(k), _OBSERVED)
    return (_temperature(k) * areas).sum() / areas.sum()
