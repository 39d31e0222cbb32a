"""Reductions and surrogates of a part of the runs."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxuq._core.errors import UQWarning
from jaxuq._core.linalg import cores_for_lapack
from jaxuq.reductions import INNER_RUNS, Columns, Reduction, Table, Tuned, cheap_error

from .._base import Blendable, Fitted, Fitter, unkept
from .._kriging import ANOVA, RADIAL, Kriging, StochasticKriging, careful_options
from .._pce import PCE
from .._training import MOST_SEPARATE_OUTPUTS, TrainingData, training_data
from .._validation import Rows, principal_parts

# Up to so many get the full treatment: a warp and a share for each.
FEW_VARIABLES = 12


def _finals(data: TrainingData, dimension: int) -> list[Blendable]:
    kernels, common = ANOVA[:3], careful_options(data)
    common["oblique"] = dimension <= FEW_VARIABLES
    if dimension > FEW_VARIABLES:
        kernels = RADIAL[:2]
        common |= {"warp": False, "starts": 1, "tolerance": 0.02}
    if data.is_replicated:
        return [StochasticKriging(kernels, "ordinary", **common)]
    separate = data.block.max() + 1 == len(data.block)
    return [Kriging(kernels, transform=separate, **common), PCE()]


def hopeless(held_out: int) -> float:
    """An error so many times the best has no chance."""
    return 3 + 100 / held_out


def targets(data: TrainingData) -> Float[np.ndarray, "s q"]:
    y = (data.means - data.means.mean(axis=0)) * data.importance
    most = MOST_SEPARATE_OUTPUTS
    return principal_parts(y.T, most, 1e-6) if y.shape[1] > most else y


class Pair(NamedTuple):
    """Places in the lists of reductions and of final methods."""

    reduction: int
    final: int


class Learning(NamedTuple):
    """What all parts of the sites share."""

    method: Blendable | None
    reductions: Sequence[Reduction]
    data: TrainingData
    table: Table
    rows: Rows  # the sites that are in the table
    seed: int


class Variables(NamedTuple):
    tuned: Tuned
    z: Float[np.ndarray, "s m"]  # at every site, held out or not
    runs: TrainingData


class Part:
    """The reductions and surrogates of some of the sites, each made when it is first needed."""

    def __init__(self, learning: Learning, train: Rows) -> None:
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

    def _variables(self, reduction: int) -> Variables:
        _, reductions, data, _, rows, _ = self._learning
        with cores_for_lapack():
            tuned = reductions[reduction].of(self._table)
        z = np.array(tuned.encoder(data.sites))
        if tuned.z is not None:
            z[rows[self._is_seen]] = tuned.z
        names = [f"z{i + 1}" for i in range(z.shape[1])]
        if isinstance(tuned.encoder, Columns):
            names = [data.inputs.names[column] for column in tuned.encoder.kept]
        own = np.isin(data.site_of_row, self._train)
        x = dict(zip(names, z[data.site_of_row[own]].T, strict=True))
        noise = None if data.noise is None else data.noise.reshape(data.y.shape)[own]
        with _quietly():
            runs = training_data(None, x, data.y[own], noise, True)
        kept = "output_names", "given_block", "is_components"
        return Variables(tuned, z, runs.changed(**{name: getattr(data, name) for name in kept}))

    def _finals(self, reduction: int) -> list[Blendable]:
        method, _, data, *_ = self._learning
        return [method] if method else _finals(data, self.variables(reduction).z.shape[1])

    def _fitted(self, pair: Pair) -> tuple[Fitter, Fitted]:
        method, runs = self._finals(pair.reduction)[pair.final], self.variables(pair.reduction).runs
        with _quietly():
            fitter = method.fitter(runs, np.random.default_rng(self._learning.seed))
            return fitter, fitter.surrogate(None)

    def predict(self, pair: Pair, test: Rows) -> tuple[np.ndarray, np.ndarray]:
        """With the variances of the sites' means, in which repeats have averaged out some noise."""
        data = self._learning.data
        if len(self._train) < 2:
            mean = data.means[self._train.repeat(len(test))]
            return mean, np.broadcast_to(data.output_variance, mean.shape)
        model = self.fitted(pair)[1]
        own = unkept(model.prediction_kernel)(self.variables(pair.reduction).z[test])
        mean, variance, noise = (
            np.reshape(part, (len(test), -1))
            for part in (own.mean, own.variance, own.noise_variance)
        )
        if model.is_stochastic:
            return mean, variance + noise / np.bincount(data.site_of_row)[test, None]
        return mean, variance + np.maximum(noise - data.within, 0)

    def promising(self, test: Rows) -> list[Pair]:
        """Without the reductions on which the cheap surrogate is far behind."""
        _, reductions, data, _, rows, _ = self._learning
        test, hopeful = test[: INNER_RUNS // 2], list(range(len(reductions)))
        if len(hopeful) > 1:
            rows, y = np.r_[test, rows[self._is_seen]], targets(data)
            variables = [self.variables(number).z[rows] for number in hopeful]
            with cores_for_lapack():
                errors = [cheap_error(z, y[rows], len(test)) for z in variables]
            hopeful = [r for r in hopeful if errors[r] <= hopeless(len(test)) * min(errors)]
        return [Pair(r, final) for r in hopeful for final in range(len(self._finals(r)))]


def _quietly() -> Any:
    """What is worth a warning has had one, for the inputs themselves."""
    return warnings.catch_warnings(action="ignore", category=UQWarning)
