"""Kernel principal components, with the kernel's settings found by gradients."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array, backend
from jaxuq._core.errors import check_choice, check_count

from ._encoders import Columns, Encoder
from ._inner import (
    Products,
    Square,
    Vector,
    descend,
    gaussian,
    isotropic,
    scaled,
    through_gaussian,
    weighted,
)
from ._reduction import Reduction, Tuned
from ._selection import relevances
from ._table import Table

_DEGREES = 1, 2, 3


@dataclass(frozen=True)
class KernelPCA(Reduction):
    """Principal components under a kernel: the choice for inputs on a curved surface.

    `kernel` is "gaussian", "anisotropic" (Gaussian, with a length for each input) or "polynomial".
    The last is of the given `degree`, or of the best of 1, 2 and 3.
    """

    kernel: Literal["gaussian", "anisotropic", "polynomial"] = "gaussian"
    degree: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("kernel", self.kernel, ["gaussian", "anisotropic", "polynomial"])
        if self.degree is not None:
            check_choice("With a degree, kernel", self.kernel, ["polynomial"])
            check_count("degree", self.degree)

    def _tuned(self, table: Table) -> Tuned:
        columns, t, y = table.columns, table.few, table.few_y
        if self.kernel == "anisotropic":
            places, start, _ = relevances(table)
            columns, t = columns.subset(places), t[:, places]
            products_at = weighted(t)
        else:
            start, products_at = np.array([-1 - math.log(t.shape[1])]), isotropic(t @ t.T)
        degrees = [self.degree] if self.degree else _DEGREES
        trials = []
        for degree in degrees if self.kernel == "polynomial" else [0]:
            z = _Components(products_at(start)[0], degree).z[:, : self.most(table)]
            factor, inner = scaled(z @ z.T, y)
            truncated = _truncated(products_at, degree, z.shape[1])
            point, inner = descend(truncated, np.append(start, factor), y, inner.log_nugget, 20)
            trials.append((inner.error, degree, point[:-1]))
        _, degree, settings = min(trials, key=lambda trial: trial[0])
        parts = _Components(products_at(settings)[0], degree)
        size = self.leading(parts.z, table)
        weights = parts.z[:, :size] / parts.values[:size]
        factors = np.exp(settings / 2) * np.ones(t.shape[1])
        offsets = parts.kernel.mean(axis=0) @ weights
        encoder = KernelMap(columns, factors, t * factors, weights, offsets, int(degree))
        kind = f"polynomial of degree {degree}" if degree else self.kernel
        return Tuned(encoder, None, f"{size} kernel principal components ({kind})")


def _kernel(products: Any, left: Any, right: Any, degree: int, xp: Any = np) -> Any:
    """Degree 0 stands for the Gaussian kernel."""
    return (1 + products) ** degree if degree else gaussian(products, left, right, xp)


@storable
class KernelMap(Encoder):
    columns: Columns
    factors: Float[Array, " k"]
    landmarks: Float[Array, "c k"]
    weights: Float[Array, "c m"]
    offsets: Float[Array, " m"]
    degree: int = eqx.field(static=True)

    def __call__(self, x: Float[Array, "n d"]) -> Float[Array, "n m"]:
        u, v, xp = self.columns(x) * self.factors[None], self.landmarks, backend(self, x)
        kernel = _kernel(u @ v.T, xp.vecdot(u, u), xp.vecdot(v, v), self.degree, xp)
        return kernel @ self.weights - self.offsets[None]


def _centred(matrix: Square) -> Square:
    matrix = matrix - matrix.mean(axis=0)
    return matrix - matrix.mean(axis=1, keepdims=True)


class _Components:
    def __init__(self, products: Square, degree: int) -> None:
        self.kernel = _kernel(products, np.diag(products), np.diag(products), degree)
        values, vectors = np.linalg.eigh(_centred(self.kernel))
        self.values, self.vectors = values[::-1], vectors[:, ::-1]
        rank = max(np.count_nonzero(self.values > 1e-11 * self.kernel.trace()), 1)
        self.z = self.vectors[:, :rank] * np.sqrt(abs(self.values[:rank]))


def _truncated(products_at: Products, degree: int, most: int) -> Products:
    """Those of the leading components, times a factor whose logarithm is the last setting."""

    def reduced_at(settings: Vector) -> Any:
        (products, pull_back), factor = products_at(settings[:-1]), math.exp(settings[-1])
        parts = _Components(products, degree)
        z = parts.z[:, :most]
        size, reduced = z.shape[1], factor * z @ z.T

        def through(slope: Square) -> Vector:
            # Daleckii and Krein's derivative of a function of the eigenvalues.
            values, vectors, kept = parts.values, parts.vectors, parts.vectors[:, :size]
            gaps = np.maximum(values[:size] - values[:, None], 1e-3 * abs(values[:size]) + 1e-300)
            ratios = np.where(np.arange(len(values))[:, None] < size, 0.5, values[:size] / gaps)
            half = vectors @ (ratios * (vectors.T @ (slope @ kept))) @ kept.T
            by_kernel = factor * _centred(half + half.T)
            if degree:
                by_products = by_kernel * degree * (1 + products) ** (degree - 1)
            else:
                by_products = through_gaussian(by_kernel, parts.kernel)
            return np.append(pull_back(by_products), np.vdot(slope, reduced))

        return reduced, through

    return reduced_at
