"""Probabilities as logits, log(p / (1 - p)), and as hazards, -log p.

A logit holds both tails exactly, as a normal score does, and is far cheaper to turn into a
probability.
"""

from typing import Any

from jaxuq._core.arrays import Array

# Probabilities stop at about 1e-260, which leaves room to multiply them.
FARTHEST_SCORE = 34.5
FARTHEST_LOGIT = 600.0
TINY = 1e-290
# Beyond this, adding 1 to an exponential changes nothing.
_LINEAR = 40.0


def softplus(x: Any, xp: Any) -> Array:
    """log(1 + exp(x))."""
    bent = xp.minimum(x, _LINEAR)
    return xp.log1p(xp.exp(bent)) + xp.maximum(x - _LINEAR, 0)


def log_expm1(x: Any, xp: Any) -> Array:
    """The inverse of `softplus`."""
    bent = xp.minimum(x, _LINEAR)
    return xp.log(xp.expm1(bent) + TINY) + xp.maximum(x - _LINEAR, 0)


def log_softplus(x: Any, xp: Any) -> Array:
    return xp.log(softplus(xp.maximum(x, -_LINEAR), xp)) + xp.minimum(x + _LINEAR, 0)


def log_expm1_exp(x: Any, xp: Any) -> Array:
    """The inverse of `log_softplus`."""
    return log_expm1(xp.exp(xp.maximum(x, -_LINEAR)), xp) + xp.minimum(x + _LINEAR, 0)


def bounded(logit: Any, xp: Any) -> Array:
    return xp.clip(logit, -FARTHEST_LOGIT, FARTHEST_LOGIT)


def tails(logit: Any, xp: Any) -> tuple[Array, Array]:
    """p and 1 - p."""
    odds = xp.exp(logit)
    above = 1 / (1 + odds)
    return odds * above, above


def hazard_of(logit: Any, xp: Any) -> Array:
    return xp.log1p(xp.exp(-logit))


def logit_of_hazard(hazard: Any, xp: Any) -> Array:
    return -bounded(log_expm1(hazard, xp), xp)


def logit_of_score(score: Any, xp: Any) -> Array:
    sign = xp.copysign(1.0, score)
    tail = xp.erfc(xp.minimum(sign * score, FARTHEST_SCORE) * 0.5**0.5) / 2
    # Two logarithms, since the derivative of a quotient would square the tail.
    return sign * (xp.log(1 - tail) - xp.log(tail))


def score_of_logit(logit: Any, xp: Any) -> Array:
    sign = xp.copysign(1.0, logit)
    odds = xp.exp(-sign * logit)
    return -sign * xp.ndtri(odds / (1 + odds))
