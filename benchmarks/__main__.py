"""Time jaxuq beside its peers: `python -m benchmarks [GROUP ...]`. A new module adds its GROUPS."""

import os
import platform
import sys
from importlib.metadata import version

import jax

from . import (
    accuracy,
    analyses,
    auto,
    calibration,
    copulas,
    devices,
    elements,
    kriging,
    pce,
    quadrature,
    reduction,
    reliability,
    rve,
    sensitivity,
    simulate,
    stochastic,
    tables,
    tds,
)

GROUPS = (
    pce.GROUPS
    | quadrature.GROUPS
    | analyses.GROUPS
    | sensitivity.GROUPS
    | accuracy.GROUPS
    | kriging.GROUPS
    | auto.GROUPS
    | stochastic.GROUPS
    | calibration.GROUPS
    | tds.GROUPS
    | elements.GROUPS
    | tables.GROUPS
    | reduction.GROUPS
    | copulas.GROUPS
    | rve.GROUPS
    | reliability.GROUPS
    | simulate.GROUPS
    | devices.GROUPS
)

if unknown := set(sys.argv[1:]) - set(GROUPS):
    sys.exit(f"Unknown group {unknown}. Choose from: {', '.join(GROUPS)}.")
packages = ", ".join(
    f"{name} {version(name)}"
    for name in (
        "jax",
        "numpy",
        "scipy",
        "diffrax",
        "openturns",
        "SALib",
        "pylibkriging",
        "gpjax",
        "smt",
        "scikit-learn",
        "numpyro",
        "blackjax",
        "emcee",
        "dynesty",
        "pyvinecopulib",
        "muGrid",
    )
)
print(f"{platform.machine()}, {os.cpu_count()} cores, {jax.devices()[0].device_kind}; {packages}")
for name in sys.argv[1:] or GROUPS:
    print(f"\n### {name}\n\n{GROUPS[name].__doc__}\n")
    GROUPS[name]()
