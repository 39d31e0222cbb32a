"""The evidence for each number of traps, and the posterior for one."""

import itertools
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import HOST
from jaxuq._core.cluster import this_process_only
from jaxuq._core.errors import UQWarning
from jaxuq._core.tracing import BlackBox
from jaxuq.calibration import GuidedSMC, Mixture, fit_mixture, mcmc

from ._inverse import Inverse, Points
from ._search import Mode, find_modes, starts, visible_energies

_MOST_MODES = 6
_ROUND, _MOST_ROUNDS, _ENOUGH = 512, 8, 100


class Rung(NamedTuple):
    """One number of traps, in normal scores."""

    modes: list[Mode]
    log_evidence: float
    error: float
    draws: Points
    proposal: Mixture


def ladder(inverse: Inverse, rng: np.random.Generator) -> Iterator[Rung]:
    """One trap, then two, and so on, each search starting from the last one's fits."""
    visible, fits = visible_energies(inverse), np.zeros((1, inverse.scales))
    fewer = rng.standard_normal((_ROUND, inverse.scales))
    for count in itertools.count(1):
        modes, rough = find_modes(inverse, starts(inverse, count, fits, visible, rng))
        yield (rung := _weighed(inverse, modes, fewer, rng))
        fits, fewer = np.vstack([modes[0].centre, rough[:1]]), rung.draws


def _guide(inverse: Inverse, modes: list[Mode], fewer: Points, rng: np.random.Generator) -> Mixture:
    """The modes, and draws with one trap `fewer` joined by any trap that does them no harm."""
    modes = modes[:_MOST_MODES]
    weights = HOST.softmax([mode.log_mass / 2 for mode in modes])
    centres, roots = [mode.centre for mode in modes], np.array([mode.root for mode in modes])
    parts = [Mixture.of(weights, centres, widening * roots) for widening in (1.0, 1.6)]
    energies, densities, contrasts = inverse.parts(fewer)
    added = rng.standard_normal((2, len(fewer), 1))
    points = inverse.ordered(np.hstack([energies, added[0], densities, added[1], contrasts]))
    values = inverse.log_density(points)
    harmless = points[values > modes[0].value - 1.5 * points.shape[1] - 4]
    if len(harmless) > 32 and (unseen := fit_mixture(harmless, np.inf, 8)) is not None:
        return Mixture.joined([0.3, 0.2, 0.5], [*parts, unseen])
    return Mixture.joined([0.6, 0.4], parts)


def _weighed(inverse: Inverse, modes: list[Mode], fewer: Points, rng: np.random.Generator) -> Rung:
    """Importance sampling. Each round is drawn from a mixture fitted to all those before."""
    proposal = _guide(inverse, modes, fewer, rng)
    proposals, points, values = [proposal], np.zeros((0, proposal.means.shape[1])), np.zeros(0)
    for _ in range(_MOST_ROUNDS):
        drawn = proposals[-1].draw(_ROUND, rng)
        points, values = np.vstack([points, drawn]), np.r_[values, inverse.log_density(drawn)]
        whole = Mixture.joined([1] * len(proposals), proposals)
        logs = np.nan_to_num(values - whole.log_density(points), nan=-1e300, neginf=-1e300)
        # Flattened weights leave enough different points to fit a mixture to.
        powers = HOST.softmax(np.geomspace(1, 0.01, 30)[:, None] * logs, axis=1)
        sizes = 1 / (powers**2).sum(axis=1)
        flattened = powers[(sizes >= min(12 * points.shape[1], sizes.max())).argmax()]
        fitted = fit_mixture(_resampled(points, flattened, 4096), np.inf, 12)
        proposals.append(proposal if fitted is None else fitted)
        if sizes[0] > _ENOUGH and len(points) > _ROUND:
            break
    log_evidence = HOST.logsumexp(logs) - np.log(len(logs))
    best = Mixture.joined([0.7, 0.3], [proposals[-1], whole])
    return Rung(modes, log_evidence, sizes[0] ** -0.5, _resampled(points, powers[0], _ROUND), best)


def _resampled(points: Points, weights: np.ndarray, count: int) -> Points:
    return points[np.searchsorted(weights.cumsum(), (np.arange(count) + 0.5) / count)]


def sample(
    inverse: Inverse, rung: Rung, count: int, rng: np.random.Generator
) -> Float[np.ndarray, "chains draws d"]:
    density, start = BlackBox(inverse.log_density, vectorized=True), rung.modes[0].centre
    # More spectra cost more a move, and leave a simpler posterior.
    moves, key = max(12 // len(inverse.spectra), 4), int(rng.integers(2**31))
    sampler = GuidedSMC(count, target_ess=0.3, guide=rung.proposal, most_moves=moves)
    # Its doubts would be about traps in order of energy. They are judged once they have labels.
    with warnings.catch_warnings(action="ignore", category=UQWarning), this_process_only():
        return mcmc(density, start, sampler, key=key, progress=False).draws
