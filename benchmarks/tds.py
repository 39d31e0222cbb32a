"""The desorption solver, the thesis's experiments, and trap identification."""

import itertools
import warnings

import jax
import numpy as np
import pandas as pd

import jaxuq as uq
from jaxuq.models import tds

from . import tds_cases as cases
from .harness import clocked, compare, comparison_header, data_file, header, row, timed
from .tds_cases import BOX, TEMPERATURES, two_traps
from .tds_peer import converged_flux, odeint_flux


def gaps(curves, truths):
    return np.abs(np.subtract(curves, truths)).max(axis=-1) / np.max(truths, axis=-1)


def solver():
    """Random points of the box. Errors are the largest over the peak, from a converged `odeint`."""
    points = uq.sample(BOX, 256, key=11)
    few, one, many = points[:16], jax.jit(two_traps), jax.jit(jax.vmap(two_traps))
    truths = [converged_flux(x[:2], x[2:], TEMPERATURES) for x in few]

    def peer(x):
        return odeint_flux(x[:2], x[2:], TEMPERATURES)

    comparison_header()
    for case, rows, ours in [
        ("16 curves, plain calls", few, lambda: [two_traps(x) for x in few]),
        ("16 curves, each under `jit`", few, lambda: [np.asarray(one(x)) for x in few]),
        ("256 curves under `vmap`", points, lambda: many(points)),
    ]:
        mine, theirs = timed(ours), timed(lambda rows=rows: [peer(x) for x in rows])
        errors = (gaps(timing.result[:16], truths).max() for timing in (mine, theirs))
        compare(case, mine, next(errors), "odeint", theirs, next(errors))

    print()
    header("Call", "First, s", "Warm, ms")
    slopes, gradient = (
        jax.jit(jax.jacfwd(two_traps)),
        jax.jit(jax.grad(lambda x: two_traps(x).sum())),
    )
    row_of = lambda name, timing: row(name, timing.first, 1e3 * timing.warm)  # noqa: E731
    row_of("`jacfwd` of `flux`, 4 parameters", timed(lambda: slopes(cases.EI)))
    row_of("`grad` of `flux`, 4 parameters", timed(lambda: gradient(cases.EI)))
    for count, readings, kinetics in (
        (4, 200, "oriani"),
        (4, 200, "mcnabb-foster"),
        (32, 20_000, "oriani"),
    ):
        traps = [tds.Trap(energy, 8 / count) for energy in np.linspace(50, 130, count)]
        parts = (
            cases.STEEL_PLATE,
            traps,
            tds.Ramp(0.055, rest=2700),
            np.linspace(300, 900, readings),
        )
        timing = timed(
            lambda parts=parts, kinetics=kinetics: tds.simulate(*parts, kinetics=kinetics)
        )
        row_of(f"`simulate`, {count} traps, {readings:,} readings, {kinetics}", timing)


def accuracy():
    """The error of `flux` over the peak."""
    header("Curves", "Against", "Median", "Largest")
    many = jax.jit(jax.vmap(two_traps))
    corners = np.array(list(itertools.product(*[(-40.0, -10)] * 2, *[(-7, -2)] * 2)))
    points = np.vstack([corners, uq.sample(BOX, 48, key=12)])
    errors = gaps(many(points), [converged_flux(x[:2], x[2:], TEMPERATURES) for x in points])
    row(
        "16 corners and 48 points of the box",
        "a converged `odeint`",
        np.median(errors),
        errors.max(),
    )
    fine = jax.jit(jax.vmap(lambda x: two_traps(x, tolerance=1e-6)))
    blocks = uq.sample(BOX, 16_384, key=13).reshape(-1, 64, 4)
    errors = np.ravel([gaps(many(block), fine(block)) for block in blocks])
    row("16,384 points of the box", "`tolerance=1e-6`", np.median(errors), errors.max())
    if path := data_file("../reference/tds_reference.csv"):
        curves, errors = pd.read_csv(path), []
        for name, *values in pd.read_csv(path.with_stem("tds_reference_cases")).iloc[:, :5].values:
            traps = np.reshape(values, (2, 2)).astype(float)
            flux = tds.flux(*traps[:, np.isfinite(traps[0])], curves.T_bar)
            errors.append(gaps(flux, curves[name].to_numpy()))
        row("12 reference curves", "extrapolated finite volumes", np.median(errors), max(errors))


