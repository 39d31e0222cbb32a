"""Which sets of candidate terms to try, and which solvers on each."""

import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from jaxuq._core.errors import InputError

from . import _indices
from ._selection import DECAY, Selection, Selector, better, weakness

_MOST_MATRIX_ENTRIES = 2**28
_MOST_ADAPTIVE_TERMS = 600
_MOST_SPARSE_TERMS = 2000
_MOST_DENSE_TERMS = 5000
_MOST_ROUNDS = 30
# First a search that treats all inputs alike, then a lasso that favours what it found.
_PATHS = {None: ("omp", "weighted lar"), "omp": ("omp",), "lar": ("lar", "weighted lar")}


@dataclass(frozen=True)
class Search:
    """`caps` holds the highest degree of each input; `solver=None` tries them all."""

    selector: Selector
    caps: tuple[int, ...]
    q: float
    max_interaction: int | None
    solver: str | None

    def within(self, degree: int) -> Selection:
        """The best terms of a fixed truncation."""
        selector = self.selector
        candidates = _indices.within_limit(self.caps, degree, self.q, self.max_interaction)[1:]
        too_wide = self.solver == "ols" and len(candidates) >= _MOST_DENSE_TERMS
        if too_wide or len(candidates) * selector.runs > _MOST_MATRIX_ENTRIES:
            limit = (
                f'{_MOST_DENSE_TERMS:,} of solver="ols"' if too_wide else "2 GB that a fit may use"
            )
            raise InputError(
                f"{len(candidates) + 1:,} terms at {selector.runs:,} runs exceed the {limit}. "
                "Lower degree, q or max_interaction, or let PCE() choose its own basis."
            )
        if self.solver == "ols":
            return Selection(candidates, "ols", math.nan)
        best = selector.sparse(candidates, _PATHS[self.solver], _MOST_SPARSE_TERMS)
        return self._or_dense(best, min(degree, 2))

    def adaptively(self) -> Selection:
        """Solve, replace the candidates by the chosen terms and their neighbours, and repeat."""
        if self.solver == "ols":
            return self._by_rising_degree()
        selector, paths = self.selector, _PATHS[self.solver]
        candidates = self._first_candidates()
        latest = best = self._or_dense(selector.sparse(candidates, paths, _MOST_ADAPTIVE_TERMS), 2)
        setbacks = 0
        for _ in range(_MOST_ROUNDS):
            if setbacks == 2 or selector.is_exact(best):
                break
            most = min(max(6 * len(latest.indices), 200), 2400)
            previous, candidates = candidates, self._around(latest, most)
            if set(_indices.keys(previous).tolist()) == set(_indices.keys(candidates).tolist()):
                break
            # On long paths, while one solver keeps winning, the other is not worth its time.
            leaders = tuple(path for path in paths if path.endswith(latest.solver))[-1:]
            tried = leaders if leaders and not setbacks and len(latest.indices) > 100 else paths
            latest = selector.sparse(candidates, tried, _MOST_ADAPTIVE_TERMS, latest.importance)
            setbacks = 0 if latest.score < best.score - 0.05 else setbacks + 1
            best = better(best, latest)
        if self.solver or selector.is_exact(best) or not len(best.indices):
            return best
        # Noisy or scarce runs are often better served by shrinking many terms than choosing few.
        candidates = self._around(best, 400)
        if len(candidates) < min(250, selector.runs / 8):
            candidates = self._around(best._replace(indices=candidates), 400)
        return better(best, selector.ridge(candidates, best))

    def _truncated(self, degree: int, q: float, most: int) -> Int[np.ndarray, "P d"] | None:
        indices = _indices.truncated(self.caps, degree, q, self.max_interaction, most)
        return None if indices is None else indices[1:]

    def _linear(self) -> Int[np.ndarray, "P d"]:
        return np.eye(len(self.caps), dtype=np.int8)[np.array(self.caps) > 0]

    def _first_candidates(self) -> Int[np.ndarray, "P d"]:
        """A hyperbolic set of about twice the runs, and all pairs: nothing else would find them."""
        runs = self.selector.runs
        degrees = range(min(max(self.caps), 20), 1, -1)
        hyperbolic = (self._truncated(p, min(self.q, 0.75), min(2 * runs, 1000)) for p in degrees)
        sets = [
            next((indices for indices in hyperbolic if indices is not None), None),
            self._truncated(2, self.q, min(2**24 // runs, 30_000)),
            self._truncated(3, self.q, min(2 * runs, 300)),
        ]
        return _indices.union(self._linear(), *(indices for indices in sets if indices is not None))

    def _around(self, selection: Selection, most: int) -> Int[np.ndarray, "P d"]:
        """The selected terms and about `most` of their neighbours."""
        chosen, caps = selection.indices, np.array(self.caps)
        cost = DECAY + weakness(selection.importance, len(caps))
        with_origin = np.concatenate([np.zeros((1, len(caps)), np.int8), chosen])
        grown = _indices.neighbours(
            with_origin, caps, self.max_interaction or len(caps), cost, most
        )
        if self.q < 1:
            grown = grown[(grown.astype(float) ** self.q).sum(axis=1) <= caps.max() ** self.q]
        # Every input stays on offer, since a weak one shows only once the strong are fitted.
        return _indices.union(chosen, grown, self._linear())

    def _or_dense(self, best: Selection, top_degree: int) -> Selection:
        """A path gives up on many terms of equal size, so try the complete low degrees too."""
        for degree in range(1, top_degree + 1):
            complete = self._truncated(degree, self.q, min(self.selector.runs - 1, 1500 // degree))
            if complete is None or self.selector.is_exact(best):
                break
            best = better(best, self.selector.dense(complete)._replace(importance=best.importance))
        return best

    def _by_rising_degree(self) -> Selection:
        best, setbacks = self.selector.dense(self._linear()[:0]), 0
        for degree in range(1, max(self.caps) + 1):
            complete = self._truncated(
                degree, self.q, min(self.selector.runs - 1, _MOST_SPARSE_TERMS)
            )
            if complete is None or setbacks == 3 or self.selector.is_exact(best):
                break
            dense = self.selector.dense(complete)
            best, setbacks = (dense, 0) if dense.score < best.score else (best, setbacks + 1)
        return best
