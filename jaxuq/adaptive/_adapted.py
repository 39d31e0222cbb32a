"""The surrogate that `fit_adaptive` returns."""

from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Bool, Float

from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array, is_traced
from jaxuq._core.evaluate import Kernel
from jaxuq.calibration import Posterior
from jaxuq.inputs import Inputs
from jaxuq.surrogates import Fitted


@storable
class Adapted(Fitted):
    """The surrogate `base`, with the runs `x` and `y` that were chosen for it.

    Those runs are not spread like the inputs, which `error` allows for and `base.error` does not.
    `history` has the number of runs and a quick, hopeful estimate of the error for each round.
    """

    inputs: Inputs
    base: Fitted
    x: Float[Array, "n d"]
    y: Float[Array, "n *out"]
    failures: Float[Array, "failed d"]
    history: Float[Array, "rounds 2"]
    posterior: Posterior | None
    error: Any
    output_errors: Float[Array, "*out"]
    output_names: tuple[str, ...] = eqx.field(static=True)
    notes: tuple[str, ...] = eqx.field(static=True)

    @property
    def work(self) -> int:
        return self.base.work

    @property
    def is_stochastic(self) -> bool:
        return self.base.is_stochastic

    def polynomial(self) -> Any:
        return self.base.polynomial()

    def mean_kernel(self) -> Kernel:
        return self.base.mean_kernel()

    def prediction_kernel(self) -> Kernel:
        return self.base.prediction_kernel()

    def is_outside(self, x: Float[np.ndarray, "n d"]) -> Bool[Array, " n"]:
        return self.base.is_outside(x)

    def refit(self, y: Float[Array, "n *out"]) -> Any:
        return self.base.refit(y)

    def describe(self) -> str:
        return self.base.describe()

    @property  # type: ignore[misc]
    def run_count(self) -> int:  # type: ignore[override]
        return len(self.x)

    def __repr__(self) -> str:
        if is_traced(self):
            return "Adapted(traced)"
        return self._summary(" + ".join(self.describe().split("\n")))
