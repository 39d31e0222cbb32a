"""A quick, plain Gaussian process, which shows where the runs are hard to predict."""

import numpy as np
from jaxtyping import Float

from jaxuq import processes
from jaxuq.kernels import Matern52

_FORM = processes.Form(Matern52(), tolerance=0.2)
_STEPS = 8
MOST_SCOUTED = 400


def scout(
    z: Float[np.ndarray, "k n"],
    y: Float[np.ndarray, "n m"],
    start: processes.Settings | None = None,
    features: Float[np.ndarray, "n p"] | None = None,
    steps: int = _STEPS,
) -> processes.Trial:
    """`z` must be about standardised, and `features` join the constant trend."""
    trend = np.ones((len(y), 1)) if features is None else np.c_[np.ones(len(y)), features]
    sample = processes.Sample(z, trend, y)
    if start is None:
        return processes.search([_FORM], sample, 2)
    return processes.refine(_FORM, sample, start, steps)


def misses(trial: processes.Trial) -> Float[np.ndarray, " n"]:
    """Each run's squared error when it is left out."""
    return (trial.left_out.residuals**2).sum(axis=1)
