"""The posterior's modes, by Levenberg-Marquardt from many starts at once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxuq._core.errors import ModelFailure

from ._errors import Residuals
from ._inverse import Inverse, Points

_NUDGE = 2e-3
_DAMPINGS = np.array([0.03, 1.0, 30.0])
_LONGEST_STEP = 0.5
_MOST_TURNS = 30
_NEW_TRAPS = 10
# A mode this far below the best in log-density holds nothing.
_HOPELESS = 12.0


class Mode(NamedTuple):
    centre: Float[np.ndarray, " d"]
    value: float
    root: Float[np.ndarray, "d d"]  # of the covariance, by Gauss-Newton

    @property
    def log_mass(self) -> float:
        return self.value + np.linalg.slogdet(self.root)[1]


def visible_energies(inverse: Inverse) -> Float[np.ndarray, " v"]:
    """Those at which a trap with all the hydrogen would give up much of it during the readings."""
    energies = np.linspace(*inverse.energies, 128)[:, None]
    points = inverse.locate(energies, np.full_like(energies, inverse.content))
    if np.isnan(np.hstack(curves := inverse.residuals(points))).any(axis=1).mean() > 0.5:
        raise ModelFailure("The solver fails for most traps. Check the material and the specimen.")
    shown = sum(
        np.trapezoid(np.nan_to_num(residuals) + bins.rates, bins.times.mean(axis=0))
        / np.trapezoid(bins.rates, bins.times.mean(axis=0))
        for residuals, bins in zip(curves, inverse.bins, strict=True)
    )
    return energies[shown >= min(0.3 * np.max(shown), np.max(shown)), 0]


def starts(
    inverse: Inverse, count: int, fewer: Points, visible: np.ndarray, rng: np.random.Generator
) -> Points:
    """Fits with one trap `fewer` and a trap added or split, and fresh guesses."""
    content, guesses = inverse.content, []
    energies, densities, _ = inverse.parameters(fewer)
    spread = np.quantile(visible, (np.arange(_NEW_TRAPS) + rng.random()) / _NEW_TRAPS)
    # A shallow trap is mostly empty, so it shows only if it is dense.
    added = [(energy, content / (3 * count - 2)) for energy in spread]
    added += [(share * visible[0], times * content) for share, times in [(1, 10), (0.6, 300)]]
    for number, (energy, density) in enumerate(added):
        base = number % len(fewer)
        guesses.append((np.r_[energies[base], energy], np.r_[densities[base], density]))
    for trap in range(count - 1):
        own = np.arange(count - 1) == trap
        halved, shift = densities[0] / (1 + own), 0.06 * energies[0] * own
        guesses.append(
            (np.r_[energies[0] - shift, (energies[0] + shift)[own]], np.r_[halved, halved[own]])
        )
    for _ in range(4 * (count > 1)):
        shares = (np.arange(count) + rng.random(count)) / count
        guesses.append((np.quantile(visible, shares), np.full(count, content / count)))
    return inverse.locate(*np.swapaxes(guesses, 0, 1))


def find_modes(inverse: Inverse, points: Points) -> tuple[list[Mode], Points]:
    """The modes, the heaviest first, and the best least-squares fits.

    Least squares comes first, since its basins are wider than those of correlated errors.
    """
    count = inverse.errors.count

    def plain(residuals: Residuals) -> Points:
        whole = np.hstack(residuals)
        return whole / np.sqrt(np.mean(whole[0] ** 2) + 1e-6)

    def plain_value(points: Points, residuals: Residuals) -> Float[np.ndarray, " n"]:
        squares = np.mean(np.hstack(residuals) ** 2, axis=1) + 1e-6
        return -count / 2 * np.log(squares) - (points**2).sum(axis=1) / 2

    fits = _climb(inverse, points, plain, plain_value)
    rough = np.array([fit.centre for fit in fits])
    modes = _climb(inverse, rough[:8], inverse.errors.whitened, inverse.log_joint)
    modes = [mode for mode in modes if mode.value > modes[0].value - _HOPELESS]
    return sorted(modes, key=lambda mode: -mode.log_mass), rough


def summits_from(inverse: Inverse, points: Points) -> Points:
    modes = _climb(inverse, points, inverse.errors.whitened, inverse.log_joint)
    return np.array([mode.centre for mode in modes])


def _climb(
    inverse: Inverse,
    points: Points,
    whitened: Callable[[Residuals], Points],
    value: Callable[[Points, Residuals], np.ndarray],
) -> list[Mode]:
    """The different summits that these points reach, the highest first."""
    width = points.shape[1]
    nudges = _NUDGE * np.eye(width + 1, width, -1)
    points, dampings = inverse.ordered(points), np.full(len(points), 1e-3)
    summits: list[Mode] = []
    for turn in range(_MOST_TURNS):
        around = (points[:, None] + nudges).reshape(-1, width)
        residuals = [r.reshape(len(points), width + 1, -1) for r in inverse.residuals(around)]
        values = np.nan_to_num(value(points, [r[:, 0] for r in residuals]), nan=-np.inf)
        white = np.nan_to_num([whitened(own) for own in zip(*residuals, strict=True)])
        slopes = (white[:, 1:] - white[:, :1]) / _NUDGE
        # The prior is standard normal.
        gradients = (slopes @ white[:, 0, :, None])[..., 0] + points
        curvatures, axes = np.linalg.eigh(slopes @ slopes.mT + np.eye(width))
        added = dampings[:, None] * _DAMPINGS * curvatures[:, -1:]
        steps = -(gradients[:, None] @ axes / (curvatures[:, None] + added[..., None])) @ axes.mT
        steps /= np.maximum(abs(steps).max(axis=-1, keepdims=True) / _LONGEST_STEP, 1)
        tried = inverse.ordered((points[:, None] + steps).reshape(-1, width))
        gains = value(tried, inverse.residuals(tried)).reshape(len(points), -1)
        gains = np.nan_to_num(gains, nan=-np.inf) - np.maximum(values, -1e300)[:, None]
        best, gain = gains.argmax(axis=1), gains.max(axis=1)
        dampings *= np.where(gain > 0, _DAMPINGS[best], 1000)
        here = list(map(Mode, points, values, axes / np.sqrt(curvatures)[:, None]))
        highest = max(mode.value for mode in [*summits, *here])
        # A climber stops when it has arrived, or at its present pace would never catch up.
        slow = gain < np.maximum(0.03, (highest - _HOPELESS - values) / 30 * (turn > 3))
        done = slow & ((gain > 0) | (dampings > 1)) | (turn == _MOST_TURNS - 1)
        summits += [mode for mode, stops in zip(here, done, strict=True) if stops]
        going = ~done & _are_new(here)
        moved = tried.reshape(steps.shape)[np.arange(len(points)), best]
        points, dampings = np.where(gain[:, None] > 0, moved, points)[going], dampings[going]
        if not len(points):
            break
    summits = [mode for mode, new in zip(summits, _are_new(summits), strict=True) if new]
    return sorted(summits, key=lambda mode: -mode.value)


def _are_new(modes: list[Mode]) -> np.ndarray:
    """False within a standard deviation of a higher one."""
    centres, values = np.array([m.centre for m in modes]), np.array([m.value for m in modes])
    ranks = (-values).argsort().argsort()
    apart = np.linalg.solve([m.root for m in modes], (centres - centres[:, None]).mT)
    return ~((np.linalg.norm(apart, axis=1) < 1) & (ranks[:, None] < ranks)).any(axis=0)
