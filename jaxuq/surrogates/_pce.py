"""The polynomial chaos method: from runs to chosen terms, and from there to an expansion."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Float, Int

from jaxuq import polynomials
from jaxuq._core.errors import InputError, check_choice
from jaxuq.inputs import is_constant

from ._base import Method
from ._chaos import PolynomialChaos
from ._expansion import Expansion, Projector, column_stream
from ._training import TrainingData, site_means
from ._validation import Rows, cross_validate, principal_parts, shared_loadings, widening

# Terms are chosen on at most this many runs, and then fitted to all.
_MOST_SELECTION_RUNS = 10_000
_MOST_SEPARATE_OUTPUTS = 8
_MOST_SHARED_TARGETS = 16


@dataclass(frozen=True)
class PCE(Method):
    """Sparse polynomial chaos: the choice for smooth models, with exact moments and indices.

    With no `degree`, the candidate terms grow around those that the data select. With one, they
    are all terms of q-norm at most `degree` in at most `max_interaction` inputs. `solver` is
    "lar", "omp" or "ols"; by default each is tried, and with no `degree` ridge regression too.
    `criterion` is corrected leave-one-out ("loo") or "bic". It converges slowly on kinks and
    jumps, which `model.error` will show.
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
        y = np.asarray(site_means(data.y.reshape(len(data.y), -1), data.site_of_row, count))
        problem = _Problem(self, data, y, rng.permutation(count))
        terms, projector, solvers = problem.choose_terms(np.arange(count), data.site_of_row)
        determined = min(factor.shape[1] for factor in projector.inverse_factors)
        if self.solver == "ols" and self.degree is not None and determined < len(terms.indices):
            raise InputError(
                f'solver="ols" cannot determine the {len(terms.indices)} terms of degree '
                f"{self.degree} from these {count} distinct runs. Lower the degree, or leave the "
                "solver out."
            )
        expansion, scatter, residuals = projector.fit(terms, data.y)
        variance = np.where(scatter.output > 0, scatter.output, np.inf)
        squared_error = np.full(len(variance), np.nan)
        # A handful of runs can agree with a wrong model by luck, in validation too.
        unseen = np.full(len(variance), 1.0 if data.too_few and count < 10 else 0.0)
        if validate:
            residuals, weights = cross_validate(problem.predict, y, rng)
            squared_error = np.mean(residuals**2, axis=0) + scatter.within
            missed = (
                np.mean(residuals**2 / weights, axis=0) * widening(len(residuals)) - scatter.error
            )
            unseen = np.maximum(unseen, missed / variance)
        return PolynomialChaos(
            inputs=data.inputs,
            expansion=expansion,
            error=squared_error.sum() / (scatter.output.sum() or np.inf),
            output_errors=(squared_error / variance).reshape(data.y.shape[1:]),
            region=data.region,
            projector=projector,
            scatter=scatter,
            unseen=unseen,
            loadings=shared_loadings(np.asarray(residuals)),
            solvers=solvers,
            output_names=data.output_names,
            notes=data.notes,
        )


