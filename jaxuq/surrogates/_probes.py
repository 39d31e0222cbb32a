"""Keeping a fit tame where the inputs can go but its runs did not."""

import dataclasses

import numpy as np
from jaxtyping import Float, Int

from jaxuq import polynomials
from jaxuq._core.arrays import HOST, Scalar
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
    limits = np.tile([[-np.inf], [np.inf]], len(marginals))
    typical = projector.sites[:: len(projector.sites) // 32 + 1]

    def trend_holds(column: int, end: float, beyond: Scalar) -> bool:
        x = np.tile(typical, (2, 1))
        x[:, column] = np.repeat([end, beyond], len(typical))
        with np.errstate(all="ignore"):
            before, after = np.hsplit(term_values(terms.families, terms.factors, x), 2)
            trend = (((after - before).T @ expansion.coefficients) ** 2).mean(axis=0)
            leverage = polynomials.leverages(projector.inverse_factors, after - before).mean(axis=0)
        modest = (trend <= 4 * scatter.output) | (scatter.error <= 1e-12 * scatter.output)
        return bool((modest & (trend >= _SURE * scatter.error * leverage[projector.block])).all())

    for column in columns.tolist():
        for side, far in enumerate([data.region.low[column], data.region.high[column]]):
            end = float(marginals[column].support[side])
            if not trend_holds(column, end, far):
                nearer = end + (far - end) * np.array([1 / 2, 1 / 4, 1 / 8])
                limits[side, column] = next((x for x in nearer if trend_holds(column, end, x)), end)
    if np.isinf(limits).all():
        return expansion
    return dataclasses.replace(
        expansion, families=dataclasses.replace(expansion.families, limits=limits)
    )
