"""A sum of orthonormal polynomials, and the linear map from outputs to its coefficients."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float, Int

from jaxuq import polynomials
from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array, backend, bucket, pad

from ._sites import site_means, site_slopes, variances_of_rows
from ._steps import Steps
from ._validation import widening


@storable
class Expansion(eqx.Module):
    """The first term is the constant. `factors` is `indices` in the form that evaluates fastest."""

    families: polynomials.Families
    indices: Int[Array, "terms d"]
    factors: Int[Array, "order terms"]
    coefficients: Float[Array, "terms *out"]


def term_values(
    families: polynomials.Families,
    factors: Int[Array, "order terms"],
    x: Float[Array, "n d"],
    dtype: Any = np.float64,
) -> Float[Array, "terms n"]:
    # Germs are found in 64 bits, so that an input's offset costs no digits.
    return polynomials.products(families.table(families.germs(x).astype(dtype)), factors)


def column_stream(
    expansion: Expansion, x: Float[Array, "n d"], steps: Steps | None = None
) -> polynomials.Columns:
    """The terms at `x`, in pieces of bounded size; a lone piece is computed once."""
    terms, per_site = len(expansion.indices), 1 if steps is None else steps.per_site
    step = max(2**23 // (terms + expansion.families.a.size), 4 * terms) // per_site + 1
    basis = expansion.families, expansion.factors

    def pieces() -> Iterator[tuple[slice, Array]]:
        for start in range(0, len(x), step):
            rows = slice(start, start + step)
            if steps is None:
                yield rows, term_values(*basis, x[rows])
            else:
                own = slice(start * per_site, (start + step) * per_site)
                yield own, steps.take(rows).terms(*basis, x[rows])

    return pieces if len(x) > step else functools.cache(lambda: list(pieces()))


@storable
class Scatter(eqx.Module):
    """Variances that a least-squares fit reveals, for each output in its own units."""

    output: Float[Array, " m"]
    within: Float[Array, " m"]  # of repeated rows about their site's mean
    residual: Float[Array, " m"]  # of sites about the fit
    error: Float[Array, " m"]  # of a left-out site, over one plus its leverage
    leverage: Float[Array, " m"]  # not a variance: the mean leverage of the sites

    def relative(self, squared_error: Float[Array, " m"]) -> Float[Array, " m"]:
        """Over the output's variance; a constant output has no error."""
        return squared_error / np.where(self.output > 0, self.output, np.inf)


class Fit(NamedTuple):
    expansion: Expansion
    scatter: Scatter
    residuals: Float[Array, "s m"]
    leverage: Float[Array, "s m"]
    row_residuals: Float[Array, "rows m"]  # with those of any slopes


@storable
class Projector(eqx.Module):
    """Least squares at the training sites. Each block of outputs has its own terms."""

    sites: Float[Array, "s d"]
    site_of_row: Int[Array, " n"]
    inverse_factors: tuple[Float[Array, "terms _"], ...]
    penalties: tuple[Float[Array, "_ terms"], ...]
    block: Int[Array, " m"]
    steps: Steps | None = None

    def fit(
        self,
        terms: Expansion,
        y: Float[Array, "n *out"],
        gradients: Float[Array, "n d m"] | None = None,
    ) -> Fit:
        xp = backend(self, terms, y, gradients)
        rows = y.reshape(len(y), -1)
        means = xp.asarray(site_means(rows, self.site_of_row, len(self.sites)))
        # Without its offset, a constant output gets coefficients of exactly zero.
        targets, per_site = means - means[:1], 1
        if self.steps is not None:
            slopes = site_slopes(gradients, self.site_of_row, len(self.sites))
            targets, per_site = self.steps.rows(targets, slopes), self.steps.per_site
        columns = column_stream(terms, self.sites, self.steps)
        coefficients, every, leverage = polynomials.solve(
            columns, self.inverse_factors, self.penalties, self.block, targets
        )
        coefficients = xp.concatenate([coefficients[:1] + means[:1], coefficients[1:]])
        residuals, leverage = every[::per_site], leverage[::per_site]
        squares = residuals**2
        output, within = variances_of_rows(rows, means, self.site_of_row)
        spare = len(means) - leverage.sum(axis=0)
        freedom = xp.maximum(spare, 1)
        left_out = (squares / xp.maximum(1 - leverage, 1e-8)).mean(axis=0)
        # An interpolating fit has no residuals to judge itself by.
        error = xp.where(spare > 0.1, left_out * widening(freedom), output)
        scatter = Scatter(
            output, within, squares.sum(axis=0) / freedom, error, leverage.mean(axis=0)
        )
        coefficients = coefficients.reshape(len(terms.indices), *y.shape[1:])
        expansion = dataclasses.replace(terms, coefficients=coefficients)
        return Fit(expansion, scatter, residuals, leverage, every)

    def leverages(self, terms: Expansion, size: int) -> Partial:
        """From the values of the terms, padded to `size`, to each output's leverage."""
        factors = tuple(pad(pad(f, size), bucket(f.shape[1]), 1) for f in self.inverse_factors)
        return Partial(_leverages, factors, self.block)


def _leverages(
    factors: tuple[Float[Array, "terms _"], ...],
    block: Int[Array, " m"],
    values: Float[Array, "terms n"],
) -> Float[Array, "n m"]:
    return polynomials.leverages(factors, values)[:, block]
