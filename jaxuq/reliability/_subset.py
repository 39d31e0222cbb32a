"""Subset simulation: a rare event as a chain of frequent ones."""

import itertools
import math
import numbers
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxuq._core.errors import InputError
from jaxuq._core.random import Key, generator

from ._chains import Chains, CompiledChains, States
from ._estimator import Estimate, Estimator, check_precision
from ._limit_state import LimitState, Points
from ._tally import Sample, Tally

Margins = Float[np.ndarray, " n"]
RAREST = 1e-24
_ACCEPTANCE = 0.44
# With this part of a level's seeds failing, one more level would cost more than it gains.
_ENOUGH = 0.4
_MOST_VALUES = 2**23


@dataclass(frozen=True)
class SubsetSimulation(Estimator):
    """The default choice: it needs no gradient, and suits any number of inputs and any shape.

    Each level keeps the `share` of its samples that are nearest to failure. It stops once the
    standard error is `precision` times the probability, or at `max_calls`, by default 200,000. It
    can miss a way of failing that the output gives no sign of until it happens.
    """

    precision: float = 0.01
    share: float = 0.1

    def __post_init__(self) -> None:
        check_precision(self.precision)
        if not (isinstance(self.share, numbers.Real) and 0.01 <= self.share <= 0.5):
            raise InputError(f"share must lie between 0.01 and 0.5, not {self.share!r}.")

    def estimate(self, state: LimitState, key: Key) -> Estimate:
        """A small descent shows the depth and the variance. Larger ones are pooled with it."""
        rng, tally, length = generator(key), Tally(state.width), round(1 / self.share)
        pilot = int(np.clip(state.left // 75 // length, min(10, state.left // length), 256))
        if not pilot:
            raise InputError(f"With this share, max_calls must be at least {length}.")
        walk = (
            Chains(state, state.width, length)
            if state.subject.is_black_box
            else CompiledChains(state, length, pilot)
        )
        ladder, chains, least = Ladder(walk), pilot, max(pilot // 2, walk.lanes)
        most = max(_MOST_VALUES // state.width // length, 128)
        while (chains := chains - chains % walk.lanes) >= least:
            before = state.calls
            descent = ladder.descend(chains, rng, state.left)
            tally.add(descent.size, descent.failed)
            tally.ceiling = min(tally.ceiling, descent.ceiling)
            needed = tally.needed(self.precision)
            if needed <= 0 or (not tally.probability and descent.reached < RAREST):
                break
            affordable = state.left * chains // (state.calls - before)
            chains = int(min(1.1 * needed / length + least, affordable, most))
        return Estimate.of("subset simulation", tally)


class Descent(NamedTuple):
    """`reached` is the probability of its last level, and the weight of each failure there."""

    failed: Sample
    reached: float
    size: int
    # The most that the probability could be, had none failed.
    ceiling: float
    # The failures with their margins or, without any, the states of least margin.
    last: Float[np.ndarray, "n k+1"]

    @property
    def probability(self) -> float:
        return self.reached * len(self.failed.u) / self.size


class Ladder:
    """Descends level by level, and remembers the steps that suit each."""

    def __init__(self, walk: Chains) -> None:
        self._walk = walk
        self._steps: list[float] = []

    def descend(self, chains: int, rng: np.random.Generator, calls: float = math.inf) -> Descent:
        size = chains * self._walk.length
        # Whole steps without a bound are independent draws, each the first of its family.
        states = self._walk(np.zeros((chains, self._walk.width + 1)), 1, np.inf, rng)
        family, reached = np.arange(size), 1.0
        for level in itertools.count():
            margins = states[:, :, -1].ravel()
            bound = _next_bound(margins, chains)
            if bound <= 0 or reached < RAREST or (level + 2) * size > calls:
                break
            kept = np.flatnonzero(margins < bound)
            reached *= len(kept) / size
            seeds = kept[_evenly(len(kept), chains, rng)]
            states = self._grown(level, _rows(states, seeds), bound, rng)
            family = family[seeds].reshape(len(states), 1, -1).repeat(states.shape[1], 1).ravel()
        failed = np.flatnonzero(margins < 0)
        last = _rows(states, failed if len(failed) else margins.argsort()[:chains])
        sample = Sample(last[: len(failed), :-1], np.full(len(failed), reached), family[failed])
        # The states of a chain may be all but the same, and `reached` has an error too.
        return Descent(sample, reached, size, min(10 * reached / chains, 1.0), last)

    def spread(self, descent: Descent, chains: int, rng: np.random.Generator) -> Points:
        """A whole level of points that fail or, if none did, those that came nearest."""
        seeds = descent.last[_evenly(len(descent.last), chains, rng)]
        if not descent.probability:
            return seeds[:, :-1]
        states = self._grown(max(len(self._steps) - 1, 0), seeds, 0.0, rng)
        return states[:, :, :-1].swapaxes(2, 3).reshape(-1, self._walk.width)

    def _grown(
        self, level: int, seeds: Float[np.ndarray, "n k+1"], bound: float, rng: np.random.Generator
    ) -> States:
        if level == len(self._steps):
            self._steps.append(0.85 * self._steps[-1] if level else 0.9)
        steps = np.minimum(self._steps[level] * _spread(seeds[:, :-1]), 1)
        states = self._walk(seeds, steps, bound, rng)
        accepted = np.mean(states[:8, 1:, 0] != states[:8, :-1, 0])
        change = ((accepted + 0.02) / (1.02 - accepted) * (1 / _ACCEPTANCE - 1)) ** 0.6
        self._steps[level] = min(self._steps[level] * change, 3.0)
        return states


def _evenly(among: int, count: int, rng: np.random.Generator) -> Int[np.ndarray, " count"]:
    return ((np.arange(count) + rng.random()) * among / count).astype(int)


def _rows(states: States, chosen: Int[np.ndarray, " n"]) -> Float[np.ndarray, "n k+1"]:
    lanes = states.shape[-1]
    return states.reshape(-1, *states.shape[2:])[chosen // lanes, :, chosen % lanes]


def _spread(u: Points) -> Float[np.ndarray, " k"]:
    """Of each input, against the others. Related seeds say little, so only clear gaps count."""
    logs = np.log(u[:: -(-len(u) // 512)].var(axis=0) + 1e-300) / 2
    trust = len(u) / (len(u) + 50)
    return np.exp(trust * np.clip(logs - min(logs.max(), 0), -5, 0))


def _next_bound(margins: Margins, wanted: int) -> float:
    """Under which about `wanted` margins lie. 0 if enough fail, or if all are the same."""
    if np.count_nonzero(margins < 0) > _ENOUGH * wanted:
        return 0.0
    value = np.partition(margins, wanted)[wanted]
    below, up_to = np.count_nonzero(margins < value), np.count_nonzero(margins <= value)
    if not below and up_to == len(margins):
        return 0.0
    # A plateau is taken in or left out, whichever comes nearer to the count.
    inclusive = not below or (below * up_to < wanted**2 and up_to < 0.9 * len(margins))
    return margins[margins > value].min() if inclusive else value
