"""A smooth model of a simulator's scatter, from replications, residuals or known variances."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxuq import processes
from jaxuq._core.arrays import snapped
from jaxuq.kernels import Matern32
from jaxuq.processes import Form, Sample, Settings

from ._block import Block, BlockFit
from ._component import Component, NoiseModel
from ._features import Trend
from ._trends import Proposal

_ROUNDS = 3
_MOST_CENTRES = 1000
# Of the output's variance: stands for a variance of zero, which has no logarithm.
_SILENCE = 1e-20


class Replication(NamedTuple):
    """What the rows of each site say of the noise there."""

    runs: Float[np.ndarray, " s"]
    squares: Float[np.ndarray, "s m"]  # about the site's mean
    known: Float[np.ndarray, "s m"] | None  # the variance of one run


def fit_with_noise(
    block: Block, replication: Replication, plain: Trend, propose: Callable[[np.ndarray], Proposal]
) -> tuple[BlockFit, Float[np.ndarray, " s"]]:
    """Fit the mean and the noise in turn. Also returns the noise of each site's mean.

    `propose` gives the trend for such a noise.
    """
    runs, squares, known = replication
    every, smoother = np.arange(len(runs)), _Smoother(block)
    if known is not None:
        noise = known.mean(axis=1) / runs
        fit = block.fit(every, propose(noise), noise)
        model = smoother.through(_fitted(fit, block), known.mean(axis=1))
        return _attached(fit, model, known.mean(axis=0), block, True), noise
    free = dataclasses.replace(block.forms[-1], fixed={})
    fit = block.fit(every, Proposal(plain), None, forms=[free])
    for number in range(_ROUNDS + 1):
        # The share of each site's leave-one-out residual that is noise, and not the mean's doubt.
        _, doubt, own = (part.mean(axis=1) for part in fit.left_out)
        share = own / (own + doubt + 1e-300)
        if not number and runs.mean() >= 3:  # the first fit's weights are too crude to help
            share = 0 * share
        missed = (block.y - fit.left_out.mean) * share[:, None]
        total, mean = squares + runs[:, None] * missed**2, _fitted(fit, block)
        model = smoother.of_squares(mean, total.mean(axis=1), runs - 1 + share)
        if number < _ROUNDS:
            noise = smoother.at_sites(model, mean) * block.scale**2 / runs
            # Terms are chosen last. Earlier, they would fit the noise and so hide it.
            last = number == _ROUNDS - 1
            start = fit.found if number and not last else None
            fit = block.fit(every, propose(noise) if last else Proposal(plain), noise, start)
    levels = (total / (noise * runs)[:, None]).sum(axis=0)
    return _attached(fit, model, levels, block, False), noise


def _fitted(fit: BlockFit, block: Block) -> Float[np.ndarray, "s m"]:
    """The standardised mean at the sites, from the leave-one-out one."""
    mean, doubt, noise = fit.left_out
    fitted = mean + (block.y - mean) * doubt / (doubt + noise + 1e-300)
    return (fitted - fit.component.offset) / fit.component.spread


def _attached(
    fit: BlockFit, model: NoiseModel, levels: Float[np.ndarray, " m"], block: Block, known: bool
) -> BlockFit:
    component: Component = fit.component
    levels = levels / (levels.mean() or 1) * block.scale**2
    structure = dataclasses.replace(
        component.structure,
        noise_model=model,
        noise_levels=levels / np.where(component.variance > 0, component.variance, np.inf),
        known_variance=component.variance if known else component.structure.known_variance,
    )
    return fit._replace(component=dataclasses.replace(component, structure=structure))


class _Smoother:
    """Kriging of the log variance, with the output's mean as an input, since noise follows it."""

    def __init__(self, block: Block) -> None:
        self._block, self._order = block, np.argsort(block.rank)
        self._settings: Settings | None = None
        self._log: np.ndarray | None = None

    def at_sites(self, model: NoiseModel, mean: np.ndarray) -> Float[np.ndarray, " s"]:
        pieces = np.array_split(np.arange(len(mean)), len(mean) // 4096 + 1)
        return np.concatenate([model(self._block.z[:, rows], mean[rows]) for rows in pieces])

    def through(self, mean: np.ndarray, variance: Float[np.ndarray, " s"]) -> NoiseModel:
        relative = variance / self._block.scale**2
        log = np.log(np.maximum(relative, 1e-3 * np.median(relative) + _SILENCE))
        return self._regress(mean, log, None)[0]

    def of_squares(
        self, mean: np.ndarray, squares: Float[np.ndarray, " s"], freedom: Float[np.ndarray, " s"]
    ) -> NoiseModel:
        """Sums of squares are gamma distributed, so this is Fisher scoring with a log link."""
        freedom = np.maximum(freedom, 1e-6)
        observed = squares / freedom / self._block.scale**2
        floor = 1e-6 * np.average(observed, weights=freedom) + _SILENCE
        observed = observed + floor
        log = self._log
        if log is None:
            pooled = np.average(observed, weights=freedom)
            log = np.log((freedom * observed + pooled) / (freedom + 1))
        for step in range(3):
            # Far above the present guess, a full step would overshoot.
            ratio = observed / np.exp(log)
            surprise = np.minimum(ratio - 1, 8 / np.sqrt(freedom) + np.log(ratio).clip(0))
            model, log = self._regress(mean, log + surprise, 2 / freedom, step > 0)
        self._log = log
        return model

    def _regress(
        self, mean: np.ndarray, log: np.ndarray, noise: np.ndarray | None, settled: bool = False
    ) -> tuple[NoiseModel, Float[np.ndarray, " s"]]:
        order, ones = self._order, np.ones((len(log), 1))
        z = snapped(NoiseModel.features(self._block.z, mean)[:, order], 2.0**-20)
        y = snapped(log[order, None], 2.0**-20)
        sample = Sample(z, ones, y, None if noise is None else snapped(noise[order], 2.0**-20))
        form = Form(
            Matern32(form="anova"), fixed={} if noise is None else {"nugget": -99 * ones[0]}
        )
        few = sample.take(slice(_MOST_CENTRES))
        if self._settings is None or not settled:
            trial = processes.search([form], few, int(np.ptp(y) > 0))
        else:
            trial = processes.refine(form, few, self._settings, 4)
        self._settings = trial.settings
        relative = trial.nugget + (0 * log if noise is None else noise[order] / trial.variance)
        given = processes.condition(trial.covariance, z, ones, y, relative, len(few.y))
        fitted = y[:, 0] - given.left_out[:, 0] * relative / given.left_out_variance
        return NoiseModel(given.process, np.asarray(trial.variance)), fitted[np.argsort(order)]
