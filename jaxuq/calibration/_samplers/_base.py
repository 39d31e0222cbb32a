"""What a sampler is: a first state, a step to the next, and the draws that the last one holds."""

import abc
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Float

from jaxuq._core.errors import InputError, listing

from .._optimum import Optimum
from .._search import MOST_DENSE, Start, find_start
from .._target import Problem, Target


@dataclass(eq=False)
class Job:
    """A problem and the user's settings, of which those left out are None."""

    problem: Problem
    seed: int
    chains: int | None
    warmup: int | None
    draws: int | None
    thin: int
    _starts: dict[tuple[Target, int, bool], Start] = field(default_factory=dict)

    def generator(self, *stage: int) -> np.random.Generator:
        """Each stage has its own, so that a resumed run needs no generator's state."""
        return np.random.default_rng([self.seed, *stage])

    def start(self, target: Target, chains: int, gradients: bool) -> Start:
        if (search := (target, chains, gradients)) not in self._starts:
            self._starts[search] = find_start(*search, self.generator(0))
        return self._starts[search]


@dataclass(frozen=True, eq=False)
class Outcome:
    draws: Float[np.ndarray, "chains draws d"]
    acceptance: float | None = None
    divergences: int = 0
    # The share of the moves from the final draws that ended at a failure of the model.
    failing: float = 0.0
    evidence: tuple[float, float] | None = None
    optimum: Optimum | None = None
    # The covariance in units of the prior's, where that is known better than the draws show it.
    narrowing: Float[np.ndarray, "d d"] | None = None
    doubts: tuple[str, ...] = ()


class Sampler(abc.ABC):
    """A state is storable, and has `progress`, which is 1 at the end.

    Its `landmarks` are some different points where the posterior lies, as far as it knows.
    """

    uses_gradients: ClassVar[bool] = False
    # What to do if the chains disagree, and if they are too short.
    remedies: ClassVar[tuple[str, str]] = "", ""

    def target(self, problem: Problem) -> Target:
        return problem.free

    def check(self, problem: Problem) -> None:
        name = type(self).__name__
        if len(problem.names) > MOST_DENSE:
            raise InputError(
                f"{name} takes at most {MOST_DENSE} parameters, not "
                f"{len(problem.names)}. Use uq.NUTS()."
            )

    def _refuse_discrete(self, problem: Problem) -> None:
        if problem.discrete:
            raise InputError(
                f"{type(self).__name__} cannot take the discrete {listing(problem.discrete)}. Use "
                "uq.SMC(), or give it a continuous prior."
            )

    @abc.abstractmethod
    def begin(self, job: Job, target: Target) -> Any: ...

    def advance(self, job: Job, target: Target, state: Any, most_steps: int) -> Any:
        """The draws must not depend on `most_steps`, which follows the clock."""
        return state

    def resumed(self, job: Job, state: Any) -> Any | None:
        """A stored state, made ready for this job's `draws`. None if it cannot serve."""
        return None

    @abc.abstractmethod
    def finish(self, job: Job, target: Target, state: Any) -> Outcome: ...
