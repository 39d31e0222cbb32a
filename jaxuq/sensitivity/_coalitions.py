"""Estimators of Shapley effects: which sets of inputs to hold, and how to weigh their worths.

A set's worth is the variance that knowing it removes, Var Y - E[Var(Y | set)].
"""

import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxuq import design
from jaxuq._core.arrays import HOST

from ._conditionals import Conditionals, Independent, Redrawn, leading
from ._sampling import Outputs, PickAndFreeze, conditional_variances


class Shares(NamedTuple):
    """Each replicate's variance, its parts, and how much of those rests on rough draws."""

    variances: Float[np.ndarray, "r m"]
    parts: Float[np.ndarray, "r v m"]
    doubts: Float[np.ndarray, "r #v m"]


class Coalitions(PickAndFreeze):
    def shares(self, means: Any) -> Shares:
        return means

    def _worths(
        self, y: Float[np.ndarray, "evaluations r g n m"], redrawn: Redrawn
    ) -> tuple[Float[np.ndarray, "r g m"], Float[np.ndarray, "s r g m"], Any]:
        """The worth of all inputs, that of each held set, and the rough part of the latter."""
        gap = y[0] - y[1]
        whole = (gap**2).mean(axis=2) / 2
        if isinstance(self.conditionals, Independent):
            # The point is also B with the other inputs held, and this is the mean of both views.
            worths = np.einsum("srgnm,rgnm->srgm", y[2:] - y[1], gap) / (2 * gap.shape[2])
            return whole, worths, 0 * worths
        left, doubts = conditional_variances(y, redrawn)
        return whole, whole - left, doubts


class AllSets(Coalitions):
    def __init__(self, conditionals: Conditionals) -> None:
        super().__init__(conditionals)
        count = len(self.inputs.varying)
        sets = (np.arange(1, 2**count - 1)[:, None] >> np.arange(count) & 1).astype(bool)
        size = sets.sum(axis=1, keepdims=True)
        # The share of orders in which an input completes the set, or comes next after it.
        self._weights = np.where(sets, 1 / size, -1 / (count - size)) / HOST.binom(count, size)
        self._held = conditionals.members(sets)
        self.evaluations = 2 + len(sets)

    def means(self, outputs: Outputs, p: Float[np.ndarray, "r n 2*d"]) -> Shares:
        a, b = self.conditionals.pair(p[:, None])
        redrawn = self.conditionals.redrawn(a, b, self._held)
        whole, worths, doubts = self._worths(self.evaluated(outputs, redrawn), redrawn)
        even = whole / max(self._weights.shape[1], 1)
        parts = even + np.einsum("sv,srgm->rvm", self._weights, worths)
        return Shares(whole[:, 0], parts, np.einsum("sv,srgm->rvm", abs(self._weights) / 2, doubts))


class RandomOrders(Coalitions):
    """Inputs join the held set one by one, and each is credited with the worth that it adds."""

    def __init__(self, conditionals: Conditionals, rng: np.random.Generator, group: int) -> None:
        """`group` base points share an order."""
        super().__init__(conditionals)
        self._rng, self._group, self._columns = rng, group, np.array(self.inputs.varying)
        self._waiting = np.empty((0, len(self._columns)), int)
        self.evaluations = len(self._columns) + 1

    def _orders(self, wanted: int) -> Int[np.ndarray, "wanted v"]:
        """Rows of random Latin squares, in each of which every input takes every place once."""
        count = len(self._columns)
        squares = max(-(-(wanted - len(self._waiting)) // count), 0)
        labels, rows, places = self._rng.permuted(
            np.tile(np.arange(count), (3, squares, 1)), axis=2
        )
        cyclic = (rows[:, :, None] + places[:, None]) % count
        fresh = np.take_along_axis(labels[:, None], cyclic, axis=2).reshape(-1, count)
        orders, self._waiting = np.split(np.concatenate([self._waiting, fresh]), [wanted])
        return orders

    def _along_orders(self, outputs: Outputs, p: Float[np.ndarray, "r n 2*d"]) -> tuple[Any, ...]:
        """The orders of the inputs that vary, and `_worths` of their leading sets."""
        p = p.reshape(len(p), -1, min(self._group, p.shape[1]), p.shape[2])
        orders = self._orders(math.prod(p.shape[:2])).reshape(*p.shape[:2], -1)
        a, b = self.conditionals.pair(p)
        redrawn = self.conditionals.nested(a, b, self._columns[orders])
        return orders, *self._worths(self.evaluated(outputs, redrawn), redrawn)

    def means(self, outputs: Outputs, p: Float[np.ndarray, "r n 2*d"]) -> Any:
        orders, whole, worths, doubts = self._along_orders(outputs, p)
        gains = np.diff(worths, axis=0, prepend=0, append=whole[None]).transpose(1, 2, 0, 3)
        parts = np.take_along_axis(gains, np.argsort(orders)[..., None], axis=2)
        return Shares(whole.mean(axis=1), parts.mean(axis=1), doubts.mean(axis=(0, 2))[:, None])


class FittedOrders(RandomOrders):
    """For draws with noise of their own, which the difference of two worths would double.

    The effects are also the slopes of worth against membership, by least squares with Shapley's
    weights, and that fit lets every set inform every input. A level for each size of set takes up
    the redundancy that all inputs share.
    """

    def means(self, outputs: Outputs, p: Float[np.ndarray, "r n 2*d"]) -> Any:
        orders, whole, worths, doubts = self._along_orders(outputs, p)
        count, groups = orders.shape[-1], orders.shape[1]
        # The levels take up the variance too, whose estimate from one group is only noise.
        worths = worths - whole
        size = np.arange(1, count)[:, None, None, None]
        members = leading(orders, count) - size / count
        weighted = members / (size * (count - size) * groups)
        sums = (
            np.einsum("srgv,srgw->rvw", weighted, members, optimize=True),
            np.einsum("srgv,srgm->rvm", weighted, worths, optimize=True),
            weighted.sum(axis=2).swapaxes(0, 1),
            members.mean(axis=2).swapaxes(0, 1),
            worths.mean(axis=2).swapaxes(0, 1),
        )
        return whole.mean(axis=1), sums, doubts.mean(axis=(0, 2))[:, None]

    def shares(self, means: Any) -> Shares:
        whole, sums, doubts = means

        def slopes(gram: Any, moment: Any, weighted: Any, members: Any, worths: Any) -> Any:
            # Adding a constant to the matrix picks the slopes that sum to zero.
            return np.linalg.solve(gram - weighted.T @ members + 1, moment - weighted.T @ worths)

        # The jackknife's pseudo-values, which also remove the first-order bias of a fit.
        others = design.REPLICATES - 1
        pooled = slopes(*(part.mean(axis=0) for part in sums))
        without = [(part.sum(axis=0) - part) / others for part in sums]
        parts = pooled + others * (pooled - np.stack(list(map(slopes, *without))))
        return Shares(whole, parts + whole[:, None] / len(pooled), doubts)
