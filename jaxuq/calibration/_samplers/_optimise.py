"""The most probable parameters, or those of least squares, with Laplace's approximation."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Float

from jaxuq._core.archive import storable
from jaxuq._core.errors import check_count, listing

from .._optimum import Optimum
from .._search import (
    Differences,
    Gradients,
    Peak,
    Surface,
    check_proper,
    climb,
    curvature,
    located_initial,
    shape_at_start,
    summits,
)
from .._target import Problem, Target
from ._base import Job, Outcome, Sampler
from ._laplace import bounded_normal

Points = Float[np.ndarray, "n d"]
# In the prior's standard deviations: the width given to a direction that nothing else limits.
_WIDEST = 2.0


@dataclass
class _Through(Surface):
    """Gradients after a map of each coordinate, so that two sets of them share one program."""

    surface: Gradients
    function: Callable[[Points], Points]

    def check(self, least: float) -> None:
        self.surface.check(least)

    def values(self, points: Points) -> np.ndarray:
        return self.surface.values(self.function(points))

    def slopes(self, points: Points, basis: np.ndarray, step: Any) -> tuple[np.ndarray, Points]:
        x, slopes = _with_slopes(self.function, points)
        values, gradients = self.surface.at(x)
        return values, (gradients * slopes) @ basis


def _with_slopes(function: Callable[[Points], Points], points: Points) -> tuple[Points, Points]:
    step = 1e-4 * np.maximum(1, 1e-6 * abs(points))
    here, ahead, behind = function(np.array([points, points + step, points - step]))
    with np.errstate(invalid="ignore"):
        return here, np.nan_to_num((ahead - behind) / (2 * step), posinf=0, neginf=0)


@storable
@dataclass(frozen=True, eq=False)
class Fit:
    optimum: Optimum
    root: Float[np.ndarray, "d d"]  # of the covariance
    unit: Float[np.ndarray, " d"]
    progress: float = 1.0

    @property
    def landmarks(self) -> Points:
        return self.optimum.point + np.vstack([0 * self.unit, self.root.T, -self.root.T])


@dataclass(frozen=True)
class _Optimiser(Sampler):
    starts: int = 16
    with_prior: ClassVar[bool]
    uses_gradients = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "starts", check_count("starts", self.starts))

    def target(self, problem: Problem) -> Target:
        self._refuse_discrete(problem)
        return problem.natural(self.with_prior)

    @staticmethod
    def _surface(target: Target, function: Callable[[Points], Points]) -> Surface:
        if target.problem.is_black_box:
            return Differences(lambda points: target.values(function(points)))
        return _Through(Gradients(target), function)

    def begin(self, job: Job, target: Target) -> Fit:
        problem, (low, high) = job.problem, job.problem.bounds
        # The climb needs no bounds in the samplers' coordinates, here without a copula.
        scores = replace(problem, prior=problem.prior and problem.prior.independent).free
        surface = self._surface(target, scores.parameters)
        initial = located_initial(scores, surface)
        basis, longest, widest = np.eye(target.dimension), 2.0, _WIDEST
        if problem.prior is None and initial is not None:
            basis, longest, widest = shape_at_start(surface, initial).scale, np.inf, np.inf
        draws = self.starts * (32 if problem.is_black_box else 64)
        values, points = summits(
            scores, surface, initial, basis, self.starts, draws, job.generator(0)
        )
        surface.check(values.max())
        value, best = values.max(), points[values.argmax()]
        # Gradients are exact, so their probes can be short enough for the true Hessian.
        probe = surface.probe if problem.is_black_box else 0.01
        for _ in range(0 if (best <= problem.floor).any() else 3):
            basis = curvature(surface, best, basis, probe, widest)
            (value,), (best,) = climb(surface, best[None], basis, 1e-13, longest)
        check_proper(scores, Peak(best, value, basis))

        point, unit = _with_slopes(scores.parameters, best)
        if problem.prior is not None:
            sides = scores.parameters(np.outer([-1, 1], np.ones_like(best)))
            unit = np.maximum(unit, (sides[1] - sides[0]) / 2)
        unit = np.where(unit > 0, unit, 1e-8 * (1 + abs(point)))
        scaled = self._surface(target, lambda shift: point + shift * unit)
        first = np.diag(1 / np.linalg.norm(np.linalg.inv(basis), axis=0).clip(1e-100))
        # Probes stay short, since a curved ridge would make long ones seem to climb a wall.
        reach = np.inf if problem.prior is None or problem.is_black_box else 1e-4
        room = (problem.bounds - point) / unit
        root = unit[:, None] * curvature(scaled, 0 * point, first, probe, widest, reach, room)
        root *= self._widening(problem)

        std = np.linalg.norm(root, axis=1)
        at_low, at_high = point - low < 1e-3 * std, high - point < 1e-3 * std
        bounded = tuple(np.array(problem.names)[at_low | at_high].tolist())
        others = _distinct(point, root, scores.parameters(points), values)
        return Fit(
            Optimum(problem.names, point, root @ root.T, float(value), *others, bounded), root, unit
        )

    def _widening(self, problem: Problem) -> float:
        return 1.0

    def finish(self, job: Job, target: Target, state: Fit) -> Outcome:
        optimum, rng = state.optimum, job.generator(1)
        shape = job.chains or 4, job.draws or 1000
        draws = bounded_normal(
            optimum.point, state.root, job.problem.bounds, shape[0] * shape[1], rng
        )
        white = np.linalg.solve(state.root, (draws[:128] - optimum.point).T)

        doubts, remedy = [], "Sample it with uq.NUTS() or uq.SMC()."
        rivals = int((optimum.other_log_densities > optimum.log_density - 4).sum())
        values = self._surface(target, lambda x: x).values(draws[:128])
        ratios = np.maximum(values + (white**2).sum(axis=0) / 2, -1e300)
        misfit = np.median(abs(ratios - np.median(ratios)))
        if rivals:
            doubts.append(
                f"Other optima fit nearly as well ({rivals} found, in optimum.others), and the "
                "draws leave them out. uq.SMC() weighs them."
            )
        if optimum.at_bounds:
            doubts.append(
                f"The optimum lies on a bound of {listing(optimum.at_bounds)}, where Laplace's "
                f"covariance does not describe the posterior. {remedy}"
            )
        elif np.isinf(values).mean() > 0.05 or misfit > 0.3 + 0.15 * target.dimension**0.5:
            doubts.append(
                f"The posterior is far from normal, so Laplace's covariance misleads. {remedy}"
            )
        return Outcome(
            draws.reshape(*shape, -1),
            failing=float(np.isinf(values).mean()) if job.problem.failures else 0.0,
            optimum=optimum,
            narrowing=optimum.covariance / np.outer(state.unit, state.unit),
            doubts=tuple(doubts),
        )


def _distinct(
    best: np.ndarray, root: np.ndarray, points: Points, values: np.ndarray
) -> tuple[Any, Any]:
    """The ends of the climbs that lie apart from the best and from each other."""
    white = np.nan_to_num(np.linalg.solve(root, (points - best).T).T).clip(-1e100, 1e100)
    kept: list[int] = []
    for index in np.argsort(-values)[: np.isfinite(values).sum()]:
        known = np.vstack([np.zeros_like(best), white[kept]])
        if np.linalg.norm(known - white[index], axis=1).min() > 3:
            kept.append(index)
    return points[kept], values[kept]


class MAP(_Optimiser):
    """The most probable parameters, by `starts` climbs at a time, and Laplace's normal draws.

    It is far quicker than sampling, and right where the data make the posterior nearly normal.
    """

    with_prior = True


class LeastSquares(_Optimiser):
    """As `MAP`, but for the likelihood alone: the prior gives only bounds and starting points."""

    with_prior = False

    def _widening(self, problem: Problem) -> float:
        """A noise that was fitted to the residuals is too small by the parameters that were."""
        fitted = sum(name not in problem.noise_names for name in problem.names)
        spare = max(problem.measurements - fitted, 1)
        return (problem.measurements / spare) ** 0.5 if fitted < len(problem.names) else 1.0
