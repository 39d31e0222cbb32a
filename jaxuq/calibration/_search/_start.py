"""The modes of a posterior, and where chains start."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxuq._core.errors import InputError

from .._target import Target
from ._climb import climb
from ._curvature import curvature, settled
from ._summits import IMPROPER, NEGLIGIBLE, TOLERANCE, hopeless, scouts, summits
from ._surfaces import Basis, Differences, Gradients, Points, Surface, Values

# Above this many parameters, a matrix of them costs more than it saves.
MOST_DENSE = 256
_MOST_MODES = 24
# In log-mass below the best, a mode that gets no chain.
_MINOR = 6.0


class Peak(NamedTuple):
    centre: Float[np.ndarray, " d"]
    value: float
    scale: Basis

    @property
    def log_mass(self) -> float:
        return self.value + np.linalg.slogdet(self.scale)[1]

    def distances(self, points: Points) -> Values:
        return np.linalg.norm(np.linalg.solve(self.scale, (points - self.centre).T), axis=0)


class Start(NamedTuple):
    """The heaviest mode comes first. With very many parameters, none is looked for."""

    modes: list[Peak]
    positions: Float[np.ndarray, "chains d"]

    @property
    def major(self) -> list[Peak]:
        return [mode for mode in self.modes if mode.log_mass >= self.modes[0].log_mass - _MINOR]


def located_initial(target: Target, surface: Surface) -> Points | None:
    """The user's starting points in the target's coordinates, once they are known to be usable."""
    problem = target.problem
    if problem.initial is None:
        return None
    with np.errstate(all="ignore"):
        points = np.asarray(target.space.locate(problem.initial))
    inside = np.isfinite(points).all(axis=1)
    values = np.full(len(points), -np.inf)
    if inside.any():
        values[inside] = surface.values(points[inside])
    for row in np.flatnonzero(~np.isfinite(values))[:1]:
        surface.check(-np.inf)
        cause = "The density is zero, or not finite," if inside[row] else "It is on or past a bound"
        raise InputError(
            f"Row {row} of initial, {problem.initial[row].tolist()}, cannot start a chain. {cause} "
            "there. Start where the log-density is finite, and strictly within the bounds."
        )
    return points


def _peak_near(
    target: Target, surface: Surface, point: np.ndarray, value: float, scale: Basis
) -> Peak:
    """Where the climb stopped short on a ridge, it goes on in the coordinates that suit it."""
    problem = target.problem
    widest = np.inf if problem.prior is None else 1.0
    for _ in range(4):
        scale = settled(
            surface, point, value, curvature(surface, point, scale, surface.probe, widest)
        )
        if (point <= problem.floor).any():
            break
        (higher,), (onward,) = climb(surface, point[None], scale, TOLERANCE)
        if not higher > value + 0.1 or (onward < problem.floor).any():
            break
        point, value = onward, higher
    return Peak(point, value, scale)


def shape_at_start(surface: Surface, initial: Points) -> Peak:
    """The best starting point, with the scale that stands in for a prior's."""
    values, spread = surface.values(initial), initial.std(axis=0)
    best = initial[values.argmax()]
    guess = np.where(spread > 0, spread, np.where(best != 0, 0.1 * abs(best), 1))
    scale = curvature(surface, best, np.diag(guess), surface.probe)
    return Peak(best, values.max(), settled(surface, best, values.max(), scale))


def _peaks(
    target: Target, surface: Surface, values: Values, points: Points, basis: Basis
) -> list[Peak]:
    peaks: list[Peak] = []

    def is_known(point: np.ndarray, value: float) -> bool:
        """Near a peak, or on its flank: there is no valley on the way to it."""
        distances = [peak.distances(point[None])[0] for peak in peaks]
        if min(distances, default=np.inf) < 2 or not peaks:
            return bool(peaks)
        nearest = peaks[np.argmin(distances)]
        way = point + np.linspace(0, 1, 7)[1:-1, None] * (nearest.centre - point)
        return surface.values(way).min() > min(value, nearest.value) - 0.5

    for index in np.argsort(-values):
        point, value = points[index], values[index]
        if peaks and (hopeless(value, peaks[0].value, len(point)) or len(peaks) >= _MOST_MODES):
            break
        if not is_known(point, value):
            peak = _peak_near(target, surface, point, value, peaks[0].scale if peaks else basis)
            if not is_known(peak.centre, peak.value):
                peaks = sorted([*peaks, peak], key=lambda each: -each.log_mass)
    return [peak for peak in peaks if peak.log_mass >= peaks[0].log_mass - NEGLIGIBLE]


