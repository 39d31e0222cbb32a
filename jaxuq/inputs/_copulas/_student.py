"""Student's copula."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float

from jaxuq._core.archive import storable
from jaxuq._core.arrays import HOST, Array, Scalar, as_floats, backend, is_traced
from jaxuq._core.errors import InputError

from .._following import table_following, table_of
from .._marginal import parameter, with_fields
from .._shaped import student_tails
from .._tabulated import Tabulated, Unbounding
from ._base import Columns, Columnwise, Copula, member, scan, stacked
from ._matrices import (
    cholesky_factor,
    correlation_matrix,
    factor_following,
    matrix_labels,
    named_correlations,
    submatrix,
    with_correlations,
)

_STEP = 1 / 64
_REACH = 16
# The square of a Cauchy variable at this score is still finite.
_FARTHEST = 24.0


@functools.lru_cache(maxsize=256)
def student_table(df: float) -> Tabulated:
    """Student's t against its score. Tables of any `df` have one shape, so that they stack."""
    lower = np.arcsinh(HOST.stdtrit(df, HOST.ndtr(np.arange(-_REACH, 0, _STEP))))
    line = Unbounding.of(-math.inf, math.inf)
    return Tabulated.through(line, -_REACH, _STEP, np.r_[lower, 0, -lower[::-1]])


def t_of_score(table: Tabulated, score: Any, xp: Any) -> Array:
    return table._from_normal(xp.clip(score, -_FARTHEST, _FARTHEST), xp)


def t_log_density(squares: Any, df: Scalar, width: int, xp: Any) -> Array:
    """Of `width` uncorrelated variables with this sum of squares, without factors that cancel."""
    constant = xp.gammaln((df + width) / 2) - xp.gammaln(df / 2)
    return constant - (df + width) / 2 * xp.log1p(squares / df)


@storable
class StudentCopula(Columnwise):
    """Like `GaussianCopula`, but extremes come together, in both tails: more so for a low `df`.

    `correlation` is that of the underlying t variables. Even where it is zero, inputs are not
    independent; a `BlockCopula` leaves some out.
    """

    correlation: Float[Array, "d d"]
    df: Scalar
    factor: Float[Array, "d d"] = eqx.field(repr=False)
    # Stacked: given k other columns, one has df + k degrees of freedom.
    tables: Tabulated = eqx.field(repr=False)
    labels: tuple[str, ...] | None = eqx.field(static=True)

    def __init__(self, correlation: Any, df: Scalar, labels: Sequence[str] | None = None) -> None:
        number = as_floats("df", df)
        if number.shape or not (is_traced(number) or 1 <= number <= 1e6):
            raise InputError(
                f"StudentCopula: df must be a number from 1 to 1e6, not {df!r}. Beyond that "
                "range the copula is a GaussianCopula."
            )
        self.df, self.labels = parameter(number), matrix_labels(correlation, labels)
        self.correlation = correlation_matrix(correlation)
        self.factor = cholesky_factor(self.correlation, self.labels)
        self.tables = stacked([table_of(student_table, self.df + k) for k in range(self.size)])

    @classmethod
    def from_kendall(cls, tau: Any, df: Scalar) -> "StudentCopula":
        """The copula with this matrix of Kendall's rank correlations."""
        ranks = correlation_matrix(tau, "Kendall correlation")
        return cls(backend(ranks).sin(np.pi / 2 * ranks), df, matrix_labels(tau))

    @property
    def size(self) -> int:
        return len(self.correlation)

    def describe(self, names: Sequence[str] | None = None) -> str:
        return "StudentCopula" if is_traced(self.df) else f"StudentCopula(df={self.df:g})"

    def parameters(self, names: Sequence[str]) -> dict[str, Scalar]:
        return named_correlations(self.correlation, names) | {"df": self.df}

    def with_parameters(self, names: Sequence[str], values: Mapping[str, Scalar]) -> Copula:
        correlation = with_correlations(self.correlation, names, values)
        return with_fields(self, {"correlation": correlation, "df": values["df"]})

    def _apply(self, formula: Callable[..., Array], values: Any) -> Array:
        fields = {"factor": factor_following(self.factor, self.correlation), "tables": self.tables}
        if is_traced(self.df):
            follow = jax.vmap(lambda table, df: table_following(table, student_tails, df))
            fields["tables"] = follow(self.tables, self.df + np.arange(self.size))
        return Columnwise._apply(with_fields(self, fields), formula, values)

    def subset(self, columns: Sequence[int]) -> "StudentCopula | None":
        if len(columns) < 2:
            return None
        return StudentCopula(submatrix(self.correlation, columns), self.df)

    def _correlate(self, u: Columns, xp: Any) -> Columns:
        def draw(squares: Array, row: tuple[Tabulated, Array, Array]) -> tuple[Array, Array]:
            table, df, score = row
            white = t_of_score(table, score, xp) * xp.sqrt(squares / df)
            return squares + white**2, white

        rows = self.tables, self.df + np.arange(len(u)), u
        white = scan(draw, xp.full(u.shape[1], self.df, float), rows, xp)[1]
        # The first column is its own score already.
        later = member(self.tables, 0)._to_normal(self.factor[1:] @ white, xp)
        return xp.concatenate([u[:1], later])

    def _whitened(self, z: Columns, xp: Any) -> tuple[Columns, Columns]:
        t = t_of_score(member(self.tables, 0), z, xp)
        return t, backend(self.factor).linalg.inv(self.factor) @ t

    def _decorrelate(self, z: Columns, xp: Any) -> Columns:
        def score(squares: Array, row: tuple[Tabulated, Array, Array]) -> tuple[Array, Array]:
            table, df, white = row
            return squares + white**2, table._to_normal(white * xp.sqrt(df / squares), xp)

        white = self._whitened(z, xp)[1]
        rows = member((self.tables, self.df + np.arange(len(z)), white), slice(1, None))
        return xp.concatenate([z[:1], scan(score, self.df + white[0] ** 2, rows, xp)[1]])

    def _log_density(self, z: Columns, xp: Any) -> Float[Array, " n"]:
        t, white = self._whitened(z, xp)
        joint = t_log_density((white**2).sum(axis=0), self.df, len(z), xp)
        apart = t_log_density(t**2, self.df, 1, xp).sum(axis=0)
        return joint - apart - xp.log(xp.diag(self.factor)).sum()
