"""A fitter inside another, which is validated by the folds of the outer one."""

import numpy as np
from jaxtyping import Float

from ._base import Fitted, Fitter
from ._training import TrainingData
from ._validation import HeldOut, Rows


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
