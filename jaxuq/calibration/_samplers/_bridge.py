"""A second estimate of the evidence, from the final draws alone, which checks the first."""

import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import HOST

from .._diagnostics import effective_size
from .._target import Target
from ._mixture import Mixture

Estimate = tuple[float, float]  # of the log-evidence, and its variance


def bridge(
    target: Target,
    halves: list[tuple[Float[np.ndarray, "n d"], Float[np.ndarray, " n"]]],
    mixtures: list[Mixture],
    rng: np.random.Generator,
) -> Estimate:
    """Bridge sampling (Meng and Wong, 1996) between each half of the draws and its mixture."""
    of_draws, of_fresh = [], []
    for (positions, values), mixture in zip(halves, mixtures, strict=True):
        fresh = mixture.draw(len(values), rng)
        of_draws.append(values - mixture.log_density(positions))
        of_fresh.append(target.values(fresh) - mixture.log_density(fresh))
    ratios, fresh_ratios = np.concatenate(of_draws), np.concatenate(of_fresh)
    estimate = float(np.median(ratios))
    for _ in range(200):
        above, below = HOST.expit(fresh_ratios - estimate), HOST.expit(estimate - ratios)
        if not above.mean() > 1e-100:
            return estimate, np.inf
        estimate += (change := np.log(above.mean() / below.mean()))
        if abs(change) < 1e-6:
            break
    independent = min(len(below), effective_size(below[None, :, None])[0])
    variances = (
        above.var() / above.mean() ** 2 / len(above),
        below.var() / below.mean() ** 2 / independent,
    )
    # Neither side sees a region that holds only a few particles' worth of mass.
    return estimate, float(sum(variances)) + (10 / len(below)) ** 2


def reconciled(
    staged: Estimate, direct: Estimate, at_rest: bool
) -> tuple[float, float, tuple[str, ...]]:
    """Their weighted mean. If they contradict each other, the error covers both."""
    (first, first_variance), (second, second_variance) = staged, direct
    if not np.isfinite(second_variance):
        return first, first_variance, ()
    total, gap = first_variance + second_variance, second - first
    mean = first + gap * first_variance / total
    if abs(gap) < max(4 * total**0.5, 0.2):
        # Both come from the same particles, so together they are no surer than the better one.
        return mean, min(first_variance, second_variance) * max(1, gap**2 / total), ()
    if gap > 0 and at_rest:  # the stages miss what the particles reached late
        return second, 4 * second_variance, ()
    doubt = (
        f"The stages give a log-evidence of {first:.2f} and the final draws {second:.2f}, so a "
        "mode may have been lost. Raise the number of particles."
    )
    return mean, (gap / 2) ** 2, (doubt,)
