"""Drawing some inputs afresh while the others are held."""

import abc
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxuq._core.arrays import HOST
from jaxuq.inputs import Inputs

Points = Float[np.ndarray, "r g n d"]
Held = Bool[np.ndarray, "s #r #g d"]
Orders = Int[np.ndarray, "r g v"]


class Redrawn(NamedTuple):
    """A, B and the points for each held set; and which of those only approximate a draw."""

    points: Float[np.ndarray, "2+s r g n d"]
    rough: Bool[np.ndarray, "s r g n"] | None = None


def room_after(a: Points, b: Points, sets: int) -> Float[np.ndarray, "2+s r g n d"]:
    """Each input's values lie together in memory, since marginals take them one input at a time."""
    points = np.moveaxis(np.empty((a.shape[-1], 2 + sets, *a.shape[:-1])), 0, -1)
    points[0], points[1] = a, b
    return points


class Conditionals(abc.ABC):
    """Works on `r` replicates of `g` groups of `n` points. A group's points share a held set."""

    # How many groups of a replicate may have their own order before that costs much.
    affordable_orders = 128

    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs

    def pair(self, p: Float[np.ndarray, "r g n 2*d"]) -> tuple[Points, Points]:
        """Two independent joint samples, A and B, in the coordinates that `values` takes."""
        # Interleaved, so that each input's two columns are equally good Sobol dimensions.
        return self.joint(p[..., 0::2]), self.joint(p[..., 1::2])

    def joint(self, p: Float[np.ndarray, "*n d"]) -> Float[np.ndarray, "*n d"]:
        assert self.inputs.copula is not None
        u = HOST.ndtri(p).reshape(-1, p.shape[-1])
        return np.asarray(self.inputs.copula.correlate(u)).reshape(p.shape)

    def values(self, points: Float[np.ndarray, "*n d"]) -> Float[np.ndarray, "*n d"]:
        return np.asarray(self.inputs.from_scores(points))

    @abc.abstractmethod
    def redrawn(self, a: Points, b: Points, held: Held) -> Redrawn:
        """A, with all but the held inputs drawn afresh given them, as nearly like B as can be."""

    def nested(self, a: Points, b: Points, orders: Orders) -> Redrawn:
        """`redrawn` with the first 1, 2, ..., v - 1 inputs of each group's order held."""
        return self.redrawn(a, b, leading(orders, a.shape[-1]))

    def members(self, sets: Bool[np.ndarray, "s v"]) -> Bool[np.ndarray, "s 1 1 d"]:
        """Sets of the inputs that vary, as `redrawn` takes them."""
        held = np.zeros((len(sets), 1, 1, len(self.inputs)), bool)
        held[:, 0, 0, self.inputs.varying] = sets
        return held


def leading(orders: Orders, width: int) -> Bool[np.ndarray, "v-1 r g d"]:
    count = orders.shape[-1]
    places = np.full((*orders.shape[:-1], width), count)
    np.put_along_axis(places, orders, np.arange(count), axis=-1)
    return places < np.arange(1, count)[:, None, None, None]


class Independent(Conditionals):
    """Its coordinates are the inputs themselves, so each quantile is computed once."""

    def joint(self, p: Float[np.ndarray, "*n d"]) -> Float[np.ndarray, "*n d"]:
        return np.asarray(self.inputs.from_uniform(p))

    def values(self, points: Float[np.ndarray, "*n d"]) -> Float[np.ndarray, "*n d"]:
        return points

    def redrawn(self, a: Points, b: Points, held: Held) -> Redrawn:
        from_a = np.concatenate([np.zeros((2, *held.shape[1:]), bool), held])
        from_a[0] = True
        return Redrawn(np.where(from_a[..., None, :], a, b))
