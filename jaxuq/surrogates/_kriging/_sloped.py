"""What gradient-enhanced Kriging keeps of its sites, and which options it allows."""

import dataclasses
from typing import TYPE_CHECKING, Any

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int

from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array
from jaxuq._core.errors import InputError
from jaxuq.kernels import Gaussian, Resolved

from .._pce import PCE
from .._steps import Steps
from .._training import TrainingData
from ._features import Coordinates

if TYPE_CHECKING:
    from ._methods import KrigingOptions

_MOST_ROWS = 8000
_MOST_BYTES = 8e9


@storable
class Sloped(eqx.Module):
    steps: Steps  # of one unit of each coordinate
    along: Int[Array, " k"]  # as `steps.along`, but counted among the coordinates
    nugget: Float[Array, ""]  # the noise of a slope, over its variance

    @classmethod
    def of(cls, data: TrainingData, coordinates: Coordinates) -> "Sloped":
        along = np.flatnonzero(np.isin(coordinates.columns, data.along))
        return cls(Steps.of(coordinates.families, data.sites, data.along), along, np.zeros(()))

    def take(self, sites: Int[Array, " _"]) -> "Sloped":
        return dataclasses.replace(self, steps=self.steps.take(sites))

    def terms(self, trend: Any, x: Float[Array, "s d"]) -> Float[Array, "rows terms"]:
        return self.steps.terms(trend.families, trend.factors, x).T


def check_options(options: "KrigingOptions", data: TrainingData) -> None:
    for kernel in options.kernels:
        if not isinstance(kernel, Resolved) or kernel.stiffness(np.zeros(())) is None:
            raise InputError(
                "gradients need a kernel with two known derivatives at 0, and "
                f"{type(kernel).__name__} is not one. Use Gaussian, Matern52 or Matern32."
            )
        if kernel.form == "radial" and not isinstance(kernel, Gaussian):
            raise InputError('gradients need a Matérn kernel in "product" or "anova" form.')
    unusable = {
        "noise_variance": data.noise is not None,
        "inducing": options.inducing is not None,
        "oblique": options.oblique,
        "transform": options.transform,
        'objective="cv"': options.objective == "cv",
        "a trend function": not isinstance(options.trend, str | PCE),
    }
    for name in filter(unusable.get, unusable):
        raise InputError(f"Kriging on gradients cannot use {name}. Leave out one or the other.")
    per_site, blocks = 1 + len(data.along), int(data.block.max()) + 1
    most = min(_MOST_ROWS, int((_MOST_BYTES / (8 * (4 + 1.25 * blocks))) ** 0.5))
    if (rows := len(data.sites) * per_site) > most:
        raise InputError(
            f"{len(data.sites):,} runs with {per_site - 1} slopes each make {rows:,} observations, "
            f"and Kriging takes at most {most:,}. Use uq.PCE() with the gradients, or Kriging on "
            f"{most // per_site:,} of the runs."
        )
