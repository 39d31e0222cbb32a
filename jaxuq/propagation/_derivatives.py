"""Derivatives of the mean and variance by the parameters of the inputs' distributions."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxuq import design
from jaxuq._core.arrays import HOST, Array
from jaxuq._core.errors import InputError, listing, warn
from jaxuq._core.evaluate import under_a_trace
from jaxuq._core.random import Key
from jaxuq.inputs import Discrete, Inputs, parameter_slopes, parameters_of
from jaxuq.sensitivity import Gradients
from jaxuq.surrogates import Subject, jointly

_LABEL = "Derivatives of moments"
# A jump must show by this many standard errors, and by this share of the output's spread.
_SURE, _LEAST_JUMP = 8.0, 0.001


class MomentErrors(NamedTuple):
    mean: Float[Array, "*out"]
    variance: Float[Array, "*out"]


class MomentDerivatives(NamedTuple):
    """How fast the output's mean and variance change with one parameter."""

    mean: Float[np.ndarray, "*out"]
    variance: Float[np.ndarray, "*out"]
    standard_error: MomentErrors


Derivatives = dict[str, dict[str, MomentDerivatives]]


def require_derivatives(subject: Subject) -> None:
    if subject.is_black_box:
        raise InputError(f"{_LABEL} need a model that JAX can trace: fit a surrogate to this one.")
    if subject.on_failure == "drop":
        raise InputError(f"{_LABEL} cannot leave out failures. Give on_failure a value.")
    if under_a_trace(subject.kernel, subject.inputs):
        raise InputError("Under jit or grad, leave out derivatives=True and use jax.grad.")


def derivatives_of(
    gradients: Gradients, mean: Array, variance: Array, size: int, key: Key
) -> tuple[Derivatives, tuple[str, ...]]:
    """From how each sample moves with a parameter, times the model's gradient there."""
    inputs, named = gradients.inputs, parameters_of(gradients.inputs)
    drawn = inputs.for_sampling()[0]
    places = [(owner, name) for owner, own in named.items() for name in own]
    sums = np.zeros((len(places), design.REPLICATES, 2, gradients.size))
    gaps = np.zeros((design.REPLICATES, 2, len(drawn)))
    # Unequal, so that one output's jump up cannot cancel another's jump down.
    mix = np.sin(1.0 + np.arange(gradients.size)) / np.sqrt(np.ravel(variance) + 1e-300)
    mix = np.where(np.ravel(variance) > (1e-12 * np.ravel(mean)) ** 2, mix, 0) / len(mix) ** 0.5
    with jointly(gradients.subject, _LABEL, key, n=size):
        for which, p in design.replicate_batches(len(drawn), size, gradients.rows_at_once, key):
            u = HOST.ndtri(p)
            y, slopes = gradients.at(np.asarray(_points(inputs, u)), by_constants=True)
            y = y + np.ravel(gradients.pivot - mean)
            found = parameter_slopes(functools.partial(_linearised, u, y, slopes), inputs)
            for total, (owner, name) in zip(sums, places, strict=True):
                total[which] += found[owner][name] / size
            gaps[which] += np.asarray(_gaps(inputs, u, y @ mix, mix @ slopes)) / size

    spoilt = [owner for owner in _across_jumps(inputs, drawn, gaps, list(named)) if named[owner]]
    derivatives: Derivatives = {owner: {} for owner in named}
    for total, (owner, name) in zip(sums, places, strict=True):
        total = total.reshape(design.REPLICATES, 2, *np.shape(mean))
        total = total * (np.nan if owner in spoilt else 1)
        errors = MomentErrors(*design.standard_error(total))
        derivatives[owner][name] = MomentDerivatives(
            total[:, 0].mean(0), total[:, 1].mean(0), errors
        )
    doubt = (
        f"The output jumps as {listing(spoilt)} vary, which the model's gradient does not show, "
        "so those derivatives are NaN."
    )
    return derivatives, (warn(doubt),) if spoilt else ()


def _points(inputs: Inputs, u: Float[Array, "r n w"]) -> Float[Array, "r n d"]:
    drawn, kept = inputs.for_sampling()
    return drawn.from_normal(u)[..., np.array(kept)]


@jax.jit
def _linearised(
    u: Float[Array, "r n w"],
    centred: Float[Array, "r n m"],
    slopes: Float[Array, "r n m d"],
    inputs: Inputs,
) -> Float[Array, "r 2 m"]:
    """Has the same derivatives by `inputs` as the sums of the outputs and of their squares."""
    moves = (slopes * _points(inputs, u)[:, :, None]).sum(axis=-1)
    return jnp.stack([moves.sum(axis=1), 2 * (centred * moves).sum(axis=1)], axis=1)


@jax.jit
def _gaps(
    inputs: Inputs, u: Float[Array, "r n w"], y: Float[Array, "r n"], slopes: Float[Array, "r n d"]
) -> Float[Array, "r 2 w"]:
    """Stein's identities, E[y'] = E[y u] and E[y' u] = E[y (u² - 1)], fail only by y's jumps."""
    # Compressed, or a heavy tail beyond the last sample would look like a jump.
    y, slopes = jnp.arcsinh(y)[..., None], slopes / jnp.hypot(1, y)[..., None]
    (along,) = jax.vjp(functools.partial(_points, inputs), u)[1](slopes)
    return jnp.stack([along - y * u, along * u - y * (u**2 - 1)], axis=1).sum(axis=2)


def _across_jumps(
    inputs: Inputs, drawn: Inputs, gaps: Float[np.ndarray, "replicates 2 w"], owners: list[str]
) -> list[str]:
    """The inputs, and perhaps the copula, whose parameters move samples across a jump."""
    bar: Any = np.maximum(_SURE * design.standard_error(gaps), _LEAST_JUMP)
    jumps = (abs(gaps.mean(axis=0)) > bar).any(axis=0)
    linked = np.zeros(len(drawn), bool) if drawn.copula is None else drawn.copula.linked
    together = (jumps & linked).any()
    jumps |= linked & together
    # A constant has no score to test, and may be the very threshold at which another jumps.
    stepped = [isinstance(marginal, Discrete) for marginal in drawn.marginals]
    jumps[np.setdiff1d(range(len(drawn)), drawn.varying)] = (jumps & ~np.array(stepped)).any()
    return [
        owner
        for owner in owners
        if (jumps[drawn.index(owner)] if owner in inputs.names else together)
    ]
