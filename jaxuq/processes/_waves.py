"""A factor of cosines on a correlation, and a first guess of its frequencies.

cos(a - b) is a product of sines and cosines, so the factor is a product of feature matrices.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxuq import kernels
from jaxuq._core.archive import storable
from jaxuq._core.arrays import HOST, Array, backend

# For inputs of variance 1: their range, and the step that resolves a periodogram's peaks.
SPAN, _STEP = 3.5, 0.8
_MOST_CANDIDATES = 16_000
_MOST_DIRECTIONS = 192
# Below this, the envelope alone follows a wave.
_SLOWEST = 2.0


@storable
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Waves:
    frequencies: Float[Array, "q d"]
    # The roots of the shares of the waves, and of the constant.
    amplitudes: Float[Array, " q"]
    calm: Float[Array, ""]

    def features(self, z: Float[Array, "d n"]) -> Float[Array, "2*q+1 n"]:
        xp, phases = backend(self, z), self.frequencies @ z
        swings = xp.stack([xp.cos(phases), xp.sin(phases)], 1) * self.amplitudes[:, None, None]
        return xp.vstack([self.calm * xp.ones_like(z[:1]), swings.reshape(-1, z.shape[1])])


class WaveForm(NamedTuple):
    """`free` waves, or one share for all `directions` with a frequency for each input."""

    free: int
    directions: Float[np.ndarray, "q d"] | None = None

    def sizes(self, width: int) -> dict[str, int]:
        return {"frequencies": self.free * width, "strengths": self.free}

    def waves(self, frequencies: Any, strengths: Any) -> Waves:
        frequencies, roots = frequencies.reshape(self.free, -1), np.exp(strengths / 2)
        calm = (1 + (roots**2).sum()) ** -0.5
        if self.directions is not None:
            frequencies = frequencies * self.directions
            roots = roots * np.full(len(frequencies), len(frequencies) ** -0.5)
        return Waves(frequencies, roots * calm, np.asarray(calm))

    def slopes(
        self,
        waves: Waves,
        z: Float[np.ndarray, "d n"],
        features: Float[np.ndarray, "2*q+1 n"],
        envelope: Float[np.ndarray, "n n"],
        weights: Float[np.ndarray, "n n"],
        vector: Float[np.ndarray, " n"],
    ) -> tuple[kernels.PairSums, kernels.PairSums]:
        """For the frequencies and for the strengths. Both matrices are lower triangles."""
        count, weighted, envelope = len(vector), envelope * weights, envelope + envelope.T
        pull, push = features @ (weighted + weighted.T), (features * vector) @ envelope

        def paired(rows: np.ndarray) -> Float[np.ndarray, "q n"]:
            return rows.reshape(-1, 2, count).sum(axis=1)

        # The features' derivatives with respect to their phases.
        turned = (features[1:].reshape(-1, 2, count)[:, ::-1] * [[-1], [1]]).reshape(-1, count)
        traces = 2 * paired(turned * pull[1:]) @ z.T
        moved = [paired(features[1:] * ((turned * (row * vector)) @ envelope)) for row in z]
        products = paired(turned * push[1:])[:, None] * z[None] + np.stack(moved, axis=1)
        # A strength raises its own share, and then all shares are scaled to sum to 1.
        shares = np.asarray(waves.amplitudes)[:, None] ** 2
        by_trace, by_product = (
            paired(part[1:]) - shares * part.sum(axis=0)
            for part in (features * pull, features * push)
        )
        if (directions := self.directions) is None:
            by_frequency = kernels.PairSums(traces.ravel(), products.reshape(-1, count))
            return by_frequency, kernels.PairSums(by_trace.sum(axis=1), by_product)
        return (
            kernels.PairSums(
                *(np.einsum("qk,qk...->k...", directions, s) for s in (traces, products))
            ),
            kernels.PairSums(by_trace.sum()[None], by_product.sum(axis=0)[None]),
        )


def _directions(width: int, count: int) -> Float[np.ndarray, "count d"]:
    """Unit vectors that are spread evenly, up to their sign."""
    if width == 2:
        angles = np.pi * (np.arange(count) + 0.5) / count
        return np.column_stack([np.cos(angles), np.sin(angles)])
    from scipy.stats import qmc

    points = HOST.ndtri(qmc.Halton(width, rng=0).random(count))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def _candidates(width: int, runs: int) -> Iterator[Float[np.ndarray, "_ d"]]:
    """A ball of frequencies as large as can be resolved, and then far along each axis.

    Scattered runs reveal a few waves at well above the Nyquist rate of a grid.
    """
    half_ball = math.pi ** (width / 2) / math.gamma(width / 2 + 1) / 2 if width < 20 else 1e-3
    radius = min(
        2 * math.pi * runs ** (1 / width) / SPAN,
        _STEP * (_MOST_CANDIDATES / half_ball) ** (1 / width),
    )
    count = min(int(half_ball * (2 * radius / _STEP) ** width) + 8, _MOST_CANDIDATES)
    fill = (np.arange(count) * (5**0.5 - 1) / 2 % 1) ** (1 / width)
    yield _directions(width, count) * radius * fill[:, None]
    steps = np.arange(_SLOWEST, min(runs / SPAN * 2.5, _MOST_CANDIDATES / width**2), _STEP / 2)
    for axis in np.eye(width):
        yield steps[:, None] * axis


def _periodogram(
    frequencies: Float[np.ndarray, "k d"], z: Float[np.ndarray, "d n"], y: Float[np.ndarray, "n m"]
) -> Float[np.ndarray, " k"]:
    """It is about 1 for noise."""
    z32, y32, power = z.astype("f4"), (y / (np.linalg.norm(y) or 1)).astype("f4"), []
    for part in np.array_split(frequencies.astype("f4"), len(frequencies) // 64 + 1):
        phases = part @ z32
        power.append(((np.cos(phases) @ y32) ** 2 + (np.sin(phases) @ y32) ** 2).sum(axis=1))
    return np.concatenate(power).astype(float).round(3)


def guess_waves(
    kernel: kernels.Oscillating, z: Float[np.ndarray, "d n"], y: Float[np.ndarray, "n m"]
) -> tuple[WaveForm, Float[np.ndarray, "count d"]]:
    """From the periodogram of `y`, which must have lost its slow part."""
    ball, *axes = _candidates(*z.shape)
    if isinstance(kernel, kernels.SpectralMixture):
        peaks = _peaks(np.vstack([ball, *axes]), z, y, int(kernel.components))
        return WaveForm(len(peaks)), peaks
    radii = _ring(ball, _periodogram(ball, z, y))
    needed = (radii.max() * SPAN * 0.7 + 4) ** min(len(z) - 1, 4)
    return WaveForm(1, _directions(len(z), int(min(needed, _MOST_DIRECTIONS)))), radii[None]


def _peaks(
    candidates: Float[np.ndarray, "k d"], z: np.ndarray, y: np.ndarray, most: int
) -> Float[np.ndarray, "_ d"]:
    """Each is taken out before the next is sought, since its echoes would be found instead."""
    peaks: list[np.ndarray] = []
    power, chance = _periodogram(candidates, z, y), math.log(len(candidates))
    # Only those that stand out at first are looked at again.
    leading = np.argsort(-power, kind="stable")[: max(len(power) // 8, 200)]
    candidates, power = candidates[leading], power[leading]
    while len(peaks) < min(most, max(len(y) // (4 * len(z) + 8), 1)):
        if peaks and power.max() < chance:
            break
        peaks.append(candidates[power.argmax()])
        phases = np.array(peaks) @ z
        swings = np.vstack([np.cos(phases), np.sin(phases)]).T
        power = _periodogram(candidates, z, y - swings @ np.linalg.lstsq(swings, y)[0])
    return np.array(peaks)


def _ring(
    candidates: Float[np.ndarray, "k d"], power: Float[np.ndarray, " k"]
) -> Float[np.ndarray, " d"]:
    """The half-axes of the thin ellipsoid that holds most power beyond chance."""
    width = candidates.shape[1]
    stretches = np.random.default_rng(0).normal(size=(400 if width > 1 else 1, width))
    stretches *= np.linspace(0, 0.8, len(stretches))[:, None]
    best, radii = -np.inf, np.full(width, _SLOWEST)
    # Weak frequencies say little one by one, so each eighth stands for its like.
    kept = (power > 2.5) | (np.arange(len(power)) % 8 == 0)
    strong, squares = power[kept] > 2.5, (candidates[kept] / _STEP) ** 2
    counts = np.where(strong, 1.0, 8.0)
    weak = np.average(power, weights=(power <= 2.5) + 1e-12)
    surplus = counts * (np.where(strong, power[kept], weak) - 1)
    for scale in np.exp(stretches - stretches.mean(axis=1, keepdims=True)):
        shell = np.sqrt(squares @ scale**-2).astype(int)
        excess, count = (np.convolve(np.bincount(shell, w), [1, 1])[1:] for w in (surplus, counts))
        score = excess / np.sqrt(count + 1) * (np.arange(1, len(count) + 1) * _STEP >= _SLOWEST)
        if score.max() > best:
            best, radii = score.max(), (score.argmax() + 1) * _STEP * scale
    return radii
