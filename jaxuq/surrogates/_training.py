"""Users' runs, checked, with repeated rows gathered into sites."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxuq._core.arrays import Array, as_floats, first_bad_row, is_traced
from jaxuq._core.errors import InputError, listing, warn
from jaxuq.inputs import Constant, Discrete, Inputs, as_rows, check_inputs, is_constant

from ._region import Region, region_of


@dataclass(frozen=True)
class TrainingData:
    inputs: Inputs
    sites: Float[np.ndarray, "s d"]
    site_of_row: Int[np.ndarray, " n"]
    y: Float[np.ndarray, "n *out"]
    output_names: tuple[str, ...]
    region: Region
    too_few: bool
    notes: tuple[str, ...]


def site_means(
    values: Float[Array, "n m"], site_of_row: Int[Array, " n"], count: int
) -> Float[Array, "count m"]:
    if is_traced(values, site_of_row):
        rows = jax.ops.segment_sum(np.ones(len(values)), site_of_row, count)
        return jax.ops.segment_sum(values, site_of_row, count) / rows[:, None]
    # Around one of each site's own rows, so that equal rows give back their exact value.
    sample = np.empty((count, values.shape[1]))
    sample[site_of_row] = values
    if count == len(values):
        return sample
    deviation = np.zeros_like(sample)
    np.add.at(deviation, site_of_row, values - sample[site_of_row])
    return sample + deviation / np.bincount(site_of_row)[:, None]


def as_outputs(y: Any, rows: int) -> Float[Array, "n *out"]:
    y = as_floats("y", y)
    if y.shape[:1] != (rows,) or not y.size:
        raise InputError(
            f"y must have one row for each of the {rows} rows of x, not shape {y.shape}."
        )
    if not is_traced(y) and (bad := first_bad_row(y)):
        row, _, count = bad
        raise InputError(
            f"y is not finite in row {row} (counting from 0); {count} of {rows} rows are affected. "
            "Repeat the failed runs, or leave their rows out."
        )
    return y


def training_data(inputs: Inputs | None, x: Any, y: Any) -> TrainingData:
    if inputs is not None:
        check_inputs(inputs)
    rows, names = as_rows(x, None if inputs is None else inputs.names)
    outputs = as_outputs(y, len(rows))
    if not isinstance(outputs, np.ndarray):
        raise InputError("fit chooses terms, so it cannot be traced. model.refit(y) can be.")
    if hasattr(x, "iloc") and hasattr(y, "iloc"):
        reordered = not x.index.equals(y.index) and x.index.sort_values().equals(
            y.index.sort_values()
        )
        if reordered:
            raise InputError("x and y hold the same rows in different orders; use y.loc[x.index].")
    inferred = inputs is None
    if inputs is None:
        inputs = Inputs.from_data(rows, names)
    else:
        _check_support(inputs, rows)
    unit = _unit_coordinates(rows)
    site_of_row = _by_output(_find_sites(unit), unit, outputs)
    count = int(site_of_row.max()) + 1
    if count < 2:
        raise InputError("x holds a single distinct point, and a fit needs at least two.")
    sites = site_means(rows, site_of_row, count)

    notes = []
    constant = is_constant(rows)
    if ignored := [
        n
        for n, c in zip(names, constant, strict=True)
        if c and (inferred or not isinstance(inputs[n], Constant))
    ]:
        notes.append(warn(f"Ignoring {listing(ignored)}: constant in every run."))
    varying = int((~constant).sum())
    too_few = count <= varying + 1
    if too_few or count < 5:
        notes.append(warn(f"Too few runs: {count} distinct points for {varying} inputs."))
    if count < len(rows) and (conflicts := _conflicts(unit, outputs, site_of_row, count)):
        notes.append(
            warn(f"{conflicts} repeated points have different outputs, which is treated as noise.")
        )
    labels = _output_names(y, math.prod(outputs.shape[1:]))
    region = region_of(np.asarray(sites), inputs, inferred)
    return TrainingData(
        inputs, np.asarray(sites), site_of_row, outputs, labels, region, too_few, tuple(notes)
    )


def _output_names(y: Any, count: int) -> tuple[str, ...]:
    labels: Sequence[Any] = list(y.columns) if hasattr(y, "columns") else [getattr(y, "name", None)]
    if all(isinstance(label, str) for label in labels):
        return tuple(labels)
    return default_names(count)


def default_names(count: int) -> tuple[str, ...]:
    return ("y",) if count == 1 else tuple(f"y{i + 1}" for i in range(count))


def _check_support(inputs: Inputs, x: Float[np.ndarray, "n d"]) -> None:
    for name, marginal, column in zip(inputs.names, inputs.marginals, x.T, strict=True):
        low, high = map(float, marginal.support)
        # Room for numbers that were rounded on their way through a table.
        slack = 1e-3 * np.ptp(column) + 1e-9 * abs(column).max()
        slack += 1e-4 * abs(low) if isinstance(marginal, Constant | Discrete) else 0
        if len(beyond := np.flatnonzero((column < low - slack) | (column > high + slack))):
            raise InputError(
                f"Input {name!r} is {column[beyond[0]]} in row {beyond[0]} (counting from 0), "
                f"outside its distribution's range [{low}, {high}]. Check the order and units of "
                "the columns, or fit with wider inputs and analyse under these."
            )


def _unit_coordinates(x: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "n d"]:
    """Columns on [0, 1], with tails and decades compressed so that the bulk is resolved."""
    columns = np.array(x.T, order="C")
    for column in columns:
        low, quarter, middle, three_quarters, high = np.sort(column)[
            np.linspace(0, len(column) - 1, 5).astype(int)
        ]
        if is_constant(column):
            column[:] = 0
            continue
        if low > 0 and middle > 30 * low and high > 10 * middle:
            column[:] = np.log(column)
        else:
            column[:] = np.arcsinh((column - middle) / (three_quarters - quarter or high - low))
        column[:] = (column - column.min()) / np.ptp(column)
    return columns.T


def _find_sites(unit: Float[np.ndarray, "n d"]) -> Int[np.ndarray, " n"]:
    """Give one label to rows that coincide, or nearly."""
    n, width = unit.shape
    # So small that rows of the continuous columns would hardly ever come this close by chance.
    levels = np.count_nonzero(np.diff(np.sort(unit, axis=0), axis=0) > 1e-9, axis=0)
    continuous = max(int((levels > 2 * math.sqrt(n)).sum()), 1)
    tolerance = min(1e-4, 0.2 * (0.01 / n**2) ** (1 / continuous))
    direction = np.random.default_rng(0).uniform(1, 2, width)
    position = (unit * (direction / np.sum(direction))).sum(axis=1)
    order = np.argsort(position, kind="stable")
    position, unit = position[order], unit[order]
    # Close points are close along any direction, so only near neighbours in this order can be.
    parent = np.arange(n)
    for lag in range(1, min(n, 33)):
        near = np.flatnonzero(position[lag:] - position[:-lag] <= tolerance)
        if not len(near):
            break
        near = near[abs(unit[near + lag] - unit[near]).max(axis=1) <= tolerance]
        parent[near + lag] = near
    while not np.array_equal(grandparent := parent[parent], parent):
        parent = grandparent
    labels = np.empty(n, int)
    labels[order] = np.unique(parent, return_inverse=True)[1]
    return labels


def _by_output(
    site: Int[np.ndarray, " n"], unit: Float[np.ndarray, "n d"], y: Float[np.ndarray, "n *out"]
) -> Int[np.ndarray, " n"]:
    """Renumber sites so that validation folds depend on neither row order nor column order."""
    y = y.reshape(len(y), -1)
    keys = np.column_stack([unit.sum(axis=1).round(9), y[:, y.std(axis=0).argmax()]])
    least = np.full((site.max() + 1, 2), np.inf)
    np.minimum.at(least, site, keys)
    return np.argsort(np.lexsort(least.T))[site]


def _conflicts(
    unit: Float[np.ndarray, "n d"],
    y: Float[np.ndarray, "n *out"],
    site: Int[np.ndarray, " n"],
    count: int,
) -> int:
    """How many sites have outputs farther apart than the distance between their rows explains."""
    y = y.reshape(len(y), -1)
    offset = abs(unit - site_means(unit, site, count)[site]).sum(axis=1, keepdims=True)
    allowed = (100 * site_means(offset, site, count)[site] + 1e-7) * y.std(axis=0) + 1e-14 * abs(y)
    return len(np.unique(site[(abs(y - site_means(y, site, count)[site]) > allowed).any(axis=1)]))
