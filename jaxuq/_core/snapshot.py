"""A digest of everything that a user's function can read, where that can be told."""

import hashlib
import pickle
import sys
import sysconfig
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_MOST_BYTES = 2**24
# Code here is not edited while a program runs.
_LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parents[1]),
)
_UNTELLABLE = {"globals", "eval", "exec", "open", "environ", "getenv", "modules"}


def _is_library(module: types.ModuleType) -> bool:
    built_in = module.__name__ in sys.builtin_module_names
    return built_in or (getattr(module, "__file__", None) or "").startswith(_LIBRARIES)


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


class _Digest:
    def __init__(self) -> None:
        self.hash, self.size = hashlib.blake2b(), 0

    def write(self, data: Any) -> None:
        self.size += memoryview(data).nbytes
        if self.size > _MOST_BYTES:
            raise pickle.PicklingError
        self.hash.update(data)


class _ByValue(pickle.Pickler):
    """Walks functions into their closures and globals. What it writes is never loaded."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.FunctionType):
            code, read = value.__code__, []
            if not code.co_filename.startswith(_LIBRARIES):
                names = sorted(set(_names(code)))
                if _UNTELLABLE.intersection(names):
                    raise pickle.PicklingError
                # A name may be that of a module which the function imports for itself.
                read = [value.__globals__.get(name, sys.modules.get(name)) for name in names]
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            state = read, cells, value.__defaults__, value.__kwdefaults__, vars(value)
            return tuple, ((id(code), hash(code)),), state
        if isinstance(value, type | types.ModuleType):
            module = sys.modules[value.__module__] if isinstance(value, type) else value
            if not _is_library(module):
                raise pickle.PicklingError
            return NotImplemented if isinstance(value, type) else (str, (value.__name__,))
        if type(value).__name__ == "PjitFunction":
            return tuple, ((id(value),),), [value.__wrapped__]
        return NotImplemented


def snapshot(function: Any) -> bytes | None:
    """None where that cannot be told, as for an object of the user's own class."""
    digest = _Digest()
    try:
        _ByValue(digest, protocol=4).dump(function)
    except Exception:  # whatever cannot be pickled
        return None
    return digest.hash.digest()
