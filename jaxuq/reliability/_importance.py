"""Importance sampling, from a density that is learnt or centred on given points."""

import dataclasses
from typing import Any

import numpy as np

from jaxuq._core.errors import InputError
from jaxuq._core.random import Key, generator
from jaxuq.inputs import as_rows

from ._chains import Chains, Margin
from ._design_points import search
from ._estimator import Estimate, Estimator, check_precision
from ._limit_state import LimitState
from ._proposal import Proposal
from ._result import DesignPoints
from ._subset import RAREST, Ladder, SubsetSimulation
from ._tally import Sample, Tally

_NAME = "importance sampling"
_MOST_VALUES = 2**20
_LEAST_TO_LEARN = 1000


@dataclasses.dataclass(frozen=True)
class ImportanceSampling(Estimator):
    """The most precise for its calls, wherever failures gather in a few regions.

    A short subset simulation and a search for design points find those regions, and a mixture is
    fitted to them. `centres`, which are FORM's `design_points` or rows of inputs, skip all that
    and are taken on trust. It stops once the standard error is `precision` times the probability,
    or at `max_calls`, by default 200,000.
    """

    precision: float = 0.01
    centres: Any = None

    def __post_init__(self) -> None:
        check_precision(self.precision)

    def estimate(self, state: LimitState, key: Key) -> Estimate:
        rng = generator(key)
        proposal = _learnt(state, rng) if self.centres is None else self._centred(state)
        if proposal is None:
            return SubsetSimulation(self.precision).estimate(state, int(rng.integers(2**63)))
        tally, count = Tally(state.width), 1000
        while count > 0 and state.left:
            draw_into(tally, state, proposal, min(count, state.left), rng)
            count = int(min(1.05 * tally.needed(self.precision), 4 * tally.count))
            count = max(count, 200) if count > 0 else 0
        return Estimate.of(_NAME, tally)

    def _centred(self, state: LimitState) -> Proposal:
        inputs, given = state.subject.inputs, self.centres
        if isinstance(given, DesignPoints):
            given = given.to_pandas()["x"].unstack()
        centres = np.asarray(inputs.to_normal(as_rows(given, inputs.names)[0]))
        if not np.isfinite(centres).all():
            raise InputError("centres must lie strictly within the range of each input.")
        return Proposal.around(centres[:, state.columns]).guarded()


def draw_into(
    tally: Tally,
    margin: Margin,
    proposal: Proposal,
    count: int,
    rng: np.random.Generator,
) -> Tally:
    most = int(np.clip(_MOST_VALUES // proposal.centres.shape[1], 64, 16384))
    for done in range(0, count, most):
        u = proposal.draw(min(most, count - done), rng)
        failed = np.flatnonzero(margin(u) < 0)
        tally.add(len(u), Sample(u[failed], proposal.weights(u[failed]), failed))
    return tally


def _learnt(state: LimitState, rng: np.random.Generator) -> Proposal | None:
    """None if subset simulation would do better: then the weights could not be trusted either."""
    budget, width = state.left, state.width
    if budget < _LEAST_TO_LEARN:
        return None
    chains = int(np.clip(budget // 300, 10, 100))
    descent = Ladder(Chains(state, width)).descend(chains, rng, budget // 2)
    scout = descent.failed
    descent_cost, parts = budget - state.left, []
    if descent.probability > 0.3:
        return None
    if state.is_differentiable():
        with state.limited_to(min(budget // 10, 600)):
            found = search(state, 33, 0.0, rng)
        if len(found.u) and not found.origin_fails and found.distance[0] ** 2 < -2 * np.log(RAREST):
            parts.append(Proposal.around(found.u))
    if len(scout.u):
        parts.append(Proposal.fitted(scout, min(4 * scout.independent, len(scout.u)), rng))
    if not parts:
        return None
    count = min(max(1000, 20 * width), state.left // 10)
    parts = [part.guarded() for part in parts]
    proposal = Proposal.joined([1 / len(parts)] * len(parts), parts)
    for _ in range(3):
        trial = draw_into(Tally(width), state, proposal, count, rng).sample
        if trial.independent < 5:
            break
        fitting, judging = (Sample(*(each[half::2] for each in trial)) for half in (0, 1))
        parts.append(Proposal.fitted(fitting, fitting.independent, rng).guarded())
        proposal = Proposal.best_blend(parts, judging)
        if trial.independent > min(10 * width + 50, count / 5):
            break
    if trial.independent < max(min(20, count / 20), count * scout.independent / descent_cost):
        return None
    return proposal
