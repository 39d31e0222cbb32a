"""A first guess of a kink or a jump, as the step that best explains what a process cannot."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxuq import processes
from jaxuq._core.arrays import HOST
from jaxuq._core.linalg import solve_lower

from .._validation import principal_parts
from ._cuts import factors_from_powers, monomials
from ._scout import misses, scout
from ._separation import affordable_powers, powers_of

_ROUNDS = 6
# The share of the misfit that a step must explain to be looked into.
PROMISING = 0.25
# A gentler step is only a smooth feature.
_STEEP = 2.5


Scan = tuple[float, int, float]


class Step(NamedTuple):
    """A change of level and slope, which is logistic in the polynomial."""

    powers: Int[np.ndarray, "terms k"]
    coefficients: Float[np.ndarray, " terms"]
    misfit: float = math.inf

    def heights(self, z: Float[np.ndarray, "k n"]) -> Float[np.ndarray, " n"]:
        return self.coefficients @ monomials(z, factors_from_powers(self.powers))


def _features(heights: Float[np.ndarray, " n"], z: Float[np.ndarray, "k n"]) -> np.ndarray:
    """A kink, a jump, and the jump's change along the edge."""
    bend = np.logaddexp(0, heights) / (heights.std() + 1)
    return np.vstack([bend, HOST.expit(heights) * np.vstack([np.ones(len(heights)), z])]).T


