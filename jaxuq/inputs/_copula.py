"""Dependence between inputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jaxuq._core.archive import storable
from jaxuq._core.arrays import HOST, Array, as_floats, backend, is_traced
from jaxuq._core.errors import InputError, listing

from . import _nataf
from ._density import atoms_among, is_constant
from ._discrete import Discrete
from ._foreign import as_marginal
from ._points import as_rows, column_labels

_SIGNIFICANCE = 0.01


def correlation_matrix(value: Any, kind: str = "correlation") -> Float[Array, "d d"]:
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
    """Inputs whose normal scores have this correlation matrix, in the inputs' order or labelled.

    That is not the Pearson correlation of the inputs themselves unless they are normal: see
    `from_pearson` and `from_spearman`.
    """

    correlation: Float[Array, "d d"]
    factor: Float[Array, "d d"] = eqx.field(repr=False)
    labels: tuple[str, ...] | None = eqx.field(static=True)

    def __init__(self, correlation: Any, labels: Sequence[str] | None = None) -> None:
        self.labels = _labels(correlation) if labels is None else tuple(labels)
        self.correlation = correlation_matrix(correlation)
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
        ranks = correlation_matrix(correlation, "Spearman correlation")
        return cls(2 * backend(ranks).sin(np.pi / 6 * ranks), _labels(correlation))

    @classmethod
    def from_pearson(cls, correlation: Any, marginals: Any) -> "GaussianCopula":
        """The copula that gives `marginals` (a dict, list or `Inputs`) these correlations."""
        target, labels = (
            correlation_matrix(correlation, "Pearson correlation"),
            _labels(correlation),
        )
        if hasattr(marginals, "marginals"):
            marginals = dict(zip(marginals.names, marginals.marginals, strict=True))
        by_name = isinstance(marginals, Mapping)
        named: dict[Any, Any] = dict(marginals if by_name else enumerate(marginals))
        names = list(named)
        target = np.asarray(target[_places(labels if by_name else None, names, len(target))])
        rows, columns = np.nonzero(np.triu(target, 1))
        spectra = np.zeros((len(names), _nataf.TERMS))
        for index in np.union1d(rows, columns):
            if (spectrum := _nataf.hermite_spectrum(as_marginal(named[names[index]]))) is None:
                raise InputError(
                    f"Input {names[index]!r} has no Pearson correlation, since its variance is "
                    "zero or infinite. Use GaussianCopula.from_spearman."
                )
            spectra[index] = spectrum
        wanted, products = target[rows, columns], spectra[rows] * spectra[columns]
        least, most = (_nataf.linear_correlation(products, end) for end in (-1.0, 1.0))
        for pair in np.flatnonzero((wanted <= least) | (wanted >= most)):
            raise InputError(
                f"Inputs {names[rows[pair]]!r} and {names[columns[pair]]!r} cannot have Pearson "
                f"correlation {wanted[pair]}: their marginals allow {least[pair]:.5f} to "
                f"{most[pair]:.5f}."
            )
        return cls(_nataf.normal_correlation(spectra, target), names if by_name else labels)

    @classmethod
    def from_data(cls, x: Any) -> "GaussianCopula":
        """The correlation of normal scores, within groups of columns shown to be dependent.

        Chance correlations would bias every sensitivity index, so columns are independent unless
        a test at the 1% level says otherwise.
        """
        rows, names = as_rows(x)
        scores = np.column_stack([rank_scores(column) for column in rows.T])
        correlation = scores.T @ scores
        correlation = _before_ties(correlation * _dependent_groups(correlation, len(rows)), scores)
        np.fill_diagonal(correlation, 1.0)
        # Repeated columns, ties, or more columns than rows can leave the matrix singular.
        least = np.linalg.eigvalsh(correlation)[0]
        shrink = (1e-6 - least) / (1 - least) if least < 1e-6 else 0.0
        correlation = (1 - shrink) * correlation + shrink * np.eye(len(names))
        return cls(correlation, names if column_labels(x) else None)

    def in_order_of(self, names: Sequence[str]) -> "GaussianCopula":
        places = _places(self.labels, names, len(self.correlation))
        return self if self.labels is None else GaussianCopula(self.correlation[places])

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


def _dependent_groups(correlation: Float[np.ndarray, "d d"], rows: int) -> np.ndarray:
    """Which pairs of columns lie in one group, joined by correlations too large for chance."""
    width = len(correlation)
    z = np.arctanh(np.clip(correlation, -1 + 1e-12, 1 - 1e-12)) * max(rows - 3, 0) ** 0.5
    linked = abs(z) > -HOST.ndtri(_SIGNIFICANCE / max(1, width * (width - 1)))
    np.fill_diagonal(linked, True)
    for _ in range(width.bit_length()):
        linked = linked.astype(float) @ linked > 0
    # Many modest correlations can be beyond chance together, though none is alone.
    rest = z[np.triu(~linked) & (z != 0)]
    return linked | (len(rest) > 0 and HOST.chdtrc(len(rest), rest @ rest) < _SIGNIFICANCE / 2)


def _before_ties(
    correlation: Float[np.ndarray, "d d"], scores: Float[np.ndarray, "n d"]
) -> Float[np.ndarray, "d d"]:
    """Repeated values weaken the correlation of scores, and sampling would weaken it again."""
    spectra = np.tile(np.eye(1, _nataf.TERMS), (len(correlation), 1))
    tied = False
    for column in np.flatnonzero(np.count_nonzero(correlation, axis=0) > 1):
        levels, counts = np.unique(scores[:, column], return_counts=True)
        if atoms_among(counts).any():
            spectra[column], tied = _nataf.hermite_spectrum(Discrete(levels, counts)), True
    return _nataf.normal_correlation(spectra, correlation) if tied else correlation


def _labels(matrix: Any) -> tuple[str, ...] | None:
    labels = column_labels(matrix)
    if labels is not None and list(map(str, getattr(matrix, "index", labels))) not in (
        list(labels),
        list(map(str, range(len(labels)))),
    ):
        raise InputError("The rows and columns of the correlation matrix are in different orders.")
    return None if labels is None else tuple(labels)


def _places(labels: Sequence[str] | None, names: Sequence[Any], size: int) -> Any:
    """The index that puts a matrix with these labels in the order of `names`."""
    if size != len(names):
        raise InputError(f"The copula joins {size} inputs, but there are {len(names)}.")
    if labels is not None and set(labels) != set(names):
        raise InputError(f"The correlations are of {listing(labels)}, not of {listing(names)}.")
    order = [labels.index(name) for name in names] if labels else list(range(size))
    return np.ix_(order, order)
