"""The surrogate that `DRSM` fits: another one, of reduced variables."""

import dataclasses
from typing import Any

import equinox as eqx
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Bool, Float

from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array
from jaxuq._core.evaluate import Kernel
from jaxuq.inputs import Discrete, Inputs
from jaxuq.reductions import Encoder, Lookup

from .._base import Fitted, remembered, unkept
from .._expansion import Expansion
from .._prediction import Prediction
from ._adjustment import Adjustment
from ._reach import Reach


@storable
class Reduced(Fitted):
    """What `fit(DRSM(), ...)` returns: `base` of the variables that `reduce` gives."""

    inputs: Inputs
    encoder: Encoder | None
    base: Fitted
    reach: Reach | None
    # The runs' reduced variables, if `base.inputs` does not describe them well enough to draw from.
    catalogue: Lookup | None
    adjustment: Adjustment
    error: Any
    output_errors: Float[Array, "*out"]
    resamples: bool = eqx.field(static=True)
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
            self, inputs=inputs, encoder=encoder, reach=None, resamples=False
        )

    def reduce(self, x: Any) -> Float[Array, "*n dimension"]:
        return self._at(Partial(_encoded, self.encoder), x)

    def resampled(self) -> "Reduced | None":
        if not self.resamples:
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
        kernel = unkept(self.base.prediction_kernel)
        return Partial(_prediction, self.encoder, kernel, self.reach, self.adjustment)

    def is_outside(self, x: Float[np.ndarray, "n d"]) -> Bool[Array, " n"]:
        beyond = self.base.is_outside(z := _encoded(self.encoder, x))
        return beyond if self.reach is None else self.reach.outside(x, z, beyond)

    def refit(self, y: Float[Array, "n *out"]) -> "Reduced":
        """The same reduced variables and structure for new outputs; fit for jit, vmap and grad."""
        output = self._new_outputs(y, self.run_count).var(axis=0)
        adjustment = dataclasses.replace(self.adjustment, output=output)
        return self._unvalidated(base=self.base.refit(y), adjustment=adjustment)

    def describe(self) -> str:
        return f"{self.reduction}, then {self.base.describe()}"


def _encoded(encoder: Encoder | None, x: Float[Array, "n d"]) -> Any:
    return x if encoder is None else encoder(x)


def _mean(encoder: Encoder | None, kernel: Kernel, x: Float[Array, "n d"]) -> Array:
    return kernel(_encoded(encoder, x))


def _prediction(
    encoder: Encoder | None,
    kernel: Kernel,
    reach: Reach | None,
    adjustment: Adjustment,
    x: Float[Array, "n d"],
) -> Prediction:
    own = kernel(z := _encoded(encoder, x))
    return adjustment(own, own.outside if reach is None else reach.outside(x, z, own.outside))
