"""The sparse solvers. Each changes an active set by one term, then yields."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from ._active_set import ActiveSet
from ._scoring import TermCode


def matching_pursuit(active: ActiveSet, code: TermCode, negligible: float) -> Iterator[None]:
    """Order-recursive orthogonal matching pursuit, with backward steps.

    The term added is the one whose gain in likelihood most exceeds the cost of naming it, so a
    chance correlation with one of a thousand exotic terms does not beat a plain term. A term
    that later ones have made redundant is dropped, which is what recovers exactly sparse models.
    """
    n, newest = active.residuals.shape[1], -1
    for _ in range(4 * active.capacity):
        losses = active.losses()
        weakest = int(losses.argmin()) if active.size else -1
        if active.residual_sum <= negligible:
            if weakest < 0 or losses[weakest] > negligible:
                return
            active.drop(weakest)
        else:
            gains = active.gains()
            left = np.maximum(1 - gains * (1 / active.residual_sum), 1e-14)
            worth = (active.size - n) / 2 * np.log(left) - code.prices(active.terms)
            worth[gains == 0] = -np.inf
            term = int(worth.argmax())
            # A cheap term with a small gain would otherwise enter and leave for ever.
            settled = active.size > 2 and active.terms[weakest] != newest
            if settled and losses[weakest] < gains[term] / 4:
                active.drop(weakest)
            elif gains[term] > 0 and active.size < active.capacity:
                active.add(newest := term, worth)
            else:
                return
        yield


def least_angle(active: ActiveSet, weights: Float[np.ndarray, " P"]) -> Iterator[None]:
    """Least-angle regression with the lasso step, on candidates multiplied by `weights`.

    The lasso fit moves straight toward the least-squares fit of the active terms, until another
    term is as correlated with its residual as they are, or a coefficient passes through zero.
    Several targets share their terms and compare norms of correlations (Similä and Tikka, 2006).
    """
    correlations = active.correlations * weights
    level = float(np.sqrt((correlations**2).sum(axis=0).max()))
    lasso = np.zeros(active.capacity)
    for _ in range(4 * active.capacity):
        k = active.size
        final = active.correlations * weights
        urgency = _urgency(correlations, final, level) * active.available()
        term = int(urgency.argmax())
        step, leaving = 1 / (1 + urgency[term]), -1
        if len(final) == 1 and k:
            current, goal = lasso[:k], active.coefficients[:, 0]
            crossing = np.flatnonzero(current * goal < 0)
            if len(crossing):
                steps = current[crossing] / (current[crossing] - goal[crossing])
                if steps.min() < step:
                    step, leaving = steps.min(), int(crossing[steps.argmin()])
            current += step * (goal - current)
        if leaving < 0 and (not urgency[term] > 0 or k == active.capacity):
            return
        correlations += step * (final - correlations)
        level *= 1 - step
        if leaving < 0:
            lasso[k] = 0
            active.add(term, urgency)
        else:
            lasso[leaving] = lasso[k - 1]
            active.drop(leaving)
        yield


def _urgency(
    now: Float[np.ndarray, "r P"], final: Float[np.ndarray, "r P"], level: float
) -> Float[np.ndarray, " P"]:
    """1 / t for the t > 0 at which |now + t final| reaches `level`."""
    if len(now) == 1:
        return abs(final[0]) / np.maximum(
            level - np.sign(final[0]) * now[0], 1e-16 * level + 1e-300
        )
    slack = np.maximum(level**2 - (now * now).sum(axis=0), 1e-16 * level**2 + 1e-300)
    along = (now * final).sum(axis=0)
    return (along + np.sqrt(along**2 + slack * (final * final).sum(axis=0))) / slack
