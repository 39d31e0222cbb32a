"""Desorption experiments with known answers, for the benchmarks and the tests."""

import numpy as np
import pandas as pd

import jaxuq as uq
from jaxuq.models import tds

TEMPERATURES = np.linspace(1.02, 4.0956, 200)
BOX = uq.Inputs(
    {f"enthalpy_{trap}": uq.Uniform(-40, -10) for trap in (1, 2)}
    | {f"log10_density_{trap}": uq.Uniform(-7, -2) for trap in (1, 2)}
)
EI, EII = np.array([-25, -35, -3, -2.5]), np.array([-15.0, -30, -6, -3])

# The thesis's units, in kJ/mol, mol/m³ and s.
ENERGY, SITES, SECONDS = 8.314462618e-3 * 293, 8.46e28 / 6.02214076e23, 0.005**2 / 2e-7
IRON = tds.Material("2e-7 m²/s", (ENERGY * 6700 / (8.314 * 293), "kJ/mol"), SITES, "7.87 g/cm³")
THESIS_PLATE = tds.Specimen(IRON, "5 mm", 1e-6 * SITES)
THESIS_RAMP = tds.Ramp(0.1 * 293 / SECONDS, "293 K")
THESIS_PRIORS = {"energies": (10 * ENERGY, 40 * ENERGY), "densities": (1e-7 * SITES, 1e-2 * SITES)}
FLUX_UNIT = SITES * 2e-7 / 0.005

STEEL = tds.Material("7.23e-8 m²/s", "5690 J/mol", "8.47e5 mol/m³", "7.8474 g/cm³")
STEEL_PLATE = tds.Specimen(STEEL, "6.3 mm", "0.06 mol/m³")
STEEL_RAMPS = {200: 0.055, 100: 0.0275, 50: 0.0139}


def two_traps(x, temperatures=TEMPERATURES, **options):
    return tds.flux(x[:2], x[2:], temperatures, **options)


def ei_problem():
    """The first four arguments of `calibrate`."""
    temperatures = np.linspace(1.02, 4.0956, 75)
    observed = two_traps(EI, temperatures, tolerance=1e-7)
    return lambda x: two_traps(x, temperatures), BOX, observed, uq.GaussianNoise(std=1e-9**0.5)


def eii_spectrum(noise, seed=0):
    flux = two_traps(EII, tolerance=1e-6) + noise * np.random.default_rng(seed).normal(size=200)
    parts = THESIS_PLATE, THESIS_RAMP, 293 * TEMPERATURES, FLUX_UNIT * flux
    return tds.Spectrum(*parts, unit="mol/m²/s")


def steel_spectrum(folder, degrees_an_hour):
    """AISI 4340, from Novak et al. (2010) as tabulated by Marrani, Hageman and Martínez-Pañeda."""
    table = pd.read_csv(folder / f"novak_{degrees_an_hour}_C_per_h.csv")
    ramp = tds.Ramp(STEEL_RAMPS[degrees_an_hour], "293.15 K", "2700 s")
    name = f"{degrees_an_hour} °C/h"
    return tds.Spectrum(STEEL_PLATE, ramp, table.T_K, table.rate_wppm_per_s, name=name)


def random_spectrum(rng, errors):
    """One to three traps in a plate of any thickness, under noise of 0.5 to 3% of the peak."""
    plate = tds.Specimen(STEEL, 10 ** rng.uniform(-3.3, -2.3), 10 ** rng.uniform(-1.5, 0))
    ramp = tds.Ramp(10 ** rng.uniform(-1.5, -0.3), "20 °C", rng.uniform(600, 3000))
    count = rng.integers(1, 4)
    energies = 62 + 25 * np.arange(count) + rng.uniform(-6, 6, count)
    traps = [tds.Trap(energy, 10 ** rng.uniform(0, 0.7)) for energy in energies]
    temperature = np.linspace(300, 1000, int(10 ** rng.uniform(1.8, 3.3)))
    rate = tds.simulate(plate, traps, ramp, temperature).rate
    size, white = 10 ** rng.uniform(-2.3, -1.5), rng.normal(size=len(rate))
    waves = np.cos(np.outer(temperature, rng.normal(size=64) / 60) + rng.uniform(0, 7, 64))
    added = {
        "even noise": rate.max() * size * white,
        "noise that follows the signal": (rate + 0.05 * rate.max()) * size * white,
        "noise and drift": rate.max() * size * (white / 2 + waves.sum(axis=1) / 32**0.5),
    }
    return tds.Spectrum(plate, ramp, temperature, rate + added[errors]), traps
