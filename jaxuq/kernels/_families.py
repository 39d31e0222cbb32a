"""The usual correlation functions, from the roughest to the smoothest."""

import math
from typing import Any

import numpy as np
from jax.tree_util import register_static

from jaxuq._core.archive import storable

from ._kernel import Distances, Resolved

# Keeps a quotient by a distance finite. The distance then multiplies it again.
_NEAR = 1e-100


@storable
@register_static
class Linear(Resolved):
    """max(0, 1 - h). In its radial form it is a valid correlation for one input only."""

    rate, curvature = 1.0, 0.0

    def split(self, h: Distances, xp: Any) -> tuple[Any, Any]:
        return xp.maximum(1 - h, 0), 0.0

    def decay(self, h: np.ndarray) -> Any:
        return (h < 1) / np.maximum(h * (1 - h), _NEAR)


@storable
@register_static
class Exponential(Resolved):
    """exp(-h), for outputs that are continuous but have no slope."""

    rate, curvature = 1.0, 0.0
    stored_as = "ExponentialKernel"  # the marginal has the plain name

    def split(self, h: Distances, xp: Any) -> tuple[Any, Any]:
        return 1.0, h

    def decay(self, h: np.ndarray) -> Any:
        return 1 / (h + _NEAR)


@storable
@register_static
class Matern32(Resolved):
    """(1 + s) exp(-s) with s = h sqrt(3), for outputs with one derivative, or with kinks."""

    rate, curvature = math.sqrt(3), -3.0

    def split(self, h: Distances, xp: Any) -> tuple[Any, Any]:
        return 1 + h, h

    def decay(self, h: np.ndarray) -> Any:
        return 1 / (1 + h)

    def stiffness(self, h: Distances) -> Any:
        return 1 / (1 + h) ** 2


@storable
@register_static
class Matern52(Resolved):
    """(1 + s + s^2 / 3) exp(-s) with s = h sqrt(5), for outputs with two derivatives."""

    rate, curvature = math.sqrt(5), -5 / 3

    def split(self, h: Distances, xp: Any) -> tuple[Any, Any]:
        factor = h * (1 / 3)
        factor += 1
        factor *= h
        factor += 1
        return factor, h

    def decay(self, h: np.ndarray) -> Any:
        above = h + 1
        below = above * above
        below += above
        below += 1
        above /= below
        return above

    def stiffness(self, h: Distances) -> Any:
        return (3 + h * (6 + 2 * h)) / (3 + h * (3 + h)) ** 2


@storable
@register_static
class Gaussian(Resolved):
    """exp(-h^2 / 2), for outputs that are smooth throughout."""

    rate, curvature = math.sqrt(0.5), -1.0

    def split(self, h: Distances, xp: Any) -> tuple[Any, Any]:
        return 1.0, h * h

    def decay(self, h: np.ndarray) -> Any:
        return 2.0

    def stiffness(self, h: Distances) -> Any:
        return 2.0
