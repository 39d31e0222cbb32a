"""The `fit_adaptive` verb: rounds of runs, each placed with what the earlier ones showed."""

import math
import numbers
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from jaxtyping import Float

from jaxuq._core.errors import (
    InputError,
    ModelFailure,
    check_choice,
    check_count,
    check_type,
    require_float64,
    warn,
)
from jaxuq._core.progress import progress_bar
from jaxuq._core.random import Key, generator
from jaxuq.calibration import Posterior
from jaxuq.design import MIPT, SobolSequence, sample
from jaxuq.inputs import Inputs, check_inputs
from jaxuq.surrogates import PCE, Blendable, Surrogate

from ._adapted import Adapted
from ._by_basis import basis_at, coherence_optimal, d_optimal
from ._focus import Focus
from ._round import Round
from ._runs import Runs

Criterion = Literal["mepe", "variance", "mipt", "d-optimal", "coherence"]
_BY_BASIS = "d-optimal", "coherence"
# The share of runs that go on filling the space, to find what the surrogate has no hint of.
_EXPLORING = 0.2


def fit_adaptive(
    f: Callable[[Any], Any],
    inputs: Inputs,
    method: Blendable,
    budget: int,
    *,
    jit: bool = False,
    key: Key = 0,
    criterion: Criterion = "mepe",
    goal: float | None = None,
    batch: int | None = None,
    x: Any = None,
    y: Any = None,
    posterior: Callable[[Surrogate], Posterior] | None = None,
    progress: bool | None = None,
) -> Adapted:
    """Fit `method` to at most `budget` runs of `f`, chosen `batch` at a time by `criterion`.

    `f` takes one point `(d,)`, and is plain Python unless `jit`. It stops early once `error` is
    under `goal`. `x` and `y` are runs made already, which count toward the budget. With
    `posterior`, a function of the surrogate, runs go where its result lies until that stops moving.
    Any exception on the way carries the runs so far, as `error.x` and `error.y`.
    """
    require_float64()
    check_inputs(inputs)
    check_type("method", method, Blendable, "uq.Kriging() or uq.MultiElement(uq.PCK())")
    check_choice("criterion", criterion, ["mepe", "variance", "mipt", *_BY_BASIS])
    budget = check_count("budget", budget, 3)
    batch = None if batch is None else check_count("batch", batch)
    if goal is not None and not (isinstance(goal, numbers.Real) and 0 < goal < 1):
        raise InputError(f"goal must be an error between 0 and 1, such as 1e-4, not {goal!r}.")
    if criterion in _BY_BASIS and not isinstance(method, PCE):
        raise InputError(f"criterion={criterion!r} needs the terms of a uq.PCE() as its method.")
    if posterior is not None and (goal or criterion not in ("mepe", "variance")):
        raise InputError('posterior takes the place of goal, and needs "mepe" or "variance".')
    if (x is None) != (y is None):
        raise InputError("x and y must be given together.")
    if budget < (least := method.least_runs(len(inputs.varying))) - 2:
        raise InputError(f"This method needs about {least} runs, and the budget is {budget}.")
    runs = Runs(f, inputs, jit)
    if x is not None:
        runs.adopt(x, y)
    focus = None if posterior is None else Focus(posterior, inputs)
    study = _Study(runs, inputs, method, criterion, focus, generator(key), budget)
    try:
        with progress_bar("Running", budget - len(runs), progress) as advance:
            return study.finished(goal, batch, advance)
    except BaseException as error:
        if len(runs):
            error.x, error.y = runs.x, runs.y  # type: ignore[attr-defined]
            error.add_note(
                f"The {len(runs)} runs so far are this exception's .x and .y (in a notebook, "
                "sys.last_value.x and .y). Pass them to fit_adaptive as x= and y= to go on."
            )
        raise


