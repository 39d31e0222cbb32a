"""From the runs of one block of outputs to its structure, repeatably on any subset of them."""

import dataclasses
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxuq import processes
from jaxuq._core.arrays import as_floats, snapped, typical
from jaxuq._core.errors import InputError
from jaxuq._core.linalg import cores_for_lapack
from jaxuq.inputs import FEW_LEVELS, is_constant
from jaxuq.kernels import Oscillating, envelope_of
from jaxuq.processes import Form, Found, PowerMap, Sample, Settings

from .._terms import MOST_SHARED_TARGETS
from .._validation import Rows, principal_parts
from ._component import Component, Moments, Structure
from ._features import Coordinates, PolynomialTrend
from ._sloped import Sloped
from ._trends import Proposal

if TYPE_CHECKING:
    from ._methods import KrigingOptions

_FOLD_STEPS = 12


class BlockFit(NamedTuple):
    component: Component
    left_out: Moments
    found: Found


class Block:
    """`rank` orders the sites at random, which decides those that a subset takes.

    `scatter` is the size of the noise, which gives a scale to outputs whose means are all equal.
    """

    def __init__(
        self,
        options: "KrigingOptions",
        sites: Float[np.ndarray, "s d"],
        coordinates: Coordinates,
        y: Float[np.ndarray, "s m"],
        rank: Rows,
        scatter: float,
        gridded: list[int],
        sloped: Sloped | None = None,
        slopes: Float[np.ndarray, "s d m"] | None = None,
    ) -> None:
        self.options, self.sites, self.y, self.rank = options, sites, y, rank
        self.z = np.asarray(coordinates(sites))
        self._known_mean = np.asarray(float(options.mean)) if options.trend == "simple" else None
        centred = y - (typical(y) if self._known_mean is None else self._known_mean)
        self.scale = math.sqrt(np.mean(centred**2))
        self._flat = not self.scale or (self._known_mean is None and is_constant(y).all())
        self.scale = self.scale or scatter or 1.0
        self._sloped = sloped
        self._slopes: Any = slopes
        self.per_site = 1 if sloped is None else sloped.steps.per_site
        if sloped is not None and slopes is not None:
            centred = np.asarray(sloped.steps.rows(centred, slopes))
        transform = options.transform and not self._flat and not _piles_up(y)
        self._targets = _positive(y) if transform else snapped(_compressed(centred / self.scale))
        # A power bends a narrow range of outputs less, so it is searched in larger steps.
        power_step = 1 / min(np.log(self._targets).std(), 1) if transform else 0.0
        fixed = {}
        if options.lengths is not None:
            fixed["lengths"] = np.log(_standardised_lengths(options.lengths, coordinates))
        if options.nugget is not None:
            fixed["nugget"] = np.log([options.nugget or 1e-300])
        if options.variance is not None:
            fixed["variance"] = np.log([options.variance / self.scale**2])
        levels = np.array([len(np.unique(column)) for column in self.z])
        on_grid = np.isin(coordinates.columns, gridded)
        looseness = _looseness(levels, on_grid, len(sites))
        recurring = ~on_grid & (levels > FEW_LEVELS) & (levels < len(sites) / 2) & (sloped is None)
        self.forms = [
            Form(
                envelope_of(kernel).resolved(),
                options.objective,
                options.warps,
                options.oblique,
                power_step,
                fixed,
                options.tolerance,
                looseness,
                tuple(np.flatnonzero(recurring).tolist()),
                kernel if isinstance(kernel, Oscillating) else None,
                along=None if sloped is None else sloped.along,
            )
            for kernel in options.kernels
        ]

    def fit(
        self,
        rows: Rows,
        proposal: Proposal,
        noise: Float[np.ndarray, " s"] | None,
        start: Found | None = None,
        forms: list[Form] | None = None,
        known: Found | None = None,
    ) -> BlockFit:
        """`noise` is the variance of each site's mean, for a typical output of the block."""
        order, (trend, charge, doubt) = np.argsort(self.rank[rows]), proposal
        shuffled, x, sloped = (
            rows[order],
            self.sites[rows],
            self._sloped and self._sloped.take(rows),
        )
        terms = np.asarray(trend(x) if sloped is None else sloped.terms(trend, x))
        relative = None if noise is None else noise[shuffled] / self.scale**2
        sample = Sample(
            snapped(self.z[:, shuffled.repeat(self.per_site)]),
            snapped(self._of_sites(terms, order) / (abs(terms).max(axis=0) + 1e-300), 2.0**-36),
            self._of_sites(self._targets, shuffled),
            None if relative is None else np.exp(snapped(np.log(relative + 1e-300))),
        )

        def find(sample: Sample, start: Found | None) -> processes.Trial:
            if start is None:
                starts = 0 if self._flat else int(self.options.starts)
                return processes.search(forms or self.forms, sample, starts, known)
            return processes.refine(
                start.form, sample, start.settings, _FOLD_STEPS * (not self._flat)
            )

        with cores_for_lapack():
            trial = find(sample, start)
            # A sparse process needs terms that an exact one, as in the search, can do without.
            prune = self.options.optimal and self.options.centres(len(rows)) == len(rows)
            if prune and isinstance(trend, PolynomialTrend) and trend.size > 1:
                if charge is None:
                    size, trial = _best_step(sample, trial, find)
                else:
                    plain = find(sample._replace(trend=sample.trend[:, :1]), None)
                    size, trial = (
                        (1, plain) if plain.value < trial.value + charge else (trend.size, trial)
                    )
                trend = PolynomialTrend.of(trend.families, trend.indices[:size])
                terms = terms[:, :size]
            if noise is not None and trial.objective.form.criterion == "cv":
                trial = _with_likeliest_variance(trial)
        variance = trial.variance * self.scale**2
        structure = Structure(
            trial.covariance,
            trend,
            processes.independent(terms),
            order,
            self.options.centres(len(rows)),
            np.asarray(trial.nugget if trial.nugget > 1e-16 else 0.0),
            np.zeros(len(rows)) if noise is None else noise[rows] / variance,
            np.asarray(doubt * (trend.size > 1) * self.scale**2 / variance),
            None if trial.output_map is None else trial.output_map.power,
            _reach(trial),
            self._known_mean,
            sloped=sloped and dataclasses.replace(sloped, nugget=np.asarray(trial.slope_nugget)),
        )
        slopes = sloped and self._slopes[rows]
        component, left_out = structure.fit(x, self.z[:, rows], self.y[rows], slopes)
        if "variance" in trial.settings:
            component, left_out = self._rescaled(component, left_out, variance)
        return BlockFit(component, left_out, Found(trial.objective.form, trial.settings))

    def _of_sites(self, table: Float[np.ndarray, "rows k"], sites: Rows) -> np.ndarray:
        return table[(sites[:, None] * self.per_site + np.arange(self.per_site)).ravel()]

    def _rescaled(
        self, component: Component, left_out: Moments, variance: float
    ) -> tuple[Component, Moments]:
        """With a process variance that was given or searched, in place of the closed form."""
        estimate = component.variance
        if self.options.variance is None and estimate.all():
            structure = dataclasses.replace(component.structure, gain=variance / estimate.mean())
            scaled = structure.gain * estimate
        else:
            scaled = np.full(len(estimate), variance)
            structure = dataclasses.replace(component.structure, known_variance=scaled)
        ratio = scaled / np.where(estimate > 0, estimate, np.inf)
        return (
            dataclasses.replace(component, structure=structure, variance=scaled),
            Moments(left_out.mean, left_out.variance * ratio, left_out.noise * ratio),
        )


