"""What all Markov chains share: warm-up in windows, thinning, and running until precise."""

import abc
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxuq._core.archive import storable
from jaxuq._core.errors import InputError

from .._diagnostics import Draws, least_correlation_time, precision
from .._search import Peak, Start
from .._target import Target
from ._base import Job, Outcome, Sampler

_DEFAULT_DRAWS = 1000
_MOST_VALUES = 2**30
_MOST_DIVERGENT = 0.001
# Of the warm-up. Each window ends by fitting the proposal to its draws.
_WINDOW_ENDS = 1 / 16, 1 / 8, 1 / 4, 1 / 2, 7 / 8
Record = Float[np.ndarray, "steps chains _"]


class Tally(NamedTuple):
    accepted: Any = 0
    divergent: Any = 0
    failed: Any = 0
    calls: Any = 0


@storable
@dataclass(frozen=True, eq=False)
class ChainState:
    motion: Any  # the sampler's own
    # The modes that hold much of the mass, which the chains must visit: (centre, value, root).
    modes: tuple[tuple[Float[np.ndarray, " d"], float, Float[np.ndarray, "d d"]], ...]
    step: int
    windows: tuple[int, ...]
    warm_until: int
    stride: int
    draws: int
    kept: tuple[Record, ...]  # in warm-up, what the window has recorded
    tally: Int[np.ndarray, " 4"]  # since warm-up
    last_rhat: float = np.inf

    @property
    def end(self) -> int:
        return self.warm_until + self.stride * self.draws

    @property
    def progress(self) -> float:
        return self.step / self.end

    @property
    def landmarks(self) -> Float[np.ndarray, "n d"]:
        blocks = self.kept if self.step > self.warm_until else ()
        drawn = (block[:: 1 + len(block) // 64, 0] for block in blocks)
        return np.vstack([self.motion.positions, *drawn])


class MarkovSampler(Sampler):
    default_chains: ClassVar[int]
    # Without `draws`, the run is made up to this many times as long.
    most_lengthening: ClassVar[int]

    @abc.abstractmethod
    def default_warmup(self, width: int) -> int: ...

    @abc.abstractmethod
    def first_motion(self, job: Job, target: Target, chains: int) -> tuple[Any, Start | None]: ...

    @abc.abstractmethod
    def run(
        self, target: Target, motion: Any, seed: int, first: int, most: int, warm: bool
    ) -> tuple[Any, Record, Tally]:
        """Up to `most` steps, and their positions or, in warm-up, what `retuned` needs."""

    @abc.abstractmethod
    def retuned(self, motion: Any, record: Record, cautious: bool = False) -> Any: ...

    @abc.abstractmethod
    def with_jumps(self, motion: Any, draws: Draws) -> Any:
        """For a longer run, with jumps that these draws have shown the way for."""

    @abc.abstractmethod
    def frozen(self, motion: Any) -> Any:
        """At the end of warm-up."""

    def window_ends(self, warmup: int) -> list[int]:
        return [end for share in _WINDOW_ENDS if (end := int(share * warmup)) >= 20]

    def _warmup(self, job: Job) -> int:
        return self.default_warmup(len(job.problem.names)) if job.warmup is None else job.warmup

    def begin(self, job: Job, target: Target) -> ChainState:
        chains, draws = job.chains or self.default_chains, job.draws or _DEFAULT_DRAWS
        if chains * draws * target.dimension > _MOST_VALUES:
            raise InputError(
                f"{chains:,} chains of {draws:,} draws would take over {_MOST_VALUES >> 27} GB. "
                "Keep fewer draws, and raise thin."
            )
        motion, start = self.first_motion(job, target, chains)
        modes = start.modes if start else []
        heavy = tuple(
            (m.centre, m.value, m.scale) for m in modes if m.log_mass > modes[0].log_mass - 3
        )
        warmup = self._warmup(job)
        windows = tuple(self.window_ends(warmup))
        return ChainState(motion, heavy, 0, windows, warmup, job.thin, draws, (), np.zeros(4, int))

    def resumed(self, job: Job, state: ChainState) -> ChainState | None:
        """A run of fixed length can be made longer."""
        if job.draws and job.draws > state.draws:
            return replace(state, draws=job.draws)
        return None

    def advance(self, job: Job, target: Target, state: ChainState, most_steps: int) -> ChainState:
        warm = state.step < state.warm_until
        stop = (*state.windows, state.warm_until)[0] if warm else state.end
        most = min(most_steps, stop - state.step)
        motion, record, tally = self.run(target, state.motion, job.seed, state.step, most, warm)
        job.problem.calls += int(tally.calls)
        job.problem.failures += int(tally.failed)
        # A window's record is thinned, since a few thousand points are enough to tune on.
        origin, stride = state.warm_until, state.stride
        if warm:
            origin, stride = 0, max(1, self._warmup(job) * min(record.shape[1], 256) // 2**15)
        kept = np.array(record[(origin - state.step - 1) % stride :: stride])
        state = replace(
            state,
            motion=motion,
            step=state.step + len(record),
            kept=(*state.kept, kept),
            tally=state.tally + (0 if warm else np.array(tally)),
        )
        if state.step < stop:
            return state
        if not warm:
            return state if job.draws else self._lengthened(job, target, state)
        if state.windows:
            window = np.concatenate(state.kept)
            motion = self.retuned(motion, window[len(window) // 5 :])
        if state.step == state.warm_until:
            motion = self.frozen(motion)
        return replace(state, motion=motion, kept=(), windows=state.windows[1:])

    def _lengthened(self, job: Job, target: Target, state: ChainState) -> ChainState:
        """Twice as long if that would help, and tuned again if the chains were not ready."""
        record = np.concatenate(state.kept)
        precise, rhat = precision(target.parameters(record).swapaxes(0, 1))
        length = state.end - state.warm_until
        diverging = Tally(*state.tally).divergent > _MOST_DIVERGENT * record.shape[1] * length
        # Chains in separate modes, or that a longer run brought no closer, will not come to agree.
        parted = len(state.modes) > 1 and self.uses_gradients
        stuck = not rhat < 1.2 and (parted or not rhat - 1 < 0.8 * (state.last_rhat - 1))
        times = length // (job.thin * _DEFAULT_DRAWS)
        most = 4 if job.problem.is_black_box else self.most_lengthening
        if (precise and not diverging) or stuck or times >= most:
            return state
        motion = (
            self.with_jumps(state.motion, record.swapaxes(0, 1)) if rhat < 1.2 else state.motion
        )
        state = replace(state, motion=motion, last_rhat=rhat)
        # Draws that are nearly copies are thinned, and so are a great many.
        if least_correlation_time(record.swapaxes(0, 1)).min() > 4 or record.size > 2**24:
            state = replace(state, stride=2 * state.stride, kept=(record[1::2],))
        else:
            state = replace(state, draws=2 * state.draws)
        again = self._warmup(job) * times
        if (rhat < 1.05 and not diverging) or not self.window_ends(again):
            return state
        return replace(
            state,
            motion=self.retuned(state.motion, record[:0], diverging),
            windows=tuple(state.step + end for end in self.window_ends(again)[-2:]),
            warm_until=state.step + again,
            kept=(),
            tally=np.zeros(4, int),
        )

    def finish(self, job: Job, target: Target, state: ChainState) -> Outcome:
        u = np.empty((len(state.motion.positions), state.draws, target.dimension))
        np.concatenate(state.kept, out=u.swapaxes(0, 1))
        tally, steps = Tally(*state.tally), len(u) * (state.end - state.warm_until)
        doubts = []
        if tally.divergent > _MOST_DIVERGENT * steps:
            doubts.append(
                f"{tally.divergent / steps:.1%} of the steps diverged, which may bias the draws. "
                "Raise target_accept or, if the density has a wall or a jump, use uq.DRAM()."
            )
        flat = u.reshape(-1, target.dimension)
        flat = flat[:: max(1, len(flat) // 4096)]
        # A lone mode that is only a little higher than the chains may be the neck of a funnel.
        reached = state.motion.values.max() + 2 * target.dimension + 10
        for mode in (Peak(*stored) for stored in state.modes):
            unvisited = mode.distances(flat).min() > target.dimension**0.5 + 3
            if unvisited and (len(state.modes) > 1 or mode.value > reached):
                doubts.append(
                    f"No chain visited the mode at {target.describe(mode.centre)}, so the draws "
                    "are only a part of the posterior. Use uq.SMC(), which weighs separate modes."
                )
                break
        return Outcome(
            target.parameters(u),
            float(tally.accepted / steps),
            int(tally.divergent),
            tally.failed / steps,
            doubts=tuple(doubts),
        )
