"""The `fit` verb."""

from typing import Any

from jaxuq._core.errors import check_type, require_float64
from jaxuq._core.random import Key, generator
from jaxuq.inputs import Inputs

from ._base import Method, Surrogate
from ._training import training_data


def fit(
    method: Method, inputs: Inputs | None, x: Any, y: Any, *, validate: bool = True, key: Key = 0
) -> Surrogate:
    """Fit a surrogate to the runs `x` `(n, d)` and `y` `(n, *out)`.

    `inputs=None` infers the input distribution from `x`. Validation repeats the whole fit on
    parts of the runs, to set `model.error` and the width of intervals; it never changes the
    mean. `key` decides those parts, and which runs choose the terms if there are over 10,000.
    """
    require_float64()
    check_type("method", method, Method, "uq.PCE()")
    return method.fit(training_data(inputs, x, y), validate, generator(key))
