"""The shape of a peak, from differences of gradients: a model may have no second derivatives."""

import numpy as np
from jaxtyping import Float

from ._surfaces import Basis, Surface

Point = Float[np.ndarray, " d"]


def curvature(
    surface: Surface,
    point: Point,
    scale: Basis,
    probe: float,
    widest: float = np.inf,
    longest_probe: float = np.inf,
    bounds: Float[np.ndarray, "2 d"] | None = None,
) -> Basis:
    """A root of the inverse Hessian, which reaches no farther than `widest` in any direction.

    It is measured over `probe` times its own columns, starting from `scale`, and again until it
    holds still. So no step size is guessed, and units and a rough model do no harm.
    """
    for _ in range(20):
        probes = np.minimum(probe, longest_probe / np.linalg.norm(scale, axis=0))
        steps = scale * probes
        reach = 2 * abs(steps).max(axis=1)
        centre = point if bounds is None else np.clip(point, bounds[0] + reach, bounds[1] - reach)
        stencil = centre + np.vstack([np.zeros_like(point), steps.T, -steps.T])
        values, slopes = surface.slopes(stencil, steps, 1.0)
        finite = np.isfinite(values[1:]).reshape(2, -1)
        if not finite.any(axis=0).all():
            scale = scale * np.where(finite.any(axis=0), 1, 0.1)
            continue
        ahead, behind = np.where(finite[..., None], slopes[1:].reshape(2, *scale.shape), slopes[0])
        hessian = (behind - ahead) / finite.sum(axis=0)[:, None] / np.outer(probes, probes)
        new = scale @ _limited_root(np.clip(hessian + hessian.T, -1e100, 1e100) / 2)
        new = _capped(new, widest)
        change = np.linalg.svd(np.linalg.solve(scale, new), compute_uv=False)
        scale = new
        if change.min() > 0.75 and change.max() < 1.33:
            break
    return scale


def _limited_root(hessian: Basis) -> Basis:
    """A change of scale that is not too great, since the probes may have been far too long."""
    diagonal = abs(np.diag(hessian)) ** 0.5
    # Beyond this, even the correlations are not to be trusted.
    if diagonal.max() > 1e4:
        return np.diag(1 / np.clip(diagonal, 1, 1e4))
    diagonal = np.maximum(diagonal, 0.1)
    values, vectors = np.linalg.eigh(hessian / np.outer(diagonal, diagonal))
    return (vectors / np.sqrt(np.maximum(abs(values), 1e-3))) @ vectors.T / diagonal[:, None]


def _capped(scale: Basis, widest: float) -> Basis:
    """And kept invertible. Without a prior, the coordinates have no common unit."""
    units = np.linalg.norm(scale, axis=1, keepdims=True) if widest == np.inf else 1.0
    axes, lengths, turn = np.linalg.svd(scale / units)
    lengths = np.clip(lengths, (1e-13 if widest == np.inf else 1e-15) * lengths[0], widest)
    return (
        np.minimum(units, 1e60)
        * axes
        * lengths
        @ (turn if widest == np.inf else np.eye(len(scale)))
    )


def settled(surface: Surface, point: Point, value: float, scale: Basis) -> Basis:
    """Shortened wherever a column leads far downhill both ways, as it does off a curved ridge."""
    for _ in range(30):
        sides = surface.values(point + np.vstack([scale.T, -scale.T])).reshape(2, -1)
        drop = value - sides.max(axis=0)
        if drop.max() < 2:
            break
        scale = scale * np.where(drop < 2, 1, np.where(drop < 1e4, 0.6, 0.1))
    return scale
