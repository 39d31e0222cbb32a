"""Active subspaces: the directions along which a model changes most."""

import numbers
from typing import TYPE_CHECKING, Any

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jaxuq import design
from jaxuq._core.arrays import Array
from jaxuq._core.errors import InputError, check_count, check_level, warn
from jaxuq._core.progress import progress_bar
from jaxuq._core.random import Key
from jaxuq._core.results import Interval, Result, frame
from jaxuq.inputs import Inputs, as_points
from jaxuq.surrogates import jointly

from . import _sampling
from ._gradients import Gradients
from ._scales import centre_and_scale, of_each

if TYPE_CHECKING:
    import pandas as pd

_LEAST_KEPT = 20
_MOST_VALUES = 2**27

# Matrices F, one for each replicate, whose F'F is that replicate's mean of gradient products.
Factors = Float[np.ndarray, "r rows d"]


class ActiveSubspace(Result):
    """The leading eigenpairs of E[g g'], for the gradient g in `(x - centre) / scale`.

    An eigenvalue is the mean square slope along its column of `directions`, and `total` is the sum
    of all of them. Several outputs add their matrices. `activity` shares the first `dimension`
    eigenvalues among the inputs.
    """

    names: tuple[str, ...] = eqx.field(static=True)
    eigenvalues: Float[Array, " k"]
    directions: Float[Array, "d k"]
    total: Float[Array, ""]
    dimension: int = eqx.field(static=True)
    activity: Float[Array, " d"]
    centre: Float[Array, " d"]
    scale: Float[Array, " d"]
    standard_error: Float[Array, " k"]
    calls: int = eqx.field(static=True)

    def project(self, x: Any, dimension: int | None = None) -> Float[Array, "*n dimension"]:
        """Coordinates along the first `dimension` directions. It works under jit and grad."""
        count = self.dimension if dimension is None else check_count("dimension", dimension)
        if count > len(self.eigenvalues):
            raise InputError(f"dimension must be at most {len(self.eigenvalues)}, not {count}.")
        x = as_points(x, self.names)
        divisor = self.scale + (self.scale == 0)
        centred = x - self.centre.reshape((1,) * (x.ndim - 1) + (-1,))
        return centred @ (self.directions[:, :count] / divisor[:, None])

    def interval(self, level: float = 0.95) -> Interval:
        """The confidence interval on the eigenvalues."""
        check_level(level)
        low, high = design.confidence_interval(self.eigenvalues, self.standard_error, level)
        return Interval(np.maximum(low, 0), high)

    # By identity, since jax.jit(result.project) hashes the result and arrays have no hash.
    def __hash__(self) -> int:
        return id(self)

    def __eq__(self, other: object) -> bool:
        return self is other

    def _title(self) -> str:
        return f"Active subspace of dimension {self.dimension}, from {self.calls:,} gradients"

    def to_pandas(self) -> "pd.DataFrame":
        leading = np.abs(self.directions).argmax(axis=0)
        columns: dict[str, Any] = {
            "eigenvalue": self.eigenvalues,
            "error": self.standard_error,
            "cumulative_share": np.cumsum(self.eigenvalues) / (self.total or np.nan),
            "leading_input": [self.names[column] for column in leading],
        }
        return frame(columns, "direction", range(len(leading)), ())


