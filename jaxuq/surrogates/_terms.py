"""From runs to the terms of an expansion, repeatably on any subset of them."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxuq import polynomials
from jaxuq._core.arrays import Array
from jaxuq._core.errors import InputError
from jaxuq.inputs import is_constant

from ._expansion import Expansion, Fit, Projector, column_stream
from ._probes import probe_points
from ._sites import column_order
from ._steps import Steps
from ._tails import NEXT_DEGREES, settle_tails
from ._training import TrainingData
from ._validation import Rows, principal_parts

if TYPE_CHECKING:
    from ._pce import PCE

# Terms are chosen on at most this many runs, and then fitted to all.
_MOST_SELECTION_RUNS = 10_000
MOST_SHARED_TARGETS = 16
_MOST_SLOPES = 400
# The selector's constant term is 1 in every row. A slope reaches it as a run this many steps along
# the tangent, with a weight so small that nothing but the slope is left of it.
_LEVER = 2.0**10
_BALANCED_DEGREE = 3

Noise = Float[np.ndarray, " s"] | None


class _Basis(NamedTuple):
    families: polynomials.Families
    probes: polynomials.Probes | None
    steps: Steps | None


class Choice(NamedTuple):
    fit: Fit
    projector: Projector
    selections: list[polynomials.Selection]
    tail_error: Float[np.ndarray, " m"]


class TermChooser:
    def __init__(self, method: "PCE", data: TrainingData, rng: np.random.Generator) -> None:
        count, width = data.sites.shape
        self.method, self.data = method, data
        self.y, self.order = data.means, column_order(data.sites)
        self.block, self._rank = data.block, rng.permutation(count)
        self._choices: dict[bytes, Choice] = {}
        self._per_site = 1 + len(data.along)
        if len(data.along) > _MOST_SLOPES:
            raise InputError(
                f"Polynomials take the gradients of at most {_MOST_SLOPES} inputs, not "
                f"{len(data.along):,}. Hold those with the smallest gradients constant."
            )
        affordable = 2**24 // (width * np.clip(count * self._per_site, 1024, _MOST_SELECTION_RUNS))
        degree = int(np.clip(affordable, 4, 32) if method.degree is None else method.degree)
        points = probe_points(data.inputs, data.sites, self.order)
        # A skewed column may act through its value or its logarithm, so both are tried.
        self._skewed = list(map(polynomials.is_skewed, data.inputs.marginals))
        scales = [False, True] if any(self._skewed) else [False]
        self._degree, self._bases = degree, []
        for compress in scales:
            families = polynomials.families(data.inputs, degree + NEXT_DEGREES, compress)
            unusable = np.argwhere(~np.isfinite(families.germs(data.sites)))
            if len(unusable) and compress:
                break
            for column, site in unusable[:1]:
                raise InputError(
                    f"Input {data.inputs.names[column]!r} is {data.sites[site, column]} in row "
                    f"{np.flatnonzero(data.site_of_row == site)[0]} (counting from 0), which its "
                    "distribution cannot give."
                )
            tables = [] if points is None else [self._table(families, part) for part in points]
            if all(np.isfinite(table).all() for table in tables) or not compress:
                probes, steps = polynomials.Probes(*tables) if tables else None, None
                if data.slopes is not None:
                    steps = Steps.of(families, data.sites, data.along)
                    steps = steps.balanced(families, data.sites, _BALANCED_DEGREE)
                self._bases.append(_Basis(families, probes, steps))

    @classmethod
    def shared(cls, method: "PCE", data: TrainingData, rng: np.random.Generator) -> "TermChooser":
        if method not in data.memo:
            data.memo[method] = cls(method, data, rng)
        return data.memo[method]

    def subset(self, rows: Rows) -> Rows:
        return np.sort(rows[np.argsort(self._rank[rows])][: _MOST_SELECTION_RUNS // self._per_site])

    def table(
        self, families: polynomials.Families, x: Float[np.ndarray, "n d"], steps: Steps | None
    ) -> Float[Array, "rows _"]:
        return (
            families.table(families.germs(x)) if steps is None else steps.table(families, x, _LEVER)
        )

    def weights(self, noise: Noise, rows: Rows) -> Float[np.ndarray, " _"]:
        """Of the columns of `table`, with mean 1."""
        if noise is not None:
            return 1 / (noise[rows] * np.mean(1 / noise[rows]))
        weights = np.tile([1] + [_LEVER**-2] * len(self.data.along), len(rows))
        return weights / weights.mean()

    def _table(
        self,
        families: polynomials.Families,
        x: Float[np.ndarray, "n d"],
        steps: Steps | None = None,
    ) -> Float[np.ndarray, "rows _"]:
        table = self.table(families, x, steps)
        table = table.reshape(-1, x.shape[1], table.shape[1])
        # A value this large rules a term out anyway, and products must stay finite.
        return np.clip(table[:, self.order].reshape(-1, table.shape[2]), -1e20, 1e20)

    def choose(
        self,
        rows: Rows,
        site_of_row: Rows,
        y: Float[np.ndarray, "n *out"],
        noise: Noise = None,
        gradients: Float[np.ndarray, "n d m"] | None = None,
    ) -> Choice:
        """The terms that these sites select, fitted to `y`, their rows' outputs.

        The `noise` of each site weighs it, in the selection alone.
        """
        subset = self.subset(rows)
        options = [
            (basis, self._select(basis, subset, self.weights(noise, subset)))
            for basis in self._bases
        ]
        basis, selections = min(options, key=lambda option: sum(map(self._risk, option[1])))
        families, steps = basis.families, basis.steps and basis.steps.take(rows)
        constant = np.zeros((1, len(self.data.inputs)), np.int8)
        indices = polynomials.union(constant, *(selection.indices for selection in selections))
        top, unsolved = max(int(indices.max()), 1), np.zeros((len(indices), 0))
        expansion = Expansion(
            families.up_to(top), indices, polynomials.factors_of(indices), unsolved
        )
        sites = self.data.sites[rows]
        columns = column_stream(expansion, sites, steps)
        factors, penalties = [], []
        for selection in selections:
            own = polynomials.positions(selection.indices, indices)
            given = np.zeros((0, len(own))) if selection.penalty is None else selection.penalty
            penalty = np.zeros((len(given), len(indices)))
            penalty[:, own] = given
            wanted = np.isin(np.arange(len(indices)), [0, *own])
            factors.append(polynomials.inverse_factor(columns, wanted, penalty))
            penalties.append(penalty)
        projector = Projector(
            sites, site_of_row, tuple(factors), tuple(penalties), self.block, steps
        )
        solved = projector.fit(expansion, y, gradients)
        reaching = families.up_to(top + NEXT_DEGREES)
        # A fixed degree asks for a polynomial.
        expansion, tail_error = settle_tails(
            solved, reaching, projector, self.y[rows], self.data, self.method.degree is None
        )
        return Choice(
            solved._replace(expansion=expansion),
            projector,
            selections,
            tail_error,
        )

    def _risk(self, selection: polynomials.Selection) -> float:
        """A high degree in a skewed column swings between its far runs more than scores show."""
        return selection.score + 0.1 * selection.indices[:, self._skewed].max(initial=0)

    def caps(self, families: polynomials.Families, rows: Rows) -> Int[np.ndarray, " d"]:
        """A column of k distinct values determines degrees up to k - 1, or 2 k - 1 with slopes."""
        x = self.data.sites[rows]
        steps = np.diff(np.sort(x, axis=0), axis=0) > 1e-12 * np.ptp(x, axis=0)
        levels = steps.sum(axis=0) * ~is_constant(x)
        levels[self.data.along] += levels[self.data.along] + 1
        return np.minimum(np.minimum(families.max_degree, self._degree), levels)

    def _select(
        self, basis: _Basis, rows: Rows, weights: Float[np.ndarray, " n"]
    ) -> list[polynomials.Selection]:
        method, x, caps = self.method, self.data.sites[rows], self.caps(basis.families, rows)
        options = tuple(caps[self.order].tolist()), method.q, method.max_interaction, method.solver
        steps = basis.steps and basis.steps.take(rows)
        table, selections = self._table(basis.families, x, steps), []
        for block in range(self.block.max() + 1):
            targets, negligible = self.targets(rows, block, steps)
            criterion = polynomials.Criterion(method.criterion, negligible)
            selector = polynomials.Selector(
                table,
                basis.probes,
                targets,
                int((caps > 0).sum()),
                criterion,
                weights,
                self._per_site,
            )
            search = polynomials.Search(selector, *options)
            found = (
                search.adaptively() if method.degree is None else search.within(int(method.degree))
            )
            back = np.argsort(self.order)
            core = None if found.core is None else found.core[:, back]
            selections.append(found._replace(indices=found.indices[:, back], core=core))
        return selections

    def targets(
        self, rows: Rows, block: int, steps: Steps | None = None
    ) -> tuple[Float[np.ndarray, "r _"], float]:
        y, one_unit = self.y[rows][:, self.block == block], self.data.given_block is not None
        if steps is None or self.data.slopes is None:
            return _standardised(y, one_unit)
        y = np.asarray(steps.rows(y, self.data.slopes[rows][..., self.block == block]))
        targets, negligible = _standardised(y, one_unit, steps.per_site)
        return np.asarray(steps.levered(targets, _LEVER)), negligible * steps.per_site

    def on(self, rows: Rows) -> Choice:
        """The choice of these sites alone."""
        if (key := rows.tobytes()) not in self._choices:
            whole, data = len(rows) == len(self.y), self.data
            site, y = (data.site_of_row, data.y) if whole else (np.arange(len(rows)), self.y[rows])
            slopes = data.gradients if whole or data.slopes is None else data.slopes[rows]
            self._choices[key] = self.choose(rows, site, y, gradients=slopes)
        return self._choices[key]


def _standardised(
    y: Float[np.ndarray, "n m"], one_unit: bool, stride: int = 1
) -> tuple[Float[np.ndarray, "r n"], float]:
    """Standardised outputs, compressed if many, and the sum of squares that is mere rounding.

    One row in `stride` holds values. The others hold slopes, which are scaled but not centred.
    """
    varying = y[:, ~is_constant(y[::stride])]
    if not varying.size:
        return np.zeros((1, len(y))), 1.0
    varying = varying / abs(varying).max(axis=None if one_unit else 0)
    std = varying[::stride].std(axis=0)
    std = np.full(len(std), np.mean(std**2) ** 0.5) if one_unit else std
    varying[::stride] -= varying[::stride].mean(axis=0)
    targets = (varying / std).T
    if len(targets) > 1:
        targets = principal_parts(targets, MOST_SHARED_TARGETS, 1e-24).T
    rounding = np.maximum(1e-25, (np.finfo(float).eps / std) ** 2).sum()
    return np.ascontiguousarray(targets), float(len(y) * rounding)
