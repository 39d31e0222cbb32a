"""Draws from a posterior, their summaries and their diagnostics."""

from typing import TYPE_CHECKING

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array
from jaxuq._core.errors import check_choice, check_level
from jaxuq._core.results import Result, frame
from jaxuq.inputs import KernelDensity, is_constant, rank_scores

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


@storable
class Posterior(Result):
    """Equally weighted draws; an inferred noise comes last.

    `rhat` and `ess` are rank-normalised, one for each name. `failures` counts the evaluations at
    which the model failed, all rejected. `outside` is the share of draws beyond a surrogate's
    training region.
    """

    names: tuple[str, ...] = eqx.field(static=True)
    draws: Float[np.ndarray, "chains draws d"]
    rhat: Float[np.ndarray, " d"]
    ess: Float[np.ndarray, " d"]
    divergences: int = eqx.field(static=True)
    failures: int = eqx.field(static=True)
    outside: float | None

    @property
    def mean(self) -> Float[np.ndarray, " d"]:
        return self.draws.mean(axis=(0, 1))

    @property
    def std(self) -> Float[np.ndarray, " d"]:
        return self.draws.std(axis=(0, 1), ddof=1)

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
        values = np.sort(self[name], axis=None)
        if is_constant(values):
            return [(float(values[0]), float(values[-1]))]
        # A density needs more smoothing than a distribution function, or noise would split it.
        density = KernelDensity(values, smoothing=1.3 * len(values) ** (2 / 15)).log_pdf(values)
        inside = density >= np.quantile(density, 1 - level, method="lower")
        pieces = []
        for mode in _modes(density, 0, len(values)):
            own, dense = values[mode], np.flatnonzero(inside[mode])
            if (count := len(dense)) > 0.005 * len(values):
                start, stop = dense[0], dense[-1]
                if stop - start > 1.01 * count:  # noise has pitted a flat top
                    start = (own[count - 1 :] - own[: len(own) - count + 1]).argmin()
                    stop = start + count - 1
                pieces.append((float(own[start]), float(own[stop])))
        return pieces or [(float(values[density.argmax()]),) * 2]

    def _title(self) -> str:
        return "Posterior, {} chains of {:,} draws".format(*self.draws.shape)

    def to_pandas(self) -> "pd.DataFrame":
        low, high = np.transpose([self.interval(name) for name in self.names])
        columns = {"mean": self.mean, "std": self.std, "2.5%": low, "97.5%": high}
        return frame(columns | {"rhat": self.rhat, "ess": self.ess}, "parameter", self.names, ())

    def to_xarray(self) -> "xr.Dataset":
        """The draws, with the `chain` and `draw` dimensions that ArviZ reads."""
        import xarray as xr

        axes = {"chain": np.arange(self.draws.shape[0]), "draw": np.arange(self.draws.shape[1])}
        return xr.Dataset({name: (tuple(axes), self[name]) for name in self.names}, coords=axes)


def _modes(log_density: Float[Array, " n"], start: int, stop: int) -> list[slice]:
    """Split the ordered draws at every valley too deep to be noise."""
    part = np.nan_to_num(log_density[start:stop])
    rims = np.minimum(np.maximum.accumulate(part), np.maximum.accumulate(part[::-1])[::-1])
    if (rims - part).max() < 0.4:
        return [slice(start, stop)]
    valley = start + int((rims - part).argmax())
    return _modes(log_density, start, valley) + _modes(log_density, valley, stop)


def diagnostics(draws: Float[np.ndarray, "chains draws d"]) -> tuple[np.ndarray, np.ndarray]:
    """Split R-hat, of the bulk or the tails if worse, and bulk ESS (Vehtari et al., 2021)."""
    from numpyro.diagnostics import effective_sample_size, gelman_rubin

    half = draws.shape[1] // 2
    split = np.concatenate([draws[:, :half], draws[:, -half:]])

    def scores(values: np.ndarray) -> np.ndarray:
        flat = values.reshape(-1, values.shape[-1])
        return np.column_stack([rank_scores(column) for column in flat.T]).reshape(values.shape)

    bulk, tails = scores(split), scores(abs(split - np.median(split, axis=(0, 1))))
    with np.errstate(divide="ignore", invalid="ignore"):
        rhat = np.fmax(gelman_rubin(bulk), gelman_rubin(tails))
        return rhat, abs(effective_sample_size(bulk))
