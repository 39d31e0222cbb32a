"""What the sampled measures share: their checks, their loop, and shares with standard errors."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxuq import design
from jaxuq._core.arrays import Array, backend, typical
from jaxuq._core.errors import InputError
from jaxuq._core.evaluate import under_a_trace
from jaxuq._core.progress import progress_bar
from jaxuq._core.random import Key, generator
from jaxuq.inputs import GaussianCopula, Inputs
from jaxuq.surrogates import Subject, jointly

from ._conditionals import Conditionals, Independent, Redrawn
from ._gaussian import Gaussian
from ._neighbours import Neighbours

# About two seconds of a slow surrogate, whose own error would swamp a finer estimate.
_MOST_WORK = 2**31


def subject_of(model: Any, inputs: Inputs | None, on_failure: str | float) -> Subject:
    subject = Subject(model, inputs, on_failure)
    if on_failure == "drop":
        raise InputError("Leaving out failures would bias the indices. Give on_failure a value.")
    return subject


def require_concrete(subject: Subject, measures: str) -> None:
    if under_a_trace(subject.kernel, subject.inputs):
        raise InputError(f"{measures} by sampling cannot run under jit or grad.")


def needs_neighbours(inputs: Inputs) -> bool:
    return inputs.copula is not None and not isinstance(inputs.copula, GaussianCopula)


def conditionals_of(inputs: Inputs, key: Key) -> Conditionals:
    if inputs.copula is None:
        return Independent(inputs)
    rng = generator(key).spawn(1)[0]
    if isinstance(inputs.copula, GaussianCopula):
        return Gaussian(inputs, np.asarray(inputs.copula.correlation), rng)
    return Neighbours(inputs, rng)


def replicate_size(subject: Subject, n: int | None, default: int, evaluations: int) -> int:
    """The base points in each replicate. The default gives way to a model that is slow."""
    if subject.is_black_box:
        default = 1024
    if subject.surrogate is not None and (work := subject.surrogate.fitted.work):
        default = min(default, max(_MOST_WORK // (work * evaluations), 512))
    return design.replicate_size(default if n is None else n)


def base_points(inputs: Inputs, evaluations: int) -> int:
    """The default for pick and freeze. A draw from neighbours costs many copula densities."""
    if needs_neighbours(inputs):
        return int(np.clip(2**16 // evaluations, 2**11, 2**14))
    return int(np.clip(2**20 // evaluations, 2**12, 2**16))


def replicate_means(
    means: Callable[[Float[np.ndarray, "r n width"]], Any],
    width: int,
    size: int,
    rows: int,
    key: Key,
    label: str,
    progress: bool | None,
) -> Any:
    """Each replicate's mean of a pytree, which `means` gives for at most `rows` points at once."""
    totals = None
    with progress_bar(label, size * design.REPLICATES, progress) as advance:
        for which, p in design.replicate_batches(width, size, rows, key):
            parts, structure = jax.tree.flatten(means(p))
            totals = totals or [np.zeros((design.REPLICATES, *part.shape[1:])) for part in parts]
            for total, part in zip(totals, parts, strict=True):
                total[which] += part * (p.shape[1] / size)
            advance(p.shape[0] * p.shape[1])
    assert totals is not None
    return jax.tree.unflatten(structure, totals)


class Outputs:
    """A model's flat outputs about a common pivot, so that an offset costs no digits."""

    def __init__(self, subject: Subject) -> None:
        self.subject, self.failures = subject, 0
        self._pivot: Any = None

    def __call__(self, x: Float[np.ndarray, "*n d"]) -> Float[np.ndarray, "*n m"]:
        y, failed = self.subject.evaluate(x.reshape(-1, x.shape[-1]))
        self.failures += failed
        return self.centred(np.asarray(y)).reshape(*x.shape[:-1], -1)

    def centred(self, y: Float[np.ndarray, "n *out"]) -> Float[np.ndarray, "n *out"]:
        if self._pivot is None:
            self._pivot = np.asarray(typical(y))
        return y - self._pivot

    @property
    def pivot(self) -> Float[np.ndarray, "*out"]:
        return self._pivot


