"""Noise models, and the log-density that samplers explore."""

from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from jaxuq._core.arrays import Array, as_floats
from jaxuq._core.errors import InputError
from jaxuq._core.evaluate import Kernel
from jaxuq.inputs import Constant, Inputs, Marginal, as_marginal
from jaxuq.surrogates import Prediction

_PRIOR_REACH = 10.0


@dataclass(frozen=True, eq=False)
class GaussianNoise:
    """Independent normal errors. `std` is a number, one for each output, or a prior to infer it."""

    std: Any

    def __post_init__(self) -> None:
        std = self.std.value if isinstance(self.std, Constant) else self.std
        if hasattr(std, "support"):
            std = as_marginal(std, "std")
            if std.support[0] < 0:
                raise InputError(f"The prior of std must allow no negative values: {std!r}.")
        else:
            std = as_floats("std", std)
            if not (np.isfinite(std) & (std > 0)).all():
                raise InputError(f"std must be positive and finite, not {self.std!r}.")
        object.__setattr__(self, "std", std)


class Target(eqx.Module):
    """The posterior over standard normals: the prior's inputs, then any inferred noise.

    There the prior has unit scale and no bounds, whatever its marginals and copula.
    """

    kernel: Kernel
    prior: Inputs
    std: Marginal | Float[Array, " m"]
    # Repeated observations enter through their mean, their scatter about it and their number.
    observed: Float[Array, " m"]
    scatter: Float[Array, " m"]
    repeats: Float[Array, ""]

    @property
    def dimension(self) -> int:
        return len(self.prior) + isinstance(self.std, Marginal)

    def parameters(self, u: Float[Array, "*n dimension"]) -> Float[np.ndarray, "*n dimension"]:
        x = self.prior.from_normal(u[..., : len(self.prior)])
        inferred = [self.std.from_normal(u[..., -1:])] if isinstance(self.std, Marginal) else []
        return np.concatenate([x, *inferred], axis=-1)

    def potential(self, u: Float[Array, " dimension"]) -> tuple[Float[Array, ""], Bool[Array, ""]]:
        """Minus the log-density, which is infinite where the model fails, and whether it did."""
        result = jax.tree.map(
            lambda part: part[0], self.kernel(self.prior.from_normal(u[None, : len(self.prior)]))
        )
        std = self.std.from_normal(u[-1]) if isinstance(self.std, Marginal) else self.std
        noise = jnp.broadcast_to(std**2, self.observed.shape)
        mean = result.mean if isinstance(result, Prediction) else result
        residual, variance = self.observed - mean.ravel(), noise / self.repeats
        if isinstance(result, Prediction):
            # The surrogate errs once, however often the measurement was repeated.
            total = (result.variance + result.noise_variance).ravel()
            misfit = _low_rank_misfit(
                residual, variance, total, result.output_factor.reshape(len(total), -1)
            )
        else:
            misfit = _diagonal_misfit(residual, variance)
        misfit += (self.scatter / noise + (self.repeats - 1) * jnp.log(noise)).sum()
        value = (misfit + u @ u) / 2
        # A wild step early in warm-up can overflow the prior's own map, which is not the model.
        failed = ~jnp.isfinite(mean).all() & (jnp.abs(u) < _PRIOR_REACH).all()
        return jnp.where(jnp.isfinite(value), value, jnp.inf), failed


def _diagonal_misfit(residual: Float[Array, " m"], variance: Float[Array, " m"]) -> Array:
    return (residual**2 / variance + jnp.log(variance)).sum()


def _low_rank_misfit(
    residual: Float[Array, " m"],
    noise: Float[Array, " m"],
    total: Float[Array, " m"],
    factor: Float[Array, "m rank"],
) -> Array:
    """r' C^-1 r + log det C, where C has noise + total on its diagonal and F F' off it."""
    if len(residual) == 1:
        return _diagonal_misfit(residual, noise + total)
    own = noise + jnp.maximum(total - (factor**2).sum(axis=1), 0)
    weighted = factor / own[:, None]
    root = jnp.linalg.cholesky(jnp.eye(factor.shape[1]) + factor.T @ weighted)
    latent = jax.scipy.linalg.cho_solve((root, True), residual @ weighted)
    rest = _diagonal_misfit(residual - factor @ latent, own)
    return rest + latent @ latent + 2 * jnp.log(jnp.diag(root)).sum()
