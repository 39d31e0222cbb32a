"""The mean and variance of a model's output."""

import dataclasses
from typing import TYPE_CHECKING, Any

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jaxuq import design
from jaxuq._core.arrays import Array, backend, safe_sqrt, typical
from jaxuq._core.errors import ModelFailure
from jaxuq._core.random import Key
from jaxuq._core.results import Interval, Result, frame
from jaxuq.inputs import Inputs
from jaxuq.sensitivity import Gradients
from jaxuq.surrogates import Subject, jointly

from ._derivatives import Derivatives, MomentErrors, derivatives_of, require_derivatives

if TYPE_CHECKING:
    import pandas as pd


class Moments(Result):
    """`calls` is 0, and so are the standard errors, where coefficients gave the answer.

    `derivatives["load"]["std"].mean` is that of the mean by this parameter, if they were asked for.
    """

    mean: Float[Array, "*out"]
    variance: Float[Array, "*out"]
    standard_error: MomentErrors
    calls: int = eqx.field(static=True)
    failures: int = eqx.field(static=True)
    derivatives: Derivatives | None = None

    @property
    def std(self) -> Float[Array, "*out"]:
        return safe_sqrt(self.variance)

    def interval(self, statistic: str = "mean", level: float = 0.95) -> Interval:
        """The confidence interval that sampling leaves on "mean" or "variance"."""
        return design.interval_of(self, "statistic", statistic, level)

    def _title(self) -> str:
        return f"Moments, from {f'{self.calls:,} evaluations' if self.calls else 'coefficients'}"

    def to_pandas(self) -> "pd.DataFrame":
        rows: dict[str, Any] = {"{}": self}
        for owner, own in (self.derivatives or {}).items():
            rows |= {f"d {{}} / d {owner}.{name}": row for name, row in own.items()}
        columns = {
            "value": np.stack([(row.mean, row.variance) for row in rows.values()]),
            "standard_error": np.stack([row.standard_error for row in rows.values()]),
        }
        labels = [label.replace("{}", name, 1) for label in rows for name in MomentErrors._fields]
        return frame(columns, "statistic", labels, np.shape(self.mean))


def moments(
    model: Any,
    inputs: Inputs | None = None,
    *,
    n: int | None = None,
    key: Key = 0,
    on_failure: str | float = "raise",
    derivatives: bool = False,
) -> Moments:
    """The mean and variance of `model` under `inputs` (by default a surrogate's own).

    They are exact for a PCE under the inputs that it was fitted with, if those are independent or
    it is `Transformed`. Otherwise they come from about `n` quasi-Monte Carlo points: 131,072 by
    default, or 4,096 for a `BlackBox`. Both ways work under jit and grad.

    `derivatives=True` adds the derivatives of both by every parameter of `inputs`. They are always
    sampled, and need the model's gradient.
    """
    subject = Subject.for_output(model, inputs, on_failure)
    size = design.replicate_size((4096 if subject.is_black_box else 2**17) if n is None else n)
    if not derivatives:
        return _moments(subject, size, key)
    require_derivatives(subject)
    gradients = Gradients(model, inputs, on_failure, "Derivatives")
    plain = _moments(subject, size, key)
    found, notes = derivatives_of(gradients, plain.mean, plain.variance, size, key)
    return dataclasses.replace(plain, derivatives=found, notes=plain.notes + notes)


def _moments(subject: Subject, size: int, key: Key) -> Moments:
    if (expansion := subject.in_standard_space().orthonormal_expansion()) is not None:
        _, coefficients = expansion
        mean, variance = coefficients[0], (coefficients[1:] ** 2).sum(axis=0)
        exact = MomentErrors(0 * variance, 0 * variance)
        return Moments(mean, variance, exact, 0, 0, notes=subject.notes())

    pivot = None
    sums: list[Any] = [0.0] * design.REPLICATES
    counts, failures = np.zeros(design.REPLICATES), 0
    rows = min(size, subject.rows_at_once())
    with jointly(subject, "Moments", key, n=size):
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
