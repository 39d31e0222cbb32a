"""Variance decomposition from the coefficients of an orthonormal expansion."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxuq._core.arrays import Array, backend


class PartialVariances(NamedTuple):
    whole: Float[Array, " m"]
    first: Float[Array, "d m"]
    total: Float[Array, "d m"]
    second: Float[Array, "d d m"] | None


def partial_variances(
    indices: Int[Array, "terms d"], coefficients: Float[Array, "terms m"], second_order: bool
) -> PartialVariances:
    involved = 1.0 * (indices > 0)
    order = involved.sum(axis=1, keepdims=True)
    power = coefficients**2
    second = None
    if second_order:
        pairs = involved * (order == 2)
        width = indices.shape[1]
        rows = [(pairs[:, i, None] * pairs).T @ power for i in range(width)]
        second = backend(rows).stack(rows) * (1 - np.eye(width))[..., None]
    whole = (power * (order > 0)).sum(axis=0)
    return PartialVariances(whole, (involved * (order == 1)).T @ power, involved.T @ power, second)
