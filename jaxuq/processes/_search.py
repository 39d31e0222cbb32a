"""Finding a process's settings: many starts on few runs, then few steps on many."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxuq._core.optimise import minimise

from ._conditioning import independent
from ._objective import Form, Objective, Sample, Settings, Trial, least_nugget
from ._waves import SPAN, guess_waves

_MOST_RUNS = 2000
# Runs squared times inputs, to which the time of one evaluation is proportional.
_MOST_WORK = 2e7
_MOST_OBLIQUE_INPUTS = 50
# Waves are first fitted to few runs, and to more if those cannot tell them from noise.
_WAVE_RUNS = 200, 500
_WINDOW_RUNS = 200
# The deviance of a run that earlier ones predict to a tenth of the output's standard deviation.
# Rival optima, which explain the runs as noise or as roughness, cannot match that.
_CONVINCING = -0.9
# In standard deviations of a statistic that is 0 on average.
_CLEAR_EVIDENCE = 5.0
_NO_NUGGET = np.array([-40.0])


class Found(NamedTuple):
    """The outcome of a search, from which a like one can start."""

    form: Form
    settings: Settings


def _searched_runs(form: Form, sample: Sample) -> int:
    """How many runs the settings are fitted to."""
    affordable = min(_MOST_RUNS, math.isqrt(int(_MOST_WORK / max(len(sample.z), 1))))
    if form.along is not None:  # rows of slopes, whose cost does not grow with the inputs
        affordable = max(_MOST_RUNS, 4 * (1 + len(form.along)))
    return min(len(sample.y), max(affordable, 3 * sample.trend.shape[1], 200))


def _objective(form: Form, sample: Sample, count: int) -> Objective:
    """On the first `count` runs."""
    part = sample.take(slice(count))
    return Objective(form, part._replace(trend=part.trend @ independent(part.trend)))


def _descend(trial: Trial, most_steps: int = 60) -> Trial:
    # A gain of g for each run lowers the squared error by a share of about 2 g. A step costs more
    # on more runs, so it must gain more.
    count = len(trial.objective.sample.y)
    tolerance = max(0.02, trial.objective.form.tolerance / 2 * count * min(count / 500, 3))
    return minimise(trial.objective, trial, tolerance, most_steps)


def _with_nugget(trial: Trial, log_nugget: float | np.ndarray) -> Trial:
    return trial.objective.at({**trial.settings, "nugget": np.reshape(log_nugget, 1)}, trial)


def _settle_nugget(trial: Trial) -> Trial:
    """Leaps, since the objective is flat in the logarithm of a nugget that is far too small."""
    if "nugget" not in trial.objective.sizes:
        return trial
    floor = least_nugget(len(trial.objective.sample.y))
    if (
        trial.nugget > floor
        and (exact := _with_nugget(trial, _NO_NUGGET)).value < trial.value + 0.1
    ):
        trial = exact
    best = latest = trial
    while latest.nugget < 1 and not latest.value > best.value + 1:
        latest = _with_nugget(latest, math.log(100 * max(latest.nugget, floor)))
        best = latest if latest.value < best.value - 0.5 else best
    return best


def _polished(trial: Trial) -> Trial:
    settled = _settle_nugget(trial)
    return _descend(settled) if settled.value < trial.value - 0.5 else settled


def _start(objective: Objective, number: int) -> Trial:
    """Moderate lengths without noise, the same with it, short ones, and then random ones."""
    width, anova = len(objective.sample.z), objective.form.kernel.form == "anova"
    lengths = np.full(width, 0.5 if anova else math.log(max(width, 1)) / 2)
    if number > 1:
        lengths += -1.2 if number == 2 else np.random.default_rng(number).normal(size=width)
    settings = {
        "lengths": lengths,
        "shares": np.full(width, -math.log(max(width, 1)) / 2 - 0.3),
        "nugget": np.array([-4.0 if number % 2 else -25.0]),
    }
    return _feasible(objective.at(settings))


def _feasible(trial: Trial) -> Trial:
    """Shorter lengths, more noise and a milder power, until the objective is defined."""
    for _ in range(12):
        if math.isfinite(trial.value):
            break
        lengths, nugget = trial.settings["lengths"] - 0.5, np.maximum(trial.settings["nugget"], -30)
        safer = {
            "lengths": lengths,
            "nugget": nugget + 2,
            "power": trial.settings.get("power", np.zeros(1)) / 2,
        }
        trial = trial.objective.at({**trial.settings, **safer})
    return trial


def _value(trial: Trial) -> float:
    return trial.value


def refine(form: Form, sample: Sample, settings: Settings, most_steps: int = 60) -> Trial:
    """From settings that are nearly right. The runs must come in random order."""
    count = _searched_runs(form, sample)
    return _descend(_feasible(_objective(form, sample, count).at(settings)), most_steps)


def search(forms: Sequence[Form], sample: Sample, starts: int, known: Found | None = None) -> Trial:
    """The best settings of the best form. The runs must come in random order.

    Oscillating forms are tried only if the others leave much unexplained. `known` is the best
    of those others on the same runs, perhaps with another trend.
    """
    still = [form for form in forms if not (form.oscillating and starts)]
    if known and starts:
        trials = [refine(known.form, sample, known.settings)]
    else:
        trials = [_search_still(still, sample, starts)] if still else []
    if not any(map(_is_convincing, trials)):
        trials += _search_waves([f for f in forms if f.oscillating and starts], sample, trials)
    return min(trials, key=_value)


def _is_convincing(trial: Trial) -> bool:
    return trial.value < _CONVINCING * len(trial.objective.sample.y)


def _first_waves(form: Form, sample: Sample, count: int) -> tuple[Form, Settings]:
    form = dataclasses.replace(form, warp=False, oblique=False, waves=None)
    assert form.oscillating
    objective = _objective(form, sample, count)
    stiff = {**_start(objective, 0).settings, "nugget": np.array([-2.0])}
    slow = _feasible(objective.at(stiff)).fit
    waves, frequencies = guess_waves(
        form.oscillating, objective.sample.z, np.asarray(slow.unwhiten(slow.residuals))
    )
    # Short lengths forgive a frequency that is slightly off.
    settings = {**stiff, "lengths": stiff["lengths"] - 0.7, "frequencies": frequencies.ravel()}
    return dataclasses.replace(form, waves=waves), settings


def _search_waves(forms: list[Form], sample: Sample, rivals: list[Trial]) -> list[Trial]:
    if not forms:
        return []
    terms = sample.trend.shape[1]
    count = _searched_runs(forms[0], sample)
    guesses = [_first_waves(form, sample, count) for form in forms]
    for size in sorted({min(count, max(runs, 3 * terms)) for runs in _WAVE_RUNS}):
        trials = [
            _descend(_feasible(_objective(form, sample, size).at(settings)), 6)
            for form, settings in guesses
        ]
        best = min((_polished(_descend(trial)) for trial in _contenders(trials)), key=_value)
        if best.value < 0:
            break
    best = _on_more_runs(best, sample, count) if count > size else best
    # A periodogram of noise has peaks too.
    bar = min(map(_value, rivals), default=math.inf)
    return [best] if best.value < bar - 4 * best.objective.form.waves.free else []  # type: ignore[union-attr]


def _with_fine_detail(best: Trial, forms: list[Form], sample: Sample) -> Trial:
    """Detail as fine as the gaps between the runs looks like noise on a part of them."""
    count, width = len(sample.y), len(sample.z)
    gap = SPAN * count ** (-1 / max(width, 1))
    if _is_convincing(best) or gap > 0.4 or count > 2 * _MOST_RUNS:
        return best
    window = sample.take(np.argsort(abs(sample.z - sample.z[:, :1]).max(axis=0), kind="stable"))
    size = min(count, max(_WINDOW_RUNS, 3 * sample.trend.shape[1]))
    start = {
        "lengths": np.full(width, math.log(gap)),
        "nugget": np.array([-4.0]),
        "shares": np.full(width, 3.0),
    }
    fine = min((_descend(_objective(f, window, size).at(start), 5) for f in forms), key=_value)
    if not fine.value < _objective(best.objective.form, window, size).at(best.settings).value - 5:
        return best
    fine = _descend(_feasible(_objective(fine.objective.form, sample, count).at(fine.settings)))
    rival = _objective(best.objective.form, sample, count).at(best.settings)
    return _polished(fine) if fine.value < rival.value else best


def _with_labels(best: Trial) -> Trial:
    """Runs that share a value may share their residual. No descent from long lengths finds that.

    It takes a trend, which keeps the input's effect at values that no run had.
    """
    form, (z, trend, *_) = best.objective.form, best.objective.sample
    suited = form.kernel.form == "anova" and trend.shape[1] > 1 and "lengths" not in form.fixed
    if not (suited and form.labels):
        return best
    residuals = best.left_out.residuals[:, 0]
    evidence, gaps = {}, {}
    for row in form.labels:
        values, level, counts = np.unique(z[row], return_inverse=True, return_counts=True)
        shared = (np.bincount(level, residuals) ** 2).sum() - residuals @ residuals
        by_chance = np.mean(residuals**2) * math.sqrt(2 * counts @ (counts - 1))
        evidence[row], gaps[row] = shared / (by_chance + 1e-300), np.ptp(values) / len(values)
    row = max(evidence, key=evidence.__getitem__)
    if evidence[row] < _CLEAR_EVIDENCE:
        return best
    own = np.arange(len(z)) == row
    settings = {
        "lengths": np.where(own, math.log(gaps[row] / 30), 0.0),
        "shares": np.where(own, 2.0, 0.0),
        "nugget": np.array([-1.5]),
    }
    plain = Objective(dataclasses.replace(form, warp=False), best.objective.sample)
    labelled = _descend(_feasible(plain.at(settings)))
    return labelled if labelled.value < best.value - 5 else best


def _search_still(forms: Sequence[Form], sample: Sample, starts: int) -> Trial:
    plain = [dataclasses.replace(form, warp=False, oblique=False) for form in forms]
    width, terms = len(sample.z), sample.trend.shape[1]
    enough = max(64, 8 * sum(plain[0].sizes(sample).values()), 3 * terms)
    counts = [_searched_runs(plain[0], sample)]
    while counts[0] > 2 * enough:
        counts.insert(0, max(counts[0] // 4, enough))
    if not starts:  # there is nothing to fit
        return _start(_objective(plain[0], sample, counts[0]), 0)
    trials = [_best_start(_objective(form, sample, counts[0]), starts) for form in plain]
    if forms[0].warp:
        warped = [_warped(trial) for trial in _contenders(trials)]
        # About what the extra settings gain by chance. More runs may yet show a need for them.
        chance = 2 + width / 4 if len(counts) == 1 else -math.inf
        if min(map(_value, warped)) < min(map(_value, trials)) - chance:
            trials = warped
    for count in counts[1:]:
        trials = [_on_more_runs(trial, sample, count) for trial in _contenders(trials)]
    best = _with_labels(_with_fine_detail(min(trials, key=_value), plain, sample))
    if forms[0].oblique and 1 < width <= _MOST_OBLIQUE_INPUTS:
        turned = min(map(_oblique, _contenders(trials)), key=_value)
        best = turned if turned.value < best.value - 4 - 1.5 * width else best
    return best


def _oblique(trial: Trial) -> Trial:
    form, lengths = trial.objective.form, trial.covariance.lengths
    direction = trial.steepest_direction()
    # It takes over most of the variation that the axes had along it.
    direction *= np.linalg.norm(direction / lengths)
    settings = {**trial.settings, "direction": direction, "lengths": trial.settings["lengths"] + 1}
    objective = Objective(dataclasses.replace(form, oblique=True), trial.objective.sample)
    return _descend(_feasible(objective.at(settings)))


def _best_start(objective: Objective, starts: int) -> Trial:
    best = _descend(_start(objective, 0))
    for number in range(1, starts):
        if _is_convincing(best):
            break
        best = min(best, _descend(_start(objective, number)), key=_value)
    return _polished(best)


def _on_more_runs(trial: Trial, sample: Sample, count: int) -> Trial:
    objective, lengths = _objective(trial.objective.form, sample, count), trial.settings["lengths"]
    # An input that few runs could not notice may matter to many.
    noticed = {**trial.settings, "lengths": np.minimum(lengths, np.median(lengths) + 1.5)}
    options = [trial.settings, noticed][: 1 + (noticed["lengths"] < lengths).any()]
    return _descend(_settle_nugget(_feasible(min(map(objective.at, options), key=_value))))


def _contenders(trials: list[Trial]) -> list[Trial]:
    best, *rest = sorted(trials, key=_value)
    margin = 3 + 0.15 * len(best.objective.sample.y)
    return [best, *(trial for trial in rest[:1] if trial.value < best.value + margin)]


def _warped(trial: Trial) -> Trial:
    form = dataclasses.replace(trial.objective.form, warp=True)
    return _descend(_feasible(Objective(form, trial.objective.sample).at(trial.settings)))
