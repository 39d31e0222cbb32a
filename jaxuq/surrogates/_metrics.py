"""Errors on a separate validation set."""

from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from jaxuq._core.errors import InputError, check_level, check_type
from jaxuq._core.results import Result, frame
from jaxuq.inputs import as_rows

from ._base import Surrogate
from ._training import as_outputs

if TYPE_CHECKING:
    import pandas as pd


class Validation(Result):
    """Each metric has the output's shape, except `error`, which is pooled like `model.error`."""

    error: float
    r2: Float[np.ndarray, "*out"]
    rmse: Float[np.ndarray, "*out"]
    mae: Float[np.ndarray, "*out"]
    nrmse: Float[np.ndarray, "*out"]  # root mean square error over the range
    naae: Float[np.ndarray, "*out"]  # average absolute error over the standard deviation
    nmae: Float[np.ndarray, "*out"]  # maximum absolute error over the standard deviation
    coverage: Float[np.ndarray, "*out"]  # the share of runs inside their interval

    def _title(self) -> str:
        return f"Validation: error {self.error:.3g}"

    def to_pandas(self) -> "pd.DataFrame":
        names = ["r2", "rmse", "mae", "nrmse", "naae", "nmae", "coverage"]
        values = np.stack([getattr(self, name) for name in names])
        return frame({"value": values}, "metric", names, values.shape[1:])


def validate(model: Surrogate, x: Any, y: Any, *, level: float = 0.95) -> Validation:
    """Compare a surrogate with runs that it was not fitted to."""
    check_type("model", model, Surrogate, "the result of uq.fit")
    check_level(level)
    x = as_rows(x, model.inputs.names)[0]
    y, prediction = np.asarray(as_outputs(y, len(x), model.output_names)), model.predict(x)
    if y.shape != prediction.mean.shape:
        raise InputError(f"y must have shape {prediction.mean.shape}, not {y.shape}.")
    if len(y) < 2:
        raise InputError("Validation needs at least two runs.")
    miss = abs(y - np.asarray(prediction.mean))
    low, high = prediction.interval(level)
    squared, std = (miss**2).mean(axis=0), y.std(axis=0, ddof=1)
    with np.errstate(divide="ignore", invalid="ignore"):  # a constant output has no relative error
        return Validation(
            error=float(squared.sum() / y.var(axis=0).sum()),
            r2=1 - squared / y.var(axis=0),
            rmse=np.sqrt(squared),
            mae=miss.mean(axis=0),
            nrmse=np.sqrt(squared) / np.ptp(y, axis=0),
            naae=miss.mean(axis=0) / std,
            nmae=miss.max(axis=0) / std,
            coverage=((low <= y) & (y <= high)).mean(axis=0),
        )
