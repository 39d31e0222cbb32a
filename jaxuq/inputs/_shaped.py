"""Gamma, beta and Student marginals, whose quantiles have no closed form.

Each scales a table of its standard form, which is far quicker to sample and to compile than
iterating on the incomplete gamma or beta function. A traced shape parameter has its table made
by a callback.
"""

import abc
import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import equinox as eqx
import numpy as np

from jaxuq._core.archive import storable
from jaxuq._core.arrays import HOST, Array, Scalar
from jaxuq._core.errors import InputError

from ._following import table_following, table_of
from ._marginal import Marginal, confine, parameter
from ._tabulated import Tabulated


def _shape(name: str, value: Any) -> Scalar:
    number = parameter(value)
    if isinstance(number, float) and number <= 0:
        raise InputError(f"{name} must be positive, not {number}.")
    return number


def _gamma_tails(shape: float, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return HOST.gammainc(shape, z), HOST.gammaincc(shape, z)


def _beta_tails(alpha: float, beta: float, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return HOST.betainc(alpha, beta, z), HOST.betaincc(alpha, beta, z)


def student_tails(df: float, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return HOST.stdtr(df, z), HOST.stdtr(df, -z)


def _gamma_table(shape: float) -> Tabulated:
    curves = HOST.gammaincinv, HOST.gammainccinv, HOST.gammainc, HOST.gammaincc
    lower, upper, cdf, sf = (partial(curve, shape) for curve in curves)
    return Tabulated.from_quantiles(lower, upper, cdf, sf, (0, math.inf))


def _beta_table(alpha: float, beta: float) -> Tabulated:
    curves = HOST.betaincinv, HOST.betainccinv, HOST.betainc, HOST.betaincc
    lower, upper, cdf, sf = (partial(curve, alpha, beta) for curve in curves)
    return Tabulated.from_quantiles(lower, upper, cdf, sf, (0, 1))


def _student_table(df: float) -> Tabulated:
    lower, cdf = partial(HOST.stdtrit, df), partial(HOST.stdtr, df)
    return Tabulated.from_quantiles(
        lower, lambda q: -lower(q), cdf, lambda x: cdf(-x), (-math.inf, math.inf)
    )


class _Scaled(Marginal):
    standard: eqx.AbstractVar[Tabulated]

    @abc.abstractmethod
    def _table(self) -> Tabulated:
        """`standard`, with its derivatives by the shape parameters."""

    @abc.abstractmethod
    def _affine(self) -> tuple[Scalar, Scalar]: ...

    @abc.abstractmethod
    def _standard_log_pdf(self, z: Any, xp: Any) -> Array: ...

    def _from_normal(self, u: Any, xp: Any) -> Array:
        loc, scale = self._affine()
        return confine(loc + scale * self._table()._from_normal(u, xp), *self.support, xp)

    def _to_normal(self, x: Any, xp: Any) -> Array:
        loc, scale = self._affine()
        return self._table()._to_normal((x - loc) / scale, xp)

    def _log_pdf(self, x: Any, xp: Any) -> Array:
        loc, scale = self._affine()
        return self._standard_log_pdf((x - loc) / scale, xp) - xp.log(scale)


@storable
class Gamma(_Scaled):
    """`Gamma(shape, scale=...)` or `Gamma(shape, rate=...)`: conventions differ, so name it."""

    shape: Scalar
    scale: Scalar
    standard: Tabulated = eqx.field(repr=False)
    by_rate: bool = eqx.field(static=True, repr=False)

    def __init__(
        self, shape: Scalar, *, scale: Scalar | None = None, rate: Scalar | None = None
    ) -> None:
        if (scale is None) == (rate is None):
            raise InputError("Gamma takes either scale= or rate=.")
        self.shape = _shape("Gamma: shape", shape)
        if isinstance(rate, int | float) and rate <= 0:
            raise InputError(f"Gamma: rate must be positive, not {rate}.")
        self.scale = parameter(scale) if rate is None else 1 / parameter(rate)
        self.standard, self.by_rate = table_of(_gamma_table, self.shape), rate is not None

    def __check_init__(self) -> None:
        self._require_positive("scale")

    @property
    def support(self) -> tuple[Scalar, Scalar]:
        return 0.0, math.inf

    @property
    def parameters(self) -> dict[str, Scalar]:
        return {"shape": self.shape, "rate": 1 / self.scale} if self.by_rate else super().parameters

    def with_parameters(self, values: Mapping[str, Scalar]) -> Marginal:
        scale = 1 / values["rate"] if self.by_rate else values["scale"]
        return super().with_parameters({"shape": values["shape"], "scale": scale})

    def _table(self) -> Tabulated:
        return table_following(self.standard, _gamma_tails, self.shape)

    def _affine(self) -> tuple[Scalar, Scalar]:
        return 0.0, self.scale

    def _standard_log_pdf(self, z: Any, xp: Any) -> Array:
        return xp.xlogy(self.shape - 1, z) - z - xp.gammaln(self.shape)


@storable
class Beta(_Scaled):
    """The beta distribution, stretched over [low, high]."""

    alpha: Scalar
    beta: Scalar
    low: Scalar
    high: Scalar
    standard: Tabulated = eqx.field(repr=False)

    def __init__(self, alpha: Scalar, beta: Scalar, low: Scalar = 0.0, high: Scalar = 1.0) -> None:
        self.alpha, self.beta = _shape("Beta: alpha", alpha), _shape("Beta: beta", beta)
        self.low, self.high = parameter(low), parameter(high)
        self.standard = table_of(_beta_table, self.alpha, self.beta)

    def __check_init__(self) -> None:
        self._require(lambda: self.low < self.high, "low must be below high")

    @property
    def support(self) -> tuple[Scalar, Scalar]:
        return self.low, self.high

    def _table(self) -> Tabulated:
        return table_following(self.standard, _beta_tails, self.alpha, self.beta)

    def _affine(self) -> tuple[Scalar, Scalar]:
        return self.low, self.high - self.low

    def _standard_log_pdf(self, z: Any, xp: Any) -> Array:
        a, b = self.alpha, self.beta
        return xp.xlogy(a - 1, z) + xp.xlog1py(b - 1, -z) - xp.betaln(a, b)


@storable
class Student(_Scaled):
    """Student's t with `df` degrees of freedom, shifted by `loc` and stretched by `scale`."""

    df: Scalar
    loc: Scalar
    scale: Scalar
    standard: Tabulated = eqx.field(repr=False)

    def __init__(self, df: Scalar, loc: Scalar = 0.0, scale: Scalar = 1.0) -> None:
        self.df = _shape("Student: df", df)
        self.loc, self.scale = parameter(loc), parameter(scale)
        self.standard = table_of(_student_table, self.df)

    def __check_init__(self) -> None:
        self._require_positive("scale")

    def _table(self) -> Tabulated:
        return table_following(self.standard, student_tails, self.df)

    def _affine(self) -> tuple[Scalar, Scalar]:
        return self.loc, self.scale

    def _standard_log_pdf(self, z: Any, xp: Any) -> Array:
        df = self.df
        return -(df + 1) / 2 * xp.log1p(z**2 / df) - xp.log(df) / 2 - xp.betaln(df / 2, 0.5)
