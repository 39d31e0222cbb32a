"""Pick-and-freeze estimators of partial variances, from two independent samples A and B."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import HOST
from jaxuq.inputs import Inputs

Points = Float[np.ndarray, "n d"]


class Sums(NamedTuple):
    """Means over each replicate's points of outputs that are centred on a common pivot."""

    mean: Float[np.ndarray, "r m"]
    square: Float[np.ndarray, "r m"]
    first: Float[np.ndarray, "r v m"]
    total: Float[np.ndarray, "r v m"]
    second: Float[np.ndarray, "r v v m"]


class Scheme:
    """Which points to evaluate for the `v` inputs that vary, and what to make of the outputs.

    `redrawn[i]` is A with input i drawn afresh given the others, and `kept[i]` is A with all but
    input i drawn afresh given it. For independent inputs these are Saltelli's matrices, and under
    a copula they give Kucherenko's indices.
    """

    def __init__(self, inputs: Inputs, second_order: bool) -> None:
        self.inputs, self.columns, self.second_order = inputs, inputs.varying, second_order
        dependent = inputs.copula is not None
        self._has_kept = dependent or second_order
        pairs = itertools.combinations(range(len(self.columns)), 2)
        self._pairs = list(pairs) if dependent and second_order else []
        self.evaluations = 2 + len(self.columns) * (1 + self._has_kept) + len(self._pairs)

    def points(self, p: Float[np.ndarray, "n 2*d"]) -> Float[np.ndarray, "evaluations n d"]:
        # Interleaved, so that each input's two columns are equally good Sobol dimensions.
        unit = p[:, 0::2], p[:, 1::2]
        if self.inputs.copula is not None:
            scores = self._conditional_scores(*map(HOST.ndtri, unit))
            return np.asarray(self.inputs.from_scores(np.stack(list(scores))))
        a, b = (self.inputs.from_uniform(part) for part in unit)
        x = np.empty((self.evaluations, *a.shape))
        count = len(self.columns)
        x[0], x[1], x[2 : 2 + count], x[2 + count :] = a, b, a, b
        for place, column in enumerate(self.columns):
            x[2 + place, :, column] = b[:, column]
            if self._has_kept:
                x[2 + count + place, :, column] = a[:, column]
        return x

    def _conditional_scores(self, u: Points, v: Points) -> Iterator[Points]:
        assert self.inputs.copula is not None
        correlation = np.asarray(self.inputs.copula.correlation)
        a, b = (np.asarray(self.inputs.copula.correlate(part)) for part in (u, v))
        yield from (a, b)
        precision = np.linalg.inv(correlation)
        # B's departure from its conditional mean replaces A's.
        swaps = (b - a) @ precision / np.diag(precision)
        for column in self.columns:
            yield a + swaps * (np.arange(a.shape[1]) == column)
        pairs = ([self.columns[i], self.columns[j]] for i, j in self._pairs)
        for held in itertools.chain(([column] for column in self.columns), pairs):
            regression = np.linalg.solve(correlation[np.ix_(held, held)], correlation[held])
            yield b + (a - b)[:, held] @ regression

    def sums(self, y: Float[np.ndarray, "evaluations r n m"]) -> Sums:
        count, rows = len(self.columns), y.shape[2]
        a, b, redrawn, kept = y[0], y[1], y[2 : 2 + count] - y[0], y[2 + count :] - y[1]

        def mean_product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
            return np.einsum("irnm,irnm->rim", *np.broadcast_arrays(left, right)) / rows

        total = mean_product(redrawn, redrawn) / 2
        second = np.zeros((y.shape[1], 0, 0, y.shape[3]))
        if self.inputs.copula is not None:
            closed = mean_product(kept, a[None])
            first = closed[:, :count]
            if self.second_order:
                second = np.zeros((len(first), count, count, y.shape[3]))
                for place, (i, j) in enumerate(self._pairs, count):
                    second[:, i, j] = second[:, j, i] = closed[:, place] - first[:, i] - first[:, j]
        elif not self.second_order:
            first = mean_product(redrawn, b[None])
        else:
            # A and B play the same part here, so each estimate is the mean of two.
            total = (total + mean_product(kept, kept) / 2) / 2
            products = kept.transpose(1, 3, 0, 2) @ redrawn.transpose(1, 3, 2, 0) / rows
            first = -np.einsum("rmii->rim", products) / 2
            second = np.moveaxis(products + products.swapaxes(2, 3), 1, 3) / 2
            second *= 1 - np.eye(count)[..., None]
        return Sums(y[:2].mean(axis=(0, 2)), (y[:2] ** 2).mean(axis=(0, 2)), first, total, second)
