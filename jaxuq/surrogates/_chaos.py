"""The fitted polynomial chaos surrogate."""

import dataclasses
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Bool, Float, Int

from jaxuq import polynomials
from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array, backend, bucket, is_traced, pad
from jaxuq._core.errors import InputError, check_choice
from jaxuq._core.evaluate import Kernel
from jaxuq.inputs import Inputs

from ._base import Fitted, remembered
from ._expansion import Expansion, Projector, Scatter, term_values
from ._prediction import Prediction
from ._quadrature import Quadrature
from ._region import Region


@storable
class PolynomialChaos(Fitted):
    """What `fit` returns for `PCE` and `Projection`."""

    inputs: Inputs
    expansion: Expansion
    error: Any
    output_errors: Float[Array, "*out"]
    region: Region
    projector: Projector | Quadrature
    scatter: Scatter
    # The error that validation found beyond `scatter.error`, over the output's variance.
    unseen: Float[Array, " m"]
    loadings: Float[Array, "m rank"]
    solvers: tuple[str, ...] = eqx.field(static=True)
    output_names: tuple[str, ...] = eqx.field(static=True)
    notes: tuple[str, ...] = eqx.field(static=True)

    @property
    def indices(self) -> Int[Array, "terms d"]:
        return self.expansion.indices.astype(int)

    @property
    def coefficients(self) -> Float[Array, "terms *out"]:
        return self.expansion.coefficients

    def polynomial(self) -> Expansion:
        return self.expansion

    def refit(self, y: Float[Array, "n *out"], gradients: Any = None) -> "PolynomialChaos":
        """The same terms fitted to new outputs at the same runs; fit for jit, vmap and grad."""
        rows = self._new_outputs(y, len(self.projector.site_of_row))
        shaped = rows.reshape(len(rows), *self.output_errors.shape)
        gradients = self._new_gradients(gradients, len(rows), self.projector.steps is not None)
        expansion, scatter, *_ = self.projector.fit(self.expansion, shaped, gradients)
        return self._unvalidated(expansion=expansion, scatter=scatter)

    def astype(self, dtype: Any) -> "PolynomialChaos":
        """A copy that evaluates in "float32", refused if that adds a tenth to its error."""
        check_choice("dtype", np.dtype(dtype).name, ["float32", "float64"])
        with np.errstate(over="ignore"):
            expansion = dataclasses.replace(
                self.expansion, coefficients=self.coefficients.astype(dtype)
            )
        cast = dataclasses.replace(self, expansion=expansion)
        if np.dtype(dtype).itemsize < self.coefficients.dtype.itemsize:
            if np.isnan(self.error):
                raise InputError(
                    "A cast is checked against model.error, so fit with validate=True."
                )
            sites = self.projector.sites[:: len(self.projector.sites) // 4096 + 1]
            gap = np.mean(
                np.subtract(np.asarray(cast(sites)), np.asarray(self(sites))) ** 2, axis=0
            )
            gap, errors = self.scatter.relative(gap.ravel()), self.output_errors.ravel()
            for output in np.flatnonzero(~(gap <= errors / 10))[:1]:
                raise InputError(
                    f"In {np.dtype(dtype).name}, rounding would add {gap[output]:.2g} to an error "
                    f"of {errors[output]:.2g}. Keep this model in float64."
                )
        return cast

    def _padded(self) -> tuple[polynomials.Families, Array, Array]:
        size = bucket(len(self.coefficients))
        expansion = self.expansion
        return expansion.families, pad(expansion.factors, size, 1), pad(self.coefficients, size)

    @remembered
    def mean_kernel(self) -> Kernel:
        return Partial(_mean, *self._padded())

    @remembered
    def prediction_kernel(self) -> Kernel:
        size, scatter = bucket(len(self.coefficients)), self.scatter
        leverages = self.projector.leverages(self.expansion, size)
        error = backend(self.scatter).maximum(
            scatter.error + self.unseen * scatter.output, scatter.residual
        )
        # Residuals may be noise or a lack of fit. The error that they leave out is the fit's own,
        # and like the terms that were left out it grows toward the edges, as leverage does.
        per_leverage = error + (error - scatter.residual) / scatter.leverage
        variances = per_leverage, scatter.residual + scatter.within
        parts = leverages, variances, self.loadings, self.region
        return Partial(_prediction, *self._padded(), *parts)

    def is_outside(self, x: Float[np.ndarray, "n d"]) -> Bool[Array, " n"]:
        return self.region.outside(x)

    def _terms(self) -> str:
        source = "" if self.projector.steps is None else ", from values and gradients"
        return f"{len(self.indices)} terms up to degree {self.indices.sum(axis=1).max()}{source}"

    def describe(self) -> str:
        return f"PCE of {self._terms()}"

    @property  # type: ignore[misc]
    def run_count(self) -> int:  # type: ignore[override]
        return len(self.projector.site_of_row)

    def __repr__(self) -> str:
        if is_traced(self):
            return "PolynomialChaos(traced)"
        details = f"{self._terms()}, solver {'/'.join(sorted(set(self.solvers)))}"
        return self._summary(details)


def _combine(coefficients: Float[Array, "terms *out"], values: Float[Array, "terms n"]) -> Array:
    if isinstance(coefficients, np.ndarray) and isinstance(values, np.ndarray):
        return np.tensordot(values, coefficients, (0, 0))
    return jnp.moveaxis(jnp.tensordot(coefficients, values, (0, 0), precision="highest"), -1, 0)


def _mean(
    families: polynomials.Families,
    factors: Int[Array, "order terms"],
    coefficients: Float[Array, "terms *out"],
    x: Float[Array, "n d"],
) -> Float[Array, "n *out"]:
    return _combine(coefficients, term_values(families, factors, x, coefficients.dtype))


def _prediction(
    families: polynomials.Families,
    factors: Int[Array, "order terms"],
    coefficients: Float[Array, "terms *out"],
    leverages: Kernel,
    variances: tuple[Float[Array, " m"], ...],
    loadings: Float[Array, "m rank"],
    region: Region,
    x: Float[Array, "n d"],
) -> Prediction:
    values = term_values(families, factors, x, coefficients.dtype)
    mean = _combine(coefficients, values)
    if families.limits is not None:  # the mean runs straight, but the doubt is the polynomial's
        values = term_values(families.unlimited(), factors, x, coefficients.dtype)
    per_leverage, noise = (part[None] for part in variances)
    variance = per_leverage * leverages(values)
    return Prediction.of(mean, variance, noise, loadings, mean.shape[1:], region.outside(x))
