"""The best fit on one set of candidate terms, by each kind of solver."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from ._active_set import ActiveSet, Regression
from ._basis import factors_of, products
from ._least_squares import inverse_factor, leverages
from ._paths import least_angle, matching_pursuit
from ._ridge import best_ridge, curvature_root
from ._scoring import Criterion, TermCode

# The share of its terms' cost that each search pays. Leave-one-out flatters a greedy search
# most, and least those that were told which terms to prefer.
_SEARCH_TOLL = {"omp": 1.3, "lar": 0.4, "weighted lar": 0.1, "ridge": 0.1}


# The usual fall, in nats, of a coefficient with each degree.
DECAY = 0.5


class Selection(NamedTuple):
    indices: Int[np.ndarray, "k d"]  # without the constant
    solver: str
    score: float
    # Each input's part in the fit, which tells a later search where to look.
    importance: Float[np.ndarray, " d"] | None = None
    # Rows whose products with the coefficients are to be small, like residuals.
    penalty: Float[np.ndarray, "_ k"] | None = None
    # The sparse choice that a ridge fit grew from.
    core: Int[np.ndarray, "_ d"] | None = None


def better(*selections: Selection) -> Selection:
    return min(selections, key=lambda selection: selection.score)


class Probes(NamedTuple):
    """The univariate table at draws from dependent or estimated inputs."""

    typical: Float[np.ndarray, "rows draws"]
    # Farther out, to stand for the rare points that so few draws would miss.
    stretched: Float[np.ndarray, "rows draws"]


@dataclass(frozen=True)
class Selector:
    """The univariate table at the runs, and the standardised targets to be fitted there."""

    table: Float[np.ndarray, "rows n"]
    probes: Probes | None
    targets: Float[np.ndarray, "r n"]
    dimension: int  # how many inputs vary
    criterion: Criterion
    weights: Float[np.ndarray, " n"]  # of the runs, with mean 1
    stride: int = 1  # one row in so many holds a value, and those in between hold its slopes

    @property
    def runs(self) -> int:
        return self.table.shape[1]

    def is_exact(self, selection: Selection) -> bool:
        return selection.score < math.log(1e3 * self.criterion.negligible / self.runs)

    def _columns(self, indices: Int[np.ndarray, "P d"]) -> Float[np.ndarray, "P n"]:
        factors = factors_of(indices)
        columns = np.empty((len(indices), self.runs))
        slab = max(1, 2**15 // self.runs)  # temporaries stay in cache
        for start in range(0, len(indices), slab):
            columns[start : start + slab] = products(self.table, factors[:, start : start + slab])
        return columns

    def _probe(self, indices: Int[np.ndarray, "P d"]) -> Callable[[int], np.ndarray] | None:
        if self.probes is None:
            return None
        table, factors = self.probes.typical, factors_of(indices)
        return lambda term: table[factors[:, term]].prod(axis=0)

    def dense(self, indices: Int[np.ndarray, "P d"]) -> Selection:
        """Plain least squares on these terms and the constant."""
        every = np.concatenate([np.zeros((1, indices.shape[1]), indices.dtype), indices])
        roots = np.sqrt(self.weights)
        columns, targets, size = self._columns(every) * roots, self.targets * roots, len(every)
        factor = inverse_factor(
            lambda: [(slice(None), columns)], np.ones(size, bool), np.zeros((0, size))
        )
        if factor.shape[1] < size:
            return Selection(indices, "ols", math.inf)
        directions = factor.T @ columns
        residuals = targets - (targets @ directions.T) @ directions
        spread = (factor**2).sum()
        if self.probes is not None:
            spread = leverages((factor,), products(self.probes.typical, factors_of(every))).mean()
        score = self.criterion(
            residuals, np.einsum("kn,kn->n", directions, directions), spread, size
        )
        return Selection(indices, "ols", score)

    def sparse(
        self,
        candidates: Int[np.ndarray, "P d"],
        solvers: tuple[str, ...],
        most: int,
        importance: Float[np.ndarray, " d"] | None = None,
    ) -> Selection:
        """The best of at most `most` terms along each solver's path; each informs the next."""
        best = self.dense(candidates[:0])
        capacity = min(len(candidates), self.runs - 2, most)
        if capacity < 1 or self.is_exact(best):
            return best
        regression = Regression(self._columns(candidates), self.targets, self.weights)
        code = TermCode(candidates, self.dimension)
        # The basis has unit norm under its measure. A term that is small at the runs is large
        # somewhere else, so its correlation is not scaled up.
        norms = np.maximum(regression.norms, self.runs if self.probes is None else 1e-300)
        rival = None
        for solver in solvers:
            active = ActiveSet(regression, capacity, self._probe(candidates))
            if solver == "omp":
                steps = matching_pursuit(active, code, self.criterion.negligible)
            else:
                preference = 1.0 if solver == "lar" else _preference(candidates, importance)
                steps = least_angle(active, preference / np.sqrt(norms))
            rival = self._best_step(active, steps, candidates, code, solver, rival)
            importance = importance if rival.importance is None else rival.importance
            if self.is_exact(best := better(best, rival)):
                break
        return best

    def _best_step(
        self,
        active: ActiveSet,
        steps: Iterator[None],
        candidates: Int[np.ndarray, "P d"],
        code: TermCode,
        solver: str,
        rival: Selection | None,
    ) -> Selection:
        lowest, milestone, idle = math.inf, math.inf, 0
        terms, power, residual = active.terms, np.zeros(0), 0.0
        for _ in steps:
            score = self.criterion(
                active.residuals, active.leverage, active.spread, active.size + 1
            )
            score += _SEARCH_TOLL[solver] * code.length(active.terms) / (self.runs - active.size)
            if self.probes is not None:
                score += self._overshoot(active)
            milestone, idle = (score, 0) if score < milestone - 0.04 else (milestone, idle + 1)
            if score < lowest:
                lowest, terms = score, active.terms.copy()
                power, residual = active.losses(), active.residual_sum
            outrun = (
                rival and active.size > len(rival.indices) / 2 + 20 and lowest > rival.score + 1
            )
            # Matching pursuit goes on to prune an exact fit.
            exact = solver != "omp" and active.residual_sum <= self.criterion.negligible
            if idle > 12 + len(terms) / 8 or outrun or exact:
                break
        indices = candidates[terms]
        importance = power @ (indices > 0) + 0.1 * residual if len(terms) else None
        return Selection(indices, solver.removeprefix("weighted "), lowest, importance)

    @functools.cached_property
    def _plausible(self) -> tuple[Float[np.ndarray, "r 1"], Float[np.ndarray, "r 1"]]:
        values = self.targets[:, :: self.stride]
        centred = values - values.mean(axis=1, keepdims=True)
        margin = np.ptp(centred, axis=1, keepdims=True) / 4
        low, high = centred.min(axis=1, keepdims=True), centred.max(axis=1, keepdims=True)
        return low - margin, high + margin

    def _overshoot(self, active: ActiveSet) -> float:
        """A charge for values far beyond any that were seen, which leverage alone can miss.

        Below an error of 1e-3 it is the same for every good fit, as the model itself may go there.
        """
        low, high = self._plausible
        excess = np.maximum(np.maximum(active.at_probes - high, low - active.at_probes), 0)
        error = max(active.residual_sum / self.runs, 1e-3)
        return math.log1p(float(np.vdot(excess, excess)) / excess.shape[1] / error)

    def ridge(self, candidates: Int[np.ndarray, "P d"], sparse: Selection) -> Selection:
        """All candidates, each shrunk by as much as the `sparse` fit makes it unlikely."""
        columns, preference = self._columns(candidates), _preference(candidates, sparse.importance)
        length = TermCode(sparse.indices, self.dimension).length(np.arange(len(sparse.indices)))
        toll = (_SEARCH_TOLL["ridge"] * length + 0.5 * len(sparse.indices)) / self.runs
        anchors = columns[:, :0]
        if self.probes is not None:
            # Where dependent inputs can go but no run went, so many terms would swing wildly. A
            # pull toward a plane stops that, for a squared bias under a tenth of the error.
            variance = self.targets[:, :: self.stride].var(axis=1).sum()
            pull = 0.3 * math.sqrt(math.exp(sparse.score) / variance)
            probed = np.hstack([products(table, factors_of(candidates)) for table in self.probes])
            anchors = math.sqrt(pull * self.runs) * curvature_root(
                probed, candidates.sum(axis=1) == 1
            )
        options = []
        for scale in preference[:, None], preference[:, None] ** 2:  # for rough and smooth models
            error, strength = best_ridge(
                columns * scale, self.targets, anchors * scale, self.weights
            )
            penalty = np.vstack([np.diag(math.sqrt(strength) / scale[:, 0]), anchors.T])
            options.append(
                Selection(
                    candidates,
                    "ridge",
                    math.log(error + 1e-300) + toll,
                    None,
                    penalty,
                    sparse.indices,
                )
            )
        return better(*options)


