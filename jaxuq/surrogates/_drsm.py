"""Dimension reduction joined to a surrogate, with both chosen on held-out runs."""

import functools
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxuq import reductions
from jaxuq._core.errors import InputError, UQWarning, check_type
from jaxuq._core.linalg import cores_for_lapack
from jaxuq._core.progress import progress_bar
from jaxuq.design import SobolSequence, sample
from jaxuq.kernels import Gaussian, Matern32, Matern52
from jaxuq.reductions import PCA, Directions, Reduction, Selection, Table, Tuned, cheap_error

from ._base import Blendable, Fitted, Fitter, unkept
from ._kriging import Kriging, StochasticKriging, affordable_inducing
from ._pce import PCE
from ._reduced import Reduced
from ._sites import column_order
from ._training import TrainingData, training_data
from ._validation import (
    HeldOut,
    Rows,
    cross_validate,
    principal_parts,
    shared_folds,
    shared_loadings,
    unplaced,
    widening,
)

# A reduction is learnt from at most so many runs, and the final surrogate from all.
_MOST_LEARNING_RUNS = 2000
_ENOUGH_TO_CHOOSE = 400
_HOPELESS = 3.0
_DRAWS = 2048
_MOST_TARGETS = 6
# Up to so many get the full treatment: a warp and a share for each.
FEW_VARIABLES = 12


@dataclass(frozen=True)
class DRSM(Blendable):
    """A surrogate of a few reduced variables: the choice for fields, signals and many inputs.

    `reduction` is one of `uq.reductions`, or a list to choose from by held-out error. By default
    those are principal components, a selection of the inputs and fitted directions, and `method`
    is the better of PCE and Kriging.
    """

    method: Blendable | None = None
    reduction: Reduction | Sequence[Reduction] = (PCA(), Selection(), Directions())

    reduces = True

    def __post_init__(self) -> None:
        if self.method is not None:
            check_type("method", self.method, Blendable, "uq.PCE() or uq.Kriging()")
        for reduction in self.reductions or [self.reduction]:
            check_type("reduction", reduction, Reduction, "uq.reductions.PCA()")

    @property
    def reductions(self) -> tuple[Any, ...]:
        given = self.reduction
        return tuple(given) if isinstance(given, list | tuple) else (given,)

    @property
    def stochastic(self) -> bool:  # type: ignore[override]
        return self.method is not None and self.method.stochastic

    def for_elements(self) -> Blendable:
        raise InputError("Reduce the inputs before they are split: use DRSM(MultiElement(...)).")

    def fitter(self, data: TrainingData, rng: np.random.Generator) -> Fitter:
        return ReducingFitter(self, data, rng)


def _finals(data: TrainingData, dimension: int) -> list[Blendable]:
    common: dict[str, Any] = {"inducing": affordable_inducing(data), "tolerance": 0.01}
    kernels: Any = [family(form="anova") for family in (Gaussian, Matern52, Matern32)]
    common["oblique"] = dimension <= FEW_VARIABLES
    if dimension > FEW_VARIABLES:
        kernels = Gaussian(form="radial"), Matern52(form="radial")
        common |= {"warp": False, "starts": 1, "tolerance": 0.02}
    if data.is_replicated:
        return [StochasticKriging(kernels, "ordinary", **common)]
    separate = data.block.max() + 1 == len(data.block)
    return [Kriging(kernels, transform=separate, **common), PCE()]


def _targets(data: TrainingData) -> Float[np.ndarray, "s q"]:
    y = (data.means - data.means.mean(axis=0)) * data.importance
    return principal_parts(y.T, _MOST_TARGETS, 1e-6) if y.shape[1] > _MOST_TARGETS else y


class _Pair(NamedTuple):
    """Places in the lists of reductions and of final methods."""

    reduction: int
    final: int


class _Learning(NamedTuple):
    """What all parts of the sites share."""

    options: DRSM
    data: TrainingData
    table: Table
    rows: Rows  # the sites that are in the table
    seed: int


class _Variables(NamedTuple):
    tuned: Tuned
    z: Float[np.ndarray, "s m"]  # at every site, held out or not
    runs: TrainingData


