"""A method inside another, which is validated by the folds of the outer one."""

import dataclasses
from typing import Self

import numpy as np
from jaxtyping import Float

from jaxuq._core.errors import check_type
from jaxuq.inputs import Inputs

from ._base import Blendable, Fitted, Fitter
from ._training import TrainingData
from ._validation import HeldOut, Rows


@dataclasses.dataclass(frozen=True)
class Wrapper(Blendable):
    method: Blendable

    def __post_init__(self) -> None:
        check_type("method", self.method, Blendable, "uq.PCE() or uq.Kriging()")

    @property
    def stochastic(self) -> bool:  # type: ignore[override]
        return self.method.stochastic

    @property
    def is_cubic(self) -> bool:
        return self.method.is_cubic

    def least_runs(self, width: int) -> int:
        return self.method.least_runs(width)

    def sketch(self) -> Self:
        return dataclasses.replace(self, method=self.method.sketch())

    def folded(self, inputs: Inputs, x: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "n d"]:
        return self.method.folded(inputs, x)


class Nested:
    def __init__(self, fitter: Fitter, data: TrainingData) -> None:
        self.fitter, self.data = fitter, data
        self._folds: list[HeldOut] = []

    def predict(self, train: Rows, test: Rows) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = self.fitter.predict(train, test)
        fold = np.full(len(test), len(self._folds))
        self._folds.append(HeldOut(fold, test, self.data.means[test] - mean, variance))
        return mean, variance

    def surrogate(self, validated: bool) -> tuple[Fitted, HeldOut | None]:
        held_out = HeldOut.joined(self._folds) if validated and self._folds else None
        return self.fitter.surrogate(held_out), held_out


def beyond_folds(model: Fitted, held_out: HeldOut, data: TrainingData) -> Float[np.ndarray, " m"]:
    """What a model's error counts that no held-out run shows: tails, corners and edges."""
    counted = np.ravel(model.output_errors) * data.output_variance - data.within
    return np.maximum(counted - np.mean(held_out.residuals**2, axis=0), 0)
