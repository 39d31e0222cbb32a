"""A surrogate of a new measurement, whose scatter is one more input."""

import math

import equinox as eqx
import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Bool, Float, Int

from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array, backend, safe_sqrt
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
    name: str = eqx.field(static=True)
    output_names: tuple[str, ...] = eqx.field(static=True)

    def __init__(self, base: Surrogate, name: str) -> None:
        check_type("name", name, str, '"noise"')
        shapes = jax.eval_shape(base.predict, jax.ShapeDtypeStruct((len(base.input_names),), float))
        outputs, rank = shapes.mean.size, shapes.output_factor.shape[-1]
        # One for each output alone, and then those that outputs share.
        names = [name] if outputs == 1 else [f"{name}{i + 1}" for i in range(outputs + rank)]
        self.base, self.inputs = base, base.inputs.joined(dict.fromkeys(names, Normal(0, 1)))
        self.name, self.output_names = name, base.output_names

    def resampled(self) -> Surrogate | None:
        resampled = self.base.resampled()
        return None if resampled is None else resampled.with_noise(self.name)

    @property
    def _own(self) -> Int[np.ndarray, " d"]:
        return np.arange(len(self.base.input_names))

    def mean_kernel(self) -> Kernel:
        return Partial(_mean, self.base.prediction_kernel(), self._own)

    def prediction_kernel(self) -> Kernel:
        return Partial(_prediction, self.base.prediction_kernel(), self._own)

    def is_outside(self, x: Float[np.ndarray, "n _"]) -> Bool[Array, " n"]:
        return self.base.is_outside(x[:, self._own])


def _mean(kernel: Kernel, own: Int[Array, " d"], x: Float[Array, "n _"]) -> Array:
    return _prediction(kernel, own, x).mean


def _prediction(kernel: Kernel, own: Int[Array, " d"], x: Float[Array, "n _"]) -> Prediction:
    base, draws = kernel(x[:, : len(own)]), x[:, len(own) :]
    total = base.variance + base.noise_variance + 1e-300
    if draws.shape[1] > 1:
        outputs = math.prod(total.shape[1:])
        loadings = (base.output_factor / safe_sqrt(total)[..., None]).reshape(len(x), outputs, -1)
        alone = safe_sqrt(backend(loadings).maximum(1 - (loadings**2).sum(axis=2), 0))
        draws = alone * draws[:, :outputs] + (loadings * draws[:, None, outputs:]).sum(axis=2)
    scatter = draws.reshape(total.shape) * safe_sqrt(base.noise_variance)
    factor = base.output_factor * safe_sqrt(base.variance / total)[..., None]
    return Prediction(base.mean + scatter, base.variance, 0 * scatter, factor, base.outside)
