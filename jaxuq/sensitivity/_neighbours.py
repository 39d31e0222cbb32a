"""Conditional draws under any copula, from nearest neighbours in a joint sample.

A point trades its free scores with a neighbour in the held ones, each shifted along the regression
line to close the gap between the two. That alone is biased once several inputs are held, since
neighbours are then far apart. So each trade is a Metropolis move on the pair's joint density,
which keeps the point exactly distributed however poor the neighbour is, and the point goes on to
its next neighbour until nearly all have traded. One that never did is marked as rough. It takes its
nearest neighbour's scores regardless, mended by local steps unless such points are few.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxuq._core.errors import InputError
from jaxuq.inputs import Inputs

from ._cells import Cells
from ._conditionals import Conditionals, Held, Points, Redrawn, room_after

_LEAST_DONORS = 2048
_MOST_TRADES = 32
_FEW_ROUGH = 0.01
_MOST_ROUGH = 0.5
_MENDING_SWEEPS = 12
_SEARCHED_DIRECTIONS = 4
_CHAINS_AT_ONCE = 4096


class _Sample(NamedTuple):
    scores: Float[np.ndarray, "*n d"]
    copula_density: Float[np.ndarray, "*n"]

    def at(self, *index: Int[np.ndarray, "..."]) -> "_Sample":
        return _Sample(self.scores[index], self.copula_density[index])


class Neighbours(Conditionals):
    affordable_orders = 8

    def __init__(self, inputs: Inputs, rng: np.random.Generator) -> None:
        super().__init__(inputs)
        self._cells, self._rng = Cells(inputs), rng

    def redrawn(self, a: Points, b: Points, held: Held) -> Redrawn:
        replicates, _, rows, width = a.shape
        # Each replicate has its own donors, so that their luck shows in the standard error.
        shape = replicates, max(_LEAST_DONORS, rows), width
        ours, donors = self._sample(a), self._sample(self.joint(self._rng.uniform(1e-16, 1, shape)))
        correlation = np.atleast_2d(np.corrcoef(donors.scores.reshape(-1, width).T))
        # Neighbours may be chosen only by what no trade changes, which within a cell is nothing.
        near, around = (self._cells.moved(z, self._rng.random(z.shape)) for z in (a, donors.scores))
        groups = np.broadcast_to(held, (len(held), *a.shape[:2], width))
        points, rough = room_after(a, b, len(held)), np.empty((len(held), *a.shape[:-1]), bool)
        places = np.indices(groups.shape[:3]).reshape(3, -1)
        together = max(_CHAINS_AT_ONCE // rows, 1)
        for start in range(0, places.shape[1], together):
            s, r, g = chosen = places[:, start : start + together]
            searches = [
                _search(correlation, groups[i, j, k], near[j, k], around[j]) for i, j, k in chosen.T
            ]
            regression, nearest = map(np.stack, zip(*searches, strict=True))
            partners = (donors.at(r[:, None], rank) for rank in np.moveaxis(nearest, -1, 0))
            points[2 + s, r, g], rough[s, r, g] = self._walk(
                ours.at(r, g), partners, regression, groups[s, r, g, None]
            )
        return Redrawn(points, rough)

    def _walk(
        self,
        ours: _Sample,
        partners: Iterator[_Sample],
        regression: Float[np.ndarray, "g d d"],
        held: Bool[np.ndarray, "g 1 d"],
    ) -> tuple[Float[np.ndarray, "g n d"], Bool[np.ndarray, "g n"]]:
        """`ours`, overwritten by its trades, and which points never made one."""
        rough = np.ones(ours.copula_density.shape, bool)
        for rank, donor in enumerate(partners):
            pair = np.stack([ours.scores, donor.scores])
            traded = self._sample(self._traded(pair, regression, held))
            if rank == 0:
                uncorrected = traded.scores[0]
            # Held inputs are traded as probabilities if at all, so only the free ones count here.
            squares = np.einsum("pgnd,gd->gn", traded.scores**2 - pair**2, 1.0 - held[:, 0])
            accepted = self._accepts(
                traded.copula_density.sum(axis=0) - squares / 2,
                ours.copula_density + donor.copula_density,
            )
            for current, proposed in zip(ours, traded, strict=True):
                current[accepted] = proposed[0][accepted]
            rough &= ~accepted
            if rough.mean() <= _FEW_ROUGH:
                break
        if rough.sum() > _MOST_ROUGH * rough.size + rough.size**0.5:
            raise InputError(
                f"The copula is too far from Gaussian for {held.shape[-1]} inputs: "
                f"{rough.mean():.0%} of the points have no neighbour to draw from. Analyse fewer "
                "inputs, or use a GaussianCopula."
            )
        z = np.where(rough[..., None], uncorrected, ours.scores)
        if rough.mean() > _FEW_ROUGH:
            z[rough] = self._mended(z[rough], ~np.broadcast_to(held, z.shape)[rough])
        return z, rough

    def _mended(
        self, z: Float[np.ndarray, "n d"], free: Bool[np.ndarray, "n d"]
    ) -> Float[np.ndarray, "n d"]:
        """Nearer to conditional draws, by Metropolis steps of all sizes in one score at a time."""
        rows, counts, columns = np.arange(len(z)), free.sum(axis=1), np.argsort(~free, axis=1)
        density = self._sample(z).copula_density.copy()
        for step in range(_MENDING_SWEEPS * counts.max()):
            moved, place = z.copy(), (rows, columns[rows, step % np.maximum(counts, 1)])
            sizes = 10 ** self._rng.uniform(-1.3, 0.3, len(z)) * free[place]
            moved[place] += sizes * self._rng.normal(size=len(z))
            new = self._sample(moved).copula_density
            accepted = self._accepts(new - (moved[place] ** 2 - z[place] ** 2) / 2, density)
            z[accepted], density[accepted] = moved[accepted], new[accepted]
        return z

    def _accepts(
        self, proposed: Float[np.ndarray, "*n"], current: Float[np.ndarray, "*n"]
    ) -> Bool[np.ndarray, "*n"]:
        return proposed > current - self._rng.exponential(size=current.shape)

    def _traded(
        self,
        pair: Float[np.ndarray, "2 g n d"],
        regression: Float[np.ndarray, "g d d"],
        held: Bool[np.ndarray, "g 1 d"],
    ) -> Float[np.ndarray, "2 g n d"]:
        """Each with the other's residuals. Doing it twice undoes it, as Metropolis requires."""
        kept, other = pair, pair[::-1]
        if self._cells.discrete.any():
            kept = self._cells.exchanged(pair)
        return np.where(held, kept, other + (kept - other) @ regression)

    def _sample(self, z: Float[np.ndarray, "*n d"]) -> _Sample:
        assert self.inputs.copula is not None
        with np.errstate(all="ignore"):  # a trade may lead where the density is zero
            density = self.inputs.copula.log_density(z.reshape(-1, z.shape[-1]))
        return _Sample(z, np.asarray(density).reshape(z.shape[:-1]))


