"""Text with placeholders for inputs, and text with numbers as output."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float

from jaxuq._core.errors import InputError, listing

SEED = "seed"
_WIDTH = re.compile(r"(?:.?[<>=^])?[-+ ]?z?#?0?(\d*)")
_FORTRAN_EXPONENT = str.maketrans("dD", "ee")


def as_text(data: bytes) -> str:
    """Bytes that are not UTF-8 survive the way back."""
    return data.decode("utf-8", "surrogateescape")


class Template:
    """`where` names it in errors. Between markers, only what looks like a name is a placeholder."""

    def __init__(self, text: str, where: str, names: Sequence[str], markers: Sequence[str]) -> None:
        start, end = map(re.escape, markers)
        known = "".join(re.escape(name) + "|" for name in sorted(names, key=len, reverse=True))
        pattern = rf"{start} *({known}[^\W\d][\w.-]*) *(?::([^\r\n]*?))?{end}"
        parts = re.split(pattern, text)
        self._where, self._literals = where, parts[::3]
        self.fields = [(n, spec or "") for n, spec in zip(parts[1::3], parts[2::3], strict=True)]
        for name, spec in self.fields:
            if name not in names and name != SEED:
                raise InputError(
                    f"{where} has the placeholder {name.join(markers)}, but the inputs are "
                    f"{listing(names)}. If that is the program's own text, choose other markers=."
                )
            self.written(name, spec, 0)

    def written(self, name: str, spec: str, value: float) -> str:
        if not spec:
            return repr(value)
        try:
            text = format(int(value) if spec[-1] == "d" and value % 1 == 0 else value, spec)
        except ValueError as error:
            raise InputError(
                f"{self._where} cannot write {name} = {value!r} in the format {spec!r}: {error}."
            ) from None
        if len(text) > int(_WIDTH.findall(spec)[0] or len(text)):
            raise InputError(
                f"{self._where} writes {name} as {text!r}, which is wider than its format "
                f"{spec!r} and would shift the columns."
            )
        return text

    def filled(self, values: Mapping[str, float]) -> str:
        fields = [self.written(name, spec, values[name]) for name, spec in self.fields]
        return "".join(map(str.__add__, self._literals, [*fields, ""]))


def final_numbers(text: str) -> Float[np.ndarray, "..."]:
    """The lines of numbers with which a text ends: one number, a vector or a table."""
    rows: list[list[float]] = []
    for line in reversed(text.splitlines()):
        cells = line.partition("#")[0].translate(_FORTRAN_EXPONENT).strip().rstrip(",")
        try:
            if cells:
                rows.append([float(cell) for cell in re.split(r"\s*,\s*|\s+", cells)])
        except ValueError:
            if rows:
                break
            raise ValueError(
                f"The output must end with lines of numbers, not {line[-80:]!r}. Give the Command "
                "an output= that reads it."
            ) from None
    if not rows:
        raise ValueError("The output is empty. If it is in a file, name that as output=.")
    if len(set(map(len, rows))) > 1:
        raise ValueError("The lines of numbers that end the output have different lengths.")
    return np.squeeze(rows[::-1])
