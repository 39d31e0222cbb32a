"""A log-density with its slopes, by automatic differentiation or by differences."""

import abc
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from jaxuq._core.errors import InputError, ModelFailure

from .._target import Target

Points = Float[np.ndarray, "n d"]
Values = Float[np.ndarray, " n"]
Basis = Float[np.ndarray, "d d"]
Step = Values | float


class Surface(abc.ABC):
    # In standard deviations, how far apart slopes must be for their difference to be a curvature.
    probe = 0.1

    def check(self, least: float) -> None:  # noqa: B027
        """Refuse a model whose gradient alone failed at a point higher than `least`."""

    @abc.abstractmethod
    def values(self, points: Points) -> Values: ...

    @abc.abstractmethod
    def slopes(self, points: Points, basis: Basis, step: Step) -> tuple[Values, Points]:
        """Values, and derivatives along the columns of `basis`. Differences span `step` of one."""


class Gradients(Surface):
    """A point whose gradient is not finite counts as failed. The best such is `slopeless`."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.slopeless = -np.inf, np.zeros(target.dimension)

    def check(self, least: float) -> None:
        if self.slopeless[0] > least:
            raise ModelFailure(
                f"The model is finite at {self.target.describe(self.slopeless[1])}, but its "
                "gradient is not, so part of the posterior would be missed. The usual cause is a "
                "root or logarithm of zero or less, even in the branch of jnp.where that is not "
                "taken. uq.DRAM() and uq.SMC() need no gradients."
            )

    def at(self, points: Points) -> tuple[Values, Points]:
        try:
            values, gradients = self.target.slopes(points)
        except (ValueError, NotImplementedError) as error:
            if "differentiat" not in str(error).lower() and "JVP" not in str(error):
                raise
            raise InputError(
                f"JAX cannot differentiate this model ({error}). uq.DRAM() and uq.SMC() need no "
                "gradients."
            ) from error
        usable = np.isfinite(gradients).all(axis=1) & np.isfinite(values)
        others = np.where(usable, -np.inf, values)
        if others.max() > self.slopeless[0]:
            self.slopeless = others.max(), points[others.argmax()]
        return np.where(usable, values, -np.inf), np.where(usable[:, None], gradients, 0)

    def values(self, points: Points) -> Values:
        return self.at(points)[0]

    def slopes(self, points: Points, basis: Basis, step: Step) -> tuple[Values, Points]:
        values, gradients = self.at(points)
        return values, gradients @ basis


@dataclass
class Differences(Surface):
    """Central ones, or one-sided beside a failure."""

    function: Callable[[Points], Values]
    probe = 0.5  # since a simulator's output may have few digits

    def values(self, points: Points) -> Values:
        return self.function(points)

    def slopes(self, points: Points, basis: Basis, step: Step) -> tuple[Values, Points]:
        width = len(basis)
        steps = np.broadcast_to(step, len(points))[:, None]
        offsets = np.vstack([np.zeros(width), basis.T, -basis.T])
        count = max(1, 2**20 // offsets.size)
        stencils = (
            points[i : i + count, None] + steps[i : i + count, None] * offsets
            for i in range(0, len(points), count)
        )
        values = np.concatenate([self.function(each.reshape(-1, width)) for each in stencils])
        values = values.reshape(len(points), -1)
        middle, sides = values[:, :1], values[:, 1:].reshape(-1, 2, width)
        finite = np.isfinite(sides) & np.isfinite(middle[:, None])
        ends = np.where(finite, sides, np.nan_to_num(middle[:, None], neginf=0))
        return middle[:, 0], (ends[:, 0] - ends[:, 1]) / (steps * np.maximum(finite.sum(axis=1), 1))
