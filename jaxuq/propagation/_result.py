"""What `propagate` returns."""

from typing import TYPE_CHECKING, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int

from jaxuq._core.arrays import Array
from jaxuq._core.results import Interval, Result, frame

if TYPE_CHECKING:
    import pandas as pd


class Histogram(NamedTuple):
    edges: Float[np.ndarray, "bins+1 *out"]
    counts: Int[np.ndarray, "bins *out"]
    density: Float[np.ndarray, "bins *out"]


class StandardErrors(NamedTuple):
    mean: Float[np.ndarray, "*out"]
    variance: Float[np.ndarray, "*out"]
    quantiles: Float[np.ndarray, "q *out"]
    exceedance: Float[np.ndarray, "k *out"]
    histogram: Float[np.ndarray, "bins *out"]  # of the density


class SurrogateIntervals(NamedTuple):
    """Where each statistic would lie if the surrogate were off by its 95% band, all one way."""

    mean: Interval
    variance: Interval
    quantiles: Interval
    exceedance: Interval


class Propagation(Result):
    """Statistics of the output. `exceedance` is P(Y > t) for each of `thresholds`.

    For a surrogate, `outside` is the share of samples beyond its training region, and
    `tail_outside` that share among the samples nearest each quantile, then each threshold.
    """

    mean: Float[np.ndarray, "*out"]
    variance: Float[np.ndarray, "*out"]
    levels: Float[np.ndarray, " q"]
    quantiles: Float[np.ndarray, "q *out"]
    thresholds: Float[np.ndarray, " k"]
    exceedance: Float[np.ndarray, "k *out"]
    histogram: Histogram
    standard_error: StandardErrors
    surrogate_interval: SurrogateIntervals | None
    outside: float | None
    tail_outside: Float[np.ndarray, "q+k *out"] | None
    calls: int = eqx.field(static=True)
    failures: int = eqx.field(static=True)

    @property
    def std(self) -> Float[np.ndarray, "*out"]:
        return self.variance**0.5

    def _title(self) -> str:
        return f"Monte Carlo, {self.calls:,} samples"

    def to_pandas(self) -> "pd.DataFrame":
        def stacked(mean: Array, variance: Array, *rest: Array) -> np.ndarray:
            return np.concatenate([[mean, variance], *rest])

        columns = {
            "value": stacked(self.mean, self.variance, self.quantiles, self.exceedance),
            "standard_error": stacked(*self.standard_error[:4]),
        }
        if self.surrogate_interval is not None:
            low, high = zip(*self.surrogate_interval, strict=True)
            columns |= {"surrogate_low": stacked(*low), "surrogate_high": stacked(*high)}
        labels = ["mean", "variance", *(f"quantile {level:.12g}" for level in self.levels)]
        labels += [f"P(Y > {threshold:.12g})" for threshold in self.thresholds]
        return frame(columns, "statistic", labels, np.shape(self.mean))
