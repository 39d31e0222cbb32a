"""Users' runs, checked and ready for any method."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxuq._core.arrays import Array, as_floats, first_bad_row, is_traced
from jaxuq._core.errors import InputError, listing, warn
from jaxuq.inputs import (
    FEW_LEVELS,
    MOST_INFERRED,
    Constant,
    Discrete,
    Inputs,
    Unmodelled,
    as_points,
    as_rows,
    check_inputs,
    column_labels,
    is_constant,
)

from ._gradients import as_gradients, contradictions
from ._region import Region, region_of
from ._sites import (
    MANY_COLUMNS,
    column_order,
    count_conflicts,
    find_sites,
    rank_coordinates,
    site_means,
    site_slopes,
    unit_coordinates,
    variances_of_rows,
)

MOST_SEPARATE_OUTPUTS = 8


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
    conflicts: int  # how many sites have rows whose outputs differ
    noise: Float[np.ndarray, "n m"] | None  # the known variance of each row
    # Outputs in one unit that must share their structure, in place of the choice of `block`.
    given_block: Int[np.ndarray, " m"] | None = None
    # Whether the inputs were inferred from these very runs.
    is_own_table: bool = False
    is_element: bool = False
    is_components: bool = False
    gradients: Float[np.ndarray, "n d m"] | None = None
    # Lets the methods in a blend share their work.
    memo: dict[Any, Any] = field(default_factory=dict)

    @functools.cached_property
    def row_weights(self) -> Float[np.ndarray, "n #m"]:
        if self.noise is None:
            return np.ones((len(self.y), 1))
        return 1 / (self.noise / (self.noise.max(axis=0) + 1e-300) + 1e-30)

    @functools.cached_property
    def block(self) -> Int[np.ndarray, " m"]:
        """Which outputs share their structure: none of a few, and those of like size among many.

        The faint, rough ends of a curve then cannot spoil its peak, nor large units drown small.
        """
        if self.given_block is not None:
            return self.given_block
        if (count := self.means.shape[1]) <= MOST_SEPARATE_OUTPUTS:
            return np.arange(count)
        spread = np.where(is_constant(self.means), 0, self.means.std(axis=0))
        groups = by_size(spread)
        if self.noise is not None:  # nor can noisy outputs blur exact ones
            blur = np.sqrt(self.noise.mean(axis=0)) / np.where(spread > 0, spread, np.inf)
            groups = 4 * groups + by_size(blur + 1e-9)
        return np.unique(groups, return_inverse=True)[1]

    @functools.cached_property
    def importance(self) -> Float[np.ndarray, " m"]:
        """Factors that bring the total variance to 1, with a few outputs counting equally."""
        variance = self.output_variance
        if self.given_block is None and len(variance) <= MOST_SEPARATE_OUTPUTS:
            variance = variance * np.count_nonzero(variance)
        else:
            variance = np.full(len(variance), variance.sum())
        return np.where(variance > 0, variance, np.inf) ** -0.5

    def changed(self, **changes: Any) -> "TrainingData":
        return dataclasses.replace(self, memo={}, **changes)

    @functools.cached_property
    def levels(self) -> dict[int, Int[np.ndarray, " s"]]:
        """For each input that is continuous but was run on a grid, the level of each site."""
        if isinstance(self.inputs, Unmodelled):
            return {}
        ranks = [np.unique(column, return_inverse=True)[1] for column in self.sites.T]
        counts = [int(rank.max()) + 1 for rank in ranks]
        # A table's rounded or recurring values will recur in new rows as well.
        if self.inferred and math.prod(counts) != len(self.sites):
            return {}
        return {
            column: ranks[column]
            for column in column_order(self.sites).tolist()
            if 3 <= counts[column] <= len(self.sites) / 3
            and not isinstance(self.inputs.marginals[column], Discrete | Constant)
        }

    @functools.cached_property
    def means(self) -> Float[np.ndarray, "s m"]:
        rows = self.y.reshape(len(self.y), -1)
        return np.asarray(site_means(rows, self.site_of_row, len(self.sites), self.row_weights))

    @functools.cached_property
    def along(self) -> Int[np.ndarray, " k"]:
        """The inputs whose gradients are used: those that vary, and have values in between."""
        order, marginals = column_order(self.sites), self.inputs.marginals
        smooth = np.array([not isinstance(m, Discrete | Constant) for m in marginals])
        return order[(smooth & ~is_constant(self.sites) & (self.gradients is not None))[order]]

    @functools.cached_property
    def slopes(self) -> Float[np.ndarray, "s d m"] | None:
        return site_slopes(self.gradients, self.site_of_row, len(self.sites))

    @functools.cached_property
    def _variances(self) -> Any:
        return variances_of_rows(self.y.reshape(len(self.y), -1), self.means, self.site_of_row)

    @property
    def output_variance(self) -> Float[np.ndarray, " m"]:
        return self._variances[0]

    @property
    def within(self) -> Float[np.ndarray, " m"]:
        return self._variances[1]

    @property
    def is_replicated(self) -> bool:
        """Whether the noise is given, or shown by two or more runs a site."""
        return self.noise is not None or bool(self.conflicts and len(self.y) >= 2 * len(self.sites))

    @property
    def needs_wide_intervals(self) -> bool:
        """A handful of runs can agree with a wrong model by luck, in validation too."""
        return self.too_few and len(self.sites) < 10

    def errors(
        self, squared_error: Float[np.ndarray, " m"], variance: Any = None
    ) -> dict[str, Any]:
        """A surrogate's `error` and `output_errors`. A constant output has none."""
        variance = self.output_variance if variance is None else variance
        each = squared_error / np.where(variance > 0, variance, np.inf)
        pooled = squared_error.sum() / (variance.sum() or np.inf)
        return {"error": pooled, "output_errors": each.reshape(self.y.shape[1:])}


