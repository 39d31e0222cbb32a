"""`jaxuq fit` and `jaxuq predict`."""

import csv
import sys
from pathlib import Path

import numpy as np

from jaxuq._core.errors import InputError, warn
from jaxuq.inputs import Unmodelled
from jaxuq.io import Table, load, save
from jaxuq.sensitivity import sobol
from jaxuq.surrogates import PCE, Auto, Surrogate, fit

_MOST_LISTED = 20


def fit_table(
    table: Path,
    target: list[str],
    out: Path,
    ignore: list[str],
    degree: int | None,
    decimal: str | None,
) -> None:
    # Before the fit, which may take a while.
    if not out.parent.is_dir():
        raise InputError(f"There is no folder {out.parent} to write {out.name} in.")
    if out.is_dir() or (out.exists() and out.suffix != ".uq" and out.stat().st_size):
        try:
            load(out)
        except (InputError, IsADirectoryError):
            raise InputError(f"{out} is not a .uq file, so it will not be overwritten.") from None
    source = Table(table, [*target, *ignore], decimal)
    names = source.others([*target, *ignore])
    targets = list({source.name(name): name for name in target}.values())
    if not names:
        raise InputError(f"{table} has no column left to be an input.")
    data = source.numbers([*names, *targets])
    y = data[targets if len(targets) > 1 else targets[0]]
    model = fit(Auto() if degree is None else PCE(degree), None, data[names], y)
    save(out, model)

    print(f"Fitted {len(data):,} rows of {len(names)} inputs, and saved the surrogate to {out}.")
    print(model.describe())
    indices = None if isinstance(model.inputs, Unmodelled) else sobol(model, second_order=False)
    for column, name in enumerate(targets):
        error = model.output_errors.ravel()[column]
        rmse = np.sqrt(error * data[name].var())
        print(f"\n{name}: cross-validated error {error:.3g} of the variance (RMSE {rmse:.3g})")
        if indices is None:
            continue
        shares = indices.to_pandas().iloc[column :: len(targets)].set_axis(names).clip(0, 1)
        if len(names) > _MOST_LISTED:
            shares = shares.loc[shares[["first", "total"]].max(axis=1).nlargest(_MOST_LISTED).index]
            print(f"These are the {_MOST_LISTED} inputs that matter most.")
        print("Sobol sensitivity indices, as shares of the variance that the surrogate explains:")
        print(shares.to_string(float_format="{:.3f}".format))
    if model.inputs.copula is not None:
        print(
            "\nThe inputs are correlated: `first` is the share of the variance that an input "
            "explains alone,\nand `total` the share that no other input can explain."
        )


def predict_table(model: Path, table: Path, decimal: str | None) -> None:
    surrogate = load(model)
    if not isinstance(surrogate, Surrogate):
        raise InputError(f"{model} holds {type(surrogate).__name__}, not a surrogate.")
    names = surrogate.inputs.names
    prediction = surrogate.predict(Table(table, names, decimal).numbers(names))
    count = len(prediction.outside)
    values = np.stack([prediction.mean, prediction.std], axis=-1).reshape(count, -1)
    for row in np.flatnonzero(~np.isfinite(values).all(axis=1))[:1]:
        raise InputError(f"Data row {row + 1} of {table} lies outside the inputs' possible range.")
    writer = csv.writer(sys.stdout, lineterminator="\n")
    labels = (f"{name}_{part}" for name in surrogate.output_names for part in ("mean", "std"))
    writer.writerow(map(_as_text, labels))
    writer.writerows(values.tolist())
    if len(beyond := np.flatnonzero(prediction.outside)):
        warn(
            f"{len(beyond)} of {count} rows lie outside the training region, where predictions "
            f"may be far off. The first is data row {beyond[0] + 1}."
        )


def _as_text(cell: str) -> str:
    """An apostrophe stops a spreadsheet from running a name as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
