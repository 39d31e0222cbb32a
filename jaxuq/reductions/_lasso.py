"""Which of very many terms a linear fit would keep."""

import numpy as np
from jaxtyping import Float, Int

_MOST_RUNS, _MOST_TERMS, _ROUNDS = 600, 300, 35


def lasso_ranking(
    terms: Float[np.ndarray, "n p"], y: Float[np.ndarray, "n q"], prior: Float[np.ndarray, " p"]
) -> tuple[Int[np.ndarray, " kept"], Float[np.ndarray, " kept"]]:
    """The strongest terms in order, and the sizes of their coefficients.

    Ridge regression that is weighted by its own coefficients tends to the lasso. Each round drops
    the weakest terms, so that the others stand out more.
    """
    terms, y = (part[:_MOST_RUNS] - part[:_MOST_RUNS].mean(axis=0) for part in (terms, y))
    alive, sizes = np.arange(len(prior)), prior
    for number in range(_ROUNDS):
        u = terms[:, alive] * np.sqrt(sizes)
        products = u @ u.T
        penalty = max(0.6**number, 0.05) * products.trace() / len(u) + 1e-200
        dual = np.linalg.solve(products + penalty * np.eye(len(u)), y)
        sizes = np.linalg.norm(dual.T @ u, axis=0) * np.sqrt(sizes) + 1e-100
        order = np.argsort(-sizes, kind="stable")[: max(len(alive) * 6 // 7, _MOST_TERMS)]
        alive, sizes = alive[order], sizes[order]
    return alive, sizes
