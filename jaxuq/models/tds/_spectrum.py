"""A measured spectrum, and the bins in which it is fitted."""

from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import as_floats
from jaxuq._core.errors import InputError, check_type

from ._experiment import Heating, Specimen, check_parts, moments
from ._units import Quantity

_MOST_BINS = 128
_LEAST_READINGS = 10


class Spectrum(eqx.Module):
    """Rates in `unit`, in any order, at these temperatures or times from the end of charging.

    Readings from before a ramp begins have no known time, and are only counted, in `skipped`.
    """

    specimen: Specimen
    heating: Heating
    time: Float[np.ndarray, " m"]
    temperature: Float[np.ndarray, " m"]
    rate: Float[np.ndarray, " m"]
    unit: str = eqx.field(static=True)
    name: str
    skipped: int = eqx.field(static=True)

    def __init__(
        self,
        specimen: Specimen,
        heating: Heating,
        temperature: Quantity = None,
        rate: Any = None,
        *,
        time: Quantity = None,
        unit: str = "wppm/s",
        name: str = "",
    ) -> None:
        check_parts(specimen, heating)
        check_type("name", name, str, '"200 °C/h"')
        if isinstance(rate, tuple) and isinstance(rate[-1], str):
            rate, unit = rate
        self.specimen, self.heating, self.name = specimen, heating, name
        self.unit, rate = specimen.rate_unit(unit), as_floats("rate", rate)
        times, temperature = moments(heating, temperature, time)
        if rate.shape != times.shape:
            raise InputError(f"There are {len(times)} readings, but rate has shape {rate.shape}.")
        for row in np.flatnonzero(~np.isfinite(rate))[:1]:
            raise InputError(f"rate must be finite, but it is {rate[row]} at index {row}.")
        order = np.lexsort((rate, times))
        order = order[times[order] > (heating.rest if time is None else 0)]  # type: ignore[union-attr]
        self.time, self.temperature, self.rate = np.array([times, temperature, rate])[:, order]
        self.skipped = len(times) - len(order)
        if (count := len(np.unique(self.time))) < _LEAST_READINGS:
            raise InputError(
                f"A spectrum needs {_LEAST_READINGS} readings during heating, not {count}."
            )
        if time is None:
            _check_rising(np.asarray(temperature))
        if not self.released > 0:
            raise InputError(
                "The rates add up to no hydrogen. Check their sign and the background."
            )
        share = self.released / specimen.material.lattice_sites
        if not 1e-14 < share < 0.2:
            raise InputError(
                f"The rates add up to {self.released:.3g} mol/m³, or {share:.2g} atoms for each "
                f"lattice site. Check that they are in {self.unit}, and the heating rate's unit."
            )

    @property
    def released(self) -> float:
        """In mol/m³, over the readings."""
        return float(np.trapezoid(self.rate, self.time) * self.specimen.rates().factors[self.unit])


class Bins(NamedTuple):
    """Means of neighbouring readings. A smooth curve's mean is that at the two `times`."""

    times: Float[np.ndarray, "2 bins"]
    rates: Float[np.ndarray, " bins"]  # over the peak
    counts: Float[np.ndarray, " bins"]
    peak: float

    @classmethod
    def of(cls, spectrum: Spectrum) -> "Bins":
        count = len(spectrum.time)
        own = np.arange(count) * min(count, _MOST_BINS) // count
        counts = np.bincount(own)
        centres, rates = (np.bincount(own, v) / counts for v in (spectrum.time, spectrum.rate))
        spreads = np.sqrt(np.bincount(own, (spectrum.time - centres[own]) ** 2) / counts)
        times = np.clip([centres - spreads, centres + spreads], *spectrum.time[[0, -1]])
        return cls(times, rates / rates.max(), counts, rates.max())


def _check_rising(temperature: Float[np.ndarray, " m"]) -> None:
    """Rows may be in any order, but a log that runs on past the ramp must not pass for shuffled."""
    top, span = temperature.argmax(), np.ptp(temperature)
    legs = temperature[: top + 1], -temperature[top:]
    if all(len(leg) > 4 and np.ptp(leg) > 0.02 * span for leg in legs) and all(
        np.corrcoef(leg, np.arange(len(leg)))[0, 1] > 0.8 for leg in legs
    ):
        raise InputError(
            f"The temperature rises up to row {top + 1} and then falls. Remove the cooling rows."
        )
    held = np.sum(temperature > temperature[top] - 0.005 * span)
    if held > 4 + 0.03 * len(temperature):
        raise InputError(
            f"{held} readings are at the highest temperature. Remove those from after the ramp, or "
            "give the heating as a programme and each reading's time."
        )
