"""The numbers with which a program's output ends."""

import itertools
import re

import numpy as np
from jaxtyping import Float

_REMEDY = "Give the Command an output= that reads it."
_COMMENT, _SEPARATOR = re.compile(r"(^|\s)#.*"), re.compile(r"\s*[,;]\s*|\s+")
_DECIMAL_COMMA = re.compile(r"(?<![^\s;])([-+]?\d+),(\d+(?:[eEdD][-+]?\d+)?)(?![^\s;])")
# Fortran writes D for E, and leaves the letter out before an exponent of three digits.
_FORTRAN = re.compile(r"([-+]?[\d.]+)(?:[dD]|(?=[-+]\d{3}$))([-+]?\d+)")


def _number(cell: str) -> float | None:
    cell = re.sub(r'^"(.*)"$', r"\1", cell)
    if re.fullmatch(r"[-+]?1\.#\w+", cell):  # old Windows libraries' 1.#INF and 1.#IND
        return np.nan
    try:
        return float(match.expand(r"\1e\2") if (match := _FORTRAN.fullmatch(cell)) else cell)
    except ValueError:
        return None


def _numbers(line: str) -> list[float | None]:
    return list(map(_number, _SEPARATOR.split(line)))


def _with_points(lines: list[str]) -> list[str]:
    """Commas are decimal where something else separates the columns."""
    text = "\n".join(lines)
    if "." in text or "," not in text or "," in (pointed := _DECIMAL_COMMA.sub(r"\1.\2", text)):
        return lines
    if not re.search(r"[ \t;]", text):
        raise ValueError(f"{lines[-1]!r} may be one number or two. {_REMEDY}")
    return pointed.split("\n")


def final_numbers(text: str) -> Float[np.ndarray, "..."]:
    """One number, a vector or a table."""
    cleaned = (_COMMENT.sub("", line).strip().rstrip(",;") for line in reversed(text.splitlines()))
    earlier, lines = filter(None, cleaned), []
    for line in earlier:
        if None not in (cells := _numbers(line)):
            lines.append(line)
            continue
        if not lines:
            raise ValueError(f"The output must end with numbers, not {line[-80:]!r}. {_REMEDY}")
        # Stopping at a broken row would pass the rest off as the whole table.
        overflow = "*" in line and any(
            None not in _numbers(b) for b in itertools.islice(earlier, 1)
        )
        numbers, worded = len(cells) - cells.count(None), re.search(r"[^\W\d]{2}", line)
        like_a_row = 2 * numbers > len(cells) or (not worded and (overflow or numbers))
        if like_a_row and not re.search("[:=]", line):
            raise ValueError(f"The output has a broken row of numbers: {line[-80:]!r}. {_REMEDY}")
        break
    if not lines:
        raise ValueError("The output is empty. If it is in a file, name that as output=.")
    lines = _with_points(lines[::-1])
    for line in lines:
        if len(set(map(str.strip, _SEPARATOR.findall(line)))) > 1:
            raise ValueError(f"{line[-80:]!r} mixes separators, or groups thousands. {_REMEDY}")
    rows = list(map(_numbers, lines))
    if len(set(map(len, rows))) > 1:
        raise ValueError("The lines of numbers that end the output have different lengths.")
    return np.squeeze(np.array(rows, float))
