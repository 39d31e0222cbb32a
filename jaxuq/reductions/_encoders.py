"""The fitted maps from inputs to reduced variables."""

import abc
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int

from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array, backend


class Encoder(eqx.Module):
    @abc.abstractmethod
    def __call__(self, x: Float[Array, "n d"]) -> Float[Array, "n m"]: ...


@storable
class Columns(Encoder):
    """Some inputs, shifted and scaled. Those with a positive `floor` are logarithms first."""

    kept: Int[Array, " k"]
    floor: Float[Array, " k"] | None
    centre: Float[Array, " k"]
    scale: Float[Array, " k"]

    @classmethod
    def plain(cls, kept: Int[Array, " k"], floor: Any = None) -> "Columns":
        return cls(kept, floor, np.zeros(len(kept)), np.ones(len(kept)))

    def shifted(self, centre: Float[Array, " k"], scale: Float[Array, " k"]) -> "Columns":
        """These columns, less `centre` and over `scale`."""
        return Columns(self.kept, self.floor, self.centre + self.scale * centre, self.scale * scale)

    def subset(self, places: Int[np.ndarray, " _"]) -> "Columns":
        floor = None if self.floor is None else self.floor[places]
        return Columns(self.kept[places], floor, self.centre[places], self.scale[places])

    def __call__(self, x: Float[Array, "n d"]) -> Float[Array, "n k"]:
        xp = backend(self, x)
        values = xp.take(x, self.kept, axis=1)
        if self.floor is not None:
            logged = self.floor[None] > 0
            least = xp.where(logged, self.floor[None], 1)
            values = xp.where(logged, xp.log(xp.maximum(values, least)), values)
        return (values - self.centre[None]) / self.scale[None]


@storable
class LinearMap(Encoder):
    source: Encoder
    weights: Float[Array, "k m"]

    def __call__(self, x: Float[Array, "n d"]) -> Float[Array, "n m"]:
        return self.source(x) @ self.weights


@storable
class Lookup(Encoder):
    """From a row's number to that row."""

    rows: Float[Array, "rows m"]

    def __call__(self, x: Float[Array, "n 1"]) -> Float[Array, "n m"]:
        xp = backend(self, x)
        return xp.take(self.rows, xp.rint(x[:, 0]).astype(int), axis=0, mode="clip")
