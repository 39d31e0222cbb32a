"""The mean and variance of a model's output."""

from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jaxuq import design
from jaxuq._core.arrays import Array, backend, safe_sqrt, typical
from jaxuq._core.errors import ModelFailure
from jaxuq._core.random import Key
from jaxuq._core.results import Interval, Result, frame
from jaxuq.inputs import Inputs
from jaxuq.surrogates import Subject

if TYPE_CHECKING:
    import pandas as pd


class MomentErrors(NamedTuple):
    mean: Float[Array, "*out"]
    variance: Float[Array, "*out"]


class Moments(Result):
    """`calls` is 0, and so are the standard errors, where coefficients gave the answer."""

    mean: Float[Array, "*out"]
    variance: Float[Array, "*out"]
    standard_error: MomentErrors
    calls: int = eqx.field(static=True)
    failures: int = eqx.field(static=True)

    @property
    def std(self) -> Float[Array, "*out"]:
        return safe_sqrt(self.variance)

    def interval(self, statistic: str = "mean", level: float = 0.95) -> Interval:
        """The confidence interval that sampling leaves on "mean" or "variance"."""
        return design.interval_of(self, "statistic", statistic, level)

    def _title(self) -> str:
        return f"Moments, from {f'{self.calls:,} evaluations' if self.calls else 'coefficients'}"

    def to_pandas(self) -> "pd.DataFrame":
        columns = {
            "value": np.stack([self.mean, self.variance]),
            "standard_error": np.stack(self.standard_error),
        }
        return frame(columns, "statistic", MomentErrors._fields, np.shape(self.mean))


def moments(
    model: Any,
    inputs: Inputs | None = None,
    *,
    n: int | None = None,
    key: Key = 0,
    on_failure: str | float = "raise",
) -> Moments:
    """The mean and variance of `model` under `inputs` (by default a surrogate's own).

    They are exact for a PCE under the inputs that it was fitted with, if those are independent or
    it is `Transformed`. Otherwise they come from about `n` quasi-Monte Carlo points: 131,072 by
    default, or 4,096 for a `BlackBox`. Both ways work under jit and grad.
    """
    subject = Subject.for_output(model, inputs, on_failure)
    size = design.replicate_size((4096 if subject.is_black_box else 2**17) if n is None else n)
    if (expansion := subject.in_standard_space().orthonormal_expansion()) is not None:
        _, coefficients = expansion
        mean, variance = coefficients[0], (coefficients[1:] ** 2).sum(axis=0)
        exact = MomentErrors(0 * variance, 0 * variance)
        return Moments(mean, variance, exact, 0, 0, notes=subject.notes())

    pivot = None
    sums: list[Any] = [0.0] * design.REPLICATES
    counts, failures = np.zeros(design.REPLICATES), 0
    rows = min(size, subject.rows_at_once())
    for which, p in design.replicate_batches(len(subject.inputs), size, rows, key):
        y, failed = subject.evaluate(subject.inputs.from_uniform(p[0]))
        failures += failed
        if len(y):
            pivot = typical(y) if pivot is None else pivot
            powers = [(y - pivot[None]).sum(axis=0), ((y - pivot[None]) ** 2).sum(axis=0)]
            sums[which.start] += backend(y).stack(powers)
            counts[which.start] += len(y)
    if not counts.all():
        raise ModelFailure(f"{failures} evaluations failed, which leaves too few for moments.")
    xp = backend(sums)
    # Each replicate's share of the total, which differs from its own mean only after failures.
    first, second = xp.moveaxis(xp.stack(sums), 1, 0) / counts.mean()
    weights = (counts / counts.mean()).reshape(-1, *[1] * (first.ndim - 1))
    shift = first.mean(axis=0)
    squares = second - 2 * shift[None] * first + weights * shift[None] ** 2
    variance = squares.mean(axis=0)
    deviations = first - weights * shift[None], squares - weights * variance[None]
    errors = MomentErrors(*map(design.standard_error, deviations))
    calls = size * design.REPLICATES
    return Moments(pivot + shift, variance, errors, calls, failures, notes=subject.notes(failures))
