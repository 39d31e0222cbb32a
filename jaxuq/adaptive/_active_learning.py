"""A failure probability from few runs: Kriging, refined where the side of a point is in doubt."""

import dataclasses
import math
import warnings
from collections.abc import Callable
from typing import Any, Unpack

import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import HOST, is_traced
from jaxuq._core.errors import InputError, ModelFailure, UQWarning, check_count, check_type, warn
from jaxuq._core.evaluate import under_a_trace
from jaxuq._core.progress import progress_bar
from jaxuq._core.random import generator
from jaxuq._core.results import Interval
from jaxuq.reliability import (
    Z95,
    ImportanceSampling,
    Learner,
    Question,
    Reliability,
    answer,
    check_precision,
    to_inputs,
)
from jaxuq.simulate import External, Options
from jaxuq.surrogates import Kriging, KrigingOptions, check_on_failure, fit

from ._frontier import Frontier, far_from, normals_of
from ._runs import Runs

_DEFAULT_CALLS = 300
_TESTS = 6


class ActiveLearning(Learner):
    """For a costly model of up to about 20 inputs. It makes at most 300 runs by default.

    It stops once the doubt that `method`'s surrogate leaves is a standard error of `precision`
    times the probability. The model is never traced. Runs are chosen `batch` at a time, `x` and `y`
    are runs made already, and `options` are those of `run`, such as `store`. It can miss a small
    region of failure that no run comes near.
    """

    def __init__(
        self,
        method: KrigingOptions | None = None,
        *,
        precision: float = 0.0125,
        batch: int = 1,
        x: Any = None,
        y: Any = None,
        **options: Unpack[Options],
    ) -> None:
        self.method = Kriging(nugget=0) if method is None else method
        check_type("method", self.method, KrigingOptions, "uq.Kriging() or uq.PCK()")
        check_precision(precision)
        if (x is None) != (y is None):
            raise InputError("x and y must be given together.")
        self.precision, self.batch = precision, check_count("batch", batch)
        self.x, self.y, self.options = x, y, options

    def answer(self, question: Question) -> Reliability:
        inputs, budget = question.inputs, question.max_calls or _DEFAULT_CALLS
        check_on_failure(question.on_failure)
        if under_a_trace() or is_traced(inputs, question.event):
            raise InputError("ActiveLearning cannot run under jit or grad. Use derivatives=True.")
        if not inputs.varying:
            raise InputError("Every input is constant, so there are no runs to choose.")
        check_count("max_calls", budget, max(self.method.least_runs(len(inputs.varying)), 6))
        seed = question.key if isinstance(question.model, External) else None
        advice = "Pass them to ActiveLearning as x= and y= to go on."
        with Runs(question.model, inputs, False, key=seed, advice=advice, **self.options) as runs:
            if self.x is not None:
                runs.adopt(self.x, self.y)
            with progress_bar("Running", budget - len(runs), question.progress) as advance:
                study = _Study(self, question, runs, budget, advance)
                study.learn()
            return study.result()


