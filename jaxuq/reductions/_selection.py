"""The inputs that matter."""

import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from ._encoders import Columns
from ._inner import Inner, best_dimension, descend, falling_weights, weighted
from ._reduction import Reduction, Tuned
from ._table import Table

_MOST_WEIGHED = 150


@dataclass(frozen=True)
class Selection(Reduction):
    """Some of the inputs as they are: the choice when few of many separate inputs matter."""

    def _tuned(self, table: Table) -> Tuned:
        places, weights, _ = relevances(table)
        size = min(self.most(table), len(places))
        if not self.dimension:
            width, runs = table.t.shape[1], len(table.few)
            z = table.few[:, places[:size]] * np.exp(weights[:size] / 2)
            # The best few of many columns fit something by chance.
            size, _ = best_dimension(z, table.y, lambda k: 2 * _log_choices(width, k) / runs)
        encoder = Columns.plain(table.columns.kept[places[:size]])
        return Tuned(encoder, None, f"{size} of the inputs")


def _log_choices(width: int, size: int) -> float:
    return size * math.log(math.e * width / size)


def relevances(table: Table) -> tuple[Int[np.ndarray, " p"], Float[np.ndarray, " p"], Inner]:
    """Columns from the most relevant down, with the logarithms of their squared weights."""
    places = _screened(table)
    start = falling_weights(len(places))
    weights, inner = descend(weighted(table.few[:, places]), start, table.few_y, -3.0, 60)
    order = np.argsort(-weights, kind="stable")
    return places[order], weights[order], inner


def _screened(table: Table) -> Int[np.ndarray, " p"]:
    """Columns in the order in which a parabola of each explains what the others leave."""
    t, left = table.t, table.y - table.y.mean(axis=0)
    bends = t**2 - 1
    bends -= t * np.vecdot(bends, t, axis=0) / len(t)
    terms = t, bends / (bends.std(axis=0) + 1e-3)
    basis, chosen = np.full((len(t), 1), len(t) ** -0.5), []

    def gains() -> Float[np.ndarray, " k"]:
        straight, bent = (((left.T @ part) ** 2).sum(axis=0) for part in terms)
        return np.where(np.isin(np.arange(t.shape[1]), chosen), -1, straight + bent / 2)

    alone = gains()
    for _ in range(min(t.shape[1], len(t) // 8, 40)):
        chosen.append(int(gains().argmax()))
        basis = np.linalg.qr(np.column_stack([basis, *(part[:, chosen[-1]] for part in terms)]))[0]
        left = left - basis @ (basis.T @ left)
    alone[chosen] = np.inf
    others = np.argsort(-alone, kind="stable")[len(chosen) : _MOST_WEIGHED]
    return np.concatenate([chosen, others]).astype(int)
