"""Whether a point looks like the runs, in what the reduced variables leave out."""

import equinox as eqx
import numpy as np
from jaxtyping import Bool, Float

from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array

from ._encoders import Columns
from ._table import Table

_MOST_AXES = 64


@storable
class Sheet(eqx.Module):
    """The points within `thickness` of the runs' leading principal axes."""

    columns: Columns
    axes: Float[Array, "k r"]
    thickness: Float[Array, ""]

    @classmethod
    def around(cls, table: Table) -> "Sheet":
        """Half of the rows set the axes, and the others show how far new ones lie from them."""
        half = Table(table.columns, table.t[::2], table.y[::2])
        size = min(_MOST_AXES, half.scores.shape[1], len(half.t) // 2, table.t.shape[1] // 2)
        axes = half.linear_map(np.eye(size)).weights
        distances = np.log(_distances(table.t[1::2], axes) + 1e-12 * table.t.shape[1])
        # Runs have a spread that is too small by chance when they are few.
        margin = (1.5 + 20 / len(distances)) * distances.std() + 4 / len(distances) + 0.1
        return cls(table.columns, axes, np.exp(distances.max() + margin))

    def covering(self, x: Float[np.ndarray, "n d"]) -> "Sheet":
        farthest = np.append(_distances(self.columns(x), self.axes), self.thickness).max()
        return Sheet(self.columns, self.axes, farthest)

    def outside(self, x: Float[Array, "n d"]) -> Bool[Array, " n"]:
        return ~(_distances(self.columns(x), self.axes) <= self.thickness)


def _distances(t: Float[Array, "n k"], axes: Float[Array, "k r"]) -> Float[Array, " n"]:
    """Squared."""
    return abs((t**2).sum(axis=1) - ((t @ axes) ** 2).sum(axis=1))
