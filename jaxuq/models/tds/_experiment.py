"""What a desorption test is made of: a specimen, its traps and its heating."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import Array, Scalar, backend
from jaxuq._core.errors import InputError, check_choice, check_type

from . import _units as units
from ._plate import Capture, Plate
from ._units import GAS_CONSTANT, Kind, Quantity

Kinetics = Literal["oriani", "mcnabb-foster"]
_HYDROGEN_KG_PER_MOL = 1.008e-3
_MOST_KNOTS = 1000
# A reading this far below the ramp's start is the thermocouple's scatter.
_SLACK_KELVIN = 10.0


class _Part(eqx.Module):
    def __repr__(self) -> str:
        return eqx.tree_pformat(self, short_arrays=False)


class Material(_Part):
    """The lattice diffusivity is `diffusivity` exp(-`migration_energy` / RT).

    `density` is needed for amounts in wppm, and `attempt_rate` counts for McNabb-Foster kinetics.
    """

    diffusivity: Scalar
    migration_energy: Scalar
    lattice_sites: Scalar
    density: Scalar | None
    attempt_rate: Scalar

    def __init__(
        self,
        diffusivity: Quantity,
        migration_energy: Quantity,
        lattice_sites: Quantity,
        density: Quantity | None = None,
        attempt_rate: Quantity = 1e13,
    ) -> None:
        self.diffusivity = units.DIFFUSIVITY.read("diffusivity", diffusivity)
        self.migration_energy = units.ENERGY.read("migration_energy", migration_energy, zero=True)
        self.lattice_sites = units.CONCENTRATION.read("lattice_sites", lattice_sites)
        self.density = None if density is None else units.MASS_DENSITY.read("density", density)
        self.attempt_rate = units.FREQUENCY.read("attempt_rate", attempt_rate)

    def wppm(self) -> Scalar:
        """In mol/m³."""
        return np.nan if self.density is None else 1e-6 * self.density / _HYDROGEN_KG_PER_MOL

    def check_weighable(self, quantity: Quantity) -> None:
        unit = quantity[-1] if isinstance(quantity, tuple) else quantity
        if self.density is None and isinstance(unit, str) and "ppm" in unit.casefold():
            raise InputError("Amounts in wppm need the material's density.")


class Specimen(_Part):
    """A plate whose lattice holds `concentration` throughout when charging ends."""

    material: Material
    thickness: Scalar
    concentration: Scalar

    def __init__(self, material: Material, thickness: Quantity, concentration: Quantity) -> None:
        check_type("material", material, Material, "tds.Material(...)")
        material.check_weighable(concentration)
        factors = units.CONCENTRATION.factors | {"wppm": material.wppm()}
        amount = dataclasses.replace(units.CONCENTRATION, factors=factors)
        self.material, self.thickness = material, units.LENGTH.read("thickness", thickness)
        self.concentration = amount.read("concentration", concentration)
        self.concentration = units.checked(
            self.concentration,
            self.concentration < 0.2 * material.lattice_sites,
            "concentration fills over a fifth of lattice_sites, and the model is for dilute "
            "hydrogen. Check their units.",
        )

    def rates(self) -> Kind:
        """Of loss from the whole specimen, or of flux through each face."""
        amounts = {"mol/m³": 1, "mol/m²": 2 / self.thickness, "wppm": self.material.wppm()}
        times = {time: units.TIME.factors[time] for time in ("s", "min")}
        return Kind({f"{a}/{t}": amounts[a] / times[t] for a in amounts for t in times})

    def rate_unit(self, unit: str) -> str:
        self.material.check_weighable(unit)
        return self.rates().unit("the rate", unit)


class Trap(_Part):
    """`energy` is the binding energy: that of de-trapping, less that of capture.

    `capture_energy` counts for McNabb-Foster kinetics, and by default is the migration energy.
    """

    energy: Scalar
    density: Scalar
    capture_energy: Scalar | None

    def __init__(
        self, energy: Quantity, density: Quantity, capture_energy: Quantity | None = None
    ) -> None:
        self.energy = units.ENERGY.read("binding energy", energy)
        self.density = units.CONCENTRATION.read("trap density", density, zero=True)
        self.capture_energy = (
            None
            if capture_energy is None
            else units.ENERGY.read("capture_energy", capture_energy, True)
        )


class Programme(_Part):
    """A temperature that is linear between `times`, which start at 0, when charging ends."""

    times: Float[Array, " knots"]
    temperatures: Float[Array, " knots"]

    def __init__(self, times: Quantity, temperatures: Quantity) -> None:
        self.times = units.TIME.read("times", times, zero=True)
        self.temperatures = units.TEMPERATURE.read("temperatures", temperatures)
        if self.times.shape != self.temperatures.shape or self.times.ndim != 1:
            raise InputError("A programme needs a list of times, and one temperature for each.")
        if not 2 <= len(self.times) <= _MOST_KNOTS:
            raise InputError(f"A programme has 2 to {_MOST_KNOTS} times, not {len(self.times)}.")
        rising = (self.times[0] == 0) & (self.times[1:] > self.times[:-1]).all()
        message = "A programme's times must start at 0, when charging ends, and rise."
        self.times = units.checked(self.times, rising, message)

    def knots(self) -> tuple[Array, Array]:
        return self.times, self.temperatures

    def time_at(self, temperature: Any) -> Any:
        raise InputError("A programme may pass a temperature twice, so give time= instead.")


class Ramp(_Part):
    """A `rest` at the temperature `start`, from the end of charging, and then steady heating."""

    rate: Scalar
    start: Scalar
    rest: Scalar

    def __init__(self, rate: Quantity, start: Quantity = "20 °C", rest: Quantity = 0.0) -> None:
        self.rate = units.HEATING_RATE.read("heating_rate", rate)
        self.start = units.TEMPERATURE.read("start", start)
        self.rest = units.TIME.read("rest", rest, zero=True)

    def knots(self) -> tuple[Array, Array]:
        xp, rise = backend(self), units.TEMPERATURE.most
        times = [0 * self.rest, self.rest, self.rest + rise / self.rate]
        return xp.array(times), xp.array([self.start, self.start, self.start + rise])

    def time_at(self, temperature: Float[Array, " m"]) -> Float[Array, " m"]:
        xp, rise = backend(self, temperature), temperature - self.start
        if xp is backend() and rise.min() < -_SLACK_KELVIN:
            raise InputError(
                f"The temperature {temperature.min():g} K lies below the start of the ramp, "
                f"{self.start:g} K. Check its unit, K or °C, and the start."
            )
        return xp.where(rise < -_SLACK_KELVIN, np.nan, self.rest + xp.maximum(rise, 0) / self.rate)


Heating = Ramp | Programme


def moments(heating: Heating, temperature: Quantity, time: Quantity) -> tuple[Array, Array]:
    """The times and temperatures of the readings, from either."""
    if (temperature is None) == (time is None):
        raise InputError("Give either temperature= or time=, with a value for each reading.")
    if time is None:
        given = units.TEMPERATURE.read("temperature", temperature)
    else:
        given = units.TIME.read("time", time, zero=True)
    if given.ndim != 1 or not len(given):
        raise InputError(f"temperature or time must be a list of values, not shape {given.shape}.")
    if time is None:
        return heating.time_at(given), given
    xp, (times, temperatures) = backend(heating, given), heating.knots()
    if xp is backend() and given.max() > times[-1] * (1 + 1e-12):
        raise InputError(
            f"The time {given.max():g} s lies past the heating's end, {times[-1]:g} s."
        )
    given = xp.where(
        given > times[-1] * (1 + 1e-12), np.nan, xp.where(given > times[-1], times[-1], given)
    )
    return given, xp.interp(given, times, temperatures)


def plate_of(
    specimen: Specimen, traps: Sequence[Trap], heating: Heating, kinetics: Kinetics
) -> Plate:
    check_choice("kinetics", kinetics, ["oriani", "mcnabb-foster"])
    xp, material = backend(specimen, traps), specimen.material
    barriers = [
        material.migration_energy if trap.capture_energy is None else trap.capture_energy
        for trap in traps
    ]
    capture = Capture(material.attempt_rate, xp.array(barriers, float) / GAS_CONSTANT)
    return Plate(
        4 * material.diffusivity / specimen.thickness**2,
        material.migration_energy / GAS_CONSTANT,
        specimen.concentration / material.lattice_sites,
        xp.array([trap.energy for trap in traps], float) / GAS_CONSTANT,
        xp.array([trap.density for trap in traps], float) / specimen.concentration,
        None if kinetics == "oriani" else capture,
        *heating.knots(),
    )


def check_parts(specimen: Specimen, heating: Heating, traps: Sequence[Trap] = ()) -> None:
    check_type("specimen", specimen, Specimen, "tds.Specimen(material, thickness, concentration)")
    check_type("heating", heating, Heating, 'tds.Ramp("200 °C/h")')  # type: ignore[arg-type]
    check_type("traps", traps, Sequence, "[tds.Trap(energy, density), ...]")
    for trap in traps:
        check_type("Each trap", trap, Trap, "tds.Trap(energy, density)")
    # Arrays pass the constructors, so that `jax.vmap` can take them apart.
    for part in specimen, specimen.material, *[heating] * isinstance(heating, Ramp), *traps:
        for name, value in vars(part).items():
            if getattr(value, "ndim", 0):
                kind = type(part).__name__
                raise InputError(f"A {kind}'s {name} must be one number. For many, use jax.vmap.")
