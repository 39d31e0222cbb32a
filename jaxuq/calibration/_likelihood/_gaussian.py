"""Normal errors, of the measurements or of their logarithms."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial, register_static
from jaxtyping import Float

from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array, as_floats, backend
from jaxuq._core.errors import InputError, check_type
from jaxuq._core.linalg import invert_lower
from jaxuq.inputs import correlation_matrix

from ._bias import Bias, Solved, solve_dense, solve_diagonal
from ._discrepancy import Discrepancy, Spectrum
from ._noise import (
    Data,
    Noise,
    Outputs,
    Score,
    Setting,
    Shape,
    Unknowns,
    check_fits,
    is_single,
    per_output,
    positive_setting,
    possible,
)


@register_static
class FixedShape(tuple):
    """A shape that stays one inside a compiled kernel."""


class _Correlated(NamedTuple):
    correlation: Float[Array, "m m"]
    whitening: Float[Array, "m m"]
    log_determinant: Float[Array, ""]


class _Summary(NamedTuple):
    """All that repeats say: their number, their mean and their scatter about it."""

    shape: FixedShape
    repeats: Float[Array, " m"]
    mean: Float[Array, " m"]
    # Sums of squares or, if correlated, of products, each times its entry of the precision.
    scatter: Float[Array, " m"] | Float[Array, "m m"] | None
    constant: Float[Array, ""]
    correlated: _Correlated | None
    spectrum: Spectrum | None
    # The variance of the mean, over that of one measurement, if it is the same for every output.
    even_share: Float[Array, ""] | None


@storable
class GaussianNoise(Noise):
    """Normal errors, of variance std² + (relative * output)².

    Each of `std` and `relative` is a number, an array over the outputs, a prior, or a list with a
    prior for each entry of the output's last axis. `correlation` joins the flattened outputs, and
    `covariance` gives it together with `std`.
    """

    std: Setting
    relative: Setting
    correlation: Float[Array, "m m"] | None
    discrepancy: Discrepancy | None
    # A covariance's `std` runs over the flattened outputs.
    flat: bool = eqx.field(static=True, repr=False)

    def __init__(
        self,
        std: Setting = None,
        *,
        relative: Setting = None,
        correlation: Any = None,
        covariance: Any = None,
        discrepancy: Discrepancy | None = None,
    ) -> None:
        self.flat = covariance is not None
        if self.flat:
            if not (std is None and relative is None and correlation is None):
                raise InputError("covariance takes the place of std, relative and correlation.")
            std, correlation = _split_covariance(covariance)
        if std is None and relative is None:
            raise InputError("GaussianNoise needs std, relative or covariance.")
        both = std is not None and relative is not None
        self.std = None if std is None else positive_setting("std", std, both)
        self.relative = None if relative is None else positive_setting("relative", relative, both)
        self.correlation = None if correlation is None else _definite(correlation, self.flat)
        if discrepancy is not None:
            check_type("discrepancy", discrepancy, Discrepancy, "uq.Discrepancy(0.1, 2.0, times)")
        self.discrepancy = discrepancy

    @property
    def is_correlated(self) -> bool:
        return self.correlation is not None or self.discrepancy is not None

    def variance(self, mean: Float[Array, " m"], shape: Shape) -> Float[Array, " m"]:
        xp = backend(self, mean)
        parts = (self.std, 1.0), (self.relative, mean)
        shape = mean.shape if self.flat else shape
        squares = [xp.square(per_output(s, shape) * unit) for s, unit in parts if s is not None]
        return sum(squares[1:], squares[0])

    def least_std(self, mean: Float[np.ndarray, "*out"]) -> Float[np.ndarray, " m"]:
        sharpening = 1 if self.correlation is None else np.diag(np.linalg.inv(self.correlation))
        return np.sqrt(self.variance(mean.ravel(), mean.shape) / sharpening)

    def draw(self, means: Outputs, unknowns: Unknowns, rng: np.random.Generator) -> Outputs:
        shape, flat = means.shape[1:], means.reshape(len(means), -1)
        errors, noises = rng.standard_normal(flat.shape), [self.given(row) for row in unknowns]
        if self.correlation is not None:
            errors = errors @ np.linalg.cholesky(self.correlation).T
        errors *= np.sqrt([n.variance(mean, shape) for n, mean in zip(noises, flat, strict=True)])
        if self.discrepancy is not None:
            spectrum = self.discrepancy.spectrum(shape)
            errors += [n.discrepancy.draw(shape, spectrum, rng) for n in noises if n.discrepancy]
        return means + errors.reshape(means.shape)

    def score(self, data: Data) -> Score:
        return Partial(_gaussian, self, self._summary(data))

    def check(self, shape: Shape) -> None:
        if self.correlation is not None and len(self.correlation) != math.prod(shape):
            raise InputError(
                f"The {'covariance' if self.flat else 'correlation'} has shape "
                f"{self.correlation.shape}, but the model's output has shape {shape}."
            )
        if not self.flat:
            check_fits("std", self.std, shape)
            check_fits("relative", self.relative, shape)
        if self.discrepancy is not None:
            self.discrepancy.check(shape)

    def _summary(self, data: Data) -> _Summary:
        size = math.prod(data.shape)
        repeats = data.used.sum(axis=0) * 1.0
        mean = (data.values * data.used).sum(axis=0) / np.maximum(repeats, 1)
        apart = (data.values - mean) * data.used
        scatter, correlated = (apart**2).sum(axis=0), None
        constant = np.log(np.maximum(repeats, 1)).sum() + repeats.sum() * math.log(2 * math.pi)
        if self.correlation is not None:
            if not (data.used == data.used[0]).all():
                raise InputError("With correlated noise, the mask must be the same in each repeat.")
            matrix = np.where(np.outer(data.used[0], data.used[0]), self.correlation, np.eye(size))
            whitening = invert_lower(np.linalg.cholesky(matrix))
            correlated = _Correlated(matrix, whitening, -2 * np.log(np.diag(whitening)).sum())
            scatter = (whitening.T @ whitening) * (apart.T @ apart)
            constant += (len(apart) - 1) * correlated.log_determinant
        spectrum = self.discrepancy.spectrum(data.shape) if self.discrepancy else None
        settings = self.std, self.discrepancy and self.discrepancy.std
        even = (
            self.relative is None
            and not correlated
            and data.used.all()
            and all(map(is_single, settings))
        )
        share = np.asarray(1 / len(apart)) if even else None
        spread = scatter if len(apart) > 1 else None
        return _Summary(
            FixedShape(data.shape), repeats, mean, spread, constant, correlated, spectrum, share
        )


def _split_covariance(covariance: Any) -> tuple[np.ndarray, np.ndarray]:
    matrix = as_floats("covariance", covariance)
    if matrix.ndim != 2 or len(matrix) != matrix.shape[1] or not (np.diag(matrix) > 0).all():
        raise InputError("covariance must be a square matrix with a positive diagonal.")
    std = np.sqrt(np.diag(matrix))
    return std, matrix / np.outer(std, std)


def _definite(correlation: Any, is_covariance: bool) -> Float[np.ndarray, "m m"]:
    kind = "normalised covariance" if is_covariance else "correlation"
    matrix = np.asarray(correlation_matrix(correlation, kind))
    if not (least := np.linalg.eigvalsh(matrix)[0]) > 1e-14 * len(matrix):
        raise InputError(
            f"The {kind} matrix is not positive definite (least eigenvalue {least:.3g}). Add the "
            "variance of the independent noise to its diagonal."
        )
    return matrix


def _gaussian(
    noise: GaussianNoise,
    summary: _Summary,
    unknowns: Float[Array, " unknowns"],
    mean: Float[Array, " m"],
    bias: Bias | None,
) -> Float[Array, ""]:
    noise, shape, used = noise.given(unknowns), tuple(summary.shape), summary.repeats > 0
    residual = jnp.where(used, summary.mean - mean, 0)
    variance = jnp.where(used, noise.variance(mean, shape), 1)
    of_mean = variance / jnp.maximum(summary.repeats, 1)

    total = summary.constant
    if summary.scatter is not None:
        each = variance if bias is None else variance + bias.fresh
        total += (jnp.maximum(summary.repeats - 1, 0) * jnp.log(each)).sum()
        if summary.correlated is None:
            total += (summary.scatter / each).sum()
        else:
            total += each**-0.5 @ summary.scatter @ each**-0.5

    bias = bias and bias.of_mean(summary.repeats)
    discrepancy, spectrum = noise.discrepancy, summary.spectrum
    if discrepancy and spectrum and summary.even_share is not None and bias is None:
        # The noise is then diagonal in the discrepancy's eigenvectors too.
        variances = noise.std**2 * summary.even_share + discrepancy.std**2 * spectrum.values
        solved = solve_diagonal(variances, residual @ spectrum.vectors)
    elif summary.correlated and not (bias or discrepancy):
        white = summary.correlated.whitening @ (residual / jnp.sqrt(of_mean))
        log_determinant = jnp.log(of_mean).sum() + summary.correlated.log_determinant
        solved = Solved(white @ white, log_determinant, white)
    elif summary.correlated or discrepancy:
        correlation = summary.correlated.correlation if summary.correlated else jnp.eye(len(mean))
        covariance = correlation * jnp.outer(jnp.sqrt(of_mean), jnp.sqrt(of_mean))
        if discrepancy:
            covariance += discrepancy.covariance(shape, spectrum) * (used[:, None] & used[None])
        solved = solve_dense(covariance + bias.dense() if bias else covariance, residual)
    else:
        solved = bias.solve(of_mean, residual) if bias else solve_diagonal(of_mean, residual)
    return possible(-(total + solved.misfit + solved.log_determinant) / 2)


@storable
class LogNormalNoise(Noise):
    """Measurements whose logarithms are normal about that of the output, which is their median.

    The settings are those of `GaussianNoise`, on the logarithmic scale.
    """

    log: GaussianNoise

    def __init__(
        self, std: Setting, *, correlation: Any = None, discrepancy: Discrepancy | None = None
    ) -> None:
        self.log = GaussianNoise(std, correlation=correlation, discrepancy=discrepancy)

    @property
    def is_correlated(self) -> bool:
        return self.log.is_correlated

    def check(self, shape: Shape) -> None:
        self.log.check(shape)

    def unknowns(self) -> dict[str, Any]:
        return self.log.unknowns()

    def least_std(self, mean: Float[np.ndarray, "*out"]) -> Float[np.ndarray, " m"]:
        return self.log.least_std(mean) * abs(mean).ravel()

    def draw(self, means: Outputs, unknowns: Unknowns, rng: np.random.Generator) -> Outputs:
        return means * np.exp(self.log.draw(np.zeros(means.shape), unknowns, rng))

    def score(self, data: Data) -> Score:
        if (least := data.values.min()) <= 0:
            raise InputError(f"LogNormalNoise needs positive data, but observed holds {least:g}.")
        logs = np.log(data.values)
        inner = self.log.score(data._replace(values=logs))
        return Partial(_log_normal, inner, data.used.any(axis=0), -(logs * data.used).sum())


def _log_normal(
    inner: Score, used: Array, constant: Array, unknowns: Array, mean: Array, bias: Bias | None
) -> Float[Array, ""]:
    positive = jnp.where(mean > 0, mean, 1)
    value = inner(unknowns, jnp.log(positive), bias and bias.times(1 / positive)) + constant
    return jnp.where(((mean > 0) | ~used).all(), value, -jnp.inf)
