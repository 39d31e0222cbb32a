"""Whose runs a store holds."""

import hashlib
import inspect
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from jaxuq._core.errors import InputError, check_type, listing, warn
from jaxuq.inputs import Inputs

from ._external import External, Simulator, unwrapped
from ._reads import reads


class Identity(NamedTuple):
    inputs: tuple[str, ...]
    version: str
    key: list[int] | None
    # A digest of what a default version leaves out, such as a function's code.
    fingerprint: str | None

    def admitted_by(
        self, stored: "Identity", fingerprints: frozenset[str], folder: Path
    ) -> tuple[str, ...]:
        """Refuses another simulator's store, and warns if it may be one."""
        start = f"The store {folder} holds runs"
        if self.inputs != stored.inputs:
            same = sorted(self.inputs) == sorted(stored.inputs)
            raise InputError(
                f"{start} of the inputs {listing(stored.inputs)}, not {listing(self.inputs)}. "
                + ("List them in that order." if same else "Choose another folder.")
            )
        if self.version != stored.version:
            raise InputError(
                f"{start} of version {stored.version!r}, not {self.version!r}. Choose another "
                "folder, or pass the store's as version= if the results are the same."
            )
        if self.key != stored.key:
            had = "without a key" if stored.key is None else "with another key"
            raise InputError(f"{start} made {had}. Call it as before, or choose another folder.")
        if self.fingerprint and fingerprints - {self.fingerprint}:
            doubt = (
                f"{start} of {self.version!r}, whose code or settings have changed since. Those "
                "runs are reused. Choose another folder if its results have changed too, or else "
                f"pass version={self.version!r}."
            )
            return (warn(doubt),)
        return ()


def digest(parts: Iterable[Any]) -> str:
    total = hashlib.blake2b(digest_size=8)
    for part in parts:
        total.update(hashlib.blake2b(part if type(part) is bytes else repr(part).encode()).digest())
    return total.hexdigest()


def identify(
    simulator: Simulator, inputs: Inputs, version: str | None, key: list[int] | None
) -> Identity:
    fingerprint = None
    if version is not None:
        check_type("version", version, str, '"beam-1"')
    elif isinstance(simulator, External):
        version, fingerprint = simulator.version()
    else:
        version, fingerprint = _function_version(unwrapped(simulator))
    return Identity(inputs.names, version, key, fingerprint)


def _function_version(function: Any) -> tuple[str, str | None]:
    name, constants = getattr(function, "__name__", None), reads(function).constants
    if isinstance(name, str) and name != "<lambda>" and not inspect.ismethod(function):
        return name, digest(constants)
    # Its name would not tell it from others of its kind.
    kind = name if isinstance(name, str) else type(function).__name__
    return f"{kind} {digest(constants)}", None
