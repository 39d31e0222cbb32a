"""The choice of a reduction and a surrogate on held-out runs, and its validation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxuq._core.errors import listing
from jaxuq._core.linalg import cores_for_lapack
from jaxuq._core.progress import progress_bar
from jaxuq.design import SobolSequence, sample
from jaxuq.reductions import Columns, Lookup, Reduction, Table

from .._base import Blendable, Fitted, Fitter, unkept
from .._sites import column_order
from .._training import TrainingData
from .._validation import (
    HeldOut,
    Rows,
    cross_validate,
    principal_parts,
    shared_folds,
)
from ._adjustment import Adjustment
from ._parts import Learning, Pair, Part, hopeless, targets
from ._reach import Reach
from ._surrogate import Reduced

# A reduction is learnt from at most so many runs, and the final surrogate from all.
_MOST_LEARNING_RUNS = 2000
_ENOUGH_TO_CHOOSE = 400
_DRAWS = 2048


class ReducingFitter(Fitter):
    def __init__(
        self,
        method: Blendable | None,
        reductions: Sequence[Reduction],
        data: TrainingData,
        rng: np.random.Generator,
    ) -> None:
        self._data, self._splits, count = data, shared_folds(data, rng), len(data.sites)
        rows = rng.permutation(count)[:_MOST_LEARNING_RUNS]
        with cores_for_lapack():
            table = Table.of(data.sites[rows], targets(data)[rows], column_order(data.sites))
        self._learning = Learning(method, reductions, data, table, rows, int(rng.integers(2**31)))
        self._parts: dict[bytes, Part] = {}
        self._squares: dict[Pair, np.ndarray] = {Pair(0, 0): np.zeros(count)}
        if count > 2 and (method is None or len(reductions) > 1):
            self._race()
        whole, pair = self._part(np.arange(count)), self._best_without([])
        self._variables = whole.variables(pair.reduction)
        self._fitter, self._base = whole.fitted(pair)
        self.take_findings(self._fitter)

    @property
    def dimension(self) -> int:
        return self._variables.z.shape[1]

    def _part(self, train: Rows) -> Part:
        for part in self._parts.values():
            part.release()
        return self._parts.setdefault(train.tobytes(), Part(self._learning, train))

    def _race(self) -> None:
        """Each pair's squared errors at held-out sites, for as long as it can still win."""
        data, held = self._data, np.zeros(0, int)
        with progress_bar("Reducing", min(_ENOUGH_TO_CHOOSE, len(data.sites)), None) as advance:
            for train, test in self._splits:
                part = self._part(train)
                if not len(held):
                    self._squares = {p: np.zeros(len(data.sites)) for p in part.promising(test)}
                for pair, squares in self._squares.items():
                    missed = (data.means[test] - part.predict(pair, test)[0]) * data.importance
                    squares[test] = np.fmin((missed**2).sum(axis=1), 1e30)
                advance(len(test))
                held, best = np.r_[held, test], self._squares[self._best_without([])]
                self._squares = {
                    p: s for p, s in self._squares.items() if not _is_beaten(s[held], best[held])
                }
                if len(held) >= _ENOUGH_TO_CHOOSE or len(self._squares) == 1:
                    break

    def _best_without(self, sites: Any) -> Pair:
        """Sites that are to judge a choice have no say in it, unless no others were held out."""
        totals = {pair: np.delete(s, sites).sum() or s.sum() for pair, s in self._squares.items()}
        return min(totals, key=totals.__getitem__)

    def hopeful_residuals(self) -> Float[np.ndarray, "s m"]:
        data, inner = self._data, self._variables.runs
        fitted = np.empty(data.means.shape)
        left_out = inner.means - self._fitter.hopeful_residuals()
        fitted[data.site_of_row] = left_out[inner.site_of_row]
        return data.means - fitted

    def predict(self, train: Rows, test: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The reduction is learnt afresh, and so is the surrogate."""
        return self._part(train).predict(self._best_without(test), test)

    def held_out(self, data: TrainingData, rng: np.random.Generator) -> HeldOut:
        return cross_validate(self.predict, self._splits, data.means)

    def surrogate(self, held_out: HeldOut | None) -> Reduced:
        data, (tuned, z, _) = self._data, self._variables
        residuals = self.hopeful_residuals() if held_out is None else held_out.residuals
        squared_error = np.mean(residuals**2, axis=0) + (data.within if held_out else np.nan)
        is_selection = isinstance(tuned.encoder, Columns)
        chosen = f" ({listing(self._base.inputs.names, 6)})" if is_selection else ""
        is_drawn = not data.is_own_table or _resembles(self._base, z, data.importance)
        return Reduced(
            inputs=data.inputs,
            encoder=tuned.encoder,
            base=self._base,
            reach=Reach.of(data, self._learning.table, tuned.encoder),
            catalogue=None if is_drawn else Lookup(z[data.site_of_row]),
            adjustment=Adjustment.of(data, held_out, residuals, self._base.is_stochastic),
            resamples=data.is_own_table,
            reduction=tuned.description + chosen,
            run_count=len(data.y),
            output_names=data.output_names,
            notes=data.notes,
            **data.errors(squared_error),
        )


def _is_beaten(squares: Float[np.ndarray, " h"], best: Float[np.ndarray, " h"]) -> bool:
    """Whether more sites could hardly reverse the order."""
    excess, count = squares - best, len(best)
    is_clear = count >= 30 and excess.mean() > 2 * excess.std() / count**0.5
    return is_clear or squares.sum() > hopeless(count) * best.sum()


def _resembles(
    base: Fitted, z: Float[np.ndarray, "s k"], importance: Float[np.ndarray, " m"]
) -> bool:
    """Whether draws of the reduced variables give the outputs that the runs' own give.

    They do not if those lie on a curved surface, which a Gaussian copula fills in.
    """
    mean, draws = unkept(base.mean_kernel), sample(base.inputs, _DRAWS, SobolSequence(), key=0)
    runs, drawn = (np.reshape(mean(x), (len(x), -1)) * importance for x in (z[:_DRAWS], draws))
    for axis in principal_parts(runs - runs.mean(axis=0), 3, 0.01).T:
        own, new = np.sort(runs @ axis), drawn @ axis
        distance = abs(np.searchsorted(own, np.sort(new)) / len(own) - np.linspace(0, 1, len(new)))
        squares = (own - own.mean()) ** 2
        # Both within what the runs themselves are unsure of.
        chance = len(own) ** -0.5
        if distance.max() > chance or abs(new.var() - own.var()) > 1.5 * squares.std() * chance:
            return False
    return True
