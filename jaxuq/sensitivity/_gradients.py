"""A model's outputs and derivatives at sampled points."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float

from jaxuq._core.arrays import Array, first_bad_row
from jaxuq._core.errors import InputError, ModelFailure
from jaxuq._core.evaluate import Kernel, evaluate
from jaxuq.inputs import Inputs

from ._sampling import Outputs, require_concrete, subject_of

_VALUES_AT_ONCE = 2**22


class Gradients(Outputs):
    def __init__(
        self, model: Any, inputs: Inputs | None, on_failure: str | float, measures: str
    ) -> None:
        super().__init__(subject := subject_of(model, inputs, on_failure))
        if subject.is_black_box:
            raise InputError(
                f"{measures} need derivatives, and this model is a BlackBox. Screen its inputs "
                "with uq.morris, or fit a surrogate to it and analyse that."
            )
        require_concrete(subject, measures)
        self.inputs, self.size = subject.inputs, subject.output_size()
        # A user's function may have no forward mode, and a derived surrogate may hold one.
        ours = subject.surrogate is not None and subject.surrogate.fitted is subject.surrogate
        forward = ours and self.size > len(self.inputs)
        self._kernel = Partial(_forward if forward else _reverse, subject.kernel)
        self.passes = 1 + (len(self.inputs) if forward else self.size)
        self.rows_at_once = max(_VALUES_AT_ONCE // (self.size * len(self.inputs)), 1)

    def at(
        self, x: Float[np.ndarray, "*n d"], by_constants: bool = False
    ) -> tuple[Float[np.ndarray, "*n m"], Float[np.ndarray, "*n m d"]]:
        """Centred outputs and their derivatives, which are zero where a failure was filled in."""
        rows = x.reshape(-1, x.shape[-1])
        try:
            raw, slopes = evaluate(self._kernel, rows)
        except (ValueError, NotImplementedError) as error:
            raise InputError(
                f"JAX cannot differentiate this model in reverse mode, so use uq.morris: {error}"
            ) from error
        y, failed = self.subject.screen(raw.astype(float, copy=False), rows.__getitem__)
        self.failures += failed
        varies = np.isin(np.arange(rows.shape[1]), self.inputs.varying) | by_constants
        if failed or not varies.all():
            slopes = np.where(np.isfinite(raw).reshape(len(y), -1, 1) & varies, slopes, 0.0)
        if bad := first_bad_row(slopes):
            row, place, count = bad
            names = self.inputs.names
            raise ModelFailure(
                f"The model's derivative in {names[place % len(names)]!r} is not finite at "
                f"{dict(zip(names, rows[row].tolist(), strict=True))} ({count} of {len(rows)} "
                "points). jnp.where does that when the branch that it discards has no derivative. "
                "uq.morris needs none."
            )
        shape = *x.shape[:-1], self.size
        return self.centred(y).reshape(shape), slopes.reshape(*shape, -1)


def _reverse(kernel: Kernel, x: Float[Array, "n d"]) -> tuple[Array, Float[Array, "n m d"]]:
    y, pull = jax.vjp(kernel, x)
    places = jnp.arange(y[0].size).reshape(y.shape[1:])

    # Rows do not interact, so one pass gives an output's gradient at all of them.
    def gradient(place: Array) -> Array:
        return pull(jnp.broadcast_to(places == place, y.shape).astype(y.dtype))[0]

    if places.size == 1:
        return y, gradient(jnp.array(0))[:, None]
    return y, jax.lax.map(gradient, places.ravel()).swapaxes(0, 1)


def _forward(kernel: Kernel, x: Float[Array, "n d"]) -> tuple[Array, Float[Array, "n m d"]]:
    y, push = jax.linearize(kernel, x)
    slopes = jax.lax.map(lambda axis: push(jnp.broadcast_to(axis, x.shape)), jnp.eye(x.shape[1]))
    return y, jnp.moveaxis(slopes.reshape(x.shape[1], len(x), -1), 0, -1)