def by_size(sizes: Float[np.ndarray, " m"]) -> Int[np.ndarray, " m"]:
    """Up to four groups, each spanning a factor of thirty. A size of 0 goes with the largest."""
    largest = sizes.max() or 1
    decades = np.log10(largest / np.where(sizes > 0, sizes, largest))
    return np.minimum(np.unique(decades // 1.5, return_inverse=True)[1], 3)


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


def _as_noise(noise_variance: Any, y: Float[np.ndarray, "n *out"]) -> Float[np.ndarray, "n m"]:
    noise = as_floats("noise_variance", noise_variance)
    if noise.shape not in (y.shape, y.shape[:1], ()):
        raise InputError(
            f"noise_variance must be one number, one for each of the {len(y)} rows, or shaped like "
            f"y, not {noise.shape}."
        )
    noise = np.broadcast_to(noise.T, y.T.shape).T.reshape(len(y), -1)
    if bad := first_bad_row(np.where(noise >= 0, noise, np.nan)):
        raise InputError(
            f"noise_variance is negative or not finite in row {bad[0]} (counting from 0)."
        )
    return noise


def _check_row_order(x: Any, name: str, table: Any) -> None:
    if hasattr(x, "iloc") and hasattr(table, "iloc"):
        ours, theirs = x.index, table.index
        if not ours.equals(theirs) and ours.sort_values().equals(theirs.sort_values()):
            raise InputError(
                f"x and {name} hold the same rows in different orders; use {name}.loc[x.index]."
            )


def earlier_runs(inputs: Inputs, x: Any, y: Any) -> tuple[np.ndarray, np.ndarray, tuple[str, ...]]:
    """Rows, outputs and their names, checked as for a fit, except that runs may have failed."""
    rows, outputs = as_rows(x, inputs.names)[0], as_floats("y", y)
    as_outputs(np.zeros(outputs.shape), len(rows))
    _check_row_order(x, "y", y)
    _check_support(inputs, rows)
    return np.asarray(rows), np.asarray(outputs), _output_names(y, math.prod(outputs.shape[1:]))


def training_data(
    inputs: Inputs | None,
    x: Any,
    y: Any,
    noise_variance: Any,
    expects_noise: bool,
    gradients: Any = None,
    exact_rows: bool = False,
    reduces: bool = False,
    designed: bool = False,
) -> TrainingData:
    if inputs is not None:
        check_inputs(inputs)
    rows, names = as_rows(x, None if inputs is None else inputs.names)
    outputs = as_outputs(y, len(rows))
    if not isinstance(outputs, np.ndarray):
        raise InputError("fit chooses terms, so it cannot be traced. model.refit(y) can be.")
    _check_row_order(x, "y", y)
    _check_row_order(x, "noise_variance", noise_variance)
    labels, noise = _output_names(y, math.prod(outputs.shape[1:])), None
    if noise_variance is not None:
        # Labels such as "p_variance" say nothing, but one that names an output must be obeyed.
        if np.ndim(noise_variance) == 2 and set(labels) & set(column_labels(noise_variance) or ()):
            noise_variance = in_output_order(noise_variance, labels)
        noise = _as_noise(noise_variance, outputs)
    if gradients is not None:
        _check_row_order(x, "gradients", gradients)
        gradients = as_gradients(gradients, outputs.shape, names)
    if inputs is not None:
        _check_support(inputs, rows)
    flat = outputs.reshape(len(rows), -1)
    for name, values in ("x", rows), ("y", flat):
        if (largest := abs(values).max()) > 1e100 or 0 < largest < 1e-100:
            raise InputError(f"{name} has size {largest:.0e}, which cannot be squared. Rescale it.")
    unit = rank_coordinates(rows) if exact_rows else unit_coordinates(rows)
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
    population = rows if repeats_count else sites
    inferred = inputs is None or (inputs.table_rows is not None and not (exact_rows or designed))
    is_own_table = inputs is None
    if inputs is None:
        too_wide = reduces and len(names) > np.clip(count, MANY_COLUMNS, MOST_INFERRED)
        inputs = Unmodelled(names) if too_wide else Inputs.from_data(population, names)

    notes = []
    constant = is_constant(rows)
    if ignored := [
        n
        for n, c in zip(names, constant, strict=True)
        if c and (inferred or not isinstance(inputs[n], Constant))
    ]:
        notes.append(warn(f"Ignoring {listing(ignored)}: constant in every run."))
    varying = int((~constant).sum())
    too_few = count <= varying + 1 if gradients is None else count < 5
    if (too_few and not reduces) or count < (10 if too_few else 5):
        notes.append(warn(f"Too few runs: {count} distinct points for {varying} inputs."))
    if count >= 6 and inputs.marginals and (flat_inputs := _two_valued(inputs, sites)):
        notes.append(
            warn(
                f"The runs hold only two values of {listing(flat_inputs)}, so they cannot show a "
                "bend in between, and model.error does not count one."
            )
        )
    if conflicts and not expects_noise and noise_variance is None:
        notes.append(
            warn(
                f"Repeats differ in output at {conflicts} of the points, which is treated as noise."
            )
        )
    region = region_of(sites, inputs, inferred)
    data = TrainingData(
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
        conflicts,
        noise,
        is_own_table=is_own_table,
        gradients=gradients,
    )
    if data.slopes is None:
        return data
    if not len(data.along):
        raise InputError("Every input is discrete or constant, so gradients cannot be used.")
    return data.changed(
        notes=data.notes + contradictions(sites, data.means, data.slopes, data.along, names)
    )


def _two_valued(inputs: Inputs, sites: Float[np.ndarray, "s d"]) -> list[str]:
    at_ends = ((sites == sites.min(axis=0)) | (sites == sites.max(axis=0))).all(axis=0)
    names = [inputs.names[column] for column in np.flatnonzero(at_ends & ~is_constant(sites))]
    return [name for name in names if not isinstance(inputs[name], Discrete | Constant)]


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