def entry_order(
    table: Float[np.ndarray, "rows n"],
    indices: Int[np.ndarray, "k d"],
    targets: Float[np.ndarray, "r n"],
    weights: Float[np.ndarray, " n"],
) -> Int[np.ndarray, " k"]:
    """The order in which least-angle regression first takes these terms."""
    if len(indices) < 2:
        return np.arange(len(indices))
    regression = Regression(np.asarray(products(table, factors_of(indices))), targets, weights)
    active, entered = ActiveSet(regression, len(indices)), {}
    for _ in least_angle(active, 1 / np.sqrt(regression.norms + 1e-300)):
        entered.update(dict.fromkeys(active.terms.tolist()))
    return np.array(list(entered | dict.fromkeys(range(len(indices)))))


def weakness(importance: Float[np.ndarray, " d"] | None, width: int) -> Float[np.ndarray, " d"]:
    return (
        np.zeros(width)
        if importance is None
        else -0.075 * np.log(importance / importance.max() + 1e-12)
    )


def _preference(
    candidates: Int[np.ndarray, "P d"], importance: Float[np.ndarray, " d"] | None
) -> Float[np.ndarray, " P"]:
    """Coefficients of smooth functions decay with degree, and faster along weak inputs."""
    decay = DECAY * candidates.sum(axis=1)
    decay += (candidates + (candidates > 0)) @ weakness(importance, candidates.shape[1])
    return np.exp(np.maximum(decay.min() - decay, -40))
