"""Points where the inputs can go, to see whether a fit stays tame between its runs."""

import numpy as np
from jaxtyping import Float, Int

from jaxuq._core.arrays import HOST
from jaxuq.inputs import Inputs, KernelDensity


def probe_points(
    inputs: Inputs, sites: Float[np.ndarray, "s d"], order: Int[np.ndarray, " d"]
) -> Float[np.ndarray, "2 draws d"] | None:
    """Typical draws, then stretched ones; None where the basis's own measure tells the same.

    They are drawn for the inputs in the given `order`, and returned in the usual one.
    """
    estimated = [isinstance(marginal, KernelDensity) for marginal in inputs.marginals]
    if inputs.copula is None and not any(estimated):
        return None
    count, width = min(max(4 * len(sites), 512), 4096), len(inputs)
    strata = np.tile(HOST.ndtri((np.arange(count) + 0.5) / count)[:, None], (2, 1, width))
    z = np.random.default_rng(0).permuted(strata, axis=1) * [[[1]], [[1 + 0.6 / width**0.5]]]
    if copula := inputs.subset([inputs.names[column] for column in order]).copula:
        z = copula.correlate(z)
    z = z[..., np.argsort(order)]
    x = np.array(inputs.from_scores(z))
    for column in np.flatnonzero(estimated):
        # A kernel density hugs the runs, and would not show a polynomial that swings between
        # them. A new value is as likely in one gap as in another.
        low, high = inputs.marginals[column].support
        knots = np.r_[low, np.sort(sites[:, column]), high]
        x[..., column] = np.interp(HOST.ndtr(z[..., column]), np.linspace(0, 1, len(knots)), knots)
    return x
