"""The `fit_adaptive` verb: rounds of runs, each placed with what the earlier ones showed."""

import math
import numbers
import warnings
from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from jaxuq._core.errors import (
    InputError,
    ModelFailure,
    UQWarning,
    check_choice,
    check_count,
    check_type,
    require_float64,
    warn,
)
from jaxuq._core.progress import progress_bar
from jaxuq._core.random import Key, generator
from jaxuq.calibration import Posterior
from jaxuq.design import SobolSequence, sample
from jaxuq.inputs import Inputs, check_inputs
from jaxuq.simulate import External, Options, Simulator
from jaxuq.surrogates import PCE, Blendable, Surrogate, training_data

from ._adapted import Adapted
from ._focus import Focus
from ._planner import BY_BASIS, Criterion, Planner
from ._round import Round
from ._runs import Runs


def fit_adaptive(
    f: Simulator,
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
    **options: Unpack[Options],
) -> Adapted:
    """Fit `method` to at most `budget` runs of `f`, chosen `batch` at a time by `criterion`.

    `f` takes one point `(d,)`, and is plain Python unless `jit`. It stops early once `error` is
    under `goal`. `x` and `y` are runs made already, which count toward the budget. With
    `posterior`, a function of the surrogate, runs go where its result lies until that stops moving.
    Any exception on the way carries the runs so far, as `error.x` and `error.y`.

    `f` may be a `Command` or a `UMBridge`, and `options` are those of `run`: with `store`, the same
    call resumes. A function runs in this process without `workers`, `executor` or `timeout`.
    """
    require_float64()
    check_inputs(inputs)
    check_type("method", method, Blendable, "uq.Kriging() or uq.MultiElement(uq.PCK())")
    check_choice("criterion", criterion, ["mepe", "variance", "mipt", *BY_BASIS])
    budget = check_count("budget", budget, 3)
    batch = None if batch is None else check_count("batch", batch)
    if goal is not None and not (isinstance(goal, numbers.Real) and 0 < goal < 1):
        raise InputError(f"goal must be an error between 0 and 1, such as 1e-4, not {goal!r}.")
    if criterion in BY_BASIS and not isinstance(method, PCE):
        raise InputError(f"criterion={criterion!r} needs the terms of a uq.PCE() as its method.")
    if posterior is not None and (goal or criterion not in ("mepe", "variance")):
        raise InputError('posterior takes the place of goal, and needs "mepe" or "variance".')
    if (x is None) != (y is None):
        raise InputError("x and y must be given together.")
    if budget < (least := method.least_runs(len(inputs.varying))) - 2:
        raise InputError(f"This method needs about {least} runs, and the budget is {budget}.")
    focus = None if posterior is None else Focus(posterior, inputs)
    _rehearse(method, inputs, least)
    seed = key if isinstance(f, External) else None  # for a command's {{seed}}
    advice = "Pass them to fit_adaptive as x= and y= to go on."
    with Runs(f, inputs, jit, key=seed, advice=advice, **options) as runs:
        if x is not None:
            runs.adopt(x, y)
        study = _Study(Planner(runs, method, criterion, focus, generator(key)), budget, goal, batch)
        with progress_bar("Running", budget - len(runs), progress) as advance:
            return study.finished(advance)


def _rehearse(method: Blendable, inputs: Inputs, least: int) -> None:
    """What the method refuses about these inputs, it must refuse before any run is spent."""
    if not inputs.varying:
        raise InputError("Every input is constant, so there are no runs to choose.")
    x = sample(inputs, max(2 * least, 32), SobolSequence(), key=0)
    with warnings.catch_warnings(action="ignore", category=UQWarning):
        method.fitter(training_data(inputs, x, np.zeros(len(x)), None, True), generator(0))


class _Study:
    """How many runs each round takes, and when to stop."""

    def __init__(
        self, planner: Planner, budget: int, goal: float | None, batch: int | None
    ) -> None:
        self._planner, self._runs, self._focus = planner, planner.runs, planner.focus
        self._budget, self._goal, self._batch = budget, goal, batch
        self._width = len(self._runs.inputs.varying)
        self._least = max(planner.method.least_runs(self._width), 3)
        self._history: list[tuple[int, float]] = []

    def _first_count(self) -> int:
        budget, may_stop = self._budget, self._goal or self._focus
        if self._planner.criterion == "mipt" and not may_stop:
            return budget
        wanted = min(max(8 * self._width, 0 if may_stop else budget // 8), budget // 2)
        return min(max(wanted, self._least, self._width + 2), budget)

    def _next_count(self) -> int:
        done = len(self._runs)
        left = max(self._budget - done, 0)
        if self._batch:
            return min(self._batch, left)
        count = max(math.ceil(done * (0.25 if done < 1000 else 0.5)), self._width)
        return left if left < 4 * count / 3 else count

    def _usable(self) -> int:
        return len(np.unique(self._runs.x[self._runs.succeeded], axis=0))

    def _assessed(self, last: bool) -> tuple[Round, bool]:
        """A fit to the runs so far, and whether it is good enough."""
        latest = self._planner.round(careful=last or self._focus is not None)
        self._history.append((len(self._runs), float(latest.hope)))
        if self._focus is not None:
            return latest, self._focus.update(latest.model)
        if self._goal and not last and latest.hope < 2 * self._goal:
            latest = self._planner.round(careful=True)
        return latest, bool(self._goal and latest.errors and latest.errors["error"] <= self._goal)

    def finished(self, advance: Callable[[int], None]) -> Adapted:
        runs, first = self._runs, self._first_count()
        self._planner.extend(None, first - len(runs), advance)
        probed = self._focus is not None
        while count := self._next_count():
            latest = None
            if self._usable() >= self._least:
                latest, enough = self._assessed(last=False)
                if enough and probed:
                    return self._adapted(latest, True)
                if enough:  # no estimate can know of a feature that no run has touched
                    wanted = max(math.ceil(len(runs) / 4), 8 * self._width)
                    self._planner.probe(latest, min(wanted, self._budget - len(runs)), advance)
                    probed = True
                    continue
            elif len(runs) >= 3 * first:
                break
            if not self._planner.extend(latest, count, advance):  # every combination has been run
                break
        if self._usable() < 3:
            raise ModelFailure(
                f"Only {self._usable()} of {len(runs)} runs gave a finite output at distinct "
                "points, and a fit needs three. "
                + (runs.result.failure_note() if runs.result.failures else "")
            )
        return self._adapted(*self._assessed(last=True))

    def _adapted(self, latest: Round, enough: bool) -> Adapted:
        runs, good, notes = self._runs, latest.good, list(latest.model.notes)
        posterior = self._focus.latest if self._focus else None
        if self._goal and not enough:
            error = f"{latest.errors['error']:.2g}, above the goal of {self._goal:.2g}"
            notes.append(f"After {len(runs)} runs the error is {error}.")
        if posterior is not None:
            notes += [f"After {len(runs)} runs the posterior is still moving."] * (not enough)
            notes += posterior.notes
        if not good.all():
            notes.append(runs.result.failure_note())
        return Adapted(
            inputs=runs.inputs,
            base=latest.model,
            x=runs.x[good],
            y=runs.y[good],
            failures=runs.x[~good],
            history=np.array(self._history),
            posterior=posterior,
            output_names=runs.output_names or latest.model.output_names,
            notes=(*runs.notes, *map(warn, notes)),
            **latest.errors,
        )
