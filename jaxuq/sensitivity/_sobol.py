"""Sobol indices."""

from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float

from jaxuq import design, polynomials
from jaxuq._core.arrays import Array, backend, is_traced, typical
from jaxuq._core.errors import InputError, check_choice, check_level, warn
from jaxuq._core.evaluate import under_a_trace
from jaxuq._core.progress import progress_bar
from jaxuq._core.random import Key
from jaxuq._core.results import Interval, Result, frame
from jaxuq.inputs import Inputs
from jaxuq.surrogates import Subject

from ._estimators import Scheme, Sums

if TYPE_CHECKING:
    import pandas as pd

_MOST_SAMPLED_PAIR_INPUTS = 20
_MOST_PAIR_VALUES = 2**24
# About two seconds of a slow surrogate, whose own error would swamp a finer estimate.
_MOST_WORK = 2**31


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
        check_choice("index", index, Indices._fields)
        check_level(level)
        error = getattr(self.standard_error, index)
        return design.confidence_interval(getattr(self, index), error, level)

    def _title(self) -> str:
        return (
            f"Sobol indices, from {f'{self.calls:,} evaluations' if self.calls else 'coefficients'}"
        )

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
    indices are left as NaN above 20 inputs.
    """
    subject = Subject(model, inputs, on_failure)
    if on_failure == "drop":
        raise InputError("Leaving out failures would bias the indices. Give on_failure a value.")
    width = len(subject.inputs)
    expansion = subject.orthonormal_expansion()
    if second_order is None:
        affordable = expansion is not None or width <= _MOST_SAMPLED_PAIR_INPUTS
        copies = 1 if expansion is not None else design.REPLICATES
        second_order = affordable and copies * width**2 * subject.output_size() <= _MOST_PAIR_VALUES

    errors: Any
    if expansion is not None:
        terms, coefficients = expansion
        shape, flat = coefficients.shape[1:], coefficients.reshape(len(coefficients), -1)
        whole, *parts = polynomials.partial_variances(terms, flat, second_order)
        indices = jax.tree.map(lambda part: _share(part, whole, flat[0]), parts)
        errors, calls, failures = jax.tree.map(lambda part: 0 * part, indices), 0, 0
    else:
        if under_a_trace(subject.kernel, subject.inputs):
            raise InputError("Sobol indices by sampling cannot run under jit or grad.")
        scheme = Scheme(subject.inputs, second_order)
        default = (
            1024 if subject.is_black_box else np.clip(2**20 // scheme.evaluations, 2**12, 2**16)
        )
        if subject.surrogate is not None and (work := subject.surrogate.fitted.work):
            default = min(default, max(_MOST_WORK // (work * scheme.evaluations), 512))
        size = design.replicate_size(default if n is None else n)
        sums, pivot, failures = _sample(subject, scheme, size, key, progress)
        whole, indices, errors = _ratios(sums, pivot.ravel(), scheme)
        shape, calls = pivot.shape, size * design.REPLICATES * scheme.evaluations

    def shaped(parts: Any) -> Indices:
        unknown = np.broadcast_to(np.nan, (width, width, *shape))
        return Indices(*(unknown if p is None else p.reshape(p.shape[:-1] + shape) for p in parts))

    notes = subject.notes(failures)
    if not is_traced(indices) and np.isnan(indices[0]).all():
        notes += (warn("The output is constant, so its Sobol indices are undefined."),)
    names, variance = subject.inputs.names, whole.reshape(shape)[()]
    return SobolIndices(names, *shaped(indices), variance, shaped(errors), calls, notes=notes)


def _share(part: Array, whole: Float[Array, " m"], mean: Float[Array, " m"]) -> Array:
    xp = backend(part, whole)
    varies = xp.broadcast_to(whole > (4 * np.finfo(float).eps * mean) ** 2, part.shape)
    whole = xp.broadcast_to(whole, part.shape)
    return xp.where(varies, part / xp.where(varies, whole, 1), np.nan)


def _sample(
    subject: Subject, scheme: Scheme, size: int, key: Key, progress: bool | None
) -> tuple[Sums, Float[np.ndarray, "*out"], int]:
    width, rows = len(subject.inputs), 4 * subject.rows_at_once() // scheme.evaluations
    totals: Sums | None = None
    pivot, failures = np.empty(0), 0
    with progress_bar("Sobol indices", size * design.REPLICATES, progress) as advance:
        for which, p in design.replicate_batches(2 * width, size, rows, key):
            y, failed = subject.evaluate(scheme.points(p.reshape(-1, 2 * width)).reshape(-1, width))
            failures += failed
            if totals is None:
                pivot = np.asarray(typical(y))
            sums = scheme.sums(np.reshape(y - pivot, (scheme.evaluations, *p.shape[:2], -1)))
            totals = totals or Sums(*(np.zeros((design.REPLICATES, *s.shape[1:])) for s in sums))
            for total, part in zip(totals, sums, strict=True):
                total[which] += part * (p.shape[1] / size)
            advance(p.shape[0] * p.shape[1])
    assert totals is not None
    return totals, pivot, failures


def _ratios(sums: Sums, pivot: Float[np.ndarray, " m"], scheme: Scheme) -> tuple[Any, Any, Any]:
    """The variance, the indices of all inputs, and their standard errors."""
    shift = sums.mean.mean(axis=0)
    variances = sums.square - 2 * shift * sums.mean + shift**2
    whole = variances.mean(axis=0)
    indices, errors = [], []
    for part in sums.first, sums.total, *([sums.second] if scheme.second_order else []):
        full = np.zeros((len(part), *[len(scheme.inputs)] * (part.ndim - 2), len(whole)))
        varying: Any = np.ix_(*[scheme.columns] * (part.ndim - 2))
        full[:, *varying] = part
        indices.append(_share(full.mean(axis=0), whole, pivot))
        # The error of a ratio, to first order.
        residual = full - indices[-1] * np.expand_dims(variances, tuple(range(1, part.ndim - 1)))
        errors.append(_share(design.standard_error(residual), whole, pivot))
    missing = [None] * (3 - len(indices))
    return whole, [*indices, *missing], [*errors, *missing]
