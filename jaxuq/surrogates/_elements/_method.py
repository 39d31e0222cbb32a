"""The multi-element method, and the assembly of its surrogate from the elements' fits."""

import dataclasses
import numbers
from dataclasses import KW_ONLY, dataclass

import numpy as np
from jaxtyping import Float

from jaxuq._core.errors import InputError, check_type
from jaxuq._core.linalg import cores_for_lapack
from jaxuq.design import SobolSequence, sample

from .._base import Blendable, Fitted, Fitter
from .._compressed import Compressed, CompressedFitter
from .._training import MOST_SEPARATE_OUTPUTS, TrainingData
from .._validation import HeldOut, Rows, shared_loadings
from ._adaptive import Splitter
from ._cuts import Cut, Partition, distinct_cuts
from ._nodes import Domain, Node
from ._regular import Splits, check_splits, regular_leaves
from ._surrogate import Piecewise

_DRAWS, _NEAREST_DRAWS = 2**15, 64
# The vote of a cut's surfaces is weighted by distance, so it is surer than a count would be.
_OVERCONFIDENCE = 1.5


@dataclass(frozen=True)
class MultiElement(Blendable):
    """`method` in each part of a partition: the choice for kinks, jumps and many runs.

    By default it cuts along kinks and jumps, and then where the error is, until that is under
    `goal` of the variance or cutting stops paying. `splits` asks for a regular partition: cells for
    each input, for the most influential few, by name, or in all.
    """

    method: Blendable
    splits: Splits | None = None
    _: KW_ONLY
    goal: float = 1e-7

    def __post_init__(self) -> None:
        check_type("method", self.method, Blendable, "uq.PCE() or uq.PCK()")
        if isinstance(self.method, MultiElement):
            raise InputError("method is the model of one element, so it cannot be a MultiElement.")
        if self.splits is not None:
            check_splits(self.splits)
        if not (isinstance(self.goal, numbers.Real) and 0 <= self.goal < 1):
            raise InputError(f"goal must be an error between 0 and 1, not {self.goal!r}.")

    @property
    def stochastic(self) -> bool:  # type: ignore[override]
        return self.method.stochastic

    def sketch(self) -> "MultiElement":
        return dataclasses.replace(self, method=self.method.sketch())

    def fitter(self, data: TrainingData, rng: np.random.Generator) -> Fitter:
        if isinstance(inner := self.method, Compressed):
            outer = dataclasses.replace(
                inner, method=dataclasses.replace(self, method=inner.method)
            )
            return CompressedFitter(outer, data, rng, shared=True)
        if data.means.shape[1] > MOST_SEPARATE_OUTPUTS and data.given_block is None:
            return CompressedFitter(Compressed(self, tolerance=self.goal), data, rng, True)
        with cores_for_lapack():
            return PiecewiseFitter(self, data, rng)