def _search(
    correlation: Float[np.ndarray, "d d"],
    held: Bool[np.ndarray, " d"],
    points: Float[np.ndarray, "n d"],
    donors: Float[np.ndarray, "donors d"],
) -> tuple[Float[np.ndarray, "d d"], Int[np.ndarray, "n trades"]]:
    """The regression of every score on the held ones, and each point's nearest donors.

    Nearness counts along the few directions that say most about the free scores, and in the
    distance from the centre, which sets their spread when tails are dependent.
    """
    from scipy.spatial import KDTree

    regression = np.zeros_like(correlation)
    whiten = np.linalg.inv(np.linalg.cholesky(correlation[np.ix_(held, held)])).T
    explained = whiten.T @ correlation[held]
    regression[held] = whiten @ explained
    residual = (correlation - explained.T @ explained)[np.ix_(~held, ~held)]
    signal = explained[:, ~held]
    strength, directions = np.linalg.eigh(signal @ np.linalg.solve(residual, signal.T))
    axes = (directions * np.sqrt(strength + 0.1))[:, -_SEARCHED_DIRECTIONS:]

    def features(z: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "n k"]:
        white = z[:, held] @ whiten
        return np.column_stack([white @ axes, np.sqrt(np.einsum("nd,nd->n", white, white))])

    tree = KDTree(features(donors), leafsize=32, balanced_tree=False, compact_nodes=False)
    return regression, tree.query(features(points), _MOST_TRADES, eps=1.0)[1]
