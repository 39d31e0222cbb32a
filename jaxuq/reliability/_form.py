"""The first- and second-order approximations at the design points."""

import dataclasses
import math
import numbers
from typing import ClassVar

import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import HOST
from jaxuq._core.errors import InputError, check_count, listing
from jaxuq._core.random import Key, generator
from jaxuq._core.results import Interval
from jaxuq.inputs import Discrete

from ._design_points import Found, curvatures, search
from ._estimator import Estimate, Estimator, Surface
from ._importance import draw_into
from ._limit_state import LimitState
from ._proposal import Proposal
from ._regions import beyond_paraboloid, union_of_half_spaces
from ._result import DesignPoints
from ._tally import Z95, Sample, Tally

_REMEDY = "Use uq.SubsetSimulation()."


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Approximation(Estimator):
    starts: int | None = None
    check: int | None = None
    step: float = 1e-3

    curved: ClassVar[bool]
    least_calls = 10

    def __post_init__(self) -> None:
        for name, least in ("starts", 1), ("check", 0):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, check_count(name, getattr(self, name), least))
        if not (isinstance(self.step, numbers.Real) and 0 < self.step <= 0.05):
            raise InputError(f"step must lie between 0 and 0.05, not {self.step!r}.")

    def estimate(self, state: LimitState, key: Key) -> Estimate:
        name, rng, costly = type(self).__name__, generator(key), state.subject.is_black_box
        _check_continuous(state, name)
        check = (200 if costly else 4096) if self.check is None else self.check
        if state.left < 3 * state.gradient_cost:
            raise InputError(f"max_calls is too low: a gradient takes {state.gradient_cost} calls.")
        with state.limited_to(state.left - min(check, state.left // 4)):
            found = search(state, self.starts or (5 if costly else 33), self.step, rng)
            cut_short = state.left < state.gradient_cost
            probability, uncovered = self._approximation(state, found)
        doubts = ["The search used up max_calls before it ended."] * cut_short
        if not found.settled.all() and not cut_short:
            doubts.append(f"A design point lies on a corner, where {name} is only a bound.")
        interval, sample = Interval(np.nan, np.nan), _at_points(found, uncovered)
        if check := min(check, state.left):
            interval, drawn = _checked(state, found, check, rng)
            sample = drawn if len(drawn.u) else sample
            apart = probability > 1.5 * interval.high or probability < interval.low / 1.5
            if apart and len(found.u):
                doubts.append(
                    f"{name} is far off: sampling puts the probability between {interval.low:.3g} "
                    f"and {interval.high:.3g}. {_REMEDY}"
                )
            interval = Interval(min(interval.low, probability), max(interval.high, probability))
        if not len(found.u):
            if cut_short or found.crossed or (check and interval.high - interval.low > 4 / check):
                cause = "max_calls is too low" if cut_short else "the output may have steps"
                raise InputError(f"{name} found no design point: {cause}. {_REMEDY}")
            doubts.append(
                f"No design point was found, so the probability is taken as {probability}."
            )
        density = np.exp(-(found.distance**2) / 2) / math.sqrt(2 * math.pi)
        surface = Surface(found.u, uncovered * density / np.linalg.norm(found.gradients, axis=1))
        return Estimate(
            name,
            probability,
            interval,
            float(interval.high - interval.low) / (2 * Z95),
            sample,
            tuple(doubts),
            _described(state, found),
            # A curved surface moves with the parameters in ways that one point does not show.
            None if self.curved and check and len(found.u) else surface,
        )

    def _approximation(
        self, state: LimitState, found: Found
    ) -> tuple[float, Float[np.ndarray, " points"]]:
        if not len(found.u):
            return float(found.origin_fails), np.empty(0)
        beyond, before = HOST.ndtr(-found.distance), HOST.ndtr(found.distance)
        if self.curved:
            if (cost := 2 * len(found.u) * (state.width - 1) * state.gradient_cost) > state.left:
                raise InputError(f"The curvatures take {cost:,} more calls. Raise max_calls.")
            bends = curvatures(state, found, self.step)
            for row in np.flatnonzero(found.settled):
                beyond[row], before[row] = beyond_paraboloid(found.distance[row], bends[row])
        union, uncovered = union_of_half_spaces(found.outward, beyond)
        if not found.origin_fails:
            return union, uncovered
        return (float(before[0]) if len(before) == 1 else 1 - union), uncovered


@dataclasses.dataclass(frozen=True, kw_only=True)
class FORM(_Approximation):
    """A plane at each design point: the fewest calls, and right only if the surface is flat.

    The search has `starts` starting points: 33, or 5 for a `BlackBox`, whose gradient is by
    differences over `step` standard deviations. The interval spans the result and what `check`
    samples around the design points show: 4,096, or 200 for a `BlackBox`.
    """

    curved = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class SORM(_Approximation):
    """`FORM` with a paraboloid at each design point, for two more gradients an input."""

    curved = True


def _check_continuous(state: LimitState, name: str) -> None:
    inputs = state.subject.inputs
    if steps := [each for each in inputs.names if isinstance(inputs[each], Discrete)]:
        raise InputError(f"{name} cannot move the discrete inputs {listing(steps)}. {_REMEDY}")
    if not state.subject.is_black_box and not state.is_differentiable():
        raise InputError("JAX cannot differentiate this function. Wrap it as uq.BlackBox(f).")


def _at_points(found: Found, uncovered: Float[np.ndarray, " points"]) -> Sample:
    weights = HOST.ndtr(-found.distance) * uncovered + 1e-305
    return Sample(found.u, weights, np.arange(len(found.u)))


def _checked(
    state: LimitState, found: Found, count: int, rng: np.random.Generator
) -> tuple[Interval, Sample]:
    """Where sampling puts the probability. Draws about the origin see what the search did not."""
    proposal = Proposal.around(np.zeros((1, state.width)))
    if len(found.u):
        proposal = Proposal.joined([0.15, 0.85], [proposal, Proposal.around(found.u)]).guarded()
    if not found.origin_fails:
        tally = draw_into(Tally(state.width), state, proposal, count, rng)
        return tally.interval, tally.sample
    failed = Tally(state.width)

    def safety(u: np.ndarray) -> np.ndarray:
        rows = np.flatnonzero(fails := state(u) < 0)
        failed.add(len(u), Sample(u[rows], proposal.weights(u[rows]), rows))
        return np.where(fails, 1.0, -1.0)

    # The rarer of the two sides is the one that sampling knows well.
    safe = draw_into(Tally(state.width), safety, proposal, count, rng).interval
    if failed.probability < 0.5:
        return failed.interval, failed.sample
    return Interval(1 - safe.high, 1 - safe.low), failed.sample


def _described(state: LimitState, found: Found) -> DesignPoints:
    inputs, u = state.subject.inputs, np.zeros((len(found.u), len(state.subject.inputs)))
    outward = u.copy()
    u[:, state.columns], outward[:, state.columns] = found.u, found.outward
    x = np.asarray(inputs.from_normal(u))
    if inputs.copula is not None and len(u):
        # The gradient in each input's own score, which does not depend on the order of inputs.
        nudged = np.asarray(inputs.scores(x))[:, None] + 1e-6 * np.eye(len(inputs))
        moves = np.asarray(inputs.copula.decorrelate(nudged)) - u[:, None]
        outward = np.einsum("pjk,pk->pj", moves, outward)
    importance = outward**2 / (outward**2).sum(axis=1, keepdims=True)
    beta = found.distance * (-1 if found.origin_fails else 1)
    return DesignPoints(inputs.names, x, u, beta, importance)
