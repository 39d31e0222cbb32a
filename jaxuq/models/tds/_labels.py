"""Which trap of one draw is which of another, and which the data leave open."""

import numpy as np
from jaxtyping import Float, Int

from ._inverse import Range

_ROUNDS = 8
# A 95% interval this wide says little: over the energy, as a factor of density, and over the prior.
_LOOSE_ENERGY, _LOOSE_DENSITY, _LOOSE_SHARE = 0.4, 10.0, 0.6


def matched(traps: Float[np.ndarray, "n k 2"]) -> Int[np.ndarray, "n k"]:
    """For each draw, the order that makes each trap's draws most alike.

    Order of energy alone would let a faint trap, which may lie anywhere, blur those that it passes.
    """
    tries = [_settled(traps, traps[..., by].argsort(axis=1)) for by in (0, 1)]
    return min(tries, key=lambda tried: tried[1])[0]


def _settled(traps: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, float]:
    from scipy.optimize import linear_sum_assignment

    for _ in range(_ROUNDS):
        low, centres, high = np.quantile(
            np.take_along_axis(traps, order[..., None], 1), [0.25, 0.5, 0.75], axis=0
        )
        widths = np.maximum(high - low, 1e-9)
        # Student's density, whose tails forgive the draws that are still mislabelled.
        apart = (traps[:, None] - centres[:, None]) / widths[:, None]
        costs = (2 * np.log1p(apart**2) + np.log(widths[:, None])).sum(axis=-1)
        order = np.array([linear_sum_assignment(cost)[1] for cost in costs])
    return order, float(np.take_along_axis(costs, order[..., None], 2).sum())


def left_open(
    energies: Float[np.ndarray, " n"],
    densities: Float[np.ndarray, " n"],
    priors: tuple[Range, Range],
) -> tuple[str, ...]:
    """Those of "energy" and "density" that one trap's draws do not pin down."""
    widths = np.ptp(np.quantile([energies, np.log(densities)], [0.025, 0.975], axis=1), axis=0)
    limits = np.minimum(
        [_LOOSE_ENERGY * np.median(energies), np.log(_LOOSE_DENSITY)],
        _LOOSE_SHARE * np.r_[np.ptp(priors[0]), np.ptp(np.log(priors[1]))],
    )
    return tuple(np.array(["energy", "density"])[widths > limits].tolist())
