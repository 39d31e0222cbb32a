"""The multi-element method, and the assembly of its surrogate from the elements' fits."""

import dataclasses
import numbers
from dataclasses import KW_ONLY, dataclass

import numpy as np
from jaxtyping import Float

from jaxuq._core.errors import InputError
from jaxuq._core.linalg import cores_for_lapack

from .._base import Blendable, Fitter
from .._compressed import Compressed, CompressedFitter
from .._nested import Nested, Wrapper
from .._training import MOST_SEPARATE_OUTPUTS, TrainingData
from .._validation import HeldOut, Rows, shared_loadings
from ._adaptive import NEGLIGIBLE, Splitter
from ._cuts import Partition, distinct_cuts, weight_of
from ._doubt import error_at_edges, error_in_tails
from ._nodes import Domain, Node
from ._regular import Splits, check_splits, regular_leaves
from ._surrogate import Piecewise


@dataclass(frozen=True)
class MultiElement(Wrapper):
    """`method` in each part of a partition: the choice for kinks, jumps and many runs.

    By default it cuts along kinks and jumps, and then where the error is, until that is under
    `goal` of the variance or cutting stops paying. `splits` asks for a regular partition: cells for
    each input, for the most influential few, by name, or in all.
    """

    splits: Splits | None = None
    _: KW_ONLY
    goal: float = 1e-7

    def __post_init__(self) -> None:
        super().__post_init__()
        self.method.for_elements()
        if self.splits is not None:
            check_splits(self.splits)
        if not (isinstance(self.goal, numbers.Real) and 0 <= self.goal < 1):
            raise InputError(f"goal must be an error between 0 and 1, not {self.goal!r}.")

    def for_elements(self) -> Blendable:
        raise InputError("method is the model of one element, so it cannot be a MultiElement.")

    def sketch(self) -> "MultiElement":
        return dataclasses.replace(self, method=self.method.for_elements().sketch())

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
        sketch, width = method.sketch(), len(self._domain.z)
        least = max(method.least_runs(width), 2 * width + 2, 6)
        if options.splits is None:
            splitter = Splitter(sketch, options.goal, width, least)
            self.leaves = splitter.leaves(self._domain.root())
        else:
            self.leaves, notes = regular_leaves(self._domain, options.splits, least)
            self._notes += notes
        fitters = _fitters(self.leaves, sketch, method, options.goal * len(data.sites))
        self._partition = Partition.of([leaf.path for leaf in self.leaves], len(self._domain.z))
        self._inner = list(map(Nested, fitters, (leaf.data for leaf in self.leaves)))
        self._shares = self._site_weights()
        self.take_findings(*fitters)
        self.has_jumps = any(cut.kind == "jump" for leaf in self.leaves for cut, _ in leaf.path)

    def _site_weights(self) -> list[Float[np.ndarray, " rows"]]:
        """At a site, only the elements that train on it take part."""
        z, count = self._domain.z, len(self._data.sites)
        weights = [weight_of(leaf.path, z[:, leaf.rows]) for leaf in self.leaves]
        total = np.bincount(
            np.concatenate([leaf.rows for leaf in self.leaves]), np.concatenate(weights), count
        )
        return [own / total[leaf.rows] for own, leaf in zip(weights, self.leaves, strict=True)]

    def hopeful_residuals(self) -> Float[np.ndarray, "s m"]:
        residuals = np.zeros(self._data.means.shape)
        for leaf, inner, shares in zip(self.leaves, self._inner, self._shares, strict=True):
            residuals[leaf.rows] += shares[:, None] * inner.fitter.hopeful_residuals()
        return residuals

    def predict(self, train: Rows, test: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The cuts stay. `surrogate` counts the doubt about where edges lie."""
        y = self._data.means
        mean, variance = np.zeros((2, *y.shape))
        for leaf, inner, shares in zip(self.leaves, self._inner, self._shares, strict=True):
            known = np.flatnonzero(np.isin(leaf.rows, train))
            new = np.flatnonzero(np.isin(leaf.rows, test) & (shares > 0))
            if not len(new):
                continue
            sites = leaf.rows[new]
            if len(known) < 2:  # the fold took the element's runs, so its neighbours' mean serves
                own, spread = y[train].mean(axis=0)[None], y[train].var(axis=0)[None]
            else:
                with cores_for_lapack():
                    own, spread = inner.predict(known, new)
            mean[sites] += shares[new, None] * own
            variance[sites] += shares[new, None] * spread
        return mean[test], variance[test]

    def surrogate(self, held_out: HeldOut | None) -> Piecewise:
        data, elements = self._data, []
        residuals = self.hopeful_residuals() if held_out is None else held_out.residuals
        squared_error = np.full(data.means.shape[1], np.nan)
        if held_out is not None:
            squared_error = np.mean(residuals**2, axis=0) + data.within
        for leaf, inner in zip(self.leaves, self._inner, strict=True):
            element, own = inner.surrogate(held_out is not None)
            elements.append(element)
            if own is not None:
                squared_error += error_in_tails(leaf, element, own)
        if held_out is not None:
            squared_error += error_at_edges(self._domain, self.leaves, elements)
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


def _fitters(leaves: list[Node], sketch: Blendable, method: Blendable, goal: float) -> list[Fitter]:
    """The full method where the error is. Elements that hardly add to it keep their sketch."""
    errors = np.array([leaf.misses(sketch).sum() for leaf in leaves])
    order, methods = np.argsort(-errors, kind="stable"), [sketch] * len(leaves)
    for done, number in enumerate(order):
        if done and errors[order[done:]].sum() < max(NEGLIGIBLE * errors[order[:done]].sum(), goal):
            break
        methods[number], errors[number] = method, leaves[number].misses(method).sum()
    return [leaf.fitter(own) for leaf, own in zip(leaves, methods, strict=True)]
