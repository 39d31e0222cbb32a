"""Tables of numbers in text files, whose columns are found by name."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jaxuq._core.errors import InputError, listing, warn

if TYPE_CHECKING:
    import pandas as pd

_MOST_BYTES = 2**30
_MOST_LINES_ABOVE_HEADER = 100
_SEPARATORS = "\t;,| "


class MissingColumn(InputError):
    """No line of a table names all the columns that are wanted."""


def _folded(name: str) -> str:
    return " ".join(name.split()).casefold()


def read_text(path: Path) -> str:
    if path.stat().st_size > _MOST_BYTES:
        raise InputError(f"{path} is over 1 GB. Read it in Python instead.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(
            f'{path} is not UTF-8 text; save it as UTF-8, in Excel "CSV UTF-8" ({error}).'
        ) from None


class Table:
    """A delimited UTF-8 file, from the line that names the `wanted` columns onward.

    `decimal` is "." or ","; by default the numbers decide, unless they read both ways.
    """

    def __init__(self, path: Path, wanted: Sequence[str], decimal: str | None = None) -> None:
        import pandas as pd

        self.path, self._decimal = path, decimal
        lines = read_text(path).split("\n", _MOST_LINES_ABOVE_HEADER)
        start, separator = self._find_header(lines[:_MOST_LINES_ABOVE_HEADER], wanted)
        # Blank lines stand in for those above the header, so that errors give true line numbers.
        text = "\n" * start + "\n".join([lines[start].removeprefix("#"), *lines[start + 1 :]])
        try:
            cells = pd.read_csv(
                io.StringIO(text),
                sep=r"\s+" if separator == " " else separator,
                header=None,
                skiprows=start,
                dtype=object,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
            )
        except pd.errors.ParserError as error:
            raise InputError(
                f"{path} has a row that does not fit its header: {str(error).strip()}"
            ) from None
        text_cells = np.strings.strip(cells.to_numpy().astype(np.dtypes.StringDType()))
        header, body = text_cells[0].tolist(), text_cells[1:]
        filled = body != ""
        self._lines = start + 2 + np.flatnonzero(filled.any(axis=1))
        self._cells = body[filled.any(axis=1)]
        self._header: list[str] = header
        if not len(self._cells):
            raise InputError(f"{path} has no rows below its header.")

    def _find_header(self, lines: list[str], wanted: Sequence[str]) -> tuple[int, str]:
        folded = set(map(_folded, wanted))
        options = []
        for number, line in enumerate(lines):
            for separator in _SEPARATORS:
                text = line.removeprefix("#").strip(" ")[:100_000].replace("\0", "")
                names = [
                    n
                    for n in next(csv.reader([text], delimiter=separator, skipinitialspace=True))
                    if n.strip()
                ]
                found = len(folded & set(map(_folded, names)))
                # A title may mention a column, but it does not part its words by a separator.
                parted = separator != " " and len(names) > 1
                rank = (
                    found,
                    parted,
                    parted * len(names),
                    number if found and not parted else -number,
                )
                options += [(rank, number, separator, names)] * bool(names)
        if not options:
            raise InputError(f"{self.path} is empty.")
        _, number, separator, names = max(options, key=lambda option: option[0])
        if missing := [name for name in wanted if _folded(name) not in map(_folded, names)]:
            raise MissingColumn(
                f"{self.path} has no column {listing(missing)}. Line {number + 1} names "
                f"{listing([name.strip()[:40] for name in names])}."
            )
        return number, separator

    def _column(self, name: str) -> int:
        matches = [i for i, own in enumerate(self._header) if own == name]
        matches = matches or [
            i for i, own in enumerate(self._header) if _folded(own) == _folded(name)
        ]
        if len(matches) != 1:
            raise InputError(f"{self.path} has {len(matches)} columns called {name!r}.")
        return matches[0]

    def name(self, name: str) -> str:
        """The file's own spelling of a column."""
        return self._header[self._column(name)]

    def others(self, names: Sequence[str]) -> list[str]:
        """Every other column that is part of the data."""
        taken = set(map(self._column, names))
        for column in (i for i, name in enumerate(self._header) if not name):
            cells = self._cells[:, column]
            if (cells == "").all():
                continue
            if column > 0 or not np.strings.isdigit(cells).all() or len(set(cells)) < len(cells):
                raise InputError(f"Column {column + 1} of {self.path} has values but no name.")
            warn("Ignoring the first column, which has no name and holds row numbers.")
        return [name for i, name in enumerate(self._header) if name and i not in taken]

    def numbers(self, names: Sequence[str]) -> "pd.DataFrame":
        """These columns as finite numbers, or an error that names the first cell that is not."""
        import pandas as pd

        cells = self._cells[:, [self._column(name) for name in names]]
        plain = np.strings.replace(cells, "\N{MINUS SIGN}", "-")
        if self._decimal == "," or (
            self._decimal is None and self._has_decimal_commas(cells, names)
        ):
            # A point would be a thousands mark here, so make it unreadable.
            plain = np.strings.replace(np.strings.replace(plain, ".", "?"), ",", ".")
        try:
            values = plain.astype(float)
        except ValueError:
            values = pd.to_numeric(plain.astype(object).ravel(), errors="coerce").reshape(
                plain.shape
            )
        for row, column in np.argwhere(~np.isfinite(values) | (np.strings.find(plain, "_") >= 0))[
            :1
        ]:
            cell, hint = cells[row, column], ""
            if (
                cell
                and np.isnan(values[:, column]).all()
                and not any(mark in cell for mark in ".,")
            ):
                hint = " To leave the column out of a fit, pass --ignore."
            elif any(mark in cell for mark in ".,") and any(map(str.isdigit, cell)):
                hint = (
                    " Write numbers with one kind of decimal mark, and no thousands marks or units."
                )
            fault = f"holds {cell[:40]!r}, which is not a finite number" if cell else "is empty"
            raise InputError(f"{self._place(row, names[column])} {fault}.{hint}")
        return pd.DataFrame(values, columns=list(names))

    def _has_decimal_commas(self, cells: np.ndarray, names: Sequence[str]) -> bool:
        commas = np.strings.find(cells, ",") >= 0
        if not commas.any() or (np.strings.find(cells[~commas], ".") >= 0).any():
            return False
        if all(re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell) for cell in cells[commas]):
            row, column = np.argwhere(commas)[0]
            raise InputError(
                f"{self._place(row, names[column])} holds {cells[row, column]!r}, whose comma "
                "could mark decimals or thousands. Pass --decimal=, or remove the thousands marks."
            )
        return True

    def _place(self, row: int, name: str) -> str:
        return f"{self.path}, line {self._lines[row]}: column {name!r}"
