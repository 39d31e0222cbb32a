"""The isotropic materials of a composite."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxuq._core.arrays import Array, Scalar, as_floats, backend, known, one_program
from jaxuq._core.errors import InputError, require_float64

PerPhase = Float[Array, " phases"]


class Phases(NamedTuple):
    lame: PerPhase
    shear: PerPhase

    @property
    def bulk(self) -> PerPhase:
        return self.lame + 2 * self.shear / 3

    @property
    def number(self) -> int:
        return len(self.shear)


def sphere_constraints(bulk: Scalar, shear: Scalar) -> tuple[Scalar, Scalar]:
    """How stiffly a host of these moduli resists a sphere's swelling, and its change of shape."""
    return 4 * shear / 3, shear * ((9 * bulk + 8 * shear) / (6 * bulk + 12 * shear))


def phases_of(young: Any, poisson: Any) -> Phases:
    """Checked if the values are known, and otherwise NaN where they cannot be used."""
    require_float64()
    indices = [list(values.keys()) for values in (young, poisson) if hasattr(values, "keys")]
    if any(rows != indices[0] or _is_shuffled(rows) for rows in indices):
        raise InputError(
            "young and poisson are read by position, so they must list the phases in one order, "
            f"from 0, but they are indexed {' and '.join(map(str, indices))}."
        )
    young, poisson = as_floats("young", young), as_floats("poisson", poisson)
    if young.ndim != 1 or not young.size or poisson.shape != young.shape:
        raise InputError(
            "young and poisson must each list one value a phase, such as [3.0, 76.0] and "
            f"[0.4, 0.23], but their shapes are {young.shape} and {poisson.shape}."
        )
    if (seen := known(young)) is not None:
        _refuse("young", np.asarray(seen), _is_modulus, "finite and not negative; a pore has 0")
        if not np.any(seen):
            raise InputError("young is 0 in every phase, so there is no solid.")
    if (seen := known(poisson)) is not None:
        rule = "above -1 and below 0.5; for rubber, try 0.499"
        _refuse("poisson", np.asarray(seen), _is_ratio, rule)
    return _converted(young, poisson)


def _is_shuffled(rows: list[Any]) -> bool:
    return set(rows) == set(range(len(rows))) and rows != sorted(rows)


def _is_modulus(young: PerPhase) -> Bool[Array, " phases"]:
    return (young >= 0) & (young < np.inf)


def _is_ratio(poisson: PerPhase) -> Bool[Array, " phases"]:
    return (poisson > -1) & (poisson < 0.5)


@one_program
def _converted(young: PerPhase, poisson: PerPhase) -> Phases:
    valid = (_is_modulus(young) & _is_ratio(poisson)).all()
    # A product, so that derivatives are NaN too.
    shear = young / (2 + 2 * poisson) * backend(valid).where(valid, 1, np.nan)
    return Phases(2 * shear * poisson / (1 - 2 * poisson), shear)


def _refuse(name: str, values: PerPhase, is_valid: Callable[[PerPhase], Array], rule: str) -> None:
    if not (valid := is_valid(values)).all():
        phase = int(valid.argmin())
        raise InputError(f"{name} is {values[phase]:g} in phase {phase}, but it must be {rule}.")
