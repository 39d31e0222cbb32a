"""The non-dimensional model of the thesis."""

from typing import Any

import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import Array, Scalar, as_floats, backend
from jaxuq._core.errors import InputError

from ._plate import Capture, Plate
from ._solve import QUICK, solve
from ._units import checked

_HOTTEST = 50.0


def flux(
    enthalpy: Any,
    log10_density: Any,
    temperature: Any,
    *,
    activation: Scalar = 6700 / (8.314 * 293),
    heating_rate: Scalar = 0.1,
    occupancy: Scalar = 1e-6,
    attempt_rate: Scalar | None = None,
    tolerance: float = QUICK,
) -> Float[Array, "*m"]:
    """The flux through one face of a unit plate, at the temperatures T/T0, in any order.

    Each trap has an `enthalpy` over R T0, which is negative, and a density over the lattice's.
    With an `attempt_rate` the traps follow McNabb-Foster kinetics, and otherwise Oriani's
    equilibrium. The flux is infinite as heating starts, and is given as 0 at T/T0 = 1.
    """
    enthalpy = _checked("enthalpy", enthalpy, -200, 0, "It is over R T0, and negative for a trap.")
    log10_density = _checked(
        "log10_density", log10_density, -np.inf, 1, "It is over the lattice's."
    )
    temperature = _checked("temperature", temperature, 1, _HOTTEST, "It is T/T0, not in K or °C.")
    if enthalpy.ndim > 1 or enthalpy.shape != log10_density.shape or not temperature.size:
        raise InputError(
            "enthalpy and log10_density need one value a trap, and temperature at least one, but "
            f"their shapes are {enthalpy.shape}, {log10_density.shape} and {temperature.shape}."
        )
    activation = _checked("activation", activation, 0, 200, "It is over R T0.")
    heating_rate = _checked("heating_rate", heating_rate, 1e-30, 1e30)
    occupancy = _checked("occupancy", occupancy, 1e-30, 0.2)
    xp, capture = backend(heating_rate), None
    if attempt_rate is not None:
        barriers = activation * np.ones(enthalpy.size)
        capture = Capture(_checked("attempt_rate", attempt_rate, 1e-30, 1e60), barriers)
    plate = Plate(
        4.0,
        activation,
        occupancy,
        -enthalpy.reshape(-1),
        10 ** log10_density.reshape(-1) / occupancy,
        capture,
        xp.array([0, _HOTTEST / heating_rate]),
        np.array([1, 1 + _HOTTEST]),
    )
    released = solve(plate, (temperature.reshape(-1) - 1) / heating_rate, tolerance).released
    return backend(released).maximum(released * (occupancy / 2), 0).reshape(temperature.shape)


def _checked(name: str, value: Any, low: float, high: float, hint: str = "") -> Any:
    value = as_floats(name, value)
    if value.ndim and name not in ("enthalpy", "log10_density", "temperature"):
        raise InputError(f"{name} must be one number. For many, use jax.vmap.")
    message = f"{name} must lie from {low:g} to {high:g}. {hint}".rstrip()
    return checked(value, (value >= low) & (value <= high), message)
