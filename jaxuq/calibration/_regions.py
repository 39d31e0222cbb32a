"""Highest-density regions of one parameter."""

import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import Array
from jaxuq.inputs import KernelDensity, is_constant

_DEEPEST = 3


def highest_density(draws: Float[np.ndarray, "*n"], level: float) -> list[tuple[float, float]]:
    values = np.sort(draws, axis=None)
    if is_constant(values):
        return [(float(values[0]), float(values[-1]))]
    density = _log_density(values, _DEEPEST)
    inside = density >= np.quantile(density, 1 - level, method="lower")
    pieces = []
    for mode in _modes(density, 0, len(values)):
        own, dense = values[mode], np.flatnonzero(inside[mode])
        if (count := len(dense)) > 0.005 * len(values):
            start, stop = dense[0], dense[-1]
            if stop - start > 1.01 * count:  # noise has pitted a flat top
                start = (own[count - 1 :] - own[: len(own) - count + 1]).argmin()
                stop = start + count - 1
            pieces.append((float(own[start]), float(own[stop])))
    return pieces or [(float(values[density.argmax()]),) * 2]


def _log_density(ordered: Float[np.ndarray, " n"], depth: int) -> Float[np.ndarray, " n"]:
    """Estimated again within each mode, since a bandwidth that spans two would blur both."""
    # A density needs more smoothing than a distribution function, or noise would split it.
    whole = KernelDensity(ordered, smoothing=1.3 * len(ordered) ** (2 / 15)).log_pdf(ordered)
    density, modes = np.array(whole), _modes(whole, 0, len(ordered))
    for mode in modes if depth and len(modes) > 1 else ():
        if len(own := ordered[mode]) >= 50 and not is_constant(own):
            density[mode] = _log_density(own, depth - 1) + np.log(len(own) / len(ordered))
    return density


def _modes(log_density: Float[Array, " n"], start: int, stop: int) -> list[slice]:
    """Split the ordered draws at every valley too deep to be noise."""
    part = np.nan_to_num(log_density[start:stop])
    rims = np.minimum(np.maximum.accumulate(part), np.maximum.accumulate(part[::-1])[::-1])
    if (rims - part).max() < 0.4:
        return [slice(start, stop)]
    valley = start + int((rims - part).argmax())
    return _modes(log_density, start, valley) + _modes(log_density, valley, stop)
