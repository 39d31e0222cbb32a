"""Choosing a vine with pyvinecopulib, and reading one that it has chosen."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxuq._core.arrays import HOST
from jaxuq._core.errors import InputError, check_type

from .._marginal import normal_score
from ._archimedean import ROTATIONS
from ._evidence import SIGNIFICANCE, dependent_groups, pair_strength
from ._gaussian import GaussianCopula
from ._generators import ClaytonPair, FrankPair, GumbelPair
from ._grid import GridPair
from ._implicit import NestedPair, TawnPair
from ._pairs import GaussianPair, Pair, StudentPair
from ._schedule import Edge

Link = tuple[Edge, Pair]

_MOST_RHO = 1 - 1e-9
_FAMILIES = {
    "gaussian": lambda p: GaussianPair(np.clip(p.item(), -_MOST_RHO, _MOST_RHO)),
    "student": lambda p: StudentPair.of(np.clip(p.item(0), -_MOST_RHO, _MOST_RHO), p.item(1)),
    "clayton": lambda p: ClaytonPair(p.item()),
    "gumbel": lambda p: GumbelPair(p.item()),
    "frank": lambda p: FrankPair(max(abs(p.item()), 1e-10)),
    "tll": GridPair.of,
    "joe": lambda p: NestedPair.of("Joe", p.item()),
    "bb1": lambda p: NestedPair.of("BB1", *p.flat),
    "bb6": lambda p: NestedPair.of("BB6", *p.flat),
    "bb7": lambda p: NestedPair.of("BB7", *p.flat),
    "bb8": lambda p: NestedPair.of("BB8", *p.flat),
    "tawn": lambda p: TawnPair(*np.maximum(p, 1e-12).flat),
}
# The others are slow to fit and to sample, and add little where smoothed pairs compete.
_SELECTED = "indep", "gaussian", "student", "clayton", "gumbel", "frank", "tll"
_LEAST_ROWS = 10
_MOST_ROWS = 20_000
_ENOUGH_ROWS = 1000
_MOST_PAIRS = 1800
_MOST_COLUMNS = 200
# Rows times pairs, which is about twenty seconds of fitting if every pair is dependent.
_BUDGET = 1_000_000
_SWEEPS = 20


class Search(NamedTuple):
    left_out: str
    parametric_method: str
    nonparametric_method: str = "constant"


# Two searches take a third as long as one over all families. Student's likelihood is slow to
# maximise, and pyvinecopulib offers no smoothed pairs where it inverts Kendall's tau instead.
PARAMETRIC = Search("tll", "itau")
SMOOTHED = Search("student", "mle")
# Quasi-random draws have little noise, so a closer fit does better.
CLOSELY_SMOOTHED = Search("student", "mle", "quadratic")


def _library() -> Any:
    try:
        import pyvinecopulib
    except ImportError as error:
        raise ImportError(f"Selecting a vine needs `pip install pyvinecopulib`: {error}.") from None
    return pyvinecopulib


def read(vinecop: Any) -> list[Link]:
    """The dependent pairs of a `pyvinecopulib.Vinecop`, in the order in which they are drawn."""
    check_type("vinecop", vinecop, _library().Vinecop, "pyvinecopulib.Vinecop.from_data(u)")
    matrix, width, trees = vinecop.matrix.astype(int) - 1, vinecop.dim, vinecop.pair_copulas
    links = []
    for place in reversed(range(width - 1)):
        first, partners = matrix[width - 1 - place, place].item(), matrix[:, place].tolist()
        for tree, pairs in enumerate(trees[: width - 1 - place]):
            bicop, second = pairs[place], partners[tree]
            if (family := bicop.family.name) == "indep":
                continue
            opposed = family == "frank" and bicop.parameters.item() < 0
            signs = ROTATIONS[90 if opposed else bicop.rotation]
            edge = Edge(first, second, tuple(partners[:tree]), signs)
            # A quarter turn also exchanges the two variables.
            pair = _FAMILIES[family](bicop.parameters)
            links.append((edge, pair.swapped() if bicop.rotation % 180 else pair))
    return links


def renumbered(links: Sequence[Link], new: Sequence[int] | Mapping[int, int]) -> list[Link]:
    def moved(edge: Edge) -> Edge:
        given = tuple(new[column] for column in edge.given)
        return dataclasses.replace(
            edge, first=new[edge.first], second=new[edge.second], given=given
        )

    return [(moved(edge), pair) for edge, pair in links]


def select(
    rows: Float[np.ndarray, "n d"], trees: int | None, searches: Sequence[Search]
) -> list[Link]:
    """A vine for each group of dependent columns."""
    if len(rows) < _LEAST_ROWS:
        raise InputError(f"A vine needs at least {_LEAST_ROWS} rows, but x has {len(rows)}.")
    # Sorted first, so that the order of the rows cannot matter.
    rng, links = np.random.default_rng(0), []
    rows = rng.permutation(rows[np.lexsort(rows.T)])[:_MOST_ROWS]
    groups = dependent_groups(rows)
    for width in map(len, groups):
        if width > _MOST_COLUMNS or _pairs(width, trees) > _MOST_PAIRS:
            most = _MOST_PAIRS // width * (width <= _MOST_COLUMNS)
            shorter = f", or keep only the lower trees with VineCopula.from_data(x, trees={most})"
            raise InputError(
                f"{width} columns depend on each other, and a vine takes at most {_MOST_PAIRS:,} "
                f'pairs of at most {_MOST_COLUMNS} columns. Use copula="gaussian"'
                f"{shorter * bool(most)}."
            )
    for group in groups:
        used = rows[: max(_BUDGET // _pairs(len(group), None), _ENOUGH_ROWS), group]
        depth = min(trees or len(group), len(group) - 1, len(used) // 2)
        links += renumbered(read(_best_fit(_untied(used, rng), depth, searches)), group)
    return links


def _pairs(width: int, trees: int | None) -> int:
    return sum(range(width)[-(trees or width) :])


def _best_fit(scores: Float[np.ndarray, "n d"], trees: int, searches: Sequence[Search]) -> Any:
    library, fits = _library(), []
    p = (scores.argsort(axis=0).argsort(axis=0) + 1) / (len(scores) + 1)
    for left_out, parametric, nonparametric in searches:
        names = [name for name in _SELECTED if name != left_out]
        controls = library.FitControlsVinecop(
            family_set=[getattr(library.BicopFamily, name) for name in names],
            parametric_method=parametric,
            nonparametric_method=nonparametric,
            selection_criterion="aic",
            trunc_lvl=trees,
            tree_criterion="custom",
            threshold=1e-9,
        )
        # Unlike Kendall's tau it sees bends, and it makes a pair independent if chance explains it.
        controls.tree_criterion_function = lambda pair, weights: pair_strength(pair)
        fits.append((library.Vinecop.from_data(p, controls), controls))
    return _completed(*min(fits, key=lambda fit: fit[0].npars - fit[0].loglik()), p)


def _completed(vine: Any, controls: Any, p: Float[np.ndarray, "n d"]) -> Any:
    """With Gaussian pairs for the independent ones, if those are beyond chance together.

    Columns with one common cause have many faint pairs, which carry much of their correlation.
    """
    library, trees = _library(), vine.pair_copulas
    families = library.BicopFamily
    faint = sum(pair.family == families.indep for tree in trees for pair in tree)
    if not faint:
        return vine
    gaussian = library.Bicop.from_family(families.gaussian)
    filled = [[gaussian if one.family == families.indep else one for one in tree] for tree in trees]
    full = library.Vinecop.from_structure(structure=vine.structure, pair_copulas=filled)
    full.fit(p, controls)
    gain = max(2 * (full.loglik(p) - vine.loglik()), 0)
    return full if HOST.chdtrc(faint, gain) < SIGNIFICANCE else vine


def _untied(rows: Float[np.ndarray, "n d"], rng: np.random.Generator) -> Float[np.ndarray, "n d"]:
    """Scores in the columns' own order, with each tie broken as the other columns suggest.

    A repeated value stands for a range of scores. Spreading it at random would weaken the
    dependence, and sampling would weaken it again. These are Gibbs draws within the ranges,
    under the Gaussian copula that allows for the ties.
    """
    starts, ends = np.empty((2, *rows.shape))
    for column, values in enumerate(rows.T):
        _, level, counts = np.unique(values, return_inverse=True, return_counts=True)
        ends[:, column] = np.cumsum(counts)[level]
        starts[:, column] = ends[:, column] - counts[level]
    low, scores, high = (HOST.ndtri(r / len(rows)) for r in (starts, (starts + ends) / 2, ends))
    if not (tied := np.flatnonzero((ends - starts > 1).any(axis=0)).tolist()):
        return scores
    # Shrunk, since draws under a nearly singular matrix could hardly move.
    correlation = 0.995 * GaussianCopula.from_data(rows).correlation + 0.005 * np.eye(len(rows.T))
    precision = np.linalg.inv(correlation)
    for column in tied * _SWEEPS:
        spread, bounds = precision[column, column] ** -0.5, (low[:, column], high[:, column])
        centre = scores[:, column] - scores @ precision[column] * spread**2
        a, b = (np.clip((bound - centre) / spread, -30, 30) for bound in bounds)
        p = rng.uniform(1e-9, 1 - 1e-9, len(rows))
        below, above = (HOST.ndtr(s * a) * (1 - p) + HOST.ndtr(s * b) * p for s in (1, -1))
        drawn = centre + spread * normal_score(below, above, HOST)
        scores[:, column] = np.clip(drawn, bounds[0] + 1e-9 * p, bounds[1] - 1e-9 * p)
    return scores
