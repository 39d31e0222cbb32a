"""Discrete inputs, and the repeated values of others, under a copula.

Each such value stands for a whole cell of normal scores. Holding the input holds the cell, and
holding the score itself would reveal more about the other inputs than the value does.
"""

import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import HOST
from jaxuq.inputs import Discrete, Inputs, KernelDensity, Marginal

Scores = Float[np.ndarray, "*n"]
_MARGIN = 1e-9


def _cuts_of(marginal: Marginal) -> Float[np.ndarray, "2 cells"]:
    """The scores at which each cell starts and ends."""
    if isinstance(marginal, Discrete):
        inner = HOST.ndtri(np.cumsum(marginal.probabilities[:-1]))
        return np.array([np.r_[-np.inf, inner], np.r_[inner, np.inf]])
    return HOST.ndtri(marginal.cuts) if isinstance(marginal, KernelDensity) else np.zeros((2, 0))


class Cells:
    def __init__(self, inputs: Inputs) -> None:
        every = list(map(_cuts_of, inputs.marginals))
        self.discrete = np.array([cuts.size > 0 for cuts in every])
        self._cuts = {column: cuts for column, cuts in enumerate(every) if cuts.size}

    def ends(self, column: int, z: Scores) -> tuple[Scores, Scores]:
        """A score between the repeated values of a density is a cell by itself."""
        low, high = self._cuts[column][:, np.searchsorted(self._cuts[column][1, :-1], z)]
        within = (low <= z) & (z <= high)
        return np.where(within, low, z), np.where(within, high, z)

    def exchanged(self, pair: Float[np.ndarray, "2 *n d"]) -> Float[np.ndarray, "2 *n d"]:
        """Each at the other's position within its own cell, where both have room to move."""
        pair = pair.copy()
        for column in self._cuts:
            z = pair[..., column]
            low, high = self.ends(column, z)
            below, mass = HOST.ndtr(low), HOST.ndtr(high) - HOST.ndtr(low)
            positions = (HOST.ndtr(z) - below) / np.where(mass > 0, mass, 1)
            moved = normal_between(low, high, positions[::-1])
            pair[..., column] = np.where((mass > 0).all(axis=0), moved, z)
        return pair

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
