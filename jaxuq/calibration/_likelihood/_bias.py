"""A normal error that all repeats of a measurement share, and the algebra of its covariance."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float

from jaxuq._core.arrays import Array, safe_sqrt
from jaxuq.surrogates import Prediction


class Solved(NamedTuple):
    """For a covariance C and a residual r: r' C^-1 r, log det C, and C^-1 r."""

    misfit: Float[Array, ""]
    log_determinant: Float[Array, ""]
    weights: Float[Array, " m"]


class Bias(NamedTuple):
    """Its covariance is diag(own) + factor factor'.

    `fresh` is the part of each variance that a stochastic simulator draws anew in every repeat.
    """

    own: Float[Array, " m"]
    factor: Float[Array, "m rank"]
    fresh: Float[Array, " m"] | float = 0.0

    @classmethod
    def of(cls, prediction: Prediction, stochastic: bool, overlap: Float[Array, ""]) -> "Bias":
        """The error of one prediction, of which `overlap` experiments share the lasting part."""
        total = (prediction.variance + prediction.noise_variance).ravel()
        fresh = prediction.noise_variance.ravel() * stochastic
        factor = prediction.output_factor.reshape(len(total), -1)
        whole = cls(jnp.maximum(total - (factor**2).sum(axis=1), 0), factor)
        return whole._with_variance((total - fresh) * overlap + fresh)._replace(fresh=fresh)

    @property
    def variance(self) -> Float[Array, " m"]:
        return self.own + (self.factor**2).sum(axis=1)

    def _with_variance(self, variance: Float[Array, " m"]) -> "Bias":
        return self.times(safe_sqrt(variance / jnp.where(self.variance > 0, self.variance, 1)))

    def times(self, slope: Float[Array, " m"]) -> "Bias":
        return Bias(self.own * slope**2, self.factor * slope[:, None], self.fresh * slope**2)

    def of_mean(self, repeats: Float[Array, " m"]) -> "Bias":
        """The error of the mean of this many repeats, or none where there are none."""
        averaged_out = self.fresh * (1 - 1 / jnp.maximum(repeats, 1))
        return self._with_variance(jnp.maximum(self.variance - averaged_out, 0) * (repeats > 0))

    def dense(self) -> Float[Array, "m m"]:
        return jnp.diag(self.own) + self.factor @ self.factor.T

    def solve(self, noise: Float[Array, " m"], residual: Float[Array, " m"]) -> Solved:
        """With independent noise of these variances added, by Woodbury's identity."""
        size, rank = self.factor.shape
        if size == 1:
            return solve_diagonal(noise + self.variance, residual)
        if rank >= size:
            return solve_dense(self.dense() + jnp.diag(noise), residual)
        own = noise + self.own
        weighted = self.factor / own[:, None]
        root = jnp.linalg.cholesky(jnp.eye(rank) + self.factor.T @ weighted)
        latent = jax.scipy.linalg.cho_solve((root, True), residual @ weighted)
        rest = solve_diagonal(own, residual - self.factor @ latent)
        log_determinant = rest.log_determinant + 2 * jnp.log(jnp.diag(root)).sum()
        return Solved(rest.misfit + latent @ latent, log_determinant, rest.weights)


def solve_diagonal(variance: Float[Array, " m"], residual: Float[Array, " m"]) -> Solved:
    weights = residual / variance
    return Solved((residual * weights).sum(), jnp.log(variance).sum(), weights)


@jax.custom_jvp
def _dense_terms(covariance: Array, residual: Array) -> tuple[Array, Array]:
    root = jnp.linalg.cholesky(covariance)
    white = jax.scipy.linalg.solve_triangular(root, residual, lower=True)
    return white @ white, 2 * jnp.log(jnp.diag(root)).sum()


@_dense_terms.defjvp
def _dense_slopes(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple:
    """The closed form, which costs a third of differentiating the factorisation."""
    (covariance, residual), (change, shift) = primals, tangents
    root = jnp.linalg.cholesky(covariance)
    inverse = jax.scipy.linalg.cho_solve((root, True), jnp.eye(len(root)))
    weights = inverse @ residual
    values = residual @ weights, 2 * jnp.log(jnp.diag(root)).sum()
    return values, (2 * weights @ shift - weights @ change @ weights, (inverse * change).sum())


def solve_dense(covariance: Float[Array, "m m"], residual: Float[Array, " m"]) -> Solved:
    # Most callers leave the weights unused, and then they are never computed.
    weights = jax.scipy.linalg.solve(covariance, residual, assume_a="pos")
    return Solved(*_dense_terms(covariance, residual), weights)
