"""Running any sampler to its end, with progress and checkpoints, and judging its draws."""

import functools
import os
import time
from collections.abc import Callable

import jax
import numpy as np

from jaxuq._core.cluster import together
from jaxuq._core.errors import InputError, ModelFailure, check_count, check_type, warn
from jaxuq._core.evaluate import HostKernel, Kernel, evaluate
from jaxuq._core.progress import progress_bar
from jaxuq._core.random import Key, stream_seed

from ._checkpoint import Checkpoints, settings_of
from ._diagnostics import diagnostics
from ._posterior import Posterior
from ._samplers import DRAM, NUTS, SMC, Job, Outcome, Sampler
from ._search import MOST_DENSE
from ._target import Problem

_DOUBTFUL_FAILING = 0.002
_BAR_STEPS = 1000
_WATCHED_ROWS = 256


def make_job(
    problem: Problem, key: Key, chains: int | None, warmup: int | None, draws: int | None, thin: int
) -> Job:
    def checked(name: str, value: int | None, least: int) -> int | None:
        return None if value is None else check_count(name, value, least)

    chains = checked("chains", chains, 1)
    if problem.initial is not None and len(problem.initial) > 1:
        if chains not in (None, len(problem.initial)):
            raise InputError(f"chains is {chains}, but initial has {len(problem.initial)} rows.")
        chains = len(problem.initial)
    lengths = checked("warmup", warmup, 0), checked("draws", draws, 4), check_count("thin", thin)
    return Job(problem, int(stream_seed(key)), chains, *lengths)


def may_differentiate(sampler: Sampler | None) -> bool:
    if sampler is None:
        return True
    check_type("sampler", sampler, Sampler, "uq.NUTS()")
    return sampler.uses_gradients


def _suitable(job: Job) -> Sampler:
    problem = job.problem
    # A noise that can sink to zero makes a funnel, which chains do not get to the bottom of.
    funnel = np.isfinite(problem.floor).any() and len(problem.names) <= MOST_DENSE
    if problem.discrete or funnel:
        return SMC()
    if problem.is_black_box:
        return DRAM()
    start = job.start(problem.free, job.chains or NUTS.default_chains, gradients=True)
    return SMC() if len(start.major) > 1 else NUTS()


def _watched(likelihood: Kernel, saved: Checkpoints | None, tick: Callable[[int], None]) -> Kernel:
    """A black box that moves the bar, and is saved, within the longest stage too."""
    shared = functools.partial(evaluate, likelihood)

    def in_parts(x: np.ndarray) -> np.ndarray:
        values = []
        for part in np.split(x, range(_WATCHED_ROWS, len(x), _WATCHED_ROWS)):
            values.append(saved.recalled(shared, part) if saved else shared(part))
            tick(0)
        return np.concatenate(values)

    return HostKernel(in_parts)


def _to_the_end(
    sampler: Sampler, job: Job, checkpoint: str | os.PathLike[str] | None, progress: bool | None
) -> Outcome:
    saved = None if checkpoint is None else Checkpoints(checkpoint, sampler, job)
    most_steps, shown = 4 if job.problem.is_black_box else 64, 0
    with progress_bar(type(sampler).__name__, _BAR_STEPS, progress) as advance:
        if job.problem.is_black_box:
            job.problem.likelihood = _watched(job.problem.likelihood, saved, advance)
        target = sampler.target(job.problem)
        try:
            state = (saved and saved.load()) or sampler.begin(job, target)
            while True:
                if saved:
                    saved.offer(state)
                advance(int(state.progress * _BAR_STEPS) - shown)
                shown, start = int(state.progress * _BAR_STEPS), time.monotonic()
                if state.progress >= 1:
                    break
                state = sampler.advance(job, target, state, most_steps)
                # About a second at a time, so that the bar moves and an interrupt is heard.
                seconds = time.monotonic() - start
                most_steps = int(np.clip(most_steps * min(8, 1 / (seconds + 1e-9)), 1, 2**14))
        finally:
            if saved:
                saved.flush()
        return sampler.finish(job, target, state)


def _sampled(
    sampler: Sampler | None,
    job: Job,
    checkpoint: str | os.PathLike[str] | None,
    progress: bool | None,
) -> tuple[Sampler, Outcome]:
    try:
        sampler = _suitable(job) if sampler is None else sampler
        sampler.check(job.problem)
        return sampler, _to_the_end(sampler, job, checkpoint, progress)
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if "EquinoxRuntimeError" not in str(error):
            raise
        cause = str(error).rpartition("EquinoxRuntimeError: ")[2].partition("\n")[0]
        raise ModelFailure(
            f"The model raised an error at one of the points that were tried: {cause} For diffrax, "
            "solve with throw=False and return uq.checked(solution), so that they are rejected."
        ) from error


def run(
    sampler: Sampler | None,
    job: Job,
    checkpoint: str | os.PathLike[str] | None,
    progress: bool | None,
) -> tuple[Posterior, Outcome]:
    """The posterior of the problem's own parameters."""
    problem, rest = job.problem, {"draws": job.draws, "checkpoint": checkpoint is None}
    with together("Calibration", lambda: settings_of(sampler, job) | rest):
        sampler, outcome = _sampled(sampler, job, checkpoint, progress)

    checks = diagnostics(outcome.draws)
    checks = checks.excusing(np.isin(problem.names, problem.discrete), outcome.draws[..., 0].size)
    unmixed = None if outcome.optimum else checks.doubt(problem.names, sampler.remedies)
    doubts = [*filter(None, [unmixed]), *outcome.doubts]
    converged = not doubts
    if outcome.failing > _DOUBTFUL_FAILING:
        doubts.append(
            f"The model failed at {problem.failures:,} points, which were rejected. Some lie "
            "beside the draws, so the posterior is cut off where the model fails."
        )
    log_evidence, log_evidence_error = outcome.evidence or (None, None)
    posterior = Posterior(
        problem.names,
        outcome.draws,
        **checks._asdict(),
        method=type(sampler).__name__,
        converged=converged,
        divergences=outcome.divergences,
        failures=problem.failures,
        calls=problem.calls,
        acceptance=outcome.acceptance,
        log_evidence=log_evidence,
        log_evidence_error=log_evidence_error,
        optimum=outcome.optimum,
        notes=tuple(map(warn, doubts)),
    )
    return posterior, outcome
