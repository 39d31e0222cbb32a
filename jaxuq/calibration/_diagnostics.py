"""Whether chains have converged (Vehtari, Gelman, Simpson, Carpenter and Bürkner, 2021)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxuq._core.errors import listing
from jaxuq._core.evaluate import in_parallel
from jaxuq.inputs import is_constant, rank_scores

Draws = Float[np.ndarray, "chains draws d"]
PerParameter = Float[np.ndarray, " d"]
# Monte Carlo errors at which a run of default length stops, as shares of a standard deviation.
_ERROR_OF_MEAN, _ERROR_OF_STD = 0.03, 0.025


class Diagnostics(NamedTuple):
    rhat: PerParameter
    ess: PerParameter
    tail_ess: PerParameter

    def excusing(self, discrete: Bool[np.ndarray, " d"], count: int) -> "Diagnostics":
        """A discrete parameter may rightly keep one value, and then has no R-hat."""
        settled = discrete & np.isnan(self.rhat)
        return Diagnostics(*map(np.where, [settled] * 3, (1.0, count, count), self))

    def doubt(self, names: Sequence[str], remedies: tuple[str, str]) -> str | None:
        if unmixed := [n for n, value in zip(names, self.rhat, strict=True) if not value < 1.05]:
            worst = np.max(self.rhat)
            fault = "never moved in" if np.isnan(worst) else "disagree on"
            return (
                f"The chains {fault} {listing(unmixed)} (R-hat {worst:.3g}), so they have not "
                f"converged. {remedies[0]}"
            )
        if not (least := min(self.ess.min(), self.tail_ess.min())) >= 100:
            return f"The effective sample size is only {least:.0f}. {remedies[1]}"
        return None


def _split(draws: Float[np.ndarray, "chains draws ..."]) -> Float[np.ndarray, "2*chains half ..."]:
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, -half:]])


def effective_size(draws: Draws) -> PerParameter:
    """NaN for a constant."""
    from numpyro.diagnostics import effective_sample_size

    count = draws[..., 0].size
    with np.errstate(divide="ignore", invalid="ignore"):
        # Antithetic chains can make the estimate negative or enormous.
        return 1 / np.maximum(1 / effective_sample_size(draws), 1 / (count * np.log10(count)))


def _rhat(draws: Draws) -> PerParameter:
    from numpyro.diagnostics import gelman_rubin

    return gelman_rubin(draws)


def least_correlation_time(draws: Draws) -> PerParameter:
    """From the first lag, which gives a lower bound for a reversible chain."""
    draws = draws[: max(1, 2**14 // draws.shape[1]), : 2**14]
    change = (np.diff(draws, axis=1) ** 2).mean(axis=(0, 1))
    variance = draws.var(axis=1).mean(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.clip(np.nan_to_num(4 * variance / change - 1, nan=np.inf), 1, draws.shape[1])


def diagnostics(draws: Draws) -> Diagnostics:
    """Split R-hat of the bulk or, if worse, the tails, and the effective sizes of both."""
    # Ranking is slow, and thinning by a quarter of the correlation time loses only 2%.
    strides = np.minimum(least_correlation_time(draws) // 4, draws.shape[1] // 500).clip(1)

    def of_parameter(column: int) -> tuple[float, float, float]:
        split = _split(draws[:, :: int(strides[column]), column])
        low, middle, high = np.quantile(split, [0.05, 0.5, 0.95])
        bulk, folded = (
            rank_scores(v.ravel()).reshape(v.shape) for v in (split, abs(split - middle))
        )
        series = np.moveaxis(np.array([bulk, split <= low, split <= high]), 0, -1)
        sizes = effective_size(series)
        rhat = np.fmax.reduce(_rhat(np.moveaxis(np.array([bulk, folded]), 0, -1)))
        return rhat, sizes[0], np.fmin.reduce(sizes[1:] if np.isfinite(sizes[1:]).any() else sizes)

    columns = range(draws.shape[-1])
    large = draws[..., 0].size > 2**14
    rows = in_parallel(of_parameter, columns, None) if large else map(of_parameter, columns)
    return Diagnostics(*np.transpose(list(rows)))


def precision(draws: Draws) -> tuple[bool, float]:
    """Whether the means and spreads are as sure as a default run needs, and the worst R-hat."""
    # Each parameter's draws lie together in memory, for the transforms.
    white = np.moveaxis(np.ascontiguousarray(np.moveaxis(_split(draws), -1, 0)), 0, -1)
    white = white[..., ~is_constant(white.reshape(-1, white.shape[-1]))]
    if not white.size:
        return False, np.inf
    white = white / abs(white).max(axis=(0, 1))
    white = (white - white.mean(axis=(0, 1))) / white.std(axis=(0, 1))
    rhat, squares = float(_rhat(white).max()), white**2
    needed = squares.var(axis=(0, 1)) / (2 * _ERROR_OF_STD) ** 2
    precise = rhat < 1.02 and effective_size(white).min() >= _ERROR_OF_MEAN**-2
    return bool(precise and not (effective_size(squares) < needed).any()), rhat
