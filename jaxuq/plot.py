"""Figures, on matplotlib. Each function draws on the axes that it is given, and returns them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxuq._core.errors import InputError, check_type
from jaxuq.models.tds import TEMPERATURE, Desorption, Identification


def _new_axes(count: int) -> list[Any]:
    import matplotlib.pyplot as plt

    rows, columns = -(-count // 3), min(count, 3)
    figure = plt.figure(figsize=(max(5.2 * columns, 7), 4.4 * rows), layout="constrained")
    return [figure.add_subplot(rows, columns, number + 1) for number in range(count)]


def tds_spectrum(desorption: Desorption, ax: Any = None, temperature_unit: str = "K") -> Any:
    """A simulated spectrum, and each trap's contribution."""
    check_type("desorption", desorption, Desorption, "tds.simulate(...)")
    ax = _new_axes(1)[0] if ax is None else ax
    labels = [f"trap {number + 1}" for number in range(len(desorption.contributions))]
    _draw(ax, desorption, labels, "total", temperature_unit)
    ax.legend(frameon=False, fontsize="small")
    return ax


def tds_fit(found: Identification, axes: Any = None, temperature_unit: str = "K") -> list[Any]:
    """For each spectrum: its readings, the fit, its 95% bands and each trap's contribution."""
    check_type("found", found, Identification, "tds.fit(...)")
    axes = _new_axes(len(found.fits)) if axes is None else list(np.ravel(axes))
    if len(axes) != len(found.fits):
        raise InputError(f"There are {len(found.fits)} spectra, but {len(axes)} axes.")
    labels = [
        f"trap {number}: {energy:.3g} {found.energy_unit}" + " (unidentified)" * bool(loose)
        for number, energy, loose in found.to_pandas()[["energy", "unidentified"]].itertuples()
    ]
    for ax, fit in zip(axes, found.fits, strict=True):
        spectrum = fit.spectrum
        along = _draw(ax, fit.curve, labels, "fit", temperature_unit, fit.background)(spectrum)
        ax.fill_between(along, *fit.interval, color="0.9", label="95% of readings")
        ax.fill_between(along, *fit.band, color="0.68", label="95% band of the fit")
        dots = {"markersize": 3.5 if len(along) < 300 else 1, "markeredgewidth": 0.6, "zorder": 1}
        ax.plot(along, spectrum.rate, "o", color="0.15", fillstyle="none", label="measured", **dots)
        ax.set_title(
            f"{spectrum.name}: misfit {fit.misfit:.1%}", parse_math=False, fontsize="medium"
        )
    axes[0].legend(frameon=False, fontsize="small")
    return axes


def _draw(
    ax: Any, curve: Desorption, labels: list[str], total: str, unit: str, background: float = 0.0
) -> Callable[[Any], Any]:
    """Against temperature if that rises throughout, or else time. Returns that abscissa."""
    unit, order = TEMPERATURE.unit("temperature_unit", unit), np.argsort(curve.time)
    rises = (np.diff(curve.temperature[order])[np.diff(curve.time[order]) > 0] > 0).all()

    def abscissa(readings: Any) -> Any:
        return TEMPERATURE.expressed(readings.temperature, unit) if rises else readings.time

    along = abscissa(curve)[order]
    ax.plot(along, curve.rate[order] + background, color="black", label=total)
    if background:
        ax.axhline(background, color="0.3", linestyle="--", linewidth=0.8, label="background")
    for rate, label in zip(curve.contributions, labels, strict=True):
        ax.plot(along, rate[order], linewidth=1.2, label=label)
    ax.plot(along, curve.lattice_contribution[order], ":", color="0.3", label="lattice")
    ax.set_xlabel(f"Temperature, {unit}" if rises else "Time, s")
    ax.set_ylabel(f"Desorption rate, {curve.unit}")
    ax.ticklabel_format(axis="y", scilimits=(-2, 3), useMathText=True)
    return abscissa
