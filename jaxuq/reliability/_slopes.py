"""Derivatives of a failure probability, from how the limit state moves.

Score functions would need no gradient, but they are wrong for a parameter that moves the end of a
range, and know nothing of one inside the model.
"""

import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float, Int

from jaxuq._core.arrays import HOST, Array, segment_sum
from jaxuq._core.errors import InputError
from jaxuq._core.evaluate import Kernel, evaluate
from jaxuq.design import REPLICATES, standard_error
from jaxuq.inputs import Inputs, parameter_slopes

from ._estimator import Estimate, Surface
from ._event import Event
from ._limit_state import LimitState, Points, composed, to_inputs
from ._result import Derivative

# The layer that is used: this share of the failures, and at most this many standard deviations,
# or fewer far out, where the density changes quickly.
_LAYER_SHARE, _THICKEST = 0.75, 1.0
_MOST_POINTS, _HALVINGS = 2**14, 11


def check_differentiable(state: LimitState) -> None:
    if not state.is_differentiable():
        raise InputError(
            "Derivatives of the probability need a function that JAX can differentiate, a "
            "surrogate, or uq.ActiveLearning()."
        )


def surface_of(
    state: LimitState, estimate: Estimate
) -> tuple[Surface, Int[np.ndarray, " n"] | None]:
    """With the replicate of each point, if they are a sample."""
    if estimate.surface is not None:
        return estimate.surface, None
    sample = estimate.sample.thinned(_MOST_POINTS)
    if not len(sample.u):
        return Surface(sample.u, sample.weights), None
    reach = _THICKEST / np.clip(abs(HOST.ndtri(estimate.probability)) / 1.5, 1, 8)
    outward = _outward(state, sample.u)
    rows, depth, rise = _crossings(state, sample.u, outward, reach)
    if not len(rows):
        return Surface(sample.u[rows], depth), None
    order = depth.argsort()
    reached = np.searchsorted(sample.shares[rows][order].cumsum(), _LAYER_SHARE)
    layer = depth[order[reached]] if reached < len(rows) else reach
    rows, depth, rise = (part[depth <= layer] for part in (rows, depth, rise))
    u, shares = sample.u[rows] + depth[:, None] * outward[rows], sample.shares[rows]
    slopes = (state.with_gradient(u, 0.0)[1] * outward[rows]).sum(axis=1)
    smooth = slopes > rise / 50
    if shares @ ~smooth > 0.01 * shares.sum():
        raise InputError(
            "The probability's derivative cannot be found: the output jumps into failure."
        )
    # The kernel of a local quadratic fit to the density of depths, read at depth 0.
    kernel = np.polyval([30, -36, 9], depth / layer) / layer
    weights = estimate.probability * (shares * kernel)[smooth] / slopes[smooth]
    return Surface(u[smooth], weights), sample.family[rows[smooth]] % REPLICATES


def _outward(state: LimitState, u: Points) -> Points:
    """Up the gradient or, where there is none, toward the origin."""
    gradients = state.with_gradient(u, 0.0)[1]
    ways = np.where(np.linalg.norm(gradients, axis=1, keepdims=True) > 0, gradients, -u)
    return ways / (np.linalg.norm(ways, axis=1, keepdims=True) + 1e-300)


def _crossings(
    state: LimitState, u: Points, outward: Points, reach: float
) -> tuple[Int[np.ndarray, " c"], Float[np.ndarray, " c"], Float[np.ndarray, " c"]]:
    """Which failures leave the domain within `reach`, how far on, and how steeply the margin rises.

    By bisection, so that the result depends on the domain and not on the margin's form.
    """
    rows = np.flatnonzero(state(u + reach * outward) >= 0)
    u, outward, depth, width = u[rows], outward[rows], np.zeros(len(rows)), reach
    if not len(rows):
        return rows, depth, depth
    for _ in range(_HALVINGS):
        width /= 2
        depth += width * (state(u + (depth + width)[:, None] * outward) < 0)
    inside, outside = (state(u + (depth + step)[:, None] * outward) for step in (0, width))
    # A little past the root, where even a margin that is flat there has a slope.
    return rows, depth + 2 * width, (outside - inside) / width


def moved(kernel: Kernel, inputs: Inputs, event: Event, surface: Surface) -> Float[Array, " n"]:
    """Terms whose sum has the probability's first derivatives, though not its value."""
    if not len(surface.u):
        return np.empty(0)
    y = evaluate(Partial(composed, kernel, to_inputs(inputs)), surface.u)
    return -surface.weights * event.margin(y)


def derivatives(
    state: LimitState, surface: Surface, replicate: Int[np.ndarray, " n"] | None
) -> dict[str, dict[str, Derivative]]:
    def totals(inputs: Inputs) -> Float[Array, " replicates"]:
        terms = moved(state.subject.kernel, inputs, state.event, surface)
        return terms.sum()[None] if replicate is None else segment_sum(terms, replicate, REPLICATES)

    def summary(parts: Float[np.ndarray, " replicates"]) -> Derivative:
        error = np.nan if replicate is None else standard_error(parts * REPLICATES)
        return Derivative(float(parts.sum()), float(error))

    return {
        name: {parameter: summary(parts) for parameter, parts in slopes.items()}
        for name, slopes in parameter_slopes(totals, state.subject.inputs).items()
    }
