"""Morris screening by elementary effects."""

from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import HOST, Array
from jaxuq._core.errors import InputError, check_choice, check_count, check_level, listing, warn
from jaxuq._core.progress import progress_bar
from jaxuq._core.random import Key, generator
from jaxuq._core.results import Interval, Result, frame
from jaxuq.inputs import Discrete, Inputs
from jaxuq.surrogates import jointly

from . import _sampling
from ._scales import centre_and_scale, of_each

if TYPE_CHECKING:
    import pandas as pd

_CANDIDATES = 4
_MOST_VALUES = 2**27

Points = Float[np.ndarray, "r d"]


class Statistics(NamedTuple):
    mu: Float[Array, "d *out"]
    mu_star: Float[Array, "d *out"]
    sigma: Float[Array, "d *out"]


class MorrisEffects(Result):
    """The mean, mean absolute value and standard deviation of each input's elementary effects.

    An effect is the slope of one step times the input's standard deviation, so it is in the
    output's unit. A small `mu_star` marks an input that can be fixed, and a large `sigma` one that
    is nonlinear or interacts. `steps` counts each input's effects.
    """

    names: tuple[str, ...] = eqx.field(static=True)
    mu: Float[Array, "d *out"]
    mu_star: Float[Array, "d *out"]
    sigma: Float[Array, "d *out"]
    standard_error: Statistics
    steps: Float[Array, " d"]
    calls: int = eqx.field(static=True)

    def interval(self, statistic: str = "mu_star", level: float = 0.95) -> Interval:
        """The confidence interval on "mu", "mu_star" or "sigma"."""
        check_choice("statistic", statistic, Statistics._fields)
        check_level(level)
        value, error = getattr(self, statistic), getattr(self.standard_error, statistic)
        freedom = np.maximum(self.steps - 1, 1).reshape(-1, *[1] * (value.ndim - 1))
        half = HOST.stdtrit(freedom, (1 + level) / 2) * error
        if statistic == "mu":
            return Interval(value - half, value + half)
        # A small sample tends to miss the largest effects, so there is more room above.
        return Interval(np.maximum(value - half, 0), value * np.exp(half / (value + (value == 0))))

    def _title(self) -> str:
        return f"Morris screening, from {self.calls:,} evaluations"

    def to_pandas(self) -> "pd.DataFrame":
        columns = {name: getattr(self, name) for name in Statistics._fields}
        columns["mu_star_error"] = self.standard_error.mu_star
        return frame(columns, "input", self.names, self.mu.shape[1:])


