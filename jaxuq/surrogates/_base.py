"""What every method and every fitted surrogate offers."""

import abc
import html
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxuq._core.arrays import Array
from jaxuq._core.evaluate import Kernel, evaluate
from jaxuq.inputs import Inputs, as_points

from ._prediction import Prediction
from ._training import TrainingData


class Surrogate(eqx.Module):
    """An immutable, differentiable stand-in for a model, which knows how far to trust itself."""

    inputs: eqx.AbstractVar[Inputs]
    # The estimated mean squared error over the variance on new points, pooled over outputs.
    error: eqx.AbstractVar[Any]
    output_names: eqx.AbstractVar[tuple[str, ...]]

    @abc.abstractmethod
    def mean_kernel(self) -> Kernel:
        """Points `(n, d)` to means `(n, *out)`."""

    @abc.abstractmethod
    def prediction_kernel(self) -> Kernel:
        """Points `(n, d)` to a `Prediction`."""

    @abc.abstractmethod
    def is_outside(self, x: Float[np.ndarray, "n d"]) -> Bool[Array, " n"]:
        """`predict(x).outside`, without the cost of predicting."""

    @abc.abstractmethod
    def refit(self, y: Float[Array, "n *out"]) -> "Surrogate":
        """The same structure fitted to new outputs at the same runs; fit for jit, vmap and grad."""

    @property
    def fitted(self) -> "Surrogate":
        """The surrogate that `fit` returned, before any `fix` or `map`."""
        return self

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"

    def __call__(self, x: Any) -> Float[Array, "*n_out"]:
        return self._at(self.mean_kernel(), x)

    def predict(self, x: Any) -> Prediction:
        return self._at(self.prediction_kernel(), x)

    def fix(self, /, **values: Any) -> "Surrogate":
        """This surrogate with some inputs held at the given values."""
        from ._derived import Fixed

        return Fixed(self, values)

    def map(self, function: Callable[[Any], Any]) -> "Surrogate":
        """`function` of this surrogate's output, with its uncertainty carried to first order."""
        from ._derived import Mapped

        return Mapped(self, function)

    def _at(self, kernel: Kernel, x: Any) -> Any:
        points = as_points(x, self.inputs.names)
        batch = points.shape[:-1]
        values = evaluate(kernel, points.reshape(math.prod(batch), points.shape[-1]))
        return jax.tree.map(lambda part: _on_device(part.reshape(batch + part.shape[1:])), values)

    # By identity, since jax.jit(model) hashes its argument and arrays have no hash.
    def __hash__(self) -> int:
        return id(self)

    def __eq__(self, other: object) -> bool:
        return self is other


def _on_device(array: Array) -> Array:
    return jax.device_put(array) if isinstance(array, np.ndarray) else array


class Method(abc.ABC):
    """The configuration of a fit. It holds no data."""

    @abc.abstractmethod
    def fit(self, data: TrainingData, validate: bool, rng: np.random.Generator) -> Surrogate: ...
