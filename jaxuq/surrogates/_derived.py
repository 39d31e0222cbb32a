"""Surrogates made from another: with inputs fixed, or with a function applied to the output."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Bool, Float, Int

from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array, as_floats, backend, is_traced
from jaxuq._core.errors import InputError, listing
from jaxuq._core.evaluate import Kernel
from jaxuq._core.tracing import trace
from jaxuq.design import sample
from jaxuq.inputs import Inputs, Unmodelled

from ._base import Surrogate
from ._prediction import Prediction
from ._training import default_names


class Derived(Surrogate):
    base: eqx.AbstractVar[Surrogate]

    @property
    def fitted(self) -> Surrogate:
        return self.base.fitted

    def refit(self, y: Float[Array, "n *out"]) -> Surrogate:
        """Refit the underlying surrogate: `y` holds its outputs."""
        return eqx.tree_at(lambda model: model.base, self, self.base.refit(y))

    def __repr__(self) -> str:
        return f"{type(self).__name__}, with inputs {listing(self.input_names)}, from {self.base!r}"

    @property  # type: ignore[misc]
    def error(self) -> float:  # type: ignore[override]
        """The error that this surrogate's own variances imply, over its inputs."""
        if np.isnan(self.base.error):
            return np.nan
        if (resampled := self.resampled()) is not None:
            return resampled.error
        if isinstance(self.inputs, Unmodelled):
            return np.nan
        outputs = math.prod(output_shape(self.mean_kernel(), len(self.inputs)))
        count = int(np.clip(2**20 // outputs, 128, 4096))
        prediction = self.predict(sample(self.inputs, count, key=0))
        mean, noise = np.asarray(prediction.mean), np.asarray(prediction.noise_variance)
        variance = (mean.var(axis=0) + noise.mean(axis=0)).sum()
        return float((prediction.std**2).mean(axis=0).sum() / (variance or np.inf))


@storable
class Fixed(Derived):
    """What `model.fix(...)` returns. The free inputs keep their own joint distribution."""

    base: Surrogate
    free: tuple[str, ...] = eqx.field(static=True)
    values: Float[Array, " fixed"]
    # Where each of the base's inputs lies among the free inputs followed by `values`.
    source: Int[Array, " d"]

    def __init__(self, base: Surrogate, values: Mapping[str, Any]) -> None:
        numbers = [as_floats(name, value) for name, value in values.items()]
        for name, number in zip(values, numbers, strict=True):
            if name not in base.input_names:
                base.inputs.index(name)
            if number.shape or not (is_traced(number) or np.isfinite(number)):
                raise InputError(
                    f"{name} must be fixed at one finite number, not {values[name]!r}."
                )
        free = [name for name in base.input_names if name not in values]
        if not free:
            raise InputError("fix must leave one input free. To fix them all, call model(x).")
        self.base, self.free = base, tuple(free)
        self.values = backend(numbers).asarray(numbers)
        place = {name: number for number, name in enumerate([*free, *values])}
        self.source = np.array([place[name] for name in base.input_names])

    @property
    def input_names(self) -> tuple[str, ...]:
        return self.free

    @property  # type: ignore[misc]
    def inputs(self) -> Inputs:  # type: ignore[override]
        """Found on demand, since the margin of a vine must be fitted and calls do not need it."""
        return self.base.inputs.subset(self.free)

    @property  # type: ignore[misc]
    def output_names(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.base.output_names

    def mean_kernel(self) -> Kernel:
        return Partial(_with_values, self.base.mean_kernel(), self.values, self.source)

    def prediction_kernel(self) -> Kernel:
        return Partial(_with_values, self.base.prediction_kernel(), self.values, self.source)

    def is_outside(self, x: Float[np.ndarray, "n d"]) -> Bool[Array, " n"]:
        return _with_values(self.base.is_outside, self.values, self.source, x)


def _with_values(
    kernel: Kernel,
    values: Float[Array, " fixed"],
    source: Int[Array, " d"],
    x: Float[Array, "n free"],
) -> Any:
    xp = backend(values, x)
    return kernel(xp.hstack([x, xp.broadcast_to(values, (len(x), len(values)))])[:, source])


class Mapped(Derived):
    """What `model.map(function)` returns. It holds code, so it cannot be saved."""

    base: Surrogate
    function: Callable[[Any], Any] = eqx.field(static=True)

    def __init__(self, base: Surrogate, function: Callable[[Any], Any]) -> None:
        self.base, self.function = base, function

    @property  # type: ignore[misc]
    def inputs(self) -> Inputs:  # type: ignore[override]
        return self.base.inputs

    @property  # type: ignore[misc]
    def output_names(self) -> tuple[str, ...]:  # type: ignore[override]
        return default_names(math.prod(output_shape(self.mean_kernel(), len(self.inputs))))

    def resampled(self) -> Surrogate | None:
        resampled = self.base.resampled()
        return None if resampled is None else resampled.map(self.function)

    def _traced(self) -> Kernel:
        return trace(self.function, output_shape(self.base.mean_kernel(), len(self.inputs)))

    def mean_kernel(self) -> Kernel:
        return Partial(_compose, self._traced(), self.base.mean_kernel())

    def prediction_kernel(self) -> Kernel:
        return Partial(_compose_prediction, self._traced(), self.base.prediction_kernel())

    def is_outside(self, x: Float[np.ndarray, "n d"]) -> Bool[Array, " n"]:
        return self.base.is_outside(x)


def output_shape(kernel: Kernel, width: int) -> tuple[int, ...]:
    return jax.eval_shape(_call, kernel, jax.ShapeDtypeStruct((1, width), float)).shape[1:]


def _call(kernel: Kernel, x: Array) -> Array:
    return kernel(x)


def _compose(outer: Kernel, inner: Kernel, x: Float[Array, "n d"]) -> Array:
    return outer(inner(x).astype(float))


def _compose_prediction(outer: Kernel, inner: Kernel, x: Float[Array, "n d"]) -> Prediction:
    return linearised(outer, inner(x))


def linearised(function: Kernel, predictions: Prediction) -> Prediction:
    """`function` of each prediction, with its uncertainty carried to first order."""

    def at_point(before: Prediction) -> Prediction:
        mean, pull_back = jax.vjp(lambda y: function(y[None])[0], before.mean.astype(float))
        total = (before.variance + before.noise_variance).ravel()
        factor = before.output_factor.reshape(len(total), -1)
        own = jnp.maximum(total - (factor**2).sum(axis=1), 0)
        weights = jnp.stack([own, before.noise_variance.ravel(), total], axis=1)

        def through(output: Array) -> tuple[Array, Array]:
            slope = pull_back((jnp.arange(mean.size) == output).reshape(mean.shape) * 1.0)[
                0
            ].ravel()
            return slope @ factor, slope**2 @ weights

        # A few rows of the Jacobian at a time: the whole is outputs squared for every point.
        shared, sums = jax.lax.map(through, jnp.arange(mean.size), batch_size=8)
        variance = (shared**2).sum(axis=1) + sums[:, 0]
        noise = variance * sums[:, 1] / jnp.where(sums[:, 2] > 0, sums[:, 2], 1)
        epistemic, noise = (
            jnp.maximum(variance - noise, 0).reshape(mean.shape),
            noise.reshape(mean.shape),
        )
        return Prediction(mean, epistemic, noise, shared.reshape(*mean.shape, -1), before.outside)

    return jax.vmap(at_point)(predictions)
