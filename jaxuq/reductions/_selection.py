"""The inputs that matter."""

import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from ._encoders import Columns
from ._inner import Inner, descend, falling_weights, sizes_down_from, weighted
from ._lasso import lasso_ranking
from ._reduction import Reduction, Tuned
from ._table import Table

_MOST_WEIGHED = 150
_PRICE = 1.0


@dataclass(frozen=True)
class Selection(Reduction):
    """Some of the inputs as they are: the choice when few of many separate inputs matter."""

    def _tuned(self, table: Table) -> Tuned:
        places, weights, inner = relevances(table)
        (runs, width), scores = table.few.shape, {}
        # The weakest leave a few at a time, and the others take over what they can.
        for size in sizes_down_from(min(self.most(table), len(places))):
            products_at = weighted(table.few[:, places[:size]])
            noise = min(np.logaddexp.reduce(np.append(weights[size:], inner.log_nugget)), 2)
            weights, inner = descend(products_at, weights[:size], table.few_y, noise, 8)
            order = np.argsort(-weights, kind="stable")
            places, weights = places[order], weights[order]
            # The best few of many columns fit something by chance.
            price = size * (math.log(width / size) + _PRICE)
            scores[tuple(places)] = inner.value + 2 * price / runs
            if self.dimension or scores[tuple(places)] > min(scores.values()) + 1:
                break
        chosen = np.array(min(scores, key=scores.__getitem__))
        return Tuned(
            Columns.plain(table.columns.kept[chosen]), None, f"{len(chosen)} of the inputs"
        )


def relevances(table: Table) -> tuple[Int[np.ndarray, " p"], Float[np.ndarray, " p"], Inner]:
    """Columns from the most relevant down, with the logarithms of their squared weights."""
    places = _screened(table)
    start = falling_weights(len(places))
    weights, inner = descend(weighted(table.few[:, places]), start, table.few_y, -3.0, 60)
    order = np.argsort(-weights, kind="stable")
    return places[order], weights[order], inner


def _screened(table: Table) -> Int[np.ndarray, " p"]:
    """The most promising columns first, by a lasso on a line and a parabola of each."""
    t, width = table.t, table.t.shape[1]
    bends = t**2 - 1
    bends -= t * (bends * t).mean(axis=0)
    terms = np.hstack([t, bends / (bends.std(axis=0) + 1e-3)])
    ranked = lasso_ranking(terms, table.y, np.repeat([1.0, 0.5], width))[0] % width
    return np.array(list(dict.fromkeys(ranked))[:_MOST_WEIGHED])
