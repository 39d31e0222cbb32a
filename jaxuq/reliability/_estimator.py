"""What a method of `failure_probability` is."""

import abc
import dataclasses
import numbers
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxuq._core.errors import InputError
from jaxuq._core.random import Key
from jaxuq._core.results import Interval
from jaxuq.inputs import Inputs

from ._event import Event
from ._limit_state import LimitState, Points
from ._result import DesignPoints, Reliability
from ._tally import Sample, Tally


class Surface(NamedTuple):
    """Points of the limit state: the probability falls by `weights` times each margin's rise."""

    u: Points
    weights: Float[np.ndarray, " n"]


@dataclasses.dataclass(frozen=True)
class Estimate:
    method: str
    probability: float
    interval: Interval
    standard_error: float
    sample: Sample
    doubts: tuple[str, ...] = ()
    design_points: DesignPoints | None = None
    surface: Surface | None = None

    @classmethod
    def of(cls, method: str, tally: Tally, *doubts: str) -> "Estimate":
        probability, interval = tally.probability, tally.interval
        error = probability * tally.variation if probability else float(interval.high) / 3.7
        if not probability:
            doubts += (f"No failure was found, so the probability is under {interval.high:.2g}.",)
        elif interval.high > 4 * interval.low:
            doubts += ("The interval spans more than a factor of four. Raise max_calls.",)
        return cls(method, probability, interval, error, tally.sample, doubts)


@dataclasses.dataclass(frozen=True)
class Question:
    """The checked arguments of `failure_probability`."""

    model: Any
    inputs: Inputs
    event: Event
    key: Key
    max_calls: int | None
    on_failure: str | float
    derivatives: bool
    progress: bool | None


class Estimator(abc.ABC):
    """A method that needs only to call the limit state."""

    default_calls: ClassVar[int] = 200_000
    least_calls: ClassVar[int] = 100

    @abc.abstractmethod
    def estimate(self, state: LimitState, key: Key) -> Estimate: ...


class Learner(abc.ABC):
    """A method that runs the model itself, and answers from a surrogate."""

    @abc.abstractmethod
    def answer(self, question: Question) -> Reliability: ...


def check_precision(precision: Any) -> None:
    if not (isinstance(precision, numbers.Real) and 0 <= float(precision) < 1):
        raise InputError(
            f"precision is a standard error over the probability, such as 0.05, not {precision!r}."
        )
