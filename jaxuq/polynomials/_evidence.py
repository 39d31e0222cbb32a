"""The most probable terms when the noise is known, where leave-one-out would keep too many."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxuq._core.arrays import HOST

from ._active_set import ActiveSet, Regression
from ._basis import factors_of, products
from ._scoring import TermCode

# The prior variance of a coefficient that is not zero, over the output's variance.
_SLAB = 0.3


class ProbableTerms(NamedTuple):
    chosen: Int[np.ndarray, " k"]
    # Minus the log of their prior, in nats, for coefficients of columns of unit length.
    charge: float
    # The mean squared error to be expected from wrong choices, over the output's variance.
    doubt: float


def probable_terms(
    table: Float[np.ndarray, "rows n"],
    candidates: Int[np.ndarray, "P d"],
    start: Int[np.ndarray, " k"],
    targets: Float[np.ndarray, "r n"],
    noise: Float[np.ndarray, " n"],
) -> ProbableTerms:
    """Add and drop terms while the posterior rises, under a spike-and-slab prior.

    `targets` have unit variance, and `noise` is relative to that.
    """
    count, typical = len(noise), 1 / np.mean(1 / noise)
    columns = np.asarray(products(table, factors_of(candidates)))
    targets = targets / math.sqrt((targets**2).mean(axis=1).sum())
    regression = Regression(columns, targets, typical / noise)
    active = ActiveSet(regression, min(len(candidates), count - 3))
    code = TermCode(candidates, candidates.any(axis=0).sum())
    for term in start[: active.capacity]:
        if active.available()[term]:
            active.add(term, active.gains())
    # What the terms cannot fit acts as more noise.
    level = max(typical, active.residual_sum / (count - 1 - active.size))
    for _ in range(4 * active.capacity + 1):
        squares, precision, prices = (
            active.gains(),
            active.unexplained.copy(),
            code.prices(active.terms),
        )
        squares[active.terms], precision[active.terms] = active.losses(), active.precisions()
        prices[active.terms] = code.refunds(active.terms)
        sharpness = np.maximum(precision, 0) * _SLAB / level
        odds = (squares / level * sharpness / (1 + sharpness) - np.log1p(sharpness)) / 2 - prices
        odds[~active.available() & (squares == 0)] = -np.inf
        # From here on, the odds that the present choice of each term is wrong.
        odds[active.terms] *= -1
        term = int(odds.argmax())
        if odds[term] > 1e-6 and term in active.terms:
            active.drop(int((active.terms == term).argmax()))
        elif odds[term] > 1e-6 and active.size < active.capacity:
            active.add(term, odds)
        else:
            break
    doubt = HOST.expit(odds) @ ((squares / level + 1) * _SLAB / (1 + sharpness))
    charge = code.length(active.terms) + active.size / 2 * math.log(2 * math.pi * _SLAB * count)
    return ProbableTerms(active.terms[np.argsort(-active.losses())], charge, float(doubt))
