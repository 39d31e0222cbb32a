"""Choosing the terms of an expansion: along each path, between solvers, and over growing sets."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxuq._core.errors import InputError

from . import _indices
from ._active_set import ActiveSet, Regression
from ._basis import factors_of, products
from ._least_squares import inverse_factor
from ._paths import least_angle, matching_pursuit
from ._scoring import Criterion, TermCode

_MOST_MATRIX_ENTRIES = 2**28
_MOST_ADAPTIVE_TERMS = 600
_MOST_SPARSE_TERMS = 2000
_MOST_DENSE_TERMS = 5000
_MOST_ROUNDS = 30
# The share of its terms' cost that each search pays. Leave-one-out flatters a greedy search
# most, and a lasso that was told which terms to prefer least.
_SEARCH_TOLL = {"omp": 1.1, "lar": 0.4, "weighted lar": 0.1}


class Selection(NamedTuple):
    indices: Int[np.ndarray, "k d"]  # without the constant
    solver: str
    score: float
    # Each input's part in the fit, which tells the next lasso where to look.
    importance: Float[np.ndarray, " d"] | None = None


@dataclass(frozen=True)
class Selector:
    """A selection problem: the univariate table at the runs, the targets, and the options."""

    table: Float[np.ndarray, "rows n"]
    targets: Float[np.ndarray, "r n"]
    caps: tuple[int, ...]
    q: float
    max_interaction: int | None
    solver: str | None
    criterion: Criterion

    @property
    def _runs(self) -> int:
        return self.table.shape[1]

    def _truncated(self, degree: int, q: float, most: int) -> Int[np.ndarray, "P d"] | None:
        return _indices.truncated(self.caps, degree, q, self.max_interaction, most)

    def _constant(self) -> Selection:
        n = self._runs
        centred = self.targets - self.targets.mean(axis=1, keepdims=True)
        score = self.criterion(centred, np.full(n, 1 / n), 1 / n, 1)
        return Selection(np.zeros((0, len(self.caps)), np.int8), self.solver or "ols", score)

    def from_fixed(self, degree: int) -> Selection:
        candidates = _indices.within_limit(self.caps, degree, self.q, self.max_interaction)
        if len(candidates) * self._runs > _MOST_MATRIX_ENTRIES:
            raise InputError(
                f"{len(candidates):,} candidate terms at {self._runs:,} runs need over 2 GB. Lower "
                "degree, q or max_interaction, or let PCE() choose its own basis."
            )
        if self.solver == "ols":
            if len(candidates) > _MOST_DENSE_TERMS:
                raise InputError(
                    f'solver="ols" takes at most {_MOST_DENSE_TERMS:,} terms, not '
                    f"{len(candidates):,}. Use a sparse solver."
                )
            return Selection(candidates[1:], "ols", math.nan)
        best = self._best_path(candidates[1:], _MOST_SPARSE_TERMS, None)
        return self._or_dense(best, min(degree, 2))

    def adaptively(self) -> Selection:
        """Solve, replace the candidates by the chosen terms and their neighbours, and repeat."""
        if self.solver == "ols":
            return self._by_rising_degree()
        candidates = self._first_candidates()
        latest = best = self._or_dense(self._best_path(candidates, _MOST_ADAPTIVE_TERMS, None), 2)
        origin = np.zeros((1, len(self.caps)), np.int8)
        caps, order = np.array(self.caps), self.max_interaction or len(self.caps)
        setbacks = 0
        for _ in range(_MOST_ROUNDS):
            if setbacks == 2 or self._is_exact(best):
                break
            chosen = np.concatenate([origin, latest.indices])
            most = min(max(6 * len(chosen), 200), 2400)
            grown = _indices.neighbours(chosen, caps, order, most)
            if self.q < 1:
                grown = grown[(grown.astype(float) ** self.q).sum(axis=1) <= caps.max() ** self.q]
            # Every input stays on offer, since a weak one shows only once the strong are fitted.
            linear = np.eye(len(caps), dtype=np.int8)[caps > 0]
            previous, candidates = candidates, _indices.union(latest.indices, grown, linear)
            if np.array_equal(*(np.sort(_indices.keys(c)) for c in (previous, candidates))):
                break
            latest = self._best_path(candidates, _MOST_ADAPTIVE_TERMS, latest.importance)
            # With many runs, smaller gains than 3% are no longer chance.
            progress = min(0.03, 10 / self._runs)
            setbacks = 0 if latest.score < best.score - progress else setbacks + 1
            best = min(best, latest, key=lambda selection: selection.score)
        return best

    def _is_exact(self, selection: Selection) -> bool:
        return selection.score < math.log(1e3 * self.criterion.negligible / self._runs)

    def _first_candidates(self) -> Int[np.ndarray, "P d"]:
        """A hyperbolic set of about twice the runs, and all pairs: nothing else would find them."""
        sets = [np.eye(len(self.caps), dtype=np.int8)[np.array(self.caps) > 0]]
        for degree in range(min(max(self.caps), 20), 1, -1):
            widest = self._truncated(degree, min(self.q, 0.75), min(2 * self._runs, 1000))
            if widest is not None:
                sets.append(widest[1:])
                break
        for degree, most in (2, 2**24 // self._runs), (3, min(2 * self._runs, 300)):
            complete = self._truncated(degree, self.q, min(most, 30_000))
            sets += [] if complete is None else [complete[1:]]
        return _indices.union(*sets)

    def _columns(self, indices: Int[np.ndarray, "P d"]) -> Float[np.ndarray, "P n"]:
        factors = factors_of(indices)
        columns = np.empty((len(indices), self._runs))
        slab = max(1, 2**15 // self._runs)  # temporaries stay in cache
        for start in range(0, len(indices), slab):
            columns[start : start + slab] = products(self.table, factors[:, start : start + slab])
        return columns

    def _best_path(
        self,
        candidates: Int[np.ndarray, "P d"],
        most: int,
        importance: Float[np.ndarray, " d"] | None,
    ) -> Selection:
        """A search that treats all inputs alike, then a lasso that favours what it found."""
        best = self._constant()
        capacity = min(len(candidates), self._runs - 2, most)
        if capacity < 1 or self._is_exact(best):
            return best
        regression = Regression(self._columns(candidates), self.targets)
        code = TermCode(candidates, np.count_nonzero(self.caps))
        # The basis has unit norm under its measure. A term that is small at the runs is large
        # somewhere else, so its correlation is not scaled up.
        norms = np.maximum(regression.norms, self._runs if self.criterion.orthonormal else 1e-300)
        solvers = {None: ("omp", "weighted lar"), "omp": ("omp",), "lar": ("lar", "weighted lar")}
        for solver in solvers[self.solver]:
            active = ActiveSet(regression, capacity)
            if solver == "omp":
                steps = matching_pursuit(active, code, self.criterion.negligible)
            else:
                preference = 1.0 if solver == "lar" else _preference(candidates, importance)
                steps = least_angle(active, preference / np.sqrt(norms))
            found = self._best_step(active, steps, candidates, code, solver)
            importance = importance if found.importance is None else found.importance
            best = min(best, found, key=lambda selection: selection.score)
            if self._is_exact(best):
                break
        return best

    def _best_step(
        self,
        active: ActiveSet,
        steps: Iterator[None],
        candidates: Int[np.ndarray, "P d"],
        code: TermCode,
        solver: str,
    ) -> Selection:
        n = self._runs
        lowest, since = math.inf, 0
        terms, power, residual = active.terms, np.zeros(0), 0.0
        for _ in steps:
            score = self.criterion(
                active.residuals, active.leverage, active.inverse_trace, active.size + 1
            )
            score += _SEARCH_TOLL[solver] * code.length(active.terms) / n
            since += 1
            if score < lowest:
                lowest, since, terms = score, 0, active.terms.copy()
                power, residual = active.losses(), active.residual_sum
            exact = solver != "omp" and active.residual_sum <= self.criterion.negligible
            if since > 10 + len(terms) / 4 or exact:
                break
        indices = candidates[terms]
        importance = power @ (indices > 0) + 0.1 * residual if len(terms) else None
        return Selection(indices, solver.split()[-1], lowest, importance)

    def _dense(self, indices: Int[np.ndarray, "P d"]) -> Selection:
        """Plain least squares on a complete set, whose first term is the constant."""
        columns = self._columns(indices)
        factor = inverse_factor(lambda: [(slice(None), columns)], np.ones(len(indices), bool))
        if factor.shape[1] < len(indices):
            return Selection(indices[1:], "ols", math.inf)
        directions = factor.T @ columns
        residuals = self.targets - (self.targets @ directions.T) @ directions
        leverage = np.einsum("kn,kn->n", directions, directions)
        score = self.criterion(residuals, leverage, float(np.vdot(factor, factor)), len(indices))
        return Selection(indices[1:], "ols", score)

    def _or_dense(self, best: Selection, top_degree: int) -> Selection:
        """A path gives up on many terms of equal size, so try the complete low degrees too."""
        for degree in range(1, top_degree + 1):
            complete = self._truncated(degree, self.q, min(self._runs - 2, 1500 // degree))
            if complete is None or self._is_exact(best):
                break
            dense = self._dense(complete)
            if dense.score < best.score:
                best = dense._replace(solver=self.solver or "ols")
        return best

    def _by_rising_degree(self) -> Selection:
        best, setbacks = self._constant(), 0
        for degree in range(1, max(self.caps) + 1):
            complete = self._truncated(degree, self.q, min(self._runs - 1, _MOST_SPARSE_TERMS))
            if complete is None or setbacks == 3 or self._is_exact(best):
                break
            dense = self._dense(complete)
            best, setbacks = (dense, 0) if dense.score < best.score else (best, setbacks + 1)
        return best


def _preference(
    candidates: Int[np.ndarray, "P d"], importance: Float[np.ndarray, " d"] | None
) -> Float[np.ndarray, " P"]:
    """Coefficients of smooth functions decay with degree, and faster along weak inputs."""
    decay = candidates.sum(axis=1) * math.log(0.6)
    if importance is not None:
        weakness = 0.075 * np.log(importance / importance.max() + 1e-12)
        decay += (candidates + (candidates > 0)) @ weakness
    return np.exp(decay - decay.max())