def morris(
    model: Any,
    inputs: Inputs | None = None,
    *,
    trajectories: int = 20,
    key: Key = 0,
    on_failure: str | float = "raise",
    progress: bool | None = None,
) -> MorrisEffects:
    """Rank the inputs in `trajectories * (d + 1)` evaluations, without derivatives.

    A trajectory is a random point and one step from it along each input. Under a copula a step
    goes to a value that is likely given the other inputs, so the effects say what an input does
    itself, and not what it reveals about the others.
    """
    subject = _sampling.subject_of(model, inputs, on_failure)
    _sampling.require_concrete(subject, "Elementary effects")
    joint, count = subject.inputs, check_count("trajectories", trajectories, 4)
    if count * len(joint) * (1 if subject.is_black_box else subject.output_size()) > _MOST_VALUES:
        raise InputError(f"The effects of {count:,} trajectories would take over 1 GB.")
    start, end = (_free_steps if joint.copula is None else _likely_steps)(joint, count, key)
    columns, outputs = np.array(joint.varying, dtype=int), _sampling.Outputs(subject)
    moved = np.r_[-1, columns][:, None] == np.arange(len(joint))
    together, changes = max(subject.rows_at_once() // len(moved), 1), []
    label = "Morris screening"
    with (
        jointly(subject, label, key, trajectories=count),
        progress_bar(label, count, progress) as advance,
    ):
        for first in range(0, count, together):
            chosen = np.s_[first : first + together, None]
            y = outputs(np.where(moved, end[chosen], start[chosen]))
            changes.append(y[:, 1:] - y[:, :1])
            advance(len(y))
    lengths = (end - start)[:, columns] / of_each(centre_and_scale, joint)[columns, 1]
    shape = 3, len(joint), *outputs.pivot.shape
    values, errors = (
        Statistics(*_sampling.with_constants(np.stack(parts), joint).reshape(shape))
        for parts in _statistics(np.concatenate(changes), lengths[..., None])
    )
    steps, notes = (end != start).sum(axis=0), subject.notes(outputs.failures)
    if stuck := [joint.names[column] for column in columns if steps[column] < 2]:
        notes += (warn(f"The other inputs leave {listing(stuck)} almost no room to move."),)
    calls = count * len(moved)
    return MorrisEffects(joint.names, *values, errors, steps, calls, notes=notes)


def _free_steps(inputs: Inputs, count: int, key: Key) -> tuple[Points, Points]:
    """A Latin hypercube, and each value moved by between 1/4 and 3/4 in probability.

    Steps of one length between fixed levels can miss a periodic effect altogether.
    """
    rng, shape = generator(key), (2, count, len(inputs))
    p, step = (rng.random(shape).argsort(axis=1) + rng.uniform(1e-9, 1, shape)) / count
    start, end = np.array(inputs.from_uniform(np.stack([p, (p + 0.25 + step / 2) % 1])))
    for column, marginal in enumerate(inputs.marginals):
        if isinstance(marginal, Discrete):
            same, levels = start[:, column] == end[:, column], marginal.values
            onward = rng.integers(1, max(len(levels), 2), same.sum())
            places = levels.searchsorted(end[same, column]) + onward
            end[same, column] = levels[places % len(levels)]
    return start, end


def _likely_steps(inputs: Inputs, count: int, key: Key) -> tuple[Points, Points]:
    """Joint draws, and for each input the farthest of a few draws given the others."""
    conditionals, columns = _sampling.conditionals_of(inputs, key), inputs.varying
    p = generator(key).uniform(1e-16, 1, (1 + _CANDIDATES, count, len(inputs)))
    scores = conditionals.joint(p)
    a, b = np.tile(scores[0], (1, 1, _CANDIDATES, 1)), scores[1:].reshape(1, 1, -1, len(inputs))
    held = conditionals.members(~np.eye(len(columns), dtype=bool))
    candidates, together = a[0, 0].copy(), max(2**22 // a.size, 1)
    for first in range(0, len(columns), together):
        points, rough = conditionals.redrawn(a, b, held[first : first + together])
        drawn = points[2:] if rough is None else np.where(rough[..., None], a, points[2:])
        for z, column in zip(drawn[:, 0, 0], columns[first:], strict=False):
            candidates[:, column] = z[:, column]
    start, ends = conditionals.values(scores[0]), conditionals.values(candidates)
    ends = ends.reshape(_CANDIDATES, *start.shape)
    return start, np.take_along_axis(ends, abs(ends - start).argmax(axis=0)[None], axis=0)[0]


def _statistics(
    changes: Float[np.ndarray, "r v m"], lengths: Float[np.ndarray, "r v 1"]
) -> tuple[Statistics, Statistics]:
    """Values and standard errors, over the steps that moved."""
    moved = lengths != 0
    count = np.where(moved.sum(axis=0) > 1, moved.sum(axis=0), np.nan)

    def mean_and_error(values: Float[np.ndarray, "r v m"]) -> tuple[Array, Array]:
        mean = (values * moved).sum(axis=0) / count
        return mean, np.sqrt(((values - mean) ** 2 * moved).sum(axis=0) / (count * (count - 1)))

    effects = changes / np.where(moved, lengths, 1)
    (mu, mu_error), (mu_star, star_error) = mean_and_error(effects), mean_and_error(abs(effects))
    sigma = mu_error * np.sqrt(count)
    # A small sample understates the kurtosis, so no less than a normal sample's error is claimed.
    sigma_error = np.maximum(
        mean_and_error((effects - mu) ** 2)[1] / (2 * sigma + (sigma == 0)),
        sigma / np.sqrt(2 * (count - 1)),
    )
    return Statistics(mu, mu_star, sigma), Statistics(mu_error, star_error, sigma_error)
