"""What `failure_probability` returns."""

from typing import TYPE_CHECKING, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import HOST, Scalar, backend
from jaxuq._core.results import Interval, Result
from jaxuq.simulate import Runs
from jaxuq.surrogates import Surrogate

if TYPE_CHECKING:
    import pandas as pd


class DesignPoints(Result):
    """The locally likeliest points of the limit state, the most probable first.

    `u` is in standard normal space, and `beta` its distance from the origin, negative if that
    fails. `importance` is each input's share of the squared distance, in its own normal score.
    """

    names: tuple[str, ...] = eqx.field(static=True)
    x: Float[np.ndarray, "points d"]
    u: Float[np.ndarray, "points d"]
    beta: Float[np.ndarray, " points"]
    importance: Float[np.ndarray, "points d"]

    def __len__(self) -> int:
        return len(self.x)

    def _title(self) -> str:
        return "Design points"

    def to_pandas(self) -> "pd.DataFrame":
        import pandas as pd

        index = pd.MultiIndex.from_product([range(len(self)), self.names], names=["point", "input"])
        columns = {name: getattr(self, name).ravel() for name in ("x", "u", "importance")}
        return pd.DataFrame({"beta": self.beta.repeat(len(self.names)), **columns}, index=index)


class Derivative(NamedTuple):
    value: float
    standard_error: float


class Reliability(Result):
    """A failure probability with its 95% `interval`. See docs/reliability.md for each field."""

    probability: Scalar
    interval: Interval
    standard_error: float
    calls: int = eqx.field(static=True)
    failures: int = eqx.field(static=True)
    method: str = eqx.field(static=True)
    event: str = eqx.field(static=True)
    design_points: DesignPoints | None = None
    derivatives: dict[str, dict[str, Derivative]] | None = None
    surrogate_interval: Interval | None = None
    outside: float | None = None
    surrogate: Surrogate | None = None
    runs: Runs | None = None

    @property
    def beta(self) -> Scalar:
        """The reliability index: the normal tail beyond it has this probability."""
        return -backend(self.probability).ndtri(self.probability)

    def _title(self) -> str:
        return f"Failure probability by {self.method}, {self.calls:,} calls"

    def _remarks(self) -> list[str]:
        remarks = []
        if self.design_points is not None and len(self.design_points):
            distances = ", ".join(f"{beta:.4g}" for beta in self.design_points.beta[:8])
            remarks.append(f"Design points at beta {distances}: see .design_points.")
        return remarks + super()._remarks()

    def to_pandas(self) -> "pd.DataFrame":
        import pandas as pd

        def row(
            value: Scalar, own: Interval, surrogate: Interval | None = None
        ) -> dict[str, float]:
            names = "value", "low", "high", "surrogate_low", "surrogate_high"
            return dict(zip(names, map(float, (value, *own, *(surrogate or ()))), strict=False))

        def as_beta(ends: Interval) -> Interval:
            return Interval(-HOST.ndtri(ends.high), -HOST.ndtri(ends.low))

        doubt = self.surrogate_interval
        rows = {
            self.event: row(self.probability, self.interval, doubt),
            "beta": row(self.beta, as_beta(self.interval), doubt and as_beta(doubt)),
        }
        for name, parameters in (self.derivatives or {}).items():
            for parameter, (value, error) in parameters.items():
                ends = Interval(*(value + np.array([-2.13, 2.13]) * error))
                rows[f"dP/d {name}.{parameter}"] = row(value, ends)
        return pd.DataFrame.from_dict(rows, orient="index")
