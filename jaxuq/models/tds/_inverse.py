"""The inverse problem, in the normal scores of the priors.

A point holds k energies, k densities, and contrasts between the specimens' scales.
"""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float

from jaxuq._core.arrays import HOST, Array, bucket, pad
from jaxuq._core.evaluate import Repeated, in_parallel, repeat_last
from jaxuq.calibration import standard_log_density

from ._errors import Errors, Residuals
from ._experiment import Kinetics, plate_of
from ._plate import Plate
from ._solve import solve
from ._spectrum import Bins, Spectrum
from ._units import GAS_CONSTANT

Points = Float[np.ndarray, "n d"]
Range = tuple[float, float]
_TOLERANCE = 3e-4


def _released(plate: Plate, times: Array, scale: Array, traps: Float[Array, "n 2k"]) -> Array:
    def of_one(row: Float[Array, " 2k"]) -> Array:
        binding, capacity = jnp.split(row, 2)
        capture = plate.capture and plate.capture._replace(
            barrier=jnp.full_like(binding, plate.migration)
        )
        own = plate._replace(binding=binding, capacity=capacity, capture=capture)
        return solve(own, times, _TOLERANCE, scale=scale).released[:, 0]

    return jax.vmap(of_one)(traps)


def content_of(spectra: Sequence[Spectrum]) -> float:
    return float(np.mean([spectrum.released for spectrum in spectra]))


class Inverse:
    def __init__(
        self,
        spectra: Sequence[Spectrum],
        kinetics: Kinetics,
        energies: Range,
        densities: Range,
        scatter: float,
        model_error: bool,
        background: bool,
    ) -> None:
        from scipy.linalg import helmert

        self.spectra, self.energies, self.densities = spectra, energies, densities
        self.content = content_of(spectra)
        self.bins = [Bins.of(spectrum) for spectrum in spectra]
        self.errors = Errors(self.bins, model_error, background)
        # The scales' geometric mean is 1, so the densities are those of the typical specimen.
        self._contrasts = scatter * helmert(len(spectra))[: None if scatter else 0]
        self.scales = len(self._contrasts)
        size = bucket(max(len(np.unique(bins.times)) for bins in self.bins), 128)
        self._solvers = [
            self._solver(*pair, kinetics, size) for pair in zip(spectra, self.bins, strict=True)
        ]

    @staticmethod
    def _solver(
        spectrum: Spectrum, bins: Bins, kinetics: Kinetics, size: int
    ) -> Callable[[Points, Points], Points]:
        specimen, (times, places) = spectrum.specimen, np.unique(bins.times, return_inverse=True)
        plate = plate_of(specimen, [], spectrum.heating, kinetics)
        peak = bins.peak * specimen.rates().factors[spectrum.unit] / specimen.concentration
        kernel = Repeated(Partial(_released, plate, repeat_last(times, size, np), peak), 128, 512)

        def curves(energies: Points, densities: Points) -> Float[np.ndarray, "n bins"]:
            # Empty traps fill the row, so that a few programs serve any number.
            count = -(-energies.shape[1] // 3) * 3
            traps = (
                pad(energies / GAS_CONSTANT, count, 1),
                pad(densities / specimen.concentration, count, 1),
            )
            return kernel(np.hstack(traps))[:, places.reshape(2, -1)].mean(axis=1) / peak

        return curves

    def traps_in(self, points: Points) -> int:
        return (points.shape[-1] - self.scales) // 2

    def parts(self, points: Points) -> list[Points]:
        count = self.traps_in(points)
        return np.split(points, [count, 2 * count], axis=-1)

    def parameters(self, points: Points) -> tuple[Points, Points, Points]:
        """Energies in kJ/mol, densities in mol/m³, and a scale for each spectrum."""
        energies, densities, contrasts = self.parts(points)
        (low, high), (least, most) = self.energies, self.densities
        return (
            low + (high - low) * HOST.ndtr(energies),
            least * (most / least) ** HOST.ndtr(densities),
            np.exp(contrasts @ self._contrasts),
        )

    def locate(self, energies: Points, densities: Points) -> Points:
        """With every scale 1, and moved well into the priors if need be."""
        (low, high), (least, most) = self.energies, self.densities
        shares = (energies - low) / (high - low), np.log(densities / least) / np.log(most / least)
        scores = HOST.ndtri(np.clip(np.hstack(shares), 0.005, 0.995))
        return np.c_[scores, np.zeros((len(scores), self.scales))]

    def ordered(self, points: Points) -> Points:
        energies, densities, contrasts = self.parts(points)
        order = energies.argsort(axis=1)
        traps = (np.take_along_axis(part, order, 1) for part in (energies, densities))
        return np.hstack([*traps, contrasts])

    def residuals(self, points: Points) -> Residuals:
        """Over each spectrum's peak. NaN where the solver failed."""
        energies, densities, scales = self.parameters(points)
        curves = list(in_parallel(lambda solver: solver(energies, densities), self._solvers, None))
        parts = zip(scales.T, curves, self.bins, strict=True)
        return [scale[:, None] * curve - bins.rates for scale, curve, bins in parts]

    def log_joint(self, points: Points, residuals: Residuals) -> Float[np.ndarray, " n"]:
        """The prior is that of traps in order of energy."""
        prior = standard_log_density(points) + math.lgamma(self.traps_in(points) + 1)
        return np.asarray(prior) + self.errors.log_likelihood(residuals)

    def log_density(self, points: Points) -> Float[np.ndarray, " n"]:
        """Zero unless the traps are in order, which leaves one of each mode's k! copies."""
        values = np.full(len(points), -np.inf)
        if (kept := (np.diff(self.parts(points)[0]) >= 0).all(axis=1)).any():
            values[kept] = self.log_joint(points[kept], self.residuals(points[kept]))
        return values
