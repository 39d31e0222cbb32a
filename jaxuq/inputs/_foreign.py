"""Turning what users give for an input into a marginal."""

import numbers
import warnings
from typing import Any

import numpy as np

from jaxuq._core.errors import InputError

from ._discrete import Constant, Discrete
from ._marginal import Marginal
from ._tabulated import Tabulated

_MOST_LEVELS = 10**6


def as_marginal(value: Any, name: str = "The distribution") -> Marginal:
    """Marginals pass, numbers become constants, and scipy.stats distributions are tabulated."""
    if isinstance(value, Marginal):
        return value
    if isinstance(value, numbers.Real):
        return Constant(float(value))
    try:
        support = low, high = tuple(float(end) for end in value.support())
    except (AttributeError, TypeError):
        raise InputError(
            f"{name} must be a marginal such as uq.Normal(mean=0, std=1), a frozen "
            f"scipy.stats distribution of one variable, or a number, not {value!r}."
        ) from None
    if not low <= high:
        raise InputError(f"{name} is a scipy.stats distribution with invalid parameters.")
    # scipy's frozen distributions and its newer random variables name these differently.
    frozen = hasattr(value, "ppf")
    names = ("ppf", "isf", "sf") if frozen else ("icdf", "iccdf", "ccdf")
    lower, upper, sf = (getattr(value, method) for method in names)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # far tails that scipy doubts are checked and left out
        if not hasattr(value, "pmf") or (not frozen and value.pmf(value.median()) == 0):
            return Tabulated.from_quantiles(lower, upper, value.cdf, sf, (low, high))
        if hasattr(listed := getattr(value, "dist", value), "xk"):
            return Discrete(listed.xk + support[0] - listed.xk[0], listed.pk)
        # Checked first, since scipy's quantile search never ends on some heavy tails.
        reach = float(value.median()) + _MOST_LEVELS * np.array([-1, 1])
        if value.cdf(reach[0]) + sf(reach[1]) > 1e-13:
            raise InputError(f"{name} spreads over more than {_MOST_LEVELS:,} values.")
        levels = np.arange(max(low, lower(1e-13)), min(high, upper(1e-13)) + 0.5)
        return Discrete(levels, value.pmf(levels))
