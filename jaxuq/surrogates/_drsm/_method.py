"""Dimension reduction joined to a surrogate: the options."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxuq._core.errors import InputError, check_type
from jaxuq.reductions import PCA, Directions, Reduction, Selection

from .._base import Blendable, Fitter
from .._training import TrainingData
from ._fitter import ReducingFitter


@dataclass(frozen=True)
class DRSM(Blendable):
    """A surrogate of a few reduced variables: the choice for fields, signals and many inputs.

    `reduction` is one of `uq.reductions`, or a list to choose from by held-out error. By default
    those are principal components, a selection of the inputs and fitted directions, and `method`
    is the better of PCE and Kriging.
    """

    method: Blendable | None = None
    reduction: Reduction | Sequence[Reduction] | None = None

    reduces = True

    def __post_init__(self) -> None:
        if self.method is not None:
            check_type("method", self.method, Blendable, "uq.PCE() or uq.Kriging()")
        for reduction in () if self.reduction is None else self._given or [self.reduction]:
            check_type("reduction", reduction, Reduction, "uq.reductions.PCA()")

    @property
    def _given(self) -> tuple[Any, ...]:
        given = self.reduction
        return tuple(given) if isinstance(given, list | tuple) else (given,)

    @property
    def stochastic(self) -> bool:  # type: ignore[override]
        return self.method is not None and self.method.stochastic

    def for_elements(self) -> Blendable:
        raise InputError("Reduce the inputs before they are split: use DRSM(MultiElement(...)).")

    def fitter(self, data: TrainingData, rng: np.random.Generator) -> Fitter:
        runs, width = data.sites.shape
        wide = (PCA(weighted=True), Directions(sparse=True)) if 2 * width > runs else ()
        usual = PCA(), Selection(), Directions(), *wide
        reductions = usual if self.reduction is None else self._given
        return ReducingFitter(self.method, reductions, data, rng)
