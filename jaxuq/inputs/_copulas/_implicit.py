"""Pairs whose quantiles must be solved for: Joe's, the BB families and Tawn's.

`VineCopula.from_data` does not select them, but pyvinecopulib does by default. Each gives its
conditional distribution as a hazard, a sum of positive terms that keeps its digits in both tails.
"""

import abc
import math
from typing import Any

import equinox as eqx
import numpy as np

from jaxuq._core.archive import storable
from jaxuq._core.arrays import Scalar

from ._base import scan
from ._logits import (
    FARTHEST_LOGIT,
    TINY,
    bounded,
    hazard_of,
    log_expm1,
    log_expm1_exp,
    log_softplus,
    logit_of_hazard,
    softplus,
    tails,
)
from ._pairs import Pair, Values

_HALVINGS = FARTHEST_LOGIT / 2.0 ** np.arange(1, 23)


class _Implicit(Pair):
    in_logits = True

    @abc.abstractmethod
    def _hazard(self, first: Values, second: Values, xp: Any) -> tuple[Values, Values]:
        """And the logarithm of how fast it falls with the first variable's probability."""

    def conditional(self, first: Values, second: Values, xp: Any) -> Values:
        return logit_of_hazard(self._hazard(first, second, xp)[0], xp)

    def log_density(self, first: Values, second: Values, xp: Any) -> Values:
        hazard, log_slope = self._hazard(first, second, xp)
        return log_slope - hazard

    def quantile(self, level: Values, second: Values, xp: Any) -> Values:
        def bisect(first: Values, move: Scalar) -> tuple[Values, None]:
            return first + move * xp.sign(level - self.conditional(first, second, xp)), None

        def polish(first: Values, reach: Scalar) -> tuple[Values, None]:
            """Newton's step, which also gives the solution its derivatives."""
            hazard, log_slope = self._hazard(first, second, xp)
            reached = logit_of_hazard(hazard, xp)
            # The derivative of one logit by the other is the density times u (1 - u) / h (1 - h).
            log_rise = log_slope + first - 2 * softplus(first, xp) + softplus(reached, xp)
            move = (level - reached) * xp.exp(-bounded(log_rise, xp))
            return first + xp.clip(move, -reach, reach), None

        first = scan(bisect, xp.zeros_like(level), _HALVINGS, xp)[0]
        return scan(polish, first, np.full(2, 2 * _HALVINGS[-1]), xp)[0]


@storable
class NestedPair(_Implicit):
    """Clayton's or Joe's generator with `theta`, around Gumbel's or Clayton's with `delta`.

    Arguments of generators are held as logarithms. `share` below 1 tempers Joe's upper tail.
    """

    theta: Scalar
    delta: Scalar
    share: Scalar
    log_offset: Scalar
    family: str = eqx.field(static=True)

    @classmethod
    def of(cls, family: str, theta: float, second: float = 1.0) -> "NestedPair":
        delta, share = (1.0, second) if family == "BB8" else (second, 1.0)
        offset = -math.log1p(-((1 - share) ** theta))
        log_offset = math.log(offset) if offset else -1e30
        return cls(max(theta, 1e-10), delta, share, log_offset, family)

    def _argument(self, logit: Values, xp: Any) -> tuple[Values, Values]:
        """Of the outer generator, for this probability; and the logarithm of its slope."""
        theta, share = self.theta, self.share
        if self.family == "BB1":
            hazard = hazard_of(logit, xp)
            return log_expm1(theta * hazard, xp), xp.log(theta) + (theta + 1) * hazard
        below, above = tails(logit, xp)
        hazard = xp.log1p(share * below / (1 - share + share * above))
        gap = xp.log(1 - share + TINY)
        left = xp.log(TINY - xp.expm1(-theta * softplus(xp.log(share * above) - gap, xp)))
        log_odds = log_expm1(theta * hazard, xp)
        return log_softplus(left - log_odds, xp), xp.log(theta * share) + hazard - log_odds

    def _outer(self, start: Values, rise: Values, xp: Any) -> tuple[Values, Values]:
        """The outer generator's hazard when its argument rises, and the logarithm of its slope."""
        if self.family == "BB1":
            step, rate = softplus(rise - softplus(start, xp), xp), 1 / self.theta + 1
            return rate * step, xp.log(rate) - softplus(start, xp) - step
        start, rate = xp.logaddexp(start, self.log_offset), 1 - 1 / self.theta
        ratio = log_expm1_exp(rise, xp) - xp.exp(rise) - log_expm1_exp(start, xp)
        slope = xp.log(rate + TINY) - log_expm1_exp(xp.logaddexp(start, rise), xp)
        return xp.exp(rise) + rate * softplus(ratio, xp), softplus(slope, xp)

    def _hazard(self, first: Values, second: Values, xp: Any) -> tuple[Values, Values]:
        (own, stretch), other = self._argument(first, xp), self._argument(second, xp)[0]
        delta, log_delta = self.delta, xp.log(self.delta)
        if self.family == "BB7":
            log_step = log_softplus(log_expm1_exp(log_delta + own, xp) - delta * xp.exp(other), xp)
            rise, inner, inner_slope = log_step - log_delta, xp.exp(log_step), log_delta
            stretch = stretch + delta * (xp.exp(own) - xp.exp(other)) - inner
        else:
            log_step = log_softplus(delta * (own - other), xp) - log_delta
            step, rise = xp.exp(log_step), other + log_expm1_exp(log_step, xp)
            inner = (delta - 1) * step
            inner_slope = xp.where(delta > 1, xp.log(delta - 1 + TINY), -1e30) - other - step
            stretch = stretch + (delta - 1) * (own - other - step)
        outer, outer_slope = self._outer(other, rise, xp)
        return outer + inner, xp.logaddexp(outer_slope, inner_slope) + stretch

    def describe(self) -> str:
        second = self.share if self.family == "BB8" else self.delta
        return f"{self.family}({self.theta:.3g}{f', {second:.3g}' * (self.family != 'Joe')})"


@storable
class TawnPair(_Implicit):
    """Gumbel's copula on a share of each variable's hazard, and independence on the rest."""

    first_share: Scalar
    second_share: Scalar
    theta: Scalar

    def swapped(self) -> "TawnPair":
        return TawnPair(self.second_share, self.first_share, self.theta)

    def _hazard(self, first: Values, second: Values, xp: Any) -> tuple[Values, Values]:
        theta, share, own = self.theta, self.second_share, hazard_of(first, xp)
        other = share * hazard_of(second, xp)
        log_ratio = xp.log(self.first_share * own) - xp.log(other)
        step = softplus(theta * log_ratio, xp) / theta
        kept = share * xp.exp((1 - theta) * step)
        whole, grown = 1 - share + kept + TINY, other * xp.expm1(step)
        lost = xp.log1p(-share * xp.expm1((1 - theta) * step) / whole)
        joint = xp.log(grown + other + (theta - 1) * kept / whole) + theta * (log_ratio - step)
        slope = xp.logaddexp(xp.log(1 - self.first_share + TINY), joint - xp.log(own))
        return (1 - self.first_share) * own + grown + lost, slope + own

    def describe(self) -> str:
        return f"Tawn({self.first_share:.3g}, {self.second_share:.3g}, {self.theta:.3g})"
