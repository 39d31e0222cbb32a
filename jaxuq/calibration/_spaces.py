"""Coordinates in which samplers move, and the parameters that they stand for."""

import abc
import math

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import Array, backend, take_rows
from jaxuq.inputs import Inputs

Rows = Float[Array, "n d"]


def standard_log_density(u: Float[Array, "*n d"]) -> Float[Array, "*n"]:
    return -((u * u).sum(axis=-1) + u.shape[-1] * math.log(2 * math.pi)) / 2


class Space(eqx.Module):
    @abc.abstractmethod
    def parameters(self, u: Rows) -> Rows:
        """Always within the bounds, so that no model is called beyond them."""

    @abc.abstractmethod
    def locate(self, x: Rows) -> Rows: ...

    @abc.abstractmethod
    def log_weight(self, u: Rows) -> Float[Array, " n"]:
        """What the log-likelihood lacks to be the log-density of `u`."""


class Scores(Space):
    """Independent standard normals, in which any prior has unit scale and no bounds."""

    prior: Inputs

    def parameters(self, u: Rows) -> Rows:
        return self.prior.from_normal(u)

    def locate(self, x: Rows) -> Rows:
        return self.prior.to_normal(x)

    def log_weight(self, u: Rows) -> Float[Array, " n"]:
        return standard_log_density(u)

    def from_normal(self, normals: Rows) -> Rows:
        """Draws from the prior."""
        return normals


class Logs(Space):
    """As `Scores`, but a positive parameter has its standardised logarithm.

    Models tend to multiply those, and a ridge that is straight in logarithms is bent in scores.
    """

    scores: Scores | None  # of the other parameters
    positive: Inputs
    centre: Float[Array, " k"]
    spread: Float[Array, " k"]
    order: tuple[int, ...] = eqx.field(static=True)  # the positive columns, then the others

    @classmethod
    def of(cls, prior: Inputs) -> "Logs | Scores":
        alone = np.ones(len(prior), bool) if prior.copula is None else ~prior.copula.linked
        with np.errstate(all="ignore"):
            low, high = np.log(prior.from_scores(np.outer([-1, 1], np.ones(len(prior)))))
            # A logarithm that spreads very widely has a cliff at one end.
            chosen = alone & (high - low < 6) & [m.support == (0, np.inf) for m in prior.marginals]
        if not chosen.any():
            return Scores(prior)
        names, order = np.array(prior.names), np.argsort(~chosen, kind="stable")
        others = None if chosen.all() else Scores(prior.subset(names[~chosen].tolist()))
        positive, low, high = prior.subset(names[chosen].tolist()), low[chosen], high[chosen]
        return cls(others, positive, (low + high) / 2, (high - low) / 2, tuple(order.tolist()))

    def _parts(self, rows: Rows) -> tuple[Rows, Rows]:
        ordered = take_rows(rows.T, list(self.order)).T
        return ordered[:, : len(self.positive)], ordered[:, len(self.positive) :]

    def _joined(self, positive: Rows, others: Rows) -> Rows:
        whole = backend(positive).hstack([positive, others])
        return take_rows(whole.T, np.argsort(self.order).tolist()).T

    def parameters(self, u: Rows) -> Rows:
        own, others = self._parts(u)
        positive = backend(self, u).exp(self.centre[None] + self.spread[None] * own)
        return self._joined(positive, self.scores.parameters(others) if self.scores else others)

    def locate(self, x: Rows) -> Rows:
        own, others = self._parts(x)
        logs = (np.log(own) - self.centre) / self.spread
        return self._joined(logs, self.scores.locate(others) if self.scores else others)

    def log_weight(self, u: Rows) -> Float[Array, " n"]:
        xp, (own, others) = backend(self, u), self._parts(u)
        logs = self.centre[None] + self.spread[None] * own
        weight = self.positive.log_pdf(xp.exp(logs)) + logs.sum(axis=1) + xp.log(self.spread).sum()
        return weight + standard_log_density(others)

    def from_normal(self, normals: Rows) -> Rows:
        own, others = self._parts(normals)
        logs = np.log(np.maximum(self.positive.from_normal(own), 1e-300))
        return self._joined((logs - self.centre) / self.spread, others)


class Unbounded(Space):
    """Logits between two bounds, and logarithms of the distance from one."""

    low: Float[Array, " d"]
    high: Float[Array, " d"]

    def _ends(self, u: Rows) -> tuple[Array, ...]:
        xp = backend(self, u)
        below, above = xp.isfinite(self.low[None]), xp.isfinite(self.high[None])
        return below, above, xp.where(below, self.low[None], 0), xp.where(above, self.high[None], 0)

    def parameters(self, u: Rows) -> Rows:
        xp, (below, above, low, high) = backend(self, u), self._ends(u)
        # From the nearer end, which keeps its digits.
        from_low = xp.where(below & above, u < 0, below)
        gap = xp.exp(xp.where(below | above, xp.where(from_low, u, -u), 0))
        gap = xp.where(below & above, (high - low) * gap / (1 + gap), gap)
        return xp.where(below | above, xp.where(from_low, low + gap, high - gap), u)

    def locate(self, x: Rows) -> Rows:
        below, above, low, high = self._ends(x)
        logs = np.log(np.where(below, x - low, 1)) - np.log(np.where(above, high - x, 1))
        return np.where(below | above, logs, x)

    def log_weight(self, u: Rows) -> Float[Array, " n"]:
        xp, (below, above, low, high) = backend(self, u), self._ends(u)
        width = xp.log(xp.where(below & above, high - low, 1))
        between = width - xp.logaddexp(0, u) - xp.logaddexp(0, -u)
        return xp.where(below & above, between, u * below - u * above).sum(axis=-1)


class Natural(Space):
    """The parameters themselves. Without a prior, the weight is flat within the bounds."""

    bounds: Float[Array, "2 d"] | None
    prior: Inputs | None = None

    def parameters(self, u: Rows) -> Rows:
        if self.bounds is None:
            return u
        xp, (low, high) = backend(self, u), self.bounds[:, None]
        return xp.where(u < low, low, xp.where(u > high, high, u))

    def locate(self, x: Rows) -> Rows:
        return x

    def log_weight(self, u: Rows) -> Float[Array, " n"]:
        xp, x = backend(self, u), self.parameters(u)
        weight = xp.zeros(len(u)) if self.prior is None else self.prior.log_pdf(x)
        return weight if self.bounds is None else xp.where((x == u).all(axis=-1), weight, -np.inf)
