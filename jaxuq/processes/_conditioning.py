"""A process with fixed settings, given the runs: exactly, or through inducing points."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jaxuq import polynomials
from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array, backend, bucket, is_traced, pad
from jaxuq._core.errors import InputError
from jaxuq._core.linalg import cholesky, invert_lower, solve_lower

from . import _slopes
from ._objective import Covariance, least_nugget
from ._regression import Regression

_PANELS = 4


def independent(trend: Float[np.ndarray, "n p"]) -> Float[np.ndarray, "p k"]:
    """Mixes the columns that the runs can tell apart into orthonormal ones. Two runs are spared."""
    count, size = trend.shape
    if not size:
        return np.zeros((0, 0))
    wanted = np.arange(size) < max(count - 2, 1)
    return polynomials.inverse_factor(lambda: [(slice(None), trend.T)], wanted, np.zeros((0, size)))


@storable
class Process(eqx.Module):
    """With k the correlations with the centres and f the trend's terms, the mean is linear in both.

    Over the process variance, the variance is 1 - |W k|^2 + |D [W k, f]|^2, where W is the
    triangular `whitener` and D is `doubt`.
    """

    covariance: Covariance
    centres: Float[Array, "d c"]
    weights: Float[Array, "c m"]
    coefficients: Float[Array, "p m"]
    # Bands of rows, each as wide as it needs to be, since a plain product would be half zeros.
    whitener: tuple[Float[Array, "band _"], ...]
    doubt: tuple[tuple[Float[Array, "q band"], ...], Float[Array, "q p"]]
    jitter: Float[Array, ""]
    # If centres have slopes: along which inputs, and what turns each row to units of those.
    slopes: tuple[_slopes.Along, Float[Array, " c"]] | None = None

    def correlations(self, z: Float[Array, "d n"]) -> Float[Array, "n c"]:
        u = self.covariance.place(z)
        if self.slopes is None:
            return self.covariance.between(u, self.centres)
        along, speeds = self.slopes
        k = _slopes.with_slopes(self.covariance, u, self.centres, along)
        return k[:, : len(speeds)] * speeds[None]

    def mean(self, k: Float[Array, "n c"], f: Float[Array, "n p"]) -> Float[Array, "n m"]:
        return k @ self.weights + f @ self.coefficients

    def roots(self, k: Float[Array, "n c"], f: Float[Array, "n p"]) -> tuple[Array, Array]:
        """What the runs take from the prior covariance, and what estimating gives back."""
        xp = backend(self, k)
        known = [k[:, : band.shape[1]] @ band.T for band in self.whitener]
        by_band = (part @ doubt.T for part, doubt in zip(known, self.doubt[0], strict=True))
        return xp.hstack(known), sum(by_band, f @ self.doubt[1].T)

    def variance(self, k: Float[Array, "n c"], f: Float[Array, "n p"]) -> Float[Array, " n"]:
        known, doubt = self.roots(k, f)
        left = backend(known).maximum(1 - (known * known).sum(axis=1), 0)
        return left + (doubt * doubt).sum(axis=1) + self.jitter

    def joint(self, z: Float[Array, "d n"], f: Float[Array, "n p"]) -> Float[Array, "n n"]:
        xp, u, k = backend(self, z), self.covariance.place(z), self.correlations(z)
        known, doubt = self.roots(k, f)
        joint = self.covariance.between(u, u) - known @ known.T + doubt @ doubt.T
        return xp.where(np.eye(len(f), dtype=bool), self.variance(k, f)[None], joint)

    def padded(self, terms: int, with_variance: bool) -> "Process":
        """In one of a few shapes, so that a compiled prediction serves many fits."""
        size, (by_centre, by_term) = _capacity(len(self.weights)), self.doubt
        ends = _band_ends(len(self.weights))
        rank = bucket(len(by_term), 2)
        variance: Any = {"whitener": (), "doubt": ()}
        if with_variance:
            bands = list(zip(self.whitener, by_centre, np.diff([0, *ends]), ends, strict=True))
            by_centre = tuple(pad(pad(part, rows, 1), rank) for _, part, rows, _ in bands)
            variance = {
                "whitener": tuple(pad(pad(b, stop, 1), rows) for b, _, rows, stop in bands),
                "doubt": (by_centre, pad(pad(by_term, terms, 1), rank)),
            }
        per_site = len(self.weights) // self.centres.shape[1]
        return dataclasses.replace(
            self,
            slopes=self.slopes and (self.slopes[0], pad(self.slopes[1], size)),
            centres=pad(self.centres, -(-size // per_site), 1),
            weights=pad(self.weights, size),
            coefficients=pad(self.coefficients, terms),
            **variance,
        )


def _capacity(count: int) -> int:
    return bucket(count, 64)


def _band_ends(count: int) -> list[int]:
    panels = _PANELS if count > 256 else 1
    return [_capacity(count) * (band + 1) // panels for band in range(panels)]


def _bands(whitener: Float[Array, "c c"]) -> tuple[Array, ...]:
    ends = _band_ends(len(whitener))
    return tuple(whitener[a:b, :b].copy() for a, b in zip([0, *ends], ends, strict=False))


def _by_band(doubt: Float[Array, "q c"]) -> tuple[Array, ...]:
    ends = _band_ends(doubt.shape[1])
    return tuple(doubt[:, a:b].copy() for a, b in zip([0, *ends], ends, strict=False))


class Conditioned(NamedTuple):
    """Variances here are over the process variance."""

    process: Process
    misfit: Float[Array, " m"]  # the sum of squared whitened residuals
    freedom: int
    # For each run, when it is left out: its residual, and the variance of that.
    left_out: Float[Array, "n m"]
    left_out_variance: Float[Array, " n"]


def condition(
    covariance: Covariance,
    z: Float[Array, "d n"],
    trend: Float[Array, "n p"],
    y: Float[Array, "n m"],
    noise: Float[Array, " n"],
    inducing: int,
) -> Conditioned:
    """On all runs if `inducing` is their number, and otherwise through that many of the first.

    `noise` is over the process variance. The trend's columns must be independent.
    """
    u = covariance.place(z)
    if inducing < len(y):
        return _through_centres(covariance, u, trend, y, noise, inducing)
    factor, jitter = _factor(covariance.lower_triangle(u), lambda jitter: 1 + jitter + noise)
    fit = Regression.of(factor, trend, y)
    process, whitener = _exact(covariance, u, fit, jitter)
    xp, weights = backend(factor, trend), process.weights
    inverse = xp.einsum("ij,ij->j", whitener, whitener)
    precision = xp.maximum(inverse - (fit.unwhiten(fit.q) ** 2).sum(axis=1), 1e-15 * inverse)
    misfit = (fit.residuals**2).sum(axis=0)
    return Conditioned(
        process, misfit, fit.freedom("reml"), weights / precision[:, None], 1 / precision
    )


def condition_on_slopes(
    covariance: Covariance,
    z: Float[Array, "d n"],
    trend: Float[Array, "rows p"],
    y: Float[Array, "rows m"],
    nuggets: tuple[Any, Any],
    along: _slopes.Along,
) -> Conditioned:
    """Each run has a row for its value and then its slopes, which are left out together.

    `nuggets` are those of the values and of the slopes.
    """
    xp, per_site, count = backend(covariance, z, trend, nuggets), 1 + len(along), z.shape[1]
    matrix = _slopes.matrix(covariance, z, along)
    prior = matrix.diagonal()
    factor, jitter = _factor(
        matrix,
        lambda jitter: prior + _slopes.row_noise(prior, per_site, *(jitter + n for n in nuggets)),
    )
    fit = Regression.of(factor, trend, y)
    process, whitener = _exact(covariance, covariance.place(z), fit, jitter)
    speeds = xp.vstack([np.ones(count), xp.asarray(_slopes.speeds(covariance, z))[along]]).T.ravel()

    def within_runs(rows: Array) -> Float[Array, "n per_site per_site"]:
        rows = rows.reshape(len(rows), count, per_site).swapaxes(0, 1)
        return rows.swapaxes(1, 2) @ rows

    inverse = within_runs(whitener)
    precision = inverse * (1 + 1e-13 * np.eye(per_site)[None]) - within_runs(fit.unwhiten(fit.q).T)
    # The first row of each run's covariance, given the others.
    first = xp.linalg.inv(precision)[:, 0]
    left_out = (first[..., None] * process.weights.reshape(count, per_site, -1)).sum(axis=1)
    return Conditioned(
        dataclasses.replace(process, slopes=(along, speeds)),
        (fit.residuals**2).sum(axis=0),
        fit.freedom("reml"),
        left_out,
        xp.maximum(first[:, 0], 1 / inverse[:, 0, 0]),
    )


def _exact(
    covariance: Covariance, u: Array, fit: Regression, jitter: Any
) -> tuple[Process, Float[Array, "n n"]]:
    whitener, weights = invert_lower(fit.factor), fit.unwhiten(fit.residuals)
    doubt = _by_band(-fit.q.T), invert_lower(fit.r.T)
    return Process(
        covariance, u, weights, fit.coefficients, _bands(whitener), doubt, jitter
    ), whitener


def _factor(lower: Array, diagonal: Callable[[Any], Any]) -> tuple[Float[Array, "n n"], Any]:
    """With the least jitter that allows it, of which `diagonal` is a function."""
    for jitter in least_nugget(len(lower)) * 10.0 ** np.arange(5):
        factor = cholesky(lower, diagonal(jitter))
        if is_traced(factor) or np.isfinite(factor[-1, -1]):
            return factor, np.asarray(jitter)
    raise InputError(
        "This kernel's correlation matrix is not positive definite. Use another kernel or form, "
        "or a larger nugget."
    )


def _through_centres(
    covariance: Covariance, u: Array, trend: Array, y: Array, noise: Array, count: int
) -> Conditioned:
    """The projected process (Seeger et al., 2003): ridge regression on whitened correlations."""
    xp, centres = backend(covariance, u, trend, noise), u[:, :count]
    factor, jitter = _factor(
        covariance.lower_triangle(centres), lambda jitter: np.full(count, 1 + jitter)
    )
    whitener, step = invert_lower(factor), 2**23 // count

    def features(rows: slice) -> Array:
        known = solve_lower(factor, covariance.between(u[:, rows], centres).T)
        return xp.vstack([known, trend[rows].T])

    # What the centres cannot express acts as noise.
    lack = (1 - (features(slice(count, count + 256))[:count] ** 2).sum(axis=0)).mean()
    noise = noise + xp.maximum(lack, least_nugget(len(y)))

    def pieces() -> Iterator[tuple[slice, Array]]:
        for start in range(0, len(y), step):
            rows = slice(start, start + step)
            yield rows, features(rows) / xp.sqrt(noise[rows])[None]

    # Up to 256 MB of them are kept for the second pass.
    kept = list(pieces()) if len(y) <= 4 * step else None
    scaled = y / xp.sqrt(noise)[:, None]
    gram: Any = np.diag(np.arange(count + trend.shape[1]) < count) * 1.0
    moment: Any = 0.0
    for rows, part in kept or pieces():
        gram, moment = gram + part @ part.T, moment + part @ scaled[rows]
    doubt = invert_lower(cholesky(gram, xp.diag(gram) * (1 + 1e-14)))
    solution = doubt.T @ (doubt @ moment)
    fitted, leverage = zip(
        *((part.T @ solution, ((doubt @ part) ** 2).sum(axis=0)) for _, part in kept or pieces()),
        strict=True,
    )
    residuals = scaled - backend(solution).concatenate(fitted)
    spare = xp.maximum(1 - xp.concatenate(leverage), 1e-8)
    process = Process(
        covariance,
        centres,
        solve_lower(factor, solution[:count], True),
        solution[count:],
        _bands(whitener),
        (_by_band(doubt[:, :count]), doubt[:, count:].copy()),
        jitter,
    )
    misfit = (residuals**2).sum(axis=0) + (solution[:count] ** 2).sum(axis=0)
    left_out = residuals * (xp.sqrt(noise) / spare)[:, None]
    return Conditioned(process, misfit, max(len(y) - trend.shape[1], 1), left_out, noise / spare)
