"""The family of marginals that suits a column best."""

import contextlib
import math
import warnings
from collections.abc import Callable, Iterator

import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import HOST

from ._closed_form import (
    Exponential,
    Gumbel,
    HalfNormal,
    LogNormal,
    LogUniform,
    Normal,
    TruncatedNormal,
    Uniform,
    Weibull,
)
from ._density import UNBOUNDED, Bounds, atoms_among, infer_marginal, just_beyond, keeping_sign
from ._discrete import Constant, Discrete
from ._marginal import Marginal
from ._shaped import Beta, Gamma, Student
from ._truncated import Truncated

Column = Float[np.ndarray, " n"]

# A family may cross zero, for data that do not, with at most this probability.
_WRONG_SIGN = 1e-12
# The Kolmogorov distance beyond which even the best family is no description of a column.
_MOST_MISFIT = 0.1
# Parameters are fitted to this many evenly spaced quantiles, if there are more rows.
_MOST_ROWS = 5000


def parametric_marginal(column: Column, bounds: Bounds = UNBOUNDED) -> Marginal:
    """By the Bayesian information criterion, among families cut to the bounds and the sign.

    No family describes a few levels, or a value that piles up at one end, such as many zeros.
    Those columns, and any that the best family misses by far, get what `infer_marginal` gives them.
    """
    fallback, ordered = infer_marginal(column, bounds), np.sort(column)
    piled = atoms_among(np.unique(column, return_counts=True)[1])[[0, -1]].any()
    if piled or isinstance(fallback, Constant | Discrete):
        return fallback
    limits = keeping_sign(ordered, *bounds)
    best, least = fallback, math.inf
    for parameters, fit in _candidates(ordered, bounds, limits):
        # A family that cannot be fitted to these values is no candidate.
        with (
            warnings.catch_warnings(action="ignore"),
            contextlib.suppress(ValueError, RuntimeError),
        ):
            if not _keeps(marginal := fit(), bounds, limits):
                # Most of a parameter more, so that a family that needs no cut wins a tie.
                marginal, parameters = Truncated(marginal, *limits), parameters + 0.75
            likelihood = float(marginal.log_pdf(column).sum())
            criterion = parameters * math.log(len(column)) - 2 * likelihood
            if -math.inf < criterion < least:
                best, least = marginal, criterion
    below, above = (ordered.searchsorted(ordered, side) for side in ("left", "right"))
    misfit = np.abs(best.cdf(ordered) - (below + above) / (2 * len(ordered))).max()
    return best if misfit < max(_MOST_MISFIT, 2 / len(ordered) ** 0.5) else fallback


def _keeps(marginal: Marginal, bounds: Bounds, limits: Bounds) -> bool:
    low, high = marginal.support
    beyond = HOST.ndtr(marginal.to_normal(np.array(limits)) * [1, -1])[np.isfinite(limits)]
    return bool(bounds[0] <= low and high <= bounds[1] and beyond.sum() < _WRONG_SIGN)


def _candidates(
    ordered: Column, bounds: Bounds, limits: Bounds
) -> Iterator[tuple[float, Callable[[], Marginal]]]:
    """How many parameters each family takes from the data, and its fit by maximum likelihood."""
    from scipy import stats

    stride = -(-len(ordered) // _MOST_ROWS)
    mean, std, few = ordered.mean(), ordered.std(), ordered[stride // 2 :: stride]
    standard, (low, high) = (few - mean) / std, just_beyond(ordered, bounds)
    free_ends = int(np.isinf(bounds).sum())

    def gumbel() -> Marginal:
        loc, scale = stats.gumbel_r.fit(standard)
        return Gumbel(mean + std * (loc + np.euler_gamma * scale), std * scale * np.pi / 6**0.5)

    def student() -> Marginal:
        df, loc, scale = stats.t.fit(standard, 5, loc=np.median(standard), scale=0.7)
        return Student(min(df, 1000), mean + std * loc, std * scale)

    def beta() -> Marginal:
        shares = np.clip((few - low) / (high - low), 0.1 / len(few) ** 2, 1 - 0.1 / len(few) ** 2)
        return Beta(*stats.beta.fit(shares, floc=0, fscale=1)[:2], low, high)  # type: ignore[call-arg]

    def gamma() -> Marginal:
        shape = stats.gamma.fit(few / mean, floc=0)[0]
        return Gamma(shape, scale=mean / shape)

    def weibull() -> Marginal:
        loc, scale = stats.gumbel_r.fit(-np.log(few / mean))
        return Weibull(1 / scale, mean * np.exp(-loc))

    yield 2, lambda: Normal(mean, std)
    yield free_ends, lambda: Uniform(low, high)
    yield from [(2, gumbel), (3, student), (2 + free_ends, beta)]
    if np.isfinite(limits).any():
        # Half a parameter more, so that a cut which removes nothing loses to the plain normal.
        yield 2.5, lambda: _truncated_normal(few, limits)
    if ordered[0] >= 0:
        yield 1, lambda: Exponential(1 / mean)
        yield 1, lambda: HalfNormal(math.hypot(mean, std))
    if ordered[0] > 0:
        logs = np.log(ordered)
        gap = np.exp(np.ptp(logs) / (len(logs) - 1))
        ends = np.where(np.isfinite(bounds), bounds, [ordered[0] / gap, ordered[-1] * gap])
        yield 2, lambda: LogNormal.from_log(logs.mean(), logs.std())
        yield free_ends, lambda: LogUniform(*ends)
        yield from [(2, gamma), (2, weibull)]


def _truncated_normal(values: Column, limits: Bounds) -> Marginal:
    from scipy.optimize import minimize

    mean, std = values.mean(), values.std()

    def marginal(point: Float[np.ndarray, " 2"]) -> Marginal:
        return TruncatedNormal(mean + std * point[0], std * np.exp(point[1]), *limits)

    def misfit(point: Float[np.ndarray, " 2"]) -> float:
        return -marginal(point).log_pdf(values).mean() - np.log(std)

    return marginal(minimize(misfit, [0, 0], bounds=[(-10, 10), (-0.5, 3)]).x)
