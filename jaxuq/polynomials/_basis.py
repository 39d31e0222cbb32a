"""Multivariate polynomials as products of rows of the univariate table."""

import numpy as np
from jaxtyping import Float, Int

from jaxuq._core.arrays import Array, as_floats, backend, is_traced
from jaxuq._core.errors import InputError
from jaxuq.inputs import Inputs

from ._families import Families, families


def factors_of(indices: Int[Array, "terms d"]) -> Int[Array, "order terms"]:
    """The rows of `Families.table` whose product is each term; row 0 holds ones."""
    count, width = indices.shape
    if is_traced(indices):
        return (indices.astype(np.int32) * width + np.arange(width)[None]).T
    term, column = np.nonzero(indices)
    place = np.arange(len(term)) - np.searchsorted(term, term)
    factors = np.zeros((place.max(initial=0) + 1, count), np.int32)
    factors[place, term] = np.asarray(indices)[term, column].astype(np.int32) * width + column
    return factors


def products(
    table: Float[Array, "rows n"], factors: Int[Array, "order terms"]
) -> Float[Array, "terms n"]:
    """Points lie on the last axis, so each gather copies a contiguous row."""
    table = backend(table, factors).asarray(table)
    result = table[factors[0]]
    for rows in factors[1:]:
        result *= table[rows]
    return result


def basis(
    measure: Inputs | Families, indices: Int[Array, "terms d"], x: Float[Array, "*n d"]
) -> Float[Array, "*n terms"]:
    """The orthonormal polynomials `indices` at `x`; pure, so fit for jit, vmap and grad.

    To pass `measure` or `indices` as arguments of a jitted function, give the result of
    `families(inputs, degree)` rather than the inputs.
    """
    x, indices = as_floats("x", x), backend(indices).asarray(indices)
    if isinstance(measure, Inputs):
        if is_traced(indices):
            raise InputError("With traced indices, pass uq.polynomials.families(inputs, degree).")
        measure = families(measure, int(indices.max(initial=0)))
    width = len(measure.kinds)
    if indices.ndim != 2 or indices.shape[1] != width or x.shape[-1:] != (width,):
        raise InputError(
            f"indices and x need one column for each of the {width} inputs, but have shapes "
            f"{indices.shape} and {x.shape}."
        )
    if not is_traced(indices, measure) and ((indices < 0) | (indices > measure.max_degree)).any():
        raise InputError(f"indices must lie between 0 and {measure.max_degree.tolist()}.")
    table = measure.table(measure.germs(x.reshape(-1, width)))
    return products(table, factors_of(indices)).T.reshape(*x.shape[:-1], len(indices))
