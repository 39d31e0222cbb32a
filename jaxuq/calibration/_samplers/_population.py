"""What SMC and nested sampling share: particles from the prior, and the last stage."""

import abc
import math
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from jaxuq._core.errors import InputError, ModelFailure

from .._search import check_proper
from .._target import Target
from ._base import Job, Outcome, Sampler
from ._bridge import bridge, reconciled
from ._moves import best_size
from ._origin import Origin
from ._particles import Points, Population, Values, crossed_mixtures, halves, rejuvenated

MOST_STAGES = 2000
_MOST_VALUES = 2**26


class PopulationSampler(Sampler):
    remedies = ("Raise the number of particles.",) * 2
    most_moves: ClassVar[int | None] = None  # of a particle, in a round

    @abc.abstractmethod
    def population_size(self, job: Job) -> int: ...

    @abc.abstractmethod
    def first_own(self, count: int) -> Any: ...

    @abc.abstractmethod
    def stage(
        self, job: Job, target: Target, state: Population, rng: np.random.Generator
    ) -> Population:
        """The last one leaves draws of the posterior, not yet moved, and sets `own` to None."""

    def default_draws(self, width: int) -> int:
        return 4000

    def shape(self, job: Job) -> tuple[int, int]:
        chains = job.chains or 4
        return chains, job.draws or max(4, self.default_draws(len(job.problem.names)) // chains)

    def setting_out(self, job: Job, target: Target) -> tuple[Any, tuple[Any, ...]]:
        """The particles' origin, and the modes at which jumps also aim."""
        start = job.start(target, job.chains or 1, gradients=False)
        check_proper(target, start.modes[0])
        modes = tuple((mode.centre, mode.value, mode.scale) for mode in start.modes)
        return Origin.of(job.problem, start), modes

    def begin(self, job: Job, target: Target) -> Population:
        count, width, rng = self.population_size(job), target.dimension, job.generator(1)
        if max(count, math.prod(self.shape(job))) * width > _MOST_VALUES:
            raise InputError(f"Particles times parameters must be at most {_MOST_VALUES:,}.")
        if count < 16 * width:
            raise InputError(f"{width} parameters need at least {16 * width} particles.")
        origin, modes = self.setting_out(job, target)
        # Where the model fails the posterior is zero, so those draws only lower the evidence.
        positions, values, tried = np.zeros((0, width)), np.zeros(0), 0
        while len(values) < count and tried < 100 * count and (len(values) or tried < 4 * count):
            share = (len(values) + 1) / (tried + 1)
            more = int(min(count, 1.1 * (count - len(values)) / share + 1))
            drawn = origin.draw(more, rng)
            found = target.values(drawn)
            positions = np.vstack([positions, drawn[found > -np.inf]])
            values, tried = np.r_[values, found[found > -np.inf]], tried + more
        if len(values) < 2 * width + 4:
            raise ModelFailure(
                f"The model and the likelihood are finite at only {len(values)} of {tried:,} draws "
                "from the prior. Narrow the prior to where the model works."
            )
        share = len(values) / tried
        own, variance = self.first_own(count), (1 - share) / len(values)
        state = Population(
            positions,
            values,
            origin,
            np.log(share),
            variance,
            modes,
            own,
            best_size(width),
        )
        return state.taking(np.arange(count) * min(len(values), count) // count)

    def advance(self, job: Job, target: Target, state: Population, most_steps: int) -> Population:
        rng = job.generator(2, state.stage)
        if state.stage >= MOST_STAGES:
            raise InputError(
                f"{type(self).__name__} has not reached the posterior in {MOST_STAGES} stages. Its "
                "density may have no finite integral, or its noise may be far too small."
            )
        if state.own is not None:
            after = self.stage(job, target, state, rng)
            return replace(
                after,
                stage=state.stage + 1,
                progress=min(max(after.progress, state.progress), 0.95),
            )

        def height(_: Points, values: Values) -> Values:
            return values

        # Twice at least, so that the last mixtures are fitted to particles that are all different.
        widths = np.ones(len(state.modes))
        state = rejuvenated(target, state, height, widths, 0.3, rng, self.most_moves)[0]
        state, at_rest = rejuvenated(target, state, height, widths, 0.05, rng, self.most_moves)
        parts = [(state.positions[half], state.values[half]) for half in halves(len(state.values))]
        direct = bridge(target, parts, crossed_mixtures(state, widths), rng)
        log_evidence, variance, doubts = reconciled(
            (state.log_evidence, state.variance), direct, at_rest
        )
        if not at_rest:
            doubts += ("The particles were still drifting at the end. Raise their number.",)
        return replace(
            state, log_evidence=log_evidence, variance=variance, doubts=doubts, progress=1.0
        )

    def finish(self, job: Job, target: Target, state: Population) -> Outcome:
        chains, draws = self.shape(job)
        kept = state.positions[np.arange(chains * draws) * len(state.values) // (chains * draws)]
        return Outcome(
            target.parameters(kept.reshape(chains, draws, -1)),
            state.acceptance,
            failing=state.failing,
            evidence=(float(state.log_evidence), float(state.variance**0.5)),
            doubts=state.doubts,
        )
