"""What `fit` gives."""

from typing import TYPE_CHECKING

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jaxuq._core.results import Interval, Result, frame
from jaxuq.calibration import BayesFactors, Posterior

from . import _units as units
from ._experiment import Trap
from ._simulate import Desorption
from ._spectrum import Bins, Spectrum

if TYPE_CHECKING:
    import pandas as pd


class FittedSpectrum(eqx.Module):
    """The best fit's `rate` at the spectrum's readings, in its unit.

    That is the traps' curve times the specimen's `scale`, plus the `background`.
    With 95% probability the model lies in `band`, and a new reading in `interval`. `curve` is the
    fit on a finer grid, without the background and with each trap's contribution.
    """

    spectrum: Spectrum
    scale: float
    background: float
    rate: Float[np.ndarray, " m"]
    band: Interval
    interval: Interval
    curve: Desorption

    @property
    def misfit(self) -> float:
        """The root mean square residual, over the measured peak."""
        measured = self.spectrum.rate
        return float(np.sqrt(np.mean((self.rate - measured) ** 2)) / Bins.of(self.spectrum).peak)


class Identification(Result):
    """The best-fitting `traps` in order of energy, their posterior, and each spectrum's fit.

    The posterior has `energy_1` in `energy_unit`, `density_1` in mol/m³ and so on, each specimen's
    `scale_1`, and the `noise` and the `model_error` as shares of a spectrum's peak.
    """

    traps: tuple[Trap, ...]
    posterior: Posterior
    evidence: BayesFactors
    fits: tuple[FittedSpectrum, ...]
    left_open: tuple[tuple[str, ...], ...] = eqx.field(static=True)
    energy_unit: str = eqx.field(static=True)

    @property
    def unidentified(self) -> dict[int, tuple[str, ...]]:
        """By each trap's number from 1, which of its energy and density the data leave open."""
        return {number: names for number, names in enumerate(self.left_open, 1) if names}

    @property
    def misfit(self) -> float:
        """Pooled over all the readings, each over its own spectrum's peak."""
        squares, counts = zip(*((f.misfit**2, len(f.rate)) for f in self.fits), strict=True)
        return float(np.sqrt(np.average(squares, weights=counts)))

    def to_pandas(self, level: float = 0.95) -> "pd.DataFrame":
        numbers = range(1, len(self.traps) + 1)
        best = {
            "energy": [units.ENERGY.expressed(t.energy, self.energy_unit) for t in self.traps],
            "density": [trap.density for trap in self.traps],
        }
        columns: dict[str, np.ndarray] = {}
        for name, values in best.items():
            low, high = np.transpose(
                [self.posterior.interval(f"{name}_{n}", level) for n in numbers]
            )
            columns |= {name: np.array(values), f"{name}_low": low, f"{name}_high": high}
        loose = np.array([" and ".join(names) for names in self.left_open])
        return frame(columns | {"unidentified": loose}, "trap", numbers, ())

    def _title(self) -> str:
        return f"Binding energies in {self.energy_unit} and densities in mol/m³, with 95% intervals"

    def _remarks(self) -> list[str]:
        remarks = [
            f"The data do not identify the {' or '.join(names)} of trap {number}."
            for number, names in self.unidentified.items()
        ]
        chosen = self.evidence.log_evidence[len(self.traps) - 1]
        factors = zip(self.evidence.names, self.evidence.log_evidence - chosen, strict=True)
        remarks.append("Log Bayes factors: " + ", ".join(f"{n} {f:+.1f}" for n, f in factors))
        for number, fit in enumerate(self.fits, 1):
            scale = f", scale {fit.scale:.3f}" * (f"scale_{number}" in self.posterior.names)
            background = f", background {fit.background:.3g} {fit.spectrum.unit}"
            misfit = f"{fit.spectrum.name}: RMS misfit {fit.misfit:.2%} of the peak"
            remarks.append(misfit + scale + background * bool(fit.background))
        remarks += [f"Pooled: RMS misfit {self.misfit:.2%} of the peak"] * (len(self.fits) > 1)
        sizes = [n for n in ("noise", "model_error") if n in self.posterior.names]
        shares = (f"{n.replace('_', ' ')} {np.median(self.posterior[n]):.2%}" for n in sizes)
        return [*remarks, f"Errors at the peak: {', '.join(shares)}", *super()._remarks()]
