"""Replications allocated by a variance that a pilot study estimates."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxuq._core.arrays import as_floats
from jaxuq._core.errors import InputError, ModelFailure, check_count, warn
from jaxuq._core.random import Key, jax_key
from jaxuq.design import allocate
from jaxuq.inputs import Inputs, as_rows, check_inputs
from jaxuq.surrogates import StochasticKriging, fit


class Replicated(NamedTuple):
    x: Float[np.ndarray, "runs d"]
    y: Float[np.ndarray, "runs *out"]


def two_stage(
    simulator: Callable[[Any, Any], Any],
    inputs: Inputs,
    sites: Any,
    budget: int,
    *,
    key: Key,
    pilot: int | None = None,
    jit: bool = False,
) -> Replicated:
    """Run `simulator(x, key)` `budget` times at `sites`, most often where it scatters most.

    The first stage runs each site `pilot` times, by default a third of its even share. Stochastic
    Kriging smooths their variances, and the second stage follows `allocate`. With `jit`, the
    simulator is a JAX function and runs in batches. Failed runs are left out, with a warning.
    """
    check_inputs(inputs)
    sites, budget = as_rows(sites, inputs.names)[0], check_count("budget", budget)
    pilot = max(budget // (3 * len(sites)), 1) if pilot is None else check_count("pilot", pilot)
    if len(np.unique(sites, axis=0)) < 2 or budget < pilot * len(sites):
        raise InputError(
            f"There must be two distinct sites or more, and a budget of at least {pilot} for each. "
            f"There are {len(sites)} rows and a budget of {budget}."
        )
    keys, spent = jax.random.split(jax_key(key), budget), pilot * len(sites)

    def run(counts: int | Int[np.ndarray, " sites"], keys: Any) -> Replicated:
        x = np.repeat(sites, counts, axis=0)
        y = jax.jit(jax.vmap(simulator))(x, keys) if jit else list(map(simulator, x.copy(), keys))
        y = as_floats("The simulator's output", y)
        finite = np.isfinite(y.reshape(len(x), -1)).all(axis=1)
        return Replicated(x[finite], y[finite])

    runs = run(pilot, keys[:spent])
    if len(np.unique(runs.x, axis=0)) < 2:
        raise ModelFailure(
            "The simulator's output was finite at fewer than two sites of the pilot."
        )
    if spent < budget:
        model = fit(StochasticKriging(trend="ordinary"), inputs, *runs, validate=False)
        noise = np.asarray(model.predict(sites).noise_variance).reshape(len(sites), -1)
        variance = (noise / (noise.mean(axis=0) + 1e-300)).mean(axis=1)
        second = run(allocate(budget, variance, pilot) - pilot, keys[spent:])
        runs = Replicated(*map(np.concatenate, zip(runs, second, strict=True)))
    if failed := budget - len(runs.x):
        warn(f"{failed} of {budget} runs were not finite, and are left out.")
    return runs
