"""A continuous marginal cut to an interval."""

from typing import Any

import numpy as np

from jaxuq._core.archive import storable
from jaxuq._core.arrays import Array, Scalar

from ._closed_form import TruncatedNormal
from ._marginal import LOG_SQRT_2PI, Marginal, confine


@storable
class Truncated(Marginal):
    """`base` given that it lies between `low` and `high`. Its score is a truncated normal."""

    base: Marginal
    low: float
    high: float
    score: TruncatedNormal

    def __init__(self, base: Marginal, low: float, high: float) -> None:
        self.base = base
        self.low, self.high = np.clip([low, high], *base.support).tolist()
        self.score = TruncatedNormal(0, 1, *base.to_normal(np.array([self.low, self.high])))

    @property
    def support(self) -> tuple[Scalar, Scalar]:
        return self.low, self.high

    @property
    def parameters(self) -> dict[str, Scalar]:
        # It stands for a piece of another input, whose parameters are the ones to vary.
        return {}

    def __repr__(self) -> str:
        return f"Truncated({self.base!r}, low={self.low}, high={self.high})"

    def _from_normal(self, u: Any, xp: Any) -> Array:
        x = self.base._from_normal(self.score._from_normal(u, xp), xp)
        return confine(x, self.low, self.high, xp)

    def _to_normal(self, x: Any, xp: Any) -> Array:
        return self.score._to_normal(self.base._to_normal(x, xp), xp)

    def _log_pdf(self, x: Any, xp: Any) -> Array:
        return self.base._log_pdf(x, xp) + self.score._log_pdf(0.0, xp) + LOG_SQRT_2PI
