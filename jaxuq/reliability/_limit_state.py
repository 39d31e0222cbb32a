"""A model seen from standard normal space, where every estimator works."""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float, Int

from jaxuq._core.arrays import Array
from jaxuq._core.evaluate import HostKernel, Kernel, Repeated
from jaxuq.inputs import Inputs
from jaxuq.surrogates import Subject

from ._event import Event

Points = Float[np.ndarray, "n k"]
_SCALING_POINTS = 64


def to_inputs(inputs: Inputs, compiled: bool = True) -> Kernel:
    """From the normal space of the inputs that vary. A constant takes any coordinate."""
    convert = inputs.normal_kernel() if compiled else inputs.from_normal
    if len(varying := inputs.varying) == len(inputs):
        return convert
    sources = np.minimum(np.searchsorted(varying, range(len(inputs))), max(len(varying) - 1, 0))
    return Partial(_from_columns, convert, sources)


def _from_columns(convert: Kernel, sources: Int[Array, " d"], u: Array) -> Float[Array, "n d"]:
    return convert(u[:, sources])


def composed(outer: Kernel, inner: Kernel, u: Float[Array, "n k"]) -> Any:
    return outer(inner(u))


def _with_gradient(outputs: Kernel, event: Event, u: Float[Array, "n k"]) -> Float[Array, "n k+1"]:
    def margin(points: Array) -> tuple[Array, Array]:
        y = outputs(points).astype(float)
        return event.margin(y), jnp.isfinite(y).reshape(len(y), -1).all(axis=1)

    value, back, finite = jax.vjp(margin, u, has_aux=True)
    return jnp.column_stack([jnp.where(finite, value, jnp.nan), *back(jnp.ones_like(value))])


class LimitState:
    """Points of `width` independent standard normals to margins. It counts its calls."""

    def __init__(
        self,
        subject: Subject,
        event: Event,
        budget: int,
        advance: Callable[[int], None] = lambda calls: None,
    ) -> None:
        self.subject, self.event, self.budget, self._advance = subject, event, budget, advance
        # The inputs that have a coordinate.
        self.columns = subject.inputs.varying or [0]
        self.width = len(self.columns)
        self.calls = self.failures = 0
        self.physical = to_inputs(subject.inputs, compiled=False)
        self.convert = self.physical if subject.is_black_box else to_inputs(subject.inputs)
        self.kernel: Kernel = Partial(composed, subject.kernel, self.convert)
        if subject.is_black_box:
            self.kernel = HostKernel(self.kernel)
        # Every call is padded to this many rows, so they are few where rows are long.
        self._most = 1 << int(np.clip(np.log2(subject.rows_at_once() / 4), 0, 11))
        self._outputs = Repeated(self.kernel, min(self._most, 128), self._most)
        if event.system is not None and budget > 8 * _SCALING_POINTS:
            u = np.random.default_rng(0).standard_normal((_SCALING_POINTS, self.width))
            self.event = event.scaled_to(self.outputs(u))
        self._gradient_kernel = Partial(_with_gradient, self.kernel, self.event)
        self._gradients = Repeated(self._gradient_kernel, min(self._most, 8), min(self._most, 256))

    @property
    def left(self) -> int:
        return self.budget - self.calls

    def count(self, calls: int) -> None:
        self.calls += calls
        self._advance(calls)

    def outputs(self, u: Points) -> Float[np.ndarray, "n *out"]:
        return self.screened(self._outputs(u), u.__getitem__)

    def screened(
        self, y: Float[np.ndarray, "n *out"], points_at: Callable[[np.ndarray], Points]
    ) -> Float[np.ndarray, "n *out"]:
        """Counted, and with the policy for failed runs applied."""
        self.count(len(y))
        y, failed = self.subject.screen(
            y.astype(float, copy=False), lambda row: self.physical(points_at(np.array([row])))[0]
        )
        self.failures += failed
        return y

    def __call__(self, u: Points) -> Float[np.ndarray, " n"]:
        return np.asarray(self.event.margin(self.outputs(u)))

    @property
    def gradient_cost(self) -> int:
        return self.width + 1 if self.subject.is_black_box else 1

    def is_differentiable(self) -> bool:
        if self.subject.is_black_box:
            return False
        try:
            jax.eval_shape(operator.call, self._gradient_kernel, np.zeros((2, self.width)))
        except (ValueError, NotImplementedError):  # a while loop or a callback
            return False
        return True

    def with_gradient(self, u: Points, step: float) -> tuple[Float[np.ndarray, " n"], Points]:
        """NaN where the model fails: a search tries points far too rare to matter.

        A black box gets forward differences over `step`.
        """
        self.count(len(u) * self.gradient_cost)
        if not self.subject.is_black_box:
            both = self._gradients(u)
            return both[:, 0], both[:, 1:]
        offsets = step * np.eye(self.width + 1, self.width, -1)
        y = self.kernel((u[:, None] + offsets).reshape(-1, self.width))
        y = np.where(np.isfinite(y), y, np.nan)
        margins = np.reshape(self.event.margin(y), (len(u), -1))
        return margins[:, 0], (margins[:, 1:] - margins[:, :1]) / step

    @contextmanager
    def limited_to(self, calls: int) -> Iterator[None]:
        whole, self.budget = self.budget, min(self.budget, self.calls + calls)
        yield
        self.budget = whole
