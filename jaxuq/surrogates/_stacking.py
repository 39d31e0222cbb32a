"""Weights for a blend, from its members' held-out residuals."""

import numpy as np
from jaxtyping import Float

_RESAMPLES = 24
_LEAST_WEIGHT = 0.04
# The share of the error that members must save to be kept.
_WORTHWHILE = 0.01
_MANY_SITES = 300


def _on_simplex(products: Float[np.ndarray, "k k"]) -> Float[np.ndarray, " k"]:
    """The weights, positive and of sum 1, for which w' products w is least."""
    from scipy.optimize import nnls

    sizes = np.sqrt(np.diag(products)) + 1e-150
    root = np.linalg.cholesky(products / np.outer(sizes, sizes) + 1e-9 * np.eye(len(sizes))).T
    # The problem is homogeneous, so the sum need only be pulled toward 1, and then rescaled.
    units = sizes.min() / sizes
    weights = nnls(np.vstack([root, units]), np.r_[np.zeros(len(sizes)), 1])[0] * units
    return weights / weights.sum()


def stacking_weights(
    residuals: Float[np.ndarray, "k h m"], unseen: Float[np.ndarray, " k"]
) -> Float[np.ndarray, " k"]:
    """Averaged over resamples of the sites, so that no few of them decide.

    `unseen` is each member's mean squared error in places where no site lies.
    """
    scale = abs(residuals).max() or 1.0
    residuals, unseen = residuals / scale, np.diag(unseen / scale**2)
    by_site = np.einsum("ihm,jhm->hij", residuals, residuals)
    # A site that every member misses counts no more than the others.
    squares = np.einsum("hii->hi", by_site)
    typical = np.median(squares, axis=0).min() + 0.1 * squares.mean(axis=0).min() + 1e-300
    errors = squares.mean(axis=0) + np.diag(unseen)
    by_site = by_site * (typical / (squares.min(axis=1) + typical))[:, None, None]
    shares = np.random.default_rng(0).dirichlet(np.ones(len(by_site)), _RESAMPLES)
    weights = np.mean([_on_simplex(p + unseen) for p in np.tensordot(shares, by_site, 1)], axis=0)
    # Unless those sites show the result to be far worse than the best member.
    plain = np.mean(np.tensordot(weights, residuals, 1) ** 2, axis=0).sum()
    if plain > 2 * errors.min():
        weights = np.eye(len(weights))[errors.argmin()]
    weights = np.where(weights >= min(_LEAST_WEIGHT, weights.max()), weights, 0)
    weights, products = weights / weights.sum(), by_site.mean(axis=0) + unseen
    # Each member slows predictions. Only many sites can show that a heavy one is not needed.
    allowed, spare = (weights @ products @ weights) * (1 + _WORTHWHILE), 0.3
    for member in np.argsort(weights, kind="stable")[:-1]:
        fewer = np.where(np.arange(len(weights)) == member, 0, weights) / (1 - weights[member])
        light = weights[member] < spare or len(by_site) >= _MANY_SITES
        if light and fewer @ products @ fewer <= allowed:
            weights, spare = fewer / fewer.sum(), spare - weights[member]
    return weights
