"""Sobol indices."""

from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float

from jaxuq import design, polynomials
from jaxuq._core.arrays import Array, is_traced
from jaxuq._core.errors import warn
from jaxuq._core.random import Key
from jaxuq._core.results import Interval, Result, frame
from jaxuq.inputs import Inputs

from . import _sampling
from ._estimators import Kucherenko, Saltelli

if TYPE_CHECKING:
    import pandas as pd

_MOST_SAMPLED_PAIR_INPUTS = 20
_MOST_NEIGHBOUR_PAIR_INPUTS = 5
_MOST_PAIR_VALUES = 2**24


class Indices(NamedTuple):
    first: Float[Array, "d *out"]
    total: Float[Array, "d *out"]
    second: Float[Array, "d d *out"]


class SobolIndices(Result):
    """Shares of the output's variance, which are NaN where it has none.

    `second[i, j]` is the share of the pair beyond the first-order shares of its two inputs. Under
    dependence, `first` includes what an input reveals about the others and `total` leaves out what
    they reveal about it, so `first` may be the larger.
    """

    names: tuple[str, ...] = eqx.field(static=True)
    first: Float[Array, "d *out"]
    total: Float[Array, "d *out"]
    second: Float[Array, "d d *out"]
    variance: Float[Array, "*out"]
    standard_error: Indices
    calls: int = eqx.field(static=True)

    def interval(self, index: str = "first", level: float = 0.95) -> Interval:
        """The confidence interval that sampling leaves on "first", "total" or "second"."""
        return design.interval_of(self, "index", index, level)

    def _title(self) -> str:
        return f"Sobol indices, from {_sampling.source(self.calls)}"

    def to_pandas(self) -> "pd.DataFrame":
        errors = self.standard_error
        columns = {"first": self.first, "total": self.total}
        if self.calls:
            columns |= {"first_error": errors.first, "total_error": errors.total}
        return frame(columns, "input", self.names, np.shape(self.variance))


def sobol(
    model: Any,
    inputs: Inputs | None = None,
    *,
    n: int | None = None,
    second_order: bool | None = None,
    key: Key = 0,
    on_failure: str | float = "raise",
    progress: bool | None = None,
) -> SobolIndices:
    """First-order, second-order and total indices of `model` under `inputs`.

    They are exact for a PCE under the independent inputs that it was fitted with. Otherwise they
    come from `n` quasi-Monte Carlo base points, each costing d + 2 evaluations, or 2d + 2 with
    second order or a copula, plus one for each pair with both. By default, sampled second-order
    indices are left as NaN above 20 inputs, or above 5 under a copula that is not Gaussian.
    """
    subject = _sampling.subject_of(model, inputs, on_failure)
    width = len(subject.inputs)
    expansion = subject.orthonormal_expansion()
    if second_order is None:
        by_neighbours = _sampling.needs_neighbours(subject.inputs)
        most = _MOST_NEIGHBOUR_PAIR_INPUTS if by_neighbours else _MOST_SAMPLED_PAIR_INPUTS
        affordable = expansion is not None or width <= most
        copies = 1 if expansion is not None else design.REPLICATES
        second_order = affordable and copies * width**2 * subject.output_size() <= _MOST_PAIR_VALUES

    errors: Any
    if expansion is not None:
        terms, coefficients = expansion
        shape, flat = coefficients.shape[1:], coefficients.reshape(len(coefficients), -1)
        whole, *parts = polynomials.partial_variances(terms, flat, second_order)
        indices = jax.tree.map(lambda part: _sampling.share(part, whole, flat[0]), parts)
        errors, calls, failures = jax.tree.map(lambda part: 0 * part, indices), 0, 0
    else:
        _sampling.require_concrete(subject, "Sobol indices")
        estimator = Saltelli if subject.inputs.copula is None else Kucherenko
        scheme = estimator(_sampling.conditionals_of(subject.inputs, key), second_order)
        default = _sampling.base_points(subject.inputs, scheme.evaluations)
        size = _sampling.replicate_size(subject, n, default, scheme.evaluations)
        outputs = _sampling.Outputs(subject)
        spread, *sampled = scheme.sample(outputs, size, key, "Sobol indices", progress)
        parts, doubts = jax.tree.map(lambda v: _sampling.with_constants(v, subject.inputs), sampled)
        shares = [
            (None, None)
            if part is None
            else _sampling.share_and_error(part, spread.variances, outputs.pivot, doubt)
            for part, doubt in zip(parts, doubts or [None] * 3, strict=True)
        ]
        # Nothing of a tied input is left to vary once the others are held.
        free = ~np.isin(subject.inputs.names, subject.inputs.tied)[:, None]
        shares[1] = jax.tree.map(lambda total: total * free, shares[1])
        indices, errors = zip(*shares, strict=True)
        whole, shape, failures = spread.variances.mean(0), outputs.pivot.shape, outputs.failures
        calls = size * design.REPLICATES * scheme.evaluations

    def shaped(parts: Any) -> Indices:
        unknown = np.broadcast_to(np.nan, (width, width, *shape))
        return Indices(*(unknown if p is None else p.reshape(p.shape[:-1] + shape) for p in parts))

    notes = subject.notes(failures)
    if not is_traced(indices) and np.isnan(indices[0]).all():
        notes += (warn("The output is constant, so its Sobol indices are undefined."),)
    names, variance = subject.inputs.names, whole.reshape(shape)[()]
    return SobolIndices(names, *shaped(indices), variance, shaped(errors), calls, notes=notes)