def _modes(
    target: Target, surface: Surface, initial: Points | None, rng: np.random.Generator
) -> list[Peak]:
    problem, width = target.problem, target.dimension
    at_start = (
        None if problem.prior is not None or initial is None else shape_at_start(surface, initial)
    )
    basis = np.eye(width) if at_start is None else at_start.scale
    climbs, draws = (8, 512) if problem.is_black_box else (16, 4096)
    draws = 1024 if isinstance(surface, Gradients) else draws
    ends = summits(target, surface, initial, basis, max(4, min(climbs, 512 // width)), draws, rng)
    peaks = _peaks(target, surface, *ends, basis)
    # The top of a funnel is high, but holds no mass and says nothing about the rest.
    if at_start and at_start.log_mass > peaks[0].log_mass + _MINOR:
        return [at_start]
    if (vanished := target.parameters(peaks[0].centre) < problem.vanishing).any():
        raise InputError(
            f"The model passes through every measurement, so {problem.names[vanished.argmax()]} "
            "sinks to zero. For data without noise, give the noise a number in place of a prior."
        )
    surface.check(peaks[0].value - NEGLIGIBLE - width)
    return peaks


def check_proper(target: Target, peak: Peak) -> None:
    """Without a prior, that the density falls away from its highest point."""
    if target.problem.prior is not None:
        return
    units = np.linalg.norm(peak.scale, axis=1, keepdims=True)
    axes, lengths, _ = np.linalg.svd(peak.scale / units)
    reach = 100 * (units * axes * lengths).T
    far = target.values(peak.centre + np.vstack([reach, -reach]))
    if lengths[0] > 1e8 * lengths[-1] or far.max() > peak.value - 0.01:
        raise InputError(IMPROPER)


def _one_for_each(initial: Points, chains: int) -> bool:
    return chains == 1 or bool(np.ptp(initial, axis=0).any())


def spread_out(
    surface: Surface, initial: Points, chains: int, scale: Any, rng: np.random.Generator
) -> Points:
    """The user's points. If they are all one, chains from there would agree too easily."""
    if _one_for_each(initial, chains):
        return initial
    return _dispersed(
        surface, [Peak(initial[0], surface.values(initial[:1])[0], scale)], chains, rng
    )


def find_start(target: Target, chains: int, gradients: bool, rng: np.random.Generator) -> Start:
    """Chains start at the user's points, if each has its own, or over the modes that matter.

    If they then cannot cross between those, they disagree, and R-hat says so.
    """
    surface: Surface = Gradients(target) if gradients else Differences(target.values)
    initial = located_initial(target, surface)
    if target.dimension > MOST_DENSE:
        if initial is not None:
            return Start([], spread_out(surface, initial, chains, 0.1, rng))
        seeds = scouts(target, surface, None, np.zeros(0), 16 * chains, rng)[1]
        return Start([], seeds[np.arange(chains) % len(seeds)])
    start = Start(_modes(target, surface, initial, rng), np.zeros(0))
    if initial is not None and _one_for_each(initial, chains):
        return start._replace(positions=initial)
    return start._replace(positions=_dispersed(surface, start.major, chains, rng))


def _dispersed(
    surface: Surface, homes: list[Peak], chains: int, rng: np.random.Generator
) -> Points:
    homes = [homes[chain % len(homes)] for chain in range(chains)]
    centres, width = np.array([home.centre for home in homes]), len(homes[0].centre)
    offsets = np.array([np.dot(1.5 * home.scale, rng.standard_normal(width)) for home in homes])
    least = np.array([home.value for home in homes]) - NEGLIGIBLE - 3 * width
    far = np.arange(chains)
    for _ in range(16):
        far = far[surface.values(centres[far] + offsets[far]) < least[far]]
        if not len(far):
            break
        offsets[far] /= -2
    offsets[far] = 0
    return centres + offsets
