"""Polynomial chaos by projection: a grid to run, and the fit to those runs."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Float, Int

from jaxuq import polynomials
from jaxuq._core.errors import InputError, check_choice, check_count, warn
from jaxuq.inputs import Inputs, check_inputs

from ._base import Method
from ._chaos import PolynomialChaos
from ._expansion import Expansion, Scatter
from ._pce import with_levels
from ._quadrature import Quadrature
from ._training import TrainingData
from ._validation import shared_loadings

_MOST_POINTS = 200_000
_MOST_ENTRIES = 2**24
# How far rounding may move a row from its point, in standard deviations of each input.
_TOLERANCE = 3e-3


@dataclass(frozen=True)
class Projection(Method):
    """Polynomial chaos by quadrature, for a smooth model that you can run where you like.

    Run the model at `points(inputs)`, and fit to those runs. A "gauss" grid gives every term up
    to `degree` in each input, and a "sparse" one every term up to that total degree. By default
    the smaller grid is taken. No run may fail, and kinks or noise are served better by `PCE`.
    """

    degree: int
    grid: Literal["gauss", "sparse"] | None = None

    sets_points = True

    def __post_init__(self) -> None:
        polynomials.check_truncation(check_count("degree", self.degree), 1.0, None)
        check_choice("grid", self.grid, ["gauss", "sparse", None])

    def points(self, inputs: Inputs) -> Float[np.ndarray, "n d"]:
        """Where to run the model."""
        return self._plan(inputs)[0].points

    def _plan(self, inputs: Inputs) -> tuple[polynomials.Grid, polynomials.Families]:
        check_inputs(inputs)
        if inputs.copula is not None:
            raise InputError(
                "A grid integrates over independent inputs, and these have a copula. Use uq.PCE(), "
                "or project f(inputs.from_normal(u)) under standard normal inputs u."
            )
        degree = int(self.degree)
        families = polynomials.families(inputs, degree + 1)
        caps = np.minimum(families.max_degree, degree).tolist()
        if not any(caps):
            raise InputError("Every input is constant, so there is nothing to project on.")
        kinds = [self.grid] if self.grid else ["gauss", "sparse"]
        size, kind = min((polynomials.grid_size(caps, degree, k == "sparse"), k) for k in kinds)
        if size > (most := min(_MOST_POINTS, _MOST_ENTRIES // len(inputs))):
            count = f"{size:,}" if size < 10**15 else "over 1e15"
            raise InputError(
                f"A {kind} grid of degree {degree} in {len(inputs)} inputs has {count} points, and "
                f"the limit is {most:,}. Lower the degree{', leave grid out' * bool(self.grid)}, "
                "or use uq.PCE() on a sample."
            )
        with np.errstate(over="ignore"):
            grid = polynomials.grid(families, inputs, degree, kind == "sparse")
        for column in np.flatnonzero(~(abs(grid.points) < 1e100).all(axis=0))[:1]:
            raise InputError(
                f"The tails of {inputs.names[column]!r} put the nodes of degree {degree} beyond "
                "1e100. Lower the degree."
            )
        return grid, families

    def fit(self, data: TrainingData, validate: bool, rng: np.random.Generator) -> PolynomialChaos:
        if data.inferred:
            raise InputError("Projection needs the inputs that its points were made for, not None.")
        if data.noise is not None:
            raise InputError(
                "Projection has fixed weights, so it cannot use noise_variance. Use "
                "uq.StochasticKriging()."
            )
        grid, families = self._plan(data.inputs)
        point = self._point_of_row(data, grid.points, families)
        # The sites' own order is set by the data, and not by the order of rows or columns.
        order = point[np.argsort(data.site_of_row, kind="stable")]
        order = order[np.sort(np.unique(order, return_index=True)[1])]
        quadrature = Quadrature.of(grid, point, order, families.max_degree > grid.degree)
        factors = polynomials.factors_of(grid.indices)
        terms = Expansion(families.up_to(grid.degree), grid.indices, factors, np.zeros(0))
        expansion, scatter = quadrature.fit(terms, data.y)
        squared_error = np.asarray(2 * scatter.error + scatter.within)
        last = np.asarray(quadrature.last_terms(expansion))
        largest = np.argsort(-scatter.relative(last**2).sum(axis=1), kind="stable")
        return PolynomialChaos(
            inputs=data.inputs,
            expansion=expansion,
            region=with_levels(data, expansion).covering(data.inputs),
            projector=quadrature,
            scatter=scatter,
            unseen=np.zeros(len(squared_error)),
            loadings=shared_loadings(last[largest]),
            solvers=("sparse grid" if grid.sparse else "Gauss grid",),
            output_names=data.output_names,
            notes=data.notes + self._doubts(scatter),
            **data.errors(squared_error + (0 if validate else np.nan), scatter.output),
        )

    def _doubts(self, scatter: Scatter) -> tuple[str, ...]:
        if not scatter.output.any():
            doubt = "Every run gives the same output, so model.error is 0 whatever lies in between."
        elif (error := 2 * scatter.error.sum() / scatter.output.sum()) >= 1:
            doubt = f"{self} has not converged: its error may be {error:.2g} times the variance."
        else:
            return ()
        return (warn(f"{doubt} Raise the degree, or use uq.PCE() on a sample."),)

    def _point_of_row(
        self, data: TrainingData, points: Float[np.ndarray, "s d"], families: polynomials.Families
    ) -> Int[np.ndarray, " n"]:
        from scipy.spatial import KDTree

        spread = np.where(families.max_degree > 0, families.b[0], np.inf)
        wanted, given = (np.asarray(families.germs(x).T / spread) for x in (points, data.sites))
        tree = KDTree(wanted, balanced_tree=False)
        _, nearest = tree.query(np.nan_to_num(given), p=np.inf, distance_upper_bound=_TOLERANCE)
        point = nearest[data.site_of_row]
        if len(foreign := np.flatnonzero(point == len(points))):
            site = data.site_of_row[foreign[0]]
            off = np.flatnonzero(np.min(abs(wanted - given[site]), axis=0) >= _TOLERANCE)
            cause = "".join(
                f": no node has {data.inputs.names[c]!r} at {data.sites[site, c]}" for c in off[:1]
            )
            raise InputError(
                f"Row {foreign[0]} (counting from 0) is not a point of {self}{cause}. "
                f"{len(foreign)} of {len(point)} rows are affected. Use points(inputs) of the same "
                "method and inputs, with all their digits, or fit other runs with uq.PCE()."
            )
        if len(missing := np.setdiff1d(np.arange(len(points)), point)):
            raise InputError(
                f"x lacks {len(missing)} of the {len(points)} points of {self}, first row "
                f"{missing[0]} of points(inputs), which is {points[missing[0]].tolist()}. Run "
                "those too, or fit what you have with uq.PCE()."
            )
        return point
