"""The run store: a file of JSON lines that only grows. See docs/simulators.md.

One append and one fsync make a run durable. Unlike a database's journal, that works on network
file systems, never makes a reader or the writer wait, and needs no free space to open.
"""

import base64
import json
import os
import secrets
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jaxuq._core.errors import InputError, warn

from ._identity import Identity
from ._outcome import Outcome

FORMAT_VERSION = 1
_FILE, _LOCK, _START = "runs.jsonl", "runs.lock", b'{"format": "jaxuq runs"'
_MOST_AS_TEXT = 64

# A point and how often it came before. As floats, -0.0 and 0.0 are one key.
RunKey: TypeAlias = tuple[tuple[float, ...], int]


class Contents(NamedTuple):
    identity: Identity | None
    runs: dict[RunKey, tuple[int, Outcome]]  # with the row that each had in its design
    size: int  # of the whole lines
    # Of every state of the simulator that made runs here.
    fingerprints: frozenset[str] = frozenset()


def as_folder(store: Any) -> Path:
    if not isinstance(store, str | os.PathLike) or store == "":
        raise InputError(f'store must be a folder such as "runs/", not {store!r}.')
    folder = Path(store).expanduser().resolve()
    if folder.exists() and not folder.is_dir():
        raise InputError(f"store must be a folder, but {folder} is a file.")
    return folder


def _encode(key: RunKey, row: int, outcome: Outcome, root: str) -> dict[str, Any]:
    record: dict[str, Any] = {"x": key[0], "occurrence": key[1], "row": row}
    if (y := outcome.y) is None:
        record |= {"reason": outcome.reason, "log": outcome.log}
    elif isinstance(y, float):
        record["y"] = y
    elif y.size <= _MOST_AS_TEXT:
        record["y"] = y.tolist()
    else:
        record |= {"shape": y.shape, "y": base64.b64encode(y.astype("<f8").tobytes()).decode()}
    if outcome.names:
        record["names"] = outcome.names
    if outcome.folder:
        record["folder"] = outcome.folder.removeprefix(root + os.sep)  # so a store can be moved
    return record


def _decode(record: dict[str, Any], root: str) -> Outcome:
    folder = os.path.join(root, record["folder"]) if "folder" in record else None
    if "reason" in record:
        return Outcome(reason=record["reason"], log=record["log"], folder=folder)
    if isinstance(y := record["y"], str):
        y = np.frombuffer(base64.b64decode(y), "<f8").reshape(record["shape"])
    elif isinstance(y, list):
        y = np.array(y, float)
    return Outcome(y, tuple(record.get("names", ())), folder=folder)


def _identity_in(line: bytes, path: Path) -> Identity:
    try:
        header = json.loads(line)
        if header["format_version"] == FORMAT_VERSION:
            return Identity(tuple(header["inputs"]), *map(header.__getitem__, Identity._fields[1:]))
    except (ValueError, KeyError) as error:
        raise InputError(f"The first line of {path} is damaged: {error}.") from None
    raise InputError(
        f"{path} has format version {header['format_version']!r}, and this jaxuq reads version "
        f"{FORMAT_VERSION}. Upgrade jaxuq."
    )


def read(folder: Path) -> Contents:
    """A last line without its end was cut off or is being written, and is no run yet."""
    path, root = folder / _FILE, str(folder)
    runs: dict[RunKey, tuple[int, Outcome]] = {}
    if not path.exists():
        return Contents(None, runs, 0)
    with path.open("rb") as file:
        if not _START.startswith((first := file.readline())[: len(_START)]):
            raise InputError(f"{path} is not a run store. Choose another folder.")
        if not first.endswith(b"\n"):
            return Contents(None, runs, 0)
        identity, size = _identity_in(first, path), len(first)
        fingerprints = [identity.fingerprint]
        for number, line in enumerate(file, 2):
            if not line.endswith(b"\n"):
                break
            size += len(line)
            try:
                record = json.loads(line)
                fingerprints.append(record.get("fingerprint"))
                key = tuple(record["x"]), record["occurrence"]
                if record.get("withdrawn"):
                    runs.pop(key, None)
                else:
                    runs[key] = record["row"], _decode(record, root)
            except (ValueError, KeyError, TypeError, AttributeError):
                warn(f"Line {number} of {path} is damaged, and counts as no run. Delete it.")
    return Contents(identity, runs, size, frozenset(filter(None, fingerprints)))


def _lock(folder: Path, stack: ExitStack) -> None:
    """SQLite's lock ends with its process, binds that process too, and passes to no child."""
    import sqlite3

    try:
        lock = sqlite3.connect(folder / _LOCK, timeout=0, check_same_thread=False)
        stack.callback(lock.close)
        lock.execute("PRAGMA journal_mode = OFF")
        lock.execute("BEGIN EXCLUSIVE")
    except sqlite3.Error as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise OSError(f"The store {folder} cannot be locked: {error}.") from None
        raise InputError(
            f"The store {folder} is in use by another campaign, and takes one writer at a time. "
            "uq.load_runs reads it meanwhile."
        ) from None


class Store:
    """The one writer of a folder. `earlier` is what it held when it was opened."""

    def __init__(self, folder: Path, identity: Identity) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            _lock(folder, stack)
            found, self.earlier, self._size, fingerprints = read(folder)
            self.notes: tuple[str, ...] = ()
            self._mark = {}
            worked = any(outcome.y is not None for _, outcome in self.earlier.values())
            if found and (worked or found == identity):
                self.notes = identity.admitted_by(found, fingerprints, folder)
                if identity.fingerprint not in (None, found.fingerprint):
                    self._mark = {"fingerprint": identity.fingerprint}
            else:  # a setup that has never worked leaves nothing to hold against its successor
                if self.earlier:
                    (folder / _FILE).rename(folder / f"failures-{secrets.token_hex(4)}.jsonl")
                self.earlier, self._size = {}, 0
            self._file = stack.enter_context((folder / _FILE).open("ab", buffering=0))
            self._file.truncate(self._size)
            if not self._size:
                fields = identity._asdict()
                self._append([{"format": "jaxuq runs", "format_version": FORMAT_VERSION} | fields])
            self.close = stack.pop_all().close

    def add(self, runs: Iterable[tuple[RunKey, int, Outcome]]) -> None:
        root = str(self.folder)
        self._append([_encode(*run, root) | self._mark for run in runs])

    def withdraw(self, keys: Iterable[RunKey]) -> None:
        self._append([{"x": x, "occurrence": count, "withdrawn": True} for x, count in keys])

    def _append(self, records: list[dict[str, Any]]) -> None:
        data = memoryview("".join(json.dumps(record) + "\n" for record in records).encode())
        try:
            written = 0
            while written < len(data):
                written += self._file.write(data[written:])
            os.fsync(self._file.fileno())
            self._size += written
        except BaseException as error:
            self._file.truncate(self._size)
            if not isinstance(error, OSError):
                raise
            raise OSError(
                error.errno,
                f"The store {self.folder} cannot be written: {error.strerror}. If the disk or "
                "your quota is full, make room and repeat the call; the stored runs are safe.",
            ) from None
