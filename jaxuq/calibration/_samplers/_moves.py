"""One Metropolis move with delayed rejection, for many walkers, in NumPy or in JAX.

The first proposal is a random step or a jump, which is a fresh draw from a mixture. If it is
rejected, the second is a random step: a shorter one, or after a jump one of full length.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Shaped

from jaxuq._core.arrays import HOST, Array, backend

from ._mixture import Mixture

UNIFORMS = 7
Values = Float[Array, " n"]
Points = Float[Array, "n d"]


class Walkers(NamedTuple):
    positions: Points
    values: Values  # of the target
    covers: Values  # the mixture's log-density, where there are jumps


class Proposal(NamedTuple):
    mixture: Mixture
    sizes: Values  # of a step, over the root of a component
    jump: Bool[Array, ""] | None  # None if there are never any
    shrink: Any  # None for no second stage


class Verdict(NamedTuple):
    first: Bool[Array, " n"]
    second: Bool[Array, " n"]
    failures: Shaped[Array, " n"]


def second_stage_factors(
    heights: tuple[Values, Values, Values],
    forward: Values,
    backward: Values,
    log_proposals: Sequence[Values],
) -> dict[str, Values]:
    """The logarithms of the factors of the ratio that detailed balance asks for.

    From x, y1 was rejected and y2 is proposed. The way back must propose and reject y1 too.
    `forward` and `backward` are the first stage's log-ratios from x and from y2 to y1.
    """
    xp = backend(heights)
    return {
        "density at y2": heights[2],
        "density at x": -heights[0],
        "proposing y1 from y2": log_proposals[1],
        "proposing y1 from x": -log_proposals[0],
        "rejecting y1 from y2": xp.log(-xp.expm1(xp.minimum(backward, 0))),
        "rejecting y1 from x": -xp.log(-xp.expm1(xp.minimum(forward, 0))),
    }


def move(
    evaluate: Callable[[Any], Values],
    proposal: Proposal,
    walkers: Walkers,
    normals: Float[Array, "2 n d"],
    uniforms: Float[Array, "7 n"],
    height: Callable[[Any, Any], Values] = lambda _, values: values,
) -> tuple[Walkers, Verdict]:
    """`evaluate` gives the target, or NaN. The density that is kept invariant is its `height`."""
    xp, (mixture, sizes, jump, shrink) = backend(walkers), proposal
    count, width = walkers.positions.shape
    stages, jumping = 1 + (shrink is not None), False if jump is None else jump

    # Two steps share a component, which the ratio of their proposals then takes as given.
    picks = mixture.pick(xp.stack([uniforms[0], xp.where(jumping, uniforms[1], uniforms[0])]))
    offsets = mixture.shaped(picks[:stages].ravel(), normals[:stages].reshape(-1, width))
    first = walkers.positions + sizes[:, None] * offsets[:count]
    if jump is not None:
        far = mixture.means[picks[0]] + mixture.stretch(uniforms[4:])[:, None] * offsets[:count]
        first = xp.where(jump, far, first)
    points = first
    if shrink is not None:
        lengths = sizes * xp.where(jumping, 1.0, shrink)
        points = xp.vstack([first, walkers.positions + lengths[:, None] * offsets[count:]])
    covers = xp.zeros(len(points)) if jump is None else mixture.log_density(points)

    def first_ratio(heights: Values, own_covers: Values, of_first: Values) -> Values:
        return of_first - heights - xp.where(jumping, covers[:count] - own_covers, 0)

    def height_of(part: Points, values: Values) -> Values:
        return height(part, xp.where(xp.isnan(values), -np.inf, values))

    # Compiled, both proposals share one call of the model. On the host the second is often spared.
    values = evaluate(first if xp is HOST else points)
    with np.errstate(all="ignore"):
        here, there = height(walkers.positions, walkers.values), height_of(first, values[:count])
        forward = first_ratio(here, walkers.covers, there)
        take_first = xp.log(uniforms[2]) < forward
    take_second, failures = xp.zeros(count, bool), xp.isnan(values[:count])
    if shrink is not None:
        if xp is HOST:
            values = np.r_[values, np.full(count, -np.inf)]
            if not take_first.all():
                values[count:][~take_first] = evaluate(points[count:][~take_first])
        failures = 1 * failures + (xp.isnan(values[count:]) & ~take_first)
        with np.errstate(all="ignore"):
            beyond = height_of(points[count:], values[count:])
            steps = normals[0], normals[0] - shrink * normals[1]
            proposals = [xp.where(jumping, 0, -(step**2).sum(axis=1) / 2) for step in steps]
            backward = first_ratio(beyond, covers[count:], there)
            factors = second_stage_factors((here, there, beyond), forward, backward, proposals)
            take_second = ~take_first & (xp.log(uniforms[3]) < sum(factors.values()))

    def chosen(old: Array, new: Array) -> Array:
        shape = (count,) + (1,) * (old.ndim - 1)
        kept = xp.where(take_second.reshape(shape), new[-count:], old)
        return xp.where(take_first.reshape(shape), new[:count], kept)

    moved = Walkers(*map(chosen, walkers, (points, values, covers)))
    return moved, Verdict(take_first, take_second, failures)


def best_size(width: int) -> float:
    """Of a step, for a normal target (Gelman, Roberts and Gilks, 1996)."""
    return 2.38 / width**0.5


def best_acceptance(width: int) -> float:
    return 0.234 + 0.2 / width
