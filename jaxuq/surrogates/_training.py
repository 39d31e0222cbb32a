"""Users' runs, checked and ready for any method."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxuq._core.arrays import Array, as_floats, first_bad_row, is_traced
from jaxuq._core.errors import InputError, listing, warn
from jaxuq.inputs import (
    FEW_LEVELS,
    Constant,
    Discrete,
    Inputs,
    as_points,
    as_rows,
    check_inputs,
    column_labels,
    is_constant,
)

from ._region import Region, region_of
from ._sites import count_conflicts, find_sites, site_means, unit_coordinates


@dataclass(frozen=True)
class TrainingData:
    inputs: Inputs
    sites: Float[np.ndarray, "s d"]
    site_of_row: Int[np.ndarray, " n"]
    y: Float[np.ndarray, "n *out"]
    output_names: tuple[str, ...]
    region: Region
    too_few: bool
    inferred: bool
    population: Float[np.ndarray, "_ d"]  # the rows from which inputs were, or would be, inferred
    notes: tuple[str, ...]


def in_output_order(y: Any, names: Sequence[str]) -> Any:
    """A labelled table or row of outputs, put in the order of the outputs that were fitted."""
    labels = (
        column_labels(y) if len(names) > 1 and tuple(names) != default_names(len(names)) else None
    )
    if labels is None:
        return y
    if missing := [name for name in names if name not in labels]:
        raise InputError(f"The outputs lack {listing(missing)}. They have {listing(list(labels))}.")
    return as_points(y, names)


def as_outputs(y: Any, rows: int, names: Sequence[str] = ()) -> Float[Array, "n *out"]:
    y = as_floats("y", in_output_order(y, names))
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
    if inputs is not None:
        _check_support(inputs, rows)
    flat = outputs.reshape(len(rows), -1)
    for name, values in ("x", rows), ("y", flat):
        if (largest := abs(values).max()) > 1e100 or 0 < largest < 1e-100:
            raise InputError(f"{name} has size {largest:.0e}, which cannot be squared. Rescale it.")
    unit = unit_coordinates(rows)
    site_of_row = find_sites(unit, flat)
    count = int(site_of_row.max()) + 1
    if count < 2:
        raise InputError("x holds a single distinct point, and a fit needs at least two.")
    sites = np.asarray(site_means(rows, site_of_row, count))
    conflicts = count_conflicts(unit, flat, site_of_row) if count < len(rows) else 0
    # Copies of a row say nothing about how often it occurs, unless repeats are bound to happen.
    repeats_count = count < len(rows) and (
        conflicts or all(len(np.unique(c)) <= FEW_LEVELS for c in sites.T)
    )
    population, inferred = rows if repeats_count else sites, inputs is None
    inputs = Inputs.from_data(population, names) if inputs is None else inputs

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
    if conflicts:
        notes.append(
            warn(f"{conflicts} repeated points have different outputs, which is treated as noise.")
        )
    labels = _output_names(y, math.prod(outputs.shape[1:]))
    region = region_of(sites, inputs, inferred)
    return TrainingData(
        inputs,
        sites,
        site_of_row,
        outputs,
        labels,
        region,
        too_few,
        inferred,
        population,
        tuple(notes),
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
