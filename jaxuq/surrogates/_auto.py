"""The automatic choice: which methods to try on these runs, and how to weigh them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxuq._core.errors import InputError, check_type
from jaxuq._core.progress import progress_bar
from jaxuq.kernels import Exponential, Gaussian, Matern32, Matern52

from ._base import Blendable, Fitted, Fitter, Method
from ._blend import Blend, blended_variance
from ._kriging import PCK, Kriging, StochasticKriging
from ._pce import PCE
from ._stacking import stacking_weights
from ._training import TrainingData
from ._validation import cross_validate, folds, shared_loadings

_MOST_EXACT_RUNS = 3000
_MOST_INDUCING = 2000
# Runs times the square of the inducing points, to which a sparse fit's time is proportional.
_MOST_SPARSE_WORK = 4e10
# An error that only an exact model reaches.
_EXACT = 1e-17
# Leave-one-out flatters, so a model that is this much worse even there has no chance.
_HOPELESS = 4.0


@dataclass(frozen=True)
class Auto(Method):
    """The choice when in doubt: a blend of PCE, Kriging and PC-Kriging, by cross-validation.

    It tries warped inputs, a power of the output and a model of the noise, and the result says
    what it chose. `methods` replaces the candidates with your own.
    """

    methods: Sequence[Method] | None = None

    def __post_init__(self) -> None:
        if self.methods is None:
            return
        if not isinstance(self.methods, list | tuple) or not self.methods:
            raise InputError(f"methods must be a list of methods to try, not {self.methods!r}.")
        for method in self.methods:
            check_type("Each of methods", method, Blendable, "uq.PCE() or uq.Kriging()")

    def fit(self, data: TrainingData, validate: bool, rng: np.random.Generator) -> Blend:
        splits = list(folds(data, rng))
        fitters: list[Fitter] = []
        proposals: Any = self.methods or _proposals(data, fitters)
        with progress_bar("Fitting", 2 * len(self.methods or range(5)), None) as advance:
            for method in proposals:
                fitters.append(method.fitter(data, rng))
                advance(1)
            candidates: list[_Candidate] = []
            best: Any = math.inf
            for fitter in sorted(fitters, key=lambda fitter: _hope(fitter, data).sum()):
                held_out = None
                if fitter.varying_noise or (_hope(fitter, data) < _HOPELESS * best).any():
                    held_out = cross_validate(fitter.predict, splits, data.means)
                    best = np.minimum(best, _relative(held_out.residuals, data))
                candidates.append(_Candidate(fitter, fitter.surrogate(held_out), held_out))
                advance(1)
        return _blend(candidates, data, validate)


class _Candidate(NamedTuple):
    fitter: Fitter
    model: Fitted
    held_out: Any


def _relative(residuals: Float[np.ndarray, "h m"], data: TrainingData) -> Any:
    """For each block of outputs, since a model may suit one alone."""
    block = data.block
    variance = np.bincount(block, data.output_variance)
    return np.bincount(block, np.mean(residuals**2, axis=0)) / np.where(variance, variance, np.inf)


def _hope(fitter: Fitter, data: TrainingData) -> Any:
    return _relative(fitter.hopeful_residuals(), data)


def _proposals(data: TrainingData, fitted: Sequence[Fitter]) -> Iterator[Blendable]:
    """Each may depend on those before it, which the caller adds to `fitted`."""
    count, blocks = len(data.sites), data.block.max() + 1
    inducing = None
    if count > _MOST_EXACT_RUNS / blocks ** (1 / 3):
        affordable = math.sqrt(_MOST_SPARSE_WORK / (count * blocks))
        inducing = int(np.clip(affordable, 200, _MOST_INDUCING))
    common: dict[str, Any] = {"inducing": inducing, "tolerance": 0.01}
    families = Gaussian, Matern52, Matern32, Exponential
    anova = tuple(family(form="anova") for family in families)
    radial = tuple(family(form="radial") for family in families)
    if data.noise is not None or (data.conflicts and len(data.y) >= 2 * count):
        yield StochasticKriging(**common)
        yield StochasticKriging(anova, "ordinary", **common)
        yield StochasticKriging(radial, "ordinary", warp=False, oblique=True, **common)
        return
    yield PCE()
    # On a grid, any function is a polynomial.
    if not data.levels and (_hope(fitted[0], data) < _EXACT).all():
        return
    yield Kriging(anova, oblique=True, **common)
    if blocks == data.means.shape[1]:
        yield Kriging(anova, oblique=True, transform=True, **common)
    yield Kriging(radial, warp=False, oblique=True, **common)
    yield PCK(anova[:3], PCE(), optimal=False, warp=False, **common)
    if data.conflicts or fitted[1].is_noisy:
        yield StochasticKriging(anova, "ordinary", **common)


def _blend(candidates: list[_Candidate], data: TrainingData, validate: bool) -> Blend:
    fitters, models, held = zip(*(c for c in candidates if c.held_out is not None), strict=True)
    residuals, fold = np.array([each.residuals for each in held]), held[0].fold
    # What a member's own error counts beyond the held-out sites: tails and unreached corners.
    total = np.array([np.ravel(model.output_errors) for model in models]) * data.output_variance
    unseen = np.maximum(total - data.within - np.mean(residuals**2, axis=1), 0)
    noisy = [number for number, fitter in enumerate(fitters) if fitter.varying_noise]
    precision = 1.0
    if len(noisy) == len(fitters):  # a noisy site says less about who is right
        variances = held[0].variances
        precision = (1 + variances / (variances.mean(axis=0) + 1e-300)) ** -0.5
    block, weights = data.block, np.zeros(total.shape)
    nested = np.zeros(residuals.shape[1:])
    for number in range(block.max() + 1):
        own = block == number
        scaled, beyond = (residuals * precision)[..., own], unseen[:, own].sum(axis=1)
        weights[:, own] = stacking_weights(scaled, beyond)[:, None]
        # Each fold is judged by weights that it had no say in, unless it is the only one.
        for left in range(fold.max() + 1):
            out = fold == left
            others = (
                weights[:, own][:, 0] if out.all() else stacking_weights(scaled[:, ~out], beyond)
            )
            nested[np.ix_(out, own)] = np.tensordot(others, residuals[:, out][..., own], 1)
    trust, scale = weights, np.ones(len(block))
    if noisy and len(noisy) < len(fitters):
        trust = np.eye(len(fitters))[noisy[0], :, None] * np.ones(len(block))
    elif not noisy and not data.needs_wide_intervals:
        variances = np.array([each.variances * each.surprise()[None] for each in held])
        spread = np.asarray(blended_variance(residuals, variances, weights, trust))
        # The members are calibrated already, so this only widens, and not by much.
        scale = np.clip(held[0]._replace(residuals=nested, variances=spread).surprise(), 1, 4)
    used = np.flatnonzero((weights + trust).any(axis=1))
    validated = np.mean(nested**2, axis=0)
    squared_error = validated + (weights**2 * unseen).sum(axis=0) + data.within
    # Few runs can tell how large the error is, but hardly where it lies.
    floor = min(20 / len(data.sites), 1) ** 2 * validated * (not noisy)
    output = data.y.reshape(len(data.y), -1).var(axis=0)
    return Blend(
        inputs=data.inputs,
        members=tuple(models[number] for number in used),
        weights=weights[used],
        trust=trust[used],
        scale=scale,
        floor=floor / np.where(output > 0, output, np.inf),
        output=output,
        loadings=shared_loadings(nested),
        candidates=tuple((c.model.describe(), float(c.model.error)) for c in candidates),
        run_count=len(data.y),
        output_names=data.output_names,
        notes=tuple(dict.fromkeys(note for number in used for note in models[number].notes)),
        **data.errors(squared_error * (1 if validate else np.nan)),
    )
