"""The linear map under which a posterior looks most like a standard normal."""

import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import Array

Scale = Float[Array, "d d"] | Float[Array, " d"]


def times(scale: Scale, rows: Float[Array, "*n d"]) -> Float[Array, "*n d"]:
    return rows @ scale.T if scale.ndim == 2 else rows * scale


def undone(scale: Scale, rows: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "n d"]:
    return np.linalg.solve(scale, rows.T).T if scale.ndim == 2 else rows / scale


def _power(matrix: Float[np.ndarray, "d d"], exponent: float) -> Float[np.ndarray, "d d"]:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 1e-14 * values[-1]) ** exponent) @ vectors.T


def better_scale(
    draws: Float[np.ndarray, "steps chains d"],
    gradients: Float[np.ndarray, "steps chains d"],
    dense: bool,
) -> Scale:
    """A root of the geometric mean of the draws' covariance and the gradients' precision.

    For a normal posterior that is exact from any d + 1 draws, however poorly they have mixed.
    Each chain is centred by itself, so that modes far apart do not widen it.
    """
    width = draws.shape[-1]
    draws, gradients = ((a - a.mean(axis=0)).reshape(-1, width) for a in (draws, gradients))
    spreads = [np.sqrt((a**2).mean(axis=0)) for a in (draws, gradients)]
    # A chain that never moved says nothing, and nor does a constant slope.
    known = (spreads[0] > 0) & (spreads[1] > 0)
    ratio = np.divide(spreads[0], spreads[1], out=np.ones(width), where=known)
    diagonal = np.clip(ratio, 1e-12, 1e6) ** 0.5
    if not dense or not known.all():
        return np.diag(diagonal) if dense else diagonal
    draws, gradients = draws / diagonal, gradients * diagonal
    ridge = 0.05 * width / len(draws) * np.diag(spreads[0] * spreads[1])
    covariance, precision = (a.T @ a / len(a) + ridge for a in (draws, gradients))
    root = _power(precision, 0.5)
    return diagonal[:, None] * (_power(precision, -0.5) @ _power(root @ covariance @ root, 0.25))
