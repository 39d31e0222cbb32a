"""The `simulate` verb, and what it gives."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import Array, backend
from jaxuq._core.errors import InputError
from jaxuq._core.results import Result

from ._experiment import Heating, Kinetics, Specimen, Trap, check_parts, moments, plate_of
from ._grid import grid
from ._solve import nodes_for, solve
from ._units import Quantity

if TYPE_CHECKING:
    import pandas as pd

_MOST_READINGS = 100_000


class Desorption(Result):
    """Rates are in `unit`, and the rest in s, K, m and mol/m³.

    `rate` is the sum of `lattice_contribution` and the traps' `contributions`, each the rate at
    which that store empties. One is negative while its trap takes up what another lets go.
    Profiles run from a face to the middle, at `depth`; `weights` give their mean.
    """

    time: Float[Array, " m"]
    temperature: Float[Array, " m"]
    rate: Float[Array, " m"]
    lattice_contribution: Float[Array, " m"]
    contributions: Float[Array, "k m"]
    depth: Float[Array, " n"]
    weights: Float[Array, " n"]
    lattice: Float[Array, "m n"]
    trapped: Float[Array, "k m n"]
    unit: str = eqx.field(static=True)

    @property
    def content(self) -> Float[Array, " m"]:
        """The mean concentration that is left."""
        return (self.lattice + self.trapped.sum(axis=0)) @ self.weights

    def _title(self) -> str:
        return f"Desorption, in {self.unit}"

    def to_pandas(self) -> "pd.DataFrame":
        import pandas as pd

        columns = {"time": self.time, "temperature": self.temperature, "rate": self.rate}
        traps = {f"trap {number + 1}": rate for number, rate in enumerate(self.contributions)}
        return pd.DataFrame(columns | {"lattice": self.lattice_contribution} | traps)


def simulate(
    specimen: Specimen,
    traps: Sequence[Trap],
    heating: Heating,
    temperature: Quantity = None,
    *,
    time: Quantity = None,
    kinetics: Kinetics = "oriani",
    unit: str = "wppm/s",
    tolerance: float = 1e-5,
) -> Desorption:
    """The spectrum at these temperatures, or at these times from the end of charging.

    The traps start in equilibrium with the lattice, and both faces hold no hydrogen from then on.
    The rate's error is a few times `tolerance`, as a share of its peak.
    """
    check_parts(specimen, heating, traps)
    unit, (time, temperature) = specimen.rate_unit(unit), moments(heating, temperature, time)
    if len(time) > _MOST_READINGS:
        raise InputError(f"simulate takes at most {_MOST_READINGS:,} readings, not {len(time):,}.")
    solved: Any = solve(
        plate_of(specimen, traps, heating, kinetics), time, tolerance, detailed=True
    )
    xp, on = backend(solved), grid(nodes_for(tolerance))
    rates = specimen.rates().expressed(specimen.concentration * solved.released.T, unit)
    held = specimen.concentration * xp.maximum(solved.held.swapaxes(0, 1), 0)
    return Desorption(
        time,
        temperature,
        xp.maximum(rates.sum(axis=0), 0),
        rates[0],
        rates[1:],
        on.depths * specimen.thickness / 2,
        np.array(on.weights),
        held[0],
        held[1:],
        unit,
    )
