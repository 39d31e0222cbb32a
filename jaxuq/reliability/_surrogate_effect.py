"""How much a surrogate's own error could move a failure probability."""

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float

from jaxuq._core.arrays import Array, safe_sqrt
from jaxuq._core.evaluate import Kernel, Repeated
from jaxuq._core.results import Interval

from ._chains import Chains
from ._estimator import Estimate
from ._event import Event
from ._limit_state import LimitState
from ._subset import Ladder
from ._tally import Z95

_CHAINS = 200


def band(predict: Kernel, convert: Kernel, event: Event, scatter: float, rows: int) -> Repeated:
    """From normals, the margin at the bad end of the 95% band, of the mean, and at the good end.

    `scatter` is 1 if what a surrogate calls noise may be a lack of fit, and otherwise 0. `rows` is
    the usual size of a call.
    """
    return Repeated(Partial(_band, predict, convert, event, scatter), rows, 5 * rows)


def _band(
    predict: Kernel, convert: Kernel, event: Event, scatter: float, u: Float[Array, "n k"]
) -> Float[Array, "n 3"]:
    prediction = predict(convert(u))
    half = Z95 * safe_sqrt(prediction.variance + scatter * prediction.noise_variance)
    return jnp.stack([event.margin(prediction.mean, side * half) for side in (-1, 0, 1)], axis=1)


def surrogate_effect(
    state: LimitState, estimate: Estimate, rng: np.random.Generator
) -> tuple[Interval, float]:
    """The probabilities at both ends of the band, and the share of failures that extrapolate."""
    subject, probability = state.subject, estimate.probability
    assert subject.surrogate is not None
    scatter = float(not subject.surrogate.is_stochastic)
    margins = band(subject.prediction_kernel(), state.convert, state.event, scatter, _CHAINS)
    # A search of its own, since the band may reach failure far from where the mean does.
    ladder = Ladder(Chains(lambda u: margins(u)[:, 0], state.width))
    descent = ladder.descend(_CHAINS, rng)
    wide, high, low = descent.failed, descent.probability, 0.0
    # Shares of one sample are far more precise than the ratio of two estimates.
    if len(wide.u) and (share := np.mean(margins(wide.u)[:, 1] < 0)) > 0.2:
        high = probability / share
    sample = estimate.sample.thinned(4096)
    if len(sample.u) and probability:
        low = probability * (1 - sample.shares @ (margins(sample.u)[:, 2] >= 0))
    else:
        sample = wide
    outside = sample.shares @ subject.is_outside(state.physical(sample.u)) if len(sample.u) else 0
    return Interval(np.maximum(low, 0), np.clip(high, probability, 1)), float(outside)
