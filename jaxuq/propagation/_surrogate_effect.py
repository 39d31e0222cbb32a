"""How much a surrogate's own error could move the statistics of a Monte Carlo run.

A variance costs many times more than a mean, so it is predicted only at witnesses: the first
samples, which stand for the bulk, and the extremes of each chunk, which stand for the tails.
"""

from typing import NamedTuple

import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float, UInt64

from jaxuq._core.arrays import Array
from jaxuq._core.evaluate import Kernel, evaluate
from jaxuq._core.results import Interval
from jaxuq.design import draw
from jaxuq.surrogates import Subject

from ._streams import Chunk

_Z95 = 1.959964
_NEAREST = 32
_GROUPS = 16
MOST_WITNESSED_CHUNKS = 1024


def extreme_positions(chunk: Chunk, number: int) -> np.ndarray:
    """Where the groups of an unsorted chunk peak and dip, for outputs taken in turn."""
    outputs, size = chunk.shape
    length = size // _GROUPS
    if not length:
        return np.empty(0, int)
    groups = chunk[:, : length * _GROUPS].reshape(outputs, _GROUPS, length)
    turn = np.arange(_GROUPS)
    chosen = groups[(number * _GROUPS + turn) * 7919 % outputs, turn]
    return np.concatenate([chosen.argmax(axis=1), chosen.argmin(axis=1)]) + np.tile(
        turn * length, 2
    )


def fine_edges(first: Chunk) -> Float[np.ndarray, "m e"]:
    """Edges that resolve the distribution function, in the tails and beyond the first chunk."""
    size = first.shape[1]
    ranks = np.unique(np.r_[np.geomspace(1, size, 48), np.linspace(1, size, 64)].astype(int)) - 1
    ranks = np.union1d(ranks, size - 1 - ranks)
    steps = np.geomspace(0.01, 10, 32) * np.ptp(first[:, [0, -1]], axis=1, keepdims=True)
    return np.hstack([first[:, :1] - steps[:, ::-1], first[:, ranks], first[:, -1:] + steps])


def _band(predict: Kernel, x: Float[Array, "n d"]) -> tuple[Array, Array, Array]:
    prediction = predict(x)
    return (
        prediction.mean.reshape(len(x), -1),
        prediction.std.reshape(len(x), -1),
        prediction.outside,
    )


class Witnesses(NamedTuple):
    mean: Float[np.ndarray, "w m"]
    std: Float[np.ndarray, "w m"]
    outside: np.ndarray
    bulk: int

    @classmethod
    def at(
        cls,
        subject: Subject,
        seed: UInt64[np.ndarray, ""],
        n: int,
        extremes: UInt64[np.ndarray, " e"],
    ) -> "Witnesses":
        budget = min(max(subject.rows_at_once() // 4, 64), 4096)
        bulk = min(n, budget)
        index = np.r_[np.arange(bulk, dtype=np.uint64), extremes[extremes >= bulk][: 8 * budget]]
        kernel = Partial(_band, subject.prediction_kernel())
        mean, std, outside = evaluate(kernel, draw(subject.inputs, seed, index))
        kept = np.isfinite(mean).all(axis=1)
        return cls(mean[kept], std[kept], outside[kept], int(kept[:bulk].sum()))

    def near(self, targets: Float[np.ndarray, "t m"]) -> tuple[np.ndarray, np.ndarray]:
        """The half-width of the band, and the share outside, where outputs are near each target."""
        count = min(_NEAREST, len(self.mean))
        half, outside = np.empty((2, *targets.shape))
        for row, target in enumerate(targets):
            nearest = np.argpartition(abs(self.mean - target), count - 1, axis=0)[:count]
            half[row] = _Z95 * np.sqrt((np.take_along_axis(self.std, nearest, 0) ** 2).mean(axis=0))
            outside[row] = self.outside[nearest].mean(axis=0)
        return half, outside

    def moment_intervals(self, mean: np.ndarray, variance: np.ndarray) -> tuple[Interval, Interval]:
        half = _Z95 * self.std[: self.bulk]
        shift, spread = half.mean(axis=0), np.sqrt((half**2).mean(axis=0))
        std = np.sqrt(variance)
        return (
            Interval(mean - shift, mean + shift),
            Interval(np.maximum(std - spread, 0) ** 2, (std + spread) ** 2),
        )


def exceedance_interval(
    exceedance: Float[np.ndarray, "k m"],
    thresholds: Float[np.ndarray, " k"],
    half: Float[np.ndarray, "k m"],
    edges: Float[np.ndarray, "m e"],
    below: Float[np.ndarray, "m e"],
) -> Interval:
    """Add the probability between each threshold and the threshold moved by the band."""
    ends = np.empty((2, *exceedance.shape))
    for output, (own_edges, cdf) in enumerate(zip(edges, below, strict=True)):
        if not len(thresholds):
            break
        moved = thresholds + np.array([[1], [-1]]) * half[:, output]
        between = np.interp(thresholds, own_edges, cdf) - np.interp(moved, own_edges, cdf)
        ends[..., output] = exceedance[:, output] + between
    return Interval(*np.clip(ends, 0, 1))
