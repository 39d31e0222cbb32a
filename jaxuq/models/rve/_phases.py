"""The isotropic materials of a composite."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import Array, as_floats, backend, known
from jaxuq._core.errors import InputError, require_float64

PerPhase = Float[Array, " phases"]


class Phases(NamedTuple):
    lame: PerPhase
    shear: PerPhase

    @property
    def bulk(self) -> PerPhase:
        return self.lame + 2 * self.shear / 3

    @property
    def count(self) -> int:
        return len(self.shear)


def phases_of(young: Any, poisson: Any) -> Phases:
    """Checked if the values are known, and otherwise NaN where they cannot be used."""
    require_float64()
    young, poisson = as_floats("young", young), as_floats("poisson", poisson)
    if young.ndim != 1 or not young.size or poisson.shape != young.shape:
        raise InputError(
            "young and poisson must each list one value a phase, such as [3.0, 76.0] and "
            f"[0.4, 0.23], but their shapes are {young.shape} and {poisson.shape}."
        )
    stiff, stable = (young >= 0) & (young < np.inf), (poisson > -1) & (poisson < 0.5)
    _refuse("young", young, stiff, "finite and not negative; a pore has 0")
    _refuse("poisson", poisson, stable, "above -1 and below 0.5; for rubber, try 0.499")
    if (values := known(young)) is not None and not values.any():
        raise InputError("young is 0 in every phase, so there is no solid.")
    xp = backend(young, poisson)
    # A product, so that derivatives are NaN too.
    shear = young / (2 + 2 * poisson) * xp.where((stiff & stable).all(), 1, np.nan)
    return Phases(2 * shear * poisson / (1 - 2 * poisson), shear)


def _refuse(name: str, values: PerPhase, valid: Any, rule: str) -> None:
    if (seen := known(values)) is not None and not np.all(valid):
        phase = int(np.argmin(valid))
        raise InputError(f"{name} is {seen[phase]:g} in phase {phase}, but it must be {rule}.")