class _Part:
    """The reductions and surrogates of some of the sites, each made when it is first needed."""

    def __init__(self, learning: _Learning, train: Rows) -> None:
        self._learning, self._train = learning, train
        self._is_seen = np.isin(learning.rows, train)
        self.variables = functools.cache(self._variables)
        self.fitted = functools.cache(self._fitted)

    @functools.cached_property
    def _table(self) -> Table:
        return self._learning.table.rows(self._is_seen)

    def release(self) -> None:
        """The table is as large as the runs."""
        self.__dict__.pop("_table", None)

    def _variables(self, reduction: int) -> _Variables:
        options, data, _, rows, _ = self._learning
        with cores_for_lapack():
            tuned = options.reductions[reduction].of(self._table)
        z = np.array(tuned.encoder(data.sites))
        if tuned.z is not None:
            z[rows[self._is_seen]] = tuned.z
        names = [f"z{i + 1}" for i in range(z.shape[1])]
        if isinstance(tuned.encoder, reductions.Columns):
            names = [data.inputs.names[column] for column in tuned.encoder.kept]
        own = np.isin(data.site_of_row, self._train)
        x = dict(zip(names, z[data.site_of_row[own]].T, strict=True))
        noise = None if data.noise is None else data.noise.reshape(data.y.shape)[own]
        with _quietly():
            runs = training_data(None, x, data.y[own], noise, True)
        kept = "output_names", "given_block", "is_components"
        return _Variables(tuned, z, runs.changed(**{name: getattr(data, name) for name in kept}))

    def _finals(self, reduction: int) -> list[Blendable]:
        given = self._learning.options.method
        return (
            [given] if given else _finals(self._learning.data, self.variables(reduction).z.shape[1])
        )

    def _fitted(self, pair: _Pair) -> tuple[Fitter, Fitted]:
        method, rng = (
            self._finals(pair.reduction)[pair.final],
            np.random.default_rng(self._learning.seed),
        )
        with _quietly():
            fitter = method.fitter(self.variables(pair.reduction).runs, rng)
            return fitter, fitter.surrogate(None)

    def predict(self, pair: _Pair, test: Rows) -> tuple[np.ndarray, np.ndarray]:
        own = unkept(self.fitted(pair)[1].prediction_kernel)(self.variables(pair.reduction).z[test])
        variance = np.add(own.variance, own.noise_variance)
        return np.reshape(own.mean, (len(test), -1)), variance.reshape(len(test), -1)

    def promising(self, test: Rows) -> list[_Pair]:
        """Without the reductions on which the cheap surrogate is far behind."""
        options, data, _, rows, _ = self._learning
        test, hopeful = test[: reductions.INNER_RUNS // 2], list(range(len(options.reductions)))
        if len(hopeful) > 1:
            rows, y = np.r_[test, rows[self._is_seen]], _targets(data)
            errors = [cheap_error(self.variables(r).z[rows], y[rows], len(test)) for r in hopeful]
            hopeful = [
                r for r in hopeful if errors[r] <= (_HOPELESS + 100 / len(test)) * min(errors)
            ]
        return [_Pair(r, final) for r in hopeful for final in range(len(self._finals(r)))]


def _quietly() -> Any:
    """What is worth a warning has had one, for the inputs themselves."""
    return warnings.catch_warnings(action="ignore", category=UQWarning)


class ReducingFitter(Fitter):
    def __init__(self, options: DRSM, data: TrainingData, rng: np.random.Generator) -> None:
        self._data, self._splits, count = data, shared_folds(data, rng), len(data.sites)
        rows = rng.permutation(count)[:_MOST_LEARNING_RUNS]
        table = Table.of(data.sites[rows], _targets(data)[rows], column_order(data.sites))
        self._learning = _Learning(options, data, table, rows, int(rng.integers(2**31)))
        self._parts: dict[bytes, _Part] = {}
        self._squares: dict[_Pair, np.ndarray] = {_Pair(0, 0): np.zeros(count)}
        if options.method is None or len(options.reductions) > 1:
            self._race()
        whole, pair = self._part(np.arange(count)), self._best_without([])
        self._variables, (self._fitter, self._base) = (
            whole.variables(pair.reduction),
            whole.fitted(pair),
        )
        self.take_findings(self._fitter)

    @property
    def dimension(self) -> int:
        return self._variables.z.shape[1]

    def _part(self, train: Rows) -> _Part:
        for part in self._parts.values():
            part.release()
        return self._parts.setdefault(train.tobytes(), _Part(self._learning, train))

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

    def _best_without(self, sites: Any) -> _Pair:
        """Sites that are to judge a choice have no say in it, unless no others were held out."""
        totals = {pair: np.delete(s, sites).sum() or s.sum() for pair, s in self._squares.items()}
        return min(totals, key=totals.__getitem__)

    def hopeful_residuals(self) -> Float[np.ndarray, "s m"]:
        data, inner = self._data, self._variables.runs
        fitted = np.empty(data.means.shape)
        fitted[data.site_of_row] = (inner.means - self._fitter.hopeful_residuals())[
            inner.site_of_row
        ]
        return data.means - fitted

    def predict(self, train: Rows, test: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The reduction is learnt afresh, and so is the surrogate."""
        return self._part(train).predict(self._best_without(test), test)

    def held_out(self, data: TrainingData, rng: np.random.Generator) -> HeldOut:
        return cross_validate(self.predict, self._splits, data.means)

    def surrogate(self, held_out: HeldOut | None) -> Reduced:
        data, (tuned, z, _) = self._data, self._variables
        residuals, outputs = self.hopeful_residuals(), data.means.shape[1]
        squared_error, scale = np.full(outputs, np.nan), np.ones(outputs)
        floor, output = 0 * scale, data.y.reshape(len(data.y), -1).var(axis=0)
        if held_out is not None:
            residuals, validated = held_out.residuals, np.mean(held_out.residuals**2, axis=0)
            squared_error = validated + data.within
            scale = held_out.surprise() * widening(len(residuals))
            floor = unplaced(validated, len(z)) / np.where(output > 0, output, np.inf)
        is_drawn = not data.inferred or _resembles(self._base, z, data.importance)
        return Reduced(
            inputs=data.inputs,
            encoder=tuned.encoder,
            base=self._base,
            bounds=(data.region, reductions.Sheet.around(self._learning.table)),
            catalogue=None if is_drawn else reductions.Lookup(z[data.site_of_row]),
            scale=scale,
            floor=np.maximum(floor, data.needs_wide_intervals),
            output=output,
            loadings=shared_loadings(residuals),
            is_inferred=data.inferred,
            reduction=tuned.description,
            run_count=len(data.y),
            output_names=data.output_names,
            notes=data.notes,
            **data.errors(squared_error),
        )


def _is_beaten(squares: Float[np.ndarray, " h"], best: Float[np.ndarray, " h"]) -> bool:
    """Whether more sites could hardly reverse the order."""
    excess, count = squares - best, len(best)
    is_clear = count >= 30 and excess.mean() > 2 * excess.std() / count**0.5
    return is_clear or squares.sum() > (_HOPELESS + 100 / count) * best.sum()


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
        if (
            distance.max() > len(own) ** -0.5
            or abs(new.var() - own.var()) > 1.5 * squares.std() / len(own) ** 0.5
        ):
            return False
    return True
