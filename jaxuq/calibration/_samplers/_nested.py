"""Nested sampling."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxuq._core.archive import storable
from jaxuq._core.arrays import HOST, Array
from jaxuq._core.errors import check_count

from .._target import Target
from ._base import Job
from ._particles import Population, rejuvenated
from ._population import PopulationSampler

# The share of the evidence that the live points may still hold at the end.
_REMAINING = 0.01


@storable
@dataclass(frozen=True, eq=False)
class Shells:
    log_volume: float
    log_evidence: float
    # For each stage, the points that it retired: their positions, values and log-weights.
    retired: tuple[tuple[np.ndarray, np.ndarray, np.ndarray], ...]


@jax.jit
def _retire(
    log_likelihood: Float[Array, " n"], log_volume: Array, log_evidence: Array
) -> tuple[Int[Array, " half"], Any]:
    """The lower half of the points, lowest first, and the integral once they are gone."""
    from blackjax.ns import base, integrator

    live = base.StateWithLogLikelihood(None, None, log_likelihood, None)
    lowest, _ = base.delete_fn(base.NSState(live), len(log_likelihood) // 2)
    before = integrator.NSIntegrator(log_volume, log_evidence, 0.0)
    retired = live._replace(loglikelihood=log_likelihood[lowest])
    return lowest, integrator.update_integrator(before, live, retired)


def _level(state: Population, positions: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The log-likelihood, tilted a little so that a plateau's points have an order too."""
    origin, width = state.origin, positions.shape[1]
    level = values - origin.log_density(positions)
    tilt = ((positions - origin.centre) / origin.spread) @ np.sqrt(np.arange(2, 2 + width))
    return level + 1e-11 * (1e3 + np.minimum(abs(level), 1e300)) * np.arctan(tilt / width)


@dataclass(frozen=True)
class NestedSampling(PopulationSampler):
    """Live points that climb the likelihood, halving the prior's volume at each stage.

    It weighs separate modes, gives the evidence and needs no gradients. It costs more than `SMC`,
    but also finds a narrow peak on a broad one, which tempering steps over.
    """

    live_points: int | None = None

    def __post_init__(self) -> None:
        if self.live_points is not None:
            check_count("live_points", self.live_points, 64)

    def population_size(self, job: Job) -> int:
        count = int(self.live_points or max(2000, 150 * len(job.problem.names)))
        return count + count % 2

    def first_own(self, count: int) -> Any:
        return Shells(0.0, -np.inf, ())

    def stage(
        self, job: Job, target: Target, state: Population, rng: np.random.Generator
    ) -> Population:
        shells, count = state.own, len(state.values)
        levels = _level(state, state.positions, state.values)
        in_live = HOST.logsumexp(levels) - np.log(count) + shells.log_volume
        if in_live < shells.log_evidence + np.log(_REMAINING):
            return self._pooled(job, state, levels - np.log(count) + shells.log_volume, rng)
        lowest, integral = jax.device_get(_retire(levels, shells.log_volume, shells.log_evidence))
        volumes = np.exp(-np.cumsum(1 / np.arange(count, count // 2, -1)))
        weights = levels[lowest] + shells.log_volume + np.log(-np.diff(volumes, prepend=1))
        retired = *shells.retired, (state.positions[lowest], state.values[lowest], weights)

        def height(positions: np.ndarray, values: np.ndarray) -> np.ndarray:
            inside = _level(state, positions, values) >= levels[lowest[-1]]
            return np.where(inside, state.origin.log_density(positions), -np.inf)

        # Each survivor gets a twin, which the moves then part from it.
        survivors = state.taking(np.delete(np.arange(count), lowest))
        tops = np.concatenate(
            [top - state.origin.log_density(at[None]) for at, top, _ in state.modes]
        )
        widths = np.sqrt(2 * np.maximum(tops - levels[lowest[-1]], 0) / (target.dimension + 2))
        twins = rejuvenated(target, survivors, height, widths, 0.2, rng)[0]
        pairs = (
            np.stack([getattr(each, name) for each in (survivors, twins)], axis=1)
            for name in ("positions", "values")
        )
        positions, values = (pair.reshape(count, *pair.shape[2:]) for pair in pairs)
        stages_left = 7 + np.log1p(max(0, in_live - integral.logZ)) * target.dimension
        return replace(
            twins,
            positions=positions,
            values=values,
            own=Shells(float(integral.logX), float(integral.logZ), retired),
            progress=float(state.stage / (state.stage + stages_left)),
        )

    def _pooled(
        self, job: Job, state: Population, live_weights: np.ndarray, rng: np.random.Generator
    ) -> Population:
        """Equally weighted draws from all the points, and the evidence."""
        stages = *state.own.retired, (state.positions, state.values, live_weights)
        positions, values, log_weights = map(np.concatenate, zip(*stages, strict=True))
        total = HOST.logsumexp(log_weights)
        weights = np.exp(log_weights - total)
        # An error in one stage's volume scales all the evidence that lies within it.
        live = len(state.values)
        within = 1 - np.cumsum(weights)[live // 4 : -live : live // 2]
        order, count = rng.permutation(len(weights)), max(live, int(np.prod(self.shape(job))))
        ancestors = np.searchsorted(
            np.cumsum(weights[order]), (np.arange(count) + rng.random()) / count
        )
        return replace(
            state,
            positions=positions,
            values=values,
            log_evidence=float(state.log_evidence + total),
            variance=float(state.variance + within @ within / live),
            own=None,
        ).taking(order[np.minimum(ancestors, len(order) - 1)])
