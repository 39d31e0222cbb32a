"""The surrogate that `DRSM` fits: another one, of reduced variables."""

import dataclasses
from typing import Any

import equinox as eqx
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Bool, Float

from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array, backend, is_traced
from jaxuq._core.evaluate import Kernel
from jaxuq.inputs import Discrete, Inputs
from jaxuq.reductions import Encoder, Lookup, Sheet

from .._base import Fitted, remembered, unkept
from .._expansion import Expansion
from .._prediction import Prediction
from .._region import Region


@storable
class Reduced(Fitted):
    """What `fit(DRSM(), ...)` returns: `base` of the variables that `reduce` gives."""

    inputs: Inputs
    encoder: Encoder | None
    base: Fitted
    # Where the runs lie in the inputs themselves, which the reduced variables cannot tell.
    bounds: tuple[Region | Sheet, ...]
    # The runs' reduced variables, if `base.inputs` does not describe them well enough to draw from.
    catalogue: Lookup | None
    # What validation found: a factor on the variances of `base`, and one to add, over `output`.
    scale: Float[Array, " m"]
    floor: Float[Array, " m"]
    output: Float[Array, " m"]
    loadings: Float[Array, "m rank"]
    error: Any
    output_errors: Float[Array, "*out"]
    is_inferred: bool = eqx.field(static=True)
    reduction: str = eqx.field(static=True)
    run_count: int = eqx.field(static=True)
    output_names: tuple[str, ...] = eqx.field(static=True)
    notes: tuple[str, ...] = eqx.field(static=True)

    @property
    def dimension(self) -> int:
        return len(self.base.inputs)

    @property
    def reduced(self) -> "Reduced":
        """This surrogate as one of the reduced variables, with their inferred distribution."""
        return self._of(self.base.inputs, None)

    def _of(self, inputs: Inputs, encoder: Encoder | None) -> "Reduced":
        return dataclasses.replace(
            self, inputs=inputs, encoder=encoder, bounds=(), is_inferred=False
        )

    def reduce(self, x: Any) -> Float[Array, "*n dimension"]:
        return self._at(Partial(_encoded, self.encoder), x)

    def resampled(self) -> "Reduced | None":
        if not self.is_inferred:
            return None
        if self.catalogue is None:
            return self.reduced
        rows = Inputs({"run": Discrete(np.arange(len(self.catalogue.rows)))})
        return self._of(rows, self.catalogue)

    def polynomial(self) -> Expansion | None:
        return self.base.polynomial() if self.encoder is None else None

    @property
    def work(self) -> int:
        return self.base.work + len(self.inputs) * (self.dimension // 8 + 4)

    @property
    def is_stochastic(self) -> bool:
        return self.base.is_stochastic

    @remembered
    def mean_kernel(self) -> Kernel:
        return Partial(_mean, self.encoder, unkept(self.base.mean_kernel))

    @remembered
    def prediction_kernel(self) -> Kernel:
        parts = self.bounds, self.scale, self.floor * self.output, self.loadings
        return Partial(_prediction, self.encoder, unkept(self.base.prediction_kernel), *parts)

    def is_outside(self, x: Float[np.ndarray, "n d"]) -> Bool[Array, " n"]:
        return _beyond(self.bounds, x, self.base.is_outside(_encoded(self.encoder, x)))

    def refit(self, y: Float[Array, "n *out"]) -> "Reduced":
        """The same reduced variables and structure for new outputs; fit for jit, vmap and grad."""
        output = self._new_outputs(y, self.run_count).var(axis=0)
        return self._unvalidated(base=self.base.refit(y), output=output)

    def describe(self) -> str:
        return f"{self.reduction}, then {self.base.describe()}"

    def __repr__(self) -> str:
        if is_traced(self):
            return "Reduced(traced)"
        return self._summary(self.run_count, self.describe())


def _encoded(encoder: Encoder | None, x: Float[Array, "n d"]) -> Any:
    return x if encoder is None else encoder(x)


def _beyond(
    bounds: tuple[Region | Sheet, ...], x: Float[Array, "n d"], outside: Bool[Array, " n"]
) -> Bool[Array, " n"]:
    for bound in bounds:
        outside = outside | bound.outside(x)
    return outside


def _mean(encoder: Encoder | None, kernel: Kernel, x: Float[Array, "n d"]) -> Array:
    return kernel(_encoded(encoder, x))


def _prediction(
    encoder: Encoder | None,
    kernel: Kernel,
    bounds: tuple[Region | Sheet, ...],
    scale: Float[Array, " m"],
    floor: Float[Array, " m"],
    loadings: Float[Array, "m rank"],
    x: Float[Array, "n d"],
) -> Prediction:
    own = kernel(_encoded(encoder, x))
    mean, variance, noise = (
        backend(own).reshape(part, (len(x), len(scale)))
        for part in (own.mean, own.variance, own.noise_variance)
    )
    variances = variance * scale[None] + floor[None], noise * scale[None]
    outside = _beyond(bounds, x, own.outside)
    return Prediction.of(mean, *variances, loadings, own.mean.shape[1:], outside)
