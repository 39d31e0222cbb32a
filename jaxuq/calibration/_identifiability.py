"""The combinations of parameters about which the data say little."""

import numpy as np
from jaxtyping import Float

from jaxuq.inputs import Inputs

# A direction that keeps this share of the prior's variance is unidentified.
_KEPT_VARIANCE = 0.5
_LEAST_WEIGHT = 0.1


def narrowing_of(prior: Inputs, draws: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "d d"]:
    """The covariance of the normal scores, which under the prior is its correlation."""
    return np.atleast_2d(np.cov(prior.scores(draws[:: max(1, len(draws) // 4096)]).T))


def unidentified_directions(
    prior: Inputs, narrowing: Float[np.ndarray, "d d"], independent: float
) -> Float[np.ndarray, "k d"]:
    """Unit rows, each with as few parameters as it can have, in the prior's standard deviations."""
    from scipy.linalg import qr

    correlation = np.eye(len(prior)) if prior.copula is None else prior.copula.score_correlation()
    root = np.linalg.cholesky(correlation)
    unroot = np.linalg.inv(root)
    kept, axes = np.linalg.eigh(unroot @ narrowing @ unroot.T)
    # Chance alone lifts the largest eigenvalues of a sample's covariance this far.
    by_chance = (1 + np.sqrt(len(prior) / independent)) ** 2 if independent > 0 else np.inf
    directions = (root @ axes[:, kept > _KEPT_VARIANCE * by_chance]).T
    if not len(directions):
        return directions
    leaders = np.sort(qr(directions, mode="r", pivoting=True)[1][: len(directions)])
    directions = np.linalg.solve(directions[:, leaders], directions)
    directions[abs(directions) < _LEAST_WEIGHT] = 0
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)


def describe(direction: dict[str, float]) -> str:
    if len(direction) == 1:
        return next(iter(direction))
    terms = " ".join(f"{'-' if w < 0 else '+'} {abs(w):.2f} {n}" for n, w in direction.items())
    return terms.removeprefix("+ ")
