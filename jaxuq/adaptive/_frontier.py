"""Where a Kriging model is unsure of failure, what that leaves open, and which runs would tell."""

import numpy as np
from jaxtyping import Float

from jaxuq.inputs import Inputs
from jaxuq.reliability import Z95, Chains, Event, Ladder, band, to_inputs
from jaxuq.surrogates import GaussianProcess

# Beyond this many standard deviations a point's side is taken as known.
_SURE = 3.0
_CHAINS, _MOST_POINTS, _PATHS = 200, 384, 256


class Frontier:
    """Of one fit, whose standard deviations are taken `widening` times."""

    def __init__(
        self, model: GaussianProcess, event: Event, widening: float, rng: np.random.Generator
    ) -> None:
        self._inputs, self._event = model.inputs, event
        self._band = band(model.prediction_kernel(), to_inputs(model.inputs), event, 0.0, _CHAINS)
        self._convert = to_inputs(model.inputs, compiled=False)

        def mean_and_std(u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            mean, std = self._margins(u)
            return mean, std * widening

        def worst(u: np.ndarray) -> np.ndarray:
            mean, std = mean_and_std(u)
            return mean - _SURE * std

        ladder = Ladder(Chains(worst, len(model.inputs.varying)))
        descent = ladder.descend(_CHAINS, rng)
        self._u = u = ladder.spread(descent, _CHAINS, rng)
        mean, std = mean_and_std(u)
        scores = -mean / (std + 1e-300)
        self.may_fail = descent.probability > 0
        self.probability = descent.probability * float(np.mean(scores > 0))
        # The doubtful points are thinned, the least doubtful most, and weighted to make up for it.
        odds = np.where(abs(scores) < _SURE, np.exp(-(np.minimum(abs(scores), _SURE) ** 2) / 4), 0)
        chance = np.minimum(odds * _MOST_POINTS / (odds.sum() + 1e-300), odds > 0)
        kept = np.flatnonzero(rng.random(len(u)) < chance)
        self._doubtful, self._scores = u[kept], scores[kept]
        self._weights = descent.probability / len(u) / chance[kept]
        self._correlation = np.zeros((0, 0))
        if len(kept):
            self._correlation = np.asarray(model.correlation(self._convert(u[kept])))
        self.changes = self._changes(rng)

    def _margins(self, u: Float[np.ndarray, "n k"]) -> tuple[np.ndarray, np.ndarray]:
        bad, mean, good = self._band(u).T
        return mean, (good - bad) / (2 * Z95)

    def surprise(
        self, x: Float[np.ndarray, "n d"], y: Float[np.ndarray, "n *out"]
    ) -> Float[np.ndarray, " n"]:
        """By how many of its own standard deviations the model missed these new runs."""
        mean, std = self._margins(normals_of(self._inputs, x))
        return (self._event.margin(y) - mean) / (std + 1e-300)

    def _changes(self, rng: np.random.Generator) -> Float[np.ndarray, " 2"]:
        """How far below and above `probability` the truth may lie, at 95%, by joint draws."""
        if not len(self._scores):
            return np.zeros(2)
        # Near the runs the matrix is singular to rounding, where a Cholesky factor fails.
        values, vectors = np.linalg.eigh(self._correlation)
        root = vectors * np.sqrt(np.maximum(values, 0))
        draws = self._scores + rng.standard_normal((_PATHS, len(values))) @ root.T
        changes = ((draws > 0) * 1.0 - (self._scores > 0)) @ self._weights
        low, high = np.quantile(changes, [0.025, 0.975])
        return np.array([min(low, 0), max(high, 0)])

    def best(self, count: int) -> Float[np.ndarray, "_ d"]:
        """The runs that should most reduce the doubt over all points (Bect and others, 2012)."""
        if not len(self._scores):
            return self._convert(self._u[:: -(-len(self._u) // count)])
        left = self._correlation.copy()
        chosen: list[int] = []
        for _ in range(min(count, len(left))):
            variances = np.clip(left.diagonal(), 1e-6, 1)
            before = 1 - variances[:, None]
            after = np.minimum(before + left**2 / variances, 1)
            # The rise in the variance of each point's chance of failure, by Plackett's identity.
            angles = np.arcsin(before), np.arcsin(after)
            density = np.exp(-(self._scores[:, None] ** 2) / (1 + np.sin(sum(angles) / 2)))
            gains = self._weights @ ((angles[1] - angles[0]) * density)
            gains[chosen] = -np.inf
            chosen.append(best := int(gains.argmax()))
            left -= np.outer(left[best], left[best]) / variances[best]
        return self._convert(self._doubtful[chosen])


def normals_of(inputs: Inputs, x: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "n k"]:
    return np.clip(inputs.to_normal(x)[:, inputs.varying], -12, 12)


def far_from(
    known: Float[np.ndarray, "n k"], radius: float, count: int, rng: np.random.Generator
) -> Float[np.ndarray, "count k"]:
    """Points on a sphere of normal space, each in the widest gap that the others leave."""
    from scipy.spatial.distance import cdist

    pool = rng.standard_normal((512, known.shape[1]))
    pool *= radius / np.linalg.norm(pool, axis=1, keepdims=True)
    if known.shape[1] == 1:
        pool *= rng.uniform(0.3, 1.2, (512, 1))
    gaps, chosen = cdist(pool, known).min(axis=1, initial=np.inf), []
    for _ in range(count):
        chosen.append(pool[gaps.argmax()])
        gaps = np.minimum(gaps, np.linalg.norm(pool - chosen[-1], axis=1))
    return np.reshape(chosen, (count, known.shape[1]))
