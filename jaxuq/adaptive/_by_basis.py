"""The next runs for a PCE, placed to determine its terms and those that may follow them."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxuq import polynomials
from jaxuq.surrogates import PCE

_MOST_TERMS = 600


def basis_at(
    method: PCE, model: Any, runs: int, x: Float[np.ndarray, "n d"]
) -> Float[np.ndarray, "n terms"]:
    """The fitted terms, and as many of their neighbours as `runs` could determine."""
    indices, width, most = model.expansion.indices, len(model.inputs), min(runs, _MOST_TERMS)
    families = polynomials.families(model.inputs, int(indices.max()) + 3)
    for _ in range(3):
        if len(indices) < most:
            options = np.asarray(families.max_degree), method.max_interaction or width
            near = polynomials.neighbours(indices, *options, np.ones(width), most - len(indices))
            allowed = ((1.0 * near) ** method.q).sum(axis=1) ** (1 / method.q) <= (
                method.degree or 99
            ) + 1e-9
            indices = polynomials.union(indices, near[allowed])
    indices = indices[np.argsort(indices.sum(axis=1), kind="stable")[:most]]
    return np.asarray(polynomials.basis(families, np.minimum(indices, families.max_degree), x))


def d_optimal(
    at_runs: Float[np.ndarray, "n terms"], at_draws: Float[np.ndarray, "c terms"], count: int
) -> Int[np.ndarray, " _"]:
    """Greedily, the draws that most raise the determinant of the information matrix.

    Rows have unit length, or the far tails would get every run.
    """
    known, rows = (a / np.linalg.norm(a, axis=1, keepdims=True) for a in (at_runs, at_draws))
    inverse = np.linalg.inv(known.T @ known + 1e-6 * np.eye(known.shape[1]))
    gains, chosen = np.vecdot(rows @ inverse, rows), []
    for _ in range(min(count, len(rows))):
        chosen.append(best := gains.argmax())
        change = inverse @ rows[best] / np.sqrt(1 + gains[best])
        inverse -= np.outer(change, change)
        gains -= (rows @ change) ** 2
        gains[best] = -np.inf
    return np.array(chosen, int)


def coherence_optimal(
    at_draws: Float[np.ndarray, "c terms"], count: int, rng: np.random.Generator
) -> Int[np.ndarray, " _"]:
    """Draws from the inputs' density times the sum of the squared terms."""
    weights = (at_draws**2).sum(axis=1)
    return rng.choice(len(weights), min(count, len(weights)), False, weights / weights.sum())