class _StepFitter:
    """Generalised least squares under one process. The sizes of the step are projected out."""

    def __init__(
        self, trial: processes.Trial, y: np.ndarray, z: np.ndarray, axes: list[int]
    ) -> None:
        self.z, self.axes, self._factor = z, axes, trial.fit.factor
        self._constant = np.asarray(solve_lower(self._factor, np.ones((len(y), 1))))
        self._constant /= np.linalg.norm(self._constant)
        self._y = self._whiten(y)
        self._y /= np.linalg.norm(self._y)

    def _whiten(self, columns: np.ndarray) -> np.ndarray:
        whitened = np.asarray(solve_lower(self._factor, columns))
        return whitened - self._constant @ (self._constant.T @ whitened)

    def _solve(self, heights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        features = self._whiten(_features(heights, self.z[self.axes]))
        gram = features.T @ features
        inverse = np.linalg.solve(
            gram + (1e-10 * gram.trace() + 1e-30) * np.eye(len(gram)), features.T
        )
        return features, inverse, inverse @ self._y

    def __call__(self, step: Step, most: int) -> Step:
        from scipy.optimize import least_squares

        terms = np.asarray(monomials(self.z, factors_from_powers(step.powers)))

        def residuals(coefficients: np.ndarray) -> np.ndarray:
            features, _, sizes = self._solve(coefficients @ terms)
            return (self._y - features @ sizes).ravel()

        def slopes(coefficients: np.ndarray) -> np.ndarray:
            heights = coefficients @ terms
            features, inverse, sizes = self._solve(heights)
            share = HOST.expit(heights)[:, None]
            jump = sizes[1] + self.z[self.axes].T @ sizes[2:]
            rates = share * (sizes[0] / (heights.std() + 1) + (1 - share) * jump)
            changes = self._whiten((rates[:, :, None] * terms.T[:, None]).reshape(len(rates), -1))
            return (features @ (inverse @ changes) - changes).reshape(-1, len(terms))

        found = least_squares(
            residuals, step.coefficients, slopes, x_scale=10.0, ftol=3e-3, gtol=1e-14, max_nfev=most
        )
        return Step(step.powers, found.x, 2 * found.cost)


def axis_scans(trial: processes.Trial, least: int) -> Iterator[Scan]:
    """For a jump and a kink across each input: the most of the misfit explained, and where."""
    precision, z, y = trial.left_out.precision, trial.objective.sample.z, trial.objective.sample.y
    pull = precision @ y
    for axis, values in enumerate(z):
        order = np.argsort(-values, kind="stable")
        v, lower = values[order], np.tril(precision[np.ix_(order, order)], -1)
        places, diagonal, own = (v[:-1] + v[1:]) / 2, precision.diagonal()[order], pull[order]
        by_one, by_value = lower.sum(axis=1), lower @ v
        steps, cross, ramps = np.cumsum(
            [
                diagonal + 2 * by_one,
                v * (diagonal + by_one) + by_value,
                v * (v * diagonal + 2 * by_value),
            ],
            axis=1,
        )[:, :-1]
        level, slope = np.cumsum([own, own * v[:, None]], axis=1)[:, :-1]
        allowed = (v[:-1] > v[1:]) & (abs(np.arange(1, len(v)) - len(v) / 2) <= len(v) / 2 - least)
        bend = slope - places[:, None] * level, ramps - 2 * places * cross + places**2 * steps
        for moment, norm in (level, steps), bend:
            gains = (
                allowed
                * (moment**2).sum(axis=1)
                / np.maximum(norm, 1e-9 * abs(norm).max() + 1e-300)
            )
            yield gains.max() / (np.vdot(pull, y) + 1e-300), axis, places[gains.argmax()]


def _guesses(stiff: processes.Trial, plain: processes.Trial, axes: list[int]) -> Iterator[Step]:
    """A stiff process falls short above a jump, overshoots below, and misses all along a kink."""
    from scipy.linalg import eigh

    z, weights = stiff.objective.sample.z, misses(plain) / (misses(plain).sum() + 1e-300)
    residuals = stiff.left_out.residuals
    leading = (residuals @ principal_parts(residuals, 1, 0.0))[:, 0]
    for degree in 1, 2:
        if not (powers := affordable_powers(axes, len(z), z.shape[1], degree)).size:
            return
        terms = np.asarray(monomials(z, factors_from_powers(powers)))
        size, spread = abs(leading) / (abs(leading).sum() + 1e-300), terms @ terms.T / z.shape[1]
        spread += 1e-9 * np.eye(len(terms))
        sides = np.linalg.solve(
            (terms * size) @ terms.T + 1e-3 * spread, terms @ (size * np.sign(leading))
        )
        ridge = eigh((terms * weights) @ terms.T, spread)[1][:, 0]
        for guess in sides, ridge * np.sign(ridge[abs(ridge).argmax()]):
            yield Step(powers, 5 * guess / ((guess @ terms).std() + 1e-30))


def _terraces(plain: processes.Trial) -> Float[np.ndarray, " n"]:
    """The outputs less a smooth part, such that few neighbours differ. It crosses 0 at a jump."""
    from scipy.spatial import KDTree

    z, y = plain.objective.sample.z, plain.objective.sample.y
    y, size = y[:, :1], np.sqrt(misses(plain).max())
    lengths = np.maximum(plain.settings["lengths"] + 0.5, 0.5)
    smooth = scout(z, y, {"lengths": lengths, "nugget": np.array([-14.0])}, steps=0)
    precision = smooth.left_out.precision / (y.var() + 1e-300)
    points = z.T / np.minimum(plain.covariance.lengths, 4 * plain.covariance.lengths.min())
    neighbours = KDTree(points).query(points, min(2 * len(z) + 3, len(y)))[1][:, 1:]
    rises, pull = np.zeros(neighbours.shape), precision @ y
    for floor in size * np.geomspace(0.3, 0.005, 10):
        links = np.zeros(precision.shape)
        np.put_along_axis(links, neighbours, 1 / (rises**2 + floor**2), axis=1)
        links += links.T
        system = precision + (np.diag(links.sum(axis=1) + 1e-4 / size**2) - links) / len(z) / 4
        levels = np.linalg.solve(system, pull)[:, 0]
        rises = levels[:, None] - levels[neighbours]
    middles = (levels[:, None] - rises / 2).ravel()
    order = np.argsort(middles)
    weights = np.cumsum(rises.ravel()[order] ** 2)
    return levels - middles[order[weights.searchsorted(weights[-1] / 2)]]


def _classifiers(z: np.ndarray, above: Bool[np.ndarray, " n"], axes: list[int]) -> Iterator[Step]:
    """Logistic regressions of rising degree, until one is right."""
    for degree in range(1, 6):
        if not (powers := affordable_powers(axes, len(z), z.shape[1], degree)).size:
            return
        terms, coefficients = (
            np.asarray(monomials(z, factors_from_powers(powers))),
            np.zeros(len(powers)),
        )
        for _ in range(10):
            chance = HOST.expit(coefficients @ terms)
            curvature = (terms * chance * (1 - chance)) @ terms.T + 1e-3 * np.eye(len(terms))
            coefficients += np.linalg.solve(
                curvature, terms @ (above - chance) - 1e-3 * coefficients
            )
        yield Step(powers, coefficients)
        if ((coefficients @ terms > 0) == above).all():
            return


def _raised(step: Step, axes: list[int], runs: int) -> Step | None:
    degree = int(step.powers.sum(axis=1).max()) + 1
    powers = affordable_powers(axes, step.powers.shape[1], runs, degree)
    if not powers.size:
        return None
    same = (powers[:, None] == step.powers[None]).all(axis=2)
    return Step(powers, same @ step.coefficients)


def _cost(step: Step, runs: int) -> float:
    return math.log(step.misfit + 1e-300) + 1.5 * math.log(runs) / runs * len(step.powers)


def soft_steps(plain: processes.Trial, axes: list[int], scans: list[Scan]) -> Iterator[Step]:
    """A stiff process sees a large step from afar. A small one shows only beside a close fit."""
    z, y = plain.objective.sample.z, plain.objective.sample.y
    width, common = len(z), list(_classifiers(z, _terraces(plain) > 0, axes))
    for _, axis, place in scans[:2]:
        powers = powers_of(axes, width, 1)
        common.append(Step(powers, 8 * (powers[:, axis] - place * ~powers.any(axis=1))))
    stiff = {"lengths": np.full(width, 0.3 + math.log(width) / 2), "nugget": np.array([-4.0])}
    blur = np.log([misses(plain).mean() / plain.variance + 1e-12])
    for settings in stiff, {"lengths": plain.settings["lengths"] + 0.5, "nugget": blur}:
        trial = scout(z, y, settings, steps=0)
        fit = _StepFitter(trial, y, z, axes)
        steps = [fit(guess, 10) for guess in [*common, *_guesses(trial, plain, axes)]]
        best = min(steps, key=lambda step: _cost(step, len(y)))
        if best.misfit < 1 - PROMISING:
            best = _settled(best, trial, axes)
            if best.heights(z).std() > _STEEP:
                yield best


def _settled(best: Step, trial: processes.Trial, axes: list[int]) -> Step:
    """The better the step, the smoother the process can be, and the more exactly it places it."""
    z, y = trial.objective.sample.z, trial.objective.sample.y
    for _ in range(_ROUNDS):
        trial = scout(z, y, trial.settings, _features(best.heights(z), z[axes]), 4)
        fit = _StepFitter(trial, y, z, axes)
        before, best = best, fit(best, 20)
        if (rival := _raised(best, axes, len(y))) is not None:
            # Made soft again, so that distant runs pull on it.
            softer = min(1, 15 / (rival.heights(z).std() + 1e-30))
            rival = fit(rival._replace(coefficients=rival.coefficients * softer), 20)
            if _cost(rival, len(y)) < _cost(best, len(y)) - 0.1:
                best = rival
                continue
        if ((before.heights(z) > 0) == (best.heights(z) > 0)).all():
            break
    return best
