"""The partition into cells of equal probability, with the most influential input cut first."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxuq import polynomials
from jaxuq._core.arrays import snapped
from jaxuq._core.errors import InputError, check_count, warn

from .._pce import PCE
from .._terms import TermChooser
from ._cuts import Cut
from ._edges import at_border
from ._nodes import Domain, Node
from ._separation import across

Splits = int | Sequence[int] | Mapping[str, int]
_MOST_CELLS = 4096
# The half-width of a border at which the model breaks, in standard deviations of its input.
_SHARP = 1e-8


def check_splits(splits: Any) -> None:
    counts = (
        list(splits.values()) if isinstance(splits, Mapping) else np.ravel(np.array(splits, object))
    )
    if not len(counts) or isinstance(splits, str):
        raise InputError(f"splits must be counts of cells such as (3, 3), not {splits!r}.")
    if math.prod(check_count("Each of splits", count) for count in counts) > _MOST_CELLS:
        raise InputError(f"splits={splits!r} asks for more than {_MOST_CELLS:,} elements.")


def _influence(domain: Domain) -> Float[np.ndarray, " d"]:
    """Total Sobol indices, from a quick PCE."""
    data = domain.data.changed(noise=None)
    chooser = TermChooser(PCE(solver="omp"), data, np.random.default_rng(domain.seed))
    terms = chooser.on(np.sort(np.argsort(domain.rank)[:1000])).fit.expansion
    coefficients = terms.coefficients.reshape(len(terms.indices), -1) * data.importance
    return np.sum(polynomials.partial_variances(terms.indices, coefficients, False)[2], axis=1)


def _counts(domain: Domain, splits: Splits) -> list[tuple[int, int]]:
    """Each input's column and number of segments, in the order of their influence."""
    inputs, influence = domain.data.inputs, _influence(domain).round(9)
    columns = sorted(domain.coordinates.columns.tolist(), key=lambda column: -influence[column])
    if isinstance(splits, Mapping):
        given = {inputs.index(name): count for name, count in splits.items()}
    elif not np.ndim(splits):
        given = _shared_out(int(splits), columns, influence)  # type: ignore[arg-type]
    elif len(counts := list(splits)) > len(inputs):  # type: ignore[arg-type]
        raise InputError(f"splits has {len(counts)} counts, but there are {len(inputs)} inputs.")
    else:
        given = dict(
            enumerate(counts) if len(counts) == len(inputs) else zip(columns, counts, strict=False)
        )
    return [(column, int(given.get(column, 1))) for column in columns]


def _shared_out(cells: int, columns: list[int], influence: np.ndarray) -> dict[int, int]:
    """Each prime factor, largest first, goes to the input with most influence for a segment."""
    factors, counts = [], dict.fromkeys(columns, 1)
    while cells > 1:
        factors.append(next(prime for prime in range(2, cells + 1) if cells % prime == 0))
        cells //= factors[-1]
    for factor in factors[::-1]:
        counts[max(columns, key=lambda c: (influence[c] + 1e-9) / counts[c] ** 2)] *= factor
    return counts


def regular_leaves(
    domain: Domain, splits: Splits, least: int
) -> tuple[list[Node], tuple[str, ...]]:
    inputs, borders, cells = domain.data.inputs, [], 1
    for column, count in _counts(domain, splits):
        x = np.repeat(domain.data.sites[:1], count - 1, axis=0)
        x[:, column] = inputs.marginals[column].quantile(np.arange(1, count) / count)
        axis = domain.coordinates.columns.tolist().index(column)
        borders.append((axis, np.unique(snapped(domain.coordinates(x)[axis]))))
        cells *= count
    leaves = _divide(domain.root(), borders, least)
    if len(leaves) == cells:
        return leaves, ()
    merged = (
        f"An element needs at least {least} distinct runs, so {cells} cells were merged into "
        f"{len(leaves)}."
    )
    return leaves, (warn(merged),)


def _divide(node: Node, borders: list[tuple[int, np.ndarray]], least: int) -> list[Node]:
    if not borders:
        return [node]
    (axis, positions), *later = borders
    below = np.sort(node.domain.z[axis, node.own]).searchsorted(positions, "right")
    positions = positions[(below >= least) & (below <= len(node.own) - least)]
    if not len(positions):
        return _divide(node, later, least)
    middle = len(positions) // 2
    sides = node.split(_border(node, axis, positions[middle], least))
    rest = positions[:middle], positions[middle + 1 :]
    return [
        leaf
        for side, own in zip(sides, rest, strict=True)
        for leaf in _divide(side, [(axis, own), *later], least)
    ]


def _border(node: Node, axis: int, position: float, least: int) -> Cut:
    z, rows = node.domain.z, node.shuffled()
    gap = across(z[:, node.own], z[axis, node.own] > position, axis)
    assert gap is not None
    if (z[axis, node.own] == position).any():  # on a level of a discrete input, or of a grid
        position = -np.divide(*gap.rows.mean(axis=0))
    sharp = Cut.across(axis, len(z), position, _SHARP / 2)
    cut = at_border(z[:, rows], node.domain.y[rows], sharp, least)
    return cut._replace(gap=gap) if cut else node.smooth_cut(axis, position)
