"""Tempered sequential Monte Carlo."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, UInt64

from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array
from jaxuq._core.errors import InputError, check_count
from jaxuq._core.random import light_key

from .._target import Target
from ._base import Job
from ._particles import Population, rejuvenated
from ._population import PopulationSampler


@storable
@dataclass(frozen=True, eq=False)
class Tempering:
    power: float  # of the likelihood
    founders: Int[np.ndarray, " n"]  # each particle's first ancestor
    mixed_variance: float  # what the stages add to the log-evidence's, if moves mix perfectly


@jax.jit
def _temper(
    log_likelihood: Float[Array, " n"], left: Array, target_ess: Array, seed: UInt64[Array, ""]
) -> tuple[Array, Array, Float[Array, " n"], Int[Array, " n"]]:
    """The rise in power that keeps `target_ess`, its log-evidence, weights, and who survives."""
    from blackjax.smc import base, ess, resampling, solver

    highest = log_likelihood.max()
    relative = jnp.maximum(log_likelihood - highest, -1e290)

    def on_log_scale(excess: Any, _: float, most: Array) -> Array:
        """Where the prior holds absurd models, the first rises are far below 2^-100."""
        found = solver.dichotomy(lambda log: excess(jnp.exp(log)), -700.0, jnp.log(most))
        return jnp.where(excess(most) > 0, most, jnp.exp(found))

    rise = ess.ess_solver(lambda values: values, relative, target_ess, left, on_log_scale)
    weighted, info = base.step(
        light_key(seed, 0),
        base.init(relative, {}),
        lambda _, particles, __: (particles, None),
        lambda particles: rise * particles,
        lambda _, __, count: jnp.arange(count),
    )
    ancestors = resampling.systematic(light_key(seed, 1), weighted.weights, len(relative))
    return rise, info.log_likelihood_increment + rise * highest, weighted.weights, ancestors


@dataclass(frozen=True)
class SMC(PopulationSampler):
    """Particles that pass from the prior to the posterior, as the likelihood's power rises to 1.

    It weighs separate modes, gives the evidence and needs no gradients. Each stage keeps
    `target_ess` of the particles' effective number. A mode that none of them is near can be lost.
    """

    particles: int | None = None
    target_ess: float = 0.5

    def __post_init__(self) -> None:
        if self.particles is not None:
            check_count("particles", self.particles, 64)
        if not 0.05 <= self.target_ess <= 0.99:
            raise InputError(f"target_ess must lie between 0.05 and 0.99, not {self.target_ess}.")

    def default_draws(self, width: int) -> int:
        return int(self.particles or max(4000, 64 * width))

    def population_size(self, job: Job) -> int:
        return max(self.default_draws(len(job.problem.names)), int(np.prod(self.shape(job))))

    def first_own(self, count: int) -> Any:
        return Tempering(0.0, np.arange(count), 0.0)

    def stage(
        self, job: Job, target: Target, state: Population, rng: np.random.Generator
    ) -> Population:
        left, count = 1 - state.own.power, len(state.values)
        seed = rng.integers(2**64, dtype=np.uint64)
        rise, increment, weights, ancestors = jax.device_get(
            _temper(state.log_likelihood(), left, self.target_ess, seed)
        )
        power, founders = state.own.power + float(rise), state.own.founders
        mixed = state.own.mixed_variance + float(weights @ weights - 1 / count)
        state = replace(state.taking(ancestors), log_evidence=state.log_evidence + float(increment))
        if rise >= left:
            # The founders' shares show what imperfect mixing adds (Lee and Whiteley, 2018).
            shares = np.bincount(founders, weights)
            variance = state.variance + max(mixed, shares @ shares - 1 / count)
            return replace(state, own=None, variance=float(variance))

        def height(positions: np.ndarray, values: np.ndarray) -> np.ndarray:
            return (1 - power) * state.origin.log_density(positions) + power * values

        widths = np.full(len(state.modes), max(power, 1e-100) ** -0.5)
        stages_left = np.log(power) / np.log(state.own.power / power) if state.own.power else np.inf
        return replace(
            rejuvenated(target, state, height, widths, 0.3, rng, self.most_moves)[0],
            own=Tempering(power, founders[ancestors], mixed),
            progress=float((state.stage + 1) / (state.stage + 3 + stages_left)),
        )