class PiecewiseFitter(Fitter):
    def __init__(self, options: MultiElement, data: TrainingData, rng: np.random.Generator) -> None:
        self._data, self._domain = data, Domain(data, rng)
        method, self._notes = options.method.for_elements(), data.notes
        if options.splits is None:
            splitter = Splitter(method.sketch(), options.goal, len(self._domain.z))
            self.leaves = splitter.leaves(self._domain.root())
        else:
            self.leaves, notes = regular_leaves(self._domain, options.splits)
            self._notes += notes
        self._fitters = [leaf.fitter(method) for leaf in self.leaves]
        self._partition = Partition.of([leaf.path for leaf in self.leaves], len(self._domain.z))
        self._held: list[list[HeldOut]] = [[] for _ in self.leaves]
        self._shares = self._site_weights()
        self.is_noisy = any(fitter.is_noisy for fitter in self._fitters)
        self.varying_noise = any(fitter.varying_noise for fitter in self._fitters)

    def _site_weights(self) -> list[Float[np.ndarray, " rows"]]:
        """At a site, only the elements that train on it take part."""
        z, count = self._domain.z, len(self._data.sites)
        weights = [
            np.asarray(Partition.of([leaf.path], len(z)).weights(z[:, leaf.rows]))[0]
            for leaf in self.leaves
        ]
        total = np.bincount(
            np.concatenate([leaf.rows for leaf in self.leaves]), np.concatenate(weights), count
        )
        return [own / total[leaf.rows] for own, leaf in zip(weights, self.leaves, strict=True)]

    def hopeful_residuals(self) -> Float[np.ndarray, "s m"]:
        residuals = np.zeros(self._data.means.shape)
        for leaf, fitter, shares in zip(self.leaves, self._fitters, self._shares, strict=True):
            residuals[leaf.rows] += shares[:, None] * fitter.hopeful_residuals()
        return residuals

    def predict(self, train: Rows, test: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The cuts stay. `surrogate` counts the doubt about where edges lie."""
        y = self._data.means
        mean, variance = np.zeros((2, *y.shape))
        for leaf, fitter, shares, held in zip(
            self.leaves, self._fitters, self._shares, self._held, strict=True
        ):
            known = np.flatnonzero(np.isin(leaf.rows, train))
            new = np.flatnonzero(np.isin(leaf.rows, test) & (shares > 0))
            if not len(new):
                continue
            sites = leaf.rows[new]
            if len(known) < 2:  # the fold took the element's runs, so its neighbours' mean serves
                own, spread = y[train].mean(axis=0)[None], y[train].var(axis=0)[None]
            else:
                own, spread = fitter.predict(known, new)
                held.append(HeldOut(np.full(len(new), len(held)), new, y[sites] - own, spread))
            mean[sites] += shares[new, None] * own
            variance[sites] += shares[new, None] * spread
        return mean[test], variance[test]

    def surrogate(self, held_out: HeldOut | None) -> Piecewise:
        data, elements = self._data, []
        squared_error = np.full(data.means.shape[1], np.nan)
        if held_out is not None:
            squared_error = np.mean(held_out.residuals**2, axis=0) + data.within + self._at_edges()
        for leaf, fitter, held in zip(self.leaves, self._fitters, self._held, strict=True):
            own = HeldOut.joined(held) if held_out is not None and held else None
            elements.append(fitter.surrogate(own))
            if own is not None:
                squared_error += (
                    _in_the_tails(leaf, elements[-1], own) * len(leaf.own) / len(data.sites)
                )
        residuals = self.hopeful_residuals() if held_out is None else held_out.residuals
        return Piecewise(
            inputs=data.inputs,
            coordinates=self._domain.coordinates,
            partition=self._partition,
            elements=tuple(elements),
            rows=tuple(leaf.runs for leaf in self.leaves),
            centre=data.means.mean(axis=0),
            loadings=shared_loadings(residuals),
            region=data.region.known_only_at(data.inputs, range(len(data.inputs))),
            borders=tuple(cut.kind for cut in distinct_cuts([leaf.path for leaf in self.leaves])),
            run_count=len(data.y),
            output_names=data.output_names,
            notes=self._notes,
            **data.errors(squared_error),
        )

    def _at_edges(self) -> Float[np.ndarray, " m"]:
        """The chance that a new point lies where an edge may be, times the step there."""
        data, error = self._data, np.zeros(self._data.means.shape[1])
        edges = {
            id(cut): (cut, leaf.path[:depth])
            for leaf in self.leaves
            for depth, (cut, _) in enumerate(leaf.path)
            if cut.step
        }
        if not edges:
            return error
        z = np.asarray(
            self._domain.coordinates(sample(data.inputs, _DRAWS, SobolSequence(), key=0))
        )
        for cut, path in edges.values():
            inside = np.asarray(Partition.of([path], len(z)).weights(z))[0] > 0.5
            error += _doubt(cut, z[:, inside]) / _DRAWS * cut.step * data.output_variance
        return error


def _doubt(cut: Cut, z: Float[np.ndarray, "k n"]) -> float:
    """The sum of w (1 - w) for the weight w of a side. A band too thin to be hit is widened."""
    middle = cut.rows.mean(axis=0)
    for factor in 4.0 ** np.arange(16):
        wider = cut._replace(rows=middle + factor * (cut.rows - middle))
        weights = np.asarray(Partition.of([((wider, 1),)], len(z)).weights(z))[0]
        if np.count_nonzero(doubts := weights * (1 - weights)) >= min(_NEAREST_DRAWS, len(doubts)):
            break
    return _OVERCONFIDENCE * doubts.sum() / factor


def _in_the_tails(
    leaf: Node, element: Fitted, held_out: HeldOut
) -> Float[np.ndarray, " m"] | float:
    """What an element counts beyond its held-out runs, if its box is its shape and has a tail."""
    bounded = all(np.isfinite(end) for each in element.inputs.marginals for end in each.support)
    if bounded or any(cut.is_oblique for cut, _ in leaf.path):
        return 0.0
    counted = np.ravel(element.output_errors) * leaf.data.output_variance - leaf.data.within
    return np.maximum(counted - np.mean(held_out.residuals**2, axis=0), 0)
