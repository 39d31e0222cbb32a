"""Generalised least squares under one covariance matrix, and the objectives that follow."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import Array, backend
from jaxuq._core.linalg import inverse_from, solve_lower

Criterion = Literal["ml", "reml", "cv"]


class Regression(NamedTuple):
    """With C = L L', the whitened trend is Q R, and `residuals` are whitened too."""

    factor: Float[Array, "n n"]
    q: Float[Array, "n p"]
    r: Float[Array, "p p"]
    coefficients: Float[Array, "p m"]
    residuals: Float[Array, "n m"]

    @classmethod
    def of(
        cls, factor: Float[Array, "n n"], trend: Float[Array, "n p"], y: Float[Array, "n m"]
    ) -> "Regression":
        q, r = backend(factor, trend).linalg.qr(solve_lower(factor, trend))
        whitened = solve_lower(factor, y)
        along = q.T @ whitened
        return cls(factor, q, r, solve_lower(r.T, along, True), whitened - q @ along)

    def unwhiten(self, columns: Float[Array, "n k"]) -> Float[Array, "n k"]:
        return solve_lower(self.factor, columns, True)

    def freedom(self, criterion: Criterion) -> int:
        return max(len(self.q) - (criterion != "ml") * len(self.r), 1)

    def best_variance(self, criterion: Criterion) -> Float[Array, ""]:
        return (self.residuals**2).mean(axis=1).sum() / self.freedom(criterion)

    def deviance(self, criterion: Criterion, variance: Any) -> Float[Array, ""]:
        """Minus the log-likelihood of a typical column, if the covariance is `variance` * C."""
        xp = backend(self, variance)
        volume = xp.log(xp.diag(self.factor)).sum()
        if criterion != "ml":
            volume += xp.log(abs(xp.diag(self.r))).sum()
        misfit = xp.log(2 * math.pi * variance) + self.best_variance(criterion) / variance
        return volume + self.freedom(criterion) / 2 * misfit

    def deviance_slope(self, criterion: Criterion, variance: Any) -> Float[Array, "n n"]:
        """Twice its derivative with respect to C, of which the lower triangle may be relied on."""
        scaled = self.residuals / (variance * self.residuals.shape[1]) ** 0.5
        return self._inverse_less(
            scaled if criterion == "ml" else backend(self, variance).hstack([scaled, self.q])
        )

    def variance_slope(self, criterion: Criterion, variance: Any) -> Float[Array, ""]:
        """Twice its derivative with respect to the variance's logarithm."""
        return self.freedom(criterion) * (1 - self.best_variance(criterion) / variance)

    def _inverse_less(self, whitened: Float[Array, "n k"]) -> Float[Array, "n n"]:
        return inverse_from(self.factor, self.unwhiten(whitened))

    def precision(self) -> Float[np.ndarray, "n n"]:
        """The inverse of C, corrected for the trend."""
        lower = np.tril(self._inverse_less(self.q))
        return lower + np.tril(lower, -1).T


class LeftOut(NamedTuple):
    """Leave-one-out in closed form (Dubrule, 1983), as an objective on the scale of a deviance."""

    precision: Float[np.ndarray, "n n"]
    residuals: Float[np.ndarray, "n m"]

    @classmethod
    def of(cls, fit: Regression) -> "LeftOut":
        precision = fit.precision()
        return cls(precision, np.asarray(fit.unwhiten(fit.residuals)) / np.diag(precision)[:, None])

    def deviance(self) -> float:
        return len(self.residuals) / 2 * np.log(np.mean(self.residuals**2) + 1e-30)

    def slopes(self) -> tuple[Float[np.ndarray, "n n"], Float[np.ndarray, "n m"]]:
        """Twice the derivative with respect to C, and the derivative with respect to y."""
        precision, residuals = self
        diagonal, scale = np.diag(precision)[:, None], len(residuals) / (residuals**2 + 1e-30).sum()
        by_y = scale * precision @ (residuals / diagonal)
        cross = by_y @ (residuals * diagonal).T
        spread = (residuals**2).sum(axis=1, keepdims=True) / diagonal
        return 2 * scale * precision @ (spread * precision) - cross - cross.T, by_y
