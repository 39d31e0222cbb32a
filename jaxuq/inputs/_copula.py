"""Dependence between inputs."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jaxuq._core.archive import storable
from jaxuq._core.arrays import HOST, Array, as_floats, backend, is_traced
from jaxuq._core.errors import InputError

from ._density import is_constant
from ._discrete import Constant
from ._foreign import as_marginal
from ._marginal import Marginal

_HERMITE_TERMS = 200
_SIGNIFICANCE = 0.01


def _correlation_matrix(value: Any, kind: str = "correlation") -> Float[Array, "d d"]:
    matrix = as_floats(kind, value)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"The {kind} matrix must be square, not shape {matrix.shape}.")
    if is_traced(matrix):
        return matrix
    faults = {
        "must lie between -1 and 1": ~(abs(matrix) <= 1 + 1e-9),
        "is on the diagonal and must be 1": np.diag(abs(np.diag(matrix) - 1) > 1e-9),
        "differs from its mirror image": ~np.isclose(matrix, matrix.T, rtol=0, atol=1e-9),
    }
    for fault, where in faults.items():
        if where.any():
            row, column = np.argwhere(where)[0]
            raise InputError(f"Entry ({row}, {column}) of the {kind} matrix {fault}.")
    matrix = (matrix + matrix.T) / 2
    np.fill_diagonal(matrix, 1.0)
    return matrix


@storable
class GaussianCopula(eqx.Module):
    """Inputs whose normal scores have this correlation matrix, in the inputs' order.

    That is not the Pearson correlation of the inputs themselves unless they are normal: see
    `from_pearson` and `from_spearman`.
    """

    correlation: Float[Array, "d d"]
    factor: Float[Array, "d d"] = eqx.field(repr=False)

    def __init__(self, correlation: Any) -> None:
        self.correlation = _correlation_matrix(correlation)
        if not is_traced(correlation):
            least = np.linalg.eigvalsh(self.correlation)[0]
            if least < 1e-12:
                raise InputError(
                    f"The copula's correlation matrix is not positive definite (least eigenvalue "
                    f"{least:.3g}): the correlations contradict each other, or one is +-1."
                )
        self.factor = backend(correlation).linalg.cholesky(self.correlation)

    @classmethod
    def from_spearman(cls, correlation: Any) -> "GaussianCopula":
        """The copula with these rank correlations."""
        ranks = _correlation_matrix(correlation, "Spearman correlation")
        return cls(2 * backend(ranks).sin(np.pi / 6 * ranks))

    @classmethod
    def from_pearson(cls, correlation: Any, marginals: Any) -> "GaussianCopula":
        """The copula that gives `marginals` (a dict or a list) these linear correlations."""
        target = np.asarray(_correlation_matrix(correlation, "Pearson correlation"))
        named = dict(marginals if isinstance(marginals, Mapping) else enumerate(marginals))
        if len(named) != len(target):
            raise InputError(
                f"There are {len(named)} marginals for {len(target)} correlated inputs."
            )
        names = list(named)
        rows, columns = np.nonzero(np.triu(target, 1))
        spectra = np.zeros((len(names), _HERMITE_TERMS))
        for index in np.union1d(rows, columns):
            spectra[index] = _hermite_spectrum(as_marginal(named[names[index]]), names[index])
        # Mehler's formula makes the Pearson correlation a power series in the copula's.
        series = np.c_[np.zeros(len(rows)), spectra[rows] * spectra[columns]].T
        wanted = target[rows, columns]

        def pearson(rho: np.ndarray) -> np.ndarray:
            return np.polynomial.polynomial.polyval(rho, series, tensor=False)

        low, high = -np.ones(len(rows)), np.ones(len(rows))
        least, most = pearson(low), pearson(high)
        for pair in np.flatnonzero((wanted <= least) | (wanted >= most)):
            raise InputError(
                f"Inputs {names[rows[pair]]!r} and {names[columns[pair]]!r} cannot have Pearson "
                f"correlation {wanted[pair]}: their marginals allow {least[pair]:.5f} to "
                f"{most[pair]:.5f}."
            )
        for _ in range(52):
            middle = (low + high) / 2
            short = pearson(middle) < wanted
            low, high = np.where(short, middle, low), np.where(short, high, middle)
        solved = np.eye(len(names))
        solved[rows, columns] = solved[columns, rows] = low
        return cls(solved)

    @classmethod
    def from_data(cls, x: Any) -> "GaussianCopula":
        """The correlation of normal scores, within groups of columns shown to be dependent.

        Chance correlations would bias every sensitivity index, so columns that no pair links at
        the 1% level (over all pairs) are independent.
        """
        x = as_floats("x", x)
        if x.ndim != 2 or not len(x) or not np.isfinite(x).all():
            raise InputError("x must be a table of finite numbers, of shape (n, d).")
        count, width = x.shape
        scores = np.column_stack([rank_scores(column) for column in x.T])
        sample = scores.T @ scores
        limit = -HOST.ndtri(_SIGNIFICANCE / max(1, width * (width - 1)))
        linked = (abs(sample) > np.tanh(limit / np.sqrt(max(count - 3, 1e-9)))) & (count > 4)
        np.fill_diagonal(linked, True)
        for _ in range(width.bit_length()):
            linked = linked.astype(float) @ linked > 0
        correlation = np.where(linked, sample, 0.0)
        # Repeated columns, or more columns than rows, leave the sample matrix singular.
        np.fill_diagonal(correlation, 1.0)
        shrink = max(0.0, 1e-6 - np.linalg.eigvalsh(correlation)[0])
        return cls((1 - shrink) * correlation + shrink * np.eye(width))

    def correlate(self, u: Float[Array, "*n d"]) -> Float[Array, "*n d"]:
        return u @ self.factor.T

    def decorrelate(self, z: Float[Array, "*n d"]) -> Float[Array, "*n d"]:
        return z @ backend(self).linalg.inv(self.factor).T

    def log_density(self, z: Float[Array, "*n d"]) -> Float[Array, "*n"]:
        """The copula's log-density at the normal scores `z`."""
        xp = backend(self, z)
        return (z**2 - self.decorrelate(z) ** 2).sum(-1) / 2 - xp.log(xp.diag(self.factor)).sum()


