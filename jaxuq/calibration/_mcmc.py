"""The `mcmc` verb."""

import functools
import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float

from jaxuq._core.arrays import Array
from jaxuq._core.errors import InputError, listing, require_float64
from jaxuq._core.evaluate import HostKernel, Kernel
from jaxuq._core.random import Key
from jaxuq._core.tracing import BlackBox, trace

from ._posterior import Posterior
from ._run import make_job, may_differentiate, run
from ._samplers import Sampler
from ._starting_points import as_bounds, as_initial, labels_of
from ._target import Problem


def mcmc(
    log_density: Any,
    initial: Any,
    sampler: Sampler | None = None,
    *,
    key: Key,
    chains: int | None = None,
    warmup: int | None = None,
    draws: int | None = None,
    thin: int = 1,
    names: Sequence[str] | None = None,
    bounds: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> Posterior:
    """Draws from an unnormalised `log_density` of one point, a JAX function or a `BlackBox`.

    `initial` has a row for each chain, or is one point to search from. `bounds` has
    a pair (low, high) for each parameter. NaN marks a failure, which is rejected and counted.
    The evidence, from `SMC` or `NestedSampling`, is the density's integral.
    """
    require_float64()
    if not callable(log_density):
        raise InputError(f"log_density must be a function, not {type(log_density).__name__}.")
    if names is not None:
        names = (names,) if isinstance(names, str) else tuple(names)
        if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
            raise InputError(f"names must be different pieces of text, not {listing(names)}.")
    names = names or labels_of(initial)
    points = as_initial(initial, names)
    names = tuple(names or (f"x{column + 1}" for column in range(points.shape[1])))
    kernel: Kernel
    if isinstance(log_density, BlackBox):
        kernel = HostKernel(functools.partial(_one_number, log_density))
    else:
        kernel = Partial(_one_number, trace(log_density, (len(names),), may_differentiate(sampler)))
    problem = Problem(names, kernel, None, as_bounds(bounds, names, points), points)
    return run(sampler, make_job(problem, key, chains, warmup, draws, thin), checkpoint, progress)[
        0
    ]


def _one_number(function: Kernel, x: Float[Array, "n d"]) -> Any:
    values = function(x)
    if math.prod(values.shape[1:]) != 1:
        raise InputError(f"log_density must return one number, not shape {values.shape[1:]}.")
    return values.reshape(len(x)).astype(np.float64)
