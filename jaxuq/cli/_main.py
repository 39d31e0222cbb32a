"""Arguments, messages and exit statuses."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from jaxuq._core.errors import InputError, UQWarning

from . import _commands, _demo, _tds


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="jaxuq", description="Uncertainty quantification.")
    parser.add_argument("--version", action="version", version=version("jaxuq"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    fit = commands.add_parser(
        "fit", help="fit a surrogate to a table; print error and sensitivities"
    )
    fit.add_argument("table", type=Path, help="a CSV, TSV or spaced text file with a header")
    fit.add_argument(
        "--target",
        required=True,
        action="append",
        metavar="COLUMN",
        help="an output; may be repeated",
    )
    fit.add_argument(
        "--out", required=True, type=Path, metavar="MODEL", help="the .uq file to write"
    )
    fit.add_argument(
        "--ignore",
        action="append",
        default=[],
        metavar="COLUMN",
        help="a column that is no input; may be repeated",
    )
    fit.add_argument(
        "--degree", type=int, help="fit a PCE of this degree (default: the automatic choice)"
    )
    fit.set_defaults(run=_commands.fit_table)

    predict = commands.add_parser("predict", help="print CSV of the mean and std at a table's rows")
    predict.add_argument("model", type=Path, help="a .uq file")
    predict.add_argument("table", type=Path, help="a table with a column for each of its inputs")
    predict.set_defaults(run=_commands.predict_table)

    for command in fit, predict:
        command.add_argument(
            "--decimal",
            choices=[".", ","],
            metavar="MARK",
            help="the decimal mark, . or , (default: from the numbers)",
        )
    _add_tds(commands.add_parser("tds", help="hydrogen thermal desorption: spectra and traps"))
    commands.add_parser("demo", help="run the whole pipeline on a built-in problem").set_defaults(
        run=_demo.run
    )
    return parser


def _add_tds(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    simulate = commands.add_parser("simulate", help="print CSV of a spectrum, from its traps")
    fit = commands.add_parser("fit", help="find the traps in measured spectra; plot the fit")
    for command, out, plot in [
        (simulate, "write the CSV here instead", ""),
        (fit, "also write the table of traps here, as CSV", " (default: SETTINGS-fit.png)"),
    ]:
        command.add_argument("settings", type=Path, help="a TOML file; see docs/tds.md")
        command.add_argument("--out", type=Path, metavar="FILE", help=out)
        command.add_argument("--plot", type=Path, metavar="FILE", help=f"a PNG, PDF or SVG{plot}")
    simulate.add_argument("--points", type=int, default=300, help="how many rows (default: 300)")
    simulate.set_defaults(run=_tds.simulate)
    fit.add_argument(
        "spectra", type=Path, nargs="*", help="tables of rates (default: the file's [[spectra]])"
    )
    fit.set_defaults(run=_tds.fit)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(_parser().parse_args(argv))
    try:
        with warnings.catch_warnings(record=True) as doubts:
            warnings.simplefilter("always", UQWarning)
            arguments.pop("run")(**arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (InputError, OSError) as error:
        named = isinstance(error, OSError) and error.filename
        message = f"{error.filename}: {error.strerror}" if named else error  # type: ignore[union-attr]
        print(f"jaxuq: error: {message}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    for message in dict.fromkeys(str(doubt.message) for doubt in doubts):
        print(f"jaxuq: warning: {message}", file=sys.stderr)
    return 0
