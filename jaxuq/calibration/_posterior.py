"""Draws from a posterior, their summaries and their diagnostics."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jaxuq._core.archive import storable
from jaxuq._core.arrays import as_floats
from jaxuq._core.errors import InputError, check_choice, check_level, listing
from jaxuq._core.random import Key
from jaxuq._core.results import Result, frame

from ._diagnostics import diagnostics
from ._identifiability import describe
from ._likelihood import Setup
from ._optimum import Optimum
from ._predictive import Predictive, predictive
from ._regions import highest_density

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


@storable
class Posterior(Result):
    """Equally weighted draws; inferred settings of the noise come last.

    `rhat`, `ess` and `tail_ess` are rank-normalised, one for each name. `converged` is False if
    they, or the sampler, cast doubt on the draws. `calls` counts the evaluations of the
    likelihood, and `failures` those at which the model failed, all rejected. `outside` is the
    share of draws beyond a surrogate's training region.
    """

    names: tuple[str, ...] = eqx.field(static=True)
    draws: Float[np.ndarray, "chains draws d"]
    rhat: Float[np.ndarray, " d"]
    ess: Float[np.ndarray, " d"]
    tail_ess: Float[np.ndarray, " d"]
    method: str = eqx.field(static=True, default="")
    converged: bool = eqx.field(static=True, default=True)
    divergences: int = eqx.field(static=True, default=0)
    failures: int = eqx.field(static=True, default=0)
    calls: int = eqx.field(static=True, default=0)
    acceptance: float | None = None
    outside: float | None = None
    log_evidence: float | None = None
    log_evidence_error: float | None = None
    optimum: Optimum | None = None
    directions: Float[np.ndarray, "k d"] | None = None  # of `unidentified`
    setups: tuple[Setup, ...] = eqx.field(static=True, default=())
    data_digest: str = eqx.field(static=True, default="")

    @classmethod
    def from_draws(cls, draws: Any, names: Sequence[str]) -> "Posterior":
        """Summaries and diagnostics of draws that were made elsewhere."""
        values = np.array(as_floats("draws", draws))
        if (
            values.shape[2:] != (len(names),)
            or values.shape[1] < 4
            or not values.size
            or not np.isfinite(values).all()
        ):
            raise InputError(f"draws must be finite, of shape (chains, 4 or more, {len(names)}).")
        checks = diagnostics(values)
        return cls(tuple(names), values, *checks, converged=not checks.doubt(names, ("", "")))

    @property
    def mean(self) -> Float[np.ndarray, " d"]:
        return self.draws.mean(axis=(0, 1))

    @property
    def std(self) -> Float[np.ndarray, " d"]:
        return self.draws.std(axis=(0, 1), ddof=1)

    @property
    def covariance(self) -> Float[np.ndarray, "d d"]:
        return np.atleast_2d(np.cov(self.draws.reshape(-1, len(self.names)).T))

    @property
    def unidentified(self) -> list[dict[str, float]]:
        """Directions in which the data leave over half of the prior's variance.

        Each gives the weights, in prior standard deviations, with which parameters move along it.
        """
        rows = [] if self.directions is None else self.directions.tolist()
        return [{n: w for n, w in zip(self.names, row, strict=True) if w} for row in rows]

    def __getitem__(self, name: str) -> Float[np.ndarray, "chains draws"]:
        check_choice("name", name, self.names)
        return self.draws[..., self.names.index(name)]

    def interval(self, name: str, level: float = 0.95) -> tuple[float, float]:
        """The equal-tailed credible interval."""
        check_level(level)
        low, high = np.quantile(self[name], [(1 - level) / 2, (1 + level) / 2]).tolist()
        return low, high

    def hdr(self, name: str, level: float = 0.95) -> list[tuple[float, float]]:
        """The highest-density region, as one (low, high) for each of its pieces."""
        check_level(level)
        return highest_density(self[name], level)

    def predict(
        self,
        model: Any,
        conditions: Mapping[str, float] | None = None,
        *,
        experiment: int = 0,
        observe: Callable[[Any], Any] | None = None,
        draws: int = 1000,
        key: Key = 0,
    ) -> Predictive:
        """The model's output, and new measurements of it, as in that experiment.

        `conditions` sets any of the model's inputs anew.
        """
        flat = self.draws.reshape(-1, len(self.names))
        return predictive(
            self.names, flat, self.setups, model, conditions, experiment, observe, draws, key
        )

    def _title(self) -> str:
        by = f" by {self.method}" if self.method else ""
        return "Posterior{}, {} chains of {:,} draws".format(by, *self.draws.shape)

    def _remarks(self) -> list[str]:
        remarks = []
        if self.log_evidence is not None:
            remarks.append(f"Log-evidence: {self.log_evidence:.3f} ± {self.log_evidence_error:.3f}")
        if self.unidentified:
            remarks.append(f"Unidentified: {listing(list(map(describe, self.unidentified)))}")
        if self.failures:
            remarks.append(f"Failed and rejected: {self.failures:,} of {self.calls:,} evaluations")
        return remarks + super()._remarks()

    def to_pandas(self) -> "pd.DataFrame":
        low, high = np.quantile(self.draws, [0.025, 0.975], axis=(0, 1))
        columns = {"mean": self.mean, "std": self.std, "2.5%": low, "97.5%": high}
        if self.optimum is None:
            columns |= {"rhat": self.rhat, "ess": self.ess, "tail_ess": self.tail_ess}
        else:
            columns = {"optimum": self.optimum.point} | columns
        return frame(columns, "parameter", self.names, ())

    def to_xarray(self) -> "xr.Dataset":
        """The draws, with the `chain` and `draw` dimensions that ArviZ reads."""
        import xarray as xr

        if taken := {"chain", "draw"} & set(self.names):
            raise InputError(f"ArviZ keeps the name {taken.pop()!r} for itself; rename that input.")
        axes = {"chain": np.arange(self.draws.shape[0]), "draw": np.arange(self.draws.shape[1])}
        return xr.Dataset({name: (tuple(axes), self[name]) for name in self.names}, coords=axes)
