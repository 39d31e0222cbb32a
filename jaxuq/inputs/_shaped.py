"""Gamma, beta and Student marginals, whose quantiles have no closed form.

Each scales a table of its standard form, which is far quicker to sample and to compile than
iterating on the incomplete gamma or beta function. The shape parameters are therefore fixed
numbers, while locations and scales can be traced.
"""

import abc
import math
from functools import partial
from typing import Any

import equinox as eqx

from jaxuq._core.archive import storable
from jaxuq._core.arrays import HOST, Array, Scalar
from jaxuq._core.errors import InputError

from ._marginal import Marginal, confine, parameter
from ._tabulated import Tabulated


def _shape(name: str, value: Any) -> float:
    number = parameter(value)
    if not isinstance(number, float):
        raise InputError(f"{name} must be a plain number: it cannot be traced or differentiated.")
    if number <= 0:
        raise InputError(f"{name} must be positive, not {number}.")
    return number


class _Scaled(Marginal):
    standard: eqx.AbstractVar[Tabulated]

    @abc.abstractmethod
    def _affine(self) -> tuple[Scalar, Scalar]: ...

    @abc.abstractmethod
    def _standard_log_pdf(self, z: Any, xp: Any) -> Array: ...

    def _from_normal(self, u: Any, xp: Any) -> Array:
        loc, scale = self._affine()
        return confine(loc + scale * self.standard._from_normal(u, xp), *self.support, xp)

    def _to_normal(self, x: Any, xp: Any) -> Array:
        loc, scale = self._affine()
        return self.standard._to_normal((x - loc) / scale, xp)

    def _log_pdf(self, x: Any, xp: Any) -> Array:
        loc, scale = self._affine()
        return self._standard_log_pdf((x - loc) / scale, xp) - xp.log(scale)


@storable
class Gamma(_Scaled):
    """`Gamma(shape, scale=...)` or `Gamma(shape, rate=...)`: conventions differ, so name it."""

    shape: float
    scale: Scalar
    standard: Tabulated = eqx.field(repr=False)

    def __init__(
        self, shape: float, *, scale: Scalar | None = None, rate: Scalar | None = None
    ) -> None:
        if (scale is None) == (rate is None):
            raise InputError("Gamma takes either scale= or rate=.")
        self.shape = _shape("Gamma: shape", shape)
        if isinstance(rate, int | float) and rate <= 0:
            raise InputError(f"Gamma: rate must be positive, not {rate}.")
        self.scale = parameter(scale) if rate is None else 1 / parameter(rate)
        curves = HOST.gammaincinv, HOST.gammainccinv, HOST.gammainc, HOST.gammaincc
        lower, upper, cdf, sf = (partial(curve, self.shape) for curve in curves)
        self.standard = Tabulated.from_quantiles(lower, upper, cdf, sf, (0, math.inf))

    def __check_init__(self) -> None:
        self._require_positive("scale")

    @property
    def support(self) -> tuple[Scalar, Scalar]:
        return 0.0, math.inf

    def _affine(self) -> tuple[Scalar, Scalar]:
        return 0.0, self.scale

    def _standard_log_pdf(self, z: Any, xp: Any) -> Array:
        return xp.xlogy(self.shape - 1, z) - z - xp.gammaln(self.shape)


@storable
class Beta(_Scaled):
    """The beta distribution, stretched over [low, high]."""

    alpha: float
    beta: float
    low: Scalar
    high: Scalar
    standard: Tabulated = eqx.field(repr=False)

    def __init__(self, alpha: float, beta: float, low: Scalar = 0.0, high: Scalar = 1.0) -> None:
        self.alpha, self.beta = _shape("Beta: alpha", alpha), _shape("Beta: beta", beta)
        self.low, self.high = parameter(low), parameter(high)
        curves = HOST.betaincinv, HOST.betainccinv, HOST.betainc, HOST.betaincc
        lower, upper, cdf, sf = (partial(curve, self.alpha, self.beta) for curve in curves)
        self.standard = Tabulated.from_quantiles(lower, upper, cdf, sf, (0, 1))

    def __check_init__(self) -> None:
        self._require(lambda: self.low < self.high, "low must be below high")

    @property
    def support(self) -> tuple[Scalar, Scalar]:
        return self.low, self.high

    def _affine(self) -> tuple[Scalar, Scalar]:
        return self.low, self.high - self.low

    def _standard_log_pdf(self, z: Any, xp: Any) -> Array:
        a, b = self.alpha, self.beta
        return xp.xlogy(a - 1, z) + xp.xlog1py(b - 1, -z) - xp.betaln(a, b)


@storable
class Student(_Scaled):
    """Student's t with `df` degrees of freedom, shifted by `loc` and stretched by `scale`."""

    df: float
    loc: Scalar
    scale: Scalar
    standard: Tabulated = eqx.field(repr=False)

    def __init__(self, df: float, loc: Scalar = 0.0, scale: Scalar = 1.0) -> None:
        self.df = _shape("Student: df", df)
        self.loc, self.scale = parameter(loc), parameter(scale)
        lower, cdf = partial(HOST.stdtrit, self.df), partial(HOST.stdtr, self.df)
        self.standard = Tabulated.from_quantiles(
            lower, lambda q: -lower(q), cdf, lambda x: cdf(-x), (-math.inf, math.inf)
        )

    def __check_init__(self) -> None:
        self._require_positive("scale")

    def _affine(self) -> tuple[Scalar, Scalar]:
        return self.loc, self.scale

    def _standard_log_pdf(self, z: Any, xp: Any) -> Array:
        df = self.df
        return -(df + 1) / 2 * xp.log1p(z**2 / df) - xp.log(df) / 2 - xp.betaln(df / 2, 0.5)
