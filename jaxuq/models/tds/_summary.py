"""From draws in normal scores to labelled traps, fitted curves and doubts."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float

from jaxuq._core.errors import warn
from jaxuq._core.results import Interval
from jaxuq.calibration import BayesFactors, Posterior

from . import _units as units
from ._errors import Drawn, Residuals, envelope
from ._experiment import Kinetics, Trap
from ._identification import FittedSpectrum, Identification
from ._inverse import Inverse, Points
from ._labels import left_open, matched
from ._simulate import Desorption, simulate
from ._spectrum import Bins, Spectrum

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
    excess = inverse.errors.excess(least, points.shape[1])
    errors, likeliest = inverse.errors.drawn(residuals, rng), inverse.errors.drawn(least, None)
    least, residuals = (
        [r + background[:, None] for r, background in zip(rows, own.backgrounds, strict=True)]
        for rows, own in [(least, likeliest), (residuals, errors)]
    )
    if excess > 1:
        points[1:] = _widened(points[1:], excess)
        residuals = [r + (excess**0.5 - 1) * (r - r.mean(axis=0)) for r in residuals]
        unexplained = np.mean(np.hstack(least) ** 2) - np.mean(errors.noise**2)
        errors = errors._replace(
            model_error=np.maximum(errors.model_error, max(unexplained, 0) ** 0.5)
        )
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
    columns["noise"] = errors.noise
    columns |= {"model_error": errors.model_error} if inverse.errors.smooth else {}
    draws = np.transpose(list(columns.values())).reshape(*sampled.shape[:2], -1)

    fits = []
    for number, (spectrum, bins) in enumerate(zip(inverse.spectra, inverse.bins, strict=True)):
        scale, background = scales[0, number], bins.peak * likeliest.backgrounds[number, 0]
        curve = _curve(spectrum, traps, scale, kinetics)
        rate = np.interp(spectrum.time, curve.time, curve.rate) + background
        ranges = _ranges(spectrum, bins, rate, residuals[number] - least[number], errors, rng)
        fits.append(FittedSpectrum(spectrum, float(scale), float(background), rate, *ranges, curve))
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


def _ranges(
    spectrum: Spectrum,
    bins: Bins,
    best: Float[np.ndarray, " m"],
    departures: Float[np.ndarray, "n bins"],
    errors: Drawn,
    rng: np.random.Generator,
) -> tuple[Interval, Interval]:
    """Of the model and of a new reading, from how the draws' curves depart from the best."""
    noise = errors.noise[:, None] * envelope(bins, errors.least_share[:, None])
    added = np.hypot(noise, errors.model_error[:, None]) * rng.standard_normal((8, *noise.shape))

    def about_best(rows: np.ndarray) -> Interval:
        ends = bins.peak * np.quantile(rows, [0.025, 0.975], axis=0)
        return Interval(
            *(best + np.interp(spectrum.time, bins.times.mean(axis=0), e) for e in ends)
        )

    return about_best(departures), about_best(np.vstack(departures + added))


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
    for fit, bins in zip(found.fits, inverse.bins, strict=True):
        scatter = np.mean(np.diff(fit.rate - fit.spectrum.rate) ** 2) / 2 / bins.peak**2
        if fit.misfit**2 - scatter > _POOR_MISFIT**2 or not 0.5 < fit.scale < 2:
            yield (
                f"The model does not describe {fit.spectrum.name}: the misfit is {fit.misfit:.0%} "
                f"of its peak, at a scale of {fit.scale:.2g}. Check the units, the heating, the "
                "lattice concentration and the range of energies."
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
