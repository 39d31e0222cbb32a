"""A smooth error of the model itself."""

from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jaxuq import kernels
from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array, as_floats, backend
from jaxuq._core.errors import InputError, check_type

from ._noise import Setting, Shape, check_fits, is_prior, is_single, per_output, positive_setting


class Spectrum(NamedTuple):
    correlation: Float[Array, "m m"]
    values: Float[Array, " m"]
    vectors: Float[Array, "m m"]


@storable
class Discrepancy(eqx.Module):
    """A Gaussian process between the model and reality, which repeats do not average out.

    `at` places the output's first axis: times, say, or `(n, q)` positions. Each entry of any
    further axes has a process of its own. `std` and `length` are numbers or priors.
    """

    std: Setting
    length: Setting
    at: Float[Array, "n q"]
    kernel: kernels.Resolved

    def __init__(
        self, std: Setting, length: Setting, at: Any, kernel: kernels.Kernel | None = None
    ) -> None:
        self.std, self.length = positive_setting("std", std), positive_setting("length", length)
        if not is_single(self.length):
            raise InputError("length must be one number or one prior. Rescale the columns of at.")
        places = as_floats("at", at)
        if places.ndim not in (1, 2) or not np.isfinite(places).all():
            raise InputError("at must hold a finite number, or a row of them, for each output.")
        self.at = np.array(places.reshape(len(places), -1))
        kernel = kernels.Matern52(form="radial") if kernel is None else kernel
        check_type("kernel", kernel, kernels.Kernel, "uq.kernels.Matern32()")
        self.kernel = kernel.resolved()

    def check(self, shape: Shape) -> None:
        check_fits("The discrepancy's std", self.std, shape)
        if shape[:1] != self.at.shape[:1]:
            raise InputError(
                f"The discrepancy has {len(self.at)} places in at, but the model's output has "
                f"shape {shape}."
            )

    def correlation(self, shape: Shape) -> Float[Array, "m m"]:
        places = self.at.T / self.length
        along = self.kernel.matrix(places, places)
        return backend(along).kron(along, np.eye(int(np.prod(shape[1:]))))

    def spectrum(self, shape: Shape) -> Spectrum | None:
        """None while the length is unknown."""
        if is_prior(self.length):
            return None
        values, vectors = np.linalg.eigh(self.correlation(shape[:1]))
        columns = np.eye(int(np.prod(shape[1:])))
        values = np.repeat(np.maximum(values, 0), len(columns))
        return Spectrum(self.correlation(shape), values, np.kron(vectors, columns))

    def covariance(self, shape: Shape, spectrum: Spectrum | None) -> Float[Array, "m m"]:
        std = per_output(self.std, shape)
        correlation = spectrum.correlation if spectrum else self.correlation(shape)
        return correlation * std[:, None] * std[None]

    def draw(
        self, shape: Shape, spectrum: Spectrum | None, rng: np.random.Generator
    ) -> Float[Array, " m"]:
        normals = rng.standard_normal(int(np.prod(shape)))
        if spectrum:
            unit = spectrum.vectors @ (spectrum.values**0.5 * normals)
        else:
            unit = (
                np.linalg.cholesky(self.correlation(shape) + 1e-9 * np.eye(len(normals))) @ normals
            )
        return per_output(self.std, shape) * unit
