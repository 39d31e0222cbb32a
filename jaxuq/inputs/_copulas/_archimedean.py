"""Clayton's, Gumbel's and Frank's copulas, of any number of inputs."""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float

from jaxuq._core.archive import storable
from jaxuq._core.arrays import HOST, Array, Scalar, backend, is_traced
from jaxuq._core.errors import InputError, check_choice

from .._marginal import parameter
from ._base import Columns, Columnwise, scan
from ._generators import ClaytonPair, FrankPair, Generator, GumbelPair, Terms
from ._logits import TINY, hazard_of, logit_of_hazard, logit_of_score, score_of_logit
from ._pairs import Values

# What a counter-clockwise rotation, in degrees, does to the signs of two scores.
ROTATIONS = {0: (1, 1), 90: (-1, 1), 180: (-1, -1), 270: (1, -1)}

_MOST_THETA = 500.0
_MOST_TANGENTS = 12
_ABSENT = -1e30


class _Conditional:
    """The distribution of the next variable, given some whose state is known."""

    def __init__(
        self, generator: Generator, state: Values, given: Any, terms: Terms | None, xp: Any
    ) -> None:
        self.generator, self.state, self.xp = generator, state, xp
        self._rate, self._log_shares = generator.rate(given), None
        if terms is not None:
            terms = terms[:given] if xp is HOST else terms
            self._power = np.arange(len(terms), dtype=float)[:, None]
            logs = terms[:, None] - self._power * state[None]
            self._log_shares = logs - self._log_sum(logs)[0][None]

    def _log_sum(self, logs: Float[Array, "terms n"]) -> tuple[Values, Values]:
        """Of the exponentials; and the mean power under them."""
        top = logs.max(axis=0)
        shares = self.xp.exp(logs - top[None])
        total = shares.sum(axis=0)
        return top + self.xp.log(total), (self._power * shares).sum(axis=0) / total

    def _polynomial_term(self, step: Values) -> tuple[Any, Any]:
        """The hazard's third term, which is concave, and its derivative."""
        if self._log_shares is None:
            return 0.0, 0.0
        xp, decay = self.xp, self._power * step[None]
        far, slope = self._log_sum(self._log_shares - decay)
        lost = (xp.exp(self._log_shares) * xp.expm1(-decay)).sum(axis=0)
        return -xp.where(lost > -0.5, xp.log1p(xp.maximum(lost, -0.6)), far), slope

    def hazard(self, step: Values) -> tuple[Values, Values]:
        own, own_slope = self.generator.hazard(self.state, step, self._rate, self.xp)
        rest, slope = self._polynomial_term(step)
        return own + rest, own_slope + slope

    def step_to(self, hazard: Values) -> Values:
        def by_tangent(step: Values) -> Values:
            """A tangent overstates a concave term, so these steps rise to the answer."""
            rest, slope = self._polynomial_term(step)
            left = self.xp.maximum(hazard - rest + slope * step, TINY)
            return self.generator.step_to(self.state, left, self._rate + slope, self.xp)

        if self._log_shares is None:
            return self.generator.step_to(self.state, hazard, self._rate, self.xp)
        step = 0 * hazard
        if self.xp is not HOST:
            return jax.lax.fori_loop(0, _MOST_TANGENTS, lambda _, step: by_tangent(step), step)
        for _ in range(_MOST_TANGENTS):
            step, before = by_tangent(step), step
            if not (abs(step - before) > 1e-8 * step).any():
                break
        return step


