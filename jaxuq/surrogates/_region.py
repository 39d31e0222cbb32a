"""Where a surrogate's runs can vouch for it."""

import dataclasses
import math
from collections.abc import Iterable

import equinox as eqx
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxuq._core.archive import storable
from jaxuq._core.arrays import HOST, Array, backend
from jaxuq.inputs import Discrete, Inputs, Unmodelled, compressed_scale, is_constant

# The chance that a draw from the training distribution is called outside.
_FALSE_ALARM = 0.002


@storable
class Region(eqx.Module):
    """A box around the runs. For dependent inputs also an ellipsoid, as its corners are empty."""

    low: Float[Array, " d"]
    high: Float[Array, " d"]
    centre: Float[Array, " d"]
    whitening: Float[Array, "d k"]  # maps the ellipsoid to the unit ball; k = 0 if there is none
    # Inputs that are known only at these values: (column, values) pairs.
    levels: tuple[tuple[Int[Array, ""], Float[Array, " _"]], ...] = ()

    def known_only_at(self, inputs: Inputs, columns: Iterable[int]) -> "Region":
        """Without the gaps between the values of these columns, if they are discrete."""
        marginals = {column: inputs.marginals[column] for column in columns}
        levels = tuple(
            (np.asarray(column), marginal.values)
            for column, marginal in marginals.items()
            if isinstance(marginal, Discrete) and len(marginal.values) > 1
        )
        return dataclasses.replace(self, levels=levels)

    def covering(self, inputs: Inputs) -> "Region":
        """Widened to all but the far tails of the inputs, for a fit that integrates over them."""
        tail = _FALSE_ALARM / (2 * len(inputs))
        far = inputs.from_uniform(np.tile([[tail], [1 - tail]], len(inputs)))
        ends = np.array([marginal.support for marginal in inputs.marginals], float).T
        low, high = np.where(np.isfinite(ends), ends, far)
        return dataclasses.replace(
            self, low=np.minimum(self.low, low), high=np.maximum(self.high, high)
        )

    def outside(self, x: Float[Array, "n d"]) -> Bool[Array, " n"]:
        inside = ((x >= self.low[None]) & (x <= self.high[None])).all(axis=-1)
        for column, values in self.levels:
            distance = abs(backend(x, column).asarray(x)[:, column, None] - values[None]).min(
                axis=1
            )
            inside = inside & (distance <= 1e-3 * (values[1:] - values[:-1]).min())
        return ~(inside & ((((x - self.centre[None]) @ self.whitening) ** 2).sum(axis=-1) <= 1))


def region_of(x: Float[np.ndarray, "n d"], inputs: Inputs, inferred: bool) -> Region:
    n, width = x.shape
    if isinstance(inputs, Unmodelled):  # the reduction knows better than a box
        return Region(np.full(width, -np.inf), np.full(width, np.inf), x[0], np.zeros((width, 0)))
    tail = _FALSE_ALARM / (2 * width)
    ordered = np.sort(x, axis=0)
    low, high = -_extend(-ordered[::-1], tail), _extend(ordered, tail)
    for column in np.flatnonzero(~is_constant(x) & inferred).tolist():
        # A skewed column's tails decay exponentially only on a compressed scale.
        scale = compressed_scale(ordered[:, column])
        t = scale.forward(ordered[:, column], HOST)[0]
        low[column], high[column] = scale.inverse(
            np.array([-_extend(-t[::-1], tail), _extend(t, tail)]), HOST
        )
    for column, marginal in enumerate([] if inferred else inputs.marginals):
        # Where the runs reach as far into a tail as n draws would, trust the distribution.
        first, last = HOST.ndtr(marginal.to_normal(ordered[[0, -1], column]) * [1, -1])
        far_low, far_high = marginal.quantile(np.array([tail, 1 - tail]))
        if (1 - first) ** n > tail:
            low[column] = min(low[column], far_low)
        if (1 - last) ** n > tail:
            high[column] = max(high[column], far_high)
        ends = marginal.support
        low[column] = min(max(low[column], ends[0]), ordered[0, column])
        high[column] = max(min(high[column], ends[1]), ordered[-1, column])
    rounding = 1e-12 * np.maximum(abs(low), abs(high))
    dependent = inputs.copula is not None and n > 2 * width + 2
    whitening = _whitening(x) if dependent else np.zeros((width, 0))
    return Region(low - rounding, high + rounding, x.mean(axis=0), whitening)


def _extend(ordered: Float[np.ndarray, "n ..."], tail: float) -> Float[np.ndarray, "..."]:
    """The value exceeded with probability `tail`, if the largest values decay exponentially."""
    n = len(ordered)
    top = ordered[-min(n, math.isqrt(n) + 2) :]
    excess = (top[1:] - top[0]).sum(axis=0) / max(len(top) - 1, 1)
    return ordered[-1] + excess * max(-math.log(tail * n), 1.0)


def _whitening(x: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "d d"]:
    n = len(x)
    varies = np.ptp(x, axis=0) > 0
    scale = varies / np.where(varies, x.std(axis=0), 1)
    centred = (x - x.mean(axis=0)) * scale
    values, vectors = np.linalg.eigh(centred.T @ centred / n)
    rotation = vectors / np.sqrt(np.maximum(values, 1e-10))
    squared = ((centred @ rotation) ** 2).sum(axis=1)
    # Each run pulls the ellipsoid toward itself; a new point does not.
    held_out = np.sqrt(squared / np.maximum(1 - (1 + squared) / n, 0.1))
    return scale[:, None] * rotation / _extend(np.sort(held_out), _FALSE_ALARM / 2)
