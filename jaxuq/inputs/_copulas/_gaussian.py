"""The Gaussian copula."""

from collections.abc import Mapping, Sequence
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Bool, Float

from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array, Scalar, backend
from jaxuq._core.errors import InputError

from .. import _nataf
from .._density import atoms_among
from .._discrete import Discrete
from .._foreign import as_marginal
from .._marginal import with_fields
from .._points import as_rows, column_labels
from ._base import Copula, places
from ._evidence import correlated_groups, rank_scores
from ._matrices import (
    cholesky_factor,
    correlation_matrix,
    factor_following,
    matrix_labels,
    named_correlations,
    submatrix,
    with_correlations,
)


@storable
class GaussianCopula(Copula):
    """Inputs whose normal scores have this correlation matrix, in the inputs' order or labelled.

    That is not the Pearson correlation of the inputs themselves unless they are normal: see
    `from_pearson` and `from_spearman`.
    """

    correlation: Float[Array, "d d"]
    factor: Float[Array, "d d"] = eqx.field(repr=False)
    labels: tuple[str, ...] | None = eqx.field(static=True)

    def __init__(self, correlation: Any, labels: Sequence[str] | None = None) -> None:
        self.labels = matrix_labels(correlation, labels)
        self.correlation = correlation_matrix(correlation)
        self.factor = cholesky_factor(self.correlation, self.labels)

    @classmethod
    def from_spearman(cls, correlation: Any) -> "GaussianCopula":
        """The copula with these rank correlations."""
        ranks = correlation_matrix(correlation, "Spearman correlation")
        return cls(2 * backend(ranks).sin(np.pi / 6 * ranks), matrix_labels(correlation))

    @classmethod
    def from_pearson(cls, correlation: Any, marginals: Any) -> "GaussianCopula":
        """The copula that gives `marginals` (a dict, list or `Inputs`) these correlations."""
        target, labels = (
            correlation_matrix(correlation, "Pearson correlation"),
            matrix_labels(correlation),
        )
        if hasattr(marginals, "marginals"):
            marginals = dict(zip(marginals.names, marginals.marginals, strict=True))
        by_name = isinstance(marginals, Mapping)
        named: dict[Any, Any] = dict(marginals if by_name else enumerate(marginals))
        names = list(named)
        target = np.asarray(
            submatrix(target, places(labels if by_name else None, names, len(target)))
        )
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
        correlation = _before_ties(correlation * correlated_groups(correlation, len(rows)), scores)
        np.fill_diagonal(correlation, 1.0)
        # Repeated columns, ties, or more columns than rows can leave the matrix singular.
        least = np.linalg.eigvalsh(correlation)[0]
        shrink = (1e-6 - least) / (1 - least) if least < 1e-6 else 0.0
        correlation = (1 - shrink) * correlation + shrink * np.eye(len(names))
        return cls(correlation, names if column_labels(x) else None)

    @property
    def size(self) -> int:
        return len(self.correlation)

    @property
    def linked(self) -> Bool[np.ndarray, " d"]:
        return np.count_nonzero(self.correlation, axis=0) > 1

    def subset(self, columns: Sequence[int]) -> "GaussianCopula | None":
        return GaussianCopula(submatrix(self.correlation, columns)) if len(columns) > 1 else None

    def score_correlation(self) -> Float[np.ndarray, "d d"]:
        return np.asarray(self.correlation)

    def parameters(self, names: Sequence[str]) -> dict[str, Scalar]:
        return named_correlations(self.correlation, names)

    def with_parameters(self, names: Sequence[str], values: Mapping[str, Scalar]) -> Copula:
        return with_fields(
            self, {"correlation": with_correlations(self.correlation, names, values)}
        )

    def _factor(self) -> Float[Array, "d d"]:
        return factor_following(self.factor, self.correlation)

    def correlate(self, u: Float[Array, "*n d"]) -> Float[Array, "*n d"]:
        return self._checked(u) @ self._factor().T

    def decorrelate(self, z: Float[Array, "*n d"]) -> Float[Array, "*n d"]:
        return self._checked(z) @ backend(self).linalg.inv(self._factor()).T

    def log_density(self, z: Float[Array, "*n d"]) -> Float[Array, "*n"]:
        xp, z = backend(self, z), self._checked(z)
        return (z**2 - self.decorrelate(z) ** 2).sum(-1) / 2 - xp.log(xp.diag(self._factor())).sum()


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
