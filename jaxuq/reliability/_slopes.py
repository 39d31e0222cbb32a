"""Derivatives of a failure probability, from how the limit state moves.

Score functions would need no gradient, but they are wrong for a parameter that moves the end of a
range, and know nothing of one inside the model.
"""

import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float, Int

from jaxuq._core.arrays import Array, segment_sum
from jaxuq._core.errors import InputError
from jaxuq._core.evaluate import Kernel, evaluate
from jaxuq.design import REPLICATES, standard_error
from jaxuq.inputs import Inputs, parameter_slopes

from ._estimator import Estimate, Surface
from ._event import Event
from ._limit_state import LimitState, composed, to_inputs
from ._result import Derivative

# The layer that is used: this share of the failures, and at most this many standard deviations.
_LAYER_SHARE, _THICKEST = 0.75, 1.0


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
    sample = estimate.sample
    if not len(sample.u):
        return Surface(sample.u, sample.weights), None
    margins, gradients = state.with_gradient(sample.u, 0.0)
    slopes = np.linalg.norm(gradients, axis=1)
    depth = np.full(len(slopes), np.inf)
    np.divide(-margins, slopes, out=depth, where=slopes > 0)
    if estimate.probability < 0.5 and not (depth < _THICKEST).any():
        raise InputError("The probability has no derivative here: the output jumps into failure.")
    layer = np.quantile(depth, _LAYER_SHARE, weights=sample.weights, method="inverted_cdf")
    layer = min(layer, _THICKEST)
    near = np.flatnonzero(depth < layer)
    # The kernel of a local quadratic fit to the density of depths, read at depth 0.
    kernel = np.polyval([30, -36, 9], depth[near] / layer) / layer
    weights = estimate.probability * sample.shares[near] * kernel / slopes[near]
    return Surface(sample.u[near], weights), sample.family[near] % REPLICATES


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