def rank_scores(column: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    """Normal scores of mid-ranks, centred and of unit length."""
    if is_constant(column):
        return np.zeros_like(column)
    _, level, counts = np.unique(column, return_inverse=True, return_counts=True)
    scores = HOST.ndtri((np.cumsum(counts) - counts / 2) / len(column))[level]
    scores -= scores.mean()
    return scores / np.linalg.norm(scores)


def _hermite_spectrum(marginal: Marginal, name: Any) -> Float[np.ndarray, " terms"]:
    """The standardised input's coefficients on Hermite polynomials of its normal score."""
    u = np.linspace(-24, 24, 12289)
    root_weights = np.exp(-(u**2) / 4)
    root_weights /= np.linalg.norm(root_weights)
    x = marginal.from_normal(u)
    with np.errstate(all="ignore"):
        deviation = (x - x @ root_weights**2) * root_weights
        deviation /= np.linalg.norm(deviation)
    if isinstance(marginal, Constant) or not (deviation[abs(u) > 11] ** 2).sum() < 1e-4:
        raise InputError(
            f"Input {name!r} has no Pearson correlation, since its variance is zero or infinite. "
            "Use GaussianCopula.from_spearman."
        )
    spectrum = np.empty(_HERMITE_TERMS)
    before, current = np.zeros_like(u), root_weights
    for degree in range(_HERMITE_TERMS):
        before, current = current, (u * current - degree**0.5 * before) / (degree + 1) ** 0.5
        spectrum[degree] = current @ deviation
    return spectrum
