"""Shapley effects."""

from typing import TYPE_CHECKING, Any

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jaxuq import design, polynomials
from jaxuq._core.arrays import Array, is_traced
from jaxuq._core.errors import InputError, check_level, warn
from jaxuq._core.random import Key, generator
from jaxuq._core.results import Interval, Result, frame
from jaxuq.inputs import GaussianCopula, Inputs
from jaxuq.surrogates import Subject

from . import _sampling
from ._coalitions import AllSets, Coalitions, FittedOrders, RandomOrders

if TYPE_CHECKING:
    import pandas as pd

_FEW_INPUTS = 4
# Under dependence the order matters far more, so random ones take longer to pay off.
_FEW_GAUSSIAN_INPUTS = 8
_MOST_INPUTS_FOR_ALL_SETS = 14
_MOST_NEIGHBOUR_INPUTS = 64
_MOST_NEIGHBOUR_GROUP = 64


class ShapleyEffects(Result):
    """Shares of the output's variance that sum to 1, and are NaN where it has none.

    What inputs explain only together, or could each explain through dependence, is split evenly.
    """

    names: tuple[str, ...] = eqx.field(static=True)
    effects: Float[Array, "d *out"]
    variance: Float[Array, "*out"]
    standard_error: Float[Array, "d *out"]
    calls: int = eqx.field(static=True)

    def interval(self, level: float = 0.95) -> Interval:
        """The confidence interval that sampling leaves on the effects."""
        check_level(level)
        return design.confidence_interval(self.effects, self.standard_error, level)

    def _title(self) -> str:
        return f"Shapley effects, from {_sampling.source(self.calls)}"

    def to_pandas(self) -> "pd.DataFrame":
        columns = {"effect": self.effects} | ({"error": self.standard_error} if self.calls else {})
        return frame(columns, "input", self.names, np.shape(self.variance))


def shapley(
    model: Any,
    inputs: Inputs | None = None,
    *,
    n: int | None = None,
    all_sets: bool | None = None,
    key: Key = 0,
    on_failure: str | float = "raise",
    progress: bool | None = None,
) -> ShapleyEffects:
    """One share of the variance of `model` for each input, however they interact or depend.

    They are exact for a PCE under the independent inputs that it was fitted with. Otherwise they
    come from `n` quasi-Monte Carlo base points, each costing 2^d evaluations with `all_sets`, or
    d + 1 along a random order of the inputs. All sets are the default for up to 4 inputs, or 8
    under a Gaussian copula unless `model` is a `BlackBox`.
    """
    subject = _sampling.subject_of(model, inputs, on_failure)
    if (expansion := subject.orthonormal_expansion()) is not None:
        terms, coefficients = expansion
        shape, flat = coefficients.shape[1:], coefficients.reshape(len(coefficients), -1)
        parts = polynomials.shapley_variances(terms, flat)
        whole = parts.sum(axis=0)
        effects = _sampling.share(parts, whole, flat[0])
        errors, calls, failures = 0 * effects, 0, 0
    else:
        _sampling.require_concrete(subject, "Shapley effects")
        scheme, size = _plan(subject, n, all_sets, key)
        outputs = _sampling.Outputs(subject)
        means = scheme.sample(outputs, size, key, "Shapley effects", progress)
        variances, varying, doubts = scheme.shares(means)
        parts, doubts = (
            _sampling.with_constants(np.broadcast_to(values, varying.shape), subject.inputs)
            for values in (varying, doubts)
        )
        effects, errors = _sampling.share_and_error(parts, variances, outputs.pivot, doubts)
        whole, shape, failures = variances.mean(axis=0), outputs.pivot.shape, outputs.failures
        calls = size * design.REPLICATES * scheme.evaluations

    notes = subject.notes(failures)
    if not is_traced(effects) and np.isnan(effects).all():
        notes += (warn("The output is constant, so its Shapley effects are undefined."),)
    effects, errors = (values.reshape(len(values), *shape) for values in (effects, errors))
    variance = whole.reshape(shape)[()]
    return ShapleyEffects(subject.inputs.names, effects, variance, errors, calls, notes=notes)


def _plan(
    subject: Subject, n: int | None, all_sets: bool | None, key: Key
) -> tuple[Coalitions, int]:
    """The estimator, and the base points in each replicate."""
    inputs, count = subject.inputs, len(subject.inputs.varying)
    conditionals = _sampling.conditionals_of(inputs, key)
    if all_sets is None:
        cheap = isinstance(inputs.copula, GaussianCopula) and not subject.is_black_box
        all_sets = count <= (_FEW_GAUSSIAN_INPUTS if cheap else _FEW_INPUTS)
    if all_sets and count > _MOST_INPUTS_FOR_ALL_SETS:
        raise InputError(
            f"all_sets takes at most {_MOST_INPUTS_FOR_ALL_SETS} inputs that vary, not {count}."
        )
    all_sets = all_sets or count < 2
    evaluations = 2**count if all_sets else count + 1
    default = _sampling.base_points(inputs, evaluations)
    size = _sampling.replicate_size(subject, n, default, evaluations)
    if all_sets:
        return AllSets(conditionals), size
    rng, group = generator(key).spawn(2)[1], max(size // conditionals.affordable_orders, 1)
    if not _sampling.needs_neighbours(inputs):
        return RandomOrders(conditionals, rng, group), size
    if count > _MOST_NEIGHBOUR_INPUTS:
        raise InputError(
            f"Under a copula that is not Gaussian, Shapley effects take at most "
            f"{_MOST_NEIGHBOUR_INPUTS} inputs that vary, not {count}."
        )
    return FittedOrders(conditionals, rng, min(group, _MOST_NEIGHBOUR_GROUP)), size
