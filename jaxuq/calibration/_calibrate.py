"""The `calibrate` verb."""

from typing import Any

import numpy as np

from jaxuq._core.arrays import as_floats
from jaxuq._core.errors import InputError, check_count, check_type, listing, warn
from jaxuq._core.evaluate import evaluate
from jaxuq._core.random import Key, generator
from jaxuq.design import sample
from jaxuq.inputs import Constant, Discrete, Inputs, Marginal
from jaxuq.surrogates import Subject, in_output_order, output_shape

from ._likelihood import GaussianNoise, Target
from ._nuts import NUTS
from ._posterior import Posterior, diagnostics
from ._start import find_start

_NOISE_NAME = "noise_std"


def calibrate(
    model: Any,
    inputs: Inputs,
    observed: Any,
    noise: GaussianNoise,
    sampler: NUTS | None = None,
    *,
    key: Key,
    chains: int = 4,
    warmup: int = 1000,
    draws: int = 1000,
) -> Posterior:
    """The posterior of a model's inputs, from the prior `inputs` and measurements of its output.

    `observed` has the output's shape, or one more leading axis for repeated measurements. A
    surrogate's own error adds to the noise. Points where the model fails are rejected.
    """
    subject = Subject(model, inputs)
    sampler = NUTS() if sampler is None else sampler
    check_type("noise", noise, GaussianNoise, "uq.GaussianNoise(std=0.5)")
    check_type("sampler", sampler, NUTS, "uq.NUTS()")
    chains, warmup = check_count("chains", chains), check_count("warmup", warmup, 0)
    draws, rng = check_count("draws", draws, 4), generator(key)
    if subject.is_black_box:
        raise InputError(
            "NUTS needs gradients, which a BlackBox lacks. Calibrate a surrogate of it."
        )
    target = _target(subject, observed, noise)
    names = subject.inputs.names + (_NOISE_NAME,) * isinstance(target.std, Marginal)
    priors = (*subject.inputs.marginals, target.std)[: len(names)]
    if len(set(names)) < len(names):
        raise InputError(
            f"The name {_NOISE_NAME!r} is kept for the inferred noise; rename that input."
        )
    if discrete := [
        n for n, prior in zip(names, priors, strict=True) if isinstance(prior, Discrete)
    ]:
        raise InputError(
            f"NUTS cannot sample the discrete {listing(discrete)}. Hold it constant, or give it "
            "a continuous prior."
        )

    start = find_start(target, chains, rng)
    run = sampler.run(target, start, warmup, draws, rng)
    values = target.parameters(run.u)
    rhat, ess = diagnostics(values)
    constant = np.array([isinstance(prior, Constant) for prior in priors])
    rhat, ess = np.where(constant, 1.0, rhat), np.where(constant, chains * draws, ess)
    outside = subject.share_outside(values.reshape(-1, len(names))[:, : len(subject.inputs)])
    failures = start.failures + run.failures
    doubts = _doubts(names, rhat, ess, run.divergences / (chains * draws), failures)
    notes = (*map(warn, doubts), *subject.notes(outside=outside))
    return Posterior(names, values, rhat, ess, run.divergences, failures, outside, notes=notes)


def _target(subject: Subject, observed: Any, noise: GaussianNoise) -> Target:
    shape = output_shape(subject.kernel, len(subject.inputs))
    if subject.surrogate is not None:
        observed = in_output_order(observed, subject.surrogate.output_names)
    data = as_floats("observed", observed)
    if not data.shape and shape == (1,):
        data = data[None]
    if shape not in (data.shape, data.shape[1:]) or not data.size:
        raise InputError(
            f"observed has shape {data.shape}, but the model's output has shape {shape}. Repeated "
            "measurements go along one more leading axis."
        )
    for place in np.argwhere(~np.isfinite(np.atleast_1d(data)))[:1]:
        raise InputError(f"observed is not finite at index {place.tolist()}.")
    data = data.reshape(-1, int(np.prod(shape)))
    std = noise.std
    if not isinstance(std, Marginal):
        if std.shape not in [shape[i:] for i in range(len(shape) + 1)]:
            raise InputError(
                f"std has shape {std.shape}, but the model's output has shape {shape}."
            )
        std = np.broadcast_to(std, shape).ravel()
    kernel = (
        subject.prediction_kernel() if _error_matters(subject, std, len(data)) else subject.kernel
    )
    repeats = np.asarray(float(len(data)))
    return Target(
        kernel, subject.inputs, std, data.mean(axis=0), data.var(axis=0) * repeats, repeats
    )


def _error_matters(subject: Subject, std: Marginal | np.ndarray, repeats: int) -> bool:
    """A variance costs far more than a mean, so it is left out where it could add only 1% or so."""
    if subject.surrogate is None or isinstance(std, Marginal):
        return subject.surrogate is not None
    prediction = evaluate(subject.prediction_kernel(), sample(subject.inputs, 256, key=0))
    shares = repeats * (prediction.std.reshape(256, -1) / std) ** 2
    return not (shares.sum(axis=1).mean() < 0.02 and shares.sum(axis=1).max() < 0.2)


def _doubts(
    names: tuple[str, ...], rhat: np.ndarray, ess: np.ndarray, divergent: float, failures: int
) -> list[str]:
    doubts = []
    if unmixed := [name for name, value in zip(names, rhat, strict=True) if not value < 1.05]:
        doubts.append(
            f"The chains disagree on {listing(unmixed)} (R-hat {np.max(rhat):.3g}), so the draws "
            "are not the posterior. Raise warmup and draws; if the chains sit in separate modes, "
            "narrow the prior to one at a time."
        )
    elif not ess.min() >= 100:
        doubts.append(f"The effective sample size is only {ess.min():.0f}. Raise draws.")
    if failures:
        doubts.append(f"The model failed at {failures} points, which were rejected.")
    if divergent > 0.001:
        cause = "failed points also cause" if failures else "may bias the draws"
        doubts.append(
            f"{divergent:.1%} of the steps diverged, which {cause}. Raise NUTS's target_accept."
        )
    return doubts
