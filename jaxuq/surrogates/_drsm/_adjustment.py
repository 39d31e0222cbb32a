"""What validation adds to the variances of a surrogate of reduced variables."""

from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array, backend

from .._prediction import Prediction
from .._training import TrainingData
from .._validation import HeldOut, shared_loadings, unplaced, widening


@storable
class Adjustment(eqx.Module):
    """`floor` and `within` are shares of `output`, the variance of the rows."""

    scale: Float[Array, " m"]
    floor: Float[Array, " m"]
    within: Float[Array, " m"]  # noise that repeats have shown, and that `scale` leaves alone
    output: Float[Array, " m"]
    loadings: Float[Array, "m rank"]

    @classmethod
    def of(
        cls,
        data: TrainingData,
        held_out: HeldOut | None,
        residuals: Float[np.ndarray, "h m"],
        is_stochastic: bool,
    ) -> "Adjustment":
        output = data.y.reshape(len(data.y), -1).var(axis=0)
        scale, floor = np.ones(len(output)), np.zeros(len(output))
        validated, count = np.mean(residuals**2, axis=0), len(residuals)
        if held_out is not None and is_stochastic:
            # The noise is known, so what exceeds chance is the mean's error.
            expected = held_out.variances.mean(axis=0) * (1 + (2 / count) ** 0.5)
            floor = np.maximum(validated - expected, 0)
        elif held_out is not None:
            scale = held_out.surprise() * widening(count)
            floor = unplaced(validated, len(data.sites))
        unit = np.where(output > 0, output, np.inf)
        floor = np.maximum(floor / unit, data.needs_wide_intervals)
        return cls(scale, floor, data.within / unit, output, shared_loadings(residuals))

    def __call__(self, own: Prediction, outside: Any) -> Prediction:
        xp, scale = backend(self, own), self.scale[None]
        mean, variance, noise = (
            xp.reshape(part, (len(outside), len(self.scale)))
            for part in (own.mean, own.variance, own.noise_variance)
        )
        shown = xp.minimum(noise, (self.within * self.output)[None])
        variance = variance * scale + (self.floor * self.output)[None]
        noise = shown + (noise - shown) * scale
        return Prediction.of(mean, variance, noise, self.loadings, own.mean.shape[1:], outside)
