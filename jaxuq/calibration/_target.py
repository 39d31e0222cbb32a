"""A problem to be sampled, and its log-density in some coordinates."""

import functools
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float

from jaxuq._core.arrays import Array
from jaxuq._core.evaluate import HostKernel, Kernel, Repeated
from jaxuq.inputs import Discrete, Inputs

from ._spaces import Logs, Natural, Space, Unbounded


@dataclass(eq=False)
class Problem:
    """A log-likelihood of parameters, with a prior or else only bounds. NaN marks a failure."""

    names: tuple[str, ...]
    likelihood: Kernel
    prior: Inputs | None
    bounds: Float[np.ndarray, "2 d"]
    initial: Float[np.ndarray, "starts d"] | None
    # The least normal score to which a search may take each parameter.
    floor: Float[np.ndarray, " d"] | float = -np.inf
    # For each inferred noise, a value below which it is only the rounding of an exact fit.
    vanishing: Float[np.ndarray, " d"] | float = -np.inf
    measurements: int = 0
    noise_names: frozenset[str] = frozenset()
    data_digest: str = ""
    calls: int = field(default=0, init=False)
    failures: int = field(default=0, init=False)

    @property
    def is_black_box(self) -> bool:
        return isinstance(self.likelihood, HostKernel)

    @property
    def discrete(self) -> list[str]:
        prior = self.prior
        return [n for n in self.names if prior is not None and isinstance(prior[n], Discrete)]

    @functools.cached_property
    def free(self) -> "Target":
        """In coordinates without bounds, in which a prior has about unit scale."""
        if self.prior is not None:
            return Target(self, Logs.of(self.prior))
        bounded = np.isfinite(self.bounds).any()
        return Target(self, Unbounded(*self.bounds) if bounded else Natural(None))

    def natural(self, with_prior: bool = True) -> "Target":
        bounds = self.bounds if np.isfinite(self.bounds).any() else None
        return Target(self, Natural(bounds, self.prior if with_prior else None))


def _log_density(likelihood: Kernel, space: Space, u: Float[Array, "n d"]) -> Float[Array, " n"]:
    x, weight = space.parameters(u), space.log_weight(u)
    # A wild step can overflow the map to the parameters, which is no failure of the model.
    valid = jnp.isfinite(x).all(axis=-1) & jnp.isfinite(weight)
    value = likelihood(jnp.where(valid[:, None], x, space.parameters(jnp.zeros_like(u[:1]))))
    return jnp.where(valid, jnp.where(value < jnp.inf, value + weight, jnp.nan), -jnp.inf)


def _on_host(likelihood: Kernel, space: Space, u: Float[np.ndarray, "n d"]) -> np.ndarray:
    with np.errstate(all="ignore"):
        x, weight = space.parameters(u), space.log_weight(u)
    valid = np.isfinite(x).all(axis=-1) & np.isfinite(weight)
    values = np.full(len(u), -np.inf)
    if valid.any():
        value = likelihood(x[valid])
        values[valid] = np.where(value < np.inf, value + weight[valid], np.nan)
    return values


def _with_gradient(kernel: Kernel, u: Float[Array, "n d"]) -> Float[Array, "n d+1"]:
    values, pull_back = jax.vjp(kernel, u)
    return jnp.column_stack([values, *pull_back(jnp.ones_like(values))])


@dataclass(frozen=True)
class _Rebuilt:
    """Calls a kernel from its leaves: taking modules apart in every call costs more than it."""

    structure: Any

    def __call__(self, leaves: list[Array], u: Array) -> Array:
        return jax.tree.unflatten(self.structure, leaves)(u)


class Target:
    """The log-density of `space`'s coordinates, whose integral is the evidence.

    `kernel` gives NaN where the model fails. The methods count that, and give minus infinity.
    """

    def __init__(self, problem: Problem, space: Space) -> None:
        self.problem, self.space, self.dimension = problem, space, len(problem.names)
        self.kernel: Kernel
        if problem.is_black_box:
            self.kernel = HostKernel(functools.partial(_on_host, problem.likelihood, space))
        else:
            leaves, structure = jax.tree.flatten(Partial(_log_density, problem.likelihood, space))
            self.kernel = Partial(_Rebuilt(structure), jax.device_put(leaves))
        self._values = Repeated(self.kernel, 64, 4096)
        self._slopes = Repeated(Partial(_with_gradient, self.kernel), 1, 256)

    def counted(self, values: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
        failed = np.isnan(values)
        self.problem.calls += len(values)
        self.problem.failures += int(failed.sum())
        return np.where(failed, -np.inf, values)

    def values(self, u: Float[np.ndarray, "n d"]) -> Float[np.ndarray, " n"]:
        return self.counted(self._values(u)) if len(u) else np.zeros(0)

    def slopes(self, u: Float[np.ndarray, "n d"]) -> tuple[np.ndarray, Float[np.ndarray, "n d"]]:
        """Values and gradients."""
        both = self._slopes(u)
        return self.counted(both[:, 0]), both[:, 1:]

    def parameters(self, u: Float[np.ndarray, "*n d"]) -> Float[np.ndarray, "*n d"]:
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(self.space.parameters(u.reshape(-1, u.shape[-1]))).reshape(u.shape)

    def describe(self, u: Float[np.ndarray, " d"]) -> str:
        pairs = zip(self.problem.names, self.parameters(u), strict=True)
        return ", ".join(f"{name} = {value:.6g}" for name, value in list(pairs)[:12])
