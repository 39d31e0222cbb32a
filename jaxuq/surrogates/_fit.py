"""The `fit` verb."""

from typing import Any

from jaxuq._core.errors import InputError, check_type, require_float64
from jaxuq._core.random import Key, generator
from jaxuq.inputs import Inputs

from ._base import Fitted, Method
from ._training import training_data


def fit(
    method: Method,
    inputs: Inputs | None,
    x: Any,
    y: Any,
    *,
    noise_variance: Any = None,
    gradients: Any = None,
    validate: bool = True,
    key: Key = 0,
) -> Fitted:
    """Fit a surrogate to the runs `x` `(n, d)` and `y` `(n, *out)`.

    `inputs=None` infers the input distribution from `x`. Validation repeats the whole fit on
    parts of the runs, to set `model.error` and the width of intervals; it never changes the
    mean. `key` decides those parts, and any subset of the runs that a search uses.
    `noise_variance` is the known variance of each row's `y`, for the Kriging methods and `Auto`.
    `gradients` `(n, *out, d)` are the derivatives of `y`, for `PCE`, `Kriging` and `PCK`.
    """
    require_float64()
    check_type("method", method, Method, "uq.Auto()")
    if gradients is not None and not method.uses_gradients:
        raise InputError(
            f"{type(method).__name__} cannot use gradients. Use uq.PCE(), uq.Kriging() or "
            "uq.PCK(), or leave them out."
        )
    data = training_data(
        inputs,
        x,
        y,
        noise_variance,
        method.stochastic,
        gradients,
        method.sets_points,
        method.reduces,
    )
    return method.fit(data, validate, generator(key))
