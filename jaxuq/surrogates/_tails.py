"""What an expansion does past its runs, where a polynomial can be wild and validation is blind.

A straight continuation is the cautious guess there. The polynomial's bend away from it is believed
as far out as it is well above the doubt: the fit's variance, plus the change that the degrees left
out would make.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxuq import polynomials
from jaxuq._core.arrays import HOST
from jaxuq.inputs import Discrete, KernelDensity, Uniform

from ._expansion import Expansion, Fit, Projector
from ._training import TrainingData

NEXT_DEGREES = 2
# Steps into a tail, each leaving exp(-depth) of its mass beyond, and the share each stands for.
_DEPTHS = np.array([0.4, 1.2, 2.2, 3.5, 5.0, 7.0, 9.5])
_SHARES = -np.diff(np.exp(-np.r_[0, (_DEPTHS[1:] + _DEPTHS[:-1]) / 2, np.inf]))
_END = 2  # the place of the runs' end among a tail's germs
_SURE = 4.0
_MOST_RUNS = 4096


class _Tail(NamedTuple):
    # Two germs within the runs, one at their end, and one at each depth.
    germs: Float[np.ndarray, " stations"]
    mass: float
    # The marginal came from the runs, so this tail starts where its support ends.
    estimated: bool

    def bend(self, values: Float[np.ndarray, "k stations t"]) -> Float[np.ndarray, "k depths t"]:
        """How far `values` are from their straight continuation."""
        z, end = self.germs, values[:, _END : _END + 1]
        ahead = (z[_END + 1 :, None] - z[_END]) / (z[_END] - z[_END - 1])
        return values[:, _END + 1 :] - end - ahead * (end - values[:, _END - 1 : _END])

    def straight_error(
        self, values: Float[np.ndarray, "m stations t"], last: int
    ) -> Float[np.ndarray, "depths m"]:
        """The squared miss of a line from station `last`, were the curvature there to go on."""
        z, beyond = self.germs[last - 2 : last + 1], self.germs[_END + 1 :, None]
        before, after = np.moveaxis(
            np.diff(values[:, last - 2 : last + 1], axis=1) / np.diff(z)[:, None], 1, 0
        )
        turn = abs(after - before)[:, None] * abs((beyond - z[1]) / (z[2] - z[0]))
        slope = np.minimum(turn, np.maximum(abs(before), abs(after))[:, None])
        return ((slope * (beyond - z[2])) ** 2).mean(axis=2).T


def _tail(
    data: TrainingData,
    families: polynomials.Families,
    sites: Float[np.ndarray, "s d"],
    column: int,
    side: int,
) -> _Tail | None:
    """None where the input is bounded, so that new points cannot go far past the runs."""
    marginal, sign = data.inputs.marginals[column], 2 * side - 1
    estimated = data.inferred or isinstance(marginal, KernelDensity)

    def germs_at(values: np.ndarray) -> np.ndarray:
        return families.germs_along(column, values)[column]

    bound = marginal.support[side]
    if isinstance(marginal, Discrete) or not (estimated or bound == 0 or np.isinf(bound)):
        return None
    (end,) = germs_at(np.array([bound]))
    inward = np.unique(sites[:, column])[::-sign]
    if len(inward) < 3 or (np.isfinite(end) and (bound == 0 or not estimated)):
        return None
    stride = max(len(inward) // 16, min(2, len(inward) // 3))
    within = germs_at(inward[[2 * stride, stride, 0]])
    if estimated:
        # In an exponential tail, k times the kth gap from the end estimates its scale.
        gaps = abs(np.diff(germs_at(inward[:9])))
        decay = float(gaps @ np.arange(1, len(gaps) + 1)) / len(gaps)
        if isinstance(marginal, Uniform):  # its true end is about one gap away
            decay = 2 / len(inward)
        end = end if np.isfinite(end) else within[_END]
        # The support already reaches past the runs, so less than their 1 / (n + 1) lies beyond.
        return _Tail(
            np.r_[within[:_END], end, end + sign * decay * _DEPTHS], 0.4 / len(sites), True
        )
    mass = max(float(HOST.ndtr(-sign * marginal.to_normal(inward[0]))), 1e-200)
    beyond = marginal.from_normal(-sign * HOST.ndtri(mass * np.exp(-_DEPTHS)))
    return _Tail(np.r_[within, germs_at(np.asarray(beyond))], mass, False)


class _Doubt:
    """The squared uncertainty of a fit's bend, with the omitted degrees of one input counted."""

    def __init__(self, fit: Fit, families: polynomials.Families, projector: Projector) -> None:
        terms, scatter, _, _, residuals = fit
        self.coefficients = np.reshape(terms.coefficients, (len(terms.indices), -1))
        self.error = np.asarray(scatter.error)
        self._terms, self._families, self._projector = terms, families, projector
        self._step = len(residuals) // _MOST_RUNS + 1
        some, steps = slice(None, None, self._step), projector.steps
        x, by_site = projector.sites[some], (len(projector.sites), -1, len(self.error))
        self.germs = np.asarray(families.germs(x))
        self._residuals = np.reshape(residuals, by_site)[some].reshape(by_site[1:])
        table = families.table(self.germs) if steps is None else steps.take(some).table(families, x)
        self._table, self._values = (
            np.asarray(part if steps is None else steps.levered(part, 1.0, -1.0))
            for part in (table, polynomials.products(table, terms.factors))
        )

    def along(
        self, tail: _Tail, column: int
    ) -> tuple[Float[np.ndarray, "m stations t"], Float[np.ndarray, "depths m"]]:
        """The fit at the tail's stations, for some values of the other inputs, and the doubt."""
        width, count = self.germs.shape
        # The runs nearest the tail, since dependent inputs go to their extremes together.
        nearest = np.argsort(abs(self.germs[column] - tail.germs[_END]), kind="stable")[:16]
        points = np.repeat(self.germs[:, None, nearest], len(tail.germs), axis=1)
        points[column] = tail.germs[:, None]
        table = np.asarray(self._families.table(points.reshape(width, -1))).reshape(
            -1, *points.shape[1:]
        )
        values = np.asarray(polynomials.products(table, self._terms.factors))
        top = min(
            self._terms.indices[:, column].max() + NEXT_DEGREES, self._families.max_degree[column]
        )
        rows = np.arange(1, int(top) + 1) * width + column
        own, extra = (tail.bend(part).reshape(len(part), -1) for part in (values, table[rows]))
        doubt = np.zeros((own.shape[1], len(self.error)))
        for number, factor in enumerate(self._projector.inverse_factors):
            outputs = self._projector.block == number
            # The part of this input's own polynomials that the fit cannot mimic at the runs.
            mimic = factor @ (factor.T @ (self._values @ self._table[rows].T)) * self._step
            rest = self._table[rows].T - self._values.T @ mimic
            directions, sizes, rotation = np.linalg.svd(rest, full_matrices=False)
            seen = sizes > 1e-7 * count**0.5
            new = rotation[seen] @ (extra - mimic.T @ own) / sizes[seen, None]
            leverage = ((factor.T @ own) ** 2).sum(axis=0) + (new**2).sum(axis=0) / self._step
            change = new.T @ (directions[:, seen].T @ self._residuals[:, outputs])
            doubt[:, outputs] = change**2 + leverage[:, None] * self.error[outputs]
        fit = np.tensordot(self.coefficients, values, (0, 0))
        return fit, doubt.reshape(len(_DEPTHS), -1, len(self.error)).mean(axis=1)


