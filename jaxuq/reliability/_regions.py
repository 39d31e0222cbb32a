"""The standard normal probability of the regions that stand in for a failure domain."""

import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import HOST
from jaxuq.design import sobol_stream

from ._limit_state import Points


def beyond_paraboloid(distance: float, curvatures: Float[np.ndarray, " c"]) -> tuple[float, float]:
    """P(u0 > distance + sum(curvatures * u**2) / 2), and its complement.

    The generating function is inverted through its saddle point (Tvedt, 1990). That is exact,
    where Breitung's formula is far off for many inputs and undefined for a sharp bend.
    """
    if distance < -curvatures.sum() / 2:  # the complement is the tail
        return beyond_paraboloid(-distance, -curvatures)[::-1]

    def log_integrand(s: np.ndarray) -> np.ndarray:
        bends = np.log(1 + s[:, None] * curvatures).sum(axis=1)
        return s**2 / 2 - s * distance - bends / 2 - np.log(s)

    pole = 1 / max(-curvatures.min(initial=0), 1 / 80)
    candidates = pole * HOST.expit(np.linspace(-12, 12, 400))
    saddle = candidates[log_integrand(candidates).argmin()]
    near = min(saddle, pole - saddle, 1.0)
    turns = np.arange(0, np.arcsinh(10 / near), 0.01)
    values = np.exp(log_integrand(saddle + 1j * near * np.sinh(turns))).real * near * np.cosh(turns)
    tail = float(np.clip((values.sum() - values[0] / 2) * 0.01 / np.pi, 0, 1))
    return tail, 1 - tail


def union_of_half_spaces(
    outward: Points, tails: Float[np.ndarray, " n"]
) -> tuple[float, Float[np.ndarray, " n"]]:
    """Its probability, and the share of each border that the others leave uncovered.

    Each half-space counts for its tail over the number that hold a point of it (Owen, Maximov and
    Chertkov, 2019), which keeps its relative accuracy however rare they are.
    """
    count = len(tails)
    if count == 1:
        return float(tails[0]), np.ones(1)
    distance = -HOST.ndtri(np.clip(tails, 1e-300, 1 - 1e-16))
    within_span = np.linalg.qr(outward.T).R.T
    p = sobol_stream(within_span.shape[1] + 1, np.random.default_rng(0))(2048)
    heights, cosines = HOST.ndtri(p[:, 1:]) @ within_span.T, outward @ outward.T
    total, uncovered = 0.0, np.empty(count)
    for own in range(count):
        others = np.arange(count) != own
        level = heights[:, others] - np.outer(heights[:, own], cosines[own, others])
        depth = -HOST.ndtri(np.maximum(p[:, :1] * tails[own], 1e-305))
        holders = 1 + (level + depth * cosines[own, others] > distance[others]).sum(axis=1)
        total += tails[own] * np.mean(1 / holders)
        on_border = level + distance[own] * cosines[own, others]
        uncovered[own] = np.mean((on_border < distance[others]).all(axis=1))
    return min(float(total), 1.0), uncovered
