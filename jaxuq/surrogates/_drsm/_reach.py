"""Where the runs lie in the inputs themselves, which the reduced variables cannot tell."""

import equinox as eqx
import numpy as np
from jaxtyping import Bool, Float

from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array
from jaxuq.design import sample
from jaxuq.reductions import Encoder, Sheet, Table

from .._region import Region
from .._training import TrainingData


@storable
class Reach(eqx.Module):
    region: Region
    sheet: Sheet
    # The least and greatest reduced variables among draws of declared inputs.
    usual: Float[Array, "2 m"] | None

    @classmethod
    def of(cls, data: TrainingData, table: Table, encoder: Encoder) -> "Reach":
        """Declared inputs say how far new points go, which a few runs of a long tail cannot."""
        sheet = Sheet.around(table)
        if data.inferred:
            return cls(data.region, sheet, None)
        draws = sample(data.inputs, int(np.clip(2**23 // len(data.inputs), 500, 4096)), key=0)
        draws = np.vstack([data.sites[:1], draws[~data.region.outside(draws)]])
        z = encoder(draws)
        return cls(data.region, sheet.covering(draws), np.array([z.min(axis=0), z.max(axis=0)]))

    def outside(
        self, x: Float[Array, "n d"], z: Float[Array, "n m"], beyond_base: Bool[Array, " n"]
    ) -> Bool[Array, " n"]:
        if self.usual is not None:
            beyond_base = beyond_base & ((z < self.usual[:1]) | (z > self.usual[1:])).any(axis=1)
        return beyond_base | self.region.outside(x) | self.sheet.outside(x)
