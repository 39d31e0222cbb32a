"""Derivative-based global sensitivity measures."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jaxuq import design
from jaxuq._core.arrays import Array
from jaxuq._core.errors import listing, warn
from jaxuq._core.random import Key
from jaxuq._core.results import Interval, Result, frame
from jaxuq.inputs import GaussianCopula, Inputs
from jaxuq.surrogates import jointly

from . import _sampling
from ._gradients import Gradients
from ._scales import of_each, poincare_constant

if TYPE_CHECKING:
    import pandas as pd


class Measures(NamedTuple):
    mean: Float[Array, "d *out"]
    mean_absolute: Float[Array, "d *out"]
    mean_square: Float[Array, "d *out"]
    bound: Float[Array, "d *out"]


class DerivativeMeasures(Result):
    """Means of each derivative, in the model's own units, and a `bound` on each total Sobol index.

    For an independent input the bound is `poincare * mean_square / variance`. Where that constant
    is infinite, or under a Gaussian copula, it comes from the derivative in the normal score.
    """

    names: tuple[str, ...] = eqx.field(static=True)
    mean: Float[Array, "d *out"]
    mean_absolute: Float[Array, "d *out"]
    mean_square: Float[Array, "d *out"]
    bound: Float[Array, "d *out"]
    poincare: Float[Array, " d"]
    variance: Float[Array, "*out"]
    standard_error: Measures
    calls: int = eqx.field(static=True)

    def interval(self, measure: str = "bound", level: float = 0.95) -> Interval:
        """The confidence interval on "mean", "mean_absolute", "mean_square" or "bound"."""
        return design.interval_of(self, "measure", measure, level)

    def _title(self) -> str:
        return f"Derivative-based measures, from {self.calls:,} gradients"

    def to_pandas(self) -> "pd.DataFrame":
        columns = {name: getattr(self, name) for name in Measures._fields}
        columns["bound_error"] = self.standard_error.bound
        return frame(columns, "input", self.names, np.shape(self.variance))


def dgsm(
    model: Any,
    inputs: Inputs | None = None,
    *,
    n: int | None = None,
    key: Key = 0,
    on_failure: str | float = "raise",
    progress: bool | None = None,
) -> DerivativeMeasures:
    """Measures of every input from `n` gradients at quasi-Monte Carlo points, however many inputs.

    An input with a small `bound` can be fixed. A large one proves nothing. The model must be
    continuous, since derivatives do not see a jump.
    """
    label = "Derivative-based measures"
    gradients = Gradients(model, inputs, on_failure, label)
    subject, joint = gradients.subject, gradients.inputs
    constants = of_each(poincare_constant, joint)
    factors, by_score = _inequalities(joint, constants)

    def means(p: Float[np.ndarray, "r n d"]) -> Any:
        x = np.asarray(joint.from_uniform(p.reshape(-1, len(joint)))).reshape(p.shape)
        y, slopes = gradients.at(x)
        squares = np.einsum("rnmd,rnmd->rdm", slopes, slopes) / p.shape[1]
        weighted = squares.copy()
        for column in np.flatnonzero(by_score):
            marginal, values = joint.marginals[column], x[..., column]
            stretch = np.exp(-(marginal.to_normal(values) ** 2) / 2 - marginal.log_pdf(values))
            in_score = slopes[..., column] * stretch[..., None] / math.sqrt(2 * math.pi)
            weighted[:, column] = (in_score**2).mean(axis=1)
        plain = [values.mean(axis=1).swapaxes(1, 2) for values in (slopes, abs(slopes))]
        return _sampling.Spread.of(y[None]), *plain, squares, weighted * factors[:, None]

    default = int(np.clip(2**22 // (len(joint) * gradients.size), 2**10, 2**14))
    size = _sampling.replicate_size(subject, n, default, gradients.passes)
    with jointly(subject, label, key, n=size):
        spread, *sums, bounds = _sampling.replicate_means(
            means, len(joint), size, gradients.rows_at_once, key, label, progress
        )
    bound, bound_error = _sampling.share_and_error(bounds, spread.variances, gradients.pivot)
    notes = subject.notes(gradients.failures) + _missing_bounds(joint, factors, bound)
    # The total indices of independent inputs add up to 1 or more, so their bounds must too.
    reach = design.confidence_interval(bound, bound_error, 0.999).high.sum(axis=0)
    jumps = (reach < 0.98) & (joint.copula is None) | subject.has_jumps
    if (jumps := jumps | bool(gradients.failures)).any():
        notes += (warn("The model jumps, so derivatives bound nothing. Use uq.sobol."),)
    shape = gradients.pivot.shape

    def shaped(parts: list[Array], last: Array) -> Measures:
        parts = [*parts, np.where(jumps, np.nan, last)]
        return Measures(*(part.reshape(len(joint), *shape) for part in parts))

    return DerivativeMeasures(
        joint.names,
        *shaped([part.mean(axis=0) for part in sums], bound),
        constants,
        spread.variances.mean(axis=0).reshape(shape)[()],
        shaped([design.standard_error(part) for part in sums], bound_error),
        size * design.REPLICATES,
        notes=notes,
    )


def _inequalities(inputs: Inputs, constants: Float[np.ndarray, " d"]) -> tuple[Any, Any]:
    """Each input's factor on a mean square derivative, and whether that is in its normal score."""
    continuous = constants > 0
    by_score, left = np.isinf(constants), np.ones(len(inputs))
    if isinstance(inputs.copula, GaussianCopula):
        # Given the others, a score is normal with this variance, which is its constant.
        correlation = np.asarray(inputs.copula.correlation)
        left = 1 / np.diag(np.linalg.inv(correlation))
        by_score |= continuous & (np.count_nonzero(correlation, axis=0) > 1)
    elif inputs.copula is not None:
        return np.where(continuous, np.nan, constants), np.zeros_like(by_score)
    return np.where(by_score, left, constants), by_score


def _missing_bounds(
    inputs: Inputs, factors: Float[np.ndarray, " d"], bound: Float[Array, "d m"]
) -> tuple[str, ...]:
    unbounded = [name for name, bad in zip(inputs.names, np.isnan(factors), strict=True) if bad]
    if _sampling.needs_neighbours(inputs):
        return (warn("Derivatives bound no index under a copula that is not Gaussian."),)
    if unbounded:
        return (warn(f"Derivatives bound no index of the discrete inputs {listing(unbounded)}."),)
    if np.isnan(bound).all():
        return (warn("The output is constant, so the bounds are undefined."),)
    return ()
