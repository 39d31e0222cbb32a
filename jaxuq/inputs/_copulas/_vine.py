"""Vine copulas: any dependence, built from copulas of two variables."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array, is_traced
from jaxuq._core.errors import InputError, check_count, listing

from .._points import as_rows, column_labels
from . import _selection
from ._archimedean import ROTATIONS
from ._base import Columns, Columnwise, member, stacked
from ._evidence import groups_of, members_of
from ._pairs import Pair
from ._schedule import Edge, plan, run
from ._selection import Link

_MARGIN_DRAWS = 2**13


@storable
class VineCopula(Columnwise):
    """Trees of pair copulas: the first joins inputs, and each later one joins them given others.

    Make one with `from_data` or `from_pyvinecopulib`. Printing it lists the dependent pairs.
    """

    stacks: tuple[Pair, ...]  # the pairs of each family, along a first axis
    edges: tuple[Edge, ...] = eqx.field(static=True)
    width: int = eqx.field(static=True)
    labels: tuple[str, ...] | None = eqx.field(static=True)

    @classmethod
    def from_data(
        cls, x: Any, *, trees: int | None = None, nonparametric: bool = True
    ) -> "VineCopula":
        """The vine that the ranks of a table suggest, without what chance could explain.

        Each pair is Gaussian, Student, Clayton, Gumbel, Frank or a smoothed estimate, by Akaike's
        criterion. `nonparametric=False` leaves out the last, which can take any shape but has no
        dependence beyond the rarest rows. Pairs above `trees` trees are independent, which
        more than 60 dependent columns need.
        """
        rows, names = as_rows(x)
        trees = None if trees is None else check_count("trees", trees)
        searches = [_selection.PARAMETRIC, *[_selection.SMOOTHED] * bool(nonparametric)]
        links = _selection.select(rows, trees, searches)
        return cls._of(links, len(names), names if column_labels(x) else None)

    @classmethod
    def from_pyvinecopulib(cls, vinecop: Any, labels: Sequence[str] | None = None) -> "VineCopula":
        """The same copula as a `pyvinecopulib.Vinecop`, of any of its families."""
        links = _selection.read(vinecop)
        if labels is not None and not len(labels) == len(set(labels)) == vinecop.dim:
            raise InputError(
                f"labels must be {vinecop.dim} different names, not {listing(labels)}."
            )
        return cls._of(links, vinecop.dim, labels)

    @classmethod
    def _of(
        cls, links: Sequence[Link], width: int, labels: Sequence[str] | None = None
    ) -> "VineCopula":
        families: dict[Any, list[Pair]] = {}
        edges = []
        for edge, pair in links:
            family = jax.tree.structure(pair), *map(np.shape, jax.tree.leaves(pair))
            pairs, swapped = families.setdefault(family, []), pair.swapped()
            row = len(pairs)
            pairs += [pair] if swapped is pair else [pair, swapped]
            stack = list(families).index(family)
            edges.append(dataclasses.replace(edge, stack=stack, rows=(row, len(pairs) - 1)))
        stacks = tuple(map(stacked, families.values()))
        labels = None if labels is None else tuple(labels)
        return cls(stacks=stacks, edges=tuple(edges), width=width, labels=labels)

    def _links(self) -> list[Link]:
        return [(edge, member(self.stacks[edge.stack], edge.rows[0])) for edge in self.edges]

    def __repr__(self) -> str:
        return self.describe(self.labels)

    def describe(self, names: Sequence[str] | None = None) -> str:
        """The dependent pairs, tree by tree, with columns numbered from 0 unless named."""
        names = names or list(map(str, range(self.width)))
        lines = [f"VineCopula({self.width} inputs, {len(self.edges)} dependent pairs)"]
        links = [] if is_traced(self) else self._links()
        for edge, pair in sorted(links, key=lambda link: len(link[0].given)):
            given = ", ".join(names[column] for column in sorted(edge.given))
            rotation = next(degrees for degrees, signs in ROTATIONS.items() if signs == edge.signs)
            lines.append(
                f"  tree {len(edge.given) + 1}: {names[edge.first]}, {names[edge.second]}"
                f"{f' | {given}' * bool(given)}: {pair.describe()}"
                f"{f', rotated {rotation}' * bool(rotation)}"
            )
        return "\n".join(lines)

    @property
    def size(self) -> int:
        return self.width

    def _groups(self) -> Bool[np.ndarray, "d d"]:
        joined = np.zeros((self.width, self.width), bool)
        for edge in self.edges:
            joined[edge.first, edge.second] = True
        return groups_of(joined)

    @property
    def linked(self) -> Bool[np.ndarray, " d"]:
        return self._groups().sum(axis=0) > 1

    def _split(self, columns: Sequence[int]) -> tuple[list[Link], list[tuple[int, ...]]]:
        """The pairs that hold for these columns alone, and the groups for which none do."""
        kept, every, links, broken = set(columns), self._links(), [], []
        for group in members_of(self._groups()):
            own = [
                (dataclasses.replace(e, given=tuple(c for c in e.given if c in group)), pair)
                for e, pair in every
                if e.first in group and e.first in kept
            ]
            if all(edge.columns <= kept for edge, _ in own):
                links += own
            elif len(rest := tuple(column for column in group if column in kept)) > 1:
                broken.append(rest)
        return links, broken

    def has_exact_subset(self, columns: Sequence[int]) -> bool:
        """It has if no kept column is drawn from a dropped one."""
        return not self._split(columns)[1]

    def subset(self, columns: Sequence[int]) -> "VineCopula | None":
        """A margin that has no closed form is a vine fitted to 8,192 even draws of this one."""
        links, broken = self._split(columns)
        links += [link for group in broken for link in _margin(_ByValue(self), group)]
        new = {column: place for place, column in enumerate(columns)}
        return self._of(_selection.renumbered(links, new), len(columns)) if links else None

    def _run(self, task: str, columns: Columns, xp: Any) -> tuple[Columns, Float[Array, " n"]]:
        in_logits = tuple(stack.in_logits for stack in self.stacks)
        return run(plan(task, self.edges, in_logits, self.width), self.stacks, columns, xp)

    def _correlate(self, u: Columns, xp: Any) -> Columns:
        return self._run("correlate", u, xp)[0]

    def _decorrelate(self, z: Columns, xp: Any) -> Columns:
        return self._run("decorrelate", z, xp)[0]

    def _log_density(self, z: Columns, xp: Any) -> Float[Array, " n"]:
        return self._run("log_density", z, xp)[1]


class _ByValue(tuple):
    """A vine as the key of a cache."""

    vine: VineCopula

    def __new__(cls, vine: VineCopula) -> "_ByValue":
        if is_traced(vine):
            raise InputError("The margin of a vine is fitted, so take it outside jit.")
        leaves = (np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(vine))
        key = super().__new__(cls, (jax.tree.structure(vine), *leaves))
        key.vine = vine
        return key


@functools.lru_cache(maxsize=16)
def _margin(key: _ByValue, columns: tuple[int, ...]) -> list[Link]:
    draws = key.vine.even_scores(_MARGIN_DRAWS)[:, columns]
    return _selection.renumbered(
        _selection.select(draws, None, [_selection.CLOSELY_SMOOTHED]), columns
    )
