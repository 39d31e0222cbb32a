"""Curves and fields as a few principal components, around any method."""

import dataclasses
import numbers
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Bool, Float, Int

from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array, typical
from jaxuq._core.errors import InputError, check_count
from jaxuq._core.evaluate import Kernel
from jaxuq.inputs import Inputs

from ._base import Fitted, Fitter, remembered
from ._expansion import Expansion
from ._nested import Nested, Wrapper
from ._prediction import Prediction
from ._sites import variances_of_rows
from ._training import TrainingData, by_size, default_names
from ._validation import HeldOut, Rows, shared_loadings

_FOLDS = 5
# The components are found from at most this many runs, and then judged on others.
_MOST_RUNS = 4000


@dataclass(frozen=True)
class Compressed(Wrapper):
    """`method` on the principal components of the outputs: the choice for curves and fields.

    It keeps `rank` components, or as many as leave out a share `tolerance` of the variance. What
    is left out counts in `error` and in each prediction's variance.
    """

    rank: int | None = None
    tolerance: float = 1e-6

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rank is not None:
            check_count("rank", self.rank)
        if not (isinstance(self.tolerance, numbers.Real) and 0 <= self.tolerance < 1):
            raise InputError(f"tolerance must lie between 0 and 1, not {self.tolerance!r}.")

    def for_elements(self) -> "Compressed":
        return dataclasses.replace(self, method=self.method.for_elements())

    @property
    def reduces(self) -> bool:  # type: ignore[override]
        return self.method.reduces

    def fitter(self, data: TrainingData, rng: np.random.Generator) -> Fitter:
        return CompressedFitter(self, data, rng, shared=False)


def _components(y: Float[np.ndarray, "s m"]) -> tuple[np.ndarray, Float[np.ndarray, "r m"]]:
    _, values, vectors = np.linalg.svd(y - typical(y), full_matrices=False)
    # Signs by a rule that rounding does not change.
    signs = np.where(vectors @ np.cos(np.arange(y.shape[1])) < 0, -1, 1)
    return values**2, vectors * signs[:, None]


