"""Draws from a normal distribution within bounds."""

import numpy as np
from jaxtyping import Float


def bounded_normal(
    mean: Float[np.ndarray, " d"],
    root: Float[np.ndarray, "d d"],
    bounds: Float[np.ndarray, "2 d"],
    count: int,
    rng: np.random.Generator,
) -> Float[np.ndarray, "count d"]:
    """By rejection or, for the draws that a corner keeps rejecting, by Gibbs sampling."""
    (low, high), draws, pending = bounds - mean, np.zeros((count, len(mean))), np.arange(count)
    for _ in range(30):
        draws[pending] = rng.standard_normal((len(pending), len(mean))) @ root.T
        pending = pending[((draws[pending] < low) | (draws[pending] > high)).any(axis=1)]
    if len(pending):
        from scipy.stats import truncnorm

        rest, unroot = np.clip(draws[pending], low, high), np.linalg.inv(root)
        precision = unroot.T @ unroot
        for column in np.tile(np.arange(len(mean)), 10):
            std = precision[column, column] ** -0.5
            centre = rest[:, column] - rest @ precision[column] * std**2
            ends = (low[column] - centre) / std, (high[column] - centre) / std
            rest[:, column] = truncnorm.ppf(rng.random(len(rest)), *ends, centre, std)
        draws[pending] = rest
    return np.clip(mean + draws, *bounds)
