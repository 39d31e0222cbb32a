"""Kinks and jumps: guesses are settled run by run, and kept if two sides predict better."""

import math
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxuq import processes

from .._validation import principal_parts
from ._cuts import Cut, Kind
from ._guesses import PROMISING, axis_scans, soft_steps
from ._meeting import where_sides_meet
from ._scout import MOST_SCOUTED, misses, scout
from ._separation import across, separating

_MOST_RELABELLED = 1000
_MOST_AXES = 12
_ROUNDS = 6
# The most of one process's error that two may leave at the runs along an edge.
_AT_EDGE = 0.3


class _Sides:
    """A process on each side of an edge, judged on the runs nearest to it."""

    def __init__(self, z: np.ndarray, y: np.ndarray, heights: np.ndarray, most: int) -> None:
        self.rows = _nearest(heights, most)
        self.z, self.y, self.heights = z[:, self.rows], y[self.rows], heights[self.rows]
        self.above = self.heights > 0
        self._fits: list[tuple[processes.Trial, np.ndarray]] = []

    def residuals(self, trusted: Any = True) -> Float[np.ndarray, "2 n m"]:
        """Each side's at every run, which is left out if the side trains on it."""
        z, y, residuals = self.z, self.y, np.empty((2, *self.y.shape))
        starts = {side: trial.settings for side, (trial, _) in enumerate(self._fits)}
        self._fits = []
        for side, own in enumerate((~self.above & trusted, self.above & trusted)):
            centre = y[own].mean(axis=0)
            trial = scout(z[:, own], y[own] - centre, starts.get(side))
            residuals[side, own] = trial.left_out.residuals
            residuals[side, ~own] = y[~own] - centre - trial.mean(z[:, ~own])
            self._fits.append((trial, centre))
        return residuals

    def at_crossing(self, cut: Cut, axis: int) -> Cut:
        """A kink lies where its sides meet, which is known far better than the runs' gap."""
        ends = -cut.rows[:, 0] / cut.rows[:, 1]
        points = np.tile(self.z[:, np.argsort(abs(cut.heights(self.z)), kind="stable")[:12]], 2)
        points[axis] = np.repeat(ends, points.shape[1] // 2)
        first, last = np.split(self._apart(points), 2)
        share = np.clip(np.vdot(first, first - last) / (((first - last) ** 2).sum() + 1e-300), 0, 1)
        miss = ((first + share * (last - first)) ** 2).sum() / (
            ((first - last) ** 2).sum() + 1e-300
        )
        width = min(2 * miss**0.5 + 0.02, share, 1 - share)
        if miss > 0.05 or width <= 0:
            return cut
        narrow = Cut.across(axis, len(points), ends[0] + share * np.ptp(ends), width * np.ptp(ends))
        step = width**2 * ((first - last) ** 2).sum() / len(first)
        return narrow._replace(kind="kink", step=step)

    def _apart(self, z: Float[np.ndarray, "k n"]) -> Float[np.ndarray, "n m"]:
        below, above = (trial.mean(z) + centre for trial, centre in self._fits)
        return above - below

    def sharpened(self, cut: Cut, z: Float[np.ndarray, "k n"], axes: list[int]) -> Cut:
        heights = cut.heights(self.z)
        near = np.argsort(abs(heights), kind="stable")[: len(heights) // 3]
        mixing = np.sign(heights[near]) @ self._apart(self.z[:, near])
        mixing /= np.linalg.norm(mixing) + 1e-300
        doubt = math.sqrt(sum(misses(trial).mean() for trial, _ in self._fits))
        return where_sides_meet(cut, lambda z: self._apart(z) @ mixing, doubt, z, axes)

    def relabel(self, least: int, rounds: int = _ROUNDS) -> None:
        """Runs near the edge change sides, while the other side predicts them much better."""
        distance, moves = abs(self.heights), np.zeros(len(self.y))
        depth = np.empty(len(distance))
        for own in self.above, ~self.above:
            depth[own] = distance[own].argsort(kind="stable").argsort() / max(own.sum(), 1)
        # At first the nearest do not train, since a few on the wrong side vouch for one another.
        for trusted in [depth >= 0.25, *[depth >= 0] * rounds]:
            if min((self.above & trusted).sum(), (~self.above & trusted).sum()) < min(least, 3):
                return
            squares = (self.residuals(trusted) ** 2).sum(axis=2)
            own, other = np.where(self.above, squares[::-1], squares)
            wrong = (depth < 0.4) & (moves < 2) & (own > 4 * other + 9 * np.median(own))
            wrong &= own > 0.01 * own.max()
            if trusted.all() and not wrong.any():
                return
            self.above, moves = self.above ^ wrong, moves + wrong

    def judged(self, cut: Cut, plain: processes.Trial, least: int) -> Cut | None:
        """The cut with its kind and size, if it is worth having."""
        heights, count = cut.heights(self.z), len(self.y)
        self.above = heights > 0
        if min(self.above.sum(), count - self.above.sum()) < least:
            return None
        residuals = self.residuals()
        own = (np.where(self.above[:, None], residuals[1], residuals[0]) ** 2).sum(axis=1)
        whole = misses(scout(self.z, self.y, plain.settings, steps=3))
        order = np.argsort(abs(heights), kind="stable")
        # Two processes also beat one on a smooth model that varies unevenly, but not at the cut.
        band = order[: max(int(count ** (1 - 1 / len(self.z)) * 1.5), 4)][: count // 4 + 2]
        chance = 1.5 * len(cut.powers) * math.log(count) / count * cut.is_oblique
        apart = ((residuals[1] - residuals[0]) ** 2).sum(axis=1)[order]
        step = apart[: 2 * len(cut.powers)].mean()
        kind: Kind = "jump" if step > 0.2 * apart[: count // 3].mean() else "kink"
        # A surface of many terms can follow a steep slope, and gain a little by that.
        most = _AT_EDGE * min(6 / len(cut.powers), 1)
        if not (
            own.sum() < whole.sum() * math.exp(-chance)
            and own[band].sum() < most * whole[band].sum()
            and (kind == "kink" or step > 9 * own[band].mean())
        ):
            return None
        return cut._replace(kind=kind, step=step)


def _nearest(heights: Float[np.ndarray, " n"], most: int) -> Int[np.ndarray, " _"]:
    if len(heights) <= most:
        return np.arange(len(heights))
    order = np.argsort(abs(heights), kind="stable")
    above = heights[order] > 0
    return np.sort(np.r_[order[above][: most // 2], order[~above][: most // 2]])


def find_edges(
    z: Float[np.ndarray, "k n"], y: Float[np.ndarray, "n m"], plain: processes.Trial, least: int
) -> list[Cut]:
    """At most one across an input and one oblique, with at least `least` runs on each side.

    The runs come in random order and standardised, and `plain` scouts the first of them.
    """
    if not (residuals := plain.left_out.residuals).any():
        return []
    # An edge shows in the few combinations of outputs that are predicted worst.
    if y.shape[1] > 2:
        mixing = principal_parts(residuals, 2, 0.05)
        y = y @ (mixing / np.linalg.norm(mixing, axis=0))
        plain = scout(z[:, :MOST_SCOUTED], y[:MOST_SCOUTED], plain.settings)
    axes = np.argsort(plain.covariance.lengths, kind="stable").tolist()
    axes = axes[: min(max(len(y) // 8, 1), _MOST_AXES)]
    scans, cuts = sorted(axis_scans(plain, least), reverse=True), []
    if scans[0][0] > PROMISING / 4:
        cuts.append(_across_an_input(z, y, plain, *scans[0][1:], least))
    for step in soft_steps(plain, axes, scans) if len(z) > 1 else ():
        heights = step.heights(z)
        above, sides = heights > 0, _Sides(z, y, heights, _MOST_RELABELLED)
        sides.relabel(least)
        above[sides.rows] = sides.above
        cut = separating(z, above, axes) or separating(z, heights > 0, axes)
        if cut is not None and (cut.is_oblique or not any(cuts)):
            cut = sides.judged(cut, plain, least)
            cuts.append(cut and sides.sharpened(cut, z, axes))
        if cut is not None:
            break
    return [cut for cut in cuts if cut is not None]


def _across_an_input(
    z: np.ndarray, y: np.ndarray, plain: processes.Trial, axis: int, place: float, least: int
) -> Cut | None:
    if len(y) > MOST_SCOUTED:
        rows = _nearest(z[axis] - place, MOST_SCOUTED)
        scans = axis_scans(scout(z[:, rows], y[rows], plain.settings), 1)
        place = max(scan for scan in scans if scan[1] == axis)[2]
    sides, above = _Sides(z, y, z[axis] - place, MOST_SCOUTED), z[axis] > place
    sides.relabel(least, 2)
    above[sides.rows] = sides.above
    cut = across(z, above, axis) or across(z, z[axis] > place, axis)
    cut = cut and sides.judged(cut, plain, least)
    return cut and sides.at_crossing(cut, axis)


def at_border(z: np.ndarray, y: np.ndarray, cut: Cut, least: int) -> Cut | None:
    """A given cut, if the model breaks just there."""
    sides = _Sides(z, y, cut.heights(z), MOST_SCOUTED // 2)
    plain = scout(sides.z, sides.y)
    # A break would leave the largest misses beside it.
    nearest = misses(plain)[np.argsort(abs(sides.heights), kind="stable")[: len(sides.y) // 3]]
    return sides.judged(cut, plain, least) if nearest.sum() > misses(plain).sum() / 2 else None
