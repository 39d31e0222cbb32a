"""The automatic choice: a blend of candidates, weighed by their held-out errors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxuq._core.errors import InputError, check_type
from jaxuq._core.progress import progress_bar

from ._base import Blendable, Fitted, Fitter, Method
from ._blend import Blend, blended_variance
from ._candidates import CLEARLY, hope, proposals, relative
from ._compressed import CompressedFitter, CompressedSurrogate
from ._elements import MultiElement, Piecewise, PiecewiseFitter
from ._kriging import ANOVA, PCK, Kriging
from ._nested import beyond_folds
from ._pce import PCE
from ._stacking import stacking_weights
from ._training import TrainingData
from ._validation import HeldOut, Rows, cross_validate, shared_folds, shared_loadings, unplaced

# Leave-one-out flatters, so a model that is this much worse even there has no chance.
_HOPELESS = 4.0


@dataclass(frozen=True)
class Auto(Blendable):
    """The choice when in doubt: a blend of PCE, Kriging and their hybrids, by cross-validation.

    It tries warped inputs, a power of the output, a model of the noise, elements, waves and fewer
    variables, and the result says what it chose. `methods` replaces the candidates with your own.
    """

    methods: Sequence[Method] | None = None

    def __post_init__(self) -> None:
        if self.methods is None:
            return
        if not isinstance(self.methods, list | tuple) or not self.methods:
            raise InputError(f"methods must be a list of methods to try, not {self.methods!r}.")
        for method in self.methods:
            check_type("Each of methods", method, Blendable, "uq.PCE() or uq.Kriging()")

    @property
    def reduces(self) -> bool:  # type: ignore[override]
        return all(method.reduces for method in self.methods or ())

    def fitter(self, data: TrainingData, rng: np.random.Generator) -> Fitter:
        return _AutoFitter(self, data, rng)

    def sketch(self) -> Blendable:
        given: Any = self.methods
        return (given[0] if given else MultiElement(Kriging())).sketch()

    def for_elements(self) -> "Auto":
        given: Any = self.methods or (Kriging(ANOVA[:3]), PCE(), PCK())
        return Auto([method.for_elements() for method in given])

    def least_runs(self, width: int) -> int:
        given: Any = self.methods or [PCE()]
        return max(method.least_runs(width) for method in given)

    @property
    def is_cubic(self) -> bool:
        return self.sketch().is_cubic


class _AutoFitter(Fitter):
    def __init__(self, options: Auto, data: TrainingData, rng: np.random.Generator) -> None:
        splits = shared_folds(data, rng)
        fitters: list[Fitter] = []
        methods: Any = options.methods or proposals(data, fitters)
        with progress_bar("Fitting", 2 * len(options.methods or range(6)), None) as advance:
            for method in methods:
                fitters.append(method.fitter(data, rng))
                advance(1)
            candidates: list[_Candidate] = []
            best: Any = math.inf
            idle = [] if options.methods else _idle(fitters, data)
            for fitter in sorted(fitters, key=lambda fitter: hope(fitter, data).sum()):
                held_out = None
                hopeful = fitter not in idle and (hope(fitter, data) < _HOPELESS * best).any()
                if hopeful or fitter.varying_noise or fitter.has_jumps:
                    held_out = cross_validate(fitter.predict, splits, data.means)
                candidates.append(_Candidate(fitter, model := fitter.surrogate(held_out), held_out))
                if held_out is not None:
                    squares = np.mean(held_out.residuals**2, axis=0)
                    if isinstance(model, Piecewise | CompressedSurrogate):  # edges are not held out
                        squares += beyond_folds(model, held_out, data)
                    best = np.minimum(best, relative(squares, data))
                advance(1)
        self._blend, self._held_out = _blend(candidates, data)
        self._members = [c.fitter for m in self._blend.members for c in candidates if c.model is m]
        self.take_findings(*self._members)

    def _weighted(self, parts: Sequence[np.ndarray]) -> Float[np.ndarray, "n m"]:
        return (np.asarray(self._blend.weights)[:, None] * np.array(parts)).sum(axis=0)

    def hopeful_residuals(self) -> Float[np.ndarray, "s m"]:
        return self._weighted([member.hopeful_residuals() for member in self._members])

    def predict(self, train: Rows, test: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The weights stay, and the variances are those of the first member."""
        means, variances = zip(*(each.predict(train, test) for each in self._members), strict=True)
        return self._weighted(means), variances[0]

    def held_out(self, data: TrainingData, rng: np.random.Generator) -> HeldOut:
        return self._held_out

    def surrogate(self, held_out: HeldOut | None) -> Blend:
        return self._blend if held_out else self._blend._unvalidated()


class _Candidate(NamedTuple):
    fitter: Fitter
    model: Fitted
    held_out: Any


def _idle(fitters: Sequence[Fitter], data: TrainingData) -> list[Fitter]:
    """Folds do not choose cuts or frequencies afresh, so those must win clearly to take part."""
    bold = [f for f in fitters if isinstance(f, PiecewiseFitter | CompressedFitter)]
    best = np.min([hope(f, data) for f in fitters if f not in bold], axis=0)
    return [fitter for fitter in bold if not (hope(fitter, data) < CLEARLY * best).any()]


def _contenders(candidates: list[_Candidate], data: TrainingData) -> list[_Candidate]:
    """Every model is unsure where a jump lies, but only one that was cut there counts that."""
    validated = [c for c in candidates if c.held_out is not None]
    errors = [relative(np.mean(c.held_out.residuals**2, axis=0), data) for c in validated]
    for own, error in zip(validated, errors, strict=True):
        doubt = relative(beyond_folds(own.model, own.held_out, data), data)
        if own.fitter.has_jumps and (error <= np.min(errors, axis=0) + doubt.max()).all():
            return [own]
    return validated


def _blend(candidates: list[_Candidate], data: TrainingData) -> tuple[Blend, HeldOut]:
    fitters, models, held = zip(*_contenders(candidates, data), strict=True)
    residuals, fold = np.array([each.residuals for each in held]), held[0].fold
    unseen = np.array([beyond_folds(*pair, data) for pair in zip(models, held, strict=True)])
    noisy = [number for number, fitter in enumerate(fitters) if fitter.varying_noise]
    precision = 1.0
    if len(noisy) == len(fitters):  # a noisy site says less about who is right
        variances = held[0].variances
        precision = (1 + variances / (variances.mean(axis=0) + 1e-300)) ** -0.5
    block, weights = data.block, np.zeros(unseen.shape)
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
    floor = unplaced(validated, len(data.sites)) * (not noisy)
    output = data.y.reshape(len(data.y), -1).var(axis=0)
    blend = Blend(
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
        **data.errors(squared_error),
    )
    return blend, held[0]._replace(residuals=nested)
