"""Which regression functions a Kriging fit gets."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Int

from jaxuq import polynomials
from jaxuq._core.errors import InputError
from jaxuq._core.tracing import trace
from jaxuq.inputs import is_constant

from .._derived import output_shape
from .._pce import PCE
from .._terms import Noise, TermChooser
from .._training import TrainingData
from .._validation import Rows
from ._features import FunctionTrend, PolynomialTrend, Trend

if TYPE_CHECKING:
    from ._methods import KrigingOptions

_MOST_TERMS = 2000
_DEGREES = {"simple": -1, "ordinary": 0, "linear": 1, "quadratic": 2}


class Proposal(NamedTuple):
    """For terms that were chosen under a known noise, `charge` and `doubt` say what that cost."""

    trend: Trend
    charge: float | None = None
    doubt: float = 0.0


class TrendChooser:
    def __init__(
        self, options: "KrigingOptions", data: TrainingData, rng: np.random.Generator
    ) -> None:
        choice, self._optimal = options.trend, options.optimal
        self._terms = TermChooser.shared(choice, data, rng) if isinstance(choice, PCE) else None
        # What is known of the trend before any terms are chosen.
        self.plain: Trend = PolynomialTrend.complete(data, 0)
        count, width = data.sites.shape
        rows = count * (1 + len(data.along))
        if isinstance(choice, str):
            varying, degree = int((~is_constant(data.sites)).sum()), _DEGREES[choice]
            _check_size(math.comb(varying + max(degree, 0), varying), rows)
            self.plain = PolynomialTrend.complete(data, degree)
        elif not isinstance(choice, PCE):
            functions = trace(choice, (width,))
            self.plain = FunctionTrend(functions, 1 + math.prod(output_shape(functions, width)))
            _check_size(self.plain.size, count)
            for site in np.flatnonzero(~np.isfinite(self.plain(data.sites)).all(axis=1))[:1]:
                raise InputError(f"The trend is not finite at {data.sites[site].tolist()}.")
        elif self._terms and choice.solver == "ols" and choice.degree is not None:
            _check_size(len(self._terms.on(np.arange(count)).fit.expansion.indices), rows)

    def choose(self, rows: Rows, block: int, noise: Noise) -> Proposal:
        """A PCE's sparse terms, with the most telling first."""
        if (terms := self._terms) is None:
            return Proposal(self.plain)
        y = terms.y[:, terms.data.block == block]
        if noise is None:
            choice = terms.on(rows)
        else:
            noise = noise + 1e-12 * (y.var(axis=0).mean() or 1) + 1e-4 * np.median(noise)
            choice = terms.choose(rows, np.arange(len(rows)), terms.y[rows], noise)
        families, selection = choice.fit.expansion.families, choice.selections[block]
        indices = selection.indices if selection.core is None else selection.core
        own = np.searchsorted(rows, terms.subset(rows))
        rows, origin = rows[own], np.zeros((1, indices.shape[1]), np.int8)
        steps = choice.projector.steps and choice.projector.steps.take(own)
        table = np.asarray(terms.table(families, terms.data.sites[rows], steps))
        targets = terms.targets(rows, block, steps)[0]
        cost: list[Any] = []
        if noise is None or not self._optimal or not len(indices) or len(rows) < 5:
            order = polynomials.entry_order(table, indices, targets, terms.weights(noise, rows))
        else:
            start, indices = indices, _with_neighbours(terms, families, rows, indices)
            order, *cost = polynomials.probable_terms(
                table,
                indices,
                polynomials.positions(start, indices),
                targets,
                noise[rows] / y[rows].var(axis=0).mean(),
            )
        return Proposal(PolynomialTrend.of(families, np.vstack([origin, indices[order]])), *cost)


def _with_neighbours(
    terms: TermChooser, families: polynomials.Families, rows: Rows, indices: Int[np.ndarray, "k d"]
) -> Int[np.ndarray, "P d"]:
    method, order = terms.method, terms.order
    if method.degree is not None or method.q < 1:
        return indices
    near = polynomials.neighbours(
        np.vstack([0 * indices[:1], indices])[:, order],
        terms.caps(families, rows)[order],
        method.max_interaction or len(order),
        np.ones(len(order)),
        200,
    )
    return polynomials.union(indices, near[near.any(axis=1)][:, np.argsort(order)])


def _check_size(terms: int, count: int) -> None:
    if terms > (most := min(max(count - 2, 1), _MOST_TERMS)):
        raise InputError(
            f"This trend has {terms:,} terms, too many: with {count:,} distinct runs the limit "
            f"is {most:,}. Use a lower degree, or let uq.PCE() choose the terms."
        )
