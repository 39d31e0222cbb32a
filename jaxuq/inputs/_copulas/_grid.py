"""A pair copula of any shape, whose density is bilinear in the cells of a grid."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxuq._core.archive import storable
from jaxuq._core.arrays import HOST, Array

from ._logits import bounded, tails
from ._pairs import Pair, Values

Cells = Int[Array, " n"]

# pyvinecopulib spaces its nodes evenly between these scores, and moves the outer two to 0 and 1.
_LAST_SCORE = 3.25
_LAST_LOGIT = 9.0
# Keeps every conditional distribution strictly rising.
_LEAST_DENSITY = 1e-30


@functools.cache
def _nodes(count: int) -> Float[np.ndarray, " count"]:
    return np.r_[0, HOST.ndtr(np.linspace(-_LAST_SCORE, _LAST_SCORE, count)[1:-1]), 1]


@functools.cache
def _bins(count: int) -> tuple[float, Int[np.ndarray, " bins"], Float[np.ndarray, " bins"]]:
    """Even bins of logits that hold at most one node: width, first cell and that cell's end."""
    ends = HOST.logit(_nodes(count)[1:])
    width = np.diff(ends).min(initial=1) / 2
    cells = ends.searchsorted(np.arange(-_LAST_LOGIT, _LAST_LOGIT, width))
    return width, cells, ends[cells]


def _last_cell(starts_below: Callable[[Cells], Any], count: int) -> Cells:
    """By bisection, among `count` cells."""
    cell: Any = 0
    while count > 1:
        cell = cell + count // 2 * starts_below(cell + count // 2)
        count -= count // 2
    return cell


@storable
class GridPair(Pair):
    """Axes: from below or from above; the second variable's node; the first's, in that direction.

    Masses from both ends keep the digits of both tails.
    """

    density: Float[Array, "2 nodes nodes"]
    mass: Float[Array, "2 nodes nodes"]

    in_logits = True

    @classmethod
    def of(cls, values: Float[np.ndarray, "first second"]) -> "GridPair":
        density = np.maximum(np.stack([values.T, values.T[:, ::-1]]), _LEAST_DENSITY)
        cells = (density[..., 1:] + density[..., :-1]) / 2 * np.diff(_nodes(len(values)))
        return cls(density, np.pad(cells.cumsum(axis=-1), [(0, 0), (0, 0), (1, 0)]))

    def swapped(self) -> "GridPair":
        return GridPair.of(np.asarray(self.density[0]))

    def describe(self) -> str:
        return "nonparametric"

    @property
    def _count(self) -> int:
        return self.density.shape[-1]

    def _locate(self, logit: Values, xp: Any) -> tuple[Cells, Values, Values]:
        """The cell, and the distances from its two ends."""
        nodes, (below, above) = xp.asarray(_nodes(self._count)), tails(logit, xp)
        width, cells, ends = _bins(self._count)
        place = ((logit + _LAST_LOGIT) * (1 / width)).astype(int)
        cell = _at(xp.asarray(cells), place) + (logit > _at(xp.asarray(ends), place))
        # The grid is symmetric, so distances from 1 are nodes too.
        return cell, below - _at(nodes, cell), above - _at(nodes, self._count - 2 - cell)

    def _slice(self, second: Values, xp: Any) -> Callable[..., Values]:
        """Reads a table at nodes of the first variable, between those of the second."""
        cell, after, before = self._locate(second, xp)
        width, start = after + before, cell * self._count
        left, right = before / width, after / width

        def read(table: Array, node: Cells) -> Values:
            flat, place = xp.asarray(table).ravel(), start + node
            return left * _at(flat, place) + right * _at(flat[self._count :], place)

        return read

    def _around(self, first: Values, read: Callable[..., Values], xp: Any) -> tuple[Any, ...]:
        cell, after, before = self._locate(first, xp)
        low, high = read(self.density, cell), read(self.density, cell + 1)
        return (low * before + high * after) / (after + before), cell, low, after, high, before

    def conditional(self, first: Values, second: Values, xp: Any) -> Values:
        read = self._slice(second, xp)
        here, cell, low, after, high, before = self._around(first, read, xp)
        mirrored = self._count**2 + self._count - 2 - cell
        below = read(self.mass, cell) + after * (low + here) / 2
        above = read(self.mass, mirrored) + before * (high + here) / 2
        return bounded(xp.log(below) - xp.log(above), xp)

    def quantile(self, level: Values, second: Values, xp: Any) -> Values:
        read, nodes = self._slice(second, xp), xp.asarray(_nodes(self._count))
        sign, end = xp.copysign(1.0, level), self._count**2 * ~xp.signbit(level)
        wanted = tails(-sign * level, xp)[0] * read(self.mass, self._count - 1)
        cell = _last_cell(lambda cell: read(self.mass, end + cell) <= wanted, self._count - 1)
        low, high = read(self.density, end + cell), read(self.density, end + cell + 1)
        start, rest = _at(nodes, cell), wanted - read(self.mass, end + cell)
        squared = low**2 + 2 * rest * (high - low) / (_at(nodes, cell + 1) - start)
        near = start + 2 * rest / (low + xp.sqrt(xp.maximum(squared, _LEAST_DENSITY**2)))
        return sign * bounded(xp.log(1 - near) - xp.log(near), xp)

    def log_density(self, first: Values, second: Values, xp: Any) -> Values:
        here = self._around(first, self._slice(second, xp), xp)[0]
        return xp.log(xp.maximum(here, _LEAST_DENSITY))


def _at(table: Float[Array, " k"], index: Any) -> Values:
    """An index beyond the table reads its end."""
    return table.take(index, mode="clip")