class _Study:
    def __init__(
        self,
        runs: Runs,
        inputs: Inputs,
        method: Blendable,
        criterion: Criterion,
        focus: Focus | None,
        rng: np.random.Generator,
        budget: int,
    ) -> None:
        self._runs, self._inputs, self._method, self._seed = (
            runs,
            inputs,
            method,
            int(rng.integers(2**31)),
        )
        self._criterion, self._focus, self._rng, self._budget = criterion, focus, rng, budget
        # What the method refuses about these inputs, it must refuse before any run is spent.
        method.folded(inputs, np.asarray(sample(inputs, 2, key=0)))

    def _round(self, method: Blendable, validate: bool) -> Round:
        count = 2 ** int(np.clip(math.log2(24 * len(self._runs)), 13, 17))
        draws = np.asarray(sample(self._inputs, count, SobolSequence(), key=self._key()))
        return Round(self._runs, method, draws, validate, self._seed)

    def _key(self) -> int:
        return int(self._rng.integers(2**31))

    def _filling(self, count: int) -> Float[np.ndarray, "_ d"]:
        if not count:
            return self._runs.x[:0]
        if self._criterion == "mipt":
            design = MIPT(self._runs.x if len(self._runs) else None)
            points = self._runs.unseen(
                np.asarray(sample(self._inputs, count, design, key=self._key()))
            )
            if len(points):
                return points
        # Discrete inputs repeat themselves, so there are points to spare.
        many = 4 * (len(self._runs) + count) + 64
        sequence = np.asarray(sample(self._inputs, many, SobolSequence(), key=self._seed))
        return self._runs.unseen(sequence)[:count]

    def _chosen(self, latest: Round, count: int) -> Float[np.ndarray, "_ d"]:
        draws, survey = latest.draws, latest.survey
        if self._criterion in _BY_BASIS:
            draws, known = draws[: max(8192, 4 * count)], self._runs.x[latest.good]
            method: Any = self._method
            values = basis_at(method, latest.model, len(known) + count, np.vstack([known, draws]))
            at_runs, at_draws = np.split(values, [len(known)])
            if self._criterion == "coherence":
                return draws[coherence_optimal(at_draws, count, self._rng)]
            return draws[d_optimal(at_runs, at_draws, count)]
        if self._focus is not None:
            draws = self._method.folded(self._inputs, self._focus.draws(draws, self._rng))
            survey = latest.at(draws)
        errors = survey.variance
        if self._criterion == "mepe":
            missed = survey.from_misses(latest.misses)
            if latest.model.is_stochastic:  # more runs cannot remove the scatter
                missed *= survey.variance / (survey.variance + survey.noise + 1e-300)
            errors = errors + missed
        # Nothing is learnt where runs fail.
        return draws[survey.best(errors * latest.good[survey.nearest[:, 0]], count)]

    def finished(
        self, goal: float | None, batch: int | None, advance: Callable[[int], None]
    ) -> Adapted:
        runs, budget, focus = self._runs, self._budget, self._focus
        width, history = len(self._inputs.varying), []
        start = max(8 * width, 0 if goal or focus else budget // 8)
        least = max(self._method.least_runs(width), 3)
        start = min(max(min(start, budget // 2), least, width + 2), budget)
        if self._criterion == "mipt" and not goal:
            start = budget
        runs.run(self._filling(max(start - len(runs), 0)), advance)
        while True:
            growth = math.ceil(len(runs) * (0.25 if len(runs) < 1000 else 0.5))
            count, latest = max(min(batch or max(growth, width), budget - len(runs)), 0), None
            if batch is None and 0 < budget - len(runs) - count < count / 3:
                count = budget - len(runs)
            if len(np.unique(runs.x[runs.succeeded], axis=0)) >= (least if count else 3):
                careful = not count or focus is not None
                latest = self._round(self._method if careful else self._method.sketch(), careful)
                history.append((len(runs), latest.hope))
                if goal and not careful and latest.hope < 2 * goal:
                    latest = self._round(self._method, True)
                met = goal and latest.errors and latest.errors["error"] <= goal
                if (focus is not None and focus.update(latest.model)) or met:
                    return self._adapted(latest, history, ())
            elif not count or len(runs) >= 3 * start:
                raise ModelFailure(
                    f"Only {runs.succeeded.sum()} of {len(runs)} runs gave a finite output at "
                    f"distinct points, and this fit needs {least}."
                )
            before = len(runs)
            if latest is not None and count and self._criterion != "mipt":
                exploring = int((before + count) * _EXPLORING) - int(before * _EXPLORING)
                runs.run(runs.unseen(self._chosen(latest, count - exploring)), advance)
            runs.run(self._filling(before + count - len(runs)), advance)
            if len(runs) == before:  # the budget is spent, or every combination has been run
                break
        if latest is None:
            raise ModelFailure("The inputs have fewer than three points at which f is finite.")
        if not latest.errors:
            latest = self._round(self._method, True)
        unmet = (
            f"the error is {latest.errors['error']:.2g}, above the goal of {goal:.2g}"
            if goal
            else "the posterior is still moving"
        )
        doubts = (f"After {len(runs)} runs {unmet}.",) if goal or focus else ()
        return self._adapted(latest, history, doubts)

    def _adapted(self, latest: Round, history: list[Any], doubts: tuple[str, ...]) -> Adapted:
        runs, good = self._runs, latest.good
        if failed := np.count_nonzero(~good):
            doubts += (f"{failed} of {len(runs)} runs were not finite, and are left out.",)
        posterior = self._focus.latest if self._focus else None
        notes = latest.model.notes + doubts + (posterior.notes if posterior else ())
        return Adapted(
            inputs=self._inputs,
            base=latest.model,
            x=runs.x[good],
            y=runs.y[good],
            failures=runs.x[~good],
            history=np.array(history),
            posterior=posterior,
            output_names=latest.model.output_names,
            notes=tuple(map(warn, notes)),
            **latest.errors,
        )
