"""The polynomial chaos method: its options, and the assembly of a fitted surrogate."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from jaxuq import polynomials
from jaxuq._core.errors import InputError, check_choice, warn
from jaxuq.design import sample
from jaxuq.inputs import Discrete

from ._base import Method
from ._chaos import PolynomialChaos
from ._expansion import Expansion, column_stream
from ._region import Region
from ._terms import TermChooser
from ._training import TrainingData
from ._validation import cross_validate, shared_loadings, widening


@dataclass(frozen=True)
class PCE(Method):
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

    def __post_init__(self) -> None:
        polynomials.check_truncation(self.degree, self.q, self.max_interaction)
        check_choice("solver", self.solver, ["lar", "omp", "ols", None])
        check_choice("criterion", self.criterion, ["loo", "bic"])

    def fit(self, data: TrainingData, validate: bool, rng: np.random.Generator) -> PolynomialChaos:
        count = len(data.sites)
        chooser = TermChooser(self, data, rng)
        solved, projector, solvers, tail_error = chooser.choose(
            np.arange(count), data.site_of_row, data.y
        )
        expansion, scatter, residuals = solved
        size = len(expansion.indices)
        determined = min(factor.shape[1] for factor in projector.inverse_factors)
        if self.solver == "ols" and self.degree is not None and determined < size:
            raise InputError(
                f'solver="ols" cannot determine the {size} terms of degree '
                f"{self.degree} from these {count} distinct runs. Lower the degree, or leave the "
                "solver out."
            )
        squared_error = np.full(len(scatter.output), np.nan)
        # A handful of runs can agree with a wrong model by luck, in validation too.
        unseen = np.full(len(scatter.output), 1.0 if data.too_few and count < 10 else 0.0)
        if validate:
            residuals, weights = cross_validate(chooser.predict, data.sites, chooser.y, rng)
            squared_error = np.mean(residuals**2, axis=0) + tail_error + scatter.within
            validated = np.mean(residuals**2 / weights, axis=0) * widening(len(residuals))
            unseen = np.maximum(unseen, scatter.relative(validated - scatter.error))
        return PolynomialChaos(
            inputs=data.inputs,
            expansion=expansion,
            error=squared_error.sum() / (scatter.output.sum() or np.inf),
            output_errors=scatter.relative(squared_error).reshape(data.y.shape[1:]),
            region=_with_levels(data, expansion),
            projector=projector,
            scatter=scatter,
            unseen=unseen,
            loadings=shared_loadings(np.asarray(residuals)),
            solvers=solvers,
            output_names=data.output_names,
            notes=data.notes + (_inference_doubts(expansion, data) if data.inferred else ()),
        )


def _with_levels(data: TrainingData, expansion: Expansion) -> Region:
    """A polynomial that needs every level of a column has nothing left to check it in between."""
    degrees = expansion.indices.max(axis=0)
    levels = tuple(
        (np.asarray(column), marginal.values)
        for column, marginal in enumerate(data.inputs.marginals)
        if isinstance(marginal, Discrete) and 0 < degrees[column] == len(marginal.values) - 1
    )
    return replace(data.region, levels=levels)


def _inference_doubts(expansion: Expansion, data: TrainingData) -> tuple[str, ...]:
    """Inferred inputs should spread the surrogate's output as the runs themselves do."""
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
