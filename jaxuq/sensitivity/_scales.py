"""Numbers that free a derivative of its input's unit."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import HOST
from jaxuq.inputs import (
    Constant,
    Discrete,
    Exponential,
    Inputs,
    LogNormal,
    Marginal,
    Normal,
    Uniform,
)

_STEP = 1 / 32
_SCORES = np.arange(-11.5, 11.5 + _STEP / 2, _STEP)
# A tail's own scale settles if it is exponential. It is heavier if that still grows this much.
_HEAVY_GROWTH = 1.02


def of_each(measure: Callable[[Marginal], Any], inputs: Inputs) -> Float[np.ndarray, "d ..."]:
    """Equal marginals, of which a random field has thousands, are measured once."""
    known: dict[Any, Any] = {}
    values = []
    for marginal in inputs.marginals:
        leaves, structure = jax.tree.flatten(marginal)
        key = structure, *(np.asarray(leaf).tobytes() for leaf in leaves)
        if key not in known:
            known[key] = measure(marginal)
        values.append(known[key])
    return np.array(values, dtype=float)


def centre_and_scale(marginal: Marginal) -> tuple[float, float]:
    """Mean and standard deviation, or if that is infinite, median and half the central 68%."""
    if isinstance(marginal, Normal):
        return float(marginal.mean), float(marginal.std)
    if isinstance(marginal, Uniform):
        low, high = float(marginal.low), float(marginal.high)
        return (low + high) / 2, (high - low) / 12**0.5
    nodes, weights = marginal.quadrature()
    with np.errstate(over="ignore", invalid="ignore"):
        mean = weights @ nodes
        squares = weights * (nodes - mean) ** 2
    if np.isfinite(squares.sum()) and squares[weights < 1e-40].sum() <= 1e-3 * squares.sum():
        return mean, squares.sum() ** 0.5
    low, median, high = marginal.from_normal(np.array([-1.0, 0.0, 1.0]))
    return median, (high - low) / 2


def poincare_constant(marginal: Marginal) -> float:
    """The least C with Var g(X) <= C E[g'(X)^2] for every g."""
    match marginal:
        case Constant():
            return 0.0
        case Discrete():
            return math.nan
        case Normal():
            return float(marginal.std) ** 2
        case Uniform():
            return (float(marginal.high - marginal.low) / math.pi) ** 2
        case Exponential():
            return 4 / float(marginal.rate) ** 2
        case LogNormal():
            return math.inf
    with np.errstate(over="ignore", invalid="ignore"):
        lengths = np.diff(np.asarray(marginal.from_normal(_SCORES)))
    middles = _SCORES[1:] - _STEP / 2
    masses = _STEP * np.exp(-(middles**2) / 2) / math.sqrt(2 * math.pi)
    below, above = HOST.ndtr(middles), HOST.ndtr(-middles)
    tail_scales = np.minimum(below, above) * lengths / masses
    ends, inner = tail_scales[[0, -1]], tail_scales[[round(3 / _STEP), -round(3 / _STEP)]]
    unbounded = np.isinf(np.array(marginal.support, dtype=float))
    if not np.isfinite(lengths).all() or (unbounded & (ends > _HEAVY_GROWTH * inner)).any():
        return math.inf
    # An exponential tail of scale s asks for 4 s^2, which any finite grid falls short of.
    far = 4 * (ends * unbounded).max() ** 2
    return max(_largest_variance(lengths / np.sqrt(masses), below, above), far)


def _largest_variance(
    weights: Float[np.ndarray, " k"], below: Float[np.ndarray, " k"], above: Float[np.ndarray, " k"]
) -> float:
    """Over g with unit mean square slope. Var g is the integral of g'(s) g'(t) F(s) (1 - F(t))."""
    from scipy.sparse.linalg import LinearOperator, eigsh

    unit = (weights * np.sqrt(below * above)).max()
    rising, falling = weights * below / unit, weights * above / unit

    def apply(slopes: Float[np.ndarray, " k"]) -> Float[np.ndarray, " k"]:
        later = np.r_[np.cumsum((falling * slopes)[:0:-1])[::-1], 0]
        return falling * np.cumsum(rising * slopes) + rising * later

    operator = LinearOperator((len(weights),) * 2, apply, dtype=float)
    return unit**2 * eigsh(operator, 1, v0=np.ones(len(weights)), tol=1e-6)[0][0]
