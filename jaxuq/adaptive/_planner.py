"""Where the next runs go, by each criterion."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from jaxtyping import Float

from jaxuq.design import MIPT, Design, SobolSequence, sample
from jaxuq.surrogates import Blendable

from ._by_basis import basis_at, coherence_optimal, d_optimal
from ._focus import Focus
from ._round import Round
from ._runs import Runs

Criterion = Literal["mepe", "variance", "mipt", "d-optimal", "coherence"]
BY_BASIS = "d-optimal", "coherence"
# The share of runs that go on filling the space, to find what the surrogate has no hint of.
_EXPLORING = 0.2


class Planner:
    def __init__(
        self,
        runs: Runs,
        method: Blendable,
        criterion: Criterion,
        focus: Focus | None,
        rng: np.random.Generator,
    ) -> None:
        self.runs, self.method, self.criterion, self.focus = runs, method, criterion, focus
        self._rng, self._seed = rng, int(rng.integers(2**31))

    def _sample(self, count: int, design: Design, key: int | None = None) -> np.ndarray:
        key = int(self._rng.integers(2**31)) if key is None else key
        return np.asarray(sample(self.runs.inputs, count, design, key=key))

    def round(self, careful: bool) -> Round:
        count = 2 ** int(np.clip(math.log2(24 * len(self.runs)), 13, 17))
        method = self.method if careful else self.method.sketch()
        return Round(self.runs, method, self._sample(count, SobolSequence()), careful, self._seed)

    def extend(self, latest: Round | None, count: int, advance: Callable[[int], None]) -> int:
        """Makes `count` runs if there are as many new points, and says how many it made."""
        runs, before = self.runs, len(self.runs)
        if count > 0 and self.criterion == "mipt":
            self._run(self._sample(count, MIPT(runs.x if before else None)), count, advance)
        elif latest is not None:
            exploring = int((before + count) * _EXPLORING) - int(before * _EXPLORING)
            self._run(self._chosen(latest, count - exploring), count - exploring, advance)
        if (left := before + count - len(runs)) > 0:
            # Discrete inputs repeat themselves, so there are points to spare.
            sequence = self._sample(4 * (before + count) + 64, SobolSequence(), self._seed)
            self._run(sequence, left, advance)
        return len(runs) - before

    def probe(self, latest: Round, count: int, advance: Callable[[int], None]) -> None:
        """Runs in the widest gaps and the tails, whatever the surrogate expects there."""
        survey = latest.survey
        gaps = survey.distance[:, 0] ** 8 * latest.good[survey.nearest[:, 0]]
        self._run(latest.draws[survey.best(gaps, count)], count, advance)

    def _run(self, points: np.ndarray, count: int, advance: Callable[[int], None]) -> None:
        """The first `count` new points, or fewer if runs from the store take their place."""
        runs, wanted = self.runs, len(self.runs) + count
        chosen = runs.unseen(points, self.method)[:count]
        if runs.catch_up(chosen, advance):
            chosen = runs.unseen(points, self.method)[: max(wanted - len(runs), 0)]
        runs.run(chosen, advance)

    def _chosen(self, latest: Round, count: int) -> Float[np.ndarray, "_ d"]:
        draws, survey = latest.draws, latest.survey
        if self.criterion in BY_BASIS:
            draws, known = draws[: max(8192, 4 * count)], self.runs.x[latest.good]
            method: Any = self.method
            values = basis_at(method, latest.model, len(known) + count, np.vstack([known, draws]))
            at_runs, at_draws = np.split(values, [len(known)])
            if self.criterion == "coherence":
                return draws[coherence_optimal(at_draws, count, self._rng)]
            return draws[d_optimal(at_runs, at_draws, count)]
        if self.focus is not None:
            draws = self.method.folded(self.runs.inputs, self.focus.draws(draws, self._rng))
            survey = latest.at(draws)
        errors = survey.variance
        if self.criterion == "mepe":
            missed = survey.from_misses(latest.misses)
            if latest.model.is_stochastic:  # more runs cannot remove the scatter
                missed *= survey.variance / (survey.variance + survey.noise + 1e-300)
            errors = errors + missed
        # Nothing is learnt where runs fail.
        return draws[survey.best(errors * latest.good[survey.nearest[:, 0]], count)]
