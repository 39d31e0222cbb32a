"""Climbing from many places, chosen so that a mode with a small basin is found too."""

import numpy as np

from jaxuq._core.errors import InputError, ModelFailure

from .._target import Target
from ._climb import ABSURD, climb
from ._surfaces import Basis, Points, Surface, Values

# In log-mass below the best, a mode that is forgotten.
NEGLIGIBLE = 12.0
TOLERANCE = 1e-3
_MOST_BATCHES = 8
IMPROPER = (
    "The density does not fall away in every direction, so it has no finite integral. Check its "
    "sign and that every combination of the parameters matters, or give bounds."
)


def hopeless(values: Values | float, best: float, width: int) -> np.ndarray:
    """Too low to matter, even for a mode that is e^3 times wider in every direction."""
    return np.less(values, best - NEGLIGIBLE - 3 * width)


def scouts(
    target: Target,
    surface: Surface,
    initial: Points | None,
    basis: Basis,
    count: int,
    rng: np.random.Generator,
) -> tuple[Values, Points]:
    """Usable draws from the prior, or from around the starting points and within the bounds."""
    problem = target.problem
    for tries in count, 8192:
        draws = rng.standard_normal((tries, target.dimension))
        if problem.prior is None and initial is not None:
            spread = np.maximum(2 * initial.std(axis=0), 3 * np.linalg.norm(basis, axis=1))
            # Plain Python may raise far from where it was started, where JAX gives NaN.
            reach = 1 if problem.is_black_box else 30 ** rng.uniform(-1, 1, (tries, 1)).clip(0)
            around = initial.mean(axis=0) + reach * spread * draws
            draws = np.where(np.isfinite(problem.bounds).all(axis=0), 1.7 * draws, around)
        draws = np.maximum(draws, problem.floor)
        values = surface.values(draws)
        if (usable := np.isfinite(values)).any() or initial is not None:
            return values[usable], draws[usable]
    surface.check(-np.inf)
    raise ModelFailure(
        f"The model or the likelihood is not finite at any of {tries:,} draws from the prior."
    )


def summits(
    target: Target,
    surface: Surface,
    initial: Points | None,
    basis: Basis,
    climbs: int,
    draws: int,
    rng: np.random.Generator,
) -> tuple[Values, Points]:
    """The ends of climbs from `initial` and from some of `draws` scouts, `climbs` at a time.

    After the first batch, they start only from scouts that the nearest summit does not explain.
    """
    problem, width = target.problem, target.dimension
    longest, unbasis = np.inf if problem.prior is None else 2.0, np.linalg.inv(basis)
    heights, pool = scouts(target, surface, initial, basis, draws, rng)
    unused, astray = np.ones(len(pool), bool), np.ones(len(pool), bool)
    aims, pulls, oddity = np.full(len(pool), -1), np.ones(len(pool)), np.zeros(len(pool))
    values, points = np.zeros(0), np.zeros((0, width))
    for batch in range(_MOST_BATCHES // (2 if problem.is_black_box else 1)):
        candidates = np.flatnonzero(unused & astray)
        # The best scouts tend to share a basin, so some are taken as they come.
        best = candidates[np.argsort(-heights[candidates])[: climbs // 2]]
        odd = candidates[np.argsort(-oddity[candidates], kind="stable")[: climbs // 4]]
        chosen = np.array(list(dict.fromkeys([*best, *odd, *candidates[:climbs]]))[:climbs], int)
        seeds, unused[chosen] = pool[chosen], False
        if initial is not None and not batch:
            seeds = np.vstack(
                [np.unique(initial[:: -(-len(initial) // (2 * climbs))], axis=0), seeds]
            )
        if not len(seeds):
            break
        known = len(_different(values, points @ unbasis.T))
        ends = climb(
            surface, seeds, basis, TOLERANCE, longest, problem.floor, values.max(initial=-np.inf)
        )
        values, points = np.r_[values, ends[0]], np.vstack([points, ends[1]])
        if values.max() >= ABSURD:
            raise InputError(IMPROPER)
        tops = _different(values, points @ unbasis.T)
        if len(tops) == known and (values > values.max() - 0.1).sum() >= 4:
            break
        white, white_tops = pool @ unbasis.T, points[tops] @ unbasis.T
        nearest = np.take(
            tops, ((white_tops**2).sum(axis=1) - 2 * white @ white_tops.T).argmin(axis=1)
        )
        if len(new := np.flatnonzero(unused & (nearest != aims))):
            summit = values[nearest[new]], points[nearest[new]]
            pulls[new], aims = _pulls(target, surface, (heights[new], pool[new]), summit), nearest
            oddity = abs(pulls - np.median(pulls))
            astray = (pulls < 0) | (oddity > 0.05 + 8 * np.median(oddity))
    return values, points


def _pulls(
    target: Target, surface: Surface, scouts: tuple[Values, Points], summits: tuple[Values, Points]
) -> Values:
    """The slope toward the summit, over what it would be if that peak were normal."""
    (heights, points), (tops, aims) = scouts, summits
    here, step = target.parameters(points), 0.02
    with np.errstate(all="ignore"):
        onward = np.asarray(target.space.locate(here + step * (target.parameters(aims) - here)))
        onward = np.where(np.isfinite(onward), onward, points)
        gains = surface.values(onward) - heights
        return np.nan_to_num(gains / (2 * step * np.maximum(tops - heights, 1))).clip(-100, 100)


def _different(values: Values, white: Points) -> list[int]:
    """One of each summit that may matter. Of equals it is the first, which later batches keep."""
    tops: list[int] = []
    for index in np.argsort(-np.round(values), kind="stable"):
        if tops and hopeless(values[index], values[tops[0]], white.shape[1]):
            break
        if np.linalg.norm(white[tops] - white[index], axis=1).min(initial=np.inf) > 0.3:
            tops.append(index)
    return tops
