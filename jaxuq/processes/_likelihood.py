"""The public likelihoods: pure, jitted, and differentiated in closed form."""

import functools
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import Array, as_floats, is_traced
from jaxuq._core.errors import InputError, check_choice, check_type, require_float64
from jaxuq._core.linalg import cholesky, solve_lower
from jaxuq.kernels import Kernel, Matern52, Resolved

from ._objective import least_nugget
from ._regression import Criterion, Regression


def kriging_log_likelihood(
    lengths: Float[Array, "#d"],
    x: Float[Array, "n d"],
    y: Float[Array, " n"],
    *,
    kernel: Kernel | None = None,
    trend: Float[Array, "n p"] | None = None,
    nugget: Any = 0.0,
    objective: Literal["ml", "reml"] = "ml",
) -> Float[Array, ""]:
    """The log-likelihood at the best trend coefficients and process variance for these `lengths`.

    `trend` holds the regression functions at `x`, by default a constant. `nugget` is the noise
    over the process variance. The result is NaN if the covariance is not positive definite.
    """
    return _checked(lengths, None, x, y, ("nugget", nugget), kernel, trend, objective)


def sk_log_likelihood(
    lengths: Float[Array, "#d"],
    variance: Any,
    x: Float[Array, "n d"],
    y: Float[Array, " n"],
    noise_variance: Float[Array, "#n"],
    *,
    kernel: Kernel | None = None,
    trend: Float[Array, "n p"] | None = None,
    objective: Literal["ml", "reml"] = "ml",
) -> Float[Array, ""]:
    """The same for site means `y` of known `noise_variance`, at a given process `variance`."""
    if (variance := as_floats("variance", variance)).shape:
        raise InputError(f"variance must be one number, not shape {variance.shape}.")
    noise = "noise_variance", noise_variance
    return _checked(lengths, variance, x, y, noise, kernel, trend, objective)


def _checked(
    lengths: Any,
    variance: Any,
    x: Any,
    y: Any,
    noise: tuple[str, Any],
    kernel: Kernel | None,
    trend: Any,
    objective: Criterion,
) -> Float[Array, ""]:
    require_float64()
    kernel = Matern52() if kernel is None else kernel
    check_type("kernel", kernel, Kernel, "uq.kernels.Gaussian()")
    check_choice("objective", objective, ["ml", "reml"])
    x = as_floats("x", x)
    if x.ndim != 2:
        raise InputError(f"x must have shape (n, d), not {x.shape}.")
    n, width = x.shape
    trend = np.ones((n, 1)) if trend is None else as_floats("trend", trend)
    arrays = []
    expected: list[Any] = [
        ("lengths", lengths, [(width,), (1,), ()]),
        ("y", y, [(n,)]),
        (*noise, [(n,), ()]),
        ("trend", trend, [(n, min(trend.size // max(n, 1), n - 1))]),
    ]
    for name, value, shapes in expected:
        arrays.append(array := as_floats(name, value))
        if array.shape not in shapes:
            raise InputError(f"{name} must have shape {shapes[0]}, not {array.shape}.")
    if not is_traced(x, variance, arrays):
        lengths, _, noises, _ = arrays
        if not ((lengths > 0).all() and (noises >= 0).all() and (variance is None or variance > 0)):
            raise InputError(f"lengths and variance must be above 0, and {noise[0]} at least 0.")
        if (
            trend.size
            and np.linalg.matrix_rank(trend / (abs(trend).max(axis=0) + 1e-300)) < trend.shape[1]
        ):
            raise InputError("The columns of trend must be independent.")
    return _log_likelihood(objective, kernel.resolved(), x, variance, *arrays)


@functools.partial(jax.jit, static_argnums=0)
def _log_likelihood(
    criterion: Criterion,
    kernel: Resolved,
    x: Array,
    variance: Any,
    lengths: Array,
    y: Array,
    noise: Array,
    trend: Array,
) -> Float[Array, ""]:
    u = x.T / lengths.reshape(-1, 1)
    relative = noise if variance is None else noise / variance
    matrix = kernel.matrix(u, u) + jnp.diag(jnp.full(len(x), relative + least_nugget(len(x))))
    return -_deviance(criterion, matrix, trend, y[:, None], variance)


def _solved(
    criterion: Criterion, matrix: Array, trend: Array, y: Array, variance: Any
) -> tuple[Regression, Any]:
    fit = Regression.of(cholesky(matrix, jnp.diag(matrix)), trend, y)
    return fit, fit.best_variance(criterion) if variance is None else variance


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _deviance(criterion: Criterion, matrix: Array, trend: Array, y: Array, variance: Any) -> Array:
    fit, variance = _solved(criterion, matrix, trend, y, variance)
    return fit.deviance(criterion, variance)


@_deviance.defjvp
def _deviance_change(criterion: Criterion, values: Any, changes: Any) -> tuple[Array, Array]:
    """One inverse, where differentiating through the factorisation takes several solves."""
    fit, variance = _solved(criterion, *values)
    matrix, trend, y, scale = changes
    change = (fit.deviance_slope(criterion, variance) * matrix).sum() / 2
    change += (fit.unwhiten(fit.residuals) * (y - trend @ fit.coefficients)).sum() / variance
    if criterion == "reml":
        change += (solve_lower(fit.r.T, fit.unwhiten(fit.q).T, True) * trend.T).sum()
    if scale is not None:
        change += fit.variance_slope(criterion, variance) * scale / (2 * variance)
    return fit.deviance(criterion, variance), change