def _with_likeliest_variance(trial: processes.Trial) -> processes.Trial:
    """Leave-one-out hardly depends on the variance, if the noise is small."""
    form, others = trial.objective.form, {**trial.settings}
    if "variance" in form.fixed:
        return trial
    del others["variance"]
    likely = dataclasses.replace(form, criterion="reml", fixed=others)
    return trial.objective.at(
        processes.refine(likely, trial.objective.sample, trial.settings).settings
    )


def _best_step(
    sample: Sample, full: processes.Trial, find: Callable[[Sample, Found | None], processes.Trial]
) -> tuple[int, processes.Trial]:
    """The number of leading terms with the least leave-one-out error, and the settings for it."""
    count = sample.trend.shape[1]
    trials = {count: full}

    def fitted(size: int, start: processes.Trial | None) -> processes.Trial:
        found = None if start is None else Found(start.objective.form, start.settings)
        return find(sample._replace(trend=sample.trend[:, :size]), found)

    # Settings are fitted at a few steps, and each of those is tried on all steps.
    trials[1] = fitted(1, full if full.objective.form.waves else None)
    if count > 3:
        trials[count // 2] = fitted(count // 2, trials[1])
    errors = np.array([trial.errors_by_terms(sample.trend) for trial in trials.values()])
    source, step = np.unravel_index(errors.argmin(), errors.shape)
    size = int(step) + 1
    own = list(trials)[source] == size
    return size, trials[size] if own else fitted(size, list(trials.values())[source])


def _reach(trial: processes.Trial) -> float:
    """The better a power fits the runs, the farther past them it is believed."""
    return float(np.clip(np.exp(-trial.value / len(trial.objective.sample.y) - 2), 3, 1000))


def _compressed(y: Float[np.ndarray, "s m"]) -> Float[np.ndarray, "s r"]:
    """Fewer columns with nearly the same mean outer product."""
    if y.shape[1] <= MOST_SHARED_TARGETS:
        return y
    parts = principal_parts(y.T, 4 * MOST_SHARED_TARGETS, 1e-20)
    return parts * math.sqrt(parts.shape[1] / y.shape[1])


def _looseness(
    levels: Int[np.ndarray, " k"], gridded: Bool[np.ndarray, " k"], sites: int
) -> Settings:
    """Firmer priors for inputs with few values, between which the runs say nothing."""
    warp = np.where(levels < 8, 1e-3, 1)
    # A grid repeats the same few steps along an input, and the likelihood counts every repeat.
    lengths = np.where(gridded & (levels < 8), np.sqrt(0.05 * levels / sites), 1)
    return {"skews": warp, "foci": warp, "lengths": lengths}


def _piles_up(y: Float[np.ndarray, "s 1"]) -> bool:
    """Runs tied at an extreme reward a power without end, by being squeezed or stretched."""
    return max(np.sum(y == y.min()), np.sum(y == y.max())) > max(len(y) / 10, 1)


def _positive(y: Float[np.ndarray, "s 1"]) -> Float[np.ndarray, "s 1"]:
    """The variable of which a power is taken, snapped where it keeps its small values."""
    log = PowerMap.around(y[:, 0], 0.0).forward(y)
    return np.exp(snapped(log, 2.0 ** (math.floor(math.log2(log.std())) - 30)))


def _standardised_lengths(lengths: object, coordinates: Coordinates) -> Float[np.ndarray, " k"]:
    given, scale = as_floats("lengths", lengths), coordinates.families.scale
    if given.size not in (1, len(scale)):
        raise InputError(f"lengths must be one number or {len(scale)}, not {given.size}.")
    return (given / scale)[coordinates.columns]
