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
from jaxuq.kernels import Gaussian, Matern52
from jaxuq.reductions import PCA, Directions, Reduction, Selection, Table, Tuned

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
    widening,
)

# A reduction is learnt from at most so many runs, and the final surrogate from all.
_MOST_LEARNING_RUNS = 2000
_ENOUGH_TO_CHOOSE = 150
_HOPELESS = 3.0
_MOST_TARGETS = 6
_MOST_ANOVA_VARIABLES = 12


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
        return _ReducingFitter(self, data, rng)


def _finals(data: TrainingData, dimension: int) -> list[Blendable]:
    few, inducing = dimension <= _MOST_ANOVA_VARIABLES, affordable_inducing(data)
    kernels = tuple(family(form="anova" if few else "radial") for family in (Gaussian, Matern52))
    common: dict[str, Any] = {"warp": few, "inducing": inducing, "tolerance": 0.02}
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


class _Part:
    """The reductions and surrogates of some of the sites, each made when it is first needed."""

    def __init__(
        self, options: DRSM, data: TrainingData, train: Rows, rank: Rows, seed: int
    ) -> None:
        self._options, self._data, self._train, self._seed = options, data, train, seed
        self._learning = train[np.argsort(rank[train])][:_MOST_LEARNING_RUNS]
        self.reduced = functools.cache(self._reduced)
        self.fitted = functools.cache(self._fitted)

    @functools.cached_property
    def table(self) -> Table:
        data, rows = self._data, self._learning
        return Table.of(data.sites[rows], _targets(data)[rows], column_order(data.sites))

    def _reduced(self, reduction: int) -> tuple[Tuned, Float[np.ndarray, "s m"]]:
        """With the variables of every site, held out or not."""
        with cores_for_lapack():
            tuned = self._options.reductions[reduction].of(self.table)
        z = np.array(tuned.encoder(self._data.sites))
        if tuned.z is not None:
            z[self._learning] = tuned.z
        return tuned, z

    def finals(self, reduction: int) -> list[Blendable]:
        given = self._options.method
        return [given] if given else _finals(self._data, self.reduced(reduction)[1].shape[1])

    def _fitted(self, pair: _Pair) -> tuple[Fitter, TrainingData, Fitted]:
        data, (tuned, z) = self._data, self.reduced(pair.reduction)
        rows = np.flatnonzero(np.isin(data.site_of_row, self._train))
        names = [f"z{i + 1}" for i in range(z.shape[1])]
        if isinstance(tuned.encoder, reductions.Columns):
            names = [data.inputs.names[column] for column in tuned.encoder.kept]
        x = dict(zip(names, z[data.site_of_row[rows]].T, strict=True))
        noise = None if data.noise is None else data.noise.reshape(data.y.shape)[rows]
        # What is worth a warning has had one, for the inputs themselves.
        with warnings.catch_warnings(action="ignore", category=UQWarning):
            inner = training_data(None, x, data.y[rows], noise, True).changed(
                output_names=data.output_names,
                given_block=data.given_block,
                is_components=data.is_components,
            )
            method = self.finals(pair.reduction)[pair.final]
            fitter = method.fitter(inner, np.random.default_rng(self._seed))
            return fitter, inner, fitter.surrogate(None)

    def predict(self, pair: _Pair, test: Rows) -> tuple[np.ndarray, np.ndarray]:
        z = self.reduced(pair.reduction)[1][test]
        own = unkept(self.fitted(pair)[2].prediction_kernel)(z)
        variance = np.add(own.variance, own.noise_variance)
        return np.reshape(own.mean, (len(test), -1)), variance.reshape(len(test), -1)

    def promising(self, test: Rows) -> list[_Pair]:
        """Without the reductions on which the cheap surrogate is far behind."""
        rows, y = np.r_[test[: reductions.INNER_RUNS // 2], self._learning], _targets(self._data)
        numbers = range(len(self._options.reductions))
        errors = np.array(
            [reductions.cheap_error(self.reduced(r)[1][rows], y[rows], len(test)) for r in numbers]
        )
        hopeful = np.flatnonzero(errors <= (_HOPELESS + 100 / len(test)) * errors.min()).tolist()
        return [_Pair(r, final) for r in hopeful for final in range(len(self.finals(r)))]

    def release(self) -> None:
        """The table is as large as the runs."""
        self.__dict__.pop("table", None)


class _ReducingFitter(Fitter):
    def __init__(self, options: DRSM, data: TrainingData, rng: np.random.Generator) -> None:
        self._data, self._splits, count = data, shared_folds(data, rng), len(data.sites)
        rank, seed = rng.permutation(count), int(rng.integers(2**31))
        self._new_part = functools.partial(_Part, options, data, rank=rank, seed=seed)
        self._parts: dict[bytes, _Part] = {}
        self._squares: dict[_Pair, np.ndarray] = {_Pair(0, 0): np.zeros(count)}
        if options.method is None or len(options.reductions) > 1:
            self._race()
        self._whole, self._pair = self._part(np.arange(count)), self._best_without([])
        self._fitter, self._inner, self._base = self._whole.fitted(self._pair)
        self.take_findings(self._fitter)

    def _part(self, train: Rows) -> _Part:
        for part in self._parts.values():
            part.release()
        return self._parts.setdefault(train.tobytes(), self._new_part(train))

    def _race(self) -> None:
        """Each pair's squared errors at held-out sites, for as long as it can still win."""
        data, held = self._data, 0
        with progress_bar("Reducing", min(_ENOUGH_TO_CHOOSE, len(data.sites)), None) as advance:
            for train, test in self._splits:
                part = self._part(train)
                if not held:
                    self._squares = {p: np.zeros(len(data.sites)) for p in part.promising(test)}
                for pair, squares in self._squares.items():
                    missed = (data.means[test] - part.predict(pair, test)[0]) * data.importance
                    squares[test] = np.nan_to_num((missed**2).sum(axis=1), nan=np.inf)
                advance(len(test))
                held += len(test)
                bar = (1.2 + 60 / held) * min(squares.sum() for squares in self._squares.values())
                self._squares = {p: s for p, s in self._squares.items() if s.sum() <= bar}
                if held >= _ENOUGH_TO_CHOOSE or len(self._squares) == 1:
                    break

    def _best_without(self, sites: Any) -> _Pair:
        """Sites that are to judge a choice have no say in it, unless no others were held out."""
        totals = {pair: np.delete(s, sites).sum() or s.sum() for pair, s in self._squares.items()}
        return min(totals, key=totals.__getitem__)

    def hopeful_residuals(self) -> Float[np.ndarray, "s m"]:
        data, inner = self._data, self._inner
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
        data, (tuned, z) = self._data, self._whole.reduced(self._pair.reduction)
        residuals, outputs = self.hopeful_residuals(), data.means.shape[1]
        squared_error, scale = np.full(outputs, np.nan), np.ones(outputs)
        floor = np.full(outputs, float(data.needs_wide_intervals))
        if held_out is not None:
            residuals = held_out.residuals
            squared_error = np.mean(residuals**2, axis=0) + data.within
            scale = held_out.surprise() * widening(len(residuals))
        return Reduced(
            inputs=data.inputs,
            encoder=tuned.encoder,
            base=self._base,
            bounds=(data.region, reductions.Sheet.around(self._whole.table)),
            catalogue=None,
            scale=scale,
            floor=floor,
            output=data.y.reshape(len(data.y), -1).var(axis=0),
            loadings=shared_loadings(residuals),
            is_inferred=data.inferred,
            reduction=tuned.description,
            run_count=len(data.y),
            output_names=data.output_names,
            notes=data.notes,
            **data.errors(squared_error),
        )
