"""From draws in normal scores to labelled traps, fitted curves and doubts."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float

from jaxuq._core.errors import warn
from jaxuq._core.results import Interval
from jaxuq.calibration import BayesFactors, Posterior

from . import _units as units
from ._errors import Residuals, envelope
from ._experiment import Kinetics, Trap
from ._identification import FittedSpectrum, Identification
from ._inverse import Inverse, Points
from ._labels import left_open, matched
from ._simulate import Desorption, simulate
from ._spectrum import Spectrum

_POOR_MISFIT = 0.1
_LEAST_EFFECTIVE = 100
# In normal scores: the last 0.5% of a prior.
_EDGE = 2.576


def summarise(
    inverse: Inverse,
    summits: Points,
    sampled: Float[np.ndarray, "chains draws d"],
    evidence: BayesFactors,
    kinetics: Kinetics,
    energy_unit: str,
    rng: np.random.Generator,
) -> Identification:
    points, residuals = _best_and_draws(inverse, summits, np.vstack(list(sampled)))
    least, residuals = [r[:1] for r in residuals], [r[1:] for r in residuals]
    noise, model_error, least_shares = inverse.errors.drawn(residuals, rng)
    if (excess := inverse.errors.excess(least, points.shape[1])) > 1:
        points[1:] = _widened(points[1:], excess)
        residuals = [r + (excess**0.5 - 1) * (r - r.mean(axis=0)) for r in residuals]
        unexplained = np.mean(np.hstack(least) ** 2) - np.mean(noise**2)
        model_error *= max(unexplained / max(np.mean(model_error**2), 1e-300), 1) ** 0.5
    energies, densities, scales = inverse.parameters(points)
    traps = tuple(Trap((e, "kJ/mol"), n) for e, n in zip(energies[0], densities[0], strict=True))

    columns, loose = {}, []
    for number, (energy, density) in enumerate(
        zip(energies[1:].T, densities[1:].T, strict=True), 1
    ):
        columns[f"energy_{number}"] = units.ENERGY.expressed(energy, energy_unit)
        columns[f"density_{number}"] = density
        loose.append(left_open(energy, density, (inverse.energies, inverse.densities)))
    columns |= {f"scale_{n}": own for n, own in enumerate(scales[1:].T, 1) if inverse.scales}
    columns |= {"noise": noise} | ({"model_error": model_error} if inverse.errors.smooth else {})
    draws = np.transpose(list(columns.values())).reshape(*sampled.shape[:2], -1)

    fits = []
    for number, (spectrum, bins) in enumerate(zip(inverse.spectra, inverse.bins, strict=True)):
        scale, curves = float(scales[0, number]), bins.rates + residuals[number]
        sizes = np.hypot(
            noise[:, None] * envelope(bins, least_shares[:, None]), model_error[:, None]
        )
        band, interval = (
            Interval(*map(bins.at_readings(spectrum), np.quantile(rates, [0.025, 0.975], axis=0)))
            for rates in (
                curves,
                np.vstack(curves + sizes * rng.standard_normal((8, *sizes.shape))),
            )
        )
        curve = _curve(spectrum, traps, scale, kinetics)
        rate = np.interp(spectrum.time, curve.time, curve.rate)
        fits.append(FittedSpectrum(spectrum, scale, rate, band, interval, curve))
    posterior = Posterior.from_draws(draws, list(columns))
    found = Identification(traps, posterior, evidence, tuple(fits), tuple(loose), energy_unit)
    remarks = [
        f"{spectrum.name}: left out {spectrum.skipped} of the readings, from before heating began."
        for spectrum in inverse.spectra
        if spectrum.skipped
    ]
    if excess > 1.5:
        remarks.append(f"The misfit is systematic, so intervals are {excess**0.5:.1f} times wider.")
    doubts = [warn(doubt) for doubt in _doubts(inverse, points, found)]
    return dataclasses.replace(found, notes=(*evidence.notes, *doubts, *remarks))


def _curve(
    spectrum: Spectrum, traps: Sequence[Trap], scale: float, kinetics: Kinetics
) -> Desorption:
    times = spectrum.time
    times = np.union1d(times[:: -(-len(times) // 2000)], np.linspace(times[0], times[-1], 300))
    curve = simulate(
        spectrum.specimen,
        traps,
        spectrum.heating,
        time=times,
        kinetics=kinetics,
        unit=spectrum.unit,
    )
    amounts = "rate", "lattice_contribution", "contributions", "lattice", "trapped"
    return dataclasses.replace(curve, **{name: scale * getattr(curve, name) for name in amounts})


def _best_and_draws(inverse: Inverse, summits: Points, draws: Points) -> tuple[Points, Residuals]:
    """Each trap keeps its place from row to row. The first row is the best fit, in order of energy.

    The best is the highest that lies within every interval: a narrow summit may hold little mass.
    """
    energies, densities, contrasts = inverse.parts(points := np.vstack([summits, draws]))
    order = matched(np.stack([energies, densities], axis=-1))
    energies, densities = (np.take_along_axis(part, order, 1) for part in (energies, densities))
    points, residuals = np.hstack([energies, densities, contrasts]), inverse.residuals(points)
    low, high = np.quantile(points[len(summits) :], [0.04, 0.96], axis=0)
    beyond = ((points < low) | (points > high)).sum(axis=1)
    best = np.lexsort((-inverse.log_joint(points, residuals), beyond))[0]
    rows, order = np.r_[best, len(summits) : len(points)], energies[best].argsort()
    points = np.hstack([energies[:, order], densities[:, order], contrasts])
    return points[rows], [r[rows] for r in residuals]


def _widened(draws: Points, excess: float) -> Points:
    """As if the data's precision were `excess` times lower. The prior's, which is 1, stays."""
    centre, known = np.median(draws, axis=0), np.minimum(draws.var(axis=0), 1)
    return centre + (draws - centre) / np.sqrt(known + (1 - known) / excess)


def _doubts(inverse: Inverse, points: Points, found: Identification) -> Iterator[str]:
    noise = np.median(found.posterior["noise"]) * inverse.errors.smooth
    for fit in found.fits:
        if fit.misfit**2 - noise**2 > _POOR_MISFIT**2 or not 0.5 < fit.scale < 2:
            yield (
                f"The model does not describe {fit.spectrum.name}: the misfit is {fit.misfit:.0%} "
                f"of its peak, at a scale of {fit.scale:.2g}. Check the units, the heating, the "
                "lattice concentration and the background."
            )
    pinned = []
    for name, setting, scores in zip(
        ("energy", "density"), ("energies", "densities"), inverse.parts(points), strict=False
    ):
        for number, middle in enumerate(np.median(scores, axis=0), 1):
            if abs(middle) > _EDGE:
                yield f"The {name} of trap {number} lies at an end of its range. Widen `{setting}`."
            if name not in found.left_open[number - 1]:
                pinned.append(found.posterior.names.index(f"{name}_{number}"))
    if pinned and not (effective := found.posterior.ess[pinned].min()) > _LEAST_EFFECTIVE:
        yield f"The intervals rest on only {effective:.0f} independent draws. Raise `draws`."
