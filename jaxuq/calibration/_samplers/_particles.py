"""A population of particles, and the moves that part its copies.

Relatives stay side by side, so the two halves of a population are nearly independent, and so are
the chains into which it is finally cut.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxuq._core.archive import storable

from .._target import Target
from ._clusters import fit_mixture, most_components
from ._mixture import Mixture
from ._moves import UNIFORMS, Proposal, Walkers, best_acceptance, best_size, move
from ._origin import Origin

Points = Float[np.ndarray, "n d"]
Values = Float[np.ndarray, " n"]
Height = Callable[[Points, Values], Values]
# For each of the search's modes, how many times wider it is at this stage. 0 leaves it out.
Widths = Float[np.ndarray, " modes"]
_MOST_ROUNDS = 6


@storable
@dataclass(frozen=True, eq=False)
class Population:
    positions: Points
    values: Values
    origin: Origin
    log_evidence: float
    variance: float  # of `log_evidence`
    # The search's modes, as (centre, value, root), which every stage's jumps aim at too.
    modes: tuple[tuple[Float[np.ndarray, " d"], float, Float[np.ndarray, "d d"]], ...]
    own: Any  # the sampler's; None once the particles are from the posterior
    size: float  # of a step
    stage: int = 0
    progress: float = 0.0
    acceptance: float = 0.0
    failing: float = 0.0
    doubts: tuple[str, ...] = ()

    @property
    def landmarks(self) -> Points:
        return self.positions

    def log_likelihood(self) -> Values:
        return self.values - self.origin.log_density(self.positions)

    def taking(self, ancestors: np.ndarray) -> "Population":
        return replace(self, positions=self.positions[ancestors], values=self.values[ancestors])


def halves(count: int) -> tuple[slice, slice]:
    return slice(count // 2), slice(count // 2, count)


def _about_modes(state: Population, widths: Widths) -> Mixture | None:
    centres, roots = [], []
    for (centre, _, root), width in zip(state.modes, widths, strict=True):
        if width > 0:
            axes, lengths, _ = np.linalg.svd(root / state.origin.spread[:, None])
            centres.append(centre)
            roots.append(state.origin.spread[:, None] * axes * np.clip(width * lengths, 1e-100, 1))
    return Mixture.of(np.ones(len(roots)), centres, roots) if roots else None


def crossed_mixtures(state: Population, widths: Widths) -> list[Mixture]:
    """Each half's mixture is fitted to the other half, since its own would bias the evidence."""
    positions, known, mixtures = state.positions, _about_modes(state, widths), []
    for half in halves(len(positions))[::-1]:
        mixture = fit_mixture(positions[half], np.inf, most_components(positions.shape[1]))
        if mixture is None:  # too few different particles are left
            spread = np.maximum(positions.std(axis=0), 1e-9 * state.origin.spread)
            mixture = Mixture.of([1.0], [positions.mean(axis=0)], [np.diag(spread)])
        mixtures.append(mixture if known is None else Mixture.joined([0.9, 0.1], [mixture, known]))
    return mixtures


def rejuvenated(
    target: Target,
    state: Population,
    height: Height,
    widths: Widths,
    memory: float,
    rng: np.random.Generator,
    most_moves: int | None = None,
) -> tuple[Population, bool]:
    """Moved again for as long as that changes the population, and whether it came to rest.

    With `most_moves` there are at most two rounds, of at most that many.
    """
    for _ in range(_MOST_ROUNDS if most_moves is None else 2):
        mixtures = crossed_mixtures(state, widths)
        state, drift = _moved(target, state, height, mixtures, memory, rng, most_moves)
        if drift < 4:
            return state, True
    return state, False


def _moved(
    target: Target,
    state: Population,
    height: Height,
    mixtures: list[Mixture],
    memory: float,
    rng: np.random.Generator,
    most_moves: int | None,
) -> tuple[Population, float]:
    """Until no coordinate, nor the likelihood, correlates with its start above `memory`.

    Also how far their means have drifted, in standard errors.
    """
    count, width = state.positions.shape
    groups = [
        Walkers(
            state.positions[half], state.values[half], mixture.log_density(state.positions[half])
        )
        for half, mixture in zip(halves(count), mixtures, strict=True)
    ]
    # Ranks of the likelihood, since its lowest values would otherwise be all that counts.
    steps = np.sort(state.log_likelihood())[count // 128 :: count // 64 + 1]
    unroot = mixtures[0].unroots[mixtures[0].weights.argmax()]

    def features(at: Population) -> tuple[Points, Points]:
        ranks = np.searchsorted(steps, at.log_likelihood())
        columns = np.vstack([at.positions.T, unroot @ at.positions.T, ranks])
        centred = columns - columns.mean(axis=1, keepdims=True)
        return columns, centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-300)

    (first, first_unit), failures = features(state), target.problem.failures
    copies = count / (1 + (np.diff(state.values) != 0).sum())
    size, jumps_taken, moved = state.size, 1.0, 0.0
    for turn in range(most_moves or 30 + 10 * width):
        # Jumps that are seldom taken make way for steps, which also tune their own size.
        jump = turn % 4 != 3 if jumps_taken > 0.03 else turn % 4 == 0
        second, taken = 1.0 if jump and jumps_taken < 0.25 else None, 0.0
        for side, (walkers, mixture) in enumerate(zip(groups, mixtures, strict=True)):
            rows = len(walkers.values)
            proposal = Proposal(mixture, np.full(rows, size), np.array(jump), second)
            normals = rng.standard_normal((1 + bool(second), rows, width))
            noise = 1 - rng.random((UNIFORMS, rows))
            groups[side], verdict = move(target.values, proposal, walkers, normals, noise, height)
            taken += int(verdict.first.sum()) / count
            moved += int((verdict.first | verdict.second).sum())
        if jump:
            jumps_taken = taken
        else:
            size = min(size * np.exp(3 * (taken - best_acceptance(width))), best_size(width))
        positions, values, _ = (np.concatenate(pair) for pair in zip(*groups, strict=True))
        state = replace(state, positions=positions, values=values)
        last, last_unit = features(state)
        if (first_unit * last_unit).sum(axis=1).max() < memory + count**-0.5:
            break
    errors = np.maximum((last - first).std(axis=1), 1e-300) * (copies / count) ** 0.5
    moves, failed = count * (turn + 1), target.problem.failures - failures
    state = replace(
        state, size=float(size), acceptance=float(moved / moves), failing=failed / moves
    )
    return state, (abs((last - first).mean(axis=1)) / errors).max()
