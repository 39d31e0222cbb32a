"""Marginals whose maps have closed forms. They are differentiable in their parameters too."""

import math
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import numpy as np

from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array, Scalar, backend

from ._marginal import LOG_SQRT_2PI, Marginal, TwoTailed, bound, confine, normal_score, parameter


@storable
class Uniform(TwoTailed):
    low: Scalar = eqx.field(converter=parameter)
    high: Scalar = eqx.field(converter=parameter)

    def __check_init__(self) -> None:
        self._require(lambda: self.low < self.high, "low must be below high")

    @property
    def support(self) -> tuple[Scalar, Scalar]:
        return self.low, self.high

    def _tails(self, x: Any, xp: Any) -> tuple[Array, Array]:
        return (x - self.low) / (self.high - self.low), (self.high - x) / (self.high - self.low)

    def _quantile(self, p: Any, xp: Any) -> Array:
        return self.low + p * (self.high - self.low)

    def _upper_quantile(self, q: Any, xp: Any) -> Array:
        return self.high - q * (self.high - self.low)

    def _log_pdf(self, x: Any, xp: Any) -> Array:
        return 0 * x - xp.log(self.high - self.low)


@storable
class LogUniform(TwoTailed):
    """Uniform in the logarithm; `low` and `high` bound the variable itself."""

    low: Scalar = eqx.field(converter=parameter)
    high: Scalar = eqx.field(converter=parameter)

    def __check_init__(self) -> None:
        self._require_positive("low")
        self._require(lambda: self.low < self.high, "low must be below high")

    @property
    def support(self) -> tuple[Scalar, Scalar]:
        return self.low, self.high

    def _width(self, xp: Any) -> Array:
        return xp.log(self.high / self.low)

    def _tails(self, x: Any, xp: Any) -> tuple[Array, Array]:
        return xp.log(x / self.low) / self._width(xp), xp.log(self.high / x) / self._width(xp)

    def _quantile(self, p: Any, xp: Any) -> Array:
        return confine(self.low * xp.exp(p * self._width(xp)), self.low, self.high, xp)

    def _upper_quantile(self, q: Any, xp: Any) -> Array:
        return self.high * xp.exp(-q * self._width(xp))

    def _log_pdf(self, x: Any, xp: Any) -> Array:
        return -xp.log(x * self._width(xp))


@storable
class Normal(Marginal):
    mean: Scalar = eqx.field(converter=parameter)
    std: Scalar = eqx.field(converter=parameter)

    def __check_init__(self) -> None:
        self._require_positive("std")

    def _from_normal(self, u: Any, xp: Any) -> Array:
        return self.mean + self.std * u

    def _to_normal(self, x: Any, xp: Any) -> Array:
        return (x - self.mean) / self.std

    def _log_pdf(self, x: Any, xp: Any) -> Array:
        return -0.5 * self._to_normal(x, xp) ** 2 - xp.log(self.std) - LOG_SQRT_2PI


class _Positive(Marginal):
    @property
    def support(self) -> tuple[Scalar, Scalar]:
        return 0.0, math.inf


@storable
class LogNormal(_Positive):
    """`mean` and `std` are those of the variable itself; see also `from_log`."""

    mean: Scalar = eqx.field(converter=parameter)
    std: Scalar = eqx.field(converter=parameter)
    by_log: bool = eqx.field(static=True, default=False, kw_only=True, repr=False)

    def __check_init__(self) -> None:
        self._require_positive("mean", "std")

    @classmethod
    def from_log(cls, log_mean: Scalar, log_std: Scalar) -> "LogNormal":
        """The variable whose logarithm is normal with this mean and standard deviation."""
        xp = backend(Normal(log_mean, log_std))
        mean = xp.exp(log_mean + log_std**2 / 2)
        return cls(mean, mean * xp.sqrt(xp.expm1(log_std**2)), by_log=True)

    @property
    def parameters(self) -> dict[str, Scalar]:
        names = ("log_mean", "log_std") if self.by_log else ("mean", "std")
        return {name: getattr(self, name) for name in names}

    def with_parameters(self, values: Mapping[str, Scalar]) -> Marginal:
        return self.from_log(**values) if self.by_log else super().with_parameters(values)

    @property
    def log_std(self) -> Scalar:
        return backend(self).log1p((self.std / self.mean) ** 2) ** 0.5

    @property
    def log_mean(self) -> Scalar:
        return backend(self).log(self.mean) - self.log_std**2 / 2

    def _from_normal(self, u: Any, xp: Any) -> Array:
        return xp.exp(self.log_mean + self.log_std * u)

    def _to_normal(self, x: Any, xp: Any) -> Array:
        return (xp.log(xp.maximum(x, 0)) - self.log_mean) / self.log_std

    def _log_pdf(self, x: Any, xp: Any) -> Array:
        density = -0.5 * self._to_normal(x, xp) ** 2 - xp.log(x * self.log_std) - LOG_SQRT_2PI
        return xp.where(x == 0, -np.inf, density)


