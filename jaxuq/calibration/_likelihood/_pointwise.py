"""Errors that are not normal: Student's, and a likelihood of the user's own."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float

from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array
from jaxuq._core.errors import InputError
from jaxuq._core.evaluate import Kernel
from jaxuq._core.tracing import trace
from jaxuq.inputs import Marginal, as_marginal
from jaxuq.surrogates import output_shape

from ._bias import Bias
from ._gaussian import FixedShape
from ._noise import (
    Data,
    Noise,
    Outputs,
    Score,
    Setting,
    Shape,
    Unknowns,
    check_fits,
    per_output,
    positive_setting,
    possible,
)

_ROUNDS = 8


def _averaged(
    score: Callable[[Array], Array], values: Array, used: Array, mean: Array, bias: Bias | None
) -> Float[Array, ""]:
    """The likelihood averaged over the surrogate's error, by a normal fit to their product.

    Slopes are taken a standard deviation to each side, so that a kink has a curvature too. For a
    normal likelihood this is exact.
    """
    if bias is None:
        return score(mean)
    measured = (values * used).sum(axis=0) / jnp.maximum(used.sum(axis=0), 1)
    prior = jnp.where(bias.variance > 0, bias.variance, 1e-30 * (1 + mean**2))

    def sides(function: Callable[[Array], Array], shift: Array, std: Array) -> Array:
        return jax.vmap(function)(jnp.stack([mean + shift - std, mean + shift + std]))

    def refit(fit: tuple[Any, Any], _: None) -> tuple[tuple[Any, Any], tuple[Array, Array]]:
        shift, std = fit
        below, above = sides(jax.grad(score), shift, std)
        slope, bend = (below + above) / 2, (below - above) / (2 * std)
        # In a heavy tail the bend is negative, and reweighted least squares takes over.
        reweighted = abs(slope) / jnp.sqrt((measured - mean - shift) ** 2 + std**2)
        precision = jnp.maximum(jnp.maximum(bend, reweighted), 1e-12 / prior)
        solved = bias.solve(1 / precision, shift + slope / precision)
        shift = bias.own * solved.weights + bias.factor @ (solved.weights @ bias.factor)
        penalty = shift @ solved.weights + solved.log_determinant + jnp.log(precision).sum()
        return (shift, (precision + 1 / prior) ** -0.5), (penalty, precision)

    first = jnp.zeros_like(mean), jnp.sqrt(prior)
    (shift, std), (penalties, precisions) = jax.lax.scan(refit, first, length=_ROUNDS)
    return sides(score, shift, std).mean() + (precisions[-1] @ std**2 - penalties[-1]) / 2


@storable
class StudentNoise(Noise):
    """Independent errors with heavy tails, which let a few outliers count for little.

    `scale` and `dof`, the degrees of freedom, take what `GaussianNoise`'s `std` does.
    """

    scale: Setting
    dof: Setting

    def __init__(self, scale: Setting, dof: Setting = 4.0) -> None:
        self.scale, self.dof = positive_setting("scale", scale), positive_setting("dof", dof)

    def least_std(self, mean: Float[np.ndarray, "*out"]) -> Float[np.ndarray, " m"]:
        scale, dof = per_output(self.scale, mean.shape), per_output(self.dof, mean.shape)
        return np.sqrt(scale**2 * dof / (dof + 1))

    def draw(self, means: Outputs, unknowns: Unknowns, rng: np.random.Generator) -> Outputs:
        shape, noises = means.shape[1:], map(self.given, unknowns)
        return means + [np.asarray(n.scale) * rng.standard_t(n.dof, shape) for n in noises]

    def check(self, shape: Shape) -> None:
        check_fits("scale", self.scale, shape)
        check_fits("dof", self.dof, shape)

    def score(self, data: Data) -> Score:
        return Partial(_student, self, data._replace(shape=FixedShape(data.shape)))


def _student(
    noise: StudentNoise, data: Data, unknowns: Array, mean: Array, bias: Bias | None
) -> Float[Array, ""]:
    noise, shape = noise.given(unknowns), tuple(data.shape)
    # The normalising constant is costly, so it is computed before the settings are broadcast.
    half = jnp.asarray(noise.dof) / 2
    peak = per_output(jax.lax.lgamma(half + 0.5) - jax.lax.lgamma(half), shape)
    dof = per_output(noise.dof, shape)
    width = dof * per_output(noise.scale, shape) ** 2
    constant = (data.used.sum(axis=0) * (peak - jnp.log(math.pi * width) / 2)).sum()

    def score(output: Array) -> Array:
        terms = jnp.log1p((data.values - output[None]) ** 2 / width[None])
        return constant - ((dof + 1) / 2 * (terms * data.used).sum(axis=0)).sum()

    return possible(_averaged(score, data.values, data.used, mean, bias))


class Likelihood(Noise):
    """Your own log-likelihood: `function(predicted, observed, **unknowns)`, in `jax.numpy`.

    It is called once for each repeat, and returns a term for each output or their sum. `unknowns`
    maps the names of any further arguments to their priors.
    """

    function: Callable[..., Any] = eqx.field(static=True)
    names: tuple[str, ...] = eqx.field(static=True)
    priors: tuple[Marginal, ...]

    def __init__(
        self, function: Callable[..., Any], unknowns: Mapping[str, Any] | None = None
    ) -> None:
        if not callable(function):
            raise InputError("Likelihood takes a function of (predicted, observed).")
        self.function, self.names = function, tuple(unknowns or ())
        self.priors = tuple(as_marginal(p, repr(n)) for n, p in (unknowns or {}).items())

    def unknowns(self) -> dict[str, Marginal]:
        return dict(zip(self.names, self.priors, strict=True))

    def score(self, data: Data) -> Score:
        size = math.prod(data.shape)

        def of_row(row: Array) -> Any:
            predicted, observed = row[: 2 * size].reshape(2, *data.shape)
            unknowns = dict(zip(self.names, row[2 * size :], strict=True))
            return self.function(predicted, observed, **unknowns)

        width = 2 * size + len(self.names)
        try:
            kernel = trace(of_row, (width,))
        except InputError as error:
            raise InputError(
                f"The likelihood must be a jax.numpy function of (predicted, observed"
                f"{''.join(f', {name}' for name in self.names)}), with arrays of shape "
                f"{data.shape}, but it raised: {error.__cause__ or error}"
            ) from error
        shape = output_shape(kernel, width)
        if shape != data.shape and (shape or not data.used.all()):
            raise InputError(
                f"The likelihood must return a term for each output, in shape {data.shape}, or "
                f"without a mask their sum. It returned shape {shape}."
            )
        return Partial(_own, kernel, data.values, data.used)


def _own(
    kernel: Kernel, values: Array, used: Array, unknowns: Array, mean: Array, bias: Bias | None
) -> Float[Array, ""]:
    def score(output: Array) -> Array:
        rows = jax.vmap(lambda observed: jnp.concatenate([output, observed, unknowns]))(values)
        terms = kernel(rows).reshape(len(values), -1)
        return (jnp.where(used, terms, 0) if terms.shape == used.shape else terms).sum()

    return _averaged(score, values, used, mean, bias)
