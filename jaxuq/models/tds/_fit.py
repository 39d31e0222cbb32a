"""The `fit` verb: one more trap for as long as the evidence asks for it."""

import itertools
from collections.abc import Sequence

import equinox as eqx
import numpy as np

from jaxuq._core.errors import InputError, check_count, check_type, warn
from jaxuq._core.linalg import cores_for_lapack
from jaxuq._core.progress import progress_bar
from jaxuq._core.random import Key, generator
from jaxuq.calibration import BayesFactors

from . import _units as units
from ._experiment import Kinetics
from ._identification import Identification
from ._inverse import Inverse, Range, content_of
from ._sampling import Rung, ladder, sample
from ._search import summits_from
from ._spectrum import Spectrum
from ._summary import summarise
from ._units import GAS_CONSTANT, Kind, Quantity

_MOST_TRAPS, _MOST_SPECTRA, _MOST_DRAWS = 9, 24, 100_000
_MOST_SPARE = 2
# A trap that the data cannot see costs the evidence almost nothing, so each has to earn ten to one.
_PRICE_OF_A_TRAP = np.log(10)


def fit(
    spectra: Spectrum | Sequence[Spectrum],
    traps: int | None = None,
    *,
    kinetics: Kinetics = "oriani",
    energies: Quantity = None,
    densities: Quantity = None,
    scatter: float = 0.15,
    model_error: bool = True,
    background: bool = True,
    energy_unit: str = "kJ/mol",
    draws: int = 1000,
    key: Key = 0,
    progress: bool | None = None,
) -> Identification:
    """The traps that the spectra share. Without `traps`, the evidence chooses their number.

    The priors are uniform over the range `energies` and log-uniform over `densities`. `scatter` is
    the spread of the logarithm of the specimens' scales; 0 makes them all 1.
    """
    spectra = _named([spectra] if isinstance(spectra, Spectrum) else spectra)
    if traps is not None and check_count("traps", traps) > _MOST_TRAPS:
        raise InputError(f"At most {_MOST_TRAPS} traps can be fitted, not {traps}.")
    if (draws := check_count("draws", draws, 800)) > _MOST_DRAWS:
        raise InputError(f"draws can be at most {_MOST_DRAWS:,}, not {draws:,}.")
    if not isinstance(scatter, float | int) or not 0 <= scatter <= 2:
        raise InputError(f"scatter must lie from 0 to 2, such as 0.15 for 15%, not {scatter!r}.")
    check_type("model_error", model_error, bool, "True")
    check_type("background", background, bool, "True")
    energy_unit, rng = units.ENERGY.unit("energy_unit", energy_unit), generator(key)
    usual_energies, usual_densities = _usual_ranges(spectra)
    energies = _range("energies", units.ENERGY, energies, usual_energies)
    densities = _range("densities", units.CONCENTRATION, densities, usual_densities)

    most = _MOST_TRAPS if traps is None else int(traps)
    with cores_for_lapack(), progress_bar("Traps", most + 3, progress) as advance:
        inverse = Inverse(spectra, kinetics, energies, densities, scatter, model_error, background)
        rungs: list[Rung] = []
        for rung in itertools.islice(ladder(inverse, rng), most):
            rungs.append(rung)
            advance(1)
            worth = [own.log_evidence - _PRICE_OF_A_TRAP * k for k, own in enumerate(rungs)]
            needed = int(np.argmax(worth)) + 1
            if (chosen := rung if traps else rungs[needed - 1]) is not rung:
                break
            if needed < len(rungs) and most > needed + _MOST_SPARE:
                raise InputError(
                    f"traps is {most}, but the evidence asks for {needed}, and the posterior of "
                    f"over {_MOST_SPARE} spare traps cannot be sampled reliably. Ask for fewer."
                )
        advance(most - len(rungs))
        sampled = sample(inverse, chosen, draws, rng)
        # The particles may have come upon a better mode than the search did.
        summits = summits_from(inverse, np.vstack([chosen.modes[0].centre, sampled[:, 0]]))
        advance(3)
        doubts = [f"The evidence asks for {most} traps, the most that are tried."]
        evidence = BayesFactors(
            tuple(f"{k} trap{'s' * (k > 1)}" for k in range(1, len(rungs) + 1)),
            *np.transpose([(own.log_evidence, own.error) for own in rungs]),
            notes=tuple(map(warn, doubts * (traps is None and chosen is rungs[-1]))),
        )
        return summarise(inverse, summits, sampled, evidence, kinetics, energy_unit, rng)


def _named(spectra: Sequence[Spectrum]) -> list[Spectrum]:
    check_type("spectra", spectra, Sequence, "[tds.Spectrum(...), ...]")
    if not 1 <= len(spectra) <= _MOST_SPECTRA:
        raise InputError(f"A fit takes 1 to {_MOST_SPECTRA} spectra, not {len(spectra)}.")
    for spectrum in spectra:
        check_type("Each spectrum", spectrum, Spectrum, "tds.Spectrum(...)")
    return [
        eqx.tree_at(lambda own: own.name, spectrum, spectrum.name or f"Spectrum {number}")
        for number, spectrum in enumerate(spectra, 1)
    ]


def _usual_ranges(spectra: Sequence[Spectrum]) -> tuple[Range, Range]:
    """From traps that hold nothing to those that give nothing up, and from faint to very dense."""
    temperatures = np.concatenate([spectrum.temperature for spectrum in spectra])
    content = content_of(spectra)
    sites = min(float(spectrum.specimen.material.lattice_sites) for spectrum in spectra)
    return (
        (2 * GAS_CONSTANT * temperatures.min(), min(35 * GAS_CONSTANT * temperatures.max(), 999)),
        (1e-4 * content, min(1e5 * content, sites)),
    )


def _range(name: str, kind: Kind, given: Quantity, usual: Range) -> Range:
    ends = usual if given is None else kind.read(name, given)
    if np.shape(ends) != (2,) or not ends[0] < ends[1]:
        raise InputError(f"{name} must be a pair, the lowest and then the highest, not {given!r}.")
    return float(ends[0]), float(ends[1])
