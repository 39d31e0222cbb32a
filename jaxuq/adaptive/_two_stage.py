"""Replications allocated by a variance that a pilot study estimates."""

from typing import Any, NamedTuple, Unpack

import numpy as np
from jaxtyping import Float

from jaxuq._core.errors import InputError, ModelFailure, check_count, warn
from jaxuq._core.progress import progress_bar
from jaxuq._core.random import Key
from jaxuq.design import allocate
from jaxuq.inputs import Inputs, as_rows, check_inputs
from jaxuq.simulate import Options, Simulator
from jaxuq.surrogates import StochasticKriging, fit

from ._runs import Runs


class Replicated(NamedTuple):
    x: Float[np.ndarray, "runs d"]
    y: Float[np.ndarray, "runs *out"]


def two_stage(
    simulator: Simulator,
    inputs: Inputs,
    sites: Any,
    budget: int,
    *,
    key: Key,
    pilot: int | None = None,
    jit: bool = False,
    progress: bool | None = None,
    **options: Unpack[Options],
) -> Replicated:
    """Run `simulator(x, key)` `budget` times at `sites`, most often where it scatters most.

    The first stage runs each site `pilot` times, by default a third of its even share. Stochastic
    Kriging smooths their variances, and the second stage follows `allocate`. With `jit`, the
    simulator is a JAX function and runs in batches. Failed runs are left out, with a warning.
    `options` are those of `run`, such as `store` and `executor`.
    """
    check_inputs(inputs)
    sites, budget = as_rows(sites, inputs.names)[0], check_count("budget", budget)
    pilot = max(budget // (3 * len(sites)), 1) if pilot is None else check_count("pilot", pilot)
    if len(np.unique(sites, axis=0)) < 2 or budget < pilot * len(sites):
        raise InputError(
            f"There must be two distinct sites or more, and a budget of at least {pilot} for each. "
            f"There are {len(sites)} rows and a budget of {budget}."
        )
    with (
        Runs(simulator, inputs, jit, key=key, **options) as runs,
        progress_bar("Running", budget, progress) as advance,
    ):
        runs.run(np.repeat(sites, pilot, axis=0), advance)
        first = runs.result
        if len(np.unique(first.x, axis=0)) < 2:
            raise ModelFailure(
                "The simulator's output was finite at fewer than two sites of the pilot. "
                + first.failure_note()
            )
        if len(runs) < budget:
            method = StochasticKriging(trend="ordinary")
            model = fit(method, inputs, first.x, first.y, validate=False)
            noise = np.asarray(model.predict(sites).noise_variance).reshape(len(sites), -1)
            variance = (noise / (noise.mean(axis=0) + 1e-300)).mean(axis=1)
            if pilot > 1:  # nothing is learnt where every run fails
                variance *= runs.succeeded.reshape(len(sites), pilot).any(axis=1)
            runs.run(np.repeat(sites, allocate(budget, variance, pilot) - pilot, axis=0), advance)
    if runs.result.failures:
        warn(runs.result.failure_note())
    return Replicated(runs.result.x, runs.result.y)
