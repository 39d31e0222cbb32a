"""Pick-and-freeze estimators of Sobol indices."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ._conditionals import Conditionals
from ._sampling import Outputs, PickAndFreeze, Spread, conditional_variances


class Parts(NamedTuple):
    """Each replicate's partial variances of the `v` inputs that vary."""

    first: Float[np.ndarray, "r v m"]
    total: Float[np.ndarray, "r v m"]
    second: Float[np.ndarray, "r v v m"] | None


Means = tuple[Spread, Parts, Parts | None]


def _mean_product(
    left: Float[np.ndarray, "#i r n m"], right: Float[np.ndarray, "#i r n m"]
) -> Float[np.ndarray, "r i m"]:
    return np.einsum("irnm,irnm->rim", *np.broadcast_arrays(left, right)) / left.shape[2]


class Saltelli(PickAndFreeze):
    """For independent inputs: A with each input from B, and for second order, the reverse."""

    def __init__(self, conditionals: Conditionals, second_order: bool) -> None:
        super().__init__(conditionals)
        self._second_order = second_order
        self.evaluations = 2 + len(self.inputs.varying) * (1 + second_order)

    def means(self, outputs: Outputs, p: Float[np.ndarray, "r n 2*d"]) -> Means:
        a, b = self.conditionals.pair(p)
        columns = self.inputs.varying
        x, count = np.empty((self.evaluations, *a.shape)), len(columns)
        x[0], x[1], x[2 : 2 + count], x[2 + count :] = a, b, a, b
        for place, column in enumerate(columns):
            x[2 + place, ..., column] = b[..., column]
            if self._second_order:
                x[2 + count + place, ..., column] = a[..., column]
        y = outputs(x)
        redrawn, kept = y[2 : 2 + count] - y[0], y[2 + count :] - y[1]
        total = _mean_product(redrawn, redrawn) / 2
        if not self._second_order:
            return Spread.of(y[:2]), Parts(_mean_product(redrawn, y[1:2]), total, None), None
        # A and B play the same part here, so each estimate is the mean of two.
        total = (total + _mean_product(kept, kept) / 2) / 2
        products = kept.transpose(1, 3, 0, 2) @ redrawn.transpose(1, 3, 2, 0) / y.shape[2]
        first = -np.einsum("rmii->rim", products) / 2
        second = np.moveaxis(products + products.swapaxes(2, 3), 1, 3) / 2
        second *= 1 - np.eye(count)[..., None]
        return Spread.of(y[:2]), Parts(first, total, second), None


class Kucherenko(PickAndFreeze):
    """Under a copula: A given all but each input, given each input, and given each pair."""

    def __init__(self, conditionals: Conditionals, second_order: bool) -> None:
        super().__init__(conditionals)
        alone = np.eye(len(self.inputs.varying), dtype=bool)
        self._pairs = np.triu_indices(len(alone), 1) if second_order else None
        pairs = alone[:0] if self._pairs is None else alone[self._pairs[0]] | alone[self._pairs[1]]
        self._held = conditionals.members(np.concatenate([~alone, alone, pairs]))
        self.evaluations = 2 + len(self._held)

    def means(self, outputs: Outputs, p: Float[np.ndarray, "r n 2*d"]) -> Means:
        a, b = self.conditionals.pair(p[:, None])
        redrawn = self.conditionals.redrawn(a, b, self._held)
        y = self.evaluated(outputs, redrawn)
        left, doubts = (v[:, :, 0].swapaxes(0, 1) for v in conditional_variances(y, redrawn))
        y, count = y[:, :, 0], len(self.inputs.varying)
        spread = Spread.of(y[:2])
        if redrawn.rough is None:
            # An exact draw differs little from B when the held inputs matter little.
            closed = _mean_product(y[2 + count :] - y[1], y[:1])
            return spread, self._parts(left[:, :count], closed, -1), None
        closed = spread.variances[:, None] - left[:, count:]
        parts = self._parts(left[:, :count], closed, -1)
        return spread, parts, self._parts(doubts[:, :count], doubts[:, count:], 1)

    def _parts(
        self, total: Float[np.ndarray, "r v m"], closed: Float[np.ndarray, "r sets m"], sign: int
    ) -> Parts:
        count = total.shape[1]
        first = closed[:, :count]
        if self._pairs is None:
            return Parts(first, total, None)
        i, j = self._pairs
        second = np.zeros((len(first), count, *first.shape[1:]))
        second[:, i, j] = second[:, j, i] = closed[:, count:] + sign * (first[:, i] + first[:, j])
        return Parts(first, total, second)
