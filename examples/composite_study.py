"""Epoxy with glass particles, from random packings to uncertainty bands.

This repeats García-Merino et al., Composite Structures 300 (2022) 116130, and adds the scatter
between packings. It prints its tables and saves a figure and the surrogates.
"""

import argparse
import sys
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from rich.progress import track

import jaxuq as uq
from jaxuq.io import Table
from jaxuq.models import rve

# The paper's Table 3. Moduli are in GPa.
INPUTS = uq.Inputs({
    "fraction": uq.Uniform(0.0, 0.5),
    "epoxy_young": uq.Normal(3.0, 0.1),
    "epoxy_poisson": uq.Normal(0.4, 0.0133),
    "glass_young": uq.Normal(76.0, 2.5333),
    "glass_poisson": uq.Normal(0.23, 0.0076),
})  # fmt: skip
MATERIALS = {"epoxy_young": 3.0, "epoxy_poisson": 0.4, "glass_young": 76.0, "glass_poisson": 0.23}
# Its Tables 4 and 5, and its mean modulus at 45%.
PAPER = {
    2: {"r2": 0.9939, "sobol": [0.9913, 0.0075, 0.0031, 1.7e-5, 0.0], "young": 7.807},
    3: {"r2": 0.9993, "sobol": [0.9831, 0.0086, 0.0130, 0.0, 0.0], "young": 8.459},
}
TRAINING, VALIDATION, SAMPLES = 50, 25, 25_000
FRACTIONS, SHOWN = np.linspace(0.0, 0.5, 21), (0.15, 0.45)


class Study(NamedTuple):
    dimension: int
    chaos: Any
    kriging: Any
    x_new: np.ndarray
    y_new: np.ndarray


def simulate(x: np.ndarray, dimension: int, rng: Any, resolution: int | None) -> np.ndarray:
    """Young's modulus for each row, from a new packing each time."""
    moduli = []
    for row in track(x, f"{len(x)} cells in {dimension}D", disable=not sys.stdout.isatty()):
        fraction, epoxy_young, epoxy_poisson, glass_young, glass_poisson = row
        packing = rve.pack(fraction, dimension=dimension, key=rng.integers(2**63))
        young, poisson = [epoxy_young, glass_young], [epoxy_poisson, glass_poisson]
        cell = rve.solve(packing, young, poisson, resolution=resolution, tolerance=1e-4)
        moduli.append(cell.young)
    return np.array(moduli)


def run(dimension: int, key: int = 0, packings: int = 3, resolution: int | None = None) -> Study:
    """The paper's PCE sees one packing a run, and stochastic Kriging sees all of them."""
    rng = np.random.default_rng([key, dimension])
    x, x_new = (
        uq.sample(INPUTS, runs, uq.LatinHypercube(), key=rng.integers(2**63))
        for runs in (TRAINING, VALIDATION)
    )
    repeated = np.tile(x, (packings, 1))
    y, y_new = (simulate(rows, dimension, rng, resolution) for rows in (repeated, x_new))
    chaos = uq.fit(uq.PCE(degree=4, q=0.95, solver="lar"), INPUTS, x, y[:TRAINING])
    return Study(
        dimension, chaos, uq.fit(uq.StochasticKriging(), INPUTS, repeated, y), x_new, y_new
    )


def spread(model: Any, **fixed: float) -> Any:
    """The modulus's distribution, with some inputs held."""
    held = model.fix(**fixed)
    return uq.propagate(held, held.inputs, SAMPLES, key=1, quantiles=[0.025, 0.975])


def scatter(study: Study, fractions: Any) -> np.ndarray:
    """The standard deviation between packings, for the mean materials."""
    model = study.kriging.fix(**MATERIALS)
    return np.sqrt(model.predict(np.reshape(fractions, (-1, 1))).noise_variance)