class Archimedean(Columnwise):
    """Every pair of inputs depends alike, with a strength `theta` that can be differentiated."""

    theta: Scalar = eqx.field(converter=parameter)
    rotation: int = eqx.field(static=True, default=0)
    width: int | None = eqx.field(static=True, default=None, kw_only=True, repr=False)

    labels: ClassVar[None] = None  # type: ignore[misc]
    _family: ClassVar[type[Generator]]
    _least_theta: ClassVar[float]

    def __check_init__(self) -> None:
        check_choice("rotation", self.rotation, list(ROTATIONS))
        name, known = type(self).__name__, not is_traced(self.theta)
        if known and (self.theta == 0 or not self._least_theta <= self.theta <= _MOST_THETA):
            raise InputError(
                f"{name}: theta must lie between {self._least_theta:g} and {_MOST_THETA:g}"
                f"{'' if self._least_theta > 0 else ' and not be 0'}, but it is {self.theta}."
                f"{' For negative dependence use rotation=90 or 270.' * (self._least_theta >= 0)}"
            )
        if (self.width or 2) > 2 and self._is_opposed:
            raise InputError(
                f"{name} can describe negative dependence between two inputs, but there are "
                f'{self.width}. Name the two, as in uq.BlockCopula({{("a", "b"): copula}}).'
            )

    @classmethod
    def from_kendall(cls, tau: float, rotation: int = 0) -> Self:
        """The copula with this Kendall's rank correlation between any two inputs."""
        check_choice("rotation", rotation, list(ROTATIONS))
        upright: Any = parameter(tau) * int(np.prod(ROTATIONS[rotation]))
        if not is_traced(upright):
            if not 0 < abs(upright) < 0.99:
                raise InputError(f"tau must lie between -0.99 and 0.99 and not be 0, not {tau}.")
            if upright < 0 <= cls._least_theta:
                needed = "90 or 270" if tau < 0 else "0 or 180"
                raise InputError(f"{cls.__name__}: tau = {tau} needs rotation={needed}.")
        return cls(theta=cls._theta_of(upright), rotation=rotation)  # type: ignore[call-arg]

    @staticmethod
    @abc.abstractmethod
    def _theta_of(tau: Scalar) -> Scalar: ...

    @property
    def _is_opposed(self) -> bool:
        return self.rotation in (90, 270) or (not is_traced(self.theta) and bool(self.theta < 0))

    @property
    def size(self) -> int | None:
        return 2 if self._is_opposed else self.width

    def describe(self, names: Sequence[str] | None = None) -> str:
        return repr(self)

    def parameters(self, names: Sequence[str]) -> dict[str, Scalar]:
        return {"theta": self.theta}

    def in_order_of(self, names: Sequence[str]) -> Self:
        if len(names) < 2:
            raise InputError(f"{type(self).__name__} joins two or more inputs, but there is one.")
        return dataclasses.replace(self, width=len(names))

    def subset(self, columns: Sequence[int]) -> Self | None:
        if len(columns) < 2:
            return None
        rotation = self.rotation if columns[0] < columns[1] else -self.rotation % 360
        return dataclasses.replace(self, rotation=rotation, width=len(columns))

    def _signs(self, width: int, xp: Any) -> Float[Array, "d 1"]:
        first, others = ROTATIONS[self.rotation]
        return xp.where(np.arange(width)[:, None] == 0, first * xp.sign(self.theta), others)

    def _in_turn(
        self, visit: Callable[[_Conditional, Values], tuple[Values, Values]], z: Columns, xp: Any
    ) -> Float[Array, "d-1 n"]:
        """`visit` gives the step and a result for each column's logit but the first."""
        generator, logits = self._family(xp.abs(self.theta)), logit_of_score(z, xp)
        power = np.arange(len(z) - 1, dtype=float)

        def advance(before: Any, row: tuple[Array, Values]) -> tuple[Any, Values]:
            (state, terms), (given, logit) = before, row
            step, result = visit(_Conditional(generator, state, given, terms, xp), logit)
            if terms is not None and (factors := generator.recurrence(given, power)):
                same, lower = (xp.log(xp.maximum(factor, TINY)) for factor in factors)
                terms = xp.logaddexp(same + terms, lower + xp.append(_ABSENT, terms[:-1]))
            return (state + step, terms), result

        has_terms = len(z) > 2 and generator.recurrence(1, power) is not None
        start = generator.state(logits[0], xp), _ABSENT * (power > 0) if has_terms else None
        return scan(advance, start, (np.arange(1, len(z)), logits[1:]), xp)[1]

    def _mapped(self, visit: Callable[..., Any], values: Columns, xp: Any) -> Columns:
        signs = self._signs(len(values), xp)
        later = score_of_logit(self._in_turn(visit, signs * values, xp), xp)
        return xp.concatenate([values[:1], signs[1:] * later])

    def _correlate(self, u: Columns, xp: Any) -> Columns:
        def draw(law: _Conditional, level: Values) -> tuple[Values, Values]:
            step = law.step_to(hazard_of(level, xp))
            return step, law.generator.logit(law.state, step, xp)

        return self._mapped(draw, u, xp)

    def _decorrelate(self, z: Columns, xp: Any) -> Columns:
        def level(law: _Conditional, logit: Values) -> tuple[Values, Values]:
            step = law.generator.step(law.state, logit, xp)
            return step, logit_of_hazard(law.hazard(step)[0], xp)

        return self._mapped(level, z, xp)

    def _log_density(self, z: Columns, xp: Any) -> Float[Array, " n"]:
        def density(law: _Conditional, logit: Values) -> tuple[Values, Values]:
            step = law.generator.step(law.state, logit, xp)
            hazard, slope = law.hazard(step)
            stretch = law.generator.log_stretch(law.state, step, logit, xp)
            return step, xp.log(slope) - hazard + stretch

        return self._in_turn(density, self._signs(len(z), xp) * z, xp).sum(axis=0)


@storable
class ClaytonCopula(Archimedean):
    """Low values come together. `theta` is positive, and independence is its limit at 0.

    `rotation=180` makes it the high values. For two inputs, 90 reverses the first and 270 the
    second, which gives negative dependence.
    """

    _family, _least_theta = ClaytonPair, 0.0

    @staticmethod
    def _theta_of(tau: Scalar) -> Scalar:
        return 2 * tau / (1 - tau)


@storable
class GumbelCopula(Archimedean):
    """High values come together. `theta` is at least 1, which is independence.

    `rotation` is as for `ClaytonCopula`.
    """

    _family, _least_theta = GumbelPair, 1.0

    @staticmethod
    def _theta_of(tau: Scalar) -> Scalar:
        return 1 / (1 - tau)


@storable
class FrankCopula(Archimedean):
    """Dependence in the bulk that fades in both tails. For two inputs `theta` may be negative."""

    _family, _least_theta = FrankPair, -_MOST_THETA

    @staticmethod
    def _theta_of(tau: Scalar) -> Scalar:
        xp = backend(tau)
        target = xp.abs(tau)
        nodes, weights = np.polynomial.legendre.leggauss(96)
        theta = 9 * target
        # Kendall's tau is concave in theta, so Newton's steps rise to the answer.
        for _ in range(14):
            half = xp.append((nodes + 1) * theta / 4, theta / 2)
            excess = xp.where(half < 1e-2, half**2 / 3 - half**4 / 45, half / xp.tanh(half) - 1)
            reached = 2 * (weights @ excess[:-1]) / theta
            theta = theta + (target - reached) / (4 * excess[-1] / theta**2 - 2 * reached / theta)
        return xp.sign(tau) * theta