@storable
class TruncatedNormal(Marginal):
    """A normal cut to [low, high]; `loc` and `scale` are its mean and std before the cut."""

    loc: Scalar = eqx.field(converter=parameter)
    scale: Scalar = eqx.field(converter=parameter)
    low: Scalar = eqx.field(converter=bound, default=-math.inf)
    high: Scalar = eqx.field(converter=bound, default=math.inf)

    def __check_init__(self) -> None:
        self._require_positive("scale")
        self._require(lambda: self.low < self.high, "low must be below high")
        self._require(
            lambda: self.low - self.loc < 30 * self.scale > self.loc - self.high,
            "the interval must come within 30 scales of loc",
        )

    @property
    def support(self) -> tuple[Scalar, Scalar]:
        return self.low, self.high

    def _ends(self, xp: Any) -> tuple[Any, Any]:
        # Nothing lies beyond 40 scales, and an infinite end would make derivatives NaN.
        reach = self.loc - 40 * self.scale, self.loc + 40 * self.scale
        low, high = ((confine(end, *reach, xp) - self.loc) / self.scale for end in self.support)
        return low, high

    def _from_normal(self, u: Any, xp: Any) -> Array:
        return self._between(xp.ndtr(u), xp.ndtr(-u), xp)

    def _quantile(self, p: Any, xp: Any) -> Array:
        return self._between(p, 1 - p, xp)

    def _between(self, p: Any, q: Any, xp: Any) -> Array:
        a, b = self._ends(xp)
        z = normal_score(xp.ndtr(a) * q + xp.ndtr(b) * p, xp.ndtr(-a) * q + xp.ndtr(-b) * p, xp)
        return confine(self.loc + self.scale * z, self.low, self.high, xp)

    def _to_normal(self, x: Any, xp: Any) -> Array:
        a, b = self._ends(xp)
        z = confine((x - self.loc) / self.scale, a, b, xp)
        whole = _normal_mass(a, b, xp)
        return normal_score(_normal_mass(a, z, xp) / whole, _normal_mass(z, b, xp) / whole, xp)

    def _log_pdf(self, x: Any, xp: Any) -> Array:
        mass = _normal_mass(*self._ends(xp), xp)
        return -0.5 * ((x - self.loc) / self.scale) ** 2 - xp.log(self.scale * mass) - LOG_SQRT_2PI


def _normal_mass(a: Any, b: Any, xp: Any) -> Array:
    return xp.where(a + b > 0, xp.ndtr(-a) - xp.ndtr(-b), xp.ndtr(b) - xp.ndtr(a))


@storable
class Exponential(_Positive, TwoTailed):
    rate: Scalar = eqx.field(converter=parameter)

    def __check_init__(self) -> None:
        self._require_positive("rate")

    def _tails(self, x: Any, xp: Any) -> tuple[Array, Array]:
        return -xp.expm1(-self.rate * x), xp.exp(-self.rate * x)

    def _quantile(self, p: Any, xp: Any) -> Array:
        return -xp.log1p(-p) / self.rate

    def _upper_quantile(self, q: Any, xp: Any) -> Array:
        return -xp.log(q) / self.rate

    def _log_pdf(self, x: Any, xp: Any) -> Array:
        return xp.log(self.rate) - self.rate * x


