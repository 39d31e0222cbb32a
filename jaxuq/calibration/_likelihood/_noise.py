"""What every noise model offers, and its settings, each of which may be known or inferred."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeAlias

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxuq._core.arrays import Array, as_floats, backend
from jaxuq._core.errors import InputError
from jaxuq.inputs import Constant, Marginal, as_marginal

from ._bias import Bias

Shape: TypeAlias = tuple[int, ...]
Outputs: TypeAlias = Float[np.ndarray, "n *out"]
Unknowns: TypeAlias = Float[np.ndarray, "n unknowns"]
# Numbers, a prior, or a prior for each entry of the output's last axis.
Setting: TypeAlias = Any
# From the inferred settings, the model's flat output and its error, to a log-likelihood.
Score: TypeAlias = Callable[[Float[Array, " unknowns"], Float[Array, " m"], Bias | None], Array]


class Data(NamedTuple):
    """One experiment's measurements, with a row for each repeat.

    Those not used hold one that is, of the same output if possible, so every formula is finite.
    """

    values: Float[np.ndarray, "repeats m"]
    used: Bool[np.ndarray, "repeats m"]
    shape: Shape


def is_prior(value: Any) -> bool:
    return hasattr(value, "support")


def positive_setting(name: str, value: Any, zero: bool = False) -> Setting:
    if isinstance(value, list | tuple) and any(map(is_prior, value)):
        priors = tuple(positive_setting(name, each) for each in value)
        if not all(map(is_prior, priors)):
            raise InputError(f"{name} must list either numbers or priors, not both.")
        return priors
    if is_prior(value) and not isinstance(value, Constant):
        prior = as_marginal(value, name)
        if prior.support[0] < 0:
            raise InputError(f"The prior of {name} must allow no negative values: {prior!r}.")
        return prior
    numbers = as_floats(name, value.value if isinstance(value, Constant) else value)
    if not (np.isfinite(numbers) & (numbers >= 0 if zero else numbers > 0)).all():
        raise InputError(f"{name} must be positive and finite, not {value!r}.")
    return np.array(numbers)


def is_single(setting: Setting) -> bool:
    return is_prior(setting) or not (isinstance(setting, tuple) or np.ndim(setting))


def check_fits(name: str, setting: Setting, shape: Shape) -> None:
    own = (
        ()
        if is_prior(setting)
        else (len(setting),)
        if isinstance(setting, tuple)
        else np.shape(setting)
    )
    if own not in [shape[i:] for i in range(len(shape) + 1)]:
        raise InputError(f"{name} has shape {own}, but the model's output has shape {shape}.")


def per_output(setting: Setting, shape: Shape) -> Float[Array, " m"]:
    xp = backend(setting)
    return xp.broadcast_to(xp.asarray(setting), shape).ravel()


def possible(value: Float[Array, ""]) -> Float[Array, ""]:
    """A variance that rounds to zero is a point to reject, and not a failure of the model."""
    return jax.numpy.where(value < np.inf, value, -np.inf)


class Noise(eqx.Module):
    """How measurements scatter about a model's output."""

    @abc.abstractmethod
    def score(self, data: Data) -> Score:
        """The log-likelihood of these data, constants included, as a pytree."""

    def draw(self, means: Outputs, unknowns: Unknowns, rng: np.random.Generator) -> Outputs:
        """A new measurement of each output, under its own row of the inferred settings."""
        raise NotImplementedError

    def check(self, shape: Shape) -> None:
        """That the settings suit an output of this shape."""

    @property
    def is_correlated(self) -> bool:
        return False

    def least_std(self, mean: Float[np.ndarray, "*out"]) -> Float[np.ndarray, " m"] | float:
        """A bound on how finely one measurement resolves each output. Every setting is known."""
        return 0.0

    def unknowns(self) -> dict[str, Marginal]:
        """The priors among the settings, by the names that they have in a posterior."""
        named = {}
        for path, leaf in jax.tree.leaves_with_path(self, is_leaf=is_prior):
            if is_prior(leaf):
                name = jax.tree_util.keystr(path)[1:].replace(".", "_")
                named[name if name.startswith("discrepancy") else f"noise_{name}"] = leaf
        return named

    def given(self, unknowns: Float[Array, " unknowns"]) -> Self:
        """This noise with values in place of its priors."""
        values = iter(unknowns)
        return jax.tree.map(lambda s: next(values) if is_prior(s) else s, self, is_leaf=is_prior)
