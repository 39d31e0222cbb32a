"""The distribution from which particles set out."""

import functools
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from jaxuq._core.archive import storable
from jaxuq.inputs import Inputs

from .._search import Start
from .._spaces import Logs, Scores
from .._target import Problem


@storable
@dataclass(frozen=True, eq=False)
class Origin:
    """The prior or, without one, Cauchy distributions, which few densities' tails outlast."""

    prior: Inputs | None
    centre: Float[np.ndarray, " d"]
    spread: Float[np.ndarray, " d"]

    @classmethod
    def of(cls, problem: Problem, start: Start) -> "Origin":
        """Those cover the bounds, or else the starting points and the modes found."""
        if problem.prior is not None:
            return cls(problem.prior, np.zeros(len(problem.names)), np.ones(len(problem.names)))
        reaches = [(mode.centre, 2 * np.linalg.norm(mode.scale, axis=1)) for mode in start.modes]
        corners = np.vstack(
            [start.positions, *(c + side * r for c, r in reaches for side in (-1, 1))]
        )
        boxed = np.isfinite(problem.bounds).all(axis=0)
        low = np.minimum(corners.min(axis=0), np.where(boxed, -1, np.inf))
        high = np.maximum(corners.max(axis=0), np.where(boxed, 1, -np.inf))
        return cls(None, (low + high) / 2, (high - low) / 2)

    @functools.cached_property
    def _space(self) -> Logs | Scores | None:
        return None if self.prior is None else Logs.of(self.prior)

    def draw(self, count: int, rng: np.random.Generator) -> Float[np.ndarray, "count d"]:
        shape = count, len(self.centre)
        if self._space is None:
            return self.centre + self.spread * rng.standard_cauchy(shape)
        return np.asarray(self._space.from_normal(rng.standard_normal(shape)))

    def log_density(self, points: Float[np.ndarray, "n d"]) -> Float[np.ndarray, " n"]:
        if self._space is not None:
            return np.asarray(self._space.log_weight(points))
        white = (points - self.centre) / self.spread
        return -np.log(1 + white**2).sum(axis=1) - np.log(np.pi * self.spread).sum()
