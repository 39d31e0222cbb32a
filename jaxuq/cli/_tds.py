"""`jaxuq tds simulate` and `jaxuq tds fit`."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from jaxuq import plot as figures
from jaxuq._core.errors import InputError, check_count, listing
from jaxuq.models import tds

from ._tds_file import TestFile, column_name

_PICTURES = ".png", ".pdf", ".svg"


def simulate(settings: Path, out: Path | None, plot: Path | None, points: int) -> None:
    test = TestFile(settings)
    _check_targets(test, [], out, plot)
    specimen, heating, points = test.specimen(), test.heating(), check_count("--points", points)
    with test.output.blamed():
        unit = specimen.rate_unit(test.output.text("rate_unit", "wppm/s"))
    # The flux is infinite as charging ends, so the first point is one step on.
    steps = np.arange(1, min(points, 10**6) + 1) / points
    if isinstance(heating, tds.Ramp):
        time = (
            heating.rest + steps * (test.end(float(heating.start)) - heating.start) / heating.rate
        )
    else:
        time = steps * heating.times[-1]
    result = tds.simulate(
        specimen, test.traps(), heating, time=time, kinetics=test.kinetics, unit=unit
    )
    table = result.to_pandas()
    table["temperature"] = tds.TEMPERATURE.expressed(result.temperature, test.temperature_unit)
    rates = [column_name(name.replace(" ", "_"), unit) for name in table.columns[2:]]
    table.columns = ["time_s", column_name("T", test.temperature_unit), *rates]
    table.to_csv(out or sys.stdout, index=False, float_format="%.8g", lineterminator="\n")
    if plot is not None:
        _save(plot, lambda: figures.tds_spectrum(result, None, test.temperature_unit))


def fit(settings: Path, spectra: list[Path], out: Path | None, plot: Path | None) -> None:
    test = TestFile(settings)
    listed = test.listed(spectra)
    plot = plot or settings.with_name(f"{settings.stem}-fit.png")
    _check_targets(test, [file for file, _ in listed], out, plot)
    measured, options = [test.spectrum(*entry) for entry in listed], test.fit_options()
    with test.fit.blamed():
        found = tds.fit(measured, kinetics=test.kinetics, **options)
    print(found)
    if out is not None:
        table = found.to_pandas()
        units = {"energy": found.energy_unit, "density": "mol/m³"}
        table.columns = [
            column_name(name, unit) if (unit := units.get(name.partition("_")[0])) else name
            for name in table.columns
        ]
        table.to_csv(out, float_format="%.6g", lineterminator="\n")
    _save(plot, lambda: figures.tds_fit(found, None, test.temperature_unit)[0])
    print(f"The plot is in {plot}" + (f", and the table in {out}." if out else "."))


def _check_targets(
    test: TestFile, spectra: list[Path], out: Path | None, plot: Path | None
) -> None:
    """Before the work, which may take a while."""
    if plot is not None and plot.suffix.lower() not in _PICTURES:
        raise InputError(f"--plot must end in one of {listing(_PICTURES)}, not {plot.name!r}.")
    sources = [file for file in (test.path, *spectra, *test.files()) if file.exists()]
    for target in filter(None, (out, plot)):
        if not target.parent.is_dir() or target.is_dir():
            raise InputError(
                f"{target} cannot be written: it must be a file in a folder that exists."
            )
        if target.exists() and any(map(target.samefile, sources)):
            raise InputError(f"{target} is one of the inputs, so it will not be overwritten.")
    if out is not None and plot is not None and out.resolve() == plot.resolve():
        raise InputError(f"The table and the plot cannot both be written to {out}.")


def _save(path: Path, draw: Callable[[], Any]) -> None:
    import matplotlib
    import matplotlib.pyplot as plt

    matplotlib.use("agg")
    figure = draw().figure
    figure.savefig(path, dpi=150)
    plt.close(figure)
