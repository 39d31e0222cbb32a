"""How to share a budget of runs among the sites of a stochastic simulator."""

from typing import Any

import numpy as np
from jaxtyping import Int

from jaxuq._core.arrays import as_floats
from jaxuq._core.errors import InputError, check_count


def allocate(budget: int, variance: Any, done: Any = 0) -> Int[np.ndarray, " sites"]:
    """Replications in proportion to each site's standard deviation, which add up to `budget`.

    Each site gets at least one, and at least the number already `done` there, which is included.
    `np.repeat(sites, counts, axis=0)` turns the result into rows to run.
    """
    budget, variance = check_count("budget", budget), as_floats("variance", variance)
    if (
        variance.ndim != 1
        or not len(variance)
        or not (np.isfinite(variance) & (variance >= 0)).all()
    ):
        raise InputError("variance must hold one finite number, not below 0, for each site.")
    done = as_floats("done", done)
    if done.shape not in ((), variance.shape) or not ((done >= 0) & (done % 1 == 0)).all():
        raise InputError(f"done must be a whole number, or one for each of {len(variance)} sites.")
    least = np.maximum(done, 1) * np.ones(len(variance))
    if budget < least.sum():
        raise InputError(
            f"budget is {budget}, but these sites need at least {least.sum():.0f} runs."
        )
    std = np.sqrt(variance) if variance.any() else np.ones(len(variance))
    free, ideal = np.ones(len(std), bool), least
    while std[free].any():
        ideal = np.where(free, std * (budget - least[~free].sum()) / std[free].sum(), least)
        if (ideal >= least).all():
            break
        free &= ideal >= least
    counts = np.maximum(np.floor(ideal), least).astype(int)
    counts[np.argsort(counts - ideal, kind="stable")[: budget - counts.sum()]] += 1
    return counts
