"""How one set of terms is ranked against another. A score is a log error: lower is better."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from ._indices import kinds_of_term


class TermCode:
    """The cost, in nats, of saying which terms were chosen.

    Terms of one degree and interaction order are one kind, and choosing k of a kind's N costs
    log C(N, k). This measures how much freedom a search had to fit noise, and does not depend on
    how the candidates were found.
    """

    def __init__(self, indices: Int[np.ndarray, "P d"], dimension: int) -> None:
        self._kind, self._sizes = kinds_of_term(indices, dimension)
        taken = np.arange(np.bincount(self._kind).max() + 1)
        self._prices = np.log(np.maximum(self._sizes[:, None] - taken, 1) / (taken + 1))
        self._totals = np.cumsum(self._prices, axis=1) - self._prices + (taken > 0)
        self._kinds = np.arange(len(self._sizes))

    def _counts(self, terms: Int[np.ndarray, " k"]) -> Int[np.ndarray, " kinds"]:
        return np.bincount(self._kind[terms], minlength=len(self._sizes))

    def prices(self, terms: Int[np.ndarray, " k"]) -> Float[np.ndarray, " P"]:
        """The cost of each candidate as one more term."""
        return self._prices[self._kinds, self._counts(terms)][self._kind]

    def refunds(self, terms: Int[np.ndarray, " k"]) -> Float[np.ndarray, " k"]:
        """What each of these terms cost, had it been the last."""
        return self._prices[self._kinds, self._counts(terms) - 1][self._kind[terms]]

    def length(self, terms: Int[np.ndarray, " k"]) -> float:
        return float(self._totals[self._kinds, self._counts(terms)].sum())


class Criterion(NamedTuple):
    name: str
    # The sum of squares that rounding alone would leave.
    negligible: float

    def __call__(
        self,
        residuals: Float[np.ndarray, "r n"],
        leverage: Float[np.ndarray, " n"],
        spread: float,
        size: int,
    ) -> float:
        """Corrected leave-one-out (Chapelle, Vapnik and Bengio, 2002) or BIC, of `size` terms."""
        n = len(leverage)
        if size >= n:
            return math.inf
        if self.name == "bic":
            # The small-sample form: plain BIC falls without end as the terms near the runs.
            penalty = size * math.log(n) / (n - size)
        else:
            residuals = residuals / np.maximum(1 - leverage, 1e-8)
            penalty = math.log(n / (n - size) * (1 + max(spread, 0)))
        return math.log(max(float(np.vdot(residuals, residuals)), self.negligible) / n) + penalty
