"""Ridge regression, with its strength chosen by leave-one-out."""

import numpy as np
from jaxtyping import Bool, Float

from ._active_set import centre

_STRENGTHS = 10.0 ** np.arange(-13, 0.1, 0.5)


def best_ridge(
    columns: Float[np.ndarray, "P n"],
    targets: Float[np.ndarray, "r n"],
    anchors: Float[np.ndarray, "P a"],
    weights: Float[np.ndarray, " n"],
) -> tuple[float, float]:
    """The least mean squared leave-one-out error, and the penalty on each coefficient for it.

    `anchors` are extra runs whose targets are zero. The constant is fitted, but not penalised.
    """
    n = columns.shape[1]
    columns, targets = np.hstack([columns, anchors]), targets.copy()
    centre(columns[:, :n], weights)
    centre(targets, weights)
    if len(columns) < columns.shape[1]:
        values, vectors = np.linalg.eigh(columns @ columns.T)
        directions = vectors.T @ columns[:, :n]
    else:
        values, vectors = np.linalg.eigh(columns.T @ columns)
        directions = vectors[:n].T * np.sqrt(np.maximum(values, 0))[:, None]
    penalties = _STRENGTHS * values[-1]
    filters = 1 / (np.maximum(values, 0) + penalties[:, None])
    leverage = weights / n + filters @ directions**2
    errors = np.zeros(len(penalties))
    for target in targets:
        residuals = target - (filters * (directions @ target)) @ directions
        errors += ((residuals / np.maximum(1 - leverage, 1e-6)) ** 2).mean(axis=1)
    # Too near interpolation, no residual is left to say how wide intervals should be.
    errors[(leverage.mean(axis=1) > 0.9) | (leverage.max(axis=1) > 1 - 1e-6)] = np.inf
    return float(errors.min()), float(penalties[errors.argmin()])


def curvature_root(
    probed: Float[np.ndarray, "P draws"], linear: Bool[np.ndarray, " P"]
) -> Float[np.ndarray, "P P"]:
    """B such that |B' c|^2 is the fit's mean squared departure from a plane, over the draws."""
    plane = np.linalg.qr(np.vstack([np.ones(probed.shape[1]), probed[linear]]).T)[0]
    curved = probed - (probed @ plane) @ plane.T
    norms = np.linalg.norm(curved, axis=1, keepdims=True) + 1e-300
    curved /= norms
    root = np.linalg.cholesky(curved @ curved.T + 1e-12 * np.eye(len(curved)))
    return root * norms / probed.shape[1] ** 0.5
