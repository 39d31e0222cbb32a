"""The TOML file of a desorption test, and the spectra that it names. See docs/tds.md."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxuq._core.errors import InputError
from jaxuq.io import MissingColumn, Table
from jaxuq.models import tds
from jaxuq.models.tds import TEMPERATURE, TIME, Kind

from ._settings import Settings

if TYPE_CHECKING:
    import pandas as pd

_MATERIAL = "diffusivity", "migration_energy", "lattice_sites", "density", "attempt_rate"
_SPECIMEN = "thickness", "concentration"
_RAMP, _PROGRAMME = ("heating_rate", "start", "rest"), ("times", "temperatures")
_COLUMNS = "temperature", "time", "rate", "temperature_unit", "time_unit", "rate_unit", "decimal"
_FIT = "traps", "energies", "densities", "scatter", "model_error", "background", "draws", "key"
_USUAL_COLUMNS = {"temperature": ("T", "K"), "time": ("time", "s"), "rate": ("rate", "wppm/s")}
_TABLES = "material", "specimen", "heating", "traps", "spectra", "columns", "fit", "output"


def column_name(quantity: str, unit: str) -> str:
    """Such as T_K or rate_mol_per_m2_s."""
    plain = unit.translate({ord("²"): "2", ord("³"): "3", ord("°"): None})
    return f"{quantity}_{plain.replace('/', '_per_', 1).replace('/', '_')}"


def _quantities(settings: Settings, keys: tuple[str, ...]) -> dict[str, Any]:
    """A file outlives the memory of its units, so every number in it has to name its own."""
    found = {key: settings.values[key] for key in keys if key in settings.values}
    for key, value in found.items():
        for each in value if isinstance(value, list) else [value]:
            if not isinstance(each, str) or re.fullmatch(r"[-+\d\s.eE]*", each):
                raise InputError(
                    f'{settings.place}: {key} needs a number and a unit in quotes, as in "6.3 mm", '
                    f"but it is {each!r}."
                )
    return found


class TestFile:
    def __init__(self, path: Path) -> None:
        self.path, self._whole = path, Settings.read(path, ["kinetics", *_TABLES])
        self.kinetics = self._whole.text("kinetics", "oriani").casefold()
        self._specimen = self._whole.table("specimen", _SPECIMEN)
        self._heating = self._whole.table("heating", [*_RAMP, "end", *_PROGRAMME])
        self._columns = self._whole.table("columns", _COLUMNS)
        self._traps = self._whole.tables("traps", ["energy", "density", "capture_energy"])
        self._spectra = self._whole.tables(
            "spectra", ["file", "name", *_SPECIMEN, *_RAMP, *_PROGRAMME, *_COLUMNS]
        )
        self.fit = self._whole.table("fit", _FIT)
        self.output = self._whole.table("output", ["temperature_unit", "energy_unit", "rate_unit"])
        material = self._whole.table("material", _MATERIAL)
        material.require(*_MATERIAL[:3])
        with material.blamed():
            self._material = tds.Material(**_quantities(material, _MATERIAL))
        with self.output.blamed():
            self.temperature_unit = TEMPERATURE.unit(
                "temperature", self.output.text("temperature_unit", "K")
            )

    @staticmethod
    def _merged(shared: Settings, own: Settings | None) -> Settings:
        """A spectrum's own values take the place of the shared ones."""
        if own is None:
            return shared
        values = shared.values | own.values
        return Settings(values, f"{shared.place} or {own.place.rpartition(', ')[2]}", list(values))

    def specimen(self, own: Settings | None = None) -> tds.Specimen:
        (settings := self._merged(self._specimen, own)).require(*_SPECIMEN)
        with settings.blamed():
            return tds.Specimen(self._material, **_quantities(settings, _SPECIMEN))

    def heating(self, own: Settings | None = None) -> tds.Ramp | tds.Programme:
        settings = self._merged(self._heating, own)
        ramp, programme = _quantities(settings, _RAMP), _quantities(settings, _PROGRAMME)
        with settings.blamed():
            if programme and ramp:
                raise InputError("Give times and temperatures, or a heating_rate, but not both.")
            if not programme and "rest" not in ramp:
                raise InputError(
                    "It lacks 'rest', the time from charging to heating. It may be \"0 s\"."
                )
            settings.require(*(_PROGRAMME if programme else _RAMP))
            return tds.Programme(**programme) if programme else tds.Ramp(*map(ramp.get, _RAMP))

    def end(self, start: float) -> float:
        self._heating.require("end")
        with self._heating.blamed():
            end = TEMPERATURE.read("end", _quantities(self._heating, ("end",))["end"])
            if end.ndim or end <= start:
                raise InputError(f"end must be one temperature above the start, {start:g} K.")
        return float(end)

    def traps(self) -> list[tds.Trap]:
        traps = []
        for settings in self._traps:
            settings.require("energy", "density")
            with settings.blamed():
                traps.append(tds.Trap(**_quantities(settings, tuple(settings.values))))
        return traps

    def fit_options(self) -> dict[str, Any]:
        _quantities(self.fit, ("energies", "densities"))
        return self.fit.values | {"energy_unit": self.output.text("energy_unit", "kJ/mol")}

    def files(self) -> list[Path]:
        for settings in self._spectra:
            settings.require("file")
        return [self.path.parent / Path(own.text("file")).expanduser() for own in self._spectra]

    def listed(self, files: list[Path]) -> list[tuple[Path, Settings | None]]:
        """The files given, each with its entry if it has one, or else all the entries."""
        entries = list(zip(self.files(), self._spectra, strict=True))
        by_file = {file.resolve(): own for file, own in entries}
        chosen = [(file, by_file.get(file.resolve())) for file in files] or entries
        if not chosen:
            raise InputError(
                f"Name a spectrum's file after {self.path}, or under [[spectra]] in it."
            )
        if len({file.resolve() for file, _ in chosen}) < len(chosen):
            raise InputError(
                "A spectrum's file is named twice, and would count as two measurements."
            )
        return list(chosen)

    def spectrum(self, file: Path, own: Settings | None) -> tds.Spectrum:
        specimen, heating = self.specimen(own), self.heating(own)
        columns = self._merged(self._columns, own)
        kinds = {"rate": specimen.rates()}
        if "time" in columns.values or isinstance(heating, tds.Programme):
            kinds["time"] = TIME
        else:
            kinds["temperature"] = TEMPERATURE
        data = self._table(file, columns, kinds)
        with columns.blamed():
            read: dict[str, Any] = {
                key: (data[name].to_numpy(), _unit(columns, key, name, kind))
                for (key, kind), name in zip(kinds.items(), data, strict=True)
            }
        first = TIME.parts("time", read["time"])[0].min() if "time" in read else np.inf
        if isinstance(heating, tds.Ramp) and first < heating.rest:
            raise InputError(
                f"{file} has a reading at {first:g} s, within the rest. Times count from the end "
                "of charging: add the rest to them, or name the temperature's column instead."
            )
        try:
            name = file.name if own is None else own.text("name", file.name)
            return tds.Spectrum(specimen, heating, name=name, **read)
        except InputError as error:
            raise InputError(f"{file}: {error}") from None

    def _table(self, file: Path, columns: Settings, kinds: dict[str, Kind]) -> "pd.DataFrame":
        """Columns that are not named are those that `simulate` writes, with or without [output]."""
        if (decimal := columns.text("decimal")) not in (None, ".", ","):
            raise InputError(f'{columns.place}: decimal must be "." or ",", not {decimal!r}.')

        def name(key: str, output: dict[str, Any]) -> str:
            symbol, usual = _USUAL_COLUMNS[key]
            with columns.blamed():
                unit = columns.text(f"{key}_unit", output.get(f"{key}_unit", usual))
                return columns.text(key, column_name(symbol, kinds[key].unit(key, unit)))

        for output in self.output.values, {}:
            try:
                names = [name(key, output) for key in kinds]
                return Table(file, names, decimal).numbers(names)
            except MissingColumn as error:
                missing = error
        raise InputError(f"{missing} Name yours under [columns] in {self.path}.")


def _unit(columns: Settings, key: str, name: str, kind: Kind) -> str:
    """From the settings, or from the end of the column's name, as in T_K or "Rate (wppm/s)"."""
    if re.search(
        r"\d[eE][-+]?\d|10\s*(\^|\*\*|[-⁻\N{MINUS SIGN}])|[x\N{MULTIPLICATION SIGN}*]\s*10", name
    ):
        raise InputError(
            f"The column {name!r} has a factor in its name. Multiply it into the values."
        )
    tails = (name[gap.end() :] for gap in re.finditer(r"[\s_(\[,/]", name))
    named = next(filter(None, map(kind.find, tails)), None)
    if (stated := columns.text(f"{key}_unit")) is None:
        if named is None:
            raise InputError(f"The column {name!r} names no unit that is known. Give {key}_unit.")
        return named
    if named not in (None, unit := kind.unit(key, stated)):
        raise InputError(f"{key}_unit is {stated!r}, but the column {name!r} says {named}.")
    return unit
