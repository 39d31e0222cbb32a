"""Each kind of simulator as a `Job`."""

import functools
import inspect
from typing import Any

import numpy as np

from jaxuq._core.errors import InputError
from jaxuq._core.evaluate import evaluate
from jaxuq._core.tracing import BlackBox, trace

from . import _calling
from ._external import Batched, External, Job, Setting, Simulator, unwrapped


def job_for(simulator: Simulator, setting: Setting, jit: bool, keyed: bool) -> Job:
    if not isinstance(simulator, External):
        _check_function(simulator, keyed)
        function = unwrapped(simulator)
        batched = _batched(simulator, len(setting.inputs), jit, keyed)
        attempt = functools.partial(_calling.call, function)
        return Job(attempt, function, takes_key=keyed, batched=batched)
    if jit:
        raise InputError(f"jit=True is for JAX functions, not for {simulator!r}.")
    job = simulator.job(setting)
    if job.takes_key and not keyed:
        raise InputError(f"{simulator!r} takes a seed, so it needs uq.run with a key=.")
    return job


def _check_function(simulator: Any, keyed: bool) -> None:
    if not callable(simulator):
        raise InputError(
            "The simulator must be a function, a uq.Command or a uq.UMBridge, not "
            f"{type(simulator).__name__}."
        )
    if inspect.isfunction(function := unwrapped(simulator)):
        try:
            inspect.signature(function, follow_wrapped=False).bind(*range(1 + keyed))
        except TypeError as error:
            raise InputError(
                f"The simulator is called as {'f(x, key)' if keyed else 'f(x)'}, with one point x "
                f"(inputs.unpack(x) gives its values by name), but: {error}. It receives a key "
                "only if key= is given."
            ) from None


def _batched(simulator: Any, width: int, jit: bool, keyed: bool) -> Batched | None:
    """None for a function that takes one point at a time."""
    if isinstance(simulator, BlackBox) and simulator.vectorized and not jit:
        if keyed:
            raise InputError("A vectorized BlackBox takes no key.")
        return lambda x, words: simulator(x)
    if not jit:
        return None
    if not keyed:
        kernel = trace(simulator, (width,), False)
        return lambda x, words: np.asarray(evaluate(kernel, x))

    def with_key(row: Any) -> Any:
        return simulator(row[:width], _calling.as_key(row[width:].astype(np.uint32)))

    kernel = trace(with_key, (width + 2,), False)
    return lambda x, words: np.asarray(evaluate(kernel, np.column_stack([x, words])))
