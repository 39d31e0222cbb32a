"""Surfaces that divide the inputs, and the weights with which the parts blend across them."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxuq import polynomials
from jaxuq._core.archive import storable
from jaxuq._core.arrays import HOST, Array, backend

Kind = Literal["blend", "kink", "jump"]


def monomials(
    z: Float[Array, "k n"], factors: Int[Array, "order terms"]
) -> Float[Array, "terms n"]:
    """`factors` lists each term's inputs, counted from 1 and with repeats."""
    xp = backend(z)
    return polynomials.products(xp.vstack([xp.ones_like(z[:1]), z]), factors)


def factors_from_powers(powers: Int[np.ndarray, "terms k"]) -> Int[np.ndarray, "order terms"]:
    factors = np.zeros((max(powers.sum(axis=1).max(), 1), len(powers)), np.int32)
    for term, row in enumerate(powers):
        factors[: row.sum(), term] = np.repeat(np.arange(1, len(row) + 1), row)
    return factors


class Cut(NamedTuple):
    """The band between some surfaces, each where a polynomial is 0. In it the two sides blend.

    A point's height is the polynomials' mean. Each side also trains on the runs of the other that
    lie within `reach`, and `step` is the sides' mean squared difference at a kink or jump.
    `gap` is where the break may lie, if the cut was put at a given place.
    """

    powers: Int[np.ndarray, "terms k"]
    rows: Float[np.ndarray, "surfaces terms"]
    kind: Kind = "blend"
    reach: float = 0.0
    step: float = 0.0
    gap: "Cut | None" = None

    @classmethod
    def across(cls, axis: int, width: int, position: float, half_width: float) -> "Cut":
        powers = np.outer([0, 1], np.arange(width) == axis)
        return cls(powers, np.array([[-position, 1.0]]) / half_width + [[1, 0], [-1, 0]])

    @property
    def is_oblique(self) -> bool:
        return len(self.powers) > 2

    def unscaled(self, centre: Float[np.ndarray, " k"], spread: Float[np.ndarray, " k"]) -> "Cut":
        """For z, if this cut is for (z - centre) / spread. Every lower power must be a term."""
        high, low = self.powers[:, None], self.powers[None]
        parts = HOST.comb(high, low) * (-centre) ** np.maximum(high - low, 0) / spread**high
        return self._replace(rows=self.rows @ parts.prod(axis=2))

    def heights(self, z: Float[np.ndarray, "k n"]) -> Float[np.ndarray, " n"]:
        return self.rows.mean(axis=0) @ monomials(z, factors_from_powers(self.powers))


# The cuts that lead to an element, each with the side taken: 1 above, 0 below.
Path = tuple[tuple[Cut, int], ...]


@storable
class Partition(eqx.Module):
    factors: Int[Array, "order terms"]
    rows: Float[Array, "cuts surfaces terms"]
    eased: Bool[Array, " cuts"]
    # Rows of [1, below each cut, above each cut], whose product is an element's weight.
    paths: Int[Array, "depth elements"]

    @classmethod
    def of(cls, paths: Sequence[Path], width: int) -> "Partition":
        cuts = distinct_cuts(paths)
        number = {id(cut): count for count, cut in enumerate(cuts)}
        powers = polynomials.union(np.zeros((1, width), int), *(cut.powers for cut in cuts))
        rows = np.zeros((len(cuts), max((len(cut.rows) for cut in cuts), default=2), len(powers)))
        for own, cut in zip(rows, cuts, strict=True):
            own[: len(cut.rows), polynomials.positions(cut.powers, powers)] = cut.rows
        table = np.zeros((max(1, *map(len, paths)), len(paths)), np.int32)
        for element, path in enumerate(paths):
            table[: len(path), element] = [1 + number[id(c)] + side * len(cuts) for c, side in path]
        return cls(
            factors_from_powers(powers),
            rows,
            np.array([c.kind == "blend" for c in cuts], bool),
            table,
        )

    def weights(self, z: Float[Array, "k n"]) -> Float[Array, "elements n"]:
        """They sum to 1 and are mostly exactly 0. Where `eased` they have two derivatives."""
        xp = backend(self, z)
        values = self.rows @ monomials(z, self.factors)
        # The surfaces vote, so it is exactly 1 or -1 where they agree.
        above, below = (xp.maximum(v, 0).sum(axis=1) for v in (values, -values))
        h = (above - below) / (above + below)
        lean = h * xp.where(self.eased[:, None], (15 - h * h * (10 - 3 * h * h)) / 16, 0.5)
        table = xp.vstack([xp.ones_like(z[:1]), 0.5 - lean, 0.5 + lean])
        return polynomials.products(xp.maximum(table, 0), self.paths)


def weight_of(path: Path, z: Float[np.ndarray, "k n"]) -> Float[np.ndarray, " n"]:
    """That of the part to which `path` leads."""
    return np.asarray(Partition.of([path], len(z)).weights(z))[0]


def distinct_cuts(paths: Sequence[Path]) -> list[Cut]:
    return list({id(cut): cut for path in paths for cut, _ in path}.values())
