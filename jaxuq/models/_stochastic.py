"""Simulators whose runs scatter: `f(x, key)`, with the true mean and variance beside them."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Float

from jaxuq._core.arrays import Array, is_traced
from jaxuq._core.errors import InputError
from jaxuq._core.random import Key, jax_key
from jaxuq.inputs import Inputs, Uniform, as_points

from ._analytic import Problem, ishigami

_EVENTS_AT_ONCE = 1024
_LONGEST_RUN = 1e9


@dataclass(frozen=True, eq=False)
class StochasticProblem:
    """One independent run at each point of `x`. Without `simulate`, the scatter is normal."""

    mean: Problem
    variance: Problem
    simulate: Callable[[Array, Array], Array] | None = None

    @property
    def inputs(self) -> Inputs:
        return self.mean.inputs

    def __call__(self, x: Float[Array, "*n d"], key: Key) -> Float[Array, "*n"]:
        x = as_points(x, self.inputs.names)
        if self.simulate is not None:
            return self.simulate(x, jax_key(key))
        return self.mean(x) + self.variance(x) ** 0.5 * jax.random.normal(
            jax_key(key), x.shape[:-1]
        )


stochastic_ishigami = StochasticProblem(
    ishigami, Problem(ishigami.inputs, lambda xp, *x: xp.abs(ishigami.formula(xp, *x)))
)

_SQUARE = Inputs({"x1": Uniform(-1, 1), "x2": Uniform(-1, 1)})
egg_box = StochasticProblem(
    Problem(_SQUARE, lambda xp, a, b: xp.sin(9 * a**2) + xp.sin(9 * b**2)),
    Problem(_SQUARE, lambda xp, a, b: 2 + xp.cos(math.pi + (a + b) / 2)),
)


def mm1_queue(run_length: float = 6000.0) -> StochasticProblem:
    """One server of rate 1. A run is one plus the average number in the system over `run_length`.

    That estimates the mean time in the system. The queue starts in its steady state, so the mean
    is exact, and the variance is that of a long run.
    """
    if not 0 < run_length <= _LONGEST_RUN:
        raise InputError(f"run_length must lie between 0 and {_LONGEST_RUN:g}, not {run_length!r}.")
    inputs = Inputs({"arrival_rate": Uniform(0.3, 0.9)})

    def simulate(x: Float[Array, "*n 1"], key: Array) -> Float[Array, "*n"]:
        if not is_traced(x) and not ((x >= 0) & (x < 1)).all():
            raise InputError("arrival_rate must be at least 0 and below 1, the rate of service.")
        return _queues(x.ravel(), key, float(run_length)).reshape(x.shape[:-1])

    return StochasticProblem(
        Problem(inputs, lambda _, rate: 1 / (1 - rate)),
        Problem(inputs, lambda _, rate: 2 * rate * (1 + rate) / (run_length * (1 - rate) ** 4)),
        simulate,
    )


@jax.jit
def _queues(rates: Float[Array, " n"], key: Array, run_length: float) -> Float[Array, " n"]:
    keys = jax.random.split(key, len(rates))
    return jax.lax.map(functools.partial(_queue, run_length), (rates, keys))


def _queue(run_length: float, arguments: tuple[Array, Array]) -> Array:
    """Events come at the rate of arrivals plus services. A service with nobody there is void."""
    rate, key = arguments

    def advance(state: tuple[Any, ...]) -> tuple[Any, ...]:
        clock, present, area, key = state
        key, draw = jax.random.split(key)
        wait, kind = jax.random.uniform(draw, (2, _EVENTS_AT_ONCE))
        times = clock + jnp.cumsum(-jnp.log1p(-wait)) / (1 + rate)
        # The number present is a random walk, reflected at zero.
        walk = present + jnp.cumsum(jnp.where(kind * (1 + rate) < rate, 1.0, -1.0))
        after = walk - jnp.minimum(jax.lax.cummin(walk), 0)
        spans = jnp.diff(jnp.minimum(jnp.append(clock, times), run_length))
        return times[-1], after[-1], area + spans @ jnp.append(present, after[:-1]), key

    key, first = jax.random.split(key)
    steady = jnp.floor(jnp.log1p(-jax.random.uniform(first)) / jnp.log(rate))
    valid = (rate >= 0) & (rate < 1)
    end = jax.lax.while_loop(
        lambda s: valid & (s[0] < run_length), advance, (0.0, steady, 0.0, key)
    )
    return jnp.where(valid, 1 + end[2] / run_length, jnp.nan)
