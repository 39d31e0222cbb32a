"""The `failure_probability` verb."""

import copy
import dataclasses
from typing import Any

import jax
import numpy as np

from jaxuq._core.arrays import is_traced, known
from jaxuq._core.errors import InputError, check_choice, check_count, check_type, warn
from jaxuq._core.evaluate import under_a_trace
from jaxuq._core.progress import progress_bar
from jaxuq._core.random import Key, generator
from jaxuq.design import MonteCarlo
from jaxuq.inputs import Inputs, check_inputs
from jaxuq.surrogates import Subject, jointly

from . import _slopes
from ._estimator import Estimate, Estimator, Learner, Question
from ._event import Event
from ._limit_state import LimitState
from ._monte_carlo import Counting
from ._result import Reliability
from ._subset import SubsetSimulation
from ._surrogate_effect import surrogate_effect


def failure_probability(
    model: Any,
    inputs: Inputs,
    method: Estimator | Learner | MonteCarlo | None = None,
    *,
    key: Key = 0,
    threshold: Any = 0.0,
    fails: str = "below",
    system: str | None = None,
    max_calls: Any = None,
    derivatives: bool = False,
    on_failure: str | float = "raise",
    progress: bool | None = None,
) -> Reliability:
    """The probability that the output is below `threshold`, or above it with `fails="above"`.

    `method` is `SubsetSimulation()` (the default), `ImportanceSampling()`, `MonteCarlo()`,
    `FORM()`, `SORM()` or, for a costly model, `ActiveLearning()`. Several outputs need `system`:
    "series" fails if any does, and "parallel" if all do. `derivatives` adds those with respect to
    the inputs' parameters; `jax.grad` works too. `on_failure` is "raise", or the output to assume
    where the model's own is not finite.
    """
    check_inputs(inputs)
    check_choice("derivatives", derivatives, [False, True])
    generator(key)  # a bad key is refused before any run
    calls = None if max_calls is None else check_count("max_calls", max_calls)
    event = Event.of(threshold, fails, system)
    question = Question(model, inputs, event, key, calls, on_failure, derivatives, progress)
    if isinstance(method, Learner):
        return method.answer(question)
    if isinstance(on_failure, str) and on_failure == "drop":
        raise InputError(
            "Runs often crash just where the system fails, so they cannot be dropped. Give "
            "on_failure an output on one side of the threshold."
        )
    if isinstance(method, MonteCarlo):
        method = Counting(precision=0.0 if calls else 0.01)
    method = SubsetSimulation() if method is None else method
    check_type("method", method, Estimator, "uq.SubsetSimulation()")
    check_count("max_calls", calls or method.default_calls, method.least_calls)
    return answer(question, method)


def answer(question: Question, method: Estimator, warns: bool = True) -> Reliability:
    # Reduced variables have no parameters that a user would know.
    make = Subject if question.derivatives else Subject.for_output
    given = make(question.model, question.inputs, question.on_failure)
    subject, event = _concrete(given, question.event)
    traced = subject is not given
    probability: Any
    budget = question.max_calls or method.default_calls
    settings = {"method": type(method).__name__, "max_calls": budget, "event": str(event)}
    with (
        jointly(
            subject, "Failure probability", question.key, threshold=event.threshold, **settings
        ),
        progress_bar("Failure probability", budget, question.progress) as advance,
    ):
        state = LimitState(subject, event, budget, advance)
        if traced or question.derivatives:
            _slopes.check_differentiable(state)
        estimate = method.estimate(state, question.key)
        calls, failures, probability = state.calls, state.failures, estimate.probability
        if traced or question.derivatives:
            surface, replicate = _slopes.surface_of(state, estimate)
    slopes = _slopes.derivatives(state, surface, replicate) if question.derivatives else None
    if traced:
        event = dataclasses.replace(question.event, scale=state.event.scale)  # type: ignore[type-var]
        total = _slopes.moved(given.kernel, given.inputs, event, surface).sum()
        probability += total - jax.lax.stop_gradient(total)
    interval = outside = None
    if subject.surrogate is not None:
        interval, outside = surrogate_effect(state, estimate, generator(question.key))
    notes: tuple[str, ...] = estimate.doubts
    if warns:
        doubts = (*notes, *_surrogate_doubts(subject, estimate, interval, outside))
        notes = (*map(warn, doubts), *subject.notes(failures, 0.0))
    return Reliability(
        probability=probability if traced else np.float64(probability),
        interval=estimate.interval,
        standard_error=estimate.standard_error,
        calls=calls,
        failures=failures,
        method=estimate.method,
        event=str(state.event),
        design_points=estimate.design_points,
        derivatives=slopes,
        surrogate_interval=interval,
        outside=outside,
        notes=notes,
    )


def _concrete(subject: Subject, event: Event) -> tuple[Subject, Event]:
    """The values that `grad` carries, on which the methods run."""
    parts = subject.kernel, subject.inputs, subject.surrogate, event
    if subject.is_black_box and is_traced(parts):
        raise InputError("A BlackBox cannot be used under jit, vmap or grad.")
    if under_a_trace() or (values := known(parts)) is None:
        raise InputError(
            "failure_probability adapts as it goes, so it cannot run under jit or vmap. It does "
            "work under a plain jax.grad."
        )
    if not is_traced(parts):
        return subject, event
    subject = copy.copy(subject)
    subject.kernel, subject.inputs, subject.surrogate, event = jax.device_get(values)
    return subject, event


def _surrogate_doubts(
    subject: Subject, estimate: Estimate, interval: Any, outside: float | None
) -> list[str]:
    doubts = []
    if outside and outside > 0.5:
        doubts.append(f"{outside:.0%} of the failures lie outside the surrogate's training region.")
    if interval is not None and interval.high > max(4 * interval.low, estimate.interval.high):
        doubts.append(
            f"The surrogate's error allows a probability from {interval.low:.2g} to "
            f"{interval.high:.2g}. uq.ActiveLearning() adds runs where that is decided."
        )
    runs = subject.resampled_runs or subject.inputs.table_rows
    if runs and estimate.probability < 1 / runs:
        doubts.append(
            f"The inputs' distribution comes from {runs:,.0f} rows, which say nothing of an event "
            "this rare. Give the distribution yourself."
        )
    return doubts
