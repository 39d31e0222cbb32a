"""What every method and every fitted surrogate offers."""

import abc
import dataclasses
import functools
import html
import math
import weakref
from collections.abc import Callable
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxuq._core.arrays import Array, is_traced
from jaxuq._core.errors import InputError, require_float64
from jaxuq._core.evaluate import Kernel, evaluate
from jaxuq.inputs import Inputs, as_points

from ._expansion import Expansion
from ._gradients import as_gradients
from ._prediction import Prediction
from ._training import TrainingData, as_outputs
from ._validation import HeldOut, Rows, cross_validate, folds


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
    def input_names(self) -> tuple[str, ...]:
        return self.inputs.names

    @property
    def fitted(self) -> "Surrogate":
        """The surrogate that `fit` returned, before any `fix` or `map`."""
        return self

    @property
    def work(self) -> int:
        """Roughly the nanoseconds that one mean takes, where that is much."""
        return 0

    @property
    def is_stochastic(self) -> bool:
        """Whether `noise_variance` is known to be new in every run, and not a lack of fit."""
        return False

    def polynomial(self) -> Expansion | None:
        """The mean as a sum of polynomials that are orthonormal under `inputs`, if it is one."""
        return None

    def resampled(self) -> "Surrogate | None":
        """The surrogate whose own inputs stand in for `inputs` in statistics of the output."""
        return None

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

    def with_noise(self, name: str = "noise") -> "Surrogate":
        """A new measurement rather than its mean: the scatter is one more input, of this name."""
        from ._noisy import Noisy

        return Noisy(self, name)

    def _at(self, kernel: Kernel, x: Any) -> Any:
        points = as_points(x, self.input_names)
        batch = points.shape[:-1]
        values = evaluate(kernel, points.reshape(math.prod(batch), points.shape[-1]))
        return jax.tree.map(lambda part: _on_device(part.reshape(batch + part.shape[1:])), values)

    # Equinox's own makes each method a pytree, which walks every element at every lookup.
    __getattribute__ = object.__getattribute__

    # By identity, since jax.jit(model) hashes its argument and arrays have no hash.
    def __hash__(self) -> int:
        return id(self)

    def __eq__(self, other: object) -> bool:
        return self is other


def _on_device(array: Array) -> Array:
    return jax.device_put(array) if isinstance(array, np.ndarray) else array


def remembered(build: Callable[[Any], Kernel]) -> Callable[[Any], Kernel]:
    """For a kernel that is slow to pad. It is kept on the device for as long as its surrogate."""
    kernels: weakref.WeakKeyDictionary[Surrogate, Kernel] = weakref.WeakKeyDictionary()

    @functools.wraps(build)
    def kernel(model: Surrogate) -> Kernel:
        if model not in kernels:
            if is_traced(model):
                return build(model)
            with jax.ensure_compile_time_eval():
                kernels[model] = jax.device_put(build(model))
        return kernels[model]

    return kernel


def unkept(kernel: Any) -> Kernel:
    """What a surrogate's method would return, without keeping it on the device."""
    return getattr(kernel.__func__, "__wrapped__", kernel.__func__)(kernel.__self__)


class Fitted(Surrogate):
    """A surrogate as `fit` returns it. `output_errors` is `error` for each output alone."""

    output_errors: eqx.AbstractVar[Float[Array, "*out"]]
    run_count: eqx.AbstractVar[int]
    notes: eqx.AbstractVar[tuple[str, ...]]

    @abc.abstractmethod
    def describe(self) -> str:
        """What the fit chose, in words."""

    def __repr__(self) -> str:
        if is_traced(self):
            return f"{type(self).__name__}(traced)"
        return self._summary(self.describe())

    def _summary(self, details: str) -> str:
        sizes = f"{len(self.inputs)} inputs, {self.run_count} runs"
        summary = f"{type(self).__name__}({sizes}, {details}, error {self.error:.3g})"
        return "\n".join([summary, *(f"Note: {note}" for note in self.notes)])

    def _new_outputs(self, y: Any, rows: int) -> Float[Array, "n m"]:
        require_float64()
        y = as_outputs(y, rows, self.output_names)
        if y.shape[1:] != self.output_errors.shape:
            raise InputError(
                f"Each row of y must have shape {self.output_errors.shape}, not {y.shape[1:]}."
            )
        return y.reshape(rows, -1)

    def _new_gradients(self, gradients: Any, rows: int, needed: bool) -> Any:
        if needed != (gradients is not None):
            raise InputError(
                f"This model was fitted {'with' if needed else 'without'} gradients, so use "
                f"refit(y{', gradients=g' * needed}) on the model that fit returned."
            )
        shape = rows, *self.output_errors.shape
        return as_gradients(gradients, shape, self.inputs.names) if needed else None

    def _unvalidated(self, **changes: Any) -> Self:
        unknown = np.full(self.output_errors.shape, np.nan)
        return dataclasses.replace(self, error=np.float64("nan"), output_errors=unknown, **changes)  # type: ignore[call-arg]


class Method(abc.ABC):
    """The configuration of a fit. It holds no data."""

    # Whether repeated rows are meant to have different outputs.
    stochastic: ClassVar[bool] = False
    # `fit` refuses gradients unless this says that they are used.
    uses_gradients: ClassVar[bool] = False
    # Whether it chose the runs itself, so that rows which differ at all are different points.
    sets_points: ClassVar[bool] = False
    # Whether it can do without a distribution of the inputs.
    reduces: ClassVar[bool] = False

    @abc.abstractmethod
    def fit(self, data: TrainingData, validate: bool, rng: np.random.Generator) -> Fitted: ...


class Fitter(abc.ABC):
    """A method that has been fitted to all the runs, and can repeat that on a part of them."""

    # Whether noise explains much of the error, and whether a model of it found it to vary.
    is_noisy = varying_noise = False
    has_jumps = False

    def take_findings(self, *parts: "Fitter") -> None:
        for name in "is_noisy", "varying_noise", "has_jumps":
            setattr(self, name, any(getattr(part, name) for part in parts))

    @abc.abstractmethod
    def hopeful_residuals(self) -> Float[np.ndarray, "s m"]:
        """Those of leave-one-out at the fitted structure: cheap, but too small."""

    @abc.abstractmethod
    def predict(self, train: Rows, test: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Means at the `test` sites from the `train` ones, and variances up to a factor."""

    @abc.abstractmethod
    def surrogate(self, held_out: HeldOut | None) -> Fitted: ...

    def held_out(self, data: TrainingData, rng: np.random.Generator) -> HeldOut:
        return cross_validate(self.predict, folds(data, rng), data.means)


class Blendable(Method):
    """A method that works on any subset of the runs, so that it can be compared and wrapped."""

    @abc.abstractmethod
    def fitter(self, data: TrainingData, rng: np.random.Generator) -> Fitter: ...

    def fit(self, data: TrainingData, validate: bool, rng: np.random.Generator) -> Fitted:
        fitter = self.fitter(data, rng)
        return fitter.surrogate(fitter.held_out(data, rng) if validate else None)

    def sketch(self) -> "Blendable":
        """A quicker method whose errors lie in like places, for choices that take many fits."""
        return self

    def folded(self, inputs: Inputs, x: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "n d"]:
        """One and the same point for all that this method takes to be equivalent."""
        return x

    def for_elements(self) -> "Blendable":
        """This method with the defaults that suit a piece of a model."""
        return self

    @property
    def is_cubic(self) -> bool:
        """Whether its time grows with the cube of the runs."""
        return False

    def least_runs(self, width: int) -> int:
        """The fewest distinct runs that its options allow, for `width` inputs that vary."""
        return 2
