"""The next runs, placed where they should remove most of a surrogate's error.

Draws from the region of interest stand for it. Each has an expected squared error, which falls
with a power of its distance from the nearest run.
"""

import heapq
from typing import Any, NamedTuple

import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float, Int

from jaxuq._core.arrays import Array
from jaxuq._core.evaluate import Kernel, evaluate
from jaxuq.inputs import compressed_scale, is_constant
from jaxuq.surrogates import Surrogate

# Neighbours are sought along this many of the most influential inputs.
_MOST_AXES = 6
_PROBES = 256
_NEIGHBOURS = 24


def _summary(
    kernel: Kernel, importance: Float[Array, " m"], mixing: Float[Array, "m 4"], x: Array
) -> tuple[Array, Array, Array]:
    part = kernel(x)
    mean, variance, noise = (
        each.reshape(len(x), -1) for each in (part.mean, part.variance, part.noise_variance)
    )
    return variance @ importance**2, noise @ importance**2, mean @ mixing


class Survey(NamedTuple):
    """A surrogate at the draws, in coordinates that stretch the inputs that matter."""

    draws: Float[np.ndarray, "c k"]
    runs: Float[np.ndarray, "n k"]
    variance: Float[np.ndarray, " c"]
    noise: Float[np.ndarray, " c"]
    nearest: Int[np.ndarray, "c 3"]
    distance: Float[np.ndarray, "c 3"]

    @classmethod
    def of(
        cls,
        model: Surrogate,
        importance: Float[np.ndarray, " m"],
        draws: Float[np.ndarray, "c d"],
        runs: Float[np.ndarray, "n d"],
    ) -> "Survey":
        from scipy.spatial import KDTree

        count, width, rng = len(draws), draws.shape[1], np.random.default_rng(0)
        here, there = draws[rng.integers(count, size=(2, _PROBES))]
        swapped = np.where(np.eye(width, dtype=bool)[:, None], there[None], here[None])
        mixing = importance[:, None] * rng.normal(size=(len(importance), 4))
        kernel = Partial(_summary, model.prediction_kernel(), importance, mixing)
        variance, noise, mean = evaluate(kernel, np.vstack([draws, here, *swapped]))
        means = mean[count:].reshape(width + 1, _PROBES, -1)
        influence = ((means[1:] - means[:1]) ** 2).mean(axis=(1, 2))
        influence = np.where(is_constant(draws), 0, influence / (influence.max() + 1e-300) + 1e-4)
        points = np.vstack([draws, runs])
        axes = np.argsort(-influence, kind="stable")[: min(np.count_nonzero(influence), _MOST_AXES)]
        z = np.column_stack([_standardised(points[:, k], count) for k in axes] or [points[:, 0]])
        z = z * influence[axes] ** 0.25 if len(axes) else z
        distance, nearest = KDTree(z[count:]).query(z[:count], [1, 2, min(3, len(runs))])
        return cls(z[:count], z[count:], variance[:count], noise[:count], nearest, distance)

    def masses(self) -> Float[np.ndarray, " n"]:
        """The share of the draws that each run stands for."""
        return np.bincount(self.nearest.ravel(), minlength=len(self.runs)) / self.nearest.size

    def from_misses(self, misses: Float[np.ndarray, " n"]) -> Float[np.ndarray, " c"]:
        """The nearest runs' leave-one-out errors, scaled to the gap that a draw lies in."""
        own = self.variance + 1e-3 * self.variance.mean() + 1e-300
        cell, count = self.nearest.ravel(), len(self.runs)
        usual = np.bincount(cell, np.repeat(own, 3), count) / np.bincount(cell, None, count).clip(1)
        return misses[self.nearest].mean(axis=1) * own / usual[self.nearest].mean(axis=1)

    def best(self, errors: Float[np.ndarray, " c"], count: int) -> Int[np.ndarray, " _"]:
        """Greedily, the draws that take most error from themselves and their neighbours."""
        from scipy.spatial import KDTree

        # The errors are heavy-tailed, so only the draws with the largest can be chosen.
        pool = np.argsort(-errors, kind="stable")[: max(len(errors) // 3, 4 * count)]
        reach = int(np.clip(2 * len(errors) // len(self.runs), _NEIGHBOURS, 256))
        ranks = np.arange(1, min(reach, len(errors)) + 1)
        apart, near = KDTree(self.draws).query(self.draws[pool], ranks)
        left = np.minimum(apart / (self.distance[near, 0] + 1e-300), 1) ** 2 * errors[near]
        errors = errors.copy()
        gains = np.maximum(errors[near] - left, 0).sum(axis=1)
        queue = list(zip(-gains, range(len(pool)), strict=True))
        chosen: list[int] = []
        heapq.heapify(queue)
        while queue and len(chosen) < count:
            _, top = heapq.heappop(queue)
            # A gain can only have fallen, so it is brought up to date when it comes first.
            gain = np.maximum(errors[near[top]] - left[top], 0).sum()
            if queue and -gain > queue[0][0]:
                heapq.heappush(queue, (-gain, top))
            else:
                chosen.append(pool[top])
                errors[near[top]] = np.minimum(errors[near[top]], left[top])
        return np.array(chosen, int)


def _standardised(values: Float[np.ndarray, " n"], draws: int) -> Any:
    scale = compressed_scale(np.sort(values[:draws]))
    z = np.nan_to_num(scale.forward(values, np)[0], nan=-1e3, neginf=-1e3)
    return z / z[:draws].std()
