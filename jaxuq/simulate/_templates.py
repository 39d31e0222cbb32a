"""Text with placeholders for inputs."""

import re
from collections.abc import Mapping, Sequence

from jaxuq._core.errors import InputError, listing

SEED = "seed"
_WIDTH = re.compile(r"(?:.?[<>=^])?[-+ ]?z?#?0?(\d*)")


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
        if "\0" in text:
            raise InputError(f"{where} is not plain text. If it is UTF-16, save it as UTF-8.")
        if formula := re.search(
            rf"{start} *(?:{known}{SEED}) *[-+*/^][^\r\n]*?{end}", "\n".join(parts[::3])
        ):
            raise InputError(
                f"{where} has {formula[0]}, but a placeholder is only a name and a format."
            )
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
