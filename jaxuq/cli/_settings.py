"""TOML files of settings, whose mistakes are named by file, table and key."""

import difflib
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jaxuq._core.errors import InputError, listing
from jaxuq.io import read_text


class Settings:
    """One table. `keys` are all that it may have, in any letter case."""

    def __init__(self, values: Any, place: str, keys: Sequence[str]) -> None:
        self.place, self.values = place, dict[str, Any]()
        if not isinstance(values, dict):
            raise InputError(f"{place} must be a table of keys and values.")
        for written, value in values.items():
            if (key := written.strip().casefold().replace("-", "_")) not in keys:
                near = difflib.get_close_matches(key, keys, 1)
                advice = f"Did you mean {near[0]!r}?" if near else f"It takes {listing(keys)}."
                raise InputError(f"{place} has the unknown key {written!r}. {advice}")
            if key in self.values:
                raise InputError(f"{place} has {key!r} twice.")
            self.values[key] = value

    @classmethod
    def read(cls, path: Path, keys: Sequence[str]) -> "Settings":
        try:
            return cls(tomllib.loads(read_text(path)), str(path), keys)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InputError(
                f'{path} is not valid TOML: {error}. Text and units need quotes, as in "6.3 mm".'
            ) from None

    def table(self, key: str, keys: Sequence[str]) -> "Settings":
        return Settings(self.values.get(key, {}), f"{self.place}, [{key}]", keys)

    def tables(self, key: str, keys: Sequence[str]) -> list["Settings"]:
        entries = self.values.get(key, [])
        return [
            Settings(entry, f"{self.place}, [[{key}]] number {number}", keys)
            for number, entry in enumerate(entries if isinstance(entries, list) else [entries], 1)
        ]

    def require(self, *keys: str) -> None:
        if missing := [key for key in keys if key not in self.values]:
            raise InputError(f"{self.place} lacks {listing(missing)}.")

    def text(self, key: str, default: str | None = None) -> Any:
        if not isinstance(value := self.values.get(key, default), str | None):
            raise InputError(f"{self.place}: {key} must be text in quotes, not {value!r}.")
        return value

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Errors in what is built from this table say where it is."""
        try:
            yield
        except InputError as error:
            message = str(error)
            raise InputError(
                message if self.place in message else f"{self.place}: {error}"
            ) from None