class _Study:
    def __init__(
        self,
        options: ActiveLearning,
        question: Question,
        runs: Runs,
        budget: int,
        advance: Callable[[int], None],
    ) -> None:
        self._options, self._question, self._runs = options, question, runs
        self._budget, self._advance, self._rng = budget, advance, generator(question.key)
        self._width, self._convert = len(runs.inputs.varying), to_inputs(runs.inputs, False)
        self._frontier: Frontier
        self._ended, self._surprises = False, np.empty(0)

    def _run(self, x: Float[np.ndarray, "n d"]) -> bool:
        """Whether any of these was new, which with discrete inputs none may be."""
        runs, before = self._runs, len(self._runs)
        x = runs.unseen(x, self._options.method, closest=1e-6)
        if not runs.catch_up(x, self._advance):
            runs.run(x[: max(self._budget - len(runs), 0)], self._advance)
        if self._question.on_failure == "raise" and not runs.succeeded.all():
            raise ModelFailure(
                f"{runs.result.failure_note()} Mend the model, or pass on_failure= with an output "
                'to use instead, or "drop" if crashes have nothing to do with failure.'
            )
        return len(runs) > before

    def _explore(self, radius: float, count: int) -> None:
        known = normals_of(self._runs.inputs, self._runs.x)
        self._run(self._convert(far_from(known, radius, count, self._rng)))

    def _refine(self, count: int) -> bool:
        runs, before = self._runs, len(self._runs)
        moved = self._run(self._frontier.best(count))
        if (new := before + np.flatnonzero(runs.succeeded[before:])).size:
            self._surprises = np.r_[
                self._surprises, self._frontier.surprise(runs.x[new], runs.y[new])
            ]
        return moved

    def _fitted(self, validate: bool) -> tuple[Any, Float[np.ndarray, "n *out"]]:
        runs, fill = self._runs, self._question.on_failure
        x, y = runs.x, runs.y
        if fill == "drop":
            x, y = x[runs.succeeded], y[runs.succeeded]
            if len(x) < 3:
                raise ModelFailure(runs.result.failure_note())
        elif fill != "raise":
            y = np.where(np.isfinite(y), y, fill)
        with warnings.catch_warnings(action="ignore", category=UQWarning):
            return fit(self._options.method, runs.inputs, x, y, validate=validate), y

    def _assess(self) -> float:
        """The standard error that the surrogate leaves, over the probability."""
        model, y = self._fitted(validate=False)
        # Likelihoods of few runs are too sure of themselves, and validation is ruled by the far
        # runs. The latest runs were predictions just where it matters.
        latest = np.minimum(self._surprises[-_TESTS:] ** 2, 25)
        widening = max(math.sqrt(latest.mean()), 1.0) if len(latest) else 1.0
        event = self._question.event.scaled_to(y)
        self._frontier = frontier = Frontier(model, event, widening, self._rng)
        if not frontier.probability:
            return math.inf if frontier.may_fail else 0.0
        return abs(frontier.changes).max() / frontier.probability / Z95

    def learn(self) -> None:
        runs, width, options = self._runs, self._width, self._options
        # Far out from the start, or a way of failing that shows only there would never be seen.
        first = max(
            min(max(12, 2 * width + 2), self._budget // 2), options.method.least_runs(width)
        )
        radius = math.sqrt(width) + 3
        self._run(self._convert(np.zeros((1, width))))
        self._question.event.margins(runs.y)  # a wrong threshold is refused after one run
        self._explore(radius, max(first * 3 // 4 - len(runs), 0))
        self._explore(radius / 2, max(first - len(runs), 0))
        streak, probed = 0, False
        while True:
            streak = streak + 1 if self._assess() <= options.precision else 0
            tested = streak >= 2 and len(self._surprises) >= _TESTS
            self._ended = tested or (streak > 0 and len(runs) >= self._budget)
            if len(runs) >= self._budget or (self._ended and probed):
                return
            if self._ended:  # no estimate can know of a feature that no run has touched
                beta = np.clip(-HOST.ndtri(self._frontier.probability), 0, 6)
                self._explore(math.sqrt((beta + 0.7) ** 2 + width - 1), max(4, width))
                probed = True
            elif not self._refine(max(options.batch, len(runs) // 40)):
                self._ended = True
                return

    def result(self) -> Reliability:
        runs, frontier = self._runs, self._frontier
        model, _ = self._fitted(validate=True)
        question = dataclasses.replace(
            self._question, model=model, max_calls=10**6, on_failure="raise", progress=False
        )
        found = answer(question, ImportanceSampling(max(self._options.precision / 4, 1e-3)), False)
        assert found.surrogate_interval is not None
        probability, (low, high) = found.probability, found.interval
        if probability and frontier.probability:
            below, above = frontier.changes * probability / frontier.probability
            low = np.maximum(probability - np.hypot(probability - low, below), 0)
            high = np.minimum(probability + np.hypot(high - probability, above), 1)
        else:
            high = np.maximum(high, found.surrogate_interval.high)
        notes = list(found.notes)
        if not self._ended:
            notes.append(
                f"After {len(runs)} runs the surrogate still leaves the probability between "
                f"{low:.3g} and {high:.3g}. Raise max_calls."
            )
        if failures := len(runs) - int(runs.succeeded.sum()):
            policy = self._question.on_failure
            fate = "left out" if policy == "drop" else f"set to {policy}"
            notes.append(f"{failures} of {len(runs)} runs failed and were {fate}: see .runs.")
        return dataclasses.replace(  # type: ignore[type-var]
            found,
            interval=Interval(low, high),
            standard_error=(high - low) / (2 * Z95),
            calls=len(runs),
            failures=failures,
            method="active learning",
            surrogate=model,
            runs=runs.result,
            notes=(*runs.notes, *map(warn, notes)),
        )