class _Problem:
    """One data set, on any subset of whose sites the whole fit can be repeated."""

    def __init__(
        self,
        method: PCE,
        data: TrainingData,
        y: Float[np.ndarray, "s m"],
        rank: Int[np.ndarray, " s"],
    ) -> None:
        self.method, self.data, self.y, self.rank = method, data, y, rank
        width = len(data.inputs)
        adaptive_degree = int(np.clip(1024 // width, 4, 32))
        degree = adaptive_degree if method.degree is None else int(method.degree)
        self.families = polynomials.families(data.inputs, degree)
        unusable = np.argwhere(~np.isfinite(self.families.germs(data.sites)))
        for column, site in unusable[:1]:
            row = np.flatnonzero(data.site_of_row == site)[0]
            raise InputError(
                f"Input {data.inputs.names[column]!r} is {data.sites[site, column]} in row {row} "
                "(counting from 0), which its distribution cannot give."
            )
        self.block = _blocks(y)
        # Terms are chosen with the inputs in an order set by the data, since ties and draws
        # would otherwise make the fit depend on the order of the columns.
        self.order = np.lexsort(data.sites.argsort(axis=0, kind="stable")[:16])
        self.probes = None
        if data.inputs.copula is not None:
            count = min(max(len(y), 256), 4096)
            u = np.random.default_rng(0).standard_normal((2, count, width))
            ordered = data.inputs.subset([data.inputs.names[column] for column in self.order])
            draws = ordered.from_normal(u * [[[1]], [[1 + 0.6 / width**0.5]]])
            draws = draws[..., np.argsort(self.order)]
            self.probes = polynomials.Probes(*map(self._table, draws))

    def _table(self, x: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "rows n"]:
        table = self.families.table(self.families.germs(x)).reshape(-1, *x.T.shape)
        return np.asarray(table[:, self.order].reshape(-1, len(x)))

    def choose_terms(
        self, rows: Rows, site_of_row: Rows
    ) -> tuple[Expansion, Projector, tuple[str, ...]]:
        """The terms that these sites select, least squares on them, and each block's solver."""
        selections = self._select(np.sort(rows[np.argsort(self.rank[rows])][:_MOST_SELECTION_RUNS]))
        constant = np.zeros((1, len(self.data.inputs)), np.int8)
        indices = polynomials.union(constant, *(selection.indices for selection in selections))
        families = self.families.up_to(max(int(indices.max()), 1))
        expansion = Expansion(
            families, indices, polynomials.factors_of(indices), np.zeros((len(indices), 0))
        )
        sites, keys = self.data.sites[rows], polynomials.keys(indices)
        columns, order = column_stream(expansion, sites), np.argsort(keys)
        factors, penalties = [], []
        for selection in selections:
            own = order[keys[order].searchsorted(polynomials.keys(selection.indices))]
            given = np.zeros((0, len(own))) if selection.penalty is None else selection.penalty
            penalty = np.zeros((len(given), len(indices)))
            penalty[:, own] = given
            wanted = np.isin(np.arange(len(indices)), [0, *own])
            factors.append(polynomials.inverse_factor(columns, wanted, penalty))
            penalties.append(penalty)
        projector = Projector(sites, site_of_row, tuple(factors), tuple(penalties), self.block)
        return expansion, projector, tuple(selection.solver for selection in selections)

    def _select(self, rows: Rows) -> list[polynomials.Selection]:
        method = self.method
        x = self.data.sites[rows]
        # A column of k distinct values determines degrees up to k - 1.
        ordered = np.sort(x, axis=0)
        steps = np.diff(ordered, axis=0) > 1e-12 * np.ptp(x, axis=0)
        caps = np.minimum(self.families.max_degree, steps.sum(axis=0) * ~is_constant(x))
        table, selections = self._table(x), []
        options = tuple(caps[self.order].tolist()), method.q, method.max_interaction, method.solver
        for block in range(self.block.max() + 1):
            targets, negligible = _targets(self.y[rows][:, self.block == block])
            criterion = polynomials.Criterion(method.criterion, negligible)
            selector = polynomials.Selector(
                table, self.probes, targets, int((caps > 0).sum()), criterion
            )
            search = polynomials.Search(selector, *options)
            degree = method.degree
            selections.append(search.adaptively() if degree is None else search.within(int(degree)))
        return [s._replace(indices=s.indices[:, np.argsort(self.order)]) for s in selections]

    def predict(
        self, train: Rows, test: Rows
    ) -> tuple[Float[np.ndarray, "t m"], Float[np.ndarray, "t m"]]:
        """Means, and variances in units of the error variance, of a fresh fit on `train`."""
        terms, projector, _ = self.choose_terms(train, np.arange(len(train)))
        coefficients = projector.fit(terms, self.y[train])[0].coefficients
        factors = projector.inverse_factors
        parts = [
            (part.T @ coefficients, 1 + polynomials.leverages(factors, part)[:, self.block])
            for _, part in column_stream(terms, self.data.sites[test])()
        ]
        mean, variance = (np.concatenate(pieces) for pieces in zip(*parts, strict=True))
        return mean, variance


def _blocks(y: Float[np.ndarray, "s m"]) -> Int[np.ndarray, " m"]:
    """Which outputs share their terms: none of a few, and those of like size among many.

    The faint, rough ends of a curve then cannot spoil its peak, nor large units drown small.
    """
    if y.shape[1] <= _MOST_SEPARATE_OUTPUTS:
        return np.arange(y.shape[1])
    spread = np.where(is_constant(y), 0, y.std(axis=0))
    if not spread.any():
        return np.zeros(y.shape[1], int)
    decades = np.log10(spread.max() / np.where(spread > 0, spread, spread.max()))
    return np.minimum(np.unique(decades // 1.5, return_inverse=True)[1], 3)


def _targets(y: Float[np.ndarray, "n m"]) -> tuple[Float[np.ndarray, "r n"], float]:
    """Standardised outputs, compressed if many, and the sum of squares that is mere rounding."""
    varying = y[:, ~is_constant(y)]
    if not varying.size:
        return np.zeros((1, len(y))), 1.0
    varying = varying / abs(varying).max(axis=0)
    std = varying.std(axis=0)
    targets = ((varying - varying.mean(axis=0)) / std).T
    if len(targets) > 1:
        targets = principal_parts(targets, _MOST_SHARED_TARGETS, 1e-24).T
    rounding = np.maximum(1e-25, (np.finfo(float).eps / std) ** 2).sum()
    return np.ascontiguousarray(targets), float(len(y) * rounding)