@storable
class Weibull(_Positive, TwoTailed):
    shape: Scalar = eqx.field(converter=parameter)
    scale: Scalar = eqx.field(converter=parameter)

    def __check_init__(self) -> None:
        self._require_positive("shape", "scale")

    def _tails(self, x: Any, xp: Any) -> tuple[Array, Array]:
        hazard = (x / self.scale) ** self.shape
        return -xp.expm1(-hazard), xp.exp(-hazard)

    def _quantile(self, p: Any, xp: Any) -> Array:
        return self.scale * (-xp.log1p(-p)) ** (1 / self.shape)

    def _upper_quantile(self, q: Any, xp: Any) -> Array:
        return self.scale * (-xp.log(q)) ** (1 / self.shape)

    def _log_pdf(self, x: Any, xp: Any) -> Array:
        z = x / self.scale
        return xp.log(self.shape / self.scale) + xp.xlogy(self.shape - 1, z) - z**self.shape


@storable
class Gumbel(TwoTailed):
    """The distribution of maxima, by its mean and standard deviation."""

    mean: Scalar = eqx.field(converter=parameter)
    std: Scalar = eqx.field(converter=parameter)

    def __check_init__(self) -> None:
        self._require_positive("std")

    @property
    def scale(self) -> Scalar:
        return self.std * math.sqrt(6) / math.pi

    @property
    def loc(self) -> Scalar:
        return self.mean - np.euler_gamma * self.scale

    def _tails(self, x: Any, xp: Any) -> tuple[Array, Array]:
        intensity = xp.exp((self.loc - x) / self.scale)
        return xp.exp(-intensity), -xp.expm1(-intensity)

    def _quantile(self, p: Any, xp: Any) -> Array:
        return self.loc - self.scale * xp.log(-xp.log(p))

    def _upper_quantile(self, q: Any, xp: Any) -> Array:
        return self.loc - self.scale * xp.log(-xp.log1p(-q))

    def _log_pdf(self, x: Any, xp: Any) -> Array:
        z = (x - self.loc) / self.scale
        return -z - xp.exp(-z) - xp.log(self.scale)


@storable
class HalfNormal(_Positive, TwoTailed):
    scale: Scalar = eqx.field(converter=parameter)

    def __check_init__(self) -> None:
        self._require_positive("scale")

    def _tails(self, x: Any, xp: Any) -> tuple[Array, Array]:
        z = x / (self.scale * math.sqrt(2))
        return xp.erf(z), xp.erfc(z)

    def _quantile(self, p: Any, xp: Any) -> Array:
        return self.scale * math.sqrt(2) * xp.erfinv(p)

    def _upper_quantile(self, q: Any, xp: Any) -> Array:
        return -self.scale * xp.ndtri(q / 2)

    def _log_pdf(self, x: Any, xp: Any) -> Array:
        return -0.5 * (x / self.scale) ** 2 - xp.log(self.scale / 2) - LOG_SQRT_2PI


@storable
class HalfCauchy(_Positive, TwoTailed):
    scale: Scalar = eqx.field(converter=parameter)

    def __check_init__(self) -> None:
        self._require_positive("scale")

    def _tails(self, x: Any, xp: Any) -> tuple[Array, Array]:
        return 2 / math.pi * xp.arctan2(x, self.scale), 2 / math.pi * xp.arctan2(self.scale, x)

    def _quantile(self, p: Any, xp: Any) -> Array:
        return self.scale * xp.sin(math.pi / 2 * p) / xp.sin(math.pi / 2 * (1 - p))

    def _upper_quantile(self, q: Any, xp: Any) -> Array:
        return self.scale / xp.tan(math.pi / 2 * q)

    def _log_pdf(self, x: Any, xp: Any) -> Array:
        return xp.log(2 / (math.pi * self.scale)) - xp.log1p((x / self.scale) ** 2)
