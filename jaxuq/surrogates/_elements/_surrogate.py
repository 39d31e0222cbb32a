"""The fitted multi-element surrogate."""

from collections import Counter
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Bool, Float, Int

from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array, backend
from jaxuq._core.evaluate import Kernel
from jaxuq.inputs import Inputs, as_points

from .._base import Fitted, remembered, unkept
from .._kriging import Coordinates
from .._prediction import Prediction
from .._region import Region
from ._cuts import Partition
from ._stack import Stack, blended, stacks_of


@storable
class Piecewise(Fitted):
    """What `fit(MultiElement(method), ...)` returns. Its `elements` take standardised inputs."""

    inputs: Inputs
    coordinates: Coordinates
    partition: Partition
    elements: tuple[Fitted, ...]
    rows: tuple[Int[Array, " _"], ...]  # of the runs that each element trains on
    centre: Float[Array, " m"]
    loadings: Float[Array, "m rank"]
    region: Region
    error: Any
    output_errors: Float[Array, "*out"]
    borders: tuple[str, ...] = eqx.field(static=True)  # the kind of each cut
    run_count: int = eqx.field(static=True)
    output_names: tuple[str, ...] = eqx.field(static=True)
    notes: tuple[str, ...] = eqx.field(static=True)

    def weights(self, x: Any) -> Float[Array, "*n elements"]:
        """Each element's share in the prediction at `x`."""
        x = as_points(x, self.inputs.names)
        weights = self.partition.weights(self.coordinates(x.reshape(-1, x.shape[-1])))
        return weights.T.reshape(*x.shape[:-1], len(self.elements))

    @property
    def work(self) -> int:
        return 2 * max(element.work for element in self.elements)

    @property
    def is_stochastic(self) -> bool:
        return any(element.is_stochastic for element in self.elements)

    def _parts(self, kernels: list[Kernel]) -> tuple[Any, ...]:
        stacks = stacks_of(kernels, [tuple(element.inputs.varying) for element in self.elements])
        return self.coordinates, self.partition, stacks, self.output_errors

    @remembered
    def mean_kernel(self) -> Kernel:
        return Partial(_mean, *self._parts([unkept(e.mean_kernel) for e in self.elements]))

    @remembered
    def prediction_kernel(self) -> Kernel:
        kernels: list[Kernel] = [
            Partial(_about, self.centre, unkept(e.prediction_kernel)) for e in self.elements
        ]
        return Partial(_prediction, self.centre, self.loadings, self.region, *self._parts(kernels))

    def is_outside(self, x: Float[np.ndarray, "n d"]) -> Bool[Array, " n"]:
        return self.region.outside(x)

    def refit(self, y: Float[Array, "n *out"]) -> "Piecewise":
        """The same cuts and local structures for new outputs; fit for jit, vmap and grad."""
        y = backend(self, y).asarray(self._new_outputs(y, self.run_count))
        elements = (
            each.refit(y[rows]) for each, rows in zip(self.elements, self.rows, strict=True)
        )
        return self._unvalidated(elements=tuple(elements), centre=y.mean(axis=0))

    def describe(self) -> str:
        kinds, count = Counter(self.borders), len(self.elements)
        found = [f"{kinds[k]} {k}{'s' * (kinds[k] > 1)}" for k in ("jump", "kink") if kinds[k]]
        largest = max(zip(map(len, self.rows), range(count), strict=True))[1]
        if count == 1:
            return f"one element of {self.elements[0].describe()}"
        cuts = f", cut at {' and '.join(found)}" if found else ""
        return f"{count} elements{cuts}, the largest of {self.elements[largest].describe()}"


def _mean(
    coordinates: Coordinates,
    partition: Partition,
    stacks: tuple[Stack, ...],
    like: Float[Array, "*out"],
    x: Float[Array, "n d"],
) -> Float[Array, "n *out"]:
    return blended(partition, stacks, coordinates(x)).reshape(len(x), *like.shape)


def _about(
    centre: Float[Array, " m"], kernel: Kernel, z: Float[Array, "n k"]
) -> Float[Array, "n 4*m"]:
    part = kernel(z)
    offset = part.mean - centre[None]
    return jnp.hstack([offset, offset**2, part.variance, part.noise_variance])


def _prediction(
    centre: Float[Array, " m"],
    loadings: Float[Array, "m rank"],
    region: Region,
    coordinates: Coordinates,
    partition: Partition,
    stacks: tuple[Stack, ...],
    like: Float[Array, "*out"],
    x: Float[Array, "n d"],
) -> Prediction:
    offset, square, variance, noise = jnp.split(blended(partition, stacks, coordinates(x)), 4, 1)
    # Near an edge, the sides' disagreement is the doubt about which one holds.
    variance += jnp.maximum(square - offset**2 * (1 + 1e-15), 0)
    variance += 1e-30 * (square + centre[None] ** 2)  # rounding, where an element is exact
    return Prediction.of(
        centre[None] + offset, variance, noise, loadings, like.shape, region.outside(x)
    )
