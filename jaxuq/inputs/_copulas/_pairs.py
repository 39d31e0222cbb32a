"""The copulas of two variables from which a vine is built, and the elliptical ones among them."""

import abc
from typing import Any, ClassVar, Self

import equinox as eqx
from jaxtyping import Float

from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array, Scalar

from .._tabulated import Tabulated
from ._student import student_table, t_log_density, t_of_score

Values = Float[Array, " n"]


class Pair(eqx.Module):
    """Values and probabilities are all logits, or all normal scores, as suits the formulas."""

    in_logits: ClassVar[bool]

    @abc.abstractmethod
    def conditional(self, first: Values, second: Values, xp: Any) -> Values:
        """The probability that the first variable is at most `first`, given the second."""

    @abc.abstractmethod
    def quantile(self, level: Values, second: Values, xp: Any) -> Values:
        """The `first` whose `conditional` is `level`."""

    @abc.abstractmethod
    def log_density(self, first: Values, second: Values, xp: Any) -> Values: ...

    @abc.abstractmethod
    def describe(self) -> str: ...

    def swapped(self) -> Self:
        """With the two variables in each other's places."""
        return self


@storable
class GaussianPair(Pair):
    rho: Scalar

    in_logits = False

    def conditional(self, first: Values, second: Values, xp: Any) -> Values:
        return (first - self.rho * second) / xp.sqrt(1 - self.rho**2)

    def quantile(self, level: Values, second: Values, xp: Any) -> Values:
        return self.rho * second + xp.sqrt(1 - self.rho**2) * level

    def log_density(self, first: Values, second: Values, xp: Any) -> Values:
        return (first**2 - self.conditional(first, second, xp) ** 2 - xp.log(1 - self.rho**2)) / 2

    def describe(self) -> str:
        return f"Gaussian({self.rho:.3g})"


@storable
class StudentPair(Pair):
    rho: Scalar
    df: Scalar
    alone: Tabulated
    given: Tabulated

    in_logits = False

    @classmethod
    def of(cls, rho: float, df: float) -> "StudentPair":
        return cls(rho, df, student_table(df), student_table(df + 1))

    def _centre_and_spread(self, second: Values, xp: Any) -> tuple[Values, Values]:
        t = t_of_score(self.alone, second, xp)
        return self.rho * t, xp.sqrt((self.df + t**2) * ((1 - self.rho**2) / (self.df + 1)))

    def conditional(self, first: Values, second: Values, xp: Any) -> Values:
        centre, spread = self._centre_and_spread(second, xp)
        return self.given._to_normal((t_of_score(self.alone, first, xp) - centre) / spread, xp)

    def quantile(self, level: Values, second: Values, xp: Any) -> Values:
        centre, spread = self._centre_and_spread(second, xp)
        return self.alone._to_normal(centre + spread * t_of_score(self.given, level, xp), xp)

    def log_density(self, first: Values, second: Values, xp: Any) -> Values:
        a, b = t_of_score(self.alone, first, xp), t_of_score(self.alone, second, xp)
        joint = t_log_density(b**2 + (a - self.rho * b) ** 2 / (1 - self.rho**2), self.df, 2, xp)
        apart = t_log_density(a**2, self.df, 1, xp) + t_log_density(b**2, self.df, 1, xp)
        return joint - apart - xp.log(1 - self.rho**2) / 2

    def describe(self) -> str:
        return f"Student({self.rho:.3g}, df={self.df:.3g})"
