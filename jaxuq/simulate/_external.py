"""What every simulator comes down to, and what a command and a server have in common."""

import abc
import math
import numbers
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float, UInt32

from jaxuq._core.errors import InputError
from jaxuq._core.tracing import BlackBox
from jaxuq.inputs import Inputs

from ._calling import Attempt

# Points and the words of their keys, to outputs.
Batched: TypeAlias = Callable[[np.ndarray, Any], np.ndarray]


class Setting(NamedTuple):
    """The campaign that a simulator is readied for."""

    inputs: Inputs
    timeout: float | None
    store: Path | None
    campaign: str


class Job(NamedTuple):
    attempt: Attempt
    # The user's own function in it, if any.
    function: Any = None
    # Refuses a design before any of its runs.
    check: Callable[[Float[np.ndarray, "n d"]], None] = lambda x: None
    takes_key: bool = False
    # Used in place of `attempt`, by a function that takes many points at once.
    batched: Batched | None = None


class External(abc.ABC):
    """A simulator that runs outside Python's process, so that a thread can wait for it."""

    retries: int

    @abc.abstractmethod
    def job(self, setting: Setting) -> Job: ...

    @abc.abstractmethod
    def version(self) -> tuple[str, str | None]:
        """The default version for a store, and a digest of what else may change the results."""


Simulator: TypeAlias = Callable[..., Any] | External


def unwrapped(simulator: Simulator) -> Any:
    return simulator.function if isinstance(simulator, BlackBox) else simulator


def check_timeout(timeout: Any) -> float | None:
    if timeout is not None and not (
        isinstance(timeout, numbers.Real) and 0 < float(timeout) < math.inf
    ):
        raise InputError(f"timeout must be a positive number of seconds or None, not {timeout!r}.")
    return None if timeout is None else float(timeout)


def integer_seed(words: UInt32[np.ndarray, "2"]) -> int:
    """Positive and within 31 bits, which every program's generator takes."""
    return (int(words[0]) << 32 | int(words[1])) % (2**31 - 1) + 1