def settle_tails(
    solved: Fit,
    families: polynomials.Families,
    projector: Projector,
    y: Float[np.ndarray, "s m"],
    data: TrainingData,
    straighten: bool,
) -> tuple[Expansion, Float[np.ndarray, " m"]]:
    """The fit, made straight where its bend is harmful, and the squared error left there.

    `families` must reach `NEXT_DEGREES` beyond the terms. Without `straighten`, only what lies
    outside the inputs' support is touched.
    """
    terms = solved.expansion
    tails = {
        (side, column): tail
        for column in np.flatnonzero(terms.indices.max(axis=0) > 1).tolist()
        for side in (0, 1)
        if (tail := _tail(data, families, np.asarray(projector.sites), column, side))
    }
    left = np.zeros(y.shape[1])
    if not tails:
        return terms, left
    doubts = _Doubt(solved, families, projector)
    limits = np.tile([[-np.inf], [np.inf]], len(data.inputs))
    inner = np.zeros_like(limits)
    for place, tail in tails.items():
        fit, doubt = doubts.along(tail, place[1])
        bend, weights = (tail.bend(fit) ** 2).mean(axis=2).T, tail.mass * _SHARES
        believed = np.logical_and.accumulate(bend >= _SURE * doubt)
        # Rounding alone is no reason to give up a polynomial.
        tolerable = np.maximum(doubts.error / 2, 1e-12 * y.var(axis=0))
        harmful = weights @ (bend * ~believed) > tolerable
        if tail.estimated:  # the true tail may be far longer
            harmful |= doubts.error > 1e-12 * y.var(axis=0)
        if harmful.any() and (straighten or tail.estimated):
            last = _END + int(believed[:, harmful].sum(axis=0).min())
            inner[place], limits[place] = tail.germs[last - 1 : last + 1]
            curved = np.arange(len(_DEPTHS))[:, None] < last - _END
            left += weights @ np.where(
                curved, np.minimum(doubt, bend), tail.straight_error(fit, last)
            )
        else:
            left += weights @ np.where(believed, doubt, 2 * bend)
    if np.isfinite(limits).any():
        straightened = terms.families.straight_beyond(limits, inner)
        terms = dataclasses.replace(terms, families=straightened)
    return terms, left
