"""The `calibrate` verb."""

import dataclasses
import os
from typing import Any

import numpy as np

from jaxuq._core.errors import listing, warn
from jaxuq._core.random import Key
from jaxuq.inputs import Inputs

from ._identifiability import describe, narrowing_of, unidentified_directions
from ._likelihood import Joint
from ._posterior import Posterior
from ._run import make_job, may_differentiate, run
from ._samplers import SMC, Outcome, Sampler
from ._starting_points import as_initial
from ._target import Problem

# In normal scores. A noise sinks to zero if the model can pass through every measurement.
_LEAST_NOISE = -2.5
# In normal scores. Tabulated priors end at 12.
_REMOTE = 11


def calibrate(
    model: Any,
    inputs: Inputs,
    observed: Any,
    noise: Any = None,
    sampler: Sampler | None = None,
    *,
    key: Key,
    chains: int | None = None,
    warmup: int | None = None,
    draws: int | None = None,
    thin: int = 1,
    initial: Any = None,
    surrogate_error: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> Posterior:
    """The posterior of a model's inputs, from the prior `inputs` and measurements of its output.

    `observed` has the output's shape, or one more leading axis for repeats, or is a list of
    `Experiment`. A surrogate's own error adds to the noise. Points where the model fails are
    rejected. Without `sampler`, it is NUTS, or DRAM for a `BlackBox`, or SMC for several modes,
    a discrete input or a surrogate with a jump. Without `draws`, chains run until they are sure.
    """
    joint = Joint(model, inputs, observed, noise, surrogate_error, may_differentiate(sampler))
    sampler = SMC() if sampler is None and joint.subject.has_jumps else sampler
    job = make_job(_problem(joint, initial), key, chains, warmup, draws, thin)
    return _completed(joint, *run(sampler, job, checkpoint, progress))


def _problem(joint: Joint, initial: Any) -> Problem:
    prior, whole = joint.prior, joint.parameters
    is_noise = np.isin(prior.names, list(joint.noise_names))
    interpolates = joint.measurements <= (~is_noise).sum()
    if initial is not None:
        initial = as_initial(initial, whole.names, joint.medians)[:, whole.varying]
    return Problem(
        prior.names,
        joint.kernel,
        prior,
        np.array([marginal.support for marginal in prior.marginals], float).T,
        initial,
        np.where(is_noise & interpolates, _LEAST_NOISE, -np.inf),
        np.where(
            is_noise,
            np.minimum(1e-11 * joint.largest, 1e-6 * joint.medians[whole.varying]),
            -np.inf,
        ),
        joint.measurements,
        frozenset(joint.noise_names),
        joint.data_digest,
    )


def _completed(joint: Joint, posterior: Posterior, outcome: Outcome) -> Posterior:
    """With the constant parameters, and with what only a prior and a model can tell."""
    names, varying = joint.parameters.names, joint.parameters.varying

    def spread(values: np.ndarray, constant: float) -> np.ndarray:
        whole = np.full((*values.shape[:-1], len(names)), float(constant))
        whole[..., varying] = values
        return whole

    flat, narrowing = posterior.draws.reshape(-1, len(varying)), outcome.narrowing
    independent = np.inf if narrowing is not None else min(np.median(posterior.ess), 4096)
    narrowing = narrowing_of(joint.prior, flat) if narrowing is None else narrowing
    draws = joint.whole(posterior.draws)
    posterior = dataclasses.replace(
        posterior,
        names=names,
        draws=draws,
        rhat=spread(posterior.rhat, 1),
        ess=spread(posterior.ess, len(flat)),
        tail_ess=spread(posterior.tail_ess, len(flat)),
        outside=joint.share_outside(draws.reshape(-1, len(names))),
        optimum=posterior.optimum and posterior.optimum.among(names, joint.whole),
        directions=spread(unidentified_directions(joint.prior, narrowing, independent), 0),
        setups=joint.setups,
        data_digest=joint.data_digest,
    )
    notes = joint.subject.notes(outside=posterior.outside)
    if remote := _remote(joint.prior, np.median(flat[:4096], axis=0)):
        far = f"The data put {listing(remote)} over {_REMOTE} standard deviations into the prior's"
        notes += (warn(f"{far} tail, where the prior is no guide. Check the units."),)
    if posterior.optimum and posterior.unidentified:
        loose = listing(list(map(describe, posterior.unidentified)))
        notes += (warn(f"The data do not identify {loose}, so the optimum says little there."),)
    return dataclasses.replace(posterior, notes=posterior.notes + notes)


def _remote(prior: Inputs, point: np.ndarray) -> list[str]:
    return [
        name
        for name, marginal, value in zip(prior.names, prior.marginals, point, strict=True)
        if np.abs(marginal.to_normal(value)) > _REMOTE and value not in marginal.support
    ]