def active_subspace(
    model: Any,
    inputs: Inputs | None = None,
    *,
    n: int | None = None,
    share: float = 0.99,
    key: Key = 0,
    on_failure: str | float = "raise",
    progress: bool | None = None,
) -> ActiveSubspace:
    """The directions in the standardised inputs that matter, from `n` gradients.

    The suggested `dimension` is the fewest directions that hold `share` of the mean square
    gradient. The result keeps those, and at least 20 if there are so many.
    """
    if not isinstance(share, numbers.Real) or not 0 < share < 1:
        raise InputError(f"share must lie between 0 and 1, such as 0.99, not {share!r}.")
    gradients = Gradients(model, inputs, on_failure, "Active subspaces")
    subject, joint = gradients.subject, gradients.inputs
    default = int(np.clip(2**20 // (len(joint) * gradients.size), 2**9, 2**14))
    size = _sampling.replicate_size(subject, n, default, gradients.passes)
    if design.REPLICATES * min(size * gradients.size, len(joint)) * len(joint) > _MOST_VALUES:
        raise InputError(
            f"The gradients of {gradients.size:,} outputs in {len(joint):,} inputs at n = "
            f"{size * design.REPLICATES:,} points would take over 1 GB. Give a smaller n."
        )
    centre, scale = of_each(centre_and_scale, joint).T
    factors = _factors(gradients, scale, size, key, progress)
    eigenvalues, directions = _leading(factors, _LEAST_KEPT, share)
    total = np.vdot(factors, factors) / len(factors)
    dimension = _holding(share * total, eigenvalues)

    # Directions fitted to a sample flatter it, by about half of what they lose on another.
    halves = np.split(factors, 2)
    unseen = [
        _square_slopes(other, _leading(half, len(eigenvalues))[1]).mean(axis=0)
        for half, other in (halves, halves[::-1])
    ]
    crossed = np.zeros_like(eigenvalues)
    crossed[: len(unseen[0])] = np.mean(unseen, axis=0)
    spread = design.standard_error(_square_slopes(factors, directions))
    errors = np.hypot(spread, (eigenvalues - crossed) / 2)

    notes = subject.notes(gradients.failures)
    if not total:
        notes += (warn("Every derivative is zero, so no direction is active."),)
    elif subject.has_jumps or gradients.failures:
        notes += (warn("The model jumps, which its derivatives do not show."),)
    if total and (held := crossed[:dimension].sum() / total) < share - max(0.05, 1 - share):
        notes += (
            warn(
                f"Directions found from half of the gradients hold only {held:.0%} of the other "
                "half, so the subspace is larger than it seems. Give a larger n."
            ),
        )
    activity = directions[:, :dimension] ** 2 @ eigenvalues[:dimension]
    found = eigenvalues, directions, total, dimension, activity
    calls = size * design.REPLICATES
    return ActiveSubspace(joint.names, *found, centre, scale, errors, calls, notes=notes)


def _factors(
    gradients: Gradients, scale: Float[np.ndarray, " d"], size: int, key: Key, progress: bool | None
) -> Factors:
    """The gradients themselves, until a d x d triangle would be smaller."""
    width, inputs = len(scale), gradients.inputs
    factors = [np.empty((0, width))] * design.REPLICATES
    label = "Active subspace"
    with (
        jointly(gradients.subject, label, key, n=size),
        progress_bar(label, size * design.REPLICATES, progress) as advance,
    ):
        for which, p in design.replicate_batches(width, size, gradients.rows_at_once, key):
            slopes = gradients.at(np.asarray(inputs.from_uniform(p.reshape(-1, width))))[1]
            fresh = slopes.reshape(len(p), -1, width) * (scale / size**0.5)
            joined = np.concatenate([np.stack(factors[which]), fresh], axis=1)
            factors[which] = np.linalg.qr(joined, mode="r") if joined.shape[1] > width else joined
            advance(p.shape[0] * p.shape[1])
    return np.stack(factors)


def _leading(
    factors: Factors, least: int, share: float = 0.0
) -> tuple[Float[np.ndarray, " k"], Float[np.ndarray, "d k"]]:
    """At least `least` eigenpairs and enough to hold `share`, from the smaller Gram matrix."""
    rows = factors.reshape(-1, factors.shape[-1])
    wide = len(rows) < rows.shape[1]
    values, vectors = np.linalg.eigh((rows @ rows.T if wide else rows.T @ rows) / len(factors))
    values = np.maximum(values[::-1], 0)
    count = max(least, _holding(share * values.sum(), values))
    vectors = vectors[:, ::-1][:, :count]
    if wide:
        # Normalising would not do, since past the rank these are rounding errors.
        vectors = np.linalg.qr(rows.T @ vectors)[0]
    largest = np.take_along_axis(vectors, abs(vectors).argmax(axis=0)[None], axis=0)
    return values[:count], vectors * np.sign(largest)


def _holding(wanted: float, eigenvalues: Float[np.ndarray, " k"]) -> int:
    return min(int(np.searchsorted(np.r_[0, np.cumsum(eigenvalues)], wanted)), len(eigenvalues))


def _square_slopes(
    factors: Factors, directions: Float[np.ndarray, "d k"]
) -> Float[np.ndarray, "r k"]:
    return ((factors @ directions) ** 2).sum(axis=1)
