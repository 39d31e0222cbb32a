"""The cheap surrogate that judges reduced variables: isotropic Kriging, by leave-one-out.

It sees the variables Z only through their products Z Z', so every reduction shares its gradient.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Float

from jaxuq._core.linalg import cholesky
from jaxuq.processes import LeftOut, Regression

# Its time grows with the cube of these, and more would hardly change a choice.
INNER_RUNS = 400
_LOG_NUGGETS = -23.0, 6.0
_LEAST_GAIN = 0.004

Square: TypeAlias = Float[np.ndarray, "n n"]
Vector: TypeAlias = Float[np.ndarray, " p"]
# From settings to the products, and to the map from a slope in those to one in the settings.
Products: TypeAlias = Callable[[Vector], tuple[Square, Callable[[Square], Any]]]


def gaussian(products: Float[Any, "n c"], left: Any, right: Any, xp: Any = np) -> Any:
    """The kernel between points with these products and squared norms."""
    return xp.exp(products - left[:, None] / 2 - right[None] / 2)


def through_gaussian(by_kernel: Square, kernel: Square) -> Square:
    """A slope in the kernel between a set of points, as one in their products."""
    slope = by_kernel * kernel
    slope[np.diag_indices_from(slope)] -= slope.sum(axis=1)
    return slope


class Inner:
    def __init__(self, products: Square, y: Float[np.ndarray, "n k"], log_nugget: float) -> None:
        self.log_nugget, norms = log_nugget, np.diag(products)
        self.kernel = gaussian(products, norms, norms)
        factor = cholesky(self.kernel, np.full(len(y), 1 + math.exp(log_nugget)))
        self.fit = Regression.of(factor, np.ones((len(y), 1)), y)
        self._variance = float(self.fit.best_variance("reml")) + 1e-30
        # The likelihood, which validates each run by those before it, as the logarithm of an
        # error. Gradients follow this, since leave-one-out is quicker to overfit.
        self.value = 2 * float(self.fit.deviance("reml", self._variance)) / len(y)

    @functools.cached_property
    def left_out(self) -> LeftOut:
        return LeftOut.of(self.fit)

    @property
    def error(self) -> float:
        return float(np.mean(self.left_out.residuals**2)) + 1e-30

    def slopes(self) -> tuple[Square, float]:
        """Of `value`, in the products and in the nugget's logarithm."""
        lower = np.tril(self.fit.deviance_slope("reml", self._variance)) / len(self.kernel)
        by_kernel = lower + np.tril(lower, -1).T
        by_nugget = np.trace(by_kernel) * math.exp(self.log_nugget)
        return through_gaussian(by_kernel, self.kernel), by_nugget


def descend(
    products_at: Products,
    settings: Vector,
    y: Float[np.ndarray, "n k"],
    log_nugget: float,
    most_steps: int,
    bounds: tuple[float, float] = (-30.0, 8.0),
) -> tuple[Vector, Inner]:
    """The settings that suit the cheap surrogate best, and that surrogate."""
    from scipy.optimize import minimize

    best: Any = math.inf, settings, None
    history: list[float] = []

    def objective(point: Vector) -> tuple[float, Vector]:
        nonlocal best
        products, pull_back = products_at(point[:-1])
        inner = Inner(products, y, point[-1])
        if not math.isfinite(value := inner.value):  # rounding has broken the factor
            return best[0] + 10, np.zeros(len(point))
        if value < best[0]:
            best = value, point[:-1].copy(), inner
        by_products, by_nugget = inner.slopes()
        return value, np.append(pull_back(by_products), by_nugget)

    def stop_if_stalled(_: Any) -> None:
        history.append(best[0])
        if len(history) > 2 and history[-3] - history[-1] < _LEAST_GAIN:
            raise StopIteration

    limits, options = [*[bounds] * len(settings), _LOG_NUGGETS], {"maxfun": most_steps}
    start = np.append(settings, log_nugget)
    minimize(objective, start, jac=True, bounds=limits, callback=stop_if_stalled, options=options)
    return best[1:]


def isotropic(products: Square) -> Products:
    """The one setting is the logarithm of a factor."""

    def products_at(settings: Vector) -> Any:
        current = math.exp(settings[0]) * products
        return current, lambda slope: np.vdot(slope, current)

    return products_at


def scaled(products: Square, y: Float[np.ndarray, "n k"], like: Any = None) -> tuple[Vector, Inner]:
    """The best factor on `products`, as a logarithm. `like` is such a result, to start from."""
    products_at = isotropic(products)
    if like is None:
        return descend(products_at, -np.log([np.diag(products).mean() + 1e-9]) - 1, y, -3.0, 12)
    return descend(products_at, like[0], y, like[1].log_nugget, 5)


def cheap_error(z: Float[np.ndarray, "n m"], y: Float[np.ndarray, "n k"], leading: int) -> float:
    """Of the `leading` rows, each predicted from all the others."""
    z, y = z[:INNER_RUNS], y[:INNER_RUNS]
    z = (z - z.mean(axis=0)) / (z.std(axis=0) + 1e-300)
    inner = descend(weighted(z), falling_weights(z.shape[1]), y, -3.0, 15)[1]
    return float(np.mean(inner.left_out.residuals[:leading] ** 2))


def falling_weights(count: int) -> Vector:
    """Settings to start from, for standardised columns in order of promise."""
    return -np.log(np.arange(count) + 5.0) - 2


def weighted(z: Float[np.ndarray, "n p"]) -> Products:
    """Settings are the logarithms of the columns' squared weights."""

    def products_at(settings: Vector) -> Any:
        u = z * np.exp(settings / 2)
        return u @ u.T, lambda slope: (slope @ u * u).sum(axis=0)

    return products_at


def best_dimension(z: Float[np.ndarray, "n most"], y: Float[np.ndarray, "n k"]) -> int:
    """How many leading columns are worth keeping."""
    z, y = z[:INNER_RUNS], y[:INNER_RUNS]
    latest, errors = None, {}
    for size in sizes_down_from(z.shape[1]):
        latest = scaled(z[:, :size] @ z[:, :size].T, y, latest)
        errors[size] = latest[1].error
        if errors[size] > 2 * min(errors.values()):
            break
    return min(size for size, error in errors.items() if error < 1.02 * min(errors.values()))


def sizes_down_from(most: int) -> list[int]:
    sizes = [most]
    while sizes[-1] > 1:
        sizes.append(sizes[-1] - max(sizes[-1] // 4, 1))
    return sizes
