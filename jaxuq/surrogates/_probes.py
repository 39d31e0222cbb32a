"""Keeping a fit tame where the inputs can go but its runs did not."""

import dataclasses

import numpy as np
from jaxtyping import Float, Int

from jaxuq import polynomials
from jaxuq._core.arrays import HOST
from jaxuq.inputs import Inputs, KernelDensity

from ._expansion import Expansion, Projector, term_values
from ._training import TrainingData

# The least squared ratio of a trend to its standard error.
_SURE = 100.0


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


def with_limits(
    terms: Expansion, projector: Projector, y: Float[np.ndarray, "n m"], data: TrainingData
) -> Expansion:
    """Hold the fit level past the ends of an estimated marginal, unless its trend there is sure.

    New points do fall a little past the runs, and there a rough fit of high degree is wild.
    """
    marginals = data.inputs.marginals
    estimated = [data.inferred or isinstance(marginal, KernelDensity) for marginal in marginals]
    columns = np.flatnonzero(np.logical_and(estimated, terms.indices.max(axis=0) > 2))
    if not len(columns):
        return terms
    expansion, scatter, _ = projector.fit(terms, y)
    coefficients, limits = expansion.coefficients, np.tile([[-np.inf], [np.inf]], len(marginals))
    for column in columns:
        marginal = marginals[column]
        for side, far in enumerate([data.region.low[column], data.region.high[column]]):
            x = np.tile(projector.sites[:: len(projector.sites) // 64 + 1], (2, 1, 1))
            x[0, :, column], x[1, :, column] = marginal.support[side], far
            at_end, beyond = (
                term_values(expansion.families, expansion.factors, part) for part in x
            )
            with np.errstate(all="ignore"):
                trend = (((beyond - at_end).T @ coefficients) ** 2).mean(axis=0)
                leverage = polynomials.leverages(projector.inverse_factors, beyond - at_end)
                doubt = scatter.error * leverage.mean(axis=0)[projector.block]
            modest = (trend <= 4 * scatter.output) | (scatter.error <= 1e-12 * scatter.output)
            if not (modest & (trend >= _SURE * doubt)).all():
                limits[side, column] = marginal.support[side]
    if np.isinf(limits).all():
        return expansion
    return dataclasses.replace(
        expansion, families=dataclasses.replace(expansion.families, limits=limits)
    )
