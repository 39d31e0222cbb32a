"""How far a result depends on the grid, and on the size of the cell."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float, Int

from jaxuq._core.errors import InputError, check_count, check_level
from jaxuq._core.progress import progress_bar
from jaxuq._core.random import Key, generator
from jaxuq._core.results import Interval, Result, frame

from ._pack import pack
from ._solve import Homogenized, solve

if TYPE_CHECKING:
    import pandas as pd


class ResolutionStudy(Result):
    resolutions: Int[np.ndarray, " grids"]
    young: Float[np.ndarray, " grids"]
    poisson: Float[np.ndarray, " grids"]
    finest: Homogenized

    @property
    def error(self) -> float:
        """How far the finest grid's `young` may be from its limit, as a share of it.

        Each of the two grids before implies an error, if that halves with the voxel. This is three
        times the larger, since grids can agree by chance and a high contrast converges unevenly.
        """
        gaps = abs(self.young[-3:-1] / self.young[-1] - 1)
        return 3 * float((gaps / (self.resolutions[-1] / self.resolutions[-3:-1] - 1)).max())

    def _title(self) -> str:
        return f"Young's modulus is {self.young[-1]:.5g}, to within {self.error:.2%}"

    def to_pandas(self) -> "pd.DataFrame":
        change = self.young / self.young[-1] - 1
        columns = {"young": self.young, "poisson": self.poisson, "from finest": change}
        return frame(columns, "resolution", self.resolutions.tolist(), ())


class SizeStudy(Result):
    """`young`, `poisson` and `anisotropy` have a row for each count, and a column a packing."""

    counts: Int[np.ndarray, " sizes"]
    young: Float[np.ndarray, "sizes packings"]
    poisson: Float[np.ndarray, "sizes packings"]
    anisotropy: Float[np.ndarray, "sizes packings"]

    @property
    def scatter(self) -> Float[np.ndarray, " sizes"]:
        """The standard deviation of `young` between packings."""
        return self.young.std(axis=1, ddof=1)

    def interval(self, level: float = 0.95) -> Interval:
        """For the mean of `young` over all packings of each count."""
        from scipy.special import stdtrit

        check_level(level)
        packings, mean = self.young.shape[1], self.young.mean(axis=1)
        reach = stdtrit(packings - 1, (1 + level) / 2) * self.scatter / packings**0.5
        return Interval(mean - reach, mean + reach)

    def _title(self) -> str:
        return f"Means of {self.young.shape[1]} packings, with 95% intervals for Young's modulus"

    def to_pandas(self) -> "pd.DataFrame":
        columns = {"young": self.young.mean(axis=1), **self.interval()._asdict()}
        columns["scatter"] = self.scatter
        columns |= {name: getattr(self, name).mean(axis=1) for name in ("poisson", "anisotropy")}
        return frame(columns, "count", self.counts.tolist(), ())


def resolution_study(
    labels: Any, young: Any, poisson: Any, resolutions: Sequence[int], **options: Any
) -> ResolutionStudy:
    """Solve one microstructure on three or more grids. `options` are those of `solve`."""
    resolutions = _ascending("resolutions", resolutions, 3)
    # The finest first, so that one past the limit is refused at once.
    finest = solve(labels, young, poisson, resolution=resolutions[-1], **options)
    coarser = (solve(labels, young, poisson, resolution=n, **options) for n in resolutions[:-1])
    moduli = [(cell.young, cell.poisson) for cell in itertools.chain(coarser, [finest])]
    youngs, poissons = np.array(moduli).T
    return ResolutionStudy(np.array(resolutions), youngs, poissons, finest)


def size_study(
    fraction: float,
    young: Any,
    poisson: Any,
    counts: Sequence[int],
    *,
    packings: int = 8,
    key: Key,
    resolutions: Sequence[int] | None = None,
    progress: bool | None = None,
    **options: Any,
) -> SizeStudy:
    """Solve several random packings of each count. `options` are those of `pack`.

    `resolutions` has one for each count; by default all get about as many voxels a particle.
    """
    if resolutions is not None and np.shape(resolutions) != np.shape(counts):
        raise InputError(f"resolutions must have one value for each count, not {resolutions}.")
    sides = (
        {}
        if resolutions is None
        else dict(zip(np.ravel(counts), np.ravel(resolutions), strict=True))
    )
    counts, packings = _ascending("counts", counts, 1), check_count("packings", packings, 2)
    keys = generator(key).integers(2**63, size=(len(counts), packings))
    found = np.empty((3, *keys.shape))
    with progress_bar("Homogenising", packings * sum(counts), progress) as advance:
        for column, row in itertools.product(range(packings), reversed(range(len(counts)))):
            packing = pack(fraction, counts[row], key=keys[row, column], **options)
            cell = solve(packing, young, poisson, resolution=sides.get(counts[row]))
            found[:, row, column] = cell.young, cell.poisson, cell.anisotropy
            advance(counts[row])
    return SizeStudy(np.array(counts), *found)


def _ascending(name: str, values: Any, fewest: int) -> list[int]:
    distinct = sorted({check_count(name, value) for value in np.ravel(values).tolist()})
    if len(distinct) < fewest:
        raise InputError(f"{name} must list at least {fewest} different numbers, not {values}.")
    return distinct
