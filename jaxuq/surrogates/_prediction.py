"""What a surrogate says about new points."""

from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Bool, Float

from jaxuq._core.arrays import HOST, Array, backend, safe_sqrt
from jaxuq._core.errors import check_level
from jaxuq._core.results import Interval, Result, frame

if TYPE_CHECKING:
    import pandas as pd


class Prediction(Result):
    """`variance` is the uncertainty of `mean`, and `noise_variance` a new run's scatter around it.

    `output_factor` F holds the part of both that outputs share: their covariance is F F' off the
    diagonal. `outside` marks points beyond the training region.
    """

    mean: Float[Array, "*n_out"]
    variance: Float[Array, "*n_out"]
    noise_variance: Float[Array, "*n_out"]
    output_factor: Float[Array, "*n_out rank"]
    outside: Bool[Array, "*n"]

    @classmethod
    def of(
        cls,
        mean: Float[Array, "n m"],
        variance: Float[Array, "n m"],
        noise: Float[Array, "#n m"],
        loadings: Float[Array, "m rank"],
        out: tuple[int, ...],
        outside: Bool[Array, " n"],
    ) -> "Prediction":
        """From flat outputs, whose errors have the correlation `loadings @ loadings.T`."""
        shape = len(outside), *out
        noise = backend(noise).broadcast_to(noise, variance.shape)
        factor = safe_sqrt(variance + noise)[..., None] * loadings[None]
        mean, variance, noise = (part.reshape(shape) for part in (mean, variance, noise))
        return cls(mean, variance, noise, factor.reshape(*shape, loadings.shape[1]), outside)

    @property
    def std(self) -> Float[Array, "*n_out"]:
        """The standard deviation of a new run about `mean`, from both variances."""
        return safe_sqrt(backend(self).add(self.variance, self.noise_variance))

    def interval(self, level: float = 0.95) -> Interval:
        """Where a new run should fall with probability `level`."""
        check_level(level)
        xp = backend(self)
        half = HOST.ndtri((1 + level) / 2) * self.std
        return Interval(xp.subtract(self.mean, half), xp.add(self.mean, half))

    def to_pandas(self) -> "pd.DataFrame":
        out = self.mean.shape[self.outside.ndim :]
        outside = np.repeat(np.ravel(self.outside), np.prod(out, dtype=int))
        columns = {"mean": self.mean, "std": self.std, "outside": outside}
        return frame(columns, "point", range(self.outside.size), out)