def _useful_rank(y: Float[np.ndarray, "s m"]) -> int:
    """With more outputs than runs, later components may describe only those runs' own noise."""
    train, test = np.split(y, [len(y) - len(y) // _FOLDS])
    if len(y) >= y.shape[1] or len(test) < 2:
        return len(y)
    new = test - typical(train)
    lost = (new**2).sum() - np.cumsum(((new @ _components(train)[1].T) ** 2).sum(axis=0))
    if lost[-1] < 1e-12 * (new**2).sum():
        return len(y)
    return int(np.argmax(lost <= 1.5 * lost[-1])) + 1


def _basis(
    options: Compressed, y: Float[np.ndarray, "s m"], block: Int[np.ndarray, " m"]
) -> tuple[Float[np.ndarray, "r m"], Int[np.ndarray, " r"]]:
    """Each block of outputs has components of its own, so that large units cannot drown small."""
    rows, left, owner = [], [], []
    for number in range(block.max() + 1):
        values, vectors = _components(y[:, block == number])
        rows.append(np.zeros((len(values), len(block))))
        rows[-1][:, block == number] = vectors
        left.append(np.cumsum(values[::-1])[::-1] / (values.sum() or np.inf))
        if options.rank is None:
            left[-1][_useful_rank(y[:, block == number]) :] = 0
        owner.append(np.full(len(values), number))
    shares = np.concatenate(left)
    rank = options.rank or np.count_nonzero(shares > max(options.tolerance, 1e-24))
    kept = np.sort(np.argsort(-shares, kind="stable")[: max(int(rank), 1)])
    return np.vstack(rows)[kept], np.concatenate(owner)[kept]


class CompressedFitter(Fitter):
    """With `shared`, the components of a block of outputs also share their structure."""

    def __init__(
        self, options: Compressed, data: TrainingData, rng: np.random.Generator, shared: bool
    ) -> None:
        self._data, self._rows = data, rng.permutation(len(data.sites))[:_MOST_RUNS]
        self._offset = np.asarray(typical(data.means))
        # A few outputs are each a block, which would leave nothing to compress.
        few = len(data.block) == data.block.max() + 1
        self._block = by_size(data.output_variance**0.5) if few else data.block
        self._basis, self._owner = _basis(options, data.means[self._rows], self._block)
        self._centred = data.y.reshape(len(data.y), -1) - self._offset
        self._scores = data.changed(
            y=self._centred @ self._basis.T,
            output_names=default_names(len(self._basis)),
            is_components=True,
            noise=None if data.noise is None else data.noise @ self._basis.T**2,
            given_block=np.unique(self._owner, return_inverse=True)[1] if shared else None,
        )
        fitter = options.method.fitter(self._scores, rng)
        self._inner = Nested(fitter, self._scores)
        self.take_findings(fitter)
        self._dropped = data.means - self._offset - self._scores.means @ self._basis

    def hopeful_residuals(self) -> Float[np.ndarray, "s m"]:
        return self._inner.fitter.hopeful_residuals() @ self._basis + self._dropped

    def predict(self, train: Rows, test: Rows) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = self._inner.predict(train, test)
        # Where variances lack a factor, the components' own give them their proportions.
        return self._offset + mean @ self._basis, variance @ self._basis**2

    def _unseen_shapes(self) -> Float[np.ndarray, "h m"]:
        """What components lose of runs that did not shape them, which is more than of the rest."""
        y, fold = self._data.means[self._rows], np.arange(len(self._rows)) % _FOLDS
        lost = np.zeros(y.shape)
        for left in range(min(_FOLDS, len(y))):
            for number in range(self._block.max() + 1):
                out, own = fold == left, self._block == number
                train = y[np.ix_(~out, own)]
                basis = _components(train)[1][: np.count_nonzero(self._owner == number)]
                new = y[np.ix_(out, own)] - typical(train)
                lost[np.ix_(out, own)] = new - new @ basis.T @ basis
        return lost

    def surrogate(self, held_out: HeldOut | None) -> "CompressedSurrogate":
        data, basis, scores = self._data, self._basis, self._scores
        inner, own = self._inner.surrogate(held_out is not None)
        misses = own.residuals if own else self._inner.fitter.hopeful_residuals()
        lost = self._unseen_shapes() if held_out else self._dropped
        truncation, spread = np.mean(lost**2, axis=0), np.mean(misses**2, axis=0)
        # The components' errors are correlated, which changes each output's share of them.
        gain = np.mean((misses[:_MOST_RUNS] @ basis) ** 2, axis=0) / (spread @ basis**2 + 1e-300)
        within = variances_of_rows(
            self._centred - scores.y @ basis, self._dropped, data.site_of_row
        )[1]
        squared_error = np.ravel(inner.output_errors) * scores.output_variance @ basis**2
        count = min(len(lost), len(misses))
        return CompressedSurrogate(
            inputs=data.inputs,
            scores=inner,
            expansion=Components(self._offset, basis, gain, truncation, within),
            loadings=shared_loadings(misses[:count] @ basis + lost[:count]),
            run_count=len(data.y),
            output_names=data.output_names,
            notes=inner.notes,
            **data.errors(squared_error * gain + truncation + within),
        )


@storable
class Components(eqx.Module):
    offset: Float[Array, " m"]
    basis: Float[Array, "r m"]
    gain: Float[Array, " m"]  # on the variance that independent components would give
    truncation: Float[Array, " m"]
    within: Float[Array, " m"]  # the scatter of repeated rows that the components leave out

    def outputs(self, scores: Float[Array, "n r"]) -> Float[Array, "n m"]:
        return self.offset[None] + scores @ self.basis

    def variances(self, of_scores: Float[Array, "n r"]) -> Float[Array, "n m"]:
        return of_scores @ (self.basis**2 * self.gain[None])


@storable
class CompressedSurrogate(Fitted):
    """What `fit(Compressed(method), ...)` returns. `scores` is the surrogate of the components."""

    inputs: Inputs
    scores: Fitted
    expansion: Components
    loadings: Float[Array, "m rank"]
    error: Any
    output_errors: Float[Array, "*out"]
    run_count: int = eqx.field(static=True)
    output_names: tuple[str, ...] = eqx.field(static=True)
    notes: tuple[str, ...] = eqx.field(static=True)

    @property
    def components(self) -> Float[Array, "rank *out"]:
        return self.expansion.basis.reshape(-1, *self.output_errors.shape)

    @property
    def work(self) -> int:
        return self.scores.work

    @property
    def is_stochastic(self) -> bool:
        return self.scores.is_stochastic

    def resampled(self) -> "CompressedSurrogate | None":
        scores: Any = self.scores.resampled()
        return scores and dataclasses.replace(self, inputs=scores.inputs, scores=scores)

    def polynomial(self) -> Expansion | None:
        if (terms := self.scores.polynomial()) is None:
            return None
        first = np.arange(len(terms.indices))[:, None] == 0
        flat = terms.coefficients @ self.expansion.basis + first * self.expansion.offset[None]
        return dataclasses.replace(terms, coefficients=flat.reshape(-1, *self.output_errors.shape))

    @remembered
    def mean_kernel(self) -> Kernel:
        return Partial(_mean, self.expansion, self.output_errors, self.scores.mean_kernel())

    @remembered
    def prediction_kernel(self) -> Kernel:
        parts = self.expansion, self.loadings, self.output_errors
        return Partial(_prediction, *parts, self.scores.prediction_kernel())

    def is_outside(self, x: Float[np.ndarray, "n d"]) -> Bool[Array, " n"]:
        return self.scores.is_outside(x)

    def refit(self, y: Float[Array, "n *out"]) -> "CompressedSurrogate":
        """The same components for new outputs, which they must suit; fit for jit, vmap and grad."""
        rows, old = self._new_outputs(y, self.run_count), self.expansion
        offset = typical(rows)
        scores = (rows - offset[None]) @ old.basis.T
        lost = ((rows - offset[None] - scores @ old.basis) ** 2).mean(axis=0)
        expansion = Components(offset, old.basis, old.gain, lost, 0 * lost)
        return self._unvalidated(scores=self.scores.refit(scores), expansion=expansion)

    def describe(self) -> str:
        return f"{len(self.expansion.basis)} principal components by {self.scores.describe()}"


def _mean(
    expansion: Components, like: Float[Array, "*out"], scores: Kernel, x: Float[Array, "n d"]
) -> Float[Array, "n *out"]:
    return expansion.outputs(scores(x)).reshape(len(x), *like.shape)


def _prediction(
    expansion: Components,
    loadings: Float[Array, "m rank"],
    like: Float[Array, "*out"],
    scores: Kernel,
    x: Float[Array, "n d"],
) -> Prediction:
    part = scores(x)
    return Prediction.of(
        expansion.outputs(part.mean),
        expansion.variances(part.variance) + expansion.truncation[None],
        expansion.variances(part.noise_variance) + expansion.within[None],
        loadings,
        like.shape,
        part.outside,
    )
