"""Coefficients from the values on a grid, and the error that their decay implies."""

import dataclasses

import equinox as eqx
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Bool, Float, Int

from jaxuq import polynomials
from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array, backend, pad, safe_sqrt

from ._expansion import Expansion, Scatter, column_stream
from ._sites import site_means, variances_of_rows

_CHECKS = 256
_ROUNDING = 1e-30
# An error this many times the variance says all that there is to say.
_USELESS = 10.0


@storable
class Quadrature(eqx.Module):
    """What a `Projector` is to least squares. `sites` are the grid's points."""

    sites: Float[Array, "s d"]
    site_of_row: Int[Array, " n"]
    batches: tuple[polynomials.Batch, ...]
    # For each way in which the terms were cut off, how many degrees each lies below the cut.
    depths: Int[Array, "ways terms"]
    checks: Int[Array, " c"]  # sites that are spread like draws from the inputs
    degree: int = eqx.field(static=True)

    steps = None  # as in a `Projector` without gradients

    @classmethod
    def of(
        cls,
        grid: polynomials.Grid,
        site_of_row: Int[np.ndarray, " n"],
        order: Int[np.ndarray, " s"],
        cut: Bool[Array, " d"],
    ) -> "Quadrature":
        """The checks are evenly spaced in `order`. `cut` marks inputs that have higher degrees."""
        degrees = grid.indices.sum(axis=1)[None] if grid.sparse else grid.indices.T[cut]
        depths, checks = np.where(degrees > 0, grid.degree - degrees, -1).astype(np.int8), order[:0]
        if grid.sparse:  # a Gauss grid is interpolated, which leaves no residuals
            mass = polynomials.masses(grid.batches, len(order))[order].cumsum()
            checks = order[mass.searchsorted((np.arange(_CHECKS) + 0.5**0.5) / _CHECKS)]
        return cls(grid.points, site_of_row, grid.batches, depths, checks, grid.degree)

    def fit(
        self, terms: Expansion, y: Float[Array, "n *out"], gradients: None = None
    ) -> tuple[Expansion, Scatter]:
        xp, rows = backend(self, y), y.reshape(len(y), -1)
        means = xp.asarray(site_means(rows, self.site_of_row, len(self.sites)))
        coefficients = polynomials.project(self.batches, means, len(terms.indices))
        power = coefficients**2
        variance = power[1:].sum(axis=0)
        missing = self._beyond(power) + _ROUNDING * (variance > 0) * power.sum(axis=0)
        # Across a kink, a sparse grid errs in its low degrees too, which only residuals show.
        for own, part in column_stream(terms, self.sites[self.checks])():
            residuals = means[self.checks[own]] - part.T @ coefficients
            missing = missing + 2 * (residuals**2).sum(axis=0) / _CHECKS
        within, none = variances_of_rows(rows, means, self.site_of_row)[1], 0 * variance
        # With a mean leverage of 1, a new point errs by twice `Scatter.error`.
        output = xp.maximum(variance, missing / _USELESS) + within
        shaped = coefficients.reshape(len(power), *y.shape[1:])
        scatter = Scatter(output, within, none, missing / 2, none + 1)
        return dataclasses.replace(terms, coefficients=shaped), scatter

    def _beyond(self, power: Float[Array, "terms m"]) -> Float[Array, " m"]:
        """The squares of the degrees left out, were the decay of the last ones to go on."""
        xp, degree = backend(self, power), self.degree

        def shell(start: int, stop: int) -> Float[Array, "ways m"]:
            return (1.0 * self._within(start, stop)) @ power

        def ratio(later: Array, earlier: Array) -> Array:
            return xp.where(later < earlier, later / xp.where(earlier > 0, earlier, 1), 1)

        last, second, third, fourth = (shell(depth, depth + 1) for depth in range(4))
        # In pairs of degrees where there are enough, since symmetry empties every other one.
        if degree > 3:
            rate = safe_sqrt(ratio(last + second, third + fourth))
        elif degree == 3:
            rate = xp.maximum(safe_sqrt(ratio(last, third)), ratio(second, third))
        else:  # an odd function has no second degree, whatever its third
            rate = xp.maximum(ratio(last, second), 0.05)
        # The next degree, times room for aliasing and for those after it.
        beyond = (last + second * rate) * rate * (1 + degree)
        # Aliasing cancels the last of many degrees that decay slowly, which wider bands reveal.
        if (width := degree // 6 * 2) > 2:
            fall = ratio(band := shell(0, width), shell(width, 2 * width))
            beyond = xp.maximum(beyond, 10 * degree * band * fall ** (1 + 1 / width))
        return beyond.sum(axis=0)

    def _within(self, start: int, stop: int) -> Bool[Array, "ways terms"]:
        return (self.depths >= start) & (self.depths < stop)

    def last_terms(self, terms: Expansion) -> Float[Array, "terms m"]:
        """The coefficients of the last two degrees, which stand in for those left out."""
        coefficients = terms.coefficients.reshape(len(terms.indices), -1).astype(float)
        return coefficients * self._within(0, 2).any(axis=0).reshape(-1, 1)

    def leverages(self, terms: Expansion, size: int) -> Partial:
        """Half of the error is spread evenly, and half grows outward as the last terms do."""
        power = self.last_terms(terms) ** 2
        total = power.sum(axis=0, keepdims=True)
        return Partial(_leverages, pad(power / (total + (total == 0)), size))


def _leverages(shares: Float[Array, "terms m"], values: Float[Array, "terms n"]) -> Array:
    return (1 + (values**2).T @ shares) / 2
