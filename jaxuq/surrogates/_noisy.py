"""A surrogate of a new measurement, whose scatter is one more input."""

import equinox as eqx
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Bool, Float

from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array, safe_sqrt
from jaxuq._core.errors import check_type
from jaxuq._core.evaluate import Kernel
from jaxuq.inputs import Inputs, Normal

from ._base import Surrogate
from ._derived import Derived
from ._prediction import Prediction


@storable
class Noisy(Derived):
    """What `model.with_noise()` returns."""

    base: Surrogate
    inputs: Inputs
    output_names: tuple[str, ...] = eqx.field(static=True)

    def __init__(self, base: Surrogate, name: str) -> None:
        check_type("name", name, str, '"noise"')
        self.base, self.inputs = base, base.inputs.joined({name: Normal(0, 1)})
        self.output_names = base.output_names

    def resampled(self) -> Surrogate | None:
        resampled = self.base.resampled()
        return None if resampled is None else resampled.with_noise(self.inputs.names[-1])

    def mean_kernel(self) -> Kernel:
        return Partial(_mean, self.base.prediction_kernel())

    def prediction_kernel(self) -> Kernel:
        return Partial(_prediction, self.base.prediction_kernel())

    def is_outside(self, x: Float[np.ndarray, "n d"]) -> Bool[Array, " n"]:
        return self.base.is_outside(x[:, :-1])


def _mean(kernel: Kernel, x: Float[Array, "n d"]) -> Array:
    return _prediction(kernel, x).mean


def _prediction(kernel: Kernel, x: Float[Array, "n d"]) -> Prediction:
    own = kernel(x[:, :-1])
    scatter = x[:, -1].reshape(-1, *[1] * (own.mean.ndim - 1)) * safe_sqrt(own.noise_variance)
    kept = safe_sqrt(own.variance / (own.variance + own.noise_variance + 1e-300))
    factor = own.output_factor * kept[..., None]
    return Prediction(own.mean + scatter, own.variance, 0 * scatter, factor, own.outside)
