"""A probability as the mean of independent contributions, with the failures behind it."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxuq._core.arrays import HOST
from jaxuq._core.results import Interval

from ._limit_state import Points

Z95 = 1.959964
_MOST_KEPT, _MOST_KEPT_VALUES = 2**15, 2**22


class Sample(NamedTuple):
    """Points that stand for the failure domain. Those of different families are independent."""

    u: Points
    weights: Float[np.ndarray, " n"]
    family: Int[np.ndarray, " n"]

    def thinned(self, most: int) -> "Sample":
        stride = max(-(-len(self.u) // most), 1)
        return Sample(self.u[::stride], self.weights[::stride] * stride, self.family[::stride])

    @property
    def shares(self) -> Float[np.ndarray, " n"]:
        return self.weights / self.weights.sum()

    @property
    def independent(self) -> float:
        """How many independent points of equal weight it is worth."""
        if not len(self.u):
            return 0.0
        by_family = np.bincount(np.unique(self.family, return_inverse=True)[1], self.shares)
        return float(1 / (by_family @ by_family))


class Tally:
    """`count` trials. Each that failed has a weight, or descendants with weights."""

    def __init__(self, width: int) -> None:
        self.count = 0
        self._sums = np.zeros(3)  # of the contributions, their squares and their fourth powers
        self._unit = 0.0  # of those sums, whose powers would underflow otherwise
        self._is_binomial = True
        self.room = min(_MOST_KEPT, max(_MOST_KEPT_VALUES // width, 64))
        self._kept = [Sample(np.empty((0, width)), np.empty(0), np.empty(0, int))]
        # What the probability is known to lie under, while no failure has been seen.
        self.ceiling = 1.0

    def add(self, count: int, failed: Sample) -> None:
        """`failed.family` numbers these trials from 0."""
        if len(failed.u):
            totals = np.bincount(failed.family, failed.weights)
            self.add_contributions(totals[totals > 0])
            if self.room > 0:
                kept = failed.thinned(max(self.room, 1024))
                self._kept.append(kept._replace(family=kept.family + self.count))
                self.room -= len(kept.u)
        self.count += count

    def add_contributions(self, values: Float[np.ndarray, " n"]) -> None:
        if len(values):
            self._unit = self._unit or float(values.max())
            squares = (values / self._unit) ** 2
            self._sums += values.sum() / self._unit, squares.sum(), squares @ squares
            self._is_binomial &= bool((values == 1).all())

    @property
    def sample(self) -> Sample:
        return Sample(*map(np.concatenate, zip(*self._kept, strict=True)))

    @property
    def probability(self) -> float:
        return min(float(self._unit * self._sums[0] / max(self.count, 1)), 1.0)

    @property
    def variation(self) -> float:
        """The standard error over the probability."""
        total, squares, _ = self._sums
        return math.sqrt(max(squares / total**2 - 1 / self.count, 0)) if total else math.inf

    def needed(self, precision: float) -> float:
        """How many more trials would bring the error down to this share of the rarer outcome."""
        p = self.probability
        if not 0 < p < 1 or not precision:
            return math.inf
        return self.count * ((self.variation * max(p / (1 - p), 1) / precision) ** 2 - 1)

    @property
    def interval(self) -> Interval:
        total, squares, fourth = self._sums
        if self._is_binomial:  # Clopper and Pearson's
            safe = self.count - total
            low = HOST.betaincinv(total, safe + 1, 0.025) if total else 0.0
            high = HOST.betaincinv(total + 1, safe, 0.975) if safe else 1.0
            return Interval(low, high if total else min(high, self.ceiling))
        # Lognormal, and wider where a few contributions hold most of the variance.
        spread = math.sqrt(math.log1p(self.variation**2))
        factor = np.exp(HOST.stdtrit(squares**2 / fourth, 0.975) * spread)
        return Interval(self.probability / factor, np.minimum(self.probability * factor, 1.0))
