"""A least-squares fit to which terms are added, and from which they are dropped, one at a time.

This runs in NumPy on the host. Its arrays change size at every step, so a compiled loop would
work on padding, and would make the first fit wait for the compiler.
"""

import math
from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Int

_GRAM_BATCH = 32
# A candidate is spent once the active terms explain all but this share of it.
_DEPENDENT = 1e-9


def centre(
    values: Float[np.ndarray, "k n"], weights: Float[np.ndarray, " n"]
) -> Float[np.ndarray, " k"]:
    """In place, subtract the weighted means, which are returned, and apply the weights' roots."""
    means = values @ weights / len(weights)
    values -= means[:, None]
    if np.ptp(weights):
        values *= np.sqrt(weights)
    return means


class Regression:
    """Centred candidates and targets. The constant term is implicit, and always in the fit."""

    def __init__(
        self,
        columns: Float[np.ndarray, "P n"],
        targets: Float[np.ndarray, "r n"],
        weights: Float[np.ndarray, " n"],
    ) -> None:
        """Takes over `columns`, and centres them in place. The runs' `weights` average 1."""
        self.weights, self.means = weights, centre(columns, weights)
        self.columns, self.targets = columns, targets.copy()
        centre(self.targets, weights)
        self.norms = np.vecdot(columns, columns)
        self.correlations = self.targets @ columns.T
        self._gram: dict[int, np.ndarray] = {}
        self._known = np.zeros(len(columns), bool)

    def gram_row(self, term: int, priority: Float[np.ndarray, " P"]) -> Float[np.ndarray, " P"]:
        """One row of the Gram matrix, computed with those most likely to be wanted next.

        A batch costs little more than one row, which is bound by memory, and a path needs only
        a small part of the whole matrix.
        """
        if term not in self._gram:
            wanted = np.where(self._known, -np.inf, priority)
            wanted[term] = np.inf
            count = min(_GRAM_BATCH, len(wanted))
            batch = np.argpartition(wanted, -count)[-count:]
            self._gram.update(
                zip(batch.tolist(), self.columns[batch] @ self.columns.T, strict=True)
            )
            self._known[batch] = True
        return self._gram[term]


