"""What a process sees of a point: its standardised inputs, and the terms of the trend."""

import dataclasses
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int

from jaxuq import polynomials
from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array, backend, bucket, is_traced, pad, typical
from jaxuq._core.evaluate import Kernel, on_host
from jaxuq.inputs import Inputs, Normal, is_constant

from .._expansion import term_values
from .._sites import column_order
from .._training import TrainingData


@storable
class Coordinates(eqx.Module):
    """The inputs that vary, in an order set by the runs, with mean 0 and variance 1 there."""

    families: polynomials.Families
    columns: Int[Array, " k"]

    @classmethod
    def of(cls, data: TrainingData, compress: bool) -> "Coordinates":
        """With `compress`, a skewed or heavy-tailed input is put on a logarithmic scale first."""
        families = polynomials.families(data.inputs, 1, True) if compress else None
        if families is None or not np.isfinite(families.germs(data.sites)).all():
            families = _hermite(data.inputs, 1)
        return cls(_standardised(families, data.sites), _varying_columns(data.sites))

    def __call__(self, x: Float[Array, "n d"]) -> Float[Array, "k n"]:
        return backend(self, x).asarray(self.families.germs(x))[self.columns]


def _varying_columns(sites: Float[np.ndarray, "s d"]) -> Int[np.ndarray, " k"]:
    order = column_order(sites)
    return order[~is_constant(sites)[order]]


def _hermite(inputs: Inputs, degree: int) -> polynomials.Families:
    return polynomials.families(Inputs(dict.fromkeys(inputs.names, Normal(0, 1))), degree)


def _standardised(families: polynomials.Families, x: np.ndarray) -> polynomials.Families:
    germs = families.germs(x).T
    centre = typical(germs)
    spread = np.where(is_constant(x), 1, np.sqrt(((germs - centre) ** 2).mean(axis=0)))
    shift = families.shift + families.scale * centre
    return dataclasses.replace(families, shift=shift, scale=families.scale * spread)


@storable
class PolynomialTrend(eqx.Module):
    """The first term, if there is any, is the constant."""

    families: polynomials.Families
    indices: Int[Array, "terms d"]
    factors: Int[Array, "order terms"]

    @classmethod
    def of(cls, families: polynomials.Families, indices: Array) -> "PolynomialTrend":
        top = int(indices.max(initial=0))
        return cls(families.up_to(max(top, 1)), indices, polynomials.factors_of(indices))

    @classmethod
    def complete(cls, data: TrainingData, degree: int) -> "PolynomialTrend":
        """Every term up to `degree` in the inputs that vary. Degree -1 has none."""
        varying = _varying_columns(data.sites)
        own = polynomials.multi_indices(len(varying), max(degree, 0))[: None if degree >= 0 else 0]
        indices = np.zeros((len(own), len(data.inputs)), np.int8)
        indices[:, varying] = own
        return cls.of(_standardised(_hermite(data.inputs, degree), data.sites), indices)

    @property
    def size(self) -> int:
        return self.factors.shape[1]

    def __call__(self, x: Float[Array, "n d"]) -> Float[Array, "n terms"]:
        if self.size < 2:
            return np.ones((len(x), self.size))
        return term_values(self.families, self.factors, x).T

    def padded(self) -> "PolynomialTrend":
        size = bucket(self.size) if self.size > 1 else self.size
        return PolynomialTrend(self.families, self.indices[:0], pad(self.factors, size, 1))


class FunctionTrend(eqx.Module):
    """A constant, and a user's regression functions as they were at the time of the fit."""

    functions: Kernel
    size: int = eqx.field(static=True)

    def __call__(self, x: Float[Array, "n d"]) -> Float[Array, "n terms"]:
        values: Any = self.functions(x) if is_traced(self, x) else on_host(self.functions, x)
        return backend(values).hstack([np.ones((len(x), 1)), values.reshape(len(x), self.size - 1)])

    def padded(self) -> "FunctionTrend":
        return self


Trend = PolynomialTrend | FunctionTrend
