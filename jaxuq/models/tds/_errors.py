"""The likelihood of residuals that are noise, a smooth model error and a constant background.

Their overall size is integrated out exactly, and their shape over a grid. So the sampler moves
only the traps and the scales, and meets no funnel.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import HOST, Scalar
from jaxuq.kernels import Matern32

from ._spectrum import Bins

Residuals = Sequence[Float[np.ndarray, "n bins"]]

# The length of the model error's correlation over the spectrum's duration, its variance, and that
# of a constant background. An error as wide as a peak could not be told from a trap: given the
# choice, the evidence takes half of a real spectrum for error.
_MODEL_ERRORS = (0.01, 1, 0), (0.03, 1, 0), (0.03, 1, 30), (0.03, 0, 10)
# A background costs as much prior probability as a trap does.
_BACKGROUND_ODDS = 0.1
# The noise is even, or follows the signal down to this share of its peak.
_LEAST_SHARES = (np.inf, 0.3, 0.05)
# What multiplies those variances, in units of the noise's.
_RATIOS = np.r_[0, np.logspace(-2, 3, 13)]
# A bin counts as this noisy at least, over the peak, so that the solver's error is no trap.
_LEAST_NOISE = 2e-3
_BROAD_PARTS = 6


class _Grid(NamedTuple):
    logs: Float[np.ndarray, "n grid"]  # of the likelihood, less a constant
    variances: Float[np.ndarray, "n grid"]  # of the noise
    backgrounds: Float[np.ndarray, "n spectra 2 grid"]  # means and standard deviations


class Drawn(NamedTuple):
    """The errors' sizes at the peak, over the peak."""

    noise: Float[np.ndarray, " n"]
    least_share: Float[np.ndarray, " n"]
    model_error: Float[np.ndarray, " n"]
    backgrounds: Float[np.ndarray, "spectra n"]


class Errors:
    """One size and shape serve all the spectra, each in units of its own peak."""

    def __init__(self, spectra: Sequence[Bins], model_error: bool, background: bool) -> None:
        self.count = sum(len(bins.rates) for bins in spectra)
        self.smooth = model_error
        self._lowest = np.array([min(bins.rates.min(), 0) for bins in spectra])
        kinds = [
            (length, own * model_error, flat * background) for length, own, flat in _MODEL_ERRORS
        ]
        self.shapes = np.array(
            [(*kind, share) for kind in sorted(set(kinds)) for share in _LEAST_SHARES]
        )
        self._rotations, self._precisions = [], []
        self._floor, self._log_prior = np.zeros((2, len(self.shapes), len(_RATIOS)))
        self._log_prior += np.log(_BACKGROUND_ODDS) * (self.shapes[:, 2:3] > 0)
        for bins in spectra:
            parts = [_decomposed(bins, *shape) for shape in self.shapes]
            rotations, spectrum, sizes = map(np.array, zip(*parts, strict=True))
            precisions = 1 / (1 + spectrum[..., None] * _RATIOS)
            self._rotations.append(rotations)
            self._precisions.append(precisions)
            self._floor += _LEAST_NOISE**2 * np.einsum("sij,sjr->sr", rotations**2, precisions)
            self._log_prior += np.log(precisions).sum(axis=1) / 2
            self._log_prior -= np.log(sizes).sum(axis=1)[:, None]

    def _on_grid(self, residuals: Residuals) -> _Grid:
        turned = [r @ rotations for r, rotations in zip(residuals, self._rotations, strict=True)]
        squares: Any = sum(y**2 @ own for y, own in zip(turned, self._precisions, strict=True))
        variances = (squares + self._floor[:, None]) / self.count
        logs = self._log_prior[:, None] - self.count / 2 * np.log(variances)
        flat, backgrounds = self.shapes[:, 2, None, None] * _RATIOS, []
        for y, rotations, precisions, lowest in zip(
            turned, self._rotations, self._precisions, self._lowest, strict=True
        ):
            ones = rotations.sum(axis=1, keepdims=True)
            mean = -flat * ((y * ones) @ precisions)
            spread = np.sqrt(variances * flat * abs(1 - flat * (ones**2 @ precisions)))
            # No trap takes hydrogen in, so a background below the lowest reading is only misfit.
            has = self.shapes[:, 2] > 0
            logs[has] += HOST.log_ndtr((mean[has] - lowest + 1e-12) / (spread[has] + 1e-14))
            backgrounds.append((mean, spread))
        rows = len(residuals[0])
        return _Grid(
            *(
                np.moveaxis(part, -2, 0).reshape(rows, *part.shape[:-3], -1)
                for part in (logs, variances, np.array(backgrounds))
            )
        )

    def log_likelihood(self, residuals: Residuals) -> Float[np.ndarray, " n"]:
        return HOST.logsumexp(self._on_grid(residuals).logs, axis=1)

    def whitened(self, residuals: Residuals) -> Float[np.ndarray, "n count"]:
        """Standard normal, under the errors that best explain the first row."""
        logs, variances, _ = self._on_grid([r[:1] for r in residuals])
        shape, ratio = divmod(best := logs.argmax(), len(_RATIOS))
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

    def drawn(self, residuals: Residuals, rng: np.random.Generator | None) -> Drawn:
        """The errors behind each row: a draw of them or, without `rng`, the likeliest."""
        logs, variances, backgrounds = self._on_grid(residuals)
        picks = (logs + (rng.gumbel(size=logs.shape) if rng else 0)).argmax(axis=1)
        shape, ratio = divmod(picks, len(_RATIOS))
        squares = variances[np.arange(len(picks)), picks] * self.count - self._floor[shape, ratio]
        noise = np.sqrt(
            abs(squares) / (rng.chisquare(self.count, len(picks)) if rng else self.count)
        )
        mean, spread = backgrounds[np.arange(len(picks)), ..., picks].T
        background = np.maximum(rng.normal(mean, spread) if rng else mean, self._lowest[:, None])
        model_error = noise * np.sqrt(self.shapes[shape, 1] * _RATIOS[ratio])
        return Drawn(noise, self.shapes[shape, 3], model_error, background)


def envelope(bins: Bins, least_share: Scalar) -> Float[np.ndarray, "*n bins"]:
    """The noise's size along the spectrum, over that at its peak."""
    weights = _correlation(bins, 0.02)
    signal = np.maximum(weights @ bins.rates / weights.sum(axis=1), 0)
    return np.sqrt(1 - (1 - (signal / signal.max()) ** 2) / (1 + least_share**2))


def _correlation(bins: Bins, length: float) -> Float[np.ndarray, "bins bins"]:
    centres = bins.times.mean(axis=0)[:, None]
    return np.asarray(Matern32()(centres, centres, length * np.ptp(centres)))


def _decomposed(bins: Bins, *shape: float) -> tuple[np.ndarray, ...]:
    """A map that whitens the noise, the model error's rising variances under it, and sizes."""
    length, smooth, flat, least_share = shape
    sizes = envelope(bins, least_share) / np.sqrt(bins.counts)
    # Any shorter, and it would be the noise again.
    covariance = smooth * _correlation(bins, max(length, 1.5 / len(sizes))) + flat
    spectrum, axes = np.linalg.eigh(covariance / np.outer(sizes, sizes))
    return axes / sizes[:, None], np.maximum(spectrum, 0), sizes
