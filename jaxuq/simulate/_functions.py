"""Python functions as simulators: one point at a time, or many at once."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from jaxuq._core.errors import InputError
from jaxuq._core.evaluate import evaluate
from jaxuq._core.tracing import BlackBox, trace

from . import _calling
from ._external import Job

# Points and the words of their keys, to outputs.
Batched: TypeAlias = Callable[[np.ndarray, np.ndarray | None], np.ndarray]


def unwrapped(simulator: Any) -> Any:
    return simulator.function if isinstance(simulator, BlackBox) else simulator


def check_function(simulator: Any, keyed: bool) -> None:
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


def function_job(simulator: Any) -> Job:
    function = unwrapped(simulator)
    return Job(functools.partial(_calling.call, function), function)


def batched(simulator: Any, width: int, jit: bool, keyed: bool) -> Batched | None:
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
    return lambda x, words: np.asarray(evaluate(kernel, np.column_stack([x, words])))  # type: ignore[list-item]
