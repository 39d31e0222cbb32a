"""BFGS from many points at once, so that each round is one call of the model."""

import numpy as np
from jaxtyping import Float

from ._surfaces import Basis, Points, Surface, Values

# A log-density above this has no top.
ABSURD = 1e30


def climb(
    surface: Surface,
    points: Points,
    basis: Basis,
    tolerance: float,
    longest: float = np.inf,
    floor: Float[np.ndarray, " d"] | float = -np.inf,
    best: float = -np.inf,
) -> tuple[Values, Points]:
    """Local maxima, to within `tolerance` of their height.

    Steps are measured in the columns of `basis`, and `floor` needs it to be diagonal. A trust
    radius in place of a line search retreats from a failed solve, where SciPy's would stop.
    """
    count, width = points.shape

    def slopes_at(at: Points, lengths: Values) -> tuple[Values, Points]:
        # Differences shrink with the steps, so that a rounded output has a slope until the end.
        values, slopes = surface.slopes(at, basis, np.clip(0.1 * lengths, 1e-7, 0.05))
        # Squares of slopes must stay finite.
        return values, np.clip(np.where((at <= floor) & (slopes < 0), 0, slopes), -1e100, 1e100)

    points = np.array(points)
    values, slopes = slopes_at(points, np.ones(count))
    inverses, radii = np.tile(np.eye(width), (count, 1, 1)), np.ones(count)
    gains = np.full(count, np.inf)
    active = np.flatnonzero(np.isfinite(values))
    earlier = values.copy()
    for turn in range(1, 150 + 10 * width):
        # A climb that is far below the best, and crawling, is given up.
        if turn % (10 + width) == 0:
            gaps = max(best, values.max()) - values[active] - 20 - 3 * width
            active, earlier = active[values[active] - earlier[active] > gaps / 10], values.copy()
        steps = (inverses[active] @ slopes[active, :, None])[..., 0]
        promised = (steps * slopes[active]).sum(axis=1) / 2
        enough = tolerance + 1e-15 * abs(values[active])
        going = (np.maximum(promised, gains[active] / 10) > enough) & (promised > 0)
        going &= values[active] < ABSURD
        going &= radii[active] * np.linalg.norm(slopes[active], axis=1) > enough / 100
        active, steps = active[going], steps[going]
        if not len(active):
            break
        lengths = np.linalg.norm(steps, axis=1)
        steps *= np.minimum(1, radii[active] / lengths)[:, None]
        lengths = np.minimum(lengths, radii[active])
        unclipped = points[active] + steps @ basis.T
        trials = np.maximum(unclipped, floor)
        if (trials != unclipped).any():
            steps = (trials - points[active]) / np.diag(basis)
        new_values, new_slopes = slopes_at(trials, lengths)
        expected = np.maximum((steps * slopes[active]).sum(axis=1), 1e-300)
        gain = new_values - values[active]
        better = gain > 1e-4 * expected
        # After a miss, to the top of the parabola through both points.
        shrink = np.clip(expected / 2 / np.maximum(expected - gain, expected / 2), 0.1, 0.5)
        grown = np.minimum(np.maximum(radii[active], 3 * lengths), longest)
        radii[active] = np.where(better, grown, shrink * lengths)
        moved = active[better]
        inverses[moved] = _updated(
            inverses[moved], steps[better], slopes[moved] - new_slopes[better]
        )
        points[moved], values[moved] = trials[better], new_values[better]
        slopes[moved], gains[moved] = new_slopes[better], gain[better]
    return values, points


def _updated(inverses: Float[np.ndarray, "n d d"], steps: Points, changes: Points) -> np.ndarray:
    """BFGS where the step found curvature. Elsewhere the next step is made longer along it."""
    steps, changes = steps[..., None], changes[..., None]
    bend = steps.mT @ changes
    concave = bend > 1e-12 * np.sqrt((steps.mT @ steps) * (changes.mT @ changes))
    bend = np.where(concave, bend, 1)
    mapped, unit = inverses @ changes / bend, steps / bend
    along = (1 + changes.mT @ mapped) * unit / 2 - mapped
    update = along @ steps.mT
    return np.where(
        concave,
        inverses + update + update.mT,
        np.minimum(2, 1e30 / abs(inverses).max(initial=1)) * inverses,
    )
