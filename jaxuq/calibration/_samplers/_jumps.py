"""Jumps between the trajectories of HMC, which reach a narrow tail that those seldom enter.

A jump does not depend on where the chain is, so all are evaluated ahead, and the compiled chain
holds no second copy of the model.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import Array

from .._target import Target
from ._clusters import most_components
from ._metric import Scale
from ._mixture import Mixture

_BLOCK = 64
State = tuple[Float[Array, " d"], Float[Array, ""], Float[Array, " d"]]


class Jumps(NamedTuple):
    white: Float[Array, "*chains steps d"]
    potential: Float[Array, "*chains steps"]
    gradient: Float[Array, "*chains steps d"]
    # It is taken if the chain's own log-ratio of target to mixture lies below this.
    threshold: Float[Array, "*chains steps"]


def may_jump(width: int) -> bool:
    return width <= 32


def padded_mixture(mixture: Mixture | None, width: int) -> Mixture | None:
    """Of one shape with or without jumps, so that starting them compiles nothing."""
    if mixture is None and may_jump(width):
        mixture = replace(Mixture.of([1.0], np.zeros((1, width)), np.eye(width)[None]), count=0)
    return mixture and mixture.padded(most_components(width))


def no_jumps(chains: int, steps: int, width: int) -> Jumps | None:
    shapes = (chains, steps, width), (chains, steps)
    return Jumps(*map(np.zeros, shapes * 2)) if may_jump(width) else None


def fill_jumps(
    jumps: Jumps,
    target: Target,
    mixture: Mixture,
    centre: Array,
    scale: Scale,
    seed: int,
    steps: range,
) -> None:
    """They are drawn in fixed blocks, so as not to depend on where a run was cut."""
    chains, width, unscale, blocks = len(jumps.white), len(centre), np.linalg.inv(scale), []
    for block in range(steps.start // _BLOCK, -(-steps.stop // _BLOCK)):
        rng = np.random.default_rng([seed, 3, block])
        points = mixture.draw(_BLOCK * chains, rng)
        handicap = mixture.log_density(points) - rng.exponential(size=len(points))
        blocks.append(np.column_stack([points, (points - centre) @ unscale.T, handicap]))
    rows = np.vstack(blocks)[steps.start % _BLOCK * chains :][: len(steps) * chains]
    values, slopes = target.slopes(rows[:, :width])
    gradients = -(slopes[:, :, None] * scale).sum(
        axis=1
    )  # a product's rounding depends on its size
    threshold = np.where(np.isfinite(gradients).all(axis=1), values - rows[:, -1], -np.inf)
    for whole, part in zip(jumps, (rows[:, width:-1], -values, gradients, threshold), strict=True):
        whole[:, : len(steps)] = part.reshape(len(steps), chains, *part.shape[1:]).swapaxes(0, 1)


def jumped(
    mixture: Mixture | None,
    jumps: Jumps | None,
    step: Array,
    place: Callable[[Array], Array],
    here: State,
) -> State:
    if mixture is None or jumps is None:
        return here

    def offer() -> State:
        taken = -here[1] - mixture.log_density(place(here[0])[None])[0] < jumps.threshold[step]
        return jax.tree.map(lambda new, old: jnp.where(taken, new[step], old), jumps[:3], here)

    return jax.lax.cond(mixture.count > 0, offer, lambda: here)
