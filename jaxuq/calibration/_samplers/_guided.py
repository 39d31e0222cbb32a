"""Sequential Monte Carlo for a caller that has found the modes by its own means."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from .._target import Target
from ._base import Job
from ._mixture import Mixture
from ._smc import SMC


@dataclass(frozen=True, eq=False, kw_only=True)
class GuidedSMC(SMC):
    """The particles set out from `guide`, for `mcmc` without bounds, in coordinates of unit scale.

    That takes few stages, but finds no mode that the guide does not reach.
    """

    guide: Mixture
    most_moves: int | None = None  # type: ignore[misc]

    def setting_out(self, job: Job, target: Target) -> tuple[Any, tuple[Any, ...]]:
        return _Guide(self.guide, np.ones(target.dimension)), ()


class _Guide:
    def __init__(self, mixture: Mixture, spread: Float[np.ndarray, " d"]) -> None:
        self.draw, self.log_density, self.spread = mixture.draw, mixture.log_density, spread
