"""The no-U-turn sampler: numpyro's kernel, with the whole run in one compiled program."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import Array
from jaxuq._core.errors import InputError, check_count
from jaxuq._core.evaluate import in_parallel

from ._likelihood import Target
from ._start import Start

_MOST_DENSE_DIMENSIONS = 50


class Chains(NamedTuple):
    u: Float[np.ndarray, "chains draws d"]
    divergences: int
    failures: int


@dataclass(frozen=True)
class NUTS:
    """Hamiltonian Monte Carlo that tunes itself: the choice for a differentiable model.

    It does not cross between separated modes. Raise `target_accept` if steps diverge.
    """

    target_accept: float = 0.85
    max_tree_depth: int = 10

    def __post_init__(self) -> None:
        if not 0 < self.target_accept < 1:
            raise InputError(f"target_accept must lie between 0 and 1, not {self.target_accept}.")
        if check_count("max_tree_depth", self.max_tree_depth) > 20:
            raise InputError(f"max_tree_depth must be at most 20, not {self.max_tree_depth}.")

    def run(
        self, target: Target, start: Start, warmup: int, draws: int, rng: np.random.Generator
    ) -> Chains:
        def run_chain(chain: tuple[np.ndarray, np.ndarray]) -> Any:
            return jax.device_get(
                _chain(self, warmup, draws, target, start.centre, start.scale, *chain)
            )

        seeds = rng.integers(2**32, size=(len(start.positions), 2), dtype=np.uint32)
        chains = in_parallel(
            run_chain, list(zip(start.positions, seeds, strict=True)), target.kernel
        )
        u, divergences, failures = map(np.array, zip(*chains, strict=True))
        return Chains(u, int(divergences.sum()), int(failures.sum()))


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _chain(
    sampler: NUTS,
    warmup: int,
    draws: int,
    target: Target,
    centre: Float[Array, " d"],
    scale: Float[Array, "d d"],
    position: Float[Array, " d"],
    seed: jax.Array,
) -> tuple[Float[Array, "draws d"], Array, Array]:
    from numpyro.infer.hmc import hmc

    # The kernel reports nothing about the points it visits, so failures are tallied on the side.
    failures = jax.new_ref(jnp.zeros((), int))

    def potential(w: Array) -> Array:
        value, failed = target.potential(centre + scale @ w)
        failures[...] += failed
        return value

    initialise, advance = hmc(potential, algo="NUTS")
    state = initialise(
        position,
        warmup,
        step_size=0.5,
        dense_mass=len(position) <= _MOST_DENSE_DIMENSIONS,
        target_accept_prob=sampler.target_accept,
        max_tree_depth=int(sampler.max_tree_depth),
        trajectory_length=None,
        rng_key=jax.random.wrap_key_data(seed, impl="threefry2x32"),
    )

    def step(state: Any, _: None) -> tuple[Any, tuple[Array, Array]]:
        state = advance(state)
        return state, (state.z, state.diverging)

    positions, diverging = jax.lax.scan(step, state, length=warmup + draws)[1]
    return centre[None] + positions[warmup:] @ scale.T, diverging[warmup:].sum(), failures[...]
