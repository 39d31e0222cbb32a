"""A digest of everything that a user's function can read, where that can be told."""

import dis
import hashlib
import pickle
import types
from collections.abc import Iterator
from typing import Any

_MOST_BYTES = 2**24
# Packages that hold no settings of the user's. A function that reaches any other cannot be told.
_FIXED = {
    *("builtins", "collections", "copyreg", "functools", "itertools", "math", "_operator"),
    *("diffrax", "equinox", "jax", "jaxlib", "jaxuq", "lineax", "numpy", "optimistix"),
}
# The ways in which those reach outside.
_OUTSIDE = {
    *("__import__", "eval", "exec", "globals", "input", "open", "random"),
    *("fromfile", "fromregex", "genfromtxt", "lib", "load", "loadtxt", "memmap"),
}


class _Untellable(Exception):
    pass


def _is_fixed(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _FIXED


def _names(code: types.CodeType) -> Iterator[str]:
    imports = dis.opmap["IMPORT_NAME"] in code.co_code[::2]
    if imports or _OUTSIDE.intersection(code.co_names):
        raise _Untellable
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
            raise _Untellable
        self.hash.update(data)


class _ByValue(pickle.Pickler):
    """Walks functions into their closures and globals. What it writes is never loaded."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.ModuleType):
            if not _is_fixed(value.__name__) or _OUTSIDE.intersection(value.__name__.split(".")):
                raise _Untellable
            return str, (value.__name__,)
        if getattr(value, "__name__", None) in _OUTSIDE:
            raise _Untellable
        if isinstance(value, types.FunctionType):
            code, read = value.__code__, []
            if not _is_fixed(value.__globals__.get("__name__")):
                read = [value.__globals__.get(name) for name in sorted(set(_names(code)))]
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            state = read, cells, value.__defaults__, value.__kwdefaults__, vars(value)
            return tuple, ((id(code), hash(code)),), state
        if type(value).__name__ == "PjitFunction":
            return tuple, ((id(value),),), [value.__wrapped__]
        if isinstance(value, type | types.BuiltinFunctionType):
            known = _is_fixed(value.__module__)
        else:
            small = getattr(value, "nbytes", 0) <= _MOST_BYTES
            known = small and _is_fixed(type(value).__module__) and not hasattr(value, "cache_info")
        if not known:
            raise _Untellable
        return NotImplemented


def snapshot(function: Any) -> bytes | None:
    """None where that cannot be told, as for an object of the user's own class."""
    digest = _Digest()
    try:
        _ByValue(digest, protocol=4).dump(function)
    except Exception:  # also whatever cannot be pickled
        return None
    return digest.hash.digest()
