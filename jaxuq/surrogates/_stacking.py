"""Weights for a blend, from its members' held-out residuals."""

import numpy as np
from jaxtyping import Float

_RESAMPLES = 24
_LEAST_WEIGHT = 0.04
# A blend must beat its best member by this share of the error, or that member is used alone.
_WORTHWHILE = 0.01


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
    """Averaged over resamples of the sites, since a few large residuals would otherwise decide.

    `unseen` is each member's mean squared error in places where no site lies.
    """
    scale = abs(residuals).max() or 1.0
    residuals, unseen = residuals / scale, np.diag(unseen / scale**2)
    by_site = np.einsum("ihm,jhm->hij", residuals, residuals)
    shares = np.random.default_rng(0).dirichlet(np.ones(len(by_site)), _RESAMPLES)
    weights = np.mean([_on_simplex(p + unseen) for p in np.tensordot(shares, by_site, 1)], axis=0)
    weights = np.where(weights >= min(_LEAST_WEIGHT, weights.max()), weights, 0)
    weights, products = weights / weights.sum(), by_site.mean(axis=0) + unseen
    best = weights.argmax()
    if (
        weights[best] > 0.7
        and products[best, best] * (1 - _WORTHWHILE) <= weights @ products @ weights
    ):
        return np.eye(len(weights))[best]
    return weights
