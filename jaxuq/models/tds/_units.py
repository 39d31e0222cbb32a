"""Quantities as users write them: a number, "6.3 mm", or (values, "eV")."""

import re
import unicodedata
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxuq._core.arrays import as_floats, backend, is_traced
from jaxuq._core.errors import InputError, listing

Quantity = Any
# All exact in SI.
_AVOGADRO, _BOLTZMANN, _ELECTRON_VOLT = 6.02214076e23, 1.380649e-23, 1.602176634e-19
GAS_CONSTANT = _AVOGADRO * _BOLTZMANN / 1000  # kJ/mol/K
_WRITTEN = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(.*)", re.DOTALL)
_SYNONYMS = {"degc": "c", "celsius": "c", "sec": "s", "hr": "h", "ppmw": "wppm", "wtppm": "wppm"}


def _spelling(unit: str) -> tuple[tuple[str, int], ...]:
    """The same for mol/m²/s, mol/(m^2 s), mol m-2 s-1 and mol_per_m2_s."""
    text = unicodedata.normalize("NFKC", unit.replace("º", "")).casefold()
    text = text.replace("\N{MINUS SIGN}", "-").replace("\N{GREEK SMALL LETTER MU}", "u")
    text = re.sub(r"\^|°|\*\*|(?<=deg) |(?<=wt)[. ]+", "", text)
    above, *below = re.split(r"/|(?<![a-z])per(?![a-z])", text)
    powers = [
        (_SYNONYMS.get(name, name), sign * int(power or 1))
        for sign, part in [(1, above), (-1, " ".join(below))]
        for name, power in re.findall(r"([^\s\d_*·.()\[\]-]+|\d{2,}|[02-9])(-?\d)?", part)
    ]
    return tuple(sorted(powers))


def checked(value: Any, is_valid: Any, message: str) -> Any:
    """An error, or under a trace NaN, in the value and in its derivatives."""
    if is_traced(is_valid):
        return value * backend(is_valid).where(is_valid, 1, np.nan)
    if not np.all(is_valid):
        raise InputError(message)
    return value


@dataclass(frozen=True, eq=False)
class Kind:
    """Its first unit is that of plain numbers, which are refused beyond `usual`."""

    factors: dict[str, Any]
    usual: tuple[float, float] = (0, np.inf)
    most: float = np.inf
    offsets: dict[str, float] = field(default_factory=dict)

    def find(self, unit: str) -> str | None:
        return next((own for own in self.factors if _spelling(own) == _spelling(unit)), None)

    def unit(self, name: str, unit: Any) -> str:
        if not isinstance(unit, str) or (own := self.find(unit)) is None:
            raise InputError(
                f"The unit of {name} must be {listing(list(self.factors))}, not {unit!r}."
            )
        return own

    def expressed(self, value: Any, unit: str) -> Any:
        return (value - self.offsets.get(unit, 0)) / self.factors[unit]

    def parts(self, name: str, quantity: Quantity) -> tuple[Any, str | None]:
        """Its value in the first unit, and the unit that it was given in, if any."""
        if isinstance(quantity, str):
            if not (written := _WRITTEN.fullmatch(quantity)) or written[2].startswith(","):
                raise InputError(
                    f"{name} must be a number with a decimal point and then a unit, such as "
                    f"'1.5 {next(iter(self.factors))}', not {quantity!r}."
                )
            quantity = (float(written[1]), written[2]) if written[2] else float(written[1])
        if isinstance(quantity, tuple | list) and all(isinstance(q, str) for q in quantity):
            return np.array([self.read(name, each, zero=True) for each in quantity]), ""
        if isinstance(quantity, tuple) and len(quantity) == 2 and isinstance(quantity[1], str):
            unit = self.unit(name, quantity[1])
            return as_floats(name, quantity[0]) * self.factors[unit] + self.offsets.get(
                unit, 0
            ), unit
        return as_floats(name, quantity), None

    def read(self, name: str, quantity: Quantity, zero: bool = False) -> Any:
        """In the first unit, and positive. Under a trace, an impossible value becomes NaN."""
        value, unit = self.parts(name, quantity)
        possible = (value >= 0 if zero else value > 0) & (value < self.most)
        if is_traced(value):
            return checked(value, possible, "")
        value, (first, *others) = np.asarray(value), self.factors
        for wrong in value[~np.asarray(possible)][:1]:
            fault = (
                f"below {self.most:g} {first}"
                if wrong > 0
                else "zero or more"
                if zero
                else "positive"
            )
            hint = " Check its unit." * bool(wrong > 0)
            fault = fault if np.isfinite(wrong) else "finite"
            raise InputError(f"{name} must be {fault}, not {wrong:g} {first}.{hint}")
        unusual = (value != 0) & ((value < self.usual[0]) | (value > self.usual[1]))
        for odd in value[unusual & (unit is None)][:1]:
            other = next(own for own in others if self.factors[own] != 1 or own in self.offsets)
            raise InputError(
                f"{name} has no unit, and {odd:g} {first} is unlikely. Give its unit, as in "
                f"'{odd:g} {other}' or (values, '{other}')."
            )
        return value


_PER_MOLE = 1 / _AVOGADRO
TEMPERATURE = Kind({"K": 1, "°C": 1}, (70, np.inf), 4000, {"°C": 273.15})
ENERGY = Kind(
    {
        "kJ/mol": 1,
        "eV": _ELECTRON_VOLT * _AVOGADRO / 1000,
        "J/mol": 1e-3,
        "meV": _ELECTRON_VOLT * _AVOGADRO / 1e6,
    },
    (2.5, np.inf),
    1000,
)
LENGTH = Kind({"m": 1, "mm": 1e-3, "cm": 1e-2, "µm": 1e-6, "nm": 1e-9}, (0, 0.09), 1)
TIME = Kind({"s": 1, "min": 60, "h": 3600, "d": 86400})
HEATING_RATE = Kind(
    {
        f"{degree}/{time}": 1 / TIME.factors[time]
        for time in ("s", "h", "min")
        for degree in ("K", "°C")
    },
    (0, 20),
)
DIFFUSIVITY = Kind({"m²/s": 1, "cm²/s": 1e-4, "mm²/s": 1e-6}, (0, 1e-4), 1e-1)
MASS_DENSITY = Kind({"kg/m³": 1, "g/cm³": 1000}, (300, np.inf), 25_000)
FREQUENCY = Kind({"1/s": 1, "Hz": 1})
# No solid has more interstitial sites.
CONCENTRATION = Kind(
    {
        "mol/m³": 1,
        "1/m³": _PER_MOLE,
        "sites/m³": _PER_MOLE,
        "atoms/m³": _PER_MOLE,
        "mol/cm³": 1e6,
        "1/cm³": 1e6 * _PER_MOLE,
    },
    most=1e7,
)