class ActiveSet:
    """The fit on the active terms, through an orthonormal basis Q of their span.

    Adding a term appends a direction to Q. Dropping one reflects Q so that the direction to be
    lost comes last. Either way one unit vector changes everything by a rank-one update.
    """

    def __init__(
        self,
        regression: Regression,
        capacity: int,
        probe: Callable[[int], np.ndarray] | None = None,
    ) -> None:
        """`probe` gives a candidate's values at draws from the inputs, where those are needed."""
        candidates, n = regression.columns.shape
        self.regression, self.capacity, self.size = regression, capacity, 0
        self._terms = np.zeros(capacity, int)
        self._columns = np.empty((capacity, n))
        self._means = np.empty(capacity)
        self._projections = np.empty((capacity, candidates))  # Q' candidates
        self._to_terms = np.empty((capacity, capacity))  # Q = active columns @ this
        self._target_parts = np.empty((capacity, len(regression.targets)))  # Q' targets
        self._coefficients = np.empty_like(self._target_parts)
        self._inverse_diagonal = np.empty(capacity)  # of the active Gram matrix
        self._floor = _DEPENDENT * (regression.norms + 1e-9 * n * regression.means**2) + 1e-300
        self.correlations = regression.correlations.copy()
        self.unexplained = regression.norms.copy()
        self.residuals = regression.targets.copy()
        self.residual_sum = float(np.vdot(self.residuals, self.residuals))
        self.leverage = regression.weights / n
        # The mean leverage of a new point: the variance of the fit, in units of the noise.
        self.spread = 1 / n
        self._probe = probe
        self._probed = np.empty((capacity, len(probe(0)) if probe else 0))
        self.at_probes = np.zeros((len(self.residuals), self._probed.shape[1]))

    @property
    def terms(self) -> Int[np.ndarray, " k"]:
        return self._terms[: self.size]

    @property
    def coefficients(self) -> Float[np.ndarray, "k r"]:
        return self._coefficients[: self.size]

    def available(self) -> np.ndarray:
        return self.unexplained > self._floor

    def gains(self) -> Float[np.ndarray, " P"]:
        """By how much each candidate would lower the residual sum; 0 if it is not available."""
        squares = np.einsum("rp,rp->p", self.correlations, self.correlations)
        return squares * self.available() / np.maximum(self.unexplained, self._floor)

    def losses(self) -> Float[np.ndarray, " k"]:
        """By how much dropping each active term would raise the residual sum."""
        return np.vecdot(self.coefficients, self.coefficients) / self._inverse_diagonal[: self.size]

    def precisions(self) -> Float[np.ndarray, " k"]:
        """The sum of squares of each active term that the others cannot explain."""
        return 1 / self._inverse_diagonal[: self.size]

    def add(self, term: int, priority: Float[np.ndarray, " P"]) -> None:
        k, regression = self.size, self.regression
        scale = 1 / math.sqrt(self.unexplained[term])
        overlap = self._projections[:k, term].copy()
        fresh = regression.gram_row(term, priority) - overlap @ self._projections[:k]
        np.multiply(fresh, scale, out=self._projections[k])
        self._to_terms[:k, k] = self._to_terms[:k, :k] @ overlap * -scale
        self._to_terms[k, :k], self._to_terms[k, k] = 0, scale
        self._target_parts[k] = self.correlations[:, term] * scale
        self._terms[k], self._columns[k] = term, regression.columns[term]
        self._means[k], self._coefficients[k], self._inverse_diagonal[k] = (
            regression.means[term],
            0,
            0,
        )
        if self._probe:
            self._probed[k] = self._probe(term) - regression.means[term]
        self.size += 1
        self._apply_last_direction(1.0)

    def drop(self, slot: int) -> None:
        """Remove the term in `slot`, whose place the last term takes."""
        k = self.size
        to_terms = self._to_terms[:k, :k]
        mirror = to_terms[slot] / np.linalg.norm(to_terms[slot])
        mirror[-1] += math.copysign(1, mirror[-1])
        mirror *= math.sqrt(2) / np.linalg.norm(mirror)
        # Directions older than the term do not involve it.
        first = int((mirror != 0).argmax())
        for matrix in self._projections[:k], self._target_parts[:k], to_terms.T:
            weights = mirror[first:] @ matrix[first:]
            # In slabs, so that the outer product stays in cache.
            for start in range(first, k, 32):
                matrix[start : start + 32] -= mirror[start : start + 32, None] * weights
        self._apply_last_direction(-1.0)
        self.size -= 1
        by_term = (
            self._terms,
            self._columns,
            self._means,
            self._coefficients,
            self._inverse_diagonal,
        )
        for array in (*by_term, self._probed, self._to_terms):
            array[slot] = array[k - 1]

    def _apply_last_direction(self, sign: float) -> None:
        k = self.size
        weights = self._to_terms[:k, k - 1].copy()
        projection, part = self._projections[k - 1], sign * self._target_parts[k - 1]
        direction = weights @ self._columns[:k]
        self.correlations -= part[:, None] * projection
        self.unexplained -= sign * projection * projection
        self.residuals -= part[:, None] * direction
        self.residual_sum = float(np.vdot(self.residuals, self.residuals))
        self.leverage += sign * direction * direction
        self._coefficients[:k] += weights[:, None] * part
        self._inverse_diagonal[:k] += sign * weights * weights
        if self._probe:
            probed = weights @ self._probed[:k]
            self.at_probes += part[:, None] * probed
            self.spread += sign * (probed @ probed) / len(probed)
        else:  # the basis is orthonormal, so a mean square is a sum of squared coefficients
            self.spread += sign * (weights @ weights + (weights @ self._means[:k]) ** 2)