def report(study: Study, measured: pd.DataFrame | None) -> None:
    paper, chaos = PAPER[study.dimension], study.chaos
    r2 = uq.validate(chaos, study.x_new, study.y_new).r2
    print(f"\n{study.dimension}D cells\n\nR² on new runs: {r2:.5f} (paper: {paper['r2']})")
    indices = uq.sobol(chaos, INPUTS)
    columns = {"first-order": indices.first, "total": indices.total, "paper": paper["sobol"]}
    print("\nSobol indices\n" + pd.DataFrame(columns, INPUTS.names).round(4).to_string())

    rows = {}
    for fraction in SHOWN:
        every = spread(chaos, fraction=fraction)
        row = {"mean": every.mean, "2.5%": every.quantiles[0], "97.5%": every.quantiles[1]}
        row["std from all materials"] = every.std
        for name in MATERIALS:
            others = {other: mean for other, mean in MATERIALS.items() if other != name}
            row[f"std from {name}"] = spread(chaos, fraction=fraction, **others).std
        rows[f"{fraction:.0%}"] = row | {"std from the packing": scatter(study, fraction)[0]}
    print(f"\nYoung's modulus, GPa (paper: {paper['young']} at 45%)")
    print(pd.DataFrame(rows, dtype=float).round(4).to_string())

    if measured is not None:
        predicted = study.kriging.fix(**MATERIALS)(measured[["volume_fraction"]].to_numpy())
        table = measured.assign(model=predicted, ratio=predicted / measured["E_GPa"])
        print("\nMeasurements\n" + table.round(3).to_string(index=False))


def draw(study: Study, measured: pd.DataFrame | None, axes: Any) -> None:
    check, density, band = axes
    check.axline((3, 3), slope=1, color="0.7")
    check.plot(study.y_new, study.chaos(study.x_new), "o", markersize=4)
    check.set(xlabel="Solved E, GPa", ylabel="PCE, GPa", title=f"{study.dimension}D: new runs")

    for fraction in SHOWN:
        histogram = spread(study.chaos, fraction=fraction).histogram
        density.stairs(histogram.density, histogram.edges, fill=True, label=f"{fraction:.0%} glass")
    density.set(xlabel="E, GPa", ylabel="Density, 1/GPa", title="Uncertain materials")
    density.legend(frameon=False)

    noisy = study.kriging.with_noise()
    whole = np.array([spread(noisy, fraction=f).quantiles for f in FRACTIONS])
    mean = study.kriging.fix(**MATERIALS)(FRACTIONS[:, None])
    reach = 1.96 * scatter(study, FRACTIONS)
    band.fill_between(
        FRACTIONS, *whole.T, color="C0", alpha=0.3, label="95%: materials and packing"
    )
    band.fill_between(FRACTIONS, mean - reach, mean + reach, color="C0", label="95%: packing alone")
    young, poisson = [3.0, 76.0], [0.4, 0.23]
    lower = [rve.mori_tanaka(f, young, poisson, dimension=study.dimension).young for f in FRACTIONS]
    band.plot(FRACTIONS, lower, "--", color="0.3", label="Mori-Tanaka")
    band.plot(0.45, PAPER[study.dimension]["young"], "x", color="C3", label="the paper's mean")
    if measured is not None:
        band.plot(*measured.to_numpy().T, "o", color="black", fillstyle="none", label="measured")
    band.set(xlabel="Volume fraction of glass", ylabel="E, GPa", title="Against volume fraction")
    band.legend(frameon=False)


def read_measured(path: Path) -> pd.DataFrame:
    names = ["volume_fraction", "E_GPa"]
    measured = Table(path, names).numbers(names).set_axis(names, axis=1)
    if not measured["volume_fraction"].between(0, 0.5).all():
        raise uq.InputError("volume_fraction must lie between 0 and 0.5; 45% is 0.45.")
    return measured


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dimensions", type=int, nargs="+", choices=[2, 3], default=[2, 3])
    parser.add_argument("--measured", type=Path, help="a table with volume_fraction and E_GPa")
    parser.add_argument("--out", type=Path, default=Path("composite-study"), help="a folder")
    parser.add_argument("--packings", type=int, choices=range(2, 11), default=3, help="a run")
    parser.add_argument("--resolution", type=int, help="voxels along the cell")
    parser.add_argument("--key", type=int, default=0)
    options = parser.parse_args()
    try:
        measured = read_measured(options.measured) if options.measured else None
        options.out.mkdir(parents=True, exist_ok=True)
        rows = len(options.dimensions)
        figure, axes = plt.subplots(rows, 3, figsize=(14, 4.2 * rows), layout="constrained")
        for dimension, row in zip(options.dimensions, axes.reshape(rows, 3), strict=True):
            study = run(dimension, options.key, options.packings, options.resolution)
            uq.save(options.out / f"pce-{dimension}d.uq", study.chaos)
            uq.save(options.out / f"kriging-{dimension}d.uq", study.kriging)
            report(study, measured)
            draw(study, measured, row)
    except (uq.InputError, OSError) as error:
        parser.exit(2, f"{error}\n")
    figure.savefig(options.out / "study.png", dpi=120)
    print(f"\nThe figure and the surrogates are in {options.out}")


if __name__ == "__main__":
    main()
