"""Any model (a surrogate, a JAX function or a black box) made ready for an analysis."""

import copy
import math
import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Bool, Float, Int, UInt64

from jaxuq import polynomials
from jaxuq._core.arrays import Array, first_bad_row, is_traced, same_tree
from jaxuq._core.errors import InputError, ModelFailure, listing, require_float64, warn
from jaxuq._core.evaluate import HostKernel, Kernel, evaluate, under_a_trace
from jaxuq._core.tracing import BlackBox, trace
from jaxuq.design import draw, sample
from jaxuq.inputs import Inputs, check_inputs
from jaxuq.simulate import External, as_black_box

from ._base import Surrogate
from ._derived import output_shape
from ._elements import Piecewise
from ._transformed import Composed

_DOUBTFUL_ERROR = 0.25
_DOUBTFUL_OUTSIDE = 0.05


def check_on_failure(policy: Any) -> None:
    fill = isinstance(policy, numbers.Real) and math.isfinite(policy)
    if not fill and policy not in ("raise", "drop"):
        raise InputError(f'on_failure must be "raise", "drop" or a finite number, not {policy!r}.')


class Subject:
    """A model bound to the inputs under which it is analysed, and to a policy for failures."""

    # How many runs stand in for the inputs, if their reduced variables are drawn instead.
    resampled_runs: int | None = None
    _output_size: int | None = None

    def __init__(
        self,
        model: Any,
        inputs: Inputs | None,
        on_failure: str | float = "raise",
        differentiated: bool = True,
    ) -> None:
        require_float64()
        if inputs is None and isinstance(model, Surrogate):
            inputs = model.inputs
        check_inputs(inputs)
        assert inputs is not None
        check_on_failure(on_failure)
        self.inputs, self.on_failure = inputs, on_failure
        self.surrogate = model if isinstance(model, Surrogate) else None
        self.kernel: Kernel
        if self.surrogate is not None:
            self._columns = _matching_columns(self.surrogate.inputs.names, inputs.names)
            self.kernel = self._reordered(self.surrogate.mean_kernel())
        elif isinstance(model, BlackBox):
            self.kernel = HostKernel(model)
        elif isinstance(model, External):
            self.kernel = HostKernel(as_black_box(model, inputs))
        else:
            self.kernel = trace(model, (len(inputs),), differentiated)

    @classmethod
    def for_output(cls, model: Any, inputs: Inputs | None, on_failure: str | float) -> "Subject":
        """For statistics of the output alone, which may come from reduced variables."""
        own = isinstance(model, Surrogate) and (inputs is None or same_tree(inputs, model.inputs))
        resampled = model.resampled() if own else None
        if resampled is None:
            return cls(model, inputs, on_failure)._for_sampling()
        subject = cls(resampled, None, on_failure)
        subject.resampled_runs = resampled.fitted.run_count
        return subject

    @property
    def is_black_box(self) -> bool:
        return isinstance(self.kernel, HostKernel)

    @property
    def has_jumps(self) -> bool:
        parts = jax.tree.leaves(self.surrogate, is_leaf=lambda part: isinstance(part, Piecewise))
        return any(isinstance(part, Piecewise) and "jump" in part.borders for part in parts)

    def output_size(self) -> int:
        """The number of outputs. Only a call would tell for a black box, so that is a guess."""
        if self._output_size is None:
            shape = (256,) if self.is_black_box else output_shape(self.kernel, len(self.inputs))
            self._output_size = math.prod(shape)
        return self._output_size

    def rows_at_once(self) -> int:
        """How many points' inputs or outputs fit in 32 MB."""
        return int(np.clip(2**22 // max(self.output_size(), len(self.inputs)), 1, 2**16))

    def at_indices(self, seed: UInt64[np.ndarray, ""]) -> Kernel:
        """The outputs of the Monte Carlo samples with given indices."""
        kernel = Partial(_at_indices, self.kernel, self.inputs, seed)
        return HostKernel(kernel) if self.is_black_box else kernel

    def share_outside(self, x: Float[Array, "n d"]) -> float | None:
        if self.surrogate is None:
            return None
        return float(np.mean(self.is_outside(np.asarray(x))))

    def is_outside(self, x: Float[np.ndarray, "n d"]) -> Bool[Array, " n"]:
        assert self.surrogate is not None
        return self.surrogate.is_outside(self.in_surrogate_order(x))

    def in_surrogate_order(self, x: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "n d"]:
        return x[:, self._columns]

    def _reordered(self, kernel: Kernel) -> Kernel:
        in_order = np.array_equal(self._columns, np.arange(len(self.inputs)))
        return kernel if in_order else Partial(_on_columns, kernel, self._columns)

    def prediction_kernel(self) -> Kernel:
        assert self.surrogate is not None
        return self._reordered(self.surrogate.prediction_kernel())

    def _for_sampling(self) -> "Subject":
        """Over inputs whose draws are exact, some of which the model may then ignore."""
        if self.inputs.whole is None:
            return self
        wider = copy.copy(self)
        wider.inputs, kept = self.inputs.for_sampling()
        wider.kernel = Partial(_on_columns, self.kernel, np.array(kept))
        if self.is_black_box:
            wider.kernel = HostKernel(wider.kernel)
        if self.surrogate is not None:
            wider._columns = np.array(kept)[self._columns]
        return wider

    def in_standard_space(self) -> "Subject":
        """A subject whose output has the same distribution, though its inputs may be others."""
        model = self.surrogate
        if isinstance(model, Composed) and model.has_law_of_base(self.inputs):
            return Subject(model.base, None)
        return self

    def orthonormal_expansion(
        self,
    ) -> tuple[Int[Array, "terms d"], Float[Array, "terms *out"]] | None:
        """Terms, in these inputs' order, and coefficients, if they are the basis's own measure."""
        model = self.surrogate
        if model is None or (terms := model.polynomial()) is None or self.inputs.copula is not None:
            return None
        given = tuple(self.inputs.marginals[column] for column in self._columns)
        if not same_tree(given, model.inputs.marginals):
            return None
        families, coefficients = terms.families, terms.coefficients.astype(float)
        if families.limits is not None and is_traced(families):
            return None
        indices, flat = polynomials.orthonormal_form(
            families,
            model.inputs,
            terms.indices,
            coefficients.reshape(len(coefficients), -1),
        )
        return indices[:, np.argsort(self._columns)], flat.reshape(-1, *coefficients.shape[1:])

    def evaluate(self, x: Float[Array, "n d"]) -> tuple[Float[Array, "kept *out"], int]:
        """Outputs with the failure policy applied, and how many points failed."""
        y = evaluate(self.kernel, x).astype(float, copy=False)
        if not is_traced(y):
            return self.screen(y, x.__getitem__)
        if self.on_failure == "drop":
            raise InputError('on_failure="drop" cannot be used under jit or grad; give a value.')
        if self.on_failure != "raise":
            y = jnp.where(jnp.isfinite(y), y, float(self.on_failure))
        return y, 0

    def screen(
        self, y: Float[np.ndarray, "n *out"], point_at: Any
    ) -> tuple[Float[np.ndarray, "kept *out"], int]:
        if not (bad := first_bad_row(y)):
            return y, 0
        row, _, count = bad
        if self.on_failure == "raise":
            point = dict(zip(self.inputs.names, np.asarray(point_at(row)).tolist(), strict=True))
            raise ModelFailure(
                f"The model's output is not finite in row {row} of a batch, at {point} ({count} of "
                f"its {len(y)} rows failed). Mend the model, or pass on_failure= with a value to "
                'use instead, or "drop".'
            )
        if self.on_failure == "drop":
            return y[np.isfinite(y.reshape(len(y), -1)).all(axis=1)], count
        return np.where(np.isfinite(y), y, self.on_failure), count

    def notes(self, failures: int = 0, outside: float | None = None) -> tuple[str, ...]:
        """Warn of whatever casts doubt on an answer. `outside` is estimated unless given."""
        doubts = []
        if failures:
            fate = "left out" if self.on_failure == "drop" else f"set to {self.on_failure}"
            doubts.append(f"{failures} evaluations failed and were {fate}.")
        model = self.surrogate
        if model is not None and not under_a_trace(model, self.inputs):
            if outside is None:
                outside = self.share_outside(sample(self.inputs, 1024, key=0))
            if outside and outside > _DOUBTFUL_OUTSIDE:
                doubts.append(
                    f"{outside:.0%} of the samples lie outside the surrogate's training region."
                )
                if tied := self.inputs.tied:
                    doubts[-1] += (
                        f" {listing(tied)} obey a linear relation in the table, which samples keep "
                        "only roughly. Leave one of them out of the fit."
                    )
            if (error := model.fitted.error) > _DOUBTFUL_ERROR:
                doubts.append(f"The surrogate's error is {error:.2g} of the output's variance.")
        return tuple(map(warn, doubts))


def _at_indices(kernel: Kernel, inputs: Inputs, seed: Array, index: UInt64[Array, " n"]) -> Array:
    return kernel(draw(inputs, seed, index))


def _on_columns(kernel: Kernel, columns: Int[Array, " d"], x: Float[Array, "n d"]) -> Any:
    return kernel(x[:, columns])


def _matching_columns(wanted: tuple[str, ...], given: tuple[str, ...]) -> Int[np.ndarray, " d"]:
    """By name; by position only where no name says otherwise."""
    for spelling in str, lambda name: name.strip().casefold():
        ours, theirs = list(map(spelling, wanted)), list(map(spelling, given))
        if sorted(ours) == sorted(set(theirs)) == sorted(theirs):
            return np.argsort(theirs)[np.argsort(np.argsort(ours))]
    if len(wanted) == len(given) and all(
        a == b or a not in given for a, b in zip(wanted, given, strict=True)
    ):
        return np.arange(len(wanted))
    raise InputError(f"The surrogate takes the inputs {listing(wanted)}, not {listing(given)}.")
