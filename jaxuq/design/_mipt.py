"""Sequential space filling."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import HOST
from jaxuq._core.errors import InputError
from jaxuq._core.random import Key, generator
from jaxuq.inputs import Inputs, as_rows

from ._plans import Design, widen

_MOST_POINTS = 20_000


@dataclass(frozen=True, eq=False)
class MIPT(Design):
    """Monte Carlo intersite-projected-threshold points that extend the design `existing`.

    Each new point is the random candidate farthest from all earlier ones, among those at least
    `separation / (points so far + 1)` from them along every axis. `sample` returns the `n` new
    points alone.
    """

    existing: Any = None
    separation: float = 0.5

    def __post_init__(self) -> None:
        if not 0 <= self.separation <= 0.5:
            raise InputError(f"separation must lie between 0 and 0.5, not {self.separation}.")

    def unit_points(self, inputs: Inputs, n: int, key: Key) -> Float[np.ndarray, "n d"]:
        rng = generator(key)
        known = np.empty((0, len(inputs.varying)))
        if self.existing is not None:
            z = inputs.scores(as_rows(self.existing, inputs.names)[0])
            u = z if inputs.copula is None else inputs.copula.decorrelate(z)
            known = HOST.ndtr(u)[:, inputs.varying]
        if len(known) + n > _MOST_POINTS:
            raise InputError(
                f"MIPT places at most {_MOST_POINTS:,} points; use uq.SobolSequence()."
            )
        points = np.concatenate([known, np.empty((n, known.shape[1]))])
        for count in range(len(known), len(points)):
            earlier = points[:count]
            tries = int(np.clip(2e5 // max(count, 1), 100, 1000))
            candidates = _clear_of(earlier, self.separation / (count + 1), tries, rng)
            nearest = ((earlier**2).sum(axis=1) - 2 * candidates @ earlier.T).min(1, initial=np.inf)
            points[count] = candidates[(nearest + (candidates**2).sum(axis=1)).argmax()]
        return widen(inputs, points[len(known) :])


def _clear_of(
    points: Float[np.ndarray, "n d"], margin: float, count: int, rng: np.random.Generator
) -> Float[np.ndarray, "count d"]:
    """Uniform draws from the gaps themselves: in many dimensions rejection would keep none."""
    columns = []
    for taken in np.sort(points.T, axis=1):
        starts = np.concatenate([[0], taken + margin])
        widths = np.maximum(np.concatenate([taken - margin, [1]]) - starts, 0)
        ends = np.cumsum(widths)
        position = rng.uniform(1e-9, 1 - 1e-9, count) * ends[-1]
        gap = ends.searchsorted(position)
        columns.append(starts[gap] + widths[gap] - (ends[gap] - position))
    return np.column_stack(columns)
