"""Minimising a costly function of a few parameters, in as few evaluations as possible.

optax's L-BFGS runs in coordinates that an approximate Hessian makes round, and so corrects
that Hessian. The loop is on the host, since a compiled one takes a second to build.
"""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import jax
import numpy as np
from jaxtyping import Float

from .arrays import Array, pad

Vector = Float[np.ndarray, " p"]

_MEMORY = 2
_LONGEST_STEP = 2.0


class Trial(Protocol):
    """The function at one point. Its value is infinite or NaN where it is undefined."""

    @property
    def point(self) -> Vector: ...

    @property
    def value(self) -> float: ...

    def slopes(self) -> tuple[Vector, Float[np.ndarray, "p p"]]:
        """The gradient and a positive semi-definite stand-in for the Hessian."""


Tried = TypeVar("Tried", bound=Trial)


@jax.jit
def _lbfgs(points: Float[Array, "memory p"], gradients: Float[Array, "memory p"]) -> Array:
    """The last gradient times the inverse Hessian that these suggest, from the identity on."""
    import optax

    method = optax.scale_by_lbfgs(memory_size=_MEMORY, scale_init_precond=False)

    def remember(state: Any, pair: tuple[Array, Array]) -> tuple[Any, Any]:
        return method.update(pair[1], state, pair[0])[::-1]

    return jax.lax.scan(remember, method.init(points[0]), (points, gradients))[1][-1]


def _rounding_map(
    hessian: Float[np.ndarray, "p p"], gradient: Vector
) -> tuple[np.ndarray, np.ndarray]:
    """Roots of the Hessian's inverse and of itself, damped until Newton's step is believable."""
    values, vectors = np.linalg.eigh(hessian)
    damped = np.maximum(values, 0)[:, None] + 0.01 * 2.0 ** np.arange(48)
    steps = vectors @ ((gradient @ vectors)[:, None] / damped)
    roots = np.sqrt(damped[:, (abs(steps).max(axis=0) <= _LONGEST_STEP).argmax()])
    return vectors / roots, vectors * roots


def _direction(history: list[tuple[Vector, Vector]], hessian: Any) -> Vector:
    """The L-BFGS step from these points and gradients, starting from the present Hessian."""
    point, gradient = history[-1]
    root, unroot = _rounding_map(hessian, gradient)
    # Padded to one shape: a point that is repeated adds nothing to the memory.
    points, gradients = np.array([*history[:1] * _MEMORY, *history][-_MEMORY - 1 :]).swapaxes(0, 1)
    size = -(-len(point) // 128) * 128
    descent = _lbfgs(pad((points - point) @ unroot, size, 1), pad(gradients @ root, size, 1))
    direction = -root @ np.asarray(descent)[: len(point)]
    # Cut one by one, so that a parameter which hardly matters does not hold the others back.
    return np.clip(direction, -_LONGEST_STEP, _LONGEST_STEP)


def minimise(
    function: Callable[[Vector], Tried], start: Tried, tolerance: float, most_steps: int
) -> Tried:
    """Descend until a step gains, or promises, less than `tolerance`."""
    best = start
    history: list[tuple[Vector, Vector]] = []
    if not len(start.point) or not np.isfinite(best.value):
        return best
    for _ in range(most_steps):
        gradient, hessian = best.slopes()
        # Only a convex stretch says anything about the Hessian.
        if history and (gradient - history[-1][1]) @ (best.point - history[-1][0]) <= 0:
            history = []
        history = [*history[-_MEMORY:], (best.point, gradient)]
        before, tries = best.value, 0
        # The memory may be stale, so it is not left to decide that nothing can be gained.
        for remembered in [history, history[-1:]][: len(history)]:
            step = _direction(remembered, hessian)
            while best.value == before and -gradient @ step > tolerance / (4 if tries else 1):
                trial, tries = function(best.point + step), tries + 1
                best, step = trial if trial.value < before else best, step / 4
            if best.value < before:
                break
        # A step that had to be shortened says little about how much is left.
        if before - best.value < tolerance / (4 if tries > 1 else 1):
            break
    return best