def thesis():
    """Two synthetic experiments, directly on the solver. Times include compiling."""

    def pieces(posterior, name, level):
        return ", ".join(f"({low:.4g}, {high:.4g})" for low, high in posterior.hdr(name, level))

    header(
        "EI",
        "Time, s",
        "Calls",
        "First mode",
        "Faint tail",
        "ΔH 80%",
        "ΔH 50%",
        "log N 80%",
        "log N 50%",
    )
    for sampler in uq.SMC(), uq.DRAM():
        jax.clear_caches()
        found, seconds = clocked(lambda s=sampler: uq.calibrate(*cases.ei_problem(), s, key=1))
        x = found.draws.reshape(-1, 4)
        shares = np.mean(x[:, 0] < x[:, 1]), np.mean(x[:, 2:].min(axis=1) < -4.2)
        regions = [
            pieces(found, n, level)
            for n in ("enthalpy_1", "log10_density_1")
            for level in (0.8, 0.5)
        ]
        row(found.method, seconds, f"{found.calls:,}", *shares, *regions)

    print()
    header(
        "EII, noise",
        "Traps chosen",
        "Log factor for two",
        "Of two: deep ΔH",
        "log N",
        "The other leaves open",
    )
    for noise in 0.0, 1.6e-5:
        chosen, two = (
            tds.fit(cases.eii_spectrum(noise), k, **cases.THESIS_PRIORS) for k in (None, 2)
        )
        table = two.to_pandas().sort_values("density")
        deep = table.iloc[-1]
        enthalpy = -deep[["energy_high", "energy_low"]].to_numpy(float) / cases.ENERGY
        density = np.log10(deep[["density_low", "density_high"]].to_numpy(float) / cases.SITES)
        spans = ("({:.4g}, {:.4g})".format(*ends) for ends in (enthalpy, density))
        factor = two.evidence.between("2 traps", "1 trap")[0]
        row(noise, len(chosen.traps), factor, *spans, table.unidentified.iloc[0])


def steel():
    """AISI 4340 with default settings. Times include compiling."""
    if not (folder := data_file("tds")):
        return
    header("°C/h", "Time, s", "Misfit, %", "Each, %", "Binding energies, kJ/mol", "Unidentified")
    for rates in [200], [200, 100, 50]:
        jax.clear_caches()
        spectra = [cases.steel_spectrum(folder, rate) for rate in rates]
        found, seconds = clocked(lambda spectra=spectra: tds.fit(spectra))
        energies = ("{:.1f} ({:.1f}, {:.1f})".format(*own[:3]) for own in found.to_pandas().values)
        each = ", ".join(f"{100 * fit.misfit:.2f}" for fit in found.fits)
        loose = ", ".join(f"trap {number}" for number in found.unidentified)
        row(
            ", ".join(map(str, rates)),
            seconds,
            100 * found.misfit,
            each,
            "; ".join(energies),
            loose,
        )


def coverage():
    """Eight random experiments a row, of 60 to 2,000 readings and one to three traps."""
    header("Errors", "Right number of traps", "True values in their 95% interval", "Median time, s")
    for seed, errors in enumerate(
        ["even noise", "noise that follows the signal", "noise and drift"]
    ):
        rng, right, inside, times = np.random.default_rng(100 + seed), 0, [], []
        for _ in range(8):
            spectrum, traps = cases.random_spectrum(rng, errors)
            with warnings.catch_warnings(action="ignore", category=uq.UQWarning):
                found, seconds = clocked(lambda spectrum=spectrum: tds.fit(spectrum))
            table, right, times = (
                found.to_pandas(),
                right + (len(found.traps) == len(traps)),
                [*times, seconds],
            )
            for trap, name in itertools.product(traps, ["energy", "density"]):
                nearest = table.loc[abs(table.energy - trap.energy).idxmin()]
                inside.append(
                    nearest[f"{name}_low"] <= getattr(trap, name) <= nearest[f"{name}_high"]
                )
        row(errors, f"{right} of 8", f"{sum(inside)} of {len(inside)}", np.median(times))


GROUPS = {f"tds-{group.__name__}": group for group in (solver, accuracy, thesis, steel, coverage)}
