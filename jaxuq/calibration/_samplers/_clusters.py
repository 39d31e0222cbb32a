"""Fitting a mixture to draws, by splitting components for as long as that predicts better."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from .._diagnostics import Draws, least_correlation_time
from ._mixture import Mixture

_MOST_POINTS = 4096
Points = Float[np.ndarray, "n d"]


class _Fit(NamedTuple):
    """Leading axes hold rival fits."""

    sizes: Float[np.ndarray, "*rivals k"]
    means: Float[np.ndarray, "*rivals k d"]
    roots: Float[np.ndarray, "*rivals k d d"]
    shares: Float[np.ndarray, "*rivals k n"]
    log_likelihood: Float[np.ndarray, "*rivals"]


def most_components(width: int) -> int:
    return 24 if width <= 32 else 4


def free_parameters(width: int) -> float:
    return (width + 1) * (width + 2) / 2


def _refined(points: Points, weights: np.ndarray, shares: np.ndarray, rounds: int) -> _Fit:
    """Expectation-maximisation of white points, from each one's share in each component."""
    columns, width = np.ascontiguousarray(points.T), points.shape[1]
    for _ in range(rounds):
        mass = shares * weights + 1e-300
        sizes = mass.sum(axis=-1)
        mass /= sizes[..., None]
        means = mass @ points
        apart = columns - means[..., None]
        covariances = (apart * mass[..., None, :]) @ apart.mT
        jitter = 1e-13 * np.trace(covariances, axis1=-2, axis2=-1)[..., None, None] + 1e-26
        roots = np.linalg.cholesky(covariances + jitter * np.eye(width))
        white = np.linalg.inv(roots) @ apart
        peaks = np.log(sizes / weights.sum()) - np.log(roots.diagonal(0, -2, -1)).sum(axis=-1)
        logs = peaks[..., None] - np.einsum("...dn,...dn->...n", white, white) / 2
        highest = logs.max(axis=-2, keepdims=True)
        shares = np.exp(np.maximum(logs - highest, -200))
        total = shares.sum(axis=-2, keepdims=True)
        shares /= total
    return _Fit(sizes, means, roots, shares, (np.log(total) + highest)[..., 0, :] @ weights)


def _whitened(points: Points, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, Points] | None:
    centre = weights @ points / weights.sum()
    apart = points - centre
    covariance = (apart.T * weights) @ apart / weights.sum()
    if len(points) < points.shape[1] + 2 or not (np.diag(covariance) > 0).all():
        return None
    root = np.linalg.cholesky(covariance + 1e-13 * len(covariance) * np.diag(np.diag(covariance)))
    return centre, root, apart @ np.linalg.inv(root).T


def _supported(fit: _Fit, weights: np.ndarray, width: int) -> np.ndarray:
    """Whether each component rests on enough different points to have a covariance."""
    mass = fit.shares * weights
    return mass.sum(axis=-1) ** 2 > (1.5 * width + 4) * (mass**2).sum(axis=-1)


def _split(points: Points, weights: np.ndarray, least_gain: float) -> np.ndarray | None:
    """Which points lie in the first of two components, if two fit enough better than one."""
    width = points.shape[1]
    if len(points) < 4 * (width + 2) or not (whole := _whitened(points, weights)):
        return None
    _, root, white = whole
    square = (white**2).sum(axis=1)
    fourth = np.linalg.eigh((white.T * weights * square) @ white)[1]
    # Modes show as the widest direction, the flattest, the most skewed, or a core and a halo.
    directions = np.linalg.svd(root)[2][0], fourth[:, 0], (weights * square) @ white
    sides = np.array([white @ direction > 0 for direction in directions] + [square > width])
    rivals = _refined(white, weights, np.stack([sides, ~sides], axis=1) * 1.0, 3)
    scores = np.where(
        _supported(rivals, weights, width).all(axis=1), rivals.log_likelihood, -np.inf
    )
    as_one = -weights @ square / 2
    if not scores.max() > as_one + least_gain / 2:
        return None
    pair = _refined(white, weights, rivals.shares[scores.argmax()], 4)
    if pair.log_likelihood > as_one + least_gain and _supported(pair, weights, width).all():
        return pair.shares[0] > 0.5
    return None


def fit_mixture(points: Points, independent: float, most: int) -> Mixture | None:
    """Of draws that are worth `independent` ones. None if they do not span the space."""
    points = points[:: -(-len(points) // _MOST_POINTS)]
    # A rejected move or a resampling repeats a point, which must not pass for a narrow mode.
    firsts = np.flatnonzero(np.r_[True, (points[1:] != points[:-1]).any(axis=1)])
    weights = np.diff(firsts, append=len(points)) / len(points)
    points, width = points[firsts], points.shape[1]
    if not (whole := _whitened(points, weights)):
        return None
    centre, root, white = whole
    independent = min(independent, float(1 / (weights @ weights)))
    least_gain = 0.002 + (1.2 * free_parameters(width) + 4) / independent
    waiting = [np.arange(len(points))]
    leaves: list[np.ndarray] = []
    while waiting:
        members = waiting.pop(0)
        full = len(waiting) + len(leaves) + 1 >= most
        side = None if full else _split(points[members], weights[members], least_gain)
        if side is None:
            leaves.append(members)
        else:
            waiting += [members[side], members[~side]]
    if len(leaves) == 1:
        return Mixture.of([1.0], [centre], [root])
    shares = np.zeros((len(leaves), len(points)))
    for share, members in zip(shares, leaves, strict=True):
        share[members] = 1
    fit = _refined(white, weights, shares, 3)
    if not (kept := _supported(fit, weights, width)).any():
        return Mixture.of([1.0], [centre], [root])
    return Mixture.of(fit.sizes[kept], centre + fit.means[kept] @ root.T, root @ fit.roots[kept])


def fit_with_tails(draws: Draws) -> Mixture | None:
    """With further components for the draws that the first ones cover least.

    A thin tail decides the spread, yet holds too few draws to earn a component otherwise.
    """
    points, most = draws.reshape(-1, draws.shape[-1]), most_components(draws.shape[-1])
    independent = len(points) / least_correlation_time(draws).max()
    if (bulk := fit_mixture(points, independent, most // 2)) is None:
        return None
    covers, parts, shares = bulk.log_density(points), [bulk], [0.7]
    for outer, share in (0.1, 0.15), (0.01, 0.15):
        beyond = points[covers <= np.quantile(covers, outer)]
        if (tail := fit_mixture(beyond, len(beyond), most // 4)) is not None:
            parts, shares = [*parts, tail], [*shares, share]
    return Mixture.joined(shares, parts)
