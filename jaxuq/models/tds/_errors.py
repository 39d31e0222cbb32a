"""The likelihood of residuals that are noise plus a smooth model error, both of unknown size.

Their overall size is integrated out exactly, and their shape over a grid. So the sampler moves
only the traps and the scales, and meets no funnel.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import HOST, Scalar
from jaxuq.kernels import Matern32

from ._spectrum import Bins

Residuals = Sequence[Float[np.ndarray, "n bins"]]

# Of the model error's correlation, over the spectrum's duration. An error as wide as a peak could
# not be told from a trap: given the choice, the evidence takes half of a real spectrum for error.
_LENGTHS = (0.01, 0.03)
# The noise is even, or follows the signal down to this share of its peak.
_LEAST_SHARES = (np.inf, 0.3, 0.05)
# The model error's variance over the noise's.
_RATIOS = np.r_[0, np.logspace(-2, 3, 13)]
# The data count as this noisy at least, over their peak, so that the solver's error is no trap.
_LEAST_NOISE = 2e-3
_BROAD_PARTS = 6


class Errors:
    """One size and shape serve all the spectra, each in units of its own peak."""

    def __init__(self, spectra: Sequence[Bins], model_error: bool) -> None:
        self.count = sum(len(bins.rates) for bins in spectra)
        self.smooth = model_error
        self.ratios = _RATIOS if model_error else _RATIOS[:1]
        self.shapes = list(itertools.product(_LENGTHS[: 1 + model_error], _LEAST_SHARES))
        self._rotations, self._precisions = [], []
        self._floor, self._log_prior = np.zeros((2, len(self.shapes), len(self.ratios)))
        for bins in spectra:
            parts = [_decomposed(bins, *shape) for shape in self.shapes]
            rotations, spectrum, sizes = map(np.array, zip(*parts, strict=True))
            precisions = 1 / (1 + spectrum[..., None] * self.ratios)
            self._rotations.append(rotations)
            self._precisions.append(precisions)
            self._floor += _LEAST_NOISE**2 * np.einsum("sij,sjr->sr", rotations**2, precisions)
            self._log_prior += (
                np.log(precisions).sum(axis=1) / 2 - np.log(sizes).sum(axis=1)[:, None]
            )

    def _on_grid(self, residuals: Residuals) -> tuple[Float[np.ndarray, "n grid"], np.ndarray]:
        """The log-likelihoods, less a constant, and the noise's variances."""
        parts = zip(residuals, self._rotations, self._precisions, strict=True)
        squares: Any = sum((r @ rotations) ** 2 @ precisions for r, rotations, precisions in parts)
        variances = (np.moveaxis(squares, 0, 1) + self._floor) / self.count
        logs = self._log_prior - self.count / 2 * np.log(variances)
        return logs.reshape(len(logs), -1), variances.reshape(len(logs), -1)

    def log_likelihood(self, residuals: Residuals) -> Float[np.ndarray, " n"]:
        return HOST.logsumexp(self._on_grid(residuals)[0], axis=1)

    def whitened(self, residuals: Residuals) -> Float[np.ndarray, "n count"]:
        """Standard normal, under the errors that best explain the first row."""
        logs, variances = self._on_grid([r[:1] for r in residuals])
        shape, ratio = divmod(best := logs.argmax(), len(self.ratios))
        parts = zip(residuals, self._rotations, self._precisions, strict=True)
        white = [r @ turn[shape] * np.sqrt(weights[shape, :, ratio]) for r, turn, weights in parts]
        return np.hstack(white) / np.sqrt(variances[0, best])

    def excess(self, residuals: Residuals, fitted: int) -> float:
        """How many times more variance the first row's broadest parts have than these errors allow.

        The traps' curves are as broad, so their estimates' variance is too low by as much.
        """
        from scipy.special import chdtri

        ends = np.cumsum([r.shape[1] for r in residuals])
        parts = np.split(self.whitened(residuals)[0], ends[:-1])
        broadest = np.concatenate([part[-_BROAD_PARTS - fitted // len(parts) :] for part in parts])
        squares, freedom = float(broadest @ broadest), max(len(broadest) - fitted, 1)
        return squares / freedom if self.smooth and squares > chdtri(freedom, 0.1) else 1.0

    def drawn(self, residuals: Residuals, rng: np.random.Generator) -> Float[np.ndarray, "3 n"]:
        """For each row the noise and the model error at the peak, and the noise's least share."""
        logs, variances = self._on_grid(residuals)
        picks = (logs + rng.gumbel(size=logs.shape)).argmax(axis=1)
        variance = variances[np.arange(len(picks)), picks] * self.count
        noise = np.sqrt(variance / rng.chisquare(self.count, len(picks)))
        shape, ratio = divmod(picks, len(self.ratios))
        return np.array(
            [noise, noise * np.sqrt(self.ratios[ratio]), np.array(self.shapes)[shape, 1]]
        )


def envelope(bins: Bins, least_share: Scalar) -> Float[np.ndarray, "*n bins"]:
    """The noise's size along the spectrum, over that at its peak."""
    weights = _correlation(bins, 0.02)
    signal = np.maximum(weights @ bins.rates / weights.sum(axis=1), 0)
    return np.sqrt(1 - (1 - (signal / signal.max()) ** 2) / (1 + least_share**2))


def _correlation(bins: Bins, length: float) -> Float[np.ndarray, "bins bins"]:
    centres = bins.times.mean(axis=0)[:, None]
    return np.asarray(Matern32()(centres, centres, length * np.ptp(centres)))


def _decomposed(bins: Bins, length: float, least_share: float) -> tuple[np.ndarray, ...]:
    """A map that whitens the noise, the model error's rising variances under it, and sizes."""
    sizes = envelope(bins, least_share) / np.sqrt(bins.counts)
    spectrum, axes = np.linalg.eigh(_correlation(bins, length) / np.outer(sizes, sizes))
    return axes / sizes[:, None], np.maximum(spectrum, 0), sizes
