"""What counts as a failure."""

import math
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import Array, as_floats, is_traced
from jaxuq._core.errors import InputError, check_choice


class Event(eqx.Module):
    """Turns outputs into one margin, which is negative where they fail."""

    threshold: Float[Array, "..."]
    # Of each output. Otherwise the one in the smallest units would hide the rest from a search.
    scale: Float[Array, " #m"]
    fails: str = eqx.field(static=True)
    system: str | None = eqx.field(static=True)

    @classmethod
    def of(cls, threshold: Any, fails: str, system: str | None) -> "Event":
        check_choice("fails", fails, ["below", "above"])
        check_choice("system", system, [None, "series", "parallel"])
        limit = as_floats("threshold", threshold)
        if not is_traced(limit) and not np.isfinite(limit).all():
            raise InputError(f"threshold must be finite, not {threshold!r}.")
        return cls(limit, np.ones(1), fails, system)

    def margins(self, y: Float[Array, "n *out"]) -> Float[Array, "n m"]:
        out = y.shape[1:]
        if self.threshold.size != 1 and self.threshold.shape != out:
            raise InputError(
                f"threshold must be one number or have the output's shape {out}, not "
                f"{self.threshold.shape}."
            )
        if self.system is None and math.prod(out) != 1:
            raise InputError(
                f'The output has shape {out}. Pass system="series" if it fails when any value '
                'does, or "parallel" if all must. uq.propagate(thresholds=) gives each its own '
                "probability."
            )
        excess = y.reshape(len(y), math.prod(out)) - self.threshold.reshape(1, -1)
        return (excess if self.fails == "below" else -excess) / self.scale[None]

    def margin(
        self, y: Float[Array, "n *out"], slack: Float[Array, "n *out"] | None = None
    ) -> Float[Array, " n"]:
        """`slack` moves each output away from failure, in its own units."""
        if slack is not None:
            y = y + slack if self.fails == "below" else y - slack
        each = self.margins(y)
        if each.shape[1] == 1:
            return each[:, 0]
        return each.max(axis=1) if self.system == "parallel" else each.min(axis=1)

    def scaled_to(self, y: Float[np.ndarray, "n *out"]) -> "Event":
        each = self.margins(y) * self.scale[None]
        # The way left to go from each one's nearer tail. Its scatter alone would make a skewed
        # output seem far from failure.
        spread = np.maximum(np.quantile(each, 0.1, axis=0), each.std(axis=0))
        spread = np.where(spread > 0, spread, spread.max() or 1.0)
        return Event(self.threshold, spread, self.fails, self.system)

    def __str__(self) -> str:
        which = {None: "", "series": "any ", "parallel": "every "}[self.system]
        limit = f"{self.threshold.item():.6g}" if self.threshold.size == 1 else "its threshold"
        return f"P({which}Y {'<' if self.fails == 'below' else '>'} {limit})"
