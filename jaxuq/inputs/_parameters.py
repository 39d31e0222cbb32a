"""Derivatives by the parameters of the inputs' distributions."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import Array, Scalar, is_traced
from jaxuq._core.errors import InputError

from ._inputs import Inputs, check_inputs
from ._marginal import with_fields

Parameters = dict[str, dict[str, Scalar]]


def parameter_slopes(
    function: Callable[[Inputs], Float[Array, "*out"]], inputs: Inputs
) -> dict[str, dict[str, Float[np.ndarray, "*out"]]]:
    """The derivatives of `function(inputs)`, by input and parameter: `slopes["load"]["std"]`.

    Infinite bounds are left out, and an input without parameters has an empty dict. Those of a
    copula come last, under "copula".
    """
    check_inputs(inputs)
    if is_traced(inputs):
        raise InputError("Derivatives by name cannot be taken under jit or grad. Use jax.grad.")
    named = parameters_of(inputs)
    places = [(owner, name) for owner, own in named.items() for name in own]

    def at(values: list[Array]) -> Array:
        moved: Parameters = {owner: {} for owner in named}
        for (owner, name), value in zip(places, values, strict=True):
            moved[owner][name] = value
        return jnp.asarray(function(_with_parameters(inputs, moved)), float)

    slopes: dict[str, dict[str, np.ndarray]] = {owner: {} for owner in named}
    if places:
        columns = _jacobian(at, [jnp.asarray(named[owner][name], float) for owner, name in places])
        for (owner, name), column in zip(places, columns, strict=True):
            slopes[owner][name] = column
    return slopes


def parameters_of(inputs: Inputs) -> Parameters:
    """The values by which `parameter_slopes` differentiates, in the same layout."""
    named = {name: inputs[name].parameters for name in inputs.names}
    # A copula that only approximates the margin of another is never drawn from.
    if inputs.copula is not None and inputs.whole is None:
        named[_copula_key(inputs)] = inputs.copula.parameters(inputs.names)
    return named


def _copula_key(inputs: Inputs) -> str:
    key = "copula"
    while key in inputs.names:
        key += "_"
    return key


def _with_parameters(inputs: Inputs, values: Parameters) -> Inputs:
    marginals = tuple(inputs[name].with_parameters(values[name]) for name in inputs.names)
    fields: dict[str, Any] = {"marginals": marginals}
    if inputs.copula is not None and (own := values.get(_copula_key(inputs))):
        fields["copula"] = inputs.copula.with_parameters(inputs.names, own)
    return with_fields(inputs, fields)


def _jacobian(function: Callable[[Any], Array], values: list[Array]) -> Float[np.ndarray, "p *out"]:
    """One pass at a time, since a batch of them would hold every intermediate that many times."""
    value, pull_back = jax.vjp(function, values)
    if value.size > 4 * len(values):
        try:
            moves = np.eye(len(values))
            return np.stack([jax.jvp(function, (values,), (list(move),))[1] for move in moves])
        except TypeError:  # a custom_vjp, as in diffrax, has no forward mode
            pass
    units = (np.eye(1, value.size, place).reshape(value.shape) for place in range(value.size))
    rows = [jax.device_get(pull_back(unit)[0]) for unit in units]
    return np.transpose(rows).reshape(len(values), *value.shape)
