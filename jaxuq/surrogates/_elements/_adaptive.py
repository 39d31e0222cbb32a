"""The partition that follows the error: cuts are tried, and kept where they pay."""

import math
from typing import NamedTuple

import numpy as np

from jaxuq._core.arrays import snapped

from .._base import Blendable
from ._cuts import Cut
from ._edges import find_edges
from ._nodes import Node
from ._scout import MOST_SCOUTED, misses, scout

# A method of cubic cost gets at most this many runs for each input, within these limits. Above
# half of that it is split for speed, unless that loses accuracy.
_CUBIC_RUNS, _CUBIC_LIMITS = 225, (700, 2000)
_MOST_ELEMENTS = 256
# The most of its error that a part may keep, for a cut to be worth having.
_WORTHWHILE = 0.7
# For each term of an edge, the share of a run's place that is expected on the wrong side.
_MISPLACED = 0.15
# Edges are sought in the worst parts first, until this many searches in a row have failed.
_PATIENCE = 4
# An error below this share of the other elements' is not worth lowering.
NEGLIGIBLE = 0.1


class _Choice(NamedTuple):
    leaves: list[Node]
    error: float
    misplaced: float = 0.0  # the part of it that comes from not knowing where edges lie


class Splitter:
    """Errors are sums over sites, of squares over the total variance."""

    def __init__(self, judge: Blendable, goal: float, width: int, least: int) -> None:
        self._judge, self._goal, self._patience = judge, goal, _PATIENCE
        self._most = np.clip(_CUBIC_RUNS * width, *_CUBIC_LIMITS) if judge.is_cubic else math.inf
        # The fewest runs of an element beside an edge, and beside a smooth cut.
        self._least_at_edge, self._least = least, max(8 * width, 12, 3 * least // 2)

    def leaves(self, root: Node) -> list[Node]:
        leaves: list[Node] = []
        total = 0.0
        for node in sorted(self._affordable(root, 2), key=self._error, reverse=True):
            choice = self._grow(node, max(_MOST_ELEMENTS * len(node.own) // len(root.own), 4))
            leaves, total = leaves + choice.leaves, total + choice.error
            self._goal = max(self._goal, NEGLIGIBLE * total / len(root.own))
        return leaves

    def _affordable(self, node: Node, searches: int) -> list[Node]:
        """Parts that are small enough to fit. Edges are sought for `searches` more levels."""
        if len(node.rows) <= self._most:
            return [node]
        survey = _Survey(node)
        edges = survey.edges(self._least_at_edge) if searches > 0 else []
        if (cut := edges[-1] if edges else survey.smooth_cut(self._least)) is None:
            return [node]
        searches = 2 if edges else searches - 1
        return [part for half in node.split(cut) for part in self._affordable(half, searches)]

    def _error(self, node: Node) -> float:
        return float(node.misses(self._judge).sum())

    def _grow(self, node: Node, room: int) -> _Choice:
        whole, count = _Choice([node], self._error(node)), len(node.own)
        # A warp can hide a jump in the gap between two runs, so the whole is always searched.
        enough = self._goal * count
        if (node.path and whole.error <= enough) or count < 2 * self._least_at_edge or room < 2:
            return whole
        survey, edges = _Survey(node), []
        if self._patience > 0:
            edges = survey.edges(self._least_at_edge)
            self._patience = _PATIENCE if edges else self._patience - 1
        options = [self._divided(node, cut, room) for cut in edges]
        best = min(options, key=lambda option: option.error, default=whole)
        # An undivided fit is as unsure of an edge's place, and few of its runs show that.
        bar = max(whole.error, 10 * enough * any(cut.kind == "jump" for cut in edges))
        if min(best.error / _WORTHWHILE, 10 * (best.error - best.misplaced)) < bar:
            return best
        if whole.error <= enough or (cut := survey.smooth_cut(self._least)) is None:
            return whole
        hurry, halves = len(node.rows) > self._most / 2, node.split(cut)
        allowed = whole.error * (1.15 if hurry else _WORTHWHILE)
        # A cut that does no harm may let later ones succeed.
        if sum(map(self._error, halves)) > max(allowed, 0.9 * whole.error):
            return whole
        halved = self._divided(node, cut, room, halves)
        return halved if halved.error <= allowed else whole

    def _divided(
        self, node: Node, cut: Cut, room: int, halves: tuple[Node, Node] | None = None
    ) -> _Choice:
        below, above = halves or node.split(cut)
        if min(len(below.own), len(above.own)) < self._least_at_edge:
            return _Choice([node], math.inf)
        share = int(np.clip(round(room * len(below.own) / len(node.own)), 1, room - 1))
        first = self._grow(below, share)
        second = self._grow(above, room - len(first.leaves))
        misplaced = _MISPLACED * len(cut.powers) * cut.step
        error = first.error + second.error + misplaced
        return _Choice(
            first.leaves + second.leaves, error, first.misplaced + second.misplaced + misplaced
        )


class _Survey:
    """A node's runs on a scale of their own, to propose cuts from."""

    def __init__(self, node: Node) -> None:
        self._node, rows = node, node.shuffled()
        z, y = node.domain.z[:, rows], node.domain.y[rows]
        self._centre, self._spread = z.mean(axis=1), z.std(axis=1) + (np.ptp(z, axis=1) == 0)
        self._size = math.sqrt(y.var(axis=0).mean()) or 1.0
        self._z = snapped((z - self._centre[:, None]) / self._spread[:, None])
        self._y = snapped((y - y.mean(axis=0)) / self._size)
        self._plain = scout(self._z[:, :MOST_SCOUTED], self._y[:MOST_SCOUTED])

    def edges(self, least: int) -> list[Cut]:
        cuts = find_edges(self._z, self._y, self._plain, least)
        return [
            c.unscaled(self._centre, self._spread)._replace(step=c.step * self._size**2)
            for c in cuts
        ]

    def smooth_cut(self, least: int) -> Cut | None:
        """Across an input with many wiggles, where it parts large errors from small."""
        node, z = self._node, self._z[:, :MOST_SCOUTED]
        logs = np.log(misses(self._plain) + 1e-3 * misses(self._plain).mean() + 1e-300)
        lengths, options = self._plain.covariance.lengths, []
        for axis, values in enumerate(node.domain.z[:, node.own]):
            levels = np.unique(values)
            for share in (0.3, 0.4, 0.5, 0.6, 0.7) * (len(levels) > 1):
                after = min(
                    levels.searchsorted(np.quantile(values, share), "right"), len(levels) - 1
                )
                position = levels[after - 1 : after + 1].mean()
                above = z[axis] > (position - self._centre[axis]) / self._spread[axis]
                if (
                    least <= (values > position).sum() <= len(values) - least
                    and 0 < above.mean() < 1
                ):
                    contrast = (logs[above].mean() - logs[~above].mean()) ** 2 * above.var()
                    score = (
                        contrast / logs.var().clip(1e-9)
                        - 0.1 * math.log(lengths[axis])
                        - (share - 0.5) ** 2 / 2
                    )
                    options.append((score, axis, position))
        return node.smooth_cut(*max(options)[1:]) if options else None
