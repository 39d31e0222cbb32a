"""The polynomial chaos method: its options, and the assembly of a fitted surrogate."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Float

from jaxuq import polynomials
from jaxuq._core.errors import InputError, check_choice, warn
from jaxuq.design import sample
from jaxuq.inputs import Discrete

from ._base import Blendable, Fitter
from ._chaos import PolynomialChaos
from ._expansion import Expansion, column_stream
from ._region import Region
from ._terms import TermChooser
from ._training import TrainingData
from ._validation import HeldOut, Rows, shared_loadings, widening


@dataclass(frozen=True)
class PCE(Blendable):
    """Sparse polynomial chaos: the choice for smooth models, with exact moments and indices.

    With no `degree`, the candidate terms grow around those that the data select. With one, they
    are all terms of q-norm at most `degree` in at most `max_interaction` inputs. `solver` is
    "lar", "omp" or "ols"; by default the data decide. `criterion` is corrected leave-one-out
    ("loo") or "bic". It converges slowly on kinks and jumps, which `model.error` will show.
    """

    degree: int | None = None
    q: float = 1.0
    solver: Literal["lar", "omp", "ols"] | None = None
    max_interaction: int | None = None
    criterion: Literal["loo", "bic"] = "loo"

    uses_gradients = True

    def __post_init__(self) -> None:
        polynomials.check_truncation(self.degree, self.q, self.max_interaction)
        check_choice("solver", self.solver, ["lar", "omp", "ols", None])
        check_choice("criterion", self.criterion, ["loo", "bic"])

    def least_runs(self, width: int) -> int:
        if self.solver != "ols" or self.degree is None:
            return 2
        return len(polynomials.multi_indices(width, self.degree, self.q, self.max_interaction)) + 2

    def fitter(self, data: TrainingData, rng: np.random.Generator) -> "_ChaosFitter":
        if data.noise is not None:
            raise InputError(
                "PCE weighs all runs alike, so it cannot use noise_variance. Use "
                "uq.StochasticKriging(), whose trend is a weighted PCE."
            )
        return _ChaosFitter(self, data, rng)


class _ChaosFitter(Fitter):
    def __init__(self, method: PCE, data: TrainingData, rng: np.random.Generator) -> None:
        self._data, self._chooser, count = (
            data,
            TermChooser.shared(method, data, rng),
            len(data.sites),
        )
        self._choice = self._chooser.on(np.arange(count))
        size = len(self._choice.fit.expansion.indices)
        determined = min(factor.shape[1] for factor in self._choice.projector.inverse_factors)
        if method.solver == "ols" and method.degree is not None and determined < size:
            raise InputError(
                f'solver="ols" cannot determine the {size} terms of degree '
                f"{method.degree} from these {count} distinct runs. Lower the degree, or leave the "
                "solver out."
            )

    def hopeful_residuals(self) -> Float[np.ndarray, "s m"]:
        fit = self._choice.fit
        return np.asarray(fit.residuals / np.maximum(1 - fit.leverage, 1e-8))

    def predict(self, train: Rows, test: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Variances are in units of the error variance."""
        choice, block = self._chooser.on(train), self._data.block
        terms, factors = choice.fit.expansion, choice.projector.inverse_factors
        parts = [
            (part.T @ terms.coefficients, 1 + polynomials.leverages(factors, part)[:, block])
            for _, part in column_stream(terms, self._data.sites[test])()
        ]
        mean, variance = (np.concatenate(pieces) for pieces in zip(*parts, strict=True))
        return mean, variance

    def surrogate(self, held_out: HeldOut | None) -> PolynomialChaos:
        data, ((expansion, scatter, residuals, *_), projector, selections, tail_error) = (
            self._data,
            self._choice,
        )
        squared_error = np.full(len(scatter.output), np.nan)
        unseen = np.full(len(scatter.output), float(data.needs_wide_intervals))
        if held_out is not None:
            residuals = held_out.residuals
            squared_error = np.mean(residuals**2, axis=0) + tail_error + scatter.within
            validated = held_out.surprise() * widening(len(residuals))
            unseen = np.maximum(unseen, scatter.relative(validated - scatter.error))
        return PolynomialChaos(
            inputs=data.inputs,
            expansion=expansion,
            region=with_levels(data, expansion),
            projector=projector,
            scatter=scatter,
            unseen=unseen,
            loadings=shared_loadings(np.asarray(residuals)),
            solvers=tuple(selection.solver for selection in selections),
            output_names=data.output_names,
            notes=data.notes + _inference_doubts(expansion, data),
            **data.errors(squared_error),
        )


def with_levels(data: TrainingData, expansion: Expansion) -> Region:
    """A polynomial that needs every level of a column has nothing left to check it in between."""
    degrees, marginals = expansion.indices.max(axis=0), data.inputs.marginals
    spent = [
        isinstance(m, Discrete) and k == len(m.values) - 1
        for m, k in zip(marginals, degrees, strict=True)
    ]
    return data.region.known_only_at(data.inputs, np.flatnonzero(spent).tolist())


def _inference_doubts(expansion: Expansion, data: TrainingData) -> tuple[str, ...]:
    """Inferred inputs should spread the surrogate's output as the runs themselves do."""
    # A few runs are no check on inputs that came from a much longer table.
    if not data.inferred or data.is_element or 4 * len(data.y) < (data.inputs.table_rows or 0):
        return ()
    coefficients = expansion.coefficients.reshape(len(expansion.indices), -1)
    runs = data.population[:: len(data.population) // 4096 + 1]
    at_runs, at_draws = (
        np.concatenate([part.T @ coefficients for _, part in column_stream(expansion, x)()])
        .var(axis=0)
        .sum()
        for x in (runs, sample(data.inputs, 4096, key=0))
    )
    if len(expansion.indices) == 1 or at_runs / 1.7 <= at_draws <= 1.7 * at_runs:
        return ()
    doubt = (
        f"The output's variance is {at_draws:.3g} under the inferred inputs, but {at_runs:.3g} "
        "over the runs. Predictions are unaffected, but give the inputs yourself before trusting "
        "moments, indices or Monte Carlo."
    )
    return (warn(doubt),)
