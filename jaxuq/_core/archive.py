"""The `.uq` codec: a zip of one JSON description and plain arrays. See docs/files.md."""

import dataclasses
import json
import os
import secrets
import shutil
import zipfile
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np

from .errors import InputError

FORMAT_VERSION = 1
_DESCRIPTION = "description.json"
_TYPES: dict[str, type] = {}
Class = TypeVar("Class", bound=type)


def storable(cls: Class) -> Class:
    """Let files hold this dataclass. Its name and field names become part of the format."""
    _TYPES[_stored_name(cls)] = cls
    return cls


def _stored_name(cls: type) -> str:
    return getattr(cls, "stored_as", cls.__name__)


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": repr(value)}  # JSON has no such numbers
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray | jax.Array):
        arrays.append(np.asarray(value))
        return {"array": f"{len(arrays) - 1}.npy"}
    if isinstance(value, tuple):
        return [_encode(item, arrays) for item in value]
    name = _stored_name(type(value))
    if _TYPES.get(name) is not type(value):
        raise InputError(
            f"A {name} cannot be saved: a .uq file holds jaxuq's own data, and never code."
        )
    fields = {
        f.name: _encode(getattr(value, f.name), arrays) for f in dataclasses.fields(_TYPES[name])
    }
    return {"type": name, "fields": fields}


def _decode(node: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(node, list):
        return tuple(_decode(item, archive) for item in node)
    if not isinstance(node, dict):
        return node
    if "float" in node:
        return float(node["float"])
    if "array" in node:
        with archive.open(node["array"]) as member:
            array = np.lib.format.read_array(member, allow_pickle=False)
            if member.read(1):  # the checksum is verified only at a member's end
                raise ValueError(f"{node['array']} is longer than its header says")
        return array
    if node["type"] not in _TYPES:
        raise ValueError(f"unknown type {node['type']!r}")
    cls = _TYPES[node["type"]]
    if set(node["fields"]) != {f.name for f in dataclasses.fields(cls)}:
        raise ValueError(f"wrong fields for {node['type']}")
    value: Any = object.__new__(cls)
    for name, child in node["fields"].items():
        object.__setattr__(value, name, _decode(child, archive))
    return value


def as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f'path must be a file name such as "model.uq", not {type(path).__name__}.')
    return Path(path).expanduser()


def write(path: Path, value: Any) -> None:
    arrays: list[np.ndarray] = []
    description = {"format": "jaxuq", "version": FORMAT_VERSION, "value": _encode(value, arrays)}
    target = path.resolve()
    draft = target.with_name(f".{secrets.token_hex(8)}.uq.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(_DESCRIPTION, json.dumps(description))
                for number, array in enumerate(arrays):
                    with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                        np.lib.format.write_array(member, array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def read(path: Path) -> Any:
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                if any(entry.compress_type != zipfile.ZIP_STORED for entry in archive.infolist()):
                    raise ValueError("it has compressed members")
                description = json.loads(archive.read(_DESCRIPTION))
                version = description["version"]
                if version == FORMAT_VERSION:
                    return _decode(description["value"], archive)
        except Exception as error:
            raise InputError(f"{path} is not a .uq file, or it is damaged: {error}.") from error
    raise InputError(
        f"{path} has format version {version!r}, and this jaxuq reads version {FORMAT_VERSION}. "
        "Upgrade jaxuq."
    )
