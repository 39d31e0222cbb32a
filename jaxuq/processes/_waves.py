"""A factor of cosines on a correlation, and a first guess of its frequencies.

cos(a - b) is a product of sines and cosines, so the factor is a product of feature matrices.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import equinox as eqx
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
class Waves(eqx.Module):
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
        point: Float[np.ndarray, " p"],
        z: Float[np.ndarray, "d n"],
        envelope: Float[np.ndarray, "n n"],
        weights: Float[np.ndarray, "n n"],
        vector: Float[np.ndarray, " n"],
    ) -> kernels.PairSums:
        """For the frequencies and then the strengths. Both matrices are lower triangles."""

        def features(point: np.ndarray) -> Any:
            return self.waves(*np.split(point, [-self.free])).features(z)

        here, weighted = features(point), envelope * weights
        envelope = envelope + envelope.T
        pull, push = here @ weighted + here @ weighted.T, (here * vector) @ envelope
        traces, products = [], []
        for step in 1e-30j * np.eye(len(point)):
            change = features(point + step).imag * 1e30
            traces.append(2 * np.vdot(change, pull))
            products.append((change * push + here * ((change * vector) @ envelope)).sum(axis=0))
        return kernels.PairSums(np.array(traces), np.array(products))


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
    for scale in np.exp(stretches - stretches.mean(axis=1, keepdims=True)):
        shell = (np.sqrt(candidates**2 @ scale**-2) / _STEP).astype(int)
        excess, count = (
            np.convolve(np.bincount(shell, w), [1, 1])[1:] for w in (power - 1, np.ones(len(power)))
        )
        score = excess / np.sqrt(count + 1) * (np.arange(1, len(count) + 1) * _STEP >= _SLOWEST)
        if score.max() > best:
            best, radii = score.max(), (score.argmax() + 1) * _STEP * scale
    return radii
