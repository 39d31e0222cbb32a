"""Discrete inputs under a copula.

Each value of one stands for a whole cell of normal scores. Holding the input holds the cell, and
holding the score itself would reveal more about the other inputs than the value does.
"""

import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import HOST
from jaxuq.inputs import Discrete, Inputs

Scores = Float[np.ndarray, "*n"]
_MARGIN = 1e-9


class Cells:
    def __init__(self, inputs: Inputs) -> None:
        self.discrete = np.array([isinstance(m, Discrete) for m in inputs.marginals])
        self._cuts = {
            column: np.r_[-np.inf, HOST.ndtri(np.cumsum(marginal.probabilities[:-1])), np.inf]
            for column, marginal in enumerate(inputs.marginals)
            if isinstance(marginal, Discrete)
        }

    def ends(self, column: int, z: Scores) -> tuple[Scores, Scores]:
        above = np.searchsorted(self._cuts[column][1:-1], z) + 1
        return self._cuts[column][above - 1], self._cuts[column][above]

    def positions(self, z: Float[np.ndarray, "*n d"]) -> Float[np.ndarray, "*n d"]:
        """The share of its cell's probability that lies below each discrete score."""
        shares = np.zeros_like(z)
        for column in self._cuts:
            low, high = map(HOST.ndtr, self.ends(column, z[..., column]))
            shares[..., column] = (HOST.ndtr(z[..., column]) - low) / (high - low)
        return shares

    def moved(
        self, z: Float[np.ndarray, "*n d"], positions: Float[np.ndarray, "*n d"]
    ) -> Float[np.ndarray, "*n d"]:
        """The same values, with the discrete scores at these `positions` in their cells."""
        z = z.copy()
        for column in self._cuts:
            z[..., column] = normal_between(
                *self.ends(column, z[..., column]), positions[..., column]
            )
        return z


def normal_between(low: Scores, high: Scores, position: Scores) -> Scores:
    """A quantile of the standard normal cut to an interval, from the nearer tail."""
    sign = np.where(low > 0, -1.0, 1.0)
    start, stop = HOST.ndtr(sign * low), HOST.ndtr(sign * high)
    position = np.clip(position, _MARGIN, 1 - _MARGIN)
    return np.clip(sign * HOST.ndtri(start + position * (stop - start)), low, high)
