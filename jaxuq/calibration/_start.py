"""Where chains start, and the scale on which they move."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxuq._core.errors import ModelFailure

from ._likelihood import Target

_PRIOR_DRAWS = 128
# A local optimum this far below the best, in log-density, gets no chain.
_NEGLIGIBLE = 12.0

_value_and_gradient = jax.jit(jax.value_and_grad(Target.potential, argnums=1, has_aux=True))


class Start(NamedTuple):
    """Chains move in coordinates w, where u = centre + scale @ w."""

    centre: Float[np.ndarray, " d"]
    scale: Float[np.ndarray, "d d"]
    positions: Float[np.ndarray, "chains d"]
    failures: int


class _Surface:
    def __init__(self, target: Target) -> None:
        self.target, self.failures = jax.device_put(target), 0
        # The most probable point seen at which only the gradient failed, and its potential.
        self.slopeless = np.inf, np.zeros(target.dimension)

    def __call__(self, u: np.ndarray) -> tuple[float, np.ndarray]:
        (value, failed), gradient = jax.device_get(_value_and_gradient(self.target, u))
        self.failures += bool(failed)
        if np.isfinite(value) and np.isfinite(gradient).all():
            return float(value), gradient
        if value < self.slopeless[0]:
            self.slopeless = float(value), u
        return np.inf, np.zeros_like(u)

    def laplace_scale(self, u: np.ndarray) -> np.ndarray:
        """A square root of the inverse Hessian, from differences: a model may have no jacfwd."""
        steps = 1e-6 * np.eye(len(u))
        ahead, behind = ([self(u + sign * step) for step in steps] for sign in (1, -1))
        if not all(np.isfinite(value) for value, _ in ahead + behind):
            return np.eye(len(u))
        hessian = np.array([a - b for (_, a), (_, b) in zip(ahead, behind, strict=True)]) / 2e-6
        values, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
        # Where the data say nothing, the prior's unit scale remains.
        return vectors / np.sqrt(np.maximum(abs(values), 1.0))

    def descend(self, u: np.ndarray, floor: np.ndarray) -> tuple[float, np.ndarray]:
        """BFGS with backtracking, which retreats from a failed solve where SciPy's would stop."""
        value, gradient = self(u)
        inverse = np.eye(len(u))
        for _ in range(100 + 10 * len(u)):
            direction = -inverse @ gradient
            direction /= max(1.0, np.linalg.norm(direction))
            for shrink in 0.3 ** np.arange(25):
                step = np.maximum(u + shrink * direction, floor) - u
                new_value, new_gradient = self(u + step)
                if new_value < value + 1e-4 * min(gradient @ step, 0):
                    break
            else:
                break
            change, gain = new_gradient - gradient, value - new_value
            if (curvature := step @ change) > 0:
                mixing = np.eye(len(u)) - np.outer(step, change) / curvature
                inverse = mixing @ inverse @ mixing.T + np.outer(step, step) / curvature
            u, value, gradient = u + step, new_value, new_gradient
            if gain < 1e-5 and shrink == 1:
                break
        return value, u


def find_start(target: Target, chains: int, rng: np.random.Generator) -> Start:
    """Descend from the best of some prior draws, and spread the chains over the optima found.

    Chains in different optima of like height then disagree, and R-hat says so.
    """
    surface, width = _Surface(target), target.dimension
    # An inferred noise could sink to zero if the model can pass through every observation.
    floor = np.where(np.arange(width) < len(target.prior), -np.inf, -2.5)
    for count in _PRIOR_DRAWS, 16 * _PRIOR_DRAWS:
        draws = np.maximum(rng.standard_normal((count, width)), floor)
        values = np.array([surface(u)[0] for u in draws])
        if np.isfinite(values).any():
            break
    else:
        raise ModelFailure(
            f"The model or its gradient is not finite at any of {count} draws from the prior."
        )
    usable = np.flatnonzero(np.isfinite(values))
    # The best draws tend to share a basin, so some are taken as they come.
    seeds = np.unique(np.r_[np.argsort(values)[: min(4, len(usable))], usable[:4]])
    optima = sorted((surface.descend(draws[seed], floor) for seed in seeds), key=lambda o: o[0])
    lowest, centre = optima[0]
    if surface.slopeless[0] < lowest + _NEGLIGIBLE + width:
        raise ModelFailure(
            f"The model is finite at {target.parameters(surface.slopeless[1]).tolist()}, but its "
            "gradient is not, so NUTS would miss part of the posterior. The usual cause is a root "
            "or logarithm of zero or less, even in the branch of jnp.where that is not taken."
        )
    scale = surface.laplace_scale(centre)
    distinct: list[np.ndarray] = []
    for value, u in optima:
        w = np.linalg.solve(scale, u - centre)
        if value < lowest + _NEGLIGIBLE and all(
            np.linalg.norm(w - other) > 2 for other in distinct
        ):
            distinct.append(w)
    positions = np.array([distinct[chain % len(distinct)] for chain in range(chains)])
    for position in positions:
        jitter = 1.5 * rng.standard_normal(width)
        for shrink in 0.5 ** np.arange(12):
            if (
                surface(centre + scale @ (position + shrink * jitter))[0]
                < lowest + _NEGLIGIBLE + 5 * width
            ):
                position += shrink * jitter
                break
    return Start(centre, scale, positions, surface.failures)
