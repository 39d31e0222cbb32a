"""The best fit, and Laplace's covariance about it."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jaxuq._core.archive import storable
from jaxuq._core.errors import check_choice
from jaxuq._core.results import Result, frame

if TYPE_CHECKING:
    import pandas as pd


@storable
class Optimum(Result):
    """`log_density` is that of the posterior, unnormalised, or for least squares the likelihood.

    `others` are the further local optima that were found, best first.
    """

    names: tuple[str, ...] = eqx.field(static=True)
    point: Float[np.ndarray, " d"]
    covariance: Float[np.ndarray, "d d"]
    log_density: float
    others: Float[np.ndarray, "k d"]
    other_log_densities: Float[np.ndarray, " k"]
    at_bounds: tuple[str, ...] = eqx.field(static=True)

    @property
    def std(self) -> Float[np.ndarray, " d"]:
        return np.sqrt(np.diag(self.covariance))

    def __getitem__(self, name: str) -> float:
        check_choice("name", name, self.names)
        return float(self.point[self.names.index(name)])

    def to_pandas(self) -> "pd.DataFrame":
        return frame({"value": self.point, "std": self.std}, "parameter", self.names, ())

    def among(self, names: Sequence[str], whole: Callable[[np.ndarray], np.ndarray]) -> "Optimum":
        """With the constant parameters, which `whole` puts back."""
        own = np.array([[name == mine for mine in self.names] for name in names], float)
        rest = whole(self.others), self.other_log_densities, self.at_bounds
        return Optimum(
            tuple(names), whole(self.point), own @ self.covariance @ own.T, self.log_density, *rest
        )
