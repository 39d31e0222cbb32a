"""Archimedean families, in a form that keeps its digits in both tails.

With the generator psi, a variable given k others has the distribution function
psi^(k)(s + t) / psi^(k)(s), where t is its own inverse generator and s the sum of theirs. Each
family has a `state`, a rising function of s, which the variable moves by a `step`. Minus the
logarithm of that ratio, the hazard, is then a sum of terms that are all positive:

    growth(state) expm1(step) + rate(k) step + log(P(state) / P(state + step)),

where P is a polynomial of degree k - 1 in exp(-state), and so is constant for a pair.
"""

import abc
from typing import Any

from jaxtyping import Float

from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array, Scalar

from ._logits import TINY, bounded, hazard_of, log_expm1, logit_of_hazard, softplus, tails
from ._pairs import Pair, Values

Terms = Float[Array, " terms"]

_HALLEY_STEPS = 4


class Generator(Pair):
    theta: Scalar

    in_logits = True

    @abc.abstractmethod
    def state(self, logit: Values, xp: Any) -> Values:
        """After the first variable."""

    @abc.abstractmethod
    def step(self, state: Values, logit: Values, xp: Any) -> Values: ...

    @abc.abstractmethod
    def logit(self, state: Values, step: Values, xp: Any) -> Values:
        """The inverse of `step`."""

    @abc.abstractmethod
    def log_stretch(self, state: Values, step: Values, logit: Values, xp: Any) -> Values:
        """Of the step with respect to the variable's probability."""

    @abc.abstractmethod
    def rate(self, given: Any) -> Scalar: ...

    def recurrence(self, given: Any, power: Terms) -> tuple[Terms, Terms] | None:
        """The next P's coefficient is a times this one's plus b times that of the power below."""
        return None

    def hazard(self, state: Values, step: Values, rate: Any, xp: Any) -> tuple[Values, Any]:
        """Its first two terms, and their derivative."""
        return rate * step, rate

    def step_to(self, state: Values, hazard: Values, rate: Any, xp: Any) -> Values:
        """The inverse of `hazard`."""
        return hazard / rate

    def conditional(self, first: Values, second: Values, xp: Any) -> Values:
        state = self.state(second, xp)
        hazard = self.hazard(state, self.step(state, first, xp), self.rate(1), xp)[0]
        return logit_of_hazard(hazard, xp)

    def quantile(self, level: Values, second: Values, xp: Any) -> Values:
        state = self.state(second, xp)
        return self.logit(state, self.step_to(state, hazard_of(level, xp), self.rate(1), xp), xp)

    def log_density(self, first: Values, second: Values, xp: Any) -> Values:
        state = self.state(second, xp)
        step = self.step(state, first, xp)
        hazard, slope = self.hazard(state, step, self.rate(1), xp)
        return xp.log(slope) - hazard + self.log_stretch(state, step, first, xp)

    def describe(self) -> str:
        return f"{type(self).__name__.removesuffix('Pair')}({self.theta:.3g})"


@storable
class ClaytonPair(Generator):
    """psi(s) = (1 + s)^(-1 / theta), and the state is log(1 + s)."""

    def state(self, logit: Values, xp: Any) -> Values:
        return self.theta * hazard_of(logit, xp)

    def step(self, state: Values, logit: Values, xp: Any) -> Values:
        return softplus(log_expm1(self.state(logit, xp), xp) - state, xp)

    def logit(self, state: Values, step: Values, xp: Any) -> Values:
        return logit_of_hazard(softplus(state + log_expm1(step, xp), xp) / self.theta, xp)

    def log_stretch(self, state: Values, step: Values, logit: Values, xp: Any) -> Values:
        return xp.log(self.theta) + (self.theta + 1) * hazard_of(logit, xp) - state - step

    def rate(self, given: Any) -> Scalar:
        return 1 / self.theta + given


@storable
class GumbelPair(Generator):
    """psi(s) = exp(-s^(1 / theta)), and the state is log(s) / theta."""

    def state(self, logit: Values, xp: Any) -> Values:
        return xp.log(hazard_of(logit, xp))

    def step(self, state: Values, logit: Values, xp: Any) -> Values:
        return softplus(self.theta * (self.state(logit, xp) - state), xp) / self.theta

    def logit(self, state: Values, step: Values, xp: Any) -> Values:
        return logit_of_hazard(xp.exp(state + log_expm1(self.theta * step, xp) / self.theta), xp)

    def log_stretch(self, state: Values, step: Values, logit: Values, xp: Any) -> Values:
        own = hazard_of(logit, xp)
        return (self.theta - 1) * xp.log(own) + own - self.theta * (state + step)

    def rate(self, given: Any) -> Scalar:
        return given * (self.theta - 1)

    def recurrence(self, given: Any, power: Terms) -> tuple[Terms, Terms]:
        return 1 + 0 * power, self.rate(given) + power - 1

    def hazard(self, state: Values, step: Values, rate: Any, xp: Any) -> tuple[Values, Any]:
        growth = xp.exp(state)
        grown = growth * xp.expm1(step)
        return grown + rate * step, grown + growth + rate

    def step_to(self, state: Values, hazard: Values, rate: Any, xp: Any) -> Values:
        growth = xp.exp(state)
        # Each term alone bounds the step from above.
        step = xp.minimum(hazard / (growth + rate), xp.log(hazard + growth) - state + 1e-12)
        for _ in range(_HALLEY_STEPS):
            grown = growth * xp.expm1(step)
            slope = grown + growth + rate
            newton = (grown + rate * step - hazard) / slope
            step = step - newton / (1 - newton * (grown + growth) / (2 * slope))
        return step


@storable
class FrankPair(Generator):
    """psi(s) = -log(1 - w) / theta with w = (1 - exp(-theta)) exp(-s); the state is -logit(w).

    `theta` is positive: a negative one is the same copula with one variable reversed.
    """

    def state(self, logit: Values, xp: Any) -> Values:
        return -log_expm1(self.theta * tails(logit, xp)[0], xp)

    def step(self, state: Values, logit: Values, xp: Any) -> Values:
        below, above = tails(logit, xp)
        own = xp.log(TINY - xp.expm1(-self.theta * above)) - log_expm1(self.theta * below, xp)
        return softplus(own + softplus(-state, xp), xp)

    def logit(self, state: Values, step: Values, xp: Any) -> Values:
        share, rest = tails(bounded(log_expm1(step, xp) - softplus(-state, xp), xp), xp)
        below = xp.log1p(-xp.expm1(-self.theta) * rest / (share + xp.exp(-self.theta) * rest))
        above = xp.log1p(xp.expm1(self.theta) * share)
        return bounded(xp.log(below) - xp.log(above), xp)

    def log_stretch(self, state: Values, step: Values, logit: Values, xp: Any) -> Values:
        scaled = self.theta * tails(logit, xp)[0]
        constant = xp.log(-self.theta * xp.expm1(-self.theta))
        return constant + scaled - 2 * log_expm1(scaled, xp) + softplus(-state, xp) - step

    def rate(self, given: Any) -> Scalar:
        return 1.0

    def recurrence(self, given: Any, power: Terms) -> tuple[Terms, Terms]:
        return power + 1, power
