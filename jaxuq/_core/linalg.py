"""Cholesky factors and what follows from them: LAPACK on the host, JAX under a trace."""

import functools
from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from .arrays import Array, is_traced


def _lapack() -> Any:
    # It wants columns first, so it is given each lower triangle as its transpose's upper one.
    from scipy.linalg import lapack

    return lapack


@functools.cache
def _numpy_threads() -> Any:
    from threadpoolctl import ThreadpoolController

    every = ThreadpoolController()
    return every.select(filepath=[p["filepath"] for p in every.info() if "numpy" in p["filepath"]])


def cores_for_lapack() -> AbstractContextManager[Any]:
    """NumPy's wheels have a BLAS of their own, whose idle threads would slow SciPy's threefold."""
    return _numpy_threads().limit(limits=1)


def cholesky(lower: Float[Array, "n n"], diagonal: Float[Array, " n"]) -> Float[Array, "n n"]:
    """The factor of the symmetric matrix with these entries below and on its diagonal.

    It is NaN if that matrix is not positive definite.
    """
    if is_traced(lower, diagonal):
        below = jnp.tril(lower, -1)
        return jnp.linalg.cholesky(below + below.T + jnp.diag(diagonal))
    matrix = np.array(lower, order="C")
    np.fill_diagonal(matrix, diagonal)
    factor, failed = _lapack().dpotrf(matrix.T, overwrite_a=True)
    if failed:
        factor.fill(np.nan)
    return factor.T


def solve_lower(
    factor: Float[Array, "n n"], right: Float[Array, "n k"], transposed: bool = False
) -> Float[Array, "n k"]:
    if not right.size:
        return right
    if is_traced(factor, right):
        return jax.scipy.linalg.solve_triangular(factor, right, trans=int(transposed), lower=True)
    from scipy.linalg.blas import dtrsm

    return dtrsm(1.0, factor.T, right, trans_a=not transposed)


def invert_lower(factor: Float[Array, "n n"]) -> Float[Array, "n n"]:
    if is_traced(factor) or not len(factor):
        return solve_lower(factor, np.eye(len(factor)))
    return _lapack().dtrtri(factor.T)[0].T


def inverse_from(factor: Float[Array, "n n"], less: Float[Array, "n k"]) -> Float[Array, "n n"]:
    """The inverse of `factor @ factor.T`, minus `less @ less.T`. Only its lower half is set."""
    if is_traced(factor, less):
        root = invert_lower(factor)
        return root.T @ root - less @ less.T
    from scipy.linalg.blas import dsyrk

    inverse = _lapack().dpotri(factor.T)[0]
    return (dsyrk(-1.0, less, 1.0, inverse, overwrite_c=True) if less.size else inverse).T