class PickAndFreeze(abc.ABC):
    """An estimator from two joint samples, A and B, and from A with some inputs drawn afresh."""

    evaluations: int

    def __init__(self, conditionals: Conditionals) -> None:
        self.conditionals, self.inputs = conditionals, conditionals.inputs

    @abc.abstractmethod
    def means(self, outputs: Outputs, p: Float[np.ndarray, "r n 2*d"]) -> Any:
        """Each replicate's means over these points."""

    def sample(
        self, outputs: Outputs, size: int, key: Key, label: str, progress: bool | None
    ) -> Any:
        rows = 4 * outputs.subject.rows_at_once() // self.evaluations
        width = 2 * len(self.inputs)
        with jointly(outputs.subject, label, key, n=(size, self.evaluations)):
            return replicate_means(
                lambda p: self.means(outputs, p), width, size, rows, key, label, progress
            )

    def evaluated(self, outputs: Outputs, redrawn: Redrawn) -> Float[np.ndarray, "2+s r g n m"]:
        return outputs(self.conditionals.values(redrawn.points))


def conditional_variances(
    y: Float[np.ndarray, "evaluations r g n m"], redrawn: Redrawn
) -> tuple[Float[np.ndarray, "s r g m"], Float[np.ndarray, "s r g m"]]:
    """Jansen's estimate of E[Var(Y | held)], and the part of it that rests on rough draws."""
    squares = (y[2:] - y[0]) ** 2 / 2
    variances = squares.mean(axis=3)
    if redrawn.rough is None:
        return variances, 0 * variances
    return variances, (squares * redrawn.rough[..., None]).mean(axis=3)


class Spread(NamedTuple):
    """Each replicate's mean and mean square of the centred outputs."""

    mean: Float[np.ndarray, "r m"]
    square: Float[np.ndarray, "r m"]

    @classmethod
    def of(cls, y: Float[np.ndarray, "copies r n m"]) -> "Spread":
        return cls(y.mean(axis=(0, 2)), (y**2).mean(axis=(0, 2)))

    @property
    def variances(self) -> Float[np.ndarray, "r m"]:
        shift = self.mean.mean(axis=0)
        return self.square - 2 * shift * self.mean + shift**2


def share(part: Array, whole: Float[Array, " m"], mean: Float[Array, " m"]) -> Array:
    """NaN where the output varies no more than rounding does."""
    xp = backend(part, whole)
    varies = xp.broadcast_to(whole > (4 * np.finfo(float).eps * mean) ** 2, part.shape)
    whole = xp.broadcast_to(whole, part.shape)
    return xp.where(varies, part / xp.where(varies, whole, 1), np.nan)


def share_and_error(
    parts: Float[np.ndarray, "r ... m"],
    variances: Float[np.ndarray, "r m"],
    pivot: Float[np.ndarray, "*out"],
    doubts: Float[np.ndarray, "r ... m"] | None = None,
) -> tuple[Float[Array, "... m"], Float[Array, "... m"]]:
    """The error is that of a ratio, to first order, and counts `doubts` as wholly unknown."""
    whole, mean = variances.mean(axis=0), pivot.ravel()
    shares = share(parts.mean(axis=0), whole, mean)
    residual = parts - shares * np.expand_dims(variances, tuple(range(1, parts.ndim - 1)))
    error = design.standard_error(residual)
    if doubts is not None:
        error = np.hypot(error, doubts.mean(axis=0))
    return shares, share(error, whole, mean)


def with_constants(parts: Float[np.ndarray, "r *v m"], inputs: Inputs) -> Float[np.ndarray, "..."]:
    """Values of the inputs that vary, among zeros for the others."""
    full = np.zeros((len(parts), *[len(inputs)] * (parts.ndim - 2), parts.shape[-1]))
    varying: Any = np.ix_(*[inputs.varying] * (parts.ndim - 2))
    full[:, *varying] = parts
    return full


def source(calls: int) -> str:
    return f"{calls:,} evaluations" if calls else "coefficients"
