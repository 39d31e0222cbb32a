"""Thermal desorption of hydrogen: spectra from traps, and traps from spectra."""

from ._experiment import Material, Programme, Ramp, Specimen, Trap
from ._fit import fit
from ._identification import FittedSpectrum, Identification
from ._simulate import Desorption, simulate
from ._spectrum import Spectrum
from ._thesis import flux
from ._units import TEMPERATURE, TIME, Kind

__all__ = [
    "TEMPERATURE",
    "TIME",
    "Desorption",
    "FittedSpectrum",
    "Identification",
    "Kind",
    "Material",
    "Programme",
    "Ramp",
    "Specimen",
    "Spectrum",
    "Trap",
    "fit",
    "flux",
    "simulate",
]
