"""Variance decomposition from the coefficients of an orthonormal expansion."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxuq._core.arrays import Array, backend, segment_sum
from jaxuq.inputs import Inputs

from ._families import Families
from ._indices import positions, union


def orthonormal_form(
    families: Families,
    inputs: Inputs,
    indices: Int[Array, "terms d"],
    coefficients: Float[Array, "terms m"],
) -> tuple[Int[Array, "more d"], Float[Array, "more m"]]:
    """The same function on an orthonormal basis, which `families` with limits are not."""
    if families.limits is None:
        return indices, coefficients
    for column in np.flatnonzero(np.isfinite(families.limits).any(axis=0)).tolist():
        nodes, weights = inputs.marginals[column].quadrature()
        germs, (low, high) = families.germs_along(column, nodes), families.limits[:, column]
        if weights @ ((germs[column] < low) | (germs[column] > high)) < 1e-15:
            continue
        degrees = np.array(indices[:, column], dtype=int)
        values = families.table(germs)[column :: len(inputs)][: degrees.max() + 1]
        # Function k is the sum, over j up to k, of mixing[j, k] times an orthonormal one.
        mixing: Any = np.linalg.qr(values.T * np.sqrt(weights)[:, None], mode="r")
        mixing = mixing * np.sign(mixing[0, 0])
        term, lower = np.nonzero(np.arange(len(mixing)) <= degrees[:, None])
        spread = np.array(indices)[term]
        spread[:, column] = lower
        indices = union(spread)
        shares = coefficients[term] * mixing[lower, degrees[term]][:, None]
        coefficients = segment_sum(shares, positions(spread, indices), len(indices))
    return indices, coefficients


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


def shapley_variances(
    indices: Int[Array, "terms d"], coefficients: Float[Array, "terms m"]
) -> Float[Array, "d m"]:
    """Each term's variance, split evenly among the inputs in it."""
    involved = 1.0 * (indices > 0)
    order = involved.sum(axis=1, keepdims=True)
    return (involved / (order + (order == 0))).T @ coefficients**2
